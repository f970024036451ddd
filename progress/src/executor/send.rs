//! Send steps: pieces packed straight into the transport's room.

use rondel_transport::Transport;

use super::call::{Call, Flow};
use super::links::cost_of;
use super::wire::{Kind, Message};
use super::{Stepped, Workshop};
use crate::Fault;

impl<T: Transport> Workshop<T> {
    /// Sends the next piece of `step`, if there is one. With `may_overtake` unset, it queues behind
    /// whatever waits for the same peer.
    #[inline]
    pub fn send(
        &mut self,
        call: &mut Call,
        step: usize,
        may_overtake: bool,
    ) -> Result<Stepped, Fault> {
        let reach = call.reach(step, None);
        let task = &call.tasks[step];
        let (peer, done, size, operand) =
            (task.peer as usize, task.mark.done, task.size, task.operands[0]);
        let is_granted = match task.mark.flow {
            Flow::Open => false,
            Flow::Granted => true,
            Flow::Lent => return Ok(self.tell_of_loan(call, step, reach)),
            Flow::Offered | Flow::Finished => return Ok(Stepped::Rests),
        };
        if reach <= done {
            return Ok(Stepped::Rests);
        }
        if self.links.peers[peer].is_congested && !may_overtake {
            return Ok(Stepped::Blocked(peer));
        }
        if done == 0 && !is_granted && self.lend(call, step).is_some() {
            return Ok(self.tell_of_loan(call, step, reach));
        }

        let available = reach.min(size) - done;
        let most = self.links.transport.long_piece_bytes(peer, call.affordable_piece(step));
        let len = if available <= most { available } else { whole_elements(call, done, most) };
        let cost = if is_granted { 0 } else { cost_of(len) };
        let Some(credit_left) = self.links.peers[peer].credit.checked_sub(cost) else {
            self.offer(call, step);
            return Ok(Stepped::Rests);
        };
        let Some(room) = self.links.transport.reserve(peer, len) else {
            return Ok(Stepped::Blocked(peer));
        };
        let end = done + len;
        let envelope = call.envelope(Kind::Piece, step).with_flags(end == size, is_granted);
        // SAFETY: `end` is within the step's size, and the room was just lent for `len` bytes.
        unsafe {
            match call.binding.address(operand, done..end, &mut self.pool)? {
                Some(from) => self.links.transport.fill(peer, room, from, len),
                None => call.binding.read(operand, done..end, room, &mut self.pool)?,
            }
            self.links.transport.post(peer, &envelope.0, len);
        }
        self.links.peers[peer].credit = credit_left;
        call.advance(step, end, None, &mut self.ready);
        Ok(if len < available { Stepped::HasMore } else { Stepped::Rests })
    }

    #[cold]
    fn offer(&mut self, call: &mut Call, step: usize) {
        let envelope = call.envelope(Kind::Offer, step);
        let task = &mut call.tasks[step];
        task.mark.flow = Flow::Offered;
        self.links.tell(
            task.peer as usize,
            envelope,
            bytemuck::bytes_of(&[step as u64, call.key.stream]),
        );
    }

    /// Takes a receiver's grant of a send, or its word that it has read what was lent.
    pub fn take_answer(&mut self, call: &mut Call, answer: &Message<'_>) -> Option<()> {
        // A reference that was declined is answered twice, and a chain may have moved on between.
        if answer.envelope.fingerprint().stage() != call.head.fingerprint().stage() {
            return None;
        }
        let step = answer.envelope.ordinal() as usize;
        let task = call.tasks.get(step).filter(|task| task.peer as usize == answer.peer)?;
        match (answer.envelope.kind(), task.mark.flow, task.size) {
            (Kind::Grant, Flow::Offered, _) => {}
            (Kind::Grant, Flow::Lent, size) => {
                let taken = answer.words::<1>()[0] as usize;
                (taken < size.max(1)).then(|| self.end_loan(call, step, taken))??;
                call.tasks[step].mark.done = taken;
            }
            (Kind::Taken, Flow::Lent, size) => {
                self.end_loan(call, step, size)?;
                call.advance(step, size, None, &mut self.ready);
                return Some(());
            }
            _ => return None,
        }
        call.tasks[step].mark.flow = Flow::Granted;
        call.queue(step, &mut self.ready);
        Some(())
    }
}

/// At most `most` bytes from `done` on, ending with an element if any ends among them, since only
/// such a piece can be reduced as it arrives.
pub fn whole_elements(call: &Call, done: usize, most: usize) -> usize {
    let excess = (done + most) % call.bound().description.element_bytes;
    if excess < most { most - excess } else { most }
}
