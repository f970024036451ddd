//! A rank's membership of a job. It ends only when the program says so or exits, never in the collector.

use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

use pyo3::prelude::*;
use rondel::raw::{self, Engine};
use rondel_progress::{Linger, Ticket};
use rondel_transport::process::on_successful_exit;

use crate::call::Call;
use crate::{error, waiting};

/// The jobs that this process has yet to leave. They keep the arrays of pending calls even while it exits.
static JOINED: Mutex<Vec<Arc<Job>>> = Mutex::new(Vec::new());

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Job {
    world: Arc<rondel::Comm>,
    orphans: Mutex<Orphans>,
}

/// Calls that nobody waits for.
#[derive(Default)]
struct Orphans {
    calls: Vec<(Ticket, Call)>,
    /// Looking at them all for each start would take quadratic time.
    starts_before_next_look: usize,
}

impl Job {
    pub fn new(world: Arc<rondel::Comm>) -> Arc<Self> {
        static AT_EXIT: Once = Once::new();
        // Python's own `atexit` does not tell the status, and a rank that has failed must not wait.
        AT_EXIT.call_once(|| {
            on_successful_exit(|| {
                let joined = std::mem::take(&mut *lock(&JOINED)).leak();
                let own = joined.iter().filter(|job| !job.engine().is_inherited());
                own.for_each(|job| raw::leave(&job.world, Linger::Briefly));
            });
        });
        let job = Arc::new(Self { world, orphans: Mutex::default() });
        lock(&JOINED).push(job.clone());
        job
    }

    pub fn engine(&self) -> &Engine {
        // SAFETY: this crate collects and detaches only its own calls, and no code that it hands over unwinds.
        unsafe { raw::channel(&self.world) }.engine()
    }

    pub fn is_joined(&self) -> bool {
        !self.engine().is_inherited() && lock(&JOINED).iter().any(|it| std::ptr::eq(&**it, self))
    }

    /// Whether nothing touches a call's memory any more. In a forked child, nothing does.
    pub fn has_ended(&self, ticket: Ticket) -> bool {
        self.engine().with(|endpoint| endpoint.has_ended(ticket)).unwrap_or(true)
    }

    /// Lets a pending call run to its end, and keeps what it borrows until then.
    pub fn adopt(&self, ticket: Ticket, call: Call) {
        self.engine().detach(ticket);
        if !self.has_ended(ticket) {
            lock(&self.orphans).calls.push((ticket, call));
        }
    }

    /// Now and then releases the arrays of the adopted calls that have ended.
    pub fn note_start(&self) {
        let mut orphans = lock(&self.orphans);
        orphans.starts_before_next_look = orphans.starts_before_next_look.saturating_sub(1);
        if orphans.starts_before_next_look == 0 && !orphans.calls.is_empty() {
            let ended = self.engine().with(|endpoint| {
                Vec::from_iter(orphans.calls.extract_if(.., |it| endpoint.has_ended(it.0)))
            });
            orphans.starts_before_next_look = orphans.calls.len() / 2;
            drop(orphans);
            drop(ended);
        }
    }

    /// Leaves together with the other ranks, and raises what has gone wrong unheard.
    pub fn finalize(&self, py: Python<'_>) -> PyResult<()> {
        let left = self.end(py, |world| raw::finalize(world).map_err(|it| it.0))?;
        left.map_err(|summary| error::of_summary(&summary))
    }

    /// Finishes the pending calls, and waits only briefly for the other ranks.
    pub fn leave(&self, py: Python<'_>) -> PyResult<()> {
        match self.engine().is_inherited() {
            true => Ok(()),
            false => self.end(py, |world| raw::leave(world, Linger::Briefly)),
        }
    }

    /// Fails the pending calls, and leaves as a rank that is killed does.
    pub fn abandon(&self, py: Python<'_>) {
        py.detach(|| raw::abandon(&self.world));
        let this = Vec::from_iter(lock(&JOINED).extract_if(.., |it| std::ptr::eq(&**it, self)));
        let orphans = std::mem::take(&mut *lock(&self.orphans));
        drop((this, orphans));
    }

    /// Leaves by `way`, or at once if that is interrupted.
    fn end<R: Send + 'static>(&self, py: Python<'_>, way: fn(&rondel::Comm) -> R) -> PyResult<R> {
        let world = self.world.clone();
        let left = waiting::for_thread(py, move || way(&world));
        self.abandon(py);
        left
    }
}
