//! The engine's lock: taking it, sleeping without it, and what is owed on giving it up.
//!
//! A panic under the lock halts the endpoint, which fails every call and so keeps rule 5.

use std::cell::UnsafeCell;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, PoisonError, TryLockError, Weak};
use std::time::{Duration, Instant};

use rondel_transport::process::{Origin, return_free_pages};
use rondel_transport::sync::atomic::AtomicUsize;
use rondel_transport::sync::atomic::Ordering::Relaxed;
use rondel_transport::sync::{Condvar, Mutex, MutexGuard, thread};
use rondel_transport::{Sleep, Sleeper};

use super::alarm::Alarm;
use super::bell::{Bell, Helper};
use super::pace::{Pace, Progress};
use crate::endpoint::Endpoint;
use crate::run::{Notice, Ticket};
use crate::user_code::{catching, refuse_calls_from_calls};

/// The longest sleep of a thread for whose work no doorbell rings.
pub const NAP: Duration = Duration::from_micros(200);

/// The most turns in a call that does not wait: some milliseconds of copying.
pub const TURNS_PER_VISIT: usize = 1024;

/// The least time between two ticks of the watchdog, and the longest that a waiting thread sleeps.
const TICK_PERIOD: Duration = Duration::from_millis(50);

/// A tick looks at every pending call, so it is followed by a pause this many times as long.
const TICK_BACKOFF: u32 = 20;

/// A tick also seems long if the process was stopped in it.
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);

struct State<T: Sleep> {
    endpoint: Endpoint<T>,
    bell: Bell,
    /// Callers that are in a wait, and the pace that they keep.
    waiters: usize,
    pace: Pace,
    sleeper: Option<T::Sleeper>,
    ended_before_sleep: u64,
    is_sleeper_napping: bool,
    followers: usize,
    next_tick: Instant,
}

/// What the threads of a rank share. The mutex comes first, so that its address takes no work to find.
#[repr(C)]
pub struct Shared<T: Sleep> {
    /// It guards the state, which lies apart so that a forked child can read it (rule 7).
    mutex: Mutex<()>,
    state: ManuallyDrop<UnsafeCell<State<T>>>,
    /// Threads that wait for the lock, which a driving thread otherwise keeps.
    contenders: AtomicUsize,
    sleeper_returned: Condvar,
    alarm: Arc<Alarm>,
    helper_thread: std::sync::Mutex<Option<thread::JoinHandle<()>>>,
    origin: Origin,
    rank: usize,
    progress: Progress,
    /// For the threads that run steps.
    this: Weak<Self>,
}

// SAFETY: the mutex lets one thread at a time at the state.
unsafe impl<T: Sleep> Sync for Shared<T> {}
impl<T: Sleep> std::panic::RefUnwindSafe for Shared<T> {}

