//! The engine: one executor, shared by a rank's threads and driven by whichever has time.
//!
//! 1. All state is under one lock. Wakers and the destructors of cargo run outside it.
//! 2. At most one thread sleeps on the transport: the one that has taken the sleeper. Others that
//!    would sleep follow it on a condition variable, and are woken when it puts the sleeper back.
//! 3. A thread that ends a call or leaves steps ready while the sleeper is taken interrupts it.
//! 4. A thread that leaves pending calls with no waiter and the helper parked calls the helper.
//! 5. A wait never unwinds while the engine can still run its call, whose buffers may be borrowed.
//! 6. A thread that leaves flushes the transport, unless the helper's next look is near. Each look does.
//! 7. A forked child never takes the lock, and never drops the state.
//!
//! [`Shared::exit`] keeps rules 1, 3, 4 and 6.

mod alarm;
mod closing;
mod driving;
mod helper;
mod lock;

use std::io;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use rondel_schedule::Collective;
use rondel_transport::Sleep;
use rondel_transport::process::Origin;
use rondel_transport::sync::atomic::AtomicUsize;
use rondel_transport::sync::{Condvar, Mutex, thread};

use crate::{
    AlgorithmNamer, Chosen, Description, Executor, Failure, Fault, Group, Operands, Outcome,
    Recorder, StallLimits, Stream, Ticket, Timeline,
};
use alarm::Alarm;
pub use closing::Linger;
use driving::Pace;
use lock::Entered;
pub(crate) use lock::as_operator;

/// Who advances calls while their caller is not waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// A helper thread steps in while callers are away. It looks about every millisecond, and at
    /// once after a start that is large or in a job with a network.
    #[default]
    Auto,
    /// Nobody: there is no thread. Testing, waiting and `progress()` advance every pending call.
    Poll,
    /// A dedicated thread, which looks every 100 µs. It is best pinned to a core of its own.
    Thread,
}

/// A start of this many bytes is worth a system call to bring the helper in early.
const LARGE_START_BYTES: usize = 256 << 10;

struct State<T: Sleep> {
    executor: Executor<T>,
    /// Callers that are in a wait.
    waiters: usize,
    waiting_pace: Pace,
    sleeper: Option<T::Sleeper>,
    ended_before_sleep: u64,
    is_sleeper_napping: bool,
    followers: usize,
    last_patrol: Instant,
    helper: helper::Post,
    helper_thread: Option<(thread::JoinHandle<()>, thread::ThreadId)>,
}

struct Shared<T: Sleep> {
    state: ManuallyDrop<Mutex<State<T>>>,
    origin: Origin,
    /// In the job.
    rank: usize,
    /// Threads that wait for the lock, which a driving thread otherwise keeps.
    contenders: AtomicUsize,
    sleeper_returned: Condvar,
    alarm: Alarm,
    progress: Progress,
}

impl<T: Sleep> Shared<T> {
    /// Whether a caller may go away from its call. With no helper, a backlog would stay behind.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn is_over(&self, executor: &Executor<T>, ticket: Ticket) -> bool {
        executor.has_ended(ticket)
            && !(executor.has_backlog()
                && self.progress == Progress::Poll
                && executor.has_backlog_of(ticket))
    }

    /// Drives the engine as a caller that waits.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn wait_until<'a>(
        &'a self,
        mut state: Entered<'a, T>,
        patience: Option<Duration>,
        mut is_done: impl FnMut(&Executor<T>) -> bool,
    ) -> Entered<'a, T> {
        state.waiters += 1;
        let pace = state.waiting_pace;
        state = self.drive(state, pace, patience, |state| is_done(&state.executor));
        state.waiters -= 1;
        state
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn exit_after_start(&self, mut state: Entered<'_, T>, description: &Description) {
        let is_large = description.input_bytes.max(description.output_bytes) >= LARGE_START_BYTES;
        // Beside a network's own system calls, one more is little.
        let is_worth_it = is_large || state.executor.transport().has_network();
        if is_worth_it && !state.helper.was_called_in_vain && state.is_unattended() {
            // So it stands until the helper finds a call unattended.
            state.helper.was_called_in_vain = true;
            self.call_helper(&mut state, helper::SOON);
        }
        self.exit(state);
    }

    /// One copy of the waiting loop, for every type of cargo.
    #[inline(never)]
    fn wait_for<'a>(&'a self, state: Entered<'a, T>, ticket: Ticket) -> Entered<'a, T> {
        self.wait_until(state, None, |executor| self.is_over(executor, ticket))
    }

    /// # Safety
    /// As for [`Executor::collect`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn collect<C>(&self, mut state: Entered<'_, T>, ticket: Ticket) -> (C, Outcome) {
        // SAFETY: the caller's promise.
        let collected = unsafe { state.executor.collect(ticket) };
        self.exit(state);
        collected
    }
}

/// A handle on a rank's engine. It runs until [closed](Self::close).
pub struct Engine<T: Sleep>(Arc<Shared<T>>);

