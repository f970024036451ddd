//! One communicator of the host, and rondel's twin of it.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rondel::{Comm, raw};
use rondel_schedule::Inter;

use crate::host::pmpi;
use crate::threads::{Counted, Guarded};

/// Ranks hear of a disagreement long before the program has changed the handler this often.
const HANDLERS_KEPT: usize = 64;

/// A reference to an error handler. It is dropped on a thread of the program.
pub struct Handler(usize);

impl Handler {
    /// # Safety
    /// `comm` is alive.
    pub unsafe fn of(comm: usize) -> Self {
        let mut handler = 0usize;
        // SAFETY: the caller's promise.
        unsafe { pmpi!(Comm_get_errhandler(comm, &raw mut handler)) };
        Self(handler)
    }

    pub fn id(&self) -> usize {
        self.0
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        let mut has_finalized = 0;
        // SAFETY: the reference is this library's.
        unsafe {
            pmpi!(Finalized(&raw mut has_finalized));
            if has_finalized == 0 {
                pmpi!(Errhandler_free(&raw mut self.0));
            }
        }
    }
}

/// Pending calls keep it past its freeing.
pub struct Communicator {
    pub comm: Comm,
    handle: usize,
    is_freed: AtomicBool,
    /// Whether it may have been revoked, or is an inter-communicator.
    is_unusual: AtomicBool,
    /// The error handler that it had when it was freed with calls pending.
    last_handler: OnceLock<Handler>,
    /// Those that it had before, the oldest first, each with the number of the first call after its time.
    past_handlers: Guarded<VecDeque<(u64, Counted<Handler>)>>,
}

pub type Twin = Counted<Communicator>;

impl Communicator {
    pub(super) fn new(comm: Comm, handle: usize, may_be_revoked: bool) -> Self {
        let (is_freed, last_handler, past_handlers) = Default::default();
        let is_unusual = may_be_revoked.into();
        let mut this = Self { comm, handle, is_freed, is_unusual, last_handler, past_handlers };
        *this.is_unusual.get_mut() |= this.inter().is_some();
        this
    }

    #[inline(always)]
    pub fn channel(&self) -> &raw::Channel {
        // SAFETY: this library handles only calls that it has started.
        unsafe { raw::channel(&self.comm) }
    }

    /// Its two groups, if it is an inter-communicator.
    pub fn inter(&self) -> Option<Inter> {
        self.channel().context().inter()
    }

    pub fn handle(&self) -> Option<usize> {
        (!self.is_freed.load(Relaxed)).then_some(self.handle)
    }

    pub(super) fn note_freed(&self) {
        self.is_freed.store(true, Relaxed);
    }

    #[inline(always)]
    pub(super) fn is_unusual(&self) -> bool {
        self.is_unusual.load(Relaxed)
    }

    /// Fails its pending calls, as the host has failed its own.
    pub(super) fn revoke(&self) {
        self.is_unusual.store(true, Relaxed);
        self.channel().revoke();
    }

    /// Keeps its error handler for the calls that outlive it. It is still alive.
    pub(super) fn keep_last_handler(&self) {
        // SAFETY: it is alive.
        self.last_handler.get_or_init(|| unsafe { Handler::of(self.handle) });
    }

    pub fn last_handler(&self) -> Option<&Handler> {
        self.last_handler.get()
    }

    /// Keeps its error handler, which is about to be replaced, for the calls that it has had.
    pub fn retire_handler(&self) {
        let next = self.channel().next_number();
        // SAFETY: no visitor calls the host, and the communicator is alive.
        unsafe {
            if next > self.past_handlers.with(|past| past.back().map_or(0, |it| it.0)) {
                let handler = Counted::new(Handler::of(self.handle));
                drop(self.past_handlers.with(|past| {
                    past.push_back((next, handler));
                    (past.len() > HANDLERS_KEPT).then(|| past.pop_front())
                }));
            }
        }
    }

    /// The error handler that it had in the call with this number, if the program has set one since.
    pub fn past_handler(&self, number: u64) -> Option<Counted<Handler>> {
        // SAFETY: the visitor does not call the host.
        unsafe {
            self.past_handlers.with(|past| Some(past.iter().find(|it| number < it.0)?.1.clone()))
        }
    }
}