impl<T: Sleep> Shared<T> {
    pub fn new((transport, sleeper): (T, T::Sleeper), progress: Progress) -> io::Result<Arc<Self>> {
        let (alarm, rank) = (Arc::new(Alarm::new()?), transport.rank());
        let state = State {
            pace: if transport.ranks_per_core() > 1 { Pace::CROWDED } else { Pace::OWN_CORE },
            endpoint: Endpoint::new(transport),
            bell: Bell::new(progress, alarm.clone()),
            waiters: 0,
            sleeper: Some(sleeper),
            ended_before_sleep: 0,
            is_sleeper_napping: false,
            followers: 0,
            next_tick: Instant::now() + TICK_PERIOD,
        };
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            mutex: Mutex::new(()),
            state: ManuallyDrop::new(UnsafeCell::new(state)),
            contenders: AtomicUsize::new(0),
            sleeper_returned: Condvar::new(),
            alarm,
            helper_thread: None.into(),
            origin: Origin::here(),
            rank,
            progress,
        }))
    }

    /// Whether this process is a forked child of the one that made it.
    #[inline(always)]
    pub fn is_inherited(&self) -> bool {
        self.origin.is_inherited()
    }

    /// In the job.
    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }

    pub fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    pub fn helper_thread(&self) -> &std::sync::Mutex<Option<thread::JoinHandle<()>>> {
        &self.helper_thread
    }

    /// A copy of the cargo of a call in any state. Other threads may have been changing anything else.
    ///
    /// # Safety
    /// This is a forked child, and the call is uncollected and has cargo that starts with a `C`.
    pub unsafe fn salvage<C>(&self, ticket: Ticket) -> C {
        // SAFETY: the caller's promise, and rule 7, by which nothing here changes the state.
        unsafe {
            (*self.state.get()).endpoint.calls().last_in_place_of(ticket).loaded_cargo().read()
        }
    }

    #[inline(always)]
    fn try_lock(&self) -> Option<MutexGuard<'_, ()>> {
        match self.mutex.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::WouldBlock) => None,
            Err(TryLockError::Poisoned(halted)) => Some(halted.into_inner()),
        }
    }

    #[cold]
    fn contend(&self, may_panic: bool) -> MutexGuard<'_, ()> {
        if may_panic {
            refuse_calls_from_calls(true);
        }
        self.contenders.fetch_add(1, Relaxed);
        let guard = self.mutex.lock();
        self.contenders.fetch_sub(1, Relaxed);
        guard.unwrap_or_else(PoisonError::into_inner)
    }

    pub fn try_enter(&self) -> Option<Entered<'_, T>> {
        self.try_lock().map(|guard| Entered { shared: self, guard: Some(guard) })
    }

    /// Runs `visit` under the lock. In an operator or a sequel, for which a call waits, it panics instead.
    #[inline(always)]
    pub fn with<R>(&self, visit: impl FnOnce(&mut Entered<'_, T>) -> R) -> R {
        refuse_calls_from_calls(false);
        let guard = Some(self.try_lock().unwrap_or_else(|| self.contend(true)));
        let mut engine = Entered { shared: self, guard };
        let result = visit(&mut engine);
        engine.let_go();
        std::mem::forget(engine);
        result
    }

    /// Takes the lock for a call in flight, so it must not panic (rule 5). An operator gets this far
    /// only on another engine than its own.
    pub fn reenter(&self) -> Entered<'_, T> {
        let guard = self.try_lock().unwrap_or_else(|| self.contend(false));
        Entered { shared: self, guard: Some(guard) }
    }
}

impl<T: Sleep> Drop for Shared<T> {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            return;
        }
        // A start that the panic cut short left no ticket, and its cargo may borrow what is gone.
        let endpoint = &mut self.state.get_mut().endpoint;
        if endpoint.is_halted() {
            endpoint.calls_mut().leak_cargo();
        }
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.state) };
    }
}

/// Access to the endpoint, until [`exit`](Self::exit). Only a panic drops one.
pub struct Entered<'a, T: Sleep> {
    shared: &'a Shared<T>,
    /// `None` only within the methods that let go of the lock for a while.
    guard: Option<MutexGuard<'a, ()>>,
}

impl<T: Sleep> Deref for Entered<'_, T> {
    type Target = Endpoint<T>;

    #[inline(always)]
    fn deref(&self) -> &Endpoint<T> {
        &self.state().endpoint
    }
}

impl<T: Sleep> DerefMut for Entered<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Endpoint<T> {
        &mut self.state_mut().endpoint
    }
}

impl<T: Sleep> Drop for Entered<'_, T> {
    #[cold]
    fn drop(&mut self) {
        if self.guard.is_none() {
            self.relock();
        }
        // Those that sleep notice within a tick's time, and the helper tells the futures as it stops.
        self.bell().stop();
        drop(catching(|| self.halt()));
        // This thread may be about to free what another's sequel or step works on (rule 5).
        while self.calls_mut().are_used_unlocked() {
            self.guard = None;
            thread::yield_now();
            self.relock();
        }
    }
}

