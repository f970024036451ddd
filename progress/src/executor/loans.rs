//! Messages that are passed by reference: the receiver reads the sender's memory.
//!
//! A sender tells how much of its message is ready, as that grows, and the receiver answers once. It
//! has taken all, or it cannot go on and asks for the rest in pieces. A call that fails withdraws its
//! loans, and waits for nobody. Its memory may then change under a reader, which therefore reads it
//! only with volatile loads, and uses the result once it knows that the loan still stood.

use rondel_transport::{Reference, Transport, copy_changing};

use super::call::{Call, Flow, UNBOUNDED};
use super::receive::{Took, ready_consumer, unexpected};
use super::send::whole_elements;
use super::wire::{Kind, Message};
use super::{Stepped, Workshop};
use crate::kernels::tolerates_change;
use crate::{Fault, Operator};

/// A sender tells of no fewer pieces' worth than this, short of the end.
const PIECES_PER_TELLING: usize = 4;

/// A receiver takes no more pieces' worth than this at a time. If another step can follow it, it takes
/// the message in several parts, but none shorter than a telling.
const PIECES_PER_TURN: usize = 16;
const PARTS_TO_FOLLOW: usize = 4;

/// What other code has to read is first copied to a buffer of this size, which stays in the cache.
const BOUNCE_BYTES: usize = 8 << 10;

/// The payload of a reference. It starts as that of an offer does.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Telling {
    step: u64,
    stream: u64,
    ready: u64,
    size: u64,
    reference: Reference,
}

impl Telling {
    pub fn of(message: &Message<'_>) -> Self {
        bytemuck::cast(message.words::<8>())
    }

    pub fn is_last(&self) -> bool {
        self.ready == self.size
    }
}

impl<T: Transport> Workshop<T> {
    /// Lends the memory of a send that has not begun, if the transport prefers that.
    #[inline]
    pub fn lend(&mut self, call: &mut Call, step: usize) -> Option<()> {
        let task = &mut call.tasks[step];
        let start = call.binding.flat(task.operands[0], &mut self.pool)?;
        let bytes = std::ptr::slice_from_raw_parts(start.cast_const(), task.size);
        let reference = self.links.transport.refer(task.peer as usize, bytes)?;
        task.mark.flow = Flow::Lent;
        call.loans.push(Loan { step, reference, told: None });
        Some(())
    }

    /// Tells the receiver that a lent message is ready up to the byte `reach`.
    #[inline(never)]
    pub fn tell_of_loan(&mut self, call: &mut Call, step: usize, reach: usize) -> Stepped {
        let (peer, size) = (call.tasks[step].peer as usize, call.tasks[step].size);
        let (envelope, ready) = (call.envelope(Kind::Reference, step), reach.min(size));
        let loan = call.loans.iter_mut().find(|it| it.step == step).expect("the send is lent");
        let least = PIECES_PER_TELLING * self.links.transport.piece_bytes(peer);
        if loan.told != Some(size) && (ready == size || ready - loan.told.unwrap_or(0) >= least) {
            loan.told = Some(ready);
            let [step, ready, size] = [step, ready, size].map(|it| it as u64);
            let (stream, reference) = (call.key.stream, loan.reference);
            let telling = Telling { step, stream, ready, size, reference };
            self.links.tell(peer, envelope, bytemuck::bytes_of(&telling));
        }
        Stepped::Rests
    }

    /// Ends the loan of the send `step`, of which the receiver has read `taken` bytes.
    pub fn end_loan(&mut self, call: &mut Call, step: usize, taken: usize) -> Option<()> {
        let position =
            call.loans.iter().position(|it| it.step == step && it.told >= Some(taken))?;
        let loan = call.loans.swap_remove(position);
        self.links.transport.take_back(call.tasks[step].peer as usize, loan.reference);
        Some(())
    }

    /// Ends all loans of a call that has failed.
    pub fn withdraw_loans(&mut self, call: &mut Call) {
        for loan in call.loans.drain(..) {
            self.links.transport.withdraw(call.tasks[loan.step].peer as usize, loan.reference);
        }
    }

