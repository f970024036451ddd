//! The short way through a step that fits in one piece and has nothing left to wait for.
//!
//! Most steps of most calls are like that, in every algorithm, and their latency is the engine's own
//! instructions. Each function here either does the whole step or changes nothing, and then the
//! streaming code takes over and reports any fault.

use rondel_transport::{Transport, copy};

use super::Workshop;
use super::call::{Action, Call, Flow, NO_STEP};
use super::links::cost_of;
use super::wire::Message;
use crate::Operator;

impl<T: Transport> Workshop<T> {
    /// Does all of a send, a copy or a reduce, if it can.
    #[inline(always)]
    pub fn run_briefly(&mut self, call: &mut Call, step: usize) -> Option<()> {
        let Call { tasks, binding, .. } = call;
        let task = &tasks[step];
        if !task.is_untouched_and_free() || task.action == Action::Recv {
            return None;
        }
        let (size, route) = (task.size, task.route);
        let first = binding.flat(task.operands[0], &mut self.pool)?;
        // SAFETY: each operand is one stretch of `size` bytes, and the call is running.
        unsafe {
            match task.action {
                Action::Send => {
                    let (peer, transport) = (task.peer as usize, &mut self.links.transport);
                    let link = &mut self.links.peers[peer];
                    let credit_left = link.credit.checked_sub(cost_of(size))?;
                    if link.is_congested || size > transport.piece_bytes(peer) {
                        return None;
                    }
                    let room = transport.reserve(peer, size)?;
                    transport.fill(peer, room, first, size);
                    transport.post(peer, &call.head_for(size).with_route(route).0, size);
                    link.credit = credit_left;
                }
                Action::Copy => copy(first, binding.flat(task.operands[1], &mut self.pool)?, size),
                Action::Reduce => {
                    let Operator::Kernel(kernel) = call.operator else { return None };
                    let left = binding.flat(task.operands[1], &mut self.pool)?;
                    kernel(first, left, binding.flat(task.operands[2], &mut self.pool)?, size);
                }
                Action::Recv | Action::Download | Action::Upload => return None,
            }
        }
        call.finish(step, &mut self.ready);
        Some(())
    }

    /// Takes a frame that is a whole message, if its recv is open.
    #[inline(always)]
    pub fn deliver_briefly(&mut self, call: &mut Call, message: &Message<'_>) -> Option<()> {
        let (route, size) = (message.envelope.route(), message.payload.len());
        // Messages tend to come in the order in which their recvs are written.
        let step = match call.tasks.get(call.expected_recv as usize) {
            Some(task) if task.route == route => call.expected_recv as usize,
            _ => call.recv_of(message)?,
        };
        let ours = call.head_for(size).fingerprint();
        let Call { tasks, binding, .. } = call;
        let task = &tasks[step];
        let is_whole_message = (task.route, task.size, task.peer as usize)
            == (route, size, message.peer)
            && message.envelope.fingerprint() == ours;
        if !is_whole_message || !task.is_untouched_and_free() || !task.mark.early.is_empty() {
            return None;
        }
        let (from, next) = (message.payload.as_ptr(), task.next);
        // SAFETY: the payload has `size` bytes, and so has each operand, in one stretch.
        let finished = unsafe {
            if task.fused_with == NO_STEP {
                copy(binding.flat(task.operands[0], &mut self.pool)?, from, size);
                step
            } else {
                let (reduce, is_left) = (task.fused_with as usize, task.is_left_operand);
                let consumer = &tasks[reduce];
                let (Operator::Kernel(kernel), 1) = (call.operator, consumer.mark.awaited) else {
                    return None;
                };
                let to = binding.flat(consumer.operands[0], &mut self.pool)?;
                if is_left {
                    kernel(to, from, binding.flat(consumer.operands[2], &mut self.pool)?, size);
                } else {
                    kernel(to, binding.flat(consumer.operands[1], &mut self.pool)?, from, size);
                }
                // The reduce is the recv's only successor.
                tasks[step].mark.flow = Flow::Finished;
                call.unfinished -= 1;
                reduce
            }
        };
        call.expected_recv = next;
        call.finish(finished, &mut self.ready);
        self.links.repay(message.peer, size);
        Some(())
    }
}