impl<T: Sleep> Clone for Engine<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Sleep> Engine<T> {
    /// Starts an engine, and its helper thread on `helper_core` or wherever this thread may run.
    pub fn new(
        (transport, sleeper): (T, T::Sleeper),
        progress: Progress,
        helper_core: Option<usize>,
        namer: AlgorithmNamer,
    ) -> io::Result<Self> {
        let rank = transport.rank();
        let waiting_pace = if transport.is_crowded() { Pace::CROWDED } else { Pace::OWN_CORE };
        let state = State {
            executor: Executor::new(transport, namer),
            waiters: 0,
            waiting_pace,
            sleeper: Some(sleeper),
            ended_before_sleep: 0,
            is_sleeper_napping: false,
            followers: 0,
            last_patrol: Instant::now(),
            helper: helper::Post { is_parked: progress != Progress::Poll, ..Default::default() },
            helper_thread: None,
        };
        let state = Mutex::new(state);
        #[cfg(not(loom))]
        let state = state.with_last_rites(State::halt);
        let shared = Arc::new(Shared {
            state: ManuallyDrop::new(state),
            origin: Origin::here(),
            rank,
            contenders: AtomicUsize::new(0),
            sleeper_returned: Condvar::new(),
            alarm: Alarm::new()?,
            progress,
        });
        if progress != Progress::Poll {
            shared.alarm.park(helper::PARKED_PERIOD);
            let helper = helper::spawn(shared.clone(), helper_core)?;
            let id = helper.thread().id();
            shared.enter().helper_thread = Some((helper, id));
        }
        Ok(Self(shared))
    }

    /// Whether this process is a forked child of the engine's. All calls then fail.
    #[inline(always)]
    pub fn is_inherited(&self) -> bool {
        self.0.origin.is_inherited()
    }

    /// Fails in a forked child.
    #[inline(always)]
    pub fn check_process(&self) -> Outcome {
        if self.is_inherited() { Err(Failure::forked(self.0.rank)) } else { Ok(()) }
    }

    /// Has callers that wait call `other_work` whenever this engine is idle, outside its lock. The
    /// helper thread never calls it. It must not unwind.
    pub fn share_waits_with(&self, other_work: fn()) {
        self.0.with(|state| state.waiting_pace = state.waiting_pace.shared_with(other_work));
    }

    /// See [`Executor::tolerate_mistakes`]. `warn` runs outside the lock, on any thread.
    pub fn tolerate_mistakes(&self, warn: crate::Warn) {
        self.0.with(|state| state.executor.tolerate_mistakes(warn));
    }

    /// See [`Executor::limit_stalls`].
    pub fn limit_stalls(&self, limits: StallLimits) {
        self.0.with(|state| state.executor.limit_stalls(limits));
    }

    /// See [`Executor::record`].
    pub fn record(&self, recorder: Recorder) {
        self.0.with(|state| state.executor.record(recorder));
    }

    /// See [`Executor::take_timeline`].
    pub fn take_timeline(&self) -> Option<Timeline> {
        self.0.with(|state| state.executor.take_timeline())?
    }

    /// Whether two handles are on one engine.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// See [`Executor::open_stream`].
    pub fn open_stream(&self, id: u64, group: Group) -> Stream {
        self.0.with(|state| state.executor.open_stream(id, group)).unwrap_or(Stream::NONE)
    }

    /// See [`Executor::close_stream`].
    pub fn close_stream(&self, stream: Stream) {
        self.0.with(|state| state.executor.close_stream(stream));
    }

    /// See [`Executor::refuse`].
    pub fn refuse(&self, stream: Stream, collective: Collective, fault: Fault) -> Box<Failure> {
        let refused = self.0.with(|state| state.executor.refuse(stream, collective, fault));
        refused.unwrap_or_else(|| Failure::forked(self.0.rank))
    }

    /// See [`Executor::skip`].
    pub fn skip(&self, stream: Stream, description: &Description, algorithm: u32) {
        self.0.with(|state| state.executor.skip(stream, description, algorithm));
    }

