//! How far a run has come: a counter for each chain, and a cursor for each op that is under way.
//!
//! A cursor is blank before its op begins and after it finishes, so a start resets only the counters.

use std::sync::Arc;

use rondel_schedule::Wait;

use super::unexpected::Queue;
use crate::program::{Counters, Neighbor, Op, Program, Window};

/// Stands for "all the way" in [`Cursors::reach`].
pub const UNBOUNDED: usize = usize::MAX;

/// An op that may have work. A stale one is harmless: an op only ever does what it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpRef {
    pub slot: u32,
    pub op: u32,
    pub serial: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    /// A send pays credit for its pieces.
    #[default]
    Open,
    /// A send that has asked for clearance.
    Requested,
    /// A send that needs no credit, a recv that has asked for pieces in place of a reference, or a
    /// copy whose caller's stream has come to it.
    Cleared,
    /// A send whose memory the peer may be reading.
    Lent,
    /// A step whose next piece is due, or is being computed.
    Computing,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    /// The packed bytes that are finished.
    pub done: usize,
    /// For a recv, the frames that it cannot take yet.
    pub unexpected: Queue,
    pub flow: Flow,
    /// Whether an [`OpRef`] to it is ready, or waits for room.
    pub is_queued: bool,
    /// Whether it is among those that are polled until a device lets them start.
    pub awaits_device: bool,
    /// For a send, how often in a row it has found too little credit.
    pub lacks: u8,
}

impl Cursor {
    /// Whether its op has moved no byte, and has neither asked for nor kept anything.
    #[inline(always)]
    pub fn is_at_start(&self) -> bool {
        self.done == 0 && self.unexpected.is_empty() && self.flow == Flow::Open
    }
}

#[derive(Default)]
pub struct Cursors {
    counters: Vec<i32>,
    cursors: Vec<Cursor>,
    unfinished: usize,
    /// Whether any cursor may be other than blank. In a short call none ever is.
    are_touched: bool,
    /// Those of the program.
    windows: Option<Arc<[Window]>>,
}

impl Cursors {
    /// Makes room for the ops of another program.
    pub fn adopt(&mut self, program: &Program) {
        self.windows = program.windows().cloned();
        self.cursors.clear();
        self.counters.resize(program.counters().as_flattened().len(), 0);
        self.cursors.resize(program.ops().len(), Cursor::default());
    }

    #[inline(always)]
    pub fn reset(&mut self, program: &Program) {
        match (program.counters(), self.counters.first_chunk_mut()) {
            ([only], Some::<&mut Counters>(own)) => *own = *only,
            (all, _) => self.counters.copy_from_slice(all.as_flattened()),
        }
        (self.unfinished, self.are_touched) = (self.cursors.len(), false);
    }

    /// Blanks the cursors of a run that has failed, and gives the queues that they had.
    pub fn abandon(&mut self) -> impl Iterator<Item = Queue> {
        self.cursors.iter_mut().map(|it| std::mem::take(it).unexpected)
    }

    pub fn are_finished(&self) -> bool {
        self.unfinished == 0
    }

    #[inline(always)]
    pub fn get(&self, op: u32) -> &Cursor {
        &self.cursors[op as usize]
    }

    #[inline(always)]
    pub fn get_mut(&mut self, op: u32) -> &mut Cursor {
        self.are_touched = true;
        &mut self.cursors[op as usize]
    }

    /// Whether `op` waits for no other, and has yet to begin.
    #[inline(always)]
    pub fn may_begin(&self, op: &Op) -> bool {
        self.lead(op.index, op.chain) == 0
            && (!self.are_touched || self.get(op.index).is_at_start())
    }

    /// 0 if `op` waits for nothing, less while it does, and more once it has finished.
    #[inline(always)]
    pub fn lead(&self, op: u32, chain: u32) -> i32 {
        self.counters[chain as usize] - op as i32
    }

    /// Whether `op`, of `size` bytes, may work up to the byte `end` once its predecessor `ignored` has.
    pub fn may_reach(&self, op: &Op, [end, size]: [usize; 2], ignored: Option<&Op>) -> bool {
        let reach = self.reach(op, size, ignored);
        reach == UNBOUNDED || (end <= reach && end < size)
    }

    /// The byte up to which `op`, of `size` bytes, may work, leaving aside its unfinished predecessor
    /// `ignored`. That is 0 once it has finished.
    #[inline]
    pub fn reach(&self, op: &Op, size: usize, ignored: Option<&Op>) -> usize {
        match self.lead(op.index, op.chain) + i32::from(ignored.is_some()) {
            0 => return UNBOUNDED,
            1.. => return 0,
            _ => {}
        }
        let is_counted = |it: &&Neighbor| Some(it.op) != ignored.map(|op| op.index);
        self.reach_among(op.predecessors.iter().filter(is_counted), size)
            .min(size.saturating_sub(1))
    }

    /// The byte up to which `predecessors` let an op of `size` bytes work.
    #[inline]
    pub fn reach_among<'a>(
        &self,
        predecessors: impl IntoIterator<Item = &'a Neighbor>,
        size: usize,
    ) -> usize {
        let mut reach = size;
        predecessors.into_iter().filter(|it| self.lead(it.op, it.chain) <= 0).all(|it| {
            let done = if it.wait == Wait::Whole { 0 } else { self.get(it.op).done };
            let window = self.windows.as_ref().and_then(|all| all.get(it.window as usize));
            let done = window.map_or(done, |window| window.reach(done));
            // Stopping short of the end keeps an op from finishing before its predecessors.
            reach = reach.min(done).min(size.saturating_sub(1));
            reach > 0
        });
        reach
    }

    /// Moves the counter of the chain of `op` past it.
    #[inline(always)]
    pub fn finish(&mut self, op: &Op) {
        self.counters[op.chain as usize] = op.index as i32 + 1;
        self.unfinished -= 1;
        if self.are_touched {
            let cursor = self.get_mut(op.index);
            *cursor = Cursor { unexpected: cursor.unexpected, ..Cursor::default() };
        }
    }

    /// Counts a predecessor of `join` as finished, and says whether that was its last.
    #[inline(always)]
    pub fn count(&mut self, join: &Neighbor) -> bool {
        let counter = &mut self.counters[join.chain as usize];
        *counter += 1;
        *counter == join.op as i32
    }

    /// Changes whenever an op moves a byte or finishes.
    pub fn headway(&self) -> (usize, usize) {
        (self.unfinished, self.cursors.iter().fold(0, |sum, it| sum.wrapping_add(it.done)))
    }
}
