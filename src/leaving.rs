//! How a rank leaves its job.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rondel_algorithms::Choice;
use rondel_progress::{Chosen, Group, Parting};
use rondel_schedule::{Collective, Placement, Shape, compile};

use crate::{Engine, Error, Result};

/// How long a rank that is only dropped waits for the others. Their calls that need it fail by then.
pub(crate) const BRIEF_LINGER: Duration = Duration::from_millis(500);

/// All that leaving takes, kept apart so that `spawn` can leave for a rank that has leaked its job.
pub(crate) struct Membership {
    pub engine: Engine,
    pub everyone: Group,
    /// How long a call may make no headway once the rank is leaving.
    pub patience: Duration,
    /// A disagreement that the program has not been told of.
    pub unreported: OnceLock<Error>,
    has_left: AtomicBool,
}

impl Membership {
    pub fn new(engine: Engine, everyone: Group, patience: Duration) -> Self {
        Self { engine, everyone, patience, unreported: OnceLock::new(), has_left: false.into() }
    }

    /// Finishes the pending calls, and waits up to `linger` for the other ranks. Leaving again waits
    /// for nothing.
    pub fn leave(&self, linger: Duration) -> Result<()> {
        let is_first = !self.has_left.swap(true, Relaxed);
        let parting = (is_first && !linger.is_zero()).then(|| Parting {
            everyone: self.everyone.clone(),
            barrier: self.barrier(),
            linger,
        });
        let unheard = self.engine.close_with(self.patience, parting);
        unheard.map_or(Ok(()), |failure| Err(Error::of_call(failure)))
    }

    /// Leaves where no error can be returned.
    pub fn leave_and_log(&self, linger: Duration) {
        if let Err(error) = self.leave(linger.min(self.patience)) {
            tracing::error!("{error}");
            self.unreported.get_or_init(|| error);
        }
    }

    /// A tree, which opens the fewest connections.
    fn barrier(&self) -> Chosen {
        let tree = Choice::parse(Collective::Barrier, "tree").expect("it is built in");
        let shape = Shape::new(Collective::Barrier, self.everyone.ranks(), self.everyone.rank());
        let plan = compile(&tree.schedule(shape), Placement::Apart).expect("it is proved");
        Chosen { plan: Arc::new(plan), algorithm: tree.id() }
    }
}
