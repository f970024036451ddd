//! One call: a plan, bound to memory, and how far each of its steps has come.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Instant;

use rondel_schedule::Wait;

use super::bind::Bound;
use super::loans::Loan;
use super::local::PIECE_BYTES;
use super::shelf::Queue;
use super::wire::{CallKey, Envelope, Kind, Message};
use crate::binding::{Binding, Operand};
use crate::cargo::Cargo;
use crate::{Failure, FloatMode, Operands, Operator, Sequel};

/// A step that may have work. A stale one is harmless: a step only ever does what it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepRef {
    pub slot: u32,
    pub step: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Send,
    Recv,
    Reduce,
    Copy,
    /// A copy of at least one byte from a device to scratch.
    Download,
    /// The reverse.
    Upload,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    /// Unfinished; a send pays credit for its pieces.
    #[default]
    Open,
    /// A send that waits for a grant.
    Offered,
    /// A send that needs no credit, a recv that has asked for pieces in place of a reference, or a
    /// copy whose caller's stream has come to it.
    Granted,
    /// A send whose memory the peer may be reading.
    Lent,
    Finished,
}

/// What changes in a step while its call runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    /// The packed bytes that are finished.
    pub done: usize,
    /// Predecessors that have not finished.
    pub awaited: u32,
    /// Those of them that must finish before this starts.
    pub awaited_whole: u32,
    /// For a recv, the frames that it cannot take yet.
    pub early: Queue,
    pub flow: Flow,
    /// Whether a [`StepRef`] to it is in some queue.
    pub is_queued: bool,
    /// Whether it is among those that are polled until a device lets them start.
    pub awaits_device: bool,
}

/// Stands for "none" among the indices of steps.
pub const NO_STEP: u32 = u32::MAX;

/// A step of a call.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub mark: Mark,
    pub size: usize,
    /// For a send or a recv, the route of a frame that holds the whole message.
    pub route: u64,
    /// What is written (or sent), then what is read.
    pub operands: [Operand; 3],
    /// For a send or a recv, the job rank at the other end.
    pub peer: u32,
    /// For a recv, the reduce that may take its pieces as they arrive.
    pub fused_with: u32,
    /// For a recv, the next recv. For a step that can start with its call, the next such step.
    pub next: u32,
    pub predecessors: u32,
    pub whole_predecessors: u32,
    pub action: Action,
    /// For a fused recv, which operand of the reduce it is.
    pub is_left_operand: bool,
    pub has_successors: bool,
}

impl Task {
    pub fn is_message(&self) -> bool {
        matches!(self.action, Action::Send | Action::Recv)
    }

    /// Whether it is a send or a recv that has not finished.
    pub fn is_open_message(&self) -> bool {
        self.is_message() && self.mark.flow != Flow::Finished
    }

    /// Whether it is short, has not begun, and waits for nothing.
    #[inline(always)]
    pub fn is_untouched_and_free(&self) -> bool {
        let Mark { done, awaited, flow, .. } = self.mark;
        (done | awaited as usize | flow as usize) == 0 && self.size <= PIECE_BYTES
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Free,
    Running,
    /// Failed, but a device may still be using its memory.
    Draining,
    /// Nothing touches its memory any more.
    Ended,
}

#[derive(Default)]
pub struct Call {
    pub key: CallKey,
    /// The peers' key, the fingerprint and this rank, as each frame of the call has them.
    pub head: Envelope,
    pub stream_flip: u8,
    /// Whether ranks share no size, so that a fingerprint has that of its message.
    pub sizes_each_message: bool,
    pub slot: u32,
    /// The next call in the same bucket of the table.
    pub next_in_bucket: u32,
    /// Counts the uses of the slot.
    pub generation: u64,
    pub phase: Phase,
    /// Whether nobody will collect it.
    pub is_detached: bool,
    pub first_root: u32,
    pub first_recv: u32,
    pub expected_recv: u32,
    pub unfinished: u32,
    pub bound: Option<Bound>,
    pub tasks: Vec<Task>,
    pub loans: Vec<Loan>,
    pub binding: Binding,
    pub operator: Operator,
    pub sequel: Option<Sequel>,
    /// That of the thread which started it, if it runs a user's code.
    pub float_mode: FloatMode,
    pub cargo: Cargo,
    pub waker: Option<Waker>,
    pub failure: Option<Box<Failure>>,
    /// The generation that a patrol last found here, and when it first did.
    pub first_seen: Option<(u64, Instant)>,
}

// SAFETY: whoever starts a call promises that its operands can be used on any thread.
unsafe impl Send for Call {}

/// Stands for "all the way" in [`Call::reach`].
pub const UNBOUNDED: usize = usize::MAX;

impl Call {
    #[inline(always)]
    pub fn set_operands(&mut self, Operands { input, output, operator, sequel }: Operands) {
        (self.binding.memory, self.operator, self.sequel) = ([input, output], operator, sequel);
    }

    /// The head of the frames of a message of `size` bytes.
    #[inline(always)]
    pub fn head_for(&self, size: usize) -> Envelope {
        if self.sizes_each_message { self.head.with_bytes(size) } else { self.head }
    }

