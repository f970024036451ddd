//! Recv steps: matching a frame to its step, checking it, and taking it or shelving it.

use rondel_transport::Transport;

use super::call::{Call, Flow, Phase, UNBOUNDED};
use super::leniency::Notices;
use super::local::{Side, Source};
use super::shelf::Held;
use super::wire::{Kind, Message};
use super::{Stepped, Workshop};
use crate::Fault;

/// How much of a frame a recv has used up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Took {
    Nothing,
    /// Some of a reference, and it can go on.
    Part,
    All,
}

impl<T: Transport> Workshop<T> {
    /// Hands a piece, an offer or a reference to its running call.
    #[inline]
    pub fn deliver(
        &mut self,
        call: &mut Call,
        message: &Message<'_>,
        notices: &mut Notices,
    ) -> Result<(), Fault> {
        let shelved = self.take_or_shelve(call, message, notices);
        if !matches!(shelved, Ok(true)) {
            self.links.let_go(message);
        }
        shelved.map(drop)
    }

    #[inline]
    fn take_or_shelve(
        &mut self,
        call: &mut Call,
        message: &Message<'_>,
        notices: &mut Notices,
    ) -> Result<bool, Fault> {
        let (step, theirs) = (call.recv_of(message), message.envelope.fingerprint());
        let size = step.map_or(theirs.bytes as usize, |step| call.tasks[step].size);
        let ours = call.head_for(size).fingerprint();
        if ours != theirs {
            self.reconcile(call, step, ours, message, notices)?;
        }
        let Some(step) = step else { return Err(unexpected(call, message)) };
        if call.tasks[step].mark.early.is_empty() {
            match self.take(call, step, message)? {
                Took::All => return Ok(false),
                Took::Part => call.queue(step, &mut self.ready),
                Took::Nothing => {}
            }
        }
        let held = Held::copy_of(message, &mut self.pool)?;
        self.shelf.push_back(&mut call.tasks[step].mark.early, held);
        Ok(true)
    }

    /// Has the `len` bytes that follow `heading` written straight into their recv's region, if that
    /// is where they would be copied. No frame of the same peer comes between, so this stays so.
    pub fn land(&mut self, call: &mut Call, heading: &Message<'_>, len: usize) -> Option<()> {
        let is_piece = call.phase == Phase::Running && heading.envelope.kind() == Kind::Piece;
        let step = is_piece.then(|| call.recv_of(heading))??;
        let task = &call.tasks[step];
        let (operand, done, end) = (task.operands[0], task.mark.done, task.mark.done + len);
        let is_awaited = heading.envelope.fingerprint() == call.head_for(task.size).fingerprint()
            && task.mark.early.is_empty()
            && end <= task.size
            && heading.envelope.is_last() == (end == task.size)
            && call.may_reach(step, end, None);
        if !is_awaited || ready_consumer(call, step, end).is_some() {
            return None;
        }
        let to = call.binding.address(operand, done..end, &mut self.pool).ok()??;
        // SAFETY: these bytes are within the recv, which cannot finish without them (rule 2).
        unsafe { self.links.transport.land(heading.peer, to) };
        Some(())
    }

    /// Takes the next frame that was shelved for `step`, if it can by now.
    pub fn receive_shelved(&mut self, call: &mut Call, step: usize) -> Result<Stepped, Fault> {
        let Some(held) = self.shelf.pop_front(&mut call.tasks[step].mark.early) else {
            return Ok(Stepped::Rests);
        };
        let taken = self.take(call, step, &held.message());
        if let Ok(took @ (Took::Nothing | Took::Part)) = taken {
            self.shelf.push_front(&mut call.tasks[step].mark.early, held);
            return Ok(if took == Took::Part { Stepped::HasMore } else { Stepped::Rests });
        }
        self.discard(held);
        taken?;
        Ok(if call.tasks[step].mark.early.is_empty() { Stepped::Rests } else { Stepped::HasMore })
    }

    pub fn discard(&mut self, held: Held) {
        self.links.let_go(&held.message());
        held.recycle(&mut self.pool);
    }

    /// Acts on the next frame of the recv `step`, unless its predecessors are not far enough.
    #[inline]
    fn take(&mut self, call: &mut Call, step: usize, message: &Message<'_>) -> Result<Took, Fault> {
        match message.envelope.kind() {
            Kind::Piece => {}
            Kind::Reference => return self.take_lent(call, step, message),
            _ => return Ok(self.take_offer(call, step, message)),
        }
        let (task, len) = (&call.tasks[step], message.payload.len());
        let (end, left) = (task.mark.done + len, task.size - task.mark.done);
        let is_last = message.envelope.is_last();
        if len > left || is_last != (len == left) || task.mark.flow == Flow::Finished {
            return Err(unexpected(call, message));
        }
        if !call.may_reach(step, end, None) {
            return Ok(Took::Nothing);
        }
        // SAFETY: the payload can be read, and `end` is within the recv's size.
        let reduce = unsafe { self.absorb(call, step, message.payload.as_ptr(), end)? };
        call.advance_recv(step, reduce, end, &mut self.ready);
        Ok(Took::All)
    }

    /// An offer is answered once the recv can take all of the message.
    #[cold]
    fn take_offer(&mut self, call: &mut Call, step: usize, message: &Message<'_>) -> Took {
        if call.reach(step, None) != UNBOUNDED {
            return Took::Nothing;
        }
        self.links.answer(message, Kind::Grant, 0);
        Took::All
    }

    /// Reduces or copies the next bytes of the recv `step` out of `from`. Gives the reduce, if any.
    ///
    /// # Safety
    /// The recv may reach `end`, which is within its size, and the bytes up to there can be read.
    #[inline]
    pub unsafe fn absorb(
        &mut self,
        call: &mut Call,
        step: usize,
        from: *const u8,
        end: usize,
    ) -> Result<Option<usize>, Fault> {
        let (bytes, operand) = (call.tasks[step].mark.done..end, call.tasks[step].operands[0]);
        let consumer = ready_consumer(call, step, end);
        // SAFETY: the caller's promise; a reduce is as long as its recv.
        unsafe {
            match consumer {
                Some((reduce, side)) => {
                    self.reduce(call, reduce, bytes, Source::Arriving(side, from))?
                }
                None => call.binding.write(operand, bytes, from, &mut self.pool)?,
            }
        }
        Ok(consumer.map(|it| it.0))
    }
}

/// The reduce that can take the bytes of `recv` up to `end` at once, and as which operand.
#[inline]
pub fn ready_consumer(call: &Call, recv: usize, end: usize) -> Option<(usize, Side)> {
    let task = &call.tasks[recv];
    let reduce = task.fused_with as usize;
    let is_ready = call.tasks.get(reduce)?.mark.done == task.mark.done
        && (end == task.size || end.is_multiple_of(call.bound().description.element_bytes))
        && call.may_reach(reduce, end, Some(recv));
    is_ready.then_some((reduce, if task.is_left_operand { Side::Left } else { Side::Right }))
}

#[cold]
pub fn unexpected(call: &Call, message: &Message<'_>) -> Fault {
    let (rank, peer, ordinal) =
        (call.head.source(), message.envelope.source(), message.envelope.ordinal());
    Fault::Disagreement(format!(
        "message {ordinal} from rank {peer} is not what the plan of rank {rank} expects"
    ))
}
