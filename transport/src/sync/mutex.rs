//! A mutex with the interface of `std`'s, but whose unlocking is a plain store.
//!
//! An atomic operation there would stall until the frame that was just posted has reached the other
//! core. The price is that an unlocking thread can miss one that is just going to sleep, so that sleeps
//! for at most [`NAP`] at a time.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{LockResult, PoisonError, TryLockError, TryLockResult};
use std::thread;
use std::time::Duration;

use rustix::thread::futex::{self, Flags};

use super::latch::{HELD, Latch};

const NAP: Duration = Duration::from_millis(10);

/// How often a thread looks at a held mutex before it sleeps.
const SPINS: u32 = 100;

/// Sleeps while `word` is `value`. It may also return for no reason.
fn sleep_on(word: &AtomicU32, value: u32, timeout: Option<Duration>) {
    let timeout = timeout.and_then(|it| it.try_into().ok());
    let _ = futex::wait(word, Flags::PRIVATE, value, timeout.as_ref());
}

#[cold]
fn wake(word: &AtomicU32, threads: i32) {
    // It fails only on a bad address.
    let _ = futex::wake(word, Flags::PRIVATE, threads as u32);
}

/// Guards a value, and is poisoned by a thread that begins to panic while it holds it.
pub struct Mutex<T> {
    latch: Latch,
    sleepers: AtomicU32,
    is_poisoned: AtomicBool,
    last_rites: fn(&mut T),
    value: UnsafeCell<T>,
}

// SAFETY: the latch lets one thread at a time at the value.
unsafe impl<T: Send> Sync for Mutex<T> {}
impl<T> std::panic::RefUnwindSafe for Mutex<T> {}
impl<T> std::panic::UnwindSafe for Mutex<T> {}

/// Access to the value, until it is dropped.
pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    was_panicking: bool,
    stays_on_its_thread: PhantomData<*mut T>,
}

impl<T> Mutex<T> {
    /// One that is free.
    pub fn new(value: T) -> Self {
        let (latch, sleepers, is_poisoned) = Default::default();
        Self { latch, sleepers, is_poisoned, last_rites: |_| (), value: UnsafeCell::new(value) }
    }

    /// Has a thread that poisons it first call `last_rites`, which must not panic.
    pub fn with_last_rites(self, last_rites: fn(&mut T)) -> Self {
        Self { last_rites, ..self }
    }

    #[inline(always)]
    fn unless_poisoned<R>(&self, result: R) -> LockResult<R> {
        if self.is_poisoned.load(Relaxed) { Err(PoisonError::new(result)) } else { Ok(result) }
    }

    /// The caller has taken the latch.
    #[inline(always)]
    fn guard(&self) -> LockResult<MutexGuard<'_, T>> {
        let was_panicking = thread::panicking();
        self.unless_poisoned(MutexGuard {
            mutex: self,
            was_panicking,
            stays_on_its_thread: PhantomData,
        })
    }

    /// Takes it unless it is held.
    #[inline(always)]
    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        if self.latch.try_take() { Ok(self.guard()?) } else { Err(TryLockError::WouldBlock) }
    }

    /// Waits until it can take it.
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        while !self.latch.try_take() {
            let mut looks = (0..SPINS).inspect(|_| std::hint::spin_loop());
            if looks.all(|_| self.latch.seems_held()) {
                self.sleepers.fetch_add(1, Relaxed);
                sleep_on(&self.latch.0, HELD, Some(NAP));
                self.sleepers.fetch_sub(1, Relaxed);
            }
        }
        self.guard()
    }

    /// Where the value lies, whoever holds the lock.
    pub fn data_ptr(&self) -> *const T {
        self.value.get()
    }

    /// The value, which nobody else can reach.
    pub fn get_mut(&mut self) -> LockResult<&mut T> {
        let value = self.value.get_mut();
        if *self.is_poisoned.get_mut() { Err(PoisonError::new(value)) } else { Ok(value) }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the latch.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the latch.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if thread::panicking() && !self.was_panicking {
            self.mutex.is_poisoned.store(true, Relaxed);
            (self.mutex.last_rites)(self);
        }
        self.mutex.latch.free();
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
        if self.mutex.sleepers.load(Relaxed) > 0 {
            wake(&self.mutex.latch.0, 1);
        }
    }
}

/// Lets threads wait for a change under a [`Mutex`]. A wait may also end for no reason.
#[derive(Default)]
pub struct Condvar {
    notifications: AtomicU32,
}

impl Condvar {
    /// One with nobody waiting.
    pub fn new() -> Self {
        Self::default()
    }

    fn sleep<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Option<Duration>,
    ) -> LockResult<MutexGuard<'a, T>> {
        let (mutex, seen) = (guard.mutex, self.notifications.load(Relaxed));
        drop(guard);
        sleep_on(&self.notifications, seen, timeout);
        mutex.lock()
    }

    /// Frees the mutex until notified.
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        self.sleep(guard, None)
    }

    /// Frees the mutex until notified, or `timeout` has passed. It does not say which.
    pub fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, ())> {
        self.sleep(guard, Some(timeout))
            .map(|it| (it, ()))
            .map_err(|it| PoisonError::new((it.into_inner(), ())))
    }

    /// Ends all waits.
    pub fn notify_all(&self) {
        self.notifications.fetch_add(1, Relaxed);
        wake(&self.notifications, i32::MAX);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_take_turns_and_a_panic_poisons() {
        let (count, changed) = (Mutex::new(0).with_last_rites(|it| *it = -1), Condvar::new());
        thread::scope(|scope| {
            for own in 0..4 {
                let (count, changed) = (&count, &changed);
                scope.spawn(move || {
                    for _ in 0..500 {
                        let mut count = count.lock().unwrap();
                        let began = std::time::Instant::now();
                        while *count % 4 != own {
                            count = changed.wait_timeout(count, Duration::from_secs(20)).unwrap().0;
                            assert!(began.elapsed().as_secs() < 20, "a notification was lost");
                        }
                        *count += 1;
                        changed.notify_all();
                    }
                });
            }
        });
        assert_eq!(*count.lock().unwrap(), 2000);
        assert!(std::panic::catch_unwind(|| panic!("{}", *count.lock().unwrap())).is_err());
        assert!(
            matches!(count.try_lock(), Err(TryLockError::Poisoned(it)) if **it.get_ref() == -1)
        );
    }
}
