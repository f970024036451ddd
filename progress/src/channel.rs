//! Channels: a context and a stream on an engine, which is all that a call needs.
//!
//! This is where every front end's call begins: with a look-up of its program, or with its refusal.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rondel_transport::Sleep;

use crate::compose::Linked;
use crate::context::Context;
use crate::description::{CallKind, Description};
use crate::engine::Engine;
use crate::error::{CallError, Cause};
use crate::program::Program;
use crate::run::{Start, Stream};
use crate::user_code::clean_up;

/// The identity of a stream derived from `parent`. All ranks compute it alike, with no exchange.
pub fn derived_id(parent: u64, number: u64) -> u64 {
    // SplitMix64: distinct for one parent, and as good as random between parents.
    let mut id = parent.wrapping_add(number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    id = (id ^ (id >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    id = (id ^ (id >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    id ^ (id >> 31)
}

/// A handle on an open stream, which closes with its last one.
pub struct Channel<T: Sleep> {
    engine: Engine<T>,
    context: Arc<Context>,
    stream: Stream,
    timeout_ms: u32,
    open: Arc<Open<T>>,
}

struct Open<T: Sleep> {
    engine: Engine<T>,
    stream: Stream,
    id: u64,
    /// How many identities have been derived from this one.
    derived: AtomicU64,
}

impl<T: Sleep> Drop for Open<T> {
    fn drop(&mut self) {
        clean_up(|| _ = self.engine.with(|endpoint| endpoint.close_stream(self.stream)));
    }
}

impl<T: Sleep> Channel<T> {
    /// Opens that of a communicator. Every rank of the context gives it the same `id`, which no other
    /// stream of theirs ever has.
    pub fn open(engine: &Engine<T>, context: Arc<Context>, id: u64) -> Self {
        Self::open_in(engine, context, id, id)
    }

    fn open_in(engine: &Engine<T>, context: Arc<Context>, id: u64, communicator: u64) -> Self {
        let stream =
            engine.with(|endpoint| endpoint.open_stream(id, communicator, context.group().clone()));
        let (stream, derived) = (stream.unwrap_or(Stream::NONE), AtomicU64::new(0));
        let open = Arc::new(Open { engine: engine.clone(), stream, id, derived });
        Self { engine: engine.clone(), context, stream, timeout_ms: 0, open }
    }

    /// Another handle on the same stream, with a context of the same group, and a time limit for each
    /// call. 0 leaves that to the job.
    pub fn with(&self, context: Arc<Context>, timeout_ms: u32) -> Self {
        let (engine, open) = (self.engine.clone(), self.open.clone());
        Self { engine, context, stream: self.stream, timeout_ms, open }
    }

    /// What runs its calls.
    pub fn engine(&self) -> &Engine<T> {
        &self.engine
    }

    /// What has its programs.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// See [`with`](Self::with).
    pub fn timeout_ms(&self) -> u32 {
        self.timeout_ms
    }

    /// The identity of its stream.
    pub fn id(&self) -> u64 {
        self.open.id
    }

    /// The number that its next collective gets.
    pub fn next_number(&self) -> u64 {
        let made = self.engine.with(|it| it.calls_mut().streams_mut().get_mut(self.stream).made());
        made.unwrap_or(0)
    }

    /// Fails the pending calls of the communicator whose channel this is, persistent ones too. Its ranks
    /// may then leave the job having made different calls on it.
    pub fn revoke(&self) {
        let _ = self.engine.with(|endpoint| endpoint.revoke(self.id()));
    }

    /// Ends the blocking collective for which [`Engine::run_within`] gave a ticket, though it may be pending.
    pub fn vacate(&self) {
        let _ = self.engine.with(|endpoint| endpoint.occupy(Some(self.stream), false));
    }

    /// An identity for a new stream. All ranks take theirs in the same order.
    pub fn next_id(&self) -> u64 {
        derived_id(self.open.id, self.open.derived.fetch_add(1, Relaxed))
    }

    /// That of a new persistent call. A collective has a stream of its own, so that ranks may start
    /// such calls in any order.
    pub fn for_persistent(&self, kind: CallKind) -> Self {
        let context = self.context.clone();
        match kind {
            CallKind::Pair(_) => self.with(context, self.timeout_ms),
            CallKind::Collective(_) | CallKind::Composed(_) => {
                let channel = Self::open_in(&self.engine, context, self.next_id(), self.open.id);
                Self { timeout_ms: self.timeout_ms, ..channel }
            }
        }
    }

    /// What the engine starts for a call. If it can have no program, it is refused.
    #[inline(always)]
    pub fn prepare<'a>(
        &'a self,
        description: &'a Description,
    ) -> Result<Start<'a>, Box<CallError>> {
        let program =
            self.context.known_program(description).map_or_else(|| self.bind(description), Ok)?;
        Ok(self.start_of(program, description))
    }

    /// The same, if an earlier call has had its program bound.
    #[inline(always)]
    pub fn prepare_known<'a>(&'a self, description: &'a Description) -> Option<Start<'a>> {
        Some(self.start_of(self.context.known_program(description)?, description))
    }

    /// What the engine starts for a composition.
    pub fn prepare_linked<'a>(&self, linked: &'a Linked) -> Start<'a> {
        self.start_of(linked.program(), linked.description())
    }

    #[inline(always)]
    fn start_of<'a>(&self, program: &'a Arc<Program>, description: &'a Description) -> Start<'a> {
        Start { stream: self.stream, timeout_ms: self.timeout_ms, program, description }
    }

    #[cold]
    fn bind(&self, description: &Description) -> Result<&Arc<Program>, Box<CallError>> {
        // In a forked child, a lock of the context may be held by a thread that is not there.
        self.engine.check_process()?;
        self.context.program(description).map_err(|cause| self.refuse(description.kind(), cause))
    }

    /// Fails a call that sends no data, here and on its other ranks.
    #[cold]
    pub fn refuse(&self, kind: CallKind, cause: Cause) -> Box<CallError> {
        self.engine
            .with(|endpoint| endpoint.refuse(self.stream, kind, cause))
            .unwrap_or_else(|it| it)
    }

    /// See [`Endpoint::skip`](crate::Endpoint::skip).
    pub fn skip(&self, description: &Description, algorithm: u32) {
        let _ = self.engine.with(|endpoint| endpoint.skip(self.stream, description, algorithm));
    }
}

/// A call that is started many times, and holds its own program.
pub struct Persistent<T: Sleep> {
    channel: Channel<T>,
    program: Arc<Program>,
}

impl<T: Sleep> Persistent<T> {
    /// Binds a call for a channel from [`Channel::for_persistent`], or refuses it.
    pub fn new(channel: Channel<T>, description: &Description) -> Result<Self, Box<CallError>> {
        Ok(Self { program: channel.bind(description)?.clone(), channel })
    }

    /// Its stream and engine.
    pub fn channel(&self) -> &Channel<T> {
        &self.channel
    }

    /// Like [`Channel::prepare`]. The buffers of a persistent call may have changed since the last start.
    #[inline(always)]
    pub fn prepare<'a>(
        &'a mut self,
        description: &'a Description,
    ) -> Result<(&'a Engine<T>, Start<'a>), Box<CallError>> {
        if !self.program.serves(description) {
            self.program = self.channel.bind(description)?.clone();
        }
        Ok((&self.channel.engine, self.prepare_again(description)))
    }

    /// The same for the description that it last had.
    #[inline(always)]
    pub fn prepare_again<'a>(&'a self, description: &'a Description) -> Start<'a> {
        self.channel.start_of(&self.program, description)
    }
}
