//! The engine: one endpoint, shared by a rank's threads and driven by whichever has time.
//!
//! 1. All state is under one lock. Wakers, destructors, sequels, steps and log lines run outside it.
//! 2. At most one thread sleeps on the transport: the one that has taken the sleeper. Others that
//!    would sleep follow it on a condition variable, and are woken when it puts the sleeper back.
//! 3. A thread that ends a call or leaves ops ready while the sleeper is taken interrupts it.
//! 4. A thread that leaves pending calls with no waiter and the helper parked calls the helper.
//! 5. A wait never unwinds while the engine can still run its call, whose buffers may be borrowed.
//! 6. A thread that leaves flushes the transport, unless it has no network and the helper's next look is
//!    near. Each look does.
//! 7. A forked child never takes the lock, and never drops the state.

#[cfg_attr(loom, path = "../../tests/doubles/alarm.rs")]
mod alarm;
mod backoff;
mod bell;
mod closing;
mod driving;
mod helper;
mod lock;
mod pace;
mod steps;

use std::io;
use std::mem::ManuallyDrop;
use std::sync::{Arc, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use rondel_transport::Sleep;
use rondel_transport::sync::thread;

use crate::compose::Linked;
use crate::description::Description;
use crate::endpoint::Endpoint;
use crate::error::{CallError, Outcome};
use crate::health::Farewell;
use crate::run::{Cargo, Operands, Start, Stream, Ticket};
use bell::Helper;
pub use closing::Linger;
use closing::{BRIEF, PATIENCE_AFTER_FAILURE};
use driving::{visit, wait_until, wait_within};
use lock::{Entered, Shared};
pub use pace::{Companion, IdleTimer, Progress};

/// A start of this many bytes is worth a system call to bring the helper in early.
const LARGE_START_BYTES: usize = 256 << 10;

/// How long a future's first poll drives the engine before it leaves that to the helper. Handing over
/// takes about as long, and an executor expects a poll to take no longer.
const POLL_PATIENCE: Duration = Duration::from_micros(100);

/// A handle on a rank's engine. It runs until [closed](Self::close).
pub struct Engine<T: Sleep>(Arc<Shared<T>>);

impl<T: Sleep> Clone for Engine<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Meanwhile, no other thread may start a collective on the stream that is `occupied`.
#[inline(always)]
fn wait_for<T: Sleep>(engine: &mut Entered<'_, T>, ticket: Ticket, occupied: Option<Stream>) {
    // What a late rank needs has often come already.
    if !(engine.is_over(ticket) || (engine.turn() && engine.is_over(ticket))) {
        wait_longer(engine, ticket, occupied);
    }
    engine.tick_after(ticket);
}

/// One copy of the waiting loop, for every type of cargo.
#[inline(never)]
fn wait_longer<T: Sleep>(engine: &mut Entered<'_, T>, ticket: Ticket, occupied: Option<Stream>) {
    engine.occupy(occupied, true);
    wait_until(engine, None, |it| it.is_over(ticket));
    engine.occupy(occupied, false);
}

/// Says whether the call ended within about `limit`.
fn ends_within<T: Sleep>(engine: &mut Entered<'_, T>, ticket: Ticket, limit: Duration) -> bool {
    if !(engine.is_over(ticket) || (engine.turn() && engine.is_over(ticket))) {
        wait_within(engine, limit, |it| it.is_over(ticket));
    }
    engine.tick_after(ticket);
    engine.is_over(ticket)
}

#[inline(always)]
fn note_start<T: Sleep>(engine: &mut Entered<'_, T>, description: &Description) {
    let is_large = description.input_bytes | description.output_bytes >= LARGE_START_BYTES;
    // Beside a network's own system calls, one more is little.
    if (is_large || engine.transport().has_network()) && engine.is_unattended() {
        engine.bell().ring_hopefully();
    }
}

impl<T: Sleep> Engine<T> {
    /// Starts an engine, and its helper thread on `helper_core` or wherever this thread may run.
    pub fn new(
        end: (T, T::Sleeper),
        progress: Progress,
        helper_core: Option<usize>,
    ) -> io::Result<Self> {
        let has_network = end.0.has_network();
        let shared = Shared::new(end, progress)?;
        if progress != Progress::Poll {
            let helper = helper::spawn(shared.clone(), helper_core, has_network)?;
            *shared.helper_thread().lock().unwrap_or_else(PoisonError::into_inner) = Some(helper);
        }
        Ok(Self(shared))
    }

    /// Whether this process is a forked child of the engine's. All calls then fail.
    #[inline(always)]
    pub fn is_inherited(&self) -> bool {
        self.0.is_inherited()
    }

    /// Fails in a forked child.
    #[inline(always)]
    pub fn check_process(&self) -> Outcome {
        if self.is_inherited() { Err(CallError::forked(self.0.rank())) } else { Ok(()) }
    }

    /// Whether two handles are on one engine.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[inline(always)]
    fn entered<R>(
        &self,
        visit: impl FnOnce(&mut Entered<'_, T>) -> R,
    ) -> Result<R, Box<CallError>> {
        self.check_process()?;
        Ok(self.0.with(visit))
    }

    /// Runs `visit`, which must be quick, under the lock. It fails in a forked child.
    pub fn with<R>(&self, visit: impl FnOnce(&mut Endpoint<T>) -> R) -> Result<R, Box<CallError>> {
        self.entered(|engine| visit(engine))
    }

    /// Has callers that wait keep `companion` going too.
    pub fn share_waits_with(&self, companion: &'static Companion) {
        let _ = self.entered(|engine| *engine.pace() = engine.pace().beside(companion));
    }

    /// Says whether the program leaves a core to spare. If not, the helper could only copy in its stead, so
    /// it comes late and parks early. A dedicated one, or one with a network to attend to, goes on as ever.
    pub fn set_spare_core(&self, has_one: bool) {
        let _ = self.entered(|engine| {
            let is_dedicated = self.0.progress() == Progress::Thread;
            let has_one = has_one || is_dedicated || engine.transport().has_network();
            engine.bell().set_spare_core(has_one);
        });
    }

    /// See [`Endpoint::start`].
    ///
    /// # Safety
    /// As there.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn start<C: Send>(
        &self,
        start: &Start<'_>,
        cargo: C,
        locate: impl FnOnce(&mut C) -> Operands,
    ) -> Result<Ticket, (Box<CallError>, C)> {
        if let Err(error) = self.check_process() {
            return Err((error, cargo));
        }
        self.0.with(
            #[inline(always)]
            |engine| {
                // SAFETY: the caller's promise.
                let started = unsafe { engine.start(start, cargo, locate) };
                note_start(engine, start.description);
                started
            },
        )
    }

    /// Starts a call with no cargo, and gives its ticket unless it has succeeded already.
    ///
    /// # Safety
    /// As for [`Endpoint::start`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn start_unless_quick(
        &self,
        start: &Start<'_>,
        operands: Operands,
    ) -> Result<Option<Ticket>, Box<CallError>> {
        self.entered(
            #[inline(always)]
            |engine| {
                // SAFETY: the caller's promise.
                let ticket =
                    unsafe { engine.start(start, (), |()| operands) }.map_err(|it| it.0)?;
                // What a late rank needs has often come already.
                if (engine.has_ended(ticket) || engine.glance())
                    && !engine.has_backlog()
                    && engine.forget_if_succeeded(ticket)
                {
                    engine.tick_after(ticket);
                    return Ok(None);
                }
                note_start(engine, start.description);
                Ok(Some(ticket))
            },
        )?
    }

    /// See [`Endpoint::start_linked`].
    ///
    /// # Safety
    /// As there.
    pub unsafe fn start_linked(
        &self,
        start: &Start<'_>,
        linked: &Linked,
    ) -> Result<Ticket, Box<CallError>> {
        self.entered(|engine| {
            // SAFETY: the caller's promise.
            let ticket = unsafe { engine.start_linked(start, linked) }?;
            note_start(engine, start.description);
            Ok(ticket)
        })?
    }

    /// Waits for a composition, and runs those of its steps that would otherwise need a thread.
    ///
    /// # Safety
    /// It was started on this engine, and is uncollected.
    pub unsafe fn wait_linked(&self, ticket: Ticket) -> Outcome {
        self.entered(|engine| {
            while !engine.is_over(ticket) {
                wait_until(engine, None, |it| {
                    it.is_over(ticket) || steps::has_whole_step(it, ticket)
                });
                // It is no waiter meanwhile, so the helper goes on with the other parts.
                steps::run_whole_step(engine, ticket);
            }
            engine.tick_after(ticket);
            // SAFETY: the caller's promise; it has no cargo.
            unsafe { engine.collect::<()>(ticket) }.1
        })?
    }

    /// Starts a call and waits for it.
    ///
    /// # Safety
    /// As for [`Endpoint::start`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn run(&self, start: &Start<'_>, operands: Operands) -> Outcome {
        self.entered(
            #[inline(always)]
            |engine| {
                // SAFETY: the caller's promise.
                let ticket =
                    unsafe { engine.start(start, (), |()| operands) }.map_err(|it| it.0)?;
                // Only a collective keeps other threads from starting one.
                let stream = start.description.pair.is_none().then_some(start.stream);
                wait_for(engine, ticket, stream);
                // SAFETY: that is its cargo.
                unsafe { engine.collect::<()>(ticket) }.1
            },
        )?
    }

    /// Like [`run`](Self::run), for a caller that must look up now and then. It gives the ticket of a call
    /// that is still pending after about `limit`. A collective then keeps other threads from starting one
    /// until its caller has [vacated](crate::Channel::vacate) the stream.
    ///
    /// # Safety
    /// As for [`Endpoint::start`].
    pub unsafe fn run_within(
        &self,
        start: &Start<'_>,
        operands: Operands,
        limit: Duration,
    ) -> Result<Option<Ticket>, Box<CallError>> {
        self.entered(|engine| {
            // SAFETY: the caller's promise.
            let ticket = unsafe { engine.start(start, (), |()| operands) }.map_err(|it| it.0)?;
            let stream = start.description.pair.is_none().then_some(start.stream);
            engine.occupy(stream, true);
            if !ends_within(engine, ticket, limit) {
                return Ok(Some(ticket));
            }
            engine.occupy(stream, false);
            // SAFETY: that is its cargo.
            unsafe { engine.collect::<()>(ticket) }.1.map(|()| None)
        })?
    }

    /// Waits for a call for about `limit`, and says whether it has ended. It is left uncollected.
    pub fn wait_within(&self, ticket: Ticket, limit: Duration) -> bool {
        self.entered(|engine| ends_within(engine, ticket, limit)).unwrap_or(true)
    }

    /// Waits for a call, and gives back its cargo.
    ///
    /// # Safety
    /// As for [`Endpoint::collect`], on this engine.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn wait<C>(&self, ticket: Ticket) -> (C, Outcome) {
        if let Err(error) = self.check_process() {
            // SAFETY: the caller's promise.
            return (unsafe { self.0.salvage(ticket) }, Err(error));
        }
        self.0.with(
            #[inline(always)]
            |engine| {
                wait_for(engine, ticket, None);
                // SAFETY: the caller's promise.
                unsafe { engine.collect(ticket) }
            },
        )
    }

    /// Waits for a call unless it has been collected, and drops its cargo.
    pub fn discard(&self, ticket: Ticket) -> Outcome {
        self.check_process()?;
        let mut engine = self.0.reenter();
        wait_for(&mut engine, ticket, None);
        let discarded = engine.finish(ticket, Cargo::take_to_drop);
        engine.exit();
        discarded.map_or(Ok(()), |(_cargo, outcome)| outcome)
    }

    /// Waits until one of `tickets`, which is not empty, has ended, and gives its position.
    pub fn wait_any(&self, tickets: impl Iterator<Item = Ticket> + Clone) -> usize {
        let (mut ended, mut position) = (None, None);
        let _ = self.entered(|engine| {
            wait_until(engine, None, |it| {
                if ended.replace(it.calls().ended()) != ended {
                    position = tickets.clone().position(|ticket| it.has_ended(ticket));
                }
                position.is_some()
            })
        });
        position.unwrap_or(0)
    }

    /// Advances all calls without blocking, and says whether this one has ended.
    #[inline]
    pub fn test(&self, ticket: Ticket) -> bool {
        self.entered(|engine| visit(engine, |it| it.is_over(ticket))).unwrap_or(true)
    }

    /// Like [`test`](Self::test), but if the call is pending, `waker` will be woken.
    pub fn test_or_wake(&self, ticket: Ticket, waker: &Waker) -> bool {
        if self.0.progress() == Progress::Poll {
            return self.test(ticket) || (waker.wake_by_ref(), false).1;
        }
        let mut waker = Some(waker.clone());
        let has_ended = self.entered(|engine| {
            if !visit(engine, |it| it.has_ended(ticket))
                && engine.bell().helper() != Helper::Driving
                && !cfg!(loom)
            {
                wait_within(engine, POLL_PATIENCE, |it| it.has_ended(ticket));
            }
            let has_ended = engine.has_ended(ticket);
            if let Some(waker) = waker.take_if(|_| !has_ended) {
                engine.calls_mut().wake_at_end(ticket, waker);
                engine.bell().ring(bell::PROMPTLY);
            }
            has_ended
        });
        has_ended.unwrap_or(true)
    }

    /// Advances all calls without blocking, and says whether any is still pending.
    pub fn progress(&self) -> bool {
        let is_pending = self.entered(|engine| {
            // Even with nothing pending, since idle memory is given back then.
            engine.tick();
            !visit(engine, |it| !it.is_busy())
        });
        is_pending.unwrap_or(false)
    }

    /// Lets a call run to its end with nobody to collect it. Its cargo is dropped then.
    pub fn detach(&self, ticket: Ticket) {
        let _ = self.with(|endpoint| endpoint.calls_mut().detach(ticket, |_| ()));
    }

    /// The same for a call that has no cargo, and gets `cargo` now.
    ///
    /// # Safety
    /// The call was started here with none.
    pub unsafe fn detach_with<C: Send + 'static>(&self, ticket: Ticket, cargo: C) {
        // If the engine cannot be entered, the call may be using it yet.
        let cargo = ManuallyDrop::new(cargo);
        // SAFETY: the caller's promise, and it borrows nothing.
        let load = |room: &mut Cargo| _ = unsafe { room.load(ManuallyDrop::into_inner(cargo)) };
        let _ = self.with(|endpoint| endpoint.calls_mut().detach(ticket, load));
    }

    /// Finishes the pending calls, which peers may need, then leaves the job and stops the helper.
    ///
    /// Calls fail that make no headway for `patience`. With none at all, the rank counts as having
    /// died. Closing again waits for nothing.
    pub fn close(&self, patience: Duration, linger: Linger) -> Farewell {
        let farewell = self.entered(|engine| closing::close(engine, patience, linger));
        farewell.inspect(|_| self.join_helper()).unwrap_or_default()
    }

    /// Closes it for a process that is exiting, unless a call is pending. That rank has died.
    pub fn close_if_idle(&self, patience: Duration) -> Option<Farewell> {
        self.check_process().ok()?;
        // The helper holds the lock only for a moment, but this very thread may hold it too.
        let (began, patience) = (Instant::now(), patience.min(PATIENCE_AFTER_FAILURE));
        let tries = std::iter::repeat_with(|| self.0.try_enter().ok_or_else(thread::yield_now));
        let mut engine = tries.take_while(|_| began.elapsed() < BRIEF).find_map(Result::ok)?;
        let is_idle = !engine.has_pending_calls();
        let farewell = is_idle.then(|| closing::close(&mut engine, patience, Linger::Never));
        engine.exit();
        farewell.inspect(|_| self.join_helper())
    }

    fn join_helper(&self) {
        let helper = self.0.helper_thread().lock().unwrap_or_else(PoisonError::into_inner).take();
        // The helper itself closes the engine if it drops the last communicator with some cargo.
        if let Some(helper) = helper.filter(|it| it.thread().id() != thread::current().id()) {
            // A panic there has halted the engine, which is how callers hear of it.
            let _ = helper.join();
        }
    }
}
