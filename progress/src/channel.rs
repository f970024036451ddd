//! Channels: a context and a stream on an engine, which is all that a call needs.
//!
//! This is where every front end's call begins: with a look-up of its program, or with its refusal.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use rondel_schedule::Collective;
use rondel_transport::Sleep;
use rustc_hash::FxHashMap;

use crate::compose::Linked;
use crate::context::Context;
use crate::description::{CallKind, Compound, Description};
use crate::engine::Engine;
use crate::error::{CallError, Cause};
use crate::identity::{self, derived_id};
use crate::program::Program;
use crate::run::{Start, Stream};
use crate::user_code::clean_up;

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
    /// How many identities have been derived from this one: for communicators, and for persistent calls.
    derived: AtomicU64,
    persistent: AtomicU64,
    on_demand: Mutex<OnDemand<T>>,
}

struct OnDemand<T: Sleep> {
    agreements: Option<Channel<T>>,
    /// By the digest of a list of ranks, how many communicators have been made of it.
    subsets: FxHashMap<u64, u64>,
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
        let (stream, (derived, persistent)) = (stream.unwrap_or(Stream::NONE), Default::default());
        let on_demand = Mutex::new(OnDemand { agreements: None, subsets: FxHashMap::default() });
        let open =
            Arc::new(Open { engine: engine.clone(), stream, id, derived, persistent, on_demand });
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

    /// Fails the pending and later calls of the communicator whose channel this is, persistent ones too, on
    /// all of its ranks. They may then leave the job having made different calls on it.
    pub fn revoke(&self) {
        let _ = self.engine.with(|endpoint| endpoint.revoke(self.id()));
    }

    /// Whether this rank has revoked it, or has heard that another has.
    pub fn is_revoked(&self) -> bool {
        self.engine.progress();
        self.engine.with(|it| it.is_revoked(self.id())).unwrap_or(false)
    }

    /// See [`Endpoint::failed_in`](crate::Endpoint::failed_in).
    pub fn failed(&self) -> Vec<usize> {
        self.engine.progress();
        self.engine.with(|endpoint| endpoint.failed_in(self.context.group())).unwrap_or_default()
    }

    /// The channel and the description of an agree or a shrink, whose operands are a
    /// [`Ballot`](crate::Ballot)'s. Such calls have a stream of their own, since survivors have made
    /// different numbers of other calls.
    pub fn for_recovery(&self, call: Compound) -> Result<(Self, Description), Box<CallError>> {
        self.engine.check_process()?;
        let (context, id) = (&self.context, identity::of_agreements(self.id()));
        let mut kept = self.open.on_demand.lock().unwrap_or_else(PoisonError::into_inner);
        let open = || Self::open(&self.engine, context.clone(), id);
        let channel =
            kept.agreements.get_or_insert_with(open).with(context.clone(), self.timeout_ms);
        drop(kept);
        let empty = Description::empty(Collective::NeighborAlltoallv);
        let description = Description { compound: Some(call), ..empty };
        if context.known_program(&description).is_none() {
            let program = context.direct_program(&description, [&[]; 2]);
            context.keep(&description, program.map_err(|it| channel.refuse(call.kind(), it))?);
        }
        Ok((channel, description))
    }

    /// An identity for a communicator of `members`, which are ranks of this one and make it by themselves.
    /// The program thereby goes on without the others that have failed.
    pub fn id_among(&self, members: &[usize]) -> Result<u64, Box<CallError>> {
        self.engine.with(|endpoint| {
            let mut failed = endpoint.failed_in(self.context.group());
            failed.retain(|it| !members.contains(it));
            endpoint.write_off(self.context.group(), &failed);
        })?;
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(members);
        let mut kept = self.open.on_demand.lock().unwrap_or_else(PoisonError::into_inner);
        let made = kept.subsets.entry(digest).or_default();
        *made += 1;
        Ok(identity::of_subset(self.id(), digest, *made))
    }

    /// Ends the blocking collective for which [`Engine::run_within`] gave a ticket, though it may be pending.
    pub fn vacate(&self) {
        let _ = self.engine.with(|endpoint| endpoint.occupy(Some(self.stream), false));
    }

    /// An identity for a new communicator. All ranks take theirs in the same order.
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
                let id =
                    identity::of_persistent(self.id(), self.open.persistent.fetch_add(1, Relaxed));
                let channel = Self::open_in(&self.engine, context, id, self.id());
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
