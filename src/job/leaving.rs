//! How a rank leaves its job.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Once, OnceLock, PoisonError, Weak};
use std::time::Duration;

use rondel_progress::{Farewell, Linger, Summary};
use rondel_transport::process::{between_forks, on_successful_exit};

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
        let close = || self.engine.close(self.patience, Linger::ForAll);
        self.error_of(self.verdict.get_or_init(close)).map_or(Ok(()), Err)
    }

    /// What `finalize` has found, once it has returned.
    pub fn verdict(&self) -> Option<&Farewell> {
        self.verdict.get()
    }

    /// Leaves where no error can be returned. Leaving again waits for nothing.
    pub fn leave(&self, linger: Linger) {
        if self.has_left.swap(true, Relaxed) {
            return drop(self.engine.close(self.patience, Linger::Never));
        }
        let farewell = self.engine.close(self.patience, linger);
        self.log(&farewell);
        self.unreported.get_or_init(|| farewell);
    }

    /// Leaves at once, as a rank that is killed does.
    pub fn die(&self) {
        self.engine.close(Duration::ZERO, Linger::Never);
    }

    /// Has the rank leave in good order if its process exits with 0 and no call pending. What it has
    /// sent then still arrives, and calls that it has finished go on without it.
    pub fn leave_at_exit(self: &Arc<Self>) {
        static MEMBERSHIPS: Mutex<Vec<Weak<Membership>>> = Mutex::new(Vec::new());
        static AT_EXIT: Once = Once::new();
        fn with_all<R>(visit: impl FnOnce(&mut Vec<Weak<Membership>>) -> R) -> R {
            between_forks(|| visit(&mut MEMBERSHIPS.lock().unwrap_or_else(PoisonError::into_inner)))
        }
        with_all(|all| {
            all.retain(|it| it.strong_count() > 0);
            all.push(Arc::downgrade(self));
        });
        AT_EXIT.call_once(|| {
            on_successful_exit(|| {
                for own in with_all(std::mem::take).iter().filter_map(Weak::upgrade) {
                    if !own.has_left.load(Relaxed)
                        && let Some(farewell) = own.engine.close_if_idle(own.patience)
                    {
                        own.log(&farewell);
                    }
                }
            });
        });
    }

    /// The first error that the ranks of one process found as they left, and that is news to it.
    pub fn first_unreported(all: &[Arc<Self>]) -> Option<Error> {
        let farewells = all.iter().flat_map(|it| [it.verdict.get(), it.unreported.get()]).flatten();
        all.iter().find_map(|it| it.news_in(it.unreported.get()?, farewells.clone()))
    }

    fn log(&self, farewell: &Farewell) {
        if let Some(error) = self.news_in(farewell, [farewell].into_iter()) {
            tracing::error!("{error}");
        }
    }

    /// Its error, unless a call has already returned one for the same cause on a rank of `known`.
    fn news_in<'a>(
        &self,
        farewell: &Farewell,
        mut known: impl Iterator<Item = &'a Farewell>,
    ) -> Option<Error> {
        let is_old = |complaint| known.any(|it| it.accounts_for(complaint));
        let is_news =
            farewell.unheard.is_some() || !farewell.complaint.as_ref().is_some_and(is_old);
        self.error_of(farewell).filter(|_| is_news)
    }

    fn error_of(&self, farewell: &Farewell) -> Option<Error> {
        let complaint = farewell.complaint.as_ref().map(|it| {
            let text = format!("rank {}, finalize: {}", self.rank, it.text);
            Error::of_summary(Summary { text, ..it.clone() })
        });
        farewell.unheard.as_ref().map(Error::of_call).or(complaint)
    }
}