    /// See [`Executor::start`].
    ///
    /// # Safety
    /// As there.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn start<C: Send>(
        &self,
        stream: Stream,
        description: &Description,
        choose: impl FnOnce() -> Result<Chosen, Fault>,
        cargo: C,
        locate: impl FnOnce(&mut C) -> Operands,
    ) -> Result<Ticket, (Box<Failure>, C)> {
        if let Err(failure) = self.check_process() {
            return Err((failure, cargo));
        }
        let mut state = self.0.enter();
        // SAFETY: the caller's promise.
        let started = unsafe { state.executor.start(stream, description, choose, cargo, locate) };
        self.0.exit_after_start(state, description);
        started
    }

    /// Starts a call with no cargo, and gives its ticket unless it has succeeded already.
    ///
    /// # Safety
    /// The operands keep the promise on [`Operands`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn start_unless_quick(
        &self,
        stream: Stream,
        description: &Description,
        choose: impl FnOnce() -> Result<Chosen, Fault>,
        operands: Operands,
    ) -> Result<Option<Ticket>, Box<Failure>> {
        self.check_process()?;
        let mut state = self.0.enter();
        // SAFETY: the caller's promise.
        let started =
            unsafe { state.executor.start(stream, description, choose, (), |()| operands) };
        let pending = started.map(|ticket| {
            // What a late rank needs has often come already.
            if !state.executor.has_ended(ticket) {
                state.executor.glance();
            }
            Some(ticket).filter(|&ticket| !state.executor.forget_if_succeeded(ticket))
        });
        self.0.exit_after_start(state, description);
        pending.map_err(|(failure, ())| failure)
    }

    /// Starts a call and waits for it.
    ///
    /// # Safety
    /// The operands keep the promise on [`Operands`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn run(
        &self,
        stream: Stream,
        description: &Description,
        choose: impl FnOnce() -> Result<Chosen, Fault>,
        operands: Operands,
    ) -> Outcome {
        self.check_process()?;
        let mut state = self.0.enter();
        // SAFETY: the caller's promise; the cargo is `()`.
        unsafe {
            match state.executor.start(stream, description, choose, (), |()| operands) {
                Ok(ticket) => {
                    if !self.0.is_over(&state.executor, ticket) {
                        state.executor.occupy(stream, true);
                        state = self.0.wait_for(state, ticket);
                        state.executor.occupy(stream, false);
                    }
                    self.0.collect::<()>(state, ticket).1
                }
                Err((failure, ())) => {
                    self.0.exit(state);
                    Err(failure)
                }
            }
        }
    }

    /// Waits for a call, and gives back its cargo.
    ///
    /// # Safety
    /// As for [`Executor::collect`], on this engine.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn wait<C>(&self, ticket: Ticket) -> (C, Outcome) {
        #[cfg(not(loom))]
        if let Err(failure) = self.check_process() {
            // SAFETY: the caller's promise, and rule 7, by which nothing here changes the state.
            return (unsafe { (*self.0.state.data_ptr()).executor.salvage(ticket) }, Err(failure));
        }
        let mut state = self.0.enter();
        if !self.0.is_over(&state.executor, ticket) {
            state = self.0.wait_for(state, ticket);
        }
        // SAFETY: the caller's promise.
        unsafe { self.0.collect(state, ticket) }
    }

    /// Waits for a call unless it has been collected, and drops its cargo.
    pub fn discard(&self, ticket: Ticket) -> Outcome {
        self.check_process()?;
        let mut state = self.0.wait_for(self.0.reenter(), ticket);
        let discarded = state.executor.discard(ticket);
        self.0.exit(state);
        discarded.map_or(Ok(()), |(_cargo, outcome)| outcome)
    }

    /// Waits until one of `tickets`, which is not empty, has ended, and gives its position.
    pub fn wait_any(&self, tickets: impl Iterator<Item = Ticket> + Clone) -> usize {
        if self.is_inherited() {
            return 0;
        }
        let (mut ended, mut position) = (None, None);
        self.0.exit(self.0.wait_until(self.0.enter(), None, |executor| {
            if ended.replace(executor.ended()) != Some(executor.ended()) {
                position = tickets.clone().position(|ticket| executor.has_ended(ticket));
            }
            position.is_some()
        }));
        position.expect("the wait has no timeout")
    }

    /// Advances all calls without blocking, and says whether this one has ended.
    #[inline]
    pub fn test(&self, ticket: Ticket) -> bool {
        self.0.with(|state| self.0.visit(state, |it| self.0.is_over(it, ticket))).unwrap_or(true)
    }

    /// Like [`test`](Self::test), but if the call is pending, `waker` will be woken.
    pub fn test_or_wake(&self, ticket: Ticket, waker: &Waker) -> bool {
        if self.0.progress == Progress::Poll {
            let has_ended = self.test(ticket);
            if !has_ended {
                waker.wake_by_ref();
            }
            return has_ended;
        }
        let mut waker = Some(waker.clone());
        let has_ended = self.0.with(|state| {
            let has_ended = self.0.visit(state, |it| it.has_ended(ticket));
            if let Some(waker) = waker.take_if(|_| !has_ended) {
                state.executor.watch(ticket, waker);
                self.0.call_helper(state, helper::NOW);
            }
            has_ended
        });
        has_ended.unwrap_or(true)
    }

    /// Advances all calls without blocking, and says whether any is still pending.
    pub fn progress(&self) -> bool {
        !self.0.with(|state| self.0.visit(state, |it| !it.is_busy())).unwrap_or(true)
    }

    /// Lets a call run to its end with nobody to collect it. Its cargo is dropped then.
    pub fn detach(&self, ticket: Ticket) {
        self.0.with(|state| state.executor.detach(ticket));
    }

    /// Keeps those of `tickets` that have yet to be collected.
    pub fn retain_uncollected(
        &self,
        tickets: &mut smallvec::SmallVec<impl smallvec::Array<Item = Ticket>>,
    ) {
        self.0.with(|state| tickets.retain(|ticket| !state.executor.is_gone(*ticket)));
    }
}
