//! The engine on shared memory, in every order that loom can find.
//!
//! Nothing here has a timeout, so a lost wake-up shows as a deadlock. A peer stays in the job until
//! the end, since its departure would hide one. `docs/concurrency.md` says how to run this.
#![cfg(loom)]

mod completion;
mod contention;
mod failure;
mod handover;
mod parting;
#[path = "../rank/mod.rs"]
mod rank;
mod sequels;
mod shutdown;
mod steps;
mod wakers;

use std::sync::{Arc, LazyLock};
use std::task::Wake;
use std::time::{Duration, Instant};

use loom::sync::{Condvar, Mutex};
use loom::thread::{self, JoinHandle};
use rondel_progress::{Cause, Progress, Ticket};
use rondel_transport::{SMALL_PAYLOAD, shm};

use rank::{OnDrop, Rank};

/// Unless `LOOM_MAX_PREEMPTIONS` is set.
const PREEMPTIONS: usize = 3;

/// In words. Making an engine needs more than loom gives a thread by default.
const STACK: usize = 1 << 15;

/// The bytes of a message that is one frame.
const ONE_FRAME: usize = 8;

/// The bytes of a message whose last piece finds no room.
const OVER_A_WINDOW: usize = 3 * SMALL_PAYLOAD;

/// More than a start copies before it returns.
const THREE_LOCAL_PIECES: usize = 129 << 10;

/// So many that the wait has turns which do not end the call.
const FIVE_LOCAL_PIECES: usize = 257 << 10;

/// Checks `scenario` on a new sender and receiver each time, and then closes both.
fn model(modes: [Progress; 2], scenario: fn(&Rank, &Rank)) {
    model_within(PREEMPTIONS, modes, scenario);
}

/// The same with another bound, for a long scenario.
fn model_within(preemptions: usize, modes: [Progress; 2], scenario: fn(&Rank, &Rank)) {
    // Compiling needs more stack than loom's threads have.
    LazyLock::force(&rank::PROGRAMS);
    LazyLock::force(&steps::CONTEXT);
    // loom's own time limit would pass a model unfinished.
    let deadline = Instant::now() + Duration::from_secs(120);
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(move || {
        assert!(Instant::now() < deadline, "the model is past its deadline");
        let job = move || {
            let mut ends = shm::threads(2).unwrap().into_iter();
            let [sender, receiver] = modes.map(|mode| Rank::new(ends.next().unwrap(), mode));
            scenario(&sender, &receiver);
            receiver.close(Duration::ZERO);
            sender.close(Duration::ZERO);
        };
        thread::Builder::new().stack_size(STACK).spawn(job).unwrap().join().unwrap();
    });
}

impl Rank {
    /// Runs `part` on another thread of this rank.
    fn spawn<R: 'static>(&self, part: impl FnOnce(&Self) -> R + 'static) -> JoinHandle<R> {
        let rank = self.clone();
        thread::spawn(move || part(&rank))
    }

    /// Makes `calls` calls, one after the other, on another thread.
    fn spawn_calls(&self, calls: usize, bytes: usize) -> JoinHandle<()> {
        self.spawn(move |rank| (0..calls).for_each(|_| rank.wait(rank.start(bytes)).unwrap()))
    }

    /// Polls once. If that finds the call pending, it waits to be woken, and the call must have ended.
    fn await_call(&self, ticket: Ticket) -> Result<(), Cause> {
        let woken = Arc::new(Flag::default());
        if !self.engine.test_or_wake(ticket, &woken.clone().into()) {
            woken.wait();
            assert!(self.engine.test(ticket));
        }
        self.wait(ticket)
    }

    /// Starts a call and leaves it to others. The flag is raised when it has ended.
    fn abandon(&self, bytes: usize) -> Arc<Flag> {
        let ended = Arc::new(Flag::default());
        let flag = ended.clone();
        self.engine.detach(self.start_with(bytes, OnDrop(move || flag.wake_by_ref())));
        ended
    }
}

/// Something to wait for without driving an engine. Waking it raises it.
#[derive(Default)]
struct Flag {
    is_raised: Mutex<bool>,
    changed: Condvar,
}

impl Flag {
    fn wait(&self) {
        let mut is_raised = self.is_raised.lock().unwrap();
        while !*is_raised {
            is_raised = self.changed.wait(is_raised).unwrap();
        }
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        *self.is_raised.lock().unwrap() = true;
        self.changed.notify_one();
    }
}