impl<T: Sleep> Entered<'_, T> {
    #[inline(always)]
    fn state(&self) -> &State<T> {
        // SAFETY: this holds the mutex.
        unsafe { &*self.shared.state.get() }
    }

    #[inline(always)]
    fn state_mut(&mut self) -> &mut State<T> {
        // SAFETY: this holds the mutex.
        unsafe { &mut *self.shared.state.get() }
    }

    #[inline(always)]
    pub fn bell(&mut self) -> &mut Bell {
        &mut self.state_mut().bell
    }

    pub fn must_stop(&self) -> bool {
        self.state().bell.must_stop()
    }

    #[inline(always)]
    pub fn pace(&mut self) -> &mut Pace {
        &mut self.state_mut().pace
    }

    /// Counts this thread among the waiters while it does `wait`.
    #[inline(always)]
    pub fn as_waiter(&mut self, wait: impl FnOnce(&mut Self)) {
        self.state_mut().waiters += 1;
        wait(self);
        self.state_mut().waiters -= 1;
    }

    pub fn has_waiters(&self) -> bool {
        self.state().waiters > 0
    }

    /// Whether there is work that no caller waits for.
    #[inline]
    pub fn is_unattended(&self) -> bool {
        self.state().waiters == 0 && self.is_busy()
    }

    /// Whether another thread waits for the lock.
    #[inline(always)]
    pub fn is_contended(&self) -> bool {
        self.shared.contenders.load(Relaxed) > 0
    }

    /// Whether a caller may go away from its call. With no helper, a backlog would stay behind.
    #[inline(always)]
    pub fn is_over(&self, ticket: Ticket) -> bool {
        self.has_ended(ticket)
            && !(self.has_backlog()
                && self.shared.progress == Progress::Poll
                && self.has_backlog_of(ticket))
    }

    /// Gives up the lock, and keeps rules 1, 3, 4 and 6.
    pub fn exit(mut self) {
        self.release();
        std::mem::forget(self);
    }

    /// What `release` comes to when nothing is owed but a flush.
    #[inline(always)]
    fn let_go(&mut self) {
        let State { bell, sleeper, endpoint, .. } = self.state_mut();
        let (helper, is_owed) = (bell.helper(), sleeper.is_none() || endpoint.has_notices());
        if is_owed || (helper == Helper::Parked && endpoint.is_busy()) {
            return self.release();
        } else if helper != Helper::Looking || endpoint.transport().has_network() {
            endpoint.transport().flush();
        }
        if let Some(guard) = self.guard.take() {
            drop(guard);
        }
    }

    fn relock(&mut self) {
        self.guard = Some(self.shared.try_lock().unwrap_or_else(|| self.shared.contend(false)));
    }

    /// Keeps rules 3, 4 and 6, for when the helper will not look in soon.
    #[inline(always)]
    fn do_what_is_owed(&mut self) {
        if self.state().bell.helper() != Helper::Looking
            || self.state().sleeper.is_none()
            || self.transport().has_network()
        {
            self.transport().flush();
            self.interrupt_outdated_sleep();
            if self.state().bell.helper() == Helper::Parked && self.is_unattended() {
                self.bell().unpark();
            }
        }
    }

    /// Does what is owed, lets go of the lock, and sees to the notices.
    #[cold]
    fn release(&mut self) {
        loop {
            self.do_what_is_owed();
            if !self.has_notices() {
                return self.guard = None;
            }
            let Some((ticket, sequel, mode)) = self.calls_mut().notices().take_sequel() else {
                break;
            };
            self.guard = None;
            // SAFETY: it is handed out once.
            let next = unsafe { sequel.call(&mode) };
            self.relock();
            self.resume(ticket, next);
        }
        // These come last, since a destructor may wait for a call that has a sequel.
        let notices = self.calls_mut().notices().take();
        self.guard = None;
        // A waker or a destructor that panics must not unwind a waiter (rule 5).
        notices.into_iter().for_each(|notice| drop(catching(|| see_to(notice))));
    }

    /// Does `meanwhile`, which must not unwind, outside the lock.
    #[inline(never)]
    pub fn step_out<R>(&mut self, meanwhile: impl FnOnce() -> R) -> R {
        self.release();
        let result = meanwhile();
        self.relock();
        result
    }

    /// The same for a thread that holds a piece of a step. It sees to no notice, since a waker or a
    /// destructor may wait for that piece.
    pub fn step_out_with_piece<R>(&mut self, meanwhile: impl FnOnce() -> R) -> R {
        self.do_what_is_owed();
        self.guard = None;
        let result = meanwhile();
        self.relock();
        result
    }

    /// The engine, for another thread to enter.
    pub fn share(&self) -> Arc<Shared<T>> {
        self.shared.this.upgrade().expect("it is in use")
    }

    pub fn progress(&self) -> Progress {
        self.shared.progress
    }

    /// Lets in the threads that wait for the lock, or that need this core.
    pub fn give_way(&mut self) {
        self.step_out(thread::yield_now);
    }

    /// Sleeps until there may be something to do (rules 2 and 3).
    #[inline(never)]
    pub fn sleep(&mut self, timeout: Option<Duration>) {
        if self.has_notices() {
            return self.step_out(|| ());
        }
        let timeout = timeout.map_or(TICK_PERIOD, |it| it.min(TICK_PERIOD));
        let Some(mut sleeper) = self.state_mut().sleeper.take() else {
            return self.follow(timeout);
        };
        self.calls_mut().give_up_holds();
        let longest = self.transport().announce_sleep();
        if !self.turn() {
            let state = self.state_mut();
            state.ended_before_sleep = state.endpoint.calls().ended();
            state.is_sleeper_napping = state.endpoint.awaits_device();
            let nap = state.is_sleeper_napping.then_some(NAP);
            self.guard = None;
            sleeper.sleep([Some(timeout), longest, nap].into_iter().flatten().min());
            self.relock();
        }
        self.transport().announce_awake();
        self.state_mut().sleeper = Some(sleeper);
        if self.state().followers > 0 {
            self.shared.sleeper_returned.notify_all();
        }
    }

    /// Waits for the thread that sleeps on the transport. One that has panicked never comes back.
    fn follow(&mut self, timeout: Duration) {
        self.interrupt_outdated_sleep();
        self.state_mut().followers += 1;
        let (returned, guard) =
            (&self.shared.sleeper_returned, self.guard.take().expect("it is held"));
        self.guard =
            Some(returned.wait_timeout(guard, timeout).unwrap_or_else(PoisonError::into_inner).0);
        self.state_mut().followers -= 1;
    }

    /// Wakes the thread that sleeps on the transport, if this one has made work for it or ended a
    /// call. No peer would tell it of either.
    #[inline]
    fn interrupt_outdated_sleep(&mut self) {
        let State { endpoint, sleeper, is_sleeper_napping, ended_before_sleep, .. } =
            self.state_mut();
        if sleeper.is_none()
            && (endpoint.has_ready_ops()
                || !endpoint.calls().resources().notices.steps().is_empty()
                || (endpoint.awaits_device() && !*is_sleeper_napping)
                || endpoint.calls().ended() != *ended_before_sleep)
        {
            endpoint.transport().interrupt_sleep();
        }
    }

    /// With no helper, a rank whose calls never wait has to look at the clock by itself.
    #[inline(always)]
    pub fn tick_after(&mut self, ticket: Ticket) {
        if ticket.serial() as u8 == 0 && self.shared.progress == Progress::Poll {
            self.tick();
        }
    }

    /// Now and then takes what has come and has the watchdog look. Says whether it did.
    #[inline(never)]
    pub fn tick(&mut self) -> bool {
        let State { endpoint, sleeper, next_tick, .. } = self.state_mut();
        if cfg!(loom) || Instant::now() < *next_tick {
            return false;
        }
        // Only a sleeper learns that a peer has died.
        if let Some(sleeper) = sleeper {
            sleeper.sleep(Some(Duration::ZERO));
        }
        // A rank that was stopped must not blame those whose answers it has yet to read.
        (0..TURNS_PER_VISIT).all(|_| endpoint.turn());
        let began = Instant::now();
        endpoint.tick(began);
        *next_tick = began + TICK_PERIOD + (TICK_BACKOFF * began.elapsed()).min(LONGEST_BACKOFF);
        true
    }
}

fn see_to(notice: Notice) {
    match notice {
        Notice::Wake(waker) => waker.wake(),
        Notice::Orphan(_cargo, Some(failure)) => {
            tracing::warn!(%failure, "a dropped request failed")
        }
        Notice::Stall(report) => tracing::warn!("{report}"),
        Notice::Warning(line) => tracing::warn!("{line}"),
        Notice::Debug(line) => tracing::debug!("{line}"),
        Notice::Mistake(warn, mistake) => warn(&mistake),
        Notice::Spare(memory, is_in_many_parts) => {
            drop(memory);
            if is_in_many_parts {
                return_free_pages();
            }
        }
        Notice::Orphan(..) | Notice::Replaced(_) => {}
    }
}
