//! What all runs of a rank draw on.

use std::collections::VecDeque;

use rondel_transport::{INLINE_PAYLOAD, Transport};

use super::cursors::OpRef;
use super::flights::Flights;
use super::links::Links;
use super::notice::{Due, Notice};
use super::operands::Sequel;
use super::pool::{Chunk, Pool, is_oversized};
use super::state::{Run, Ticket};
use super::timeline::Recorder;
use super::unexpected::{Kept, Payload, Queue, Queues};
use crate::error::Fallible;
use crate::float_mode::FloatMode;
use crate::header::{CallKey, Frame};
use crate::mistake::{Difference, Mistake, Warn};

const READY_AT_FIRST: usize = 64;

/// Pieces are held for no more idle turns than this in which none is used. Their senders may need the
/// room for what this rank is waiting for.
const IDLE_TURNS_WITH_HOLDS: u32 = 16;

/// With more frames in the unexpected queues, finding the ones that are held would take too long.
const MOST_KEPT_WITH_HOLDS: usize = 1 << 14;

/// Where a fold finds a piece of one term, and where any result of that goes.
#[derive(Default)]
pub struct Operand {
    pub from: *const u8,
    pub to: *mut u8,
    pub is_left: bool,
    /// Whether it is the first frame of its recv's unexpected queue.
    pub is_waiting: bool,
    /// For `from` and for `to`, if they are not in place.
    pub bounces: [Option<Chunk>; 2],
}

// SAFETY: none outlasts the piece that it is for.
unsafe impl Send for Operand {}

/// Owners that ops borrow side by side.
pub struct Resources<T> {
    pub links: Links<T>,
    pub ready: VecDeque<OpRef>,
    pub queues: Queues,
    pub pool: Pool,
    pub flights: Flights,
    pub notices: Notices,
    pub recorder: Option<Box<Recorder>>,
    /// Room for a fold's operands.
    pub operands: Vec<Operand>,
    /// The frame that is being delivered, if it comes from an unexpected queue.
    in_hand: Option<Kept>,
    /// How many pieces are held in the transport, and the idle turns since one was last let go of.
    holds: u32,
    idle_turns: u32,
}

impl<T: Transport> Resources<T> {
    pub fn new(transport: T) -> Self {
        let (links, ready) = (Links::new(transport), VecDeque::with_capacity(READY_AT_FIRST));
        let (queues, pool, flights, notices, recorder) = Default::default();
        let (operands, in_hand, holds, idle_turns) = Default::default();
        Self {
            links,
            ready,
            queues,
            pool,
            flights,
            notices,
            recorder,
            operands,
            in_hand,
            holds,
            idle_turns,
        }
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

    /// Keeps the frame that is being delivered, if that takes no copy.
    pub fn keep_in_place(&mut self, frame: &Frame<'_>) -> Option<Kept> {
        let is_worth_holding = frame.header.is_piece()
            && frame.len() > INLINE_PAYLOAD
            && self.queues.capacity() <= MOST_KEPT_WITH_HOLDS;
        if self.in_hand.is_some() || !is_worth_holding {
            return self.in_hand.take();
        }
        let hold = self.links.transport_mut().hold(frame.peer)?;
        self.holds += 1;
        // SAFETY: a frame that is not in hand is the one that the transport has just given.
        Some(unsafe { Kept::held(frame, hold) })
    }

    /// Keeps the frame that is being delivered, or lets go of it if there is no memory.
    pub fn keep(&mut self, frame: &Frame<'_>) -> Fallible<Kept> {
        let kept =
            self.keep_in_place(frame).map_or_else(|| Kept::copy_of(frame, &mut self.pool), Ok);
        kept.inspect_err(|_| self.links.let_go(frame))
    }

    /// Has `deliver` take a frame that was kept, and lets it keep that again.
    pub fn deliver_kept<R>(
        &mut self,
        kept: Kept,
        deliver: impl FnOnce(&mut Self, &Frame<'_>) -> R,
    ) -> R {
        // SAFETY: it stays in hand, or goes to a queue that nothing empties before `deliver` returns.
        let frame = unsafe { self.in_hand.insert(kept).unbound_frame() };
        let result = deliver(self, &frame);
        self.in_hand.take().into_iter().for_each(|kept| self.recycle(kept));
        result
    }

    #[inline(always)]
    pub fn has_holds(&self) -> bool {
        self.holds > 0
    }

    /// Counts a turn that found nothing to do, and says whether its holds have lasted long enough.
    #[inline(always)]
    pub fn idle_with_holds(&mut self) -> bool {
        self.idle_turns += 1;
        self.idle_turns >= IDLE_TURNS_WITH_HOLDS
    }

    /// Copies all pieces that are held. Gives the key and the size of each that there was no memory for.
    pub fn copy_held(&mut self) -> Vec<(CallKey, usize)> {
        self.idle_turns = 0;
        let (Self { queues, pool, links, holds, .. }, mut lost) = (self, Vec::new());
        for kept in queues.iter_mut().filter(|it| it.is_held()).take(*holds as usize) {
            let frame = kept.frame();
            let copy = Kept::copy_of(&frame, pool).unwrap_or_else(|_| {
                lost.push((frame.key(), frame.len()));
                links.let_go(&frame);
                Kept::lost(&frame)
            });
            if let (peer, Payload::Held(_, hold)) = std::mem::replace(kept, copy).into_parts() {
                links.transport_mut().unhold(peer, hold);
                *holds -= 1;
            }
        }
        lost
    }

    /// Frees the payload of a frame that has been let go of.
    pub fn recycle(&mut self, kept: Kept) {
        match kept.into_parts() {
            (_, Payload::None) => {}
            (_, Payload::Copied(chunk)) => self.pool.give_back(chunk),
            (peer, Payload::Held(_, hold)) => {
                self.links.transport_mut().unhold(peer, hold);
                (self.holds, self.idle_turns) = (self.holds - 1, 0);
            }
        }
    }

    /// Lets go of a frame that was kept.
    pub fn discard(&mut self, kept: Kept) {
        self.links.let_go(&kept.frame());
        self.recycle(kept);
    }

    pub fn discard_all(&mut self, mut queue: Queue) {
        while let Some(kept) = self.queues.pop_front(&mut queue) {
            self.discard(kept);
        }
    }
}

/// The notices, sequels and pieces of steps that are due, and who hears of mistakes if those are tolerated.
#[derive(Default)]
pub struct Notices {
    due: smallvec::SmallVec<[Notice; 2]>,
    /// The calls whose programs have finished, each with what decides how it goes on.
    sequels: VecDeque<(Ticket, Sequel, FloatMode)>,
    steps: VecDeque<Due>,
    /// Whether there may be any of these.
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

    pub fn has_more_than_steps(&self) -> bool {
        !(self.due.is_empty() && self.sequels.is_empty())
    }

    pub fn take(&mut self) -> smallvec::SmallVec<[Notice; 2]> {
        self.is_any_due = !self.sequels.is_empty() || !self.steps.is_empty();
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

    pub fn push_step(&mut self, due: Due) {
        self.steps.push_back(due);
        self.is_any_due = true;
    }

    /// The pieces that are due, some of which may be of calls that have since failed.
    pub fn steps(&self) -> &VecDeque<Due> {
        &self.steps
    }

    pub fn take_step(&mut self, is_wanted: impl Fn(&Due) -> bool) -> Option<Due> {
        self.steps.remove(self.steps.iter().position(is_wanted)?)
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
