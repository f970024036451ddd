//! How a rank leaves its job.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use rondel_progress::{Farewell, Linger};
use rondel_transport::process::on_successful_exit;

use crate::{Engine, Error, Result};

/// All that leaving takes, kept apart so that `spawn` can leave for a rank that has leaked its job.
pub(crate) struct Membership {
    engine: Engine,
    rank: usize,
    /// How long it waits for a call that makes no headway, or for the other ranks.
    patience: Duration,
    has_left: AtomicBool,
    /// What `finalize` has found.
    verdict: OnceLock<Farewell>,
    /// What it found as it left where no error could be returned.
    unreported: OnceLock<Farewell>,
}

impl Membership {
    pub fn new(engine: Engine, rank: usize, timeout: Option<Duration>) -> Self {
        let (has_left, verdict, unreported) = Default::default();
        let patience = timeout.unwrap_or(Duration::MAX);
        Self { engine, rank, patience, has_left, verdict, unreported }
    }

    /// Finishes the pending calls and waits for the other ranks. Doing it again has the same result.
    pub fn finalize(&self) -> Result<()> {
        self.has_left.store(true, Relaxed);
        let close = || self.engine.close_with(self.patience, Linger::ForAll);
        self.error_of(self.verdict.get_or_init(close)).map_or(Ok(()), Err)
    }

    /// Leaves where no error can be returned. Leaving again waits for nothing.
    pub fn leave(&self, linger: Linger) {
        if self.has_left.swap(true, Relaxed) {
            return self.engine.close(self.patience);
        }
        let farewell = self.engine.close_with(self.patience, linger);
        let is_news = farewell.unheard.is_some() || !farewell.has_failed_calls;
        if let Some(error) = self.error_of(&farewell).filter(|_| is_news) {
            tracing::error!("{error}");
        }
        self.unreported.get_or_init(|| farewell);
    }

    /// Leaves at once, as a rank that is killed does.
    pub fn die(&self) {
        self.engine.close(Duration::ZERO);
    }

    /// Has the rank leave in good order if its process exits with 0 and no call pending. What it has
    /// sent then still arrives, and calls that it has finished go on without it.
    pub fn leave_at_exit(self: &Arc<Self>) {
        static MEMBERSHIP: OnceLock<Weak<Membership>> = OnceLock::new();
        if MEMBERSHIP.set(Arc::downgrade(self)).is_ok() {
            on_successful_exit(|| {
                if let Some(membership) = MEMBERSHIP.get().and_then(Weak::upgrade) {
                    membership.engine.close_if_idle(membership.patience);
                }
            });
        }
    }

    /// The first error that the ranks of one process found as they left, and that is news to it.
    pub fn first_unreported(all: &[Arc<Self>]) -> Option<Error> {
        let farewells = all.iter().flat_map(|it| [it.verdict.get(), it.unreported.get()]);
        let has_been_told = farewells.flatten().any(|it| it.has_failed_calls);
        all.iter().find_map(|membership| {
            let farewell = membership.unreported.get();
            membership.error_of(farewell.filter(|it| it.unheard.is_some() || !has_been_told)?)
        })
    }

    fn error_of(&self, farewell: &Farewell) -> Option<Error> {
        let complaint = farewell.complaint.as_ref().map(|it| {
            Error::of_fault(&it.fault, format_args!("rank {}, finalize: {}", self.rank, it.text))
        });
        farewell.unheard.as_ref().map(|it| Error::of_fault(&it.fault, it)).or(complaint)
    }
}
