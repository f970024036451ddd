//! Runs all ranks' schedules as they were written, or finds the cycle that stops them.
//!
//! - A rank enters a round when all steps of its earlier rounds have finished. That posts the
//!   round's recvs.
//! - A step waits for the earlier steps of its round that write what it uses, or read what it writes.
//! - A send finishes only once its recv is posted, and a recv only after its send.
//!
//! A posted recv thus lets its send finish, even if its data must wait before it takes effect. That
//! is how two ranks can each send a region and receive into it in one round.

use std::mem;
use std::ops::Range;

use smallvec::SmallVec;

use super::cycle;
use super::messages::Messages;
use super::part::Part;
use super::{StepId, VerifyError};
use crate::Step;

/// Every step once, each after those that it waits for.
pub(super) fn in_turn(parts: &[Part], messages: &Messages) -> Result<Vec<StepId>, VerifyError> {
    let mut run = Run::new(parts, messages);
    for rank in 0..parts.len() {
        run.enter_next_round(rank);
    }
    let mut finished = 0;
    while let Some(&step) = run.order.get(finished) {
        finished += 1;
        run.finish(step);
    }
    let Some(stuck) = (0..parts.len()).find_map(|rank| run.unfinished_in_round(rank)) else {
        return Ok(run.order);
    };
    let condition = "each rank finishes a round before its next and no send is buffered";
    let held_by = run.holders();
    let awaited_by = |step| run.awaited_by(step, &held_by);
    Err(cycle::deadlock(parts, stuck, awaited_by, condition))
}

/// Some steps of one rank, in order.
type Steps = SmallVec<[u32; 4]>;

struct Waiting {
    /// How many things have yet to happen before the step can finish.
    waits: u32,
    /// The later steps of its round that wait for it.
    followers: Steps,
}

struct Rank {
    /// Where its steps start in [`Run::steps`].
    first: usize,
    /// The steps of the round that it is in; empty once it has finished.
    round: Range<usize>,
    unfinished: usize,
}

struct Run<'a> {
    parts: &'a [Part<'a>],
    messages: &'a Messages,
    ranks: Vec<Rank>,
    steps: Vec<Waiting>,
    order: Vec<StepId>,
}

impl<'a> Run<'a> {
    fn new(parts: &'a [Part], messages: &'a Messages) -> Self {
        let total = parts.iter().map(|part| part.plan.steps.len()).sum();
        let mut run = Self {
            parts,
            messages,
            ranks: Vec::with_capacity(parts.len()),
            steps: Vec::with_capacity(total),
            order: Vec::with_capacity(total),
        };
        parts.iter().for_each(|part| run.add(part));
        run
    }

    /// Counts the waits of a rank's steps.
    fn add(&mut self, part: &Part) {
        // The last writer of each cell, and its readers since.
        let mut cells = vec![(None, Steps::new()); part.sizes.len()];
        let (first, steps) = (self.steps.len(), &part.plan.steps);
        self.ranks.push(Rank { first, round: 0..0, unfinished: 0 });
        for (index, step) in steps.iter().enumerate() {
            // For its round to be entered, and for the other end of its message.
            let mut waits = 1 + u32::from(step.step.peer().is_some());
            let mut follow = |earlier: u32| {
                let earlier = earlier as usize;
                if earlier != index && steps[earlier].round == step.round {
                    let followers = &mut self.steps[first + earlier].followers;
                    if followers.last() != Some(&(index as u32)) {
                        followers.push(index as u32);
                        waits += 1;
                    }
                }
            };
            let footprint = part.footprint(index);
            for &cell in footprint.from.iter().chain(footprint.right) {
                let (writer, readers) = &mut cells[cell];
                writer.iter().copied().for_each(&mut follow);
                readers.push(index as u32);
            }
            for &cell in footprint.to {
                let (writer, readers) = &mut cells[cell];
                let earlier = writer.replace(index as u32).into_iter().chain(readers.drain(..));
                earlier.for_each(&mut follow);
            }
            self.steps.push(Waiting { waits, followers: Steps::new() });
        }
    }

    fn place(&self, step: StepId) -> usize {
        self.ranks[step.rank as usize].first + step.index as usize
    }

    fn release(&mut self, step: StepId) {
        let place = self.place(step);
        self.steps[place].waits -= 1;
        if self.steps[place].waits == 0 {
            self.order.push(step);
        }
    }

    fn is_send(&self, step: StepId) -> bool {
        let (rank, index) = step.split();
        matches!(self.parts[rank].plan.steps[index].step, Step::Send { .. })
    }

    fn enter_next_round(&mut self, rank: usize) {
        let start = self.ranks[rank].round.end;
        let rest = &self.parts[rank].plan.steps[start..];
        let len = rest.iter().take_while(|step| step.round == rest[0].round).count();
        (self.ranks[rank].round, self.ranks[rank].unfinished) = (start..start + len, len);
        for step in (start..start + len).map(|index| StepId::new(rank, index)) {
            self.release(step);
            if let Some(send) = self.messages.partner(step).filter(|_| !self.is_send(step)) {
                self.release(send);
            }
        }
    }

    fn finish(&mut self, step: StepId) {
        if let Some(recv) = self.messages.partner(step).filter(|_| self.is_send(step)) {
            self.release(recv);
        }
        let place = self.place(step);
        for index in mem::take(&mut self.steps[place].followers).into_iter().rev() {
            self.release(StepId { index, ..step });
        }
        let rank = step.rank as usize;
        self.ranks[rank].unfinished -= 1;
        if self.ranks[rank].unfinished == 0 {
            self.enter_next_round(rank);
        }
    }

    fn unfinished_in_round(&self, rank: usize) -> Option<StepId> {
        let mut steps = self.ranks[rank].round.clone().map(|index| StepId::new(rank, index));
        steps.find(|&step| self.steps[self.place(step)].waits > 0)
    }

    /// For each step, an unfinished step of its round that it waits for, if there is one.
    #[cold]
    fn holders(&self) -> Vec<Option<StepId>> {
        let mut holders = vec![None; self.steps.len()];
        for (rank, Rank { first, round, .. }) in self.ranks.iter().enumerate() {
            for index in round.clone().filter(|index| self.steps[first + index].waits > 0) {
                for &follower in &self.steps[first + index].followers {
                    holders[first + follower as usize] = Some(StepId::new(rank, index));
                }
            }
        }
        holders
    }

    #[cold]
    fn awaited_by(&self, step: StepId, holders: &[Option<StepId>]) -> StepId {
        let (rank, index) = step.split();
        let awaited = if self.ranks[rank].round.contains(&index) {
            holders[self.place(step)].or(self.messages.partner(step))
        } else {
            self.unfinished_in_round(rank)
        };
        awaited.expect("a stuck step waits for a round, a step of its own round, or its message")
    }
}
