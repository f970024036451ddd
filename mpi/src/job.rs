//! The state of a rank that is served.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::time::{Duration, Instant};

use rondel::{Comm, raw};
use rondel_progress::CallError;

use crate::communicators::{Communicators, StandIns};
use crate::errors::ErrorCodes;
use crate::host::{Host, OnDelete, progress};
use crate::operators::Operators;
use crate::requests::Requests;
use crate::types::Types;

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
    pub stand_ins: StandIns,
    has_set_handlers: AtomicBool,
    calls: AtomicU32,
    advancing: Period,
    asking: Period,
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

/// Lets the host advance its own traffic, and hears what it has revoked.
pub fn advance_host() {
    // A forked child would take messages that are its parent's.
    if job().is_some_and(Job::is_forked) {
        return;
    }
    progress::advance();
    if let Some(job) = serving_job().filter(|it| it.communicators.can_be_revoked())
        && job.asking.is_due(ASKING_PERIOD)
    {
        job.communicators.follow_all_revoking(true);
    }
}

const CALLS_PER_LOOK: u32 = 64;

/// Advancing the host takes the time of a short call, so calls that never wait do it once in this long.
const ADVANCE_PERIOD: Duration = Duration::from_micros(200);

/// A rank that waits goes through its communicators once in this long, to see which are revoked.
const ASKING_PERIOD: Duration = Duration::from_millis(10);

/// Tells whether a period has begun since it was last asked.
struct Period {
    origin: Instant,
    last: AtomicU32,
}

impl Period {
    fn new() -> Self {
        Self { origin: Instant::now(), last: AtomicU32::new(0) }
    }

    fn is_due(&self, length: Duration) -> bool {
        let period = (self.origin.elapsed().as_nanos() as u64 / length.as_nanos() as u64) as u32;
        self.last.load(Relaxed) != period && self.last.swap(period, Relaxed) != period
    }
}

impl Job {
    /// Serves from now on. The host tells `on_free` of the communicators and the types that it frees.
    pub fn begin(
        host: Host,
        world: Comm,
        requests: Requests,
        any_thread: bool,
        on_free: [OnDelete; 2],
    ) {
        let job = Box::into_raw(Box::new(Self {
            // SAFETY: this library handles only calls that it has started, and its hooks only call C.
            engine: unsafe { raw::channel(&world) }.engine().clone(),
            communicators: Communicators::new(&host, world, on_free[0]),
            types: Types::new(on_free[1]),
            operators: Operators::new(&host),
            requests,
            error_codes: ErrorCodes::default(),
            may_call_from_any_thread: any_thread,
            stand_ins: StandIns::new(&host),
            has_set_handlers: AtomicBool::new(false),
            calls: AtomicU32::new(0),
            advancing: Period::new(),
            asking: Period::new(),
            host,
        }));
        [&JOB, &SERVING].iter().for_each(|it| it.store(job, Release));
    }

    pub fn note_handler(&self) {
        self.has_set_handlers.store(true, Relaxed);
    }

    /// Whether the program has ever set the error handler of a communicator.
    pub fn has_set_handlers(&self) -> bool {
        self.has_set_handlers.load(Relaxed)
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
        if self.advancing.is_due(ADVANCE_PERIOD) {
            advance_host();
        }
    }

    #[cold]
    pub fn code_of(&self, failure: &CallError) -> c_int {
        self.error_codes.of_summary(&self.host, &failure.summary())
    }
}