    /// Puts every step back at its start.
    #[inline(always)]
    pub fn reset(&mut self, key: CallKey) {
        self.key = key;
        self.head.set_key(key.flipped(self.stream_flip));
        (self.unfinished, self.expected_recv) = (self.tasks.len() as u32, self.first_recv);
        for task in &mut self.tasks {
            let (awaited, awaited_whole) = (task.predecessors, task.whole_predecessors);
            task.mark = Mark { awaited, awaited_whole, ..Mark::default() };
        }
    }

    /// The longest pieces in which `step` still pipelines through all ranks, in whole pages.
    #[inline]
    pub fn affordable_piece(&self, step: usize) -> usize {
        let hops = self.bound().group.ranks().max(2) - 1;
        (self.tasks[step].size / (2 * hops)).next_multiple_of(4096)
    }

    /// The recv that `message` is for.
    #[inline(never)]
    pub fn recv_of(&self, message: &Message<'_>) -> Option<usize> {
        let name = (message.envelope.source(), message.envelope.ordinal());
        let step = *self.bound().plan.recvs.get(&name)? as usize;
        let task = &self.tasks[step];
        (task.action == Action::Recv && task.peer as usize == message.peer).then_some(step)
    }

    /// The byte up to which `step` may work, leaving aside the unfinished predecessor `ignored`.
    #[inline]
    pub fn reach(&self, step: usize, ignored: Option<usize>) -> usize {
        let mark = &self.tasks[step].mark;
        if mark.awaited == u32::from(ignored.is_some()) {
            UNBOUNDED
        } else if mark.awaited_whole > 0 {
            0
        } else {
            self.streamed_reach(step, ignored)
        }
    }

    fn streamed_reach(&self, step: usize, ignored: Option<usize>) -> usize {
        let predecessors =
            self.bound().plan.predecessors(step).iter().map(|edge| edge.step as usize);
        let marks = predecessors.filter(|&p| Some(p) != ignored).map(|p| &self.tasks[p].mark);
        let least = marks.filter(|mark| mark.flow != Flow::Finished).map(|mark| mark.done).min();
        // Stopping short of the end keeps a step from finishing before its predecessors.
        least.unwrap_or(0).min(self.tasks[step].size.saturating_sub(1))
    }

    /// Whether `step` may work up to the byte `end`.
    #[inline]
    pub fn may_reach(&self, step: usize, end: usize, ignored: Option<usize>) -> bool {
        let reach = self.reach(step, ignored);
        reach == UNBOUNDED || (end <= reach && end < self.tasks[step].size)
    }

    /// Records that `step` has done all of its work.
    #[inline(always)]
    pub fn finish(&mut self, step: usize, ready: &mut VecDeque<StepRef>) {
        let task = &mut self.tasks[step];
        if task.has_successors {
            let size = task.size;
            return self.advance(step, size, None, ready);
        }
        task.mark.flow = Flow::Finished;
        self.unfinished -= 1;
    }

    /// Records that `step` has come to the byte `end`, and queues the steps that this lets on,
    /// except one that has already gone on with it.
    #[inline(never)]
    pub fn advance(
        &mut self,
        step: usize,
        end: usize,
        already: Option<usize>,
        ready: &mut VecDeque<StepRef>,
    ) {
        let Self { bound: Some(bound), tasks, .. } = self else { return };
        let task = &mut tasks[step];
        let has_finished = end == task.size;
        task.mark.done = end;
        if has_finished {
            task.mark.flow = Flow::Finished;
            self.unfinished -= 1;
        }
        for edge in bound.plan.successors(step) {
            let Task { mark, action, size, .. } = &mut tasks[edge.step as usize];
            if has_finished {
                mark.awaited -= 1;
                mark.awaited_whole -= u32::from(edge.wait == Wait::Whole);
            }
            let has_work = *action != Action::Recv || !mark.early.is_empty();
            let may_stream = mark.awaited_whole == 0 && *size > PIECE_BYTES;
            let is_let_on =
                (mark.awaited == 0 || may_stream) && already != Some(edge.step as usize);
            if has_work && is_let_on && !mark.is_queued {
                mark.is_queued = true;
                ready.push_back(StepRef { slot: self.slot, step: edge.step });
            }
        }
    }

    /// Records that a recv has come to the byte `end`, and so has `reduce` if that took the bytes.
    #[inline]
    pub fn advance_recv(
        &mut self,
        step: usize,
        reduce: Option<usize>,
        end: usize,
        ready: &mut VecDeque<StepRef>,
    ) {
        self.advance(step, end, reduce, ready);
        if let Some(reduce) = reduce {
            self.advance(reduce, end, None, ready);
        }
    }

    /// Has `step` looked at, unless it is already queued.
    pub fn queue(&mut self, step: usize, ready: &mut VecDeque<StepRef>) {
        if !std::mem::replace(&mut self.tasks[step].mark.is_queued, true) {
            ready.push_back(StepRef { slot: self.slot, step: step as u32 });
        }
    }

    /// The envelope of a frame of the send `step`.
    #[inline]
    pub fn envelope(&self, kind: Kind, step: usize) -> Envelope {
        let ordinal = self.bound().plan.steps[step].ordinal;
        let head = self.head_for(self.tasks[step].size);
        Envelope::new(kind, head.key(), head.fingerprint(), head.source(), ordinal)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.phase == Phase::Draining {
            // A device may be using it yet.
            std::mem::forget(std::mem::take(&mut self.cargo));
        }
    }
}
