//! What all runs of a rank draw on.

use std::collections::VecDeque;

use rondel_transport::Transport;

use super::cursors::OpRef;
use super::flights::Flights;
use super::links::Links;
use super::notice::Notice;
use super::operands::Sequel;
use super::pool::{Chunk, Pool, is_oversized};
use super::state::{Run, Ticket};
use super::timeline::Recorder;
use super::unexpected::{Kept, Queue, Queues};
use crate::float_mode::FloatMode;
use crate::mistake::{Difference, Mistake, Warn};

const READY_AT_FIRST: usize = 64;

/// Owners that ops borrow side by side.
pub struct Resources<T> {
    pub links: Links<T>,
    pub ready: VecDeque<OpRef>,
    pub queues: Queues,
    pub pool: Pool,
    pub flights: Flights,
    pub notices: Notices,
    pub recorder: Option<Box<Recorder>>,
}

impl<T: Transport> Resources<T> {
    pub fn new(transport: T) -> Self {
        let (links, ready) = (Links::new(transport), VecDeque::with_capacity(READY_AT_FIRST));
        let (queues, pool, flights, notices, recorder) = Default::default();
        Self { links, ready, queues, pool, flights, notices, recorder }
    }

    /// Ends `run`, and says whether anybody has to be told.
    #[inline(always)]
    pub fn end(&mut self, run: &mut Run) -> bool {
        if let Some(recorder) = &mut self.recorder {
            recorder.end_call(run);
        }
        run.places_mut().give_back_scratch(&mut self.pool);
        run.end()
    }

    /// Shrinks the queues, and gives up the chunks that have lain idle since the last trim.
    pub fn trim(&mut self) -> Vec<Chunk> {
        if is_oversized(self.ready.capacity(), self.ready.len()) {
            self.ready.shrink_to(READY_AT_FIRST);
        }
        self.queues.trim();
        self.pool.trim()
    }

    /// Lets go of a frame that was kept.
    pub fn discard(&mut self, kept: Kept) {
        self.links.let_go(&kept.frame());
        kept.recycle(&mut self.pool);
    }

    pub fn discard_all(&mut self, mut queue: Queue) {
        while let Some(kept) = self.queues.pop_front(&mut queue) {
            self.discard(kept);
        }
    }
}

/// The notices and sequels that are due, and who hears of mistakes if those are tolerated.
#[derive(Default)]
pub struct Notices {
    due: smallvec::SmallVec<[Notice; 2]>,
    /// The calls whose programs have finished, each with what decides how it goes on.
    sequels: VecDeque<(Ticket, Sequel, FloatMode)>,
    /// Whether there may be any of either.
    is_any_due: bool,
    warn: Option<Warn>,
    /// Whether a mistake in types has been reported, and one in sizes.
    has_warned: [bool; 2],
}

impl Notices {
    pub fn push(&mut self, notice: Notice) {
        self.due.push(notice);
        self.is_any_due = true;
    }

    pub fn is_empty(&self) -> bool {
        !self.is_any_due
    }

    pub fn take(&mut self) -> smallvec::SmallVec<[Notice; 2]> {
        self.is_any_due = !self.sequels.is_empty();
        std::mem::take(&mut self.due)
    }

    pub fn push_sequel(&mut self, ticket: Ticket, sequel: Sequel, mode: FloatMode) {
        self.sequels.push_back((ticket, sequel, mode));
        self.is_any_due = true;
    }

    /// Whoever takes one calls it, and [resumes](super::resume) its call.
    pub fn take_sequel(&mut self) -> Option<(Ticket, Sequel, FloatMode)> {
        self.sequels.pop_front()
    }

    pub fn tolerate_mistakes(&mut self, warn: Warn) {
        self.warn = Some(warn);
    }

    pub fn are_mistakes_tolerated(&self) -> bool {
        self.warn.is_some()
    }

    /// Has the first mistake of each kind reported.
    pub fn report(&mut self, mistake: Mistake) {
        let kind = usize::from(matches!(mistake.difference, Difference::Sizes(_)));
        if let Some(warn) = self.warn
            && !std::mem::replace(&mut self.has_warned[kind], true)
        {
            self.push(Notice::Mistake(warn, Box::new(mistake)));
        }
    }
}
