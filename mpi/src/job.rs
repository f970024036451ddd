//! The state of a rank that is served.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::time::{Duration, Instant};

use rondel::{Comm, raw};
use rondel_progress::CallError;

use crate::communicators::{Communicator, Communicators};
use crate::errors::ErrorCodes;
use crate::host::{Host, OnDelete, pmpi, text_of};
use crate::operators::Operators;
use crate::requests::Requests;
use crate::types::Types;
use crate::{report, tune};

/// All state of a rank whose collectives are served. It lasts until the process ends.
pub struct Job {
    pub host: Host,
    pub engine: raw::Engine,
    pub communicators: Communicators,
    pub types: Types,
    pub operators: Operators,
    pub requests: Requests,
    pub error_codes: ErrorCodes,
    /// Whether every rank has `MPI_THREAD_MULTIPLE`.
    pub may_call_from_any_thread: bool,
    /// A communicator on which nothing is ever sent: a probe advances the host only if it fails.
    pub quiet: usize,
    calls: AtomicU32,
    began: Instant,
    advanced_in_period: AtomicU32,
}

static JOB: AtomicPtr<Job> = AtomicPtr::new(std::ptr::null_mut());

/// The same, while collectives are served. Requests outlive that, into the host's finalisation.
static SERVING: AtomicPtr<Job> = AtomicPtr::new(std::ptr::null_mut());

#[inline(always)]
pub fn job() -> Option<&'static Job> {
    // SAFETY: it is null, or a leaked job.
    unsafe { JOB.load(Acquire).as_ref() }
}

/// The job, if it takes new collectives.
#[inline(always)]
pub fn serving_job() -> Option<&'static Job> {
    // SAFETY: as above.
    unsafe { SERVING.load(Acquire).as_ref() }
}

pub fn stop_serving() {
    SERVING.store(std::ptr::null_mut(), Release);
}

/// Lets the host advance its own messages, which a rank that waits for rondel may be holding up.
pub fn advance_host() {
    if let Some(job @ Job { host, quiet, .. }) = serving_job() {
        // A forked child would take messages that are its parent's.
        if job.is_forked() {
            return;
        }
        let mut found = 0;
        // SAFETY: a probe changes nothing.
        unsafe {
            pmpi!(Iprobe(host.any_source, host.any_tag, *quiet, &raw mut found, host.status_ignore))
        };
    } else {
        tune::advance_host();
    }
}

const CALLS_PER_LOOK: u32 = 64;

/// A probe takes the time of several short calls, so there is at most one in this long.
const ADVANCE_PERIOD: Duration = Duration::from_micros(200);

impl Job {
    /// Serves from now on. The host tells `on_free` of the communicators and the types that it frees.
    pub fn begin(host: Host, world: Comm, quiet: usize, any_thread: bool, on_free: [OnDelete; 2]) {
        let job = Box::into_raw(Box::new(Self {
            // SAFETY: this library handles only calls that it has started, and its hooks only call C.
            engine: unsafe { raw::channel(&world) }.engine().clone(),
            communicators: Communicators::new(&host, world, on_free[0]),
            types: Types::new(&host, on_free[1]),
            operators: Operators::new(&host),
            requests: Requests::new(&host),
            error_codes: ErrorCodes::default(),
            may_call_from_any_thread: any_thread,
            quiet,
            calls: AtomicU32::new(0),
            began: Instant::now(),
            advanced_in_period: AtomicU32::new(0),
            host,
        }));
        [&JOB, &SERVING].iter().for_each(|it| it.store(job, Release));
    }

    /// Whether this process is a child that the rank has forked.
    pub fn is_forked(&self) -> bool {
        self.engine.is_inherited()
    }

    /// Advances the host now and then, since a rank that always comes last never waits.
    #[inline(always)]
    pub fn note_call(&self) {
        // Threads may lose counts, which is cheaper than an atomic addition.
        let calls = self.calls.load(Relaxed).wrapping_add(1);
        self.calls.store(calls, Relaxed);
        if calls.is_multiple_of(CALLS_PER_LOOK) {
            self.advance_host_if_due();
        }
    }

    #[cold]
    fn advance_host_if_due(&self) {
        let period = (self.began.elapsed().as_nanos() / ADVANCE_PERIOD.as_nanos()) as u32;
        if self.advanced_in_period.swap(period, Relaxed) != period {
            advance_host();
        }
    }

    #[cold]
    pub fn code_of(&self, failure: &CallError) -> c_int {
        self.error_codes.of_failure(&self.host, failure)
    }

    /// Calls the error handler of `communicator`. If that has been freed, another stands in for it.
    #[cold]
    pub fn raise(&self, communicator: &Communicator, code: c_int) -> c_int {
        // SAFETY: each handle is alive.
        unsafe {
            let comm = communicator.handle().unwrap_or_else(|| match communicator.last_handler() {
                Some(handler) if serving_job().is_some() => {
                    pmpi!(Comm_set_errhandler(self.quiet, handler));
                    self.quiet
                }
                _ => self.host.comm_world,
            });
            if self.is_forked() {
                self.raise_in_child(comm, code);
            } else {
                pmpi!(Comm_call_errhandler(comm, code));
            }
        }
        code
    }

    /// Any handler but `MPI_ERRORS_RETURN` might abort the parent's job, so the child ends alone.
    ///
    /// # Safety
    /// `comm` is alive.
    pub unsafe fn raise_in_child(&self, comm: usize, code: c_int) {
        let (mut handler, mut text, mut len) = (0usize, vec![0; self.host.max_error_string], 0);
        // SAFETY: the caller's promise, and each answer has its place. None of it sends anything.
        unsafe {
            pmpi!(Comm_get_errhandler(comm, &raw mut handler));
            if handler != self.host.errors_return {
                pmpi!(Error_string(code, text.as_mut_ptr(), &raw mut len));
                report::warn(format_args!("ending a forked child: {}", text_of(&text)));
                libc::_exit(1);
            }
        }
    }
}