    /// Takes the next bytes of the recv `step` through a reference.
    #[inline(never)]
    pub fn take_lent(
        &mut self,
        call: &mut Call,
        step: usize,
        message: &Message<'_>,
    ) -> Result<Took, Fault> {
        let (telling, task) = (Telling::of(message), &call.tasks[step]);
        let (done, ready) = (task.mark.done, telling.ready as usize);
        if task.mark.flow == Flow::Granted {
            // It was on its way when this rank asked for pieces.
            return Ok(Took::All);
        }
        let fits = telling.size == task.size as u64 && (done..=task.size).contains(&ready);
        if !fits || task.mark.flow == Flow::Finished {
            return Err(unexpected(call, message));
        }
        let last_step = call.tasks.get(task.fused_with as usize).unwrap_or(task);
        let part = task.size / if last_step.has_successors { PARTS_TO_FOLLOW } else { 1 };
        let piece = self.links.transport.piece_bytes(message.peer);
        let most =
            part.next_multiple_of(piece).clamp(PIECES_PER_TELLING * piece, PIECES_PER_TURN * piece);
        let reach = call.reach(step, None);
        let len = ready.min(reach).saturating_sub(done).min(most);
        let end = done + if done + len < ready { whole_elements(call, done, len) } else { len };
        if (end == done && end < ready) || !call.may_reach(step, end, None) {
            return Ok(Took::Nothing);
        }
        // The call must not end with its answer unsent, since nothing might send it then.
        let can_answer = end < call.tasks[step].size || self.links.can_tell_at_once(message.peer);
        if !can_answer || !self.read_lent(call, step, message.peer, telling.reference, end)? {
            // As with an offer, pieces that need no credit must not pile up.
            if reach != UNBOUNDED {
                return Ok(Took::Nothing);
            }
            call.tasks[step].mark.flow = Flow::Granted;
            self.links.answer(message, Kind::Grant, call.tasks[step].mark.done);
            return Ok(Took::All);
        }
        Ok(if end == ready { Took::All } else { Took::Part })
    }

    /// Brings the recv `step` up to `end`. If it cannot, the sender either sends pieces or has failed.
    fn read_lent(
        &mut self,
        call: &mut Call,
        step: usize,
        peer: usize,
        reference: Reference,
        end: usize,
    ) -> Result<bool, Fault> {
        let transport = &mut self.links.transport;
        // Not only afterwards, since reading a freed allocation would bring its pages back.
        let view = transport.is_lent(peer, reference).then(|| transport.view(peer, reference, end));
        let Some(start) = view.flatten() else { return Ok(false) };
        if ready_consumer(call, step, end).is_some() && has_tolerant_kernel(call) {
            let done = call.tasks[step].mark.done;
            // SAFETY: the transport vouches for the view, and the caller has checked `end`.
            let reduce = unsafe { self.absorb(call, step, start.add(done), end)? };
            let is_true = self.links.transport.is_lent(peer, reference);
            if is_true {
                call.advance_recv(step, reduce, end, &mut self.ready);
            }
            return Ok(is_true);
        }
        let bounce = self.pool.take(BOUNCE_BYTES)?;
        let is_true = loop {
            let (operand, done) = (call.tasks[step].operands[0], call.tasks[step].mark.done);
            let place = match ready_consumer(call, step, end) {
                None => call.binding.address(operand, done..end, &mut self.pool)?,
                Some(_) => None,
            };
            let is_rest = place.is_some() || end - done <= BOUNCE_BYTES;
            let stop = if is_rest { end } else { done + whole_elements(call, done, BOUNCE_BYTES) };
            let copy = place.unwrap_or(bounce.start());
            // SAFETY: as above.
            unsafe { copy_changing(copy, start.add(done), stop - done) };
            if !self.links.transport.is_lent(peer, reference) {
                break false;
            }
            // SAFETY: those bytes were just copied.
            let reduce = unsafe { self.absorb(call, step, copy, stop)? };
            call.advance_recv(step, reduce, stop, &mut self.ready);
            if stop == end {
                break true;
            }
        };
        self.pool.give_back(bounce);
        Ok(is_true)
    }
}

fn has_tolerant_kernel(call: &Call) -> bool {
    matches!(call.operator, Operator::Kernel(_))
        && call.bound().description.basic.is_some_and(tolerates_change)
}

/// A send's memory, while its receiver may read it.
pub struct Loan {
    step: usize,
    reference: Reference,
    /// How many bytes the receiver knows to be ready.
    told: Option<usize>,
}
