//! Starting a call, and each later plan of one that is a chain.

use rondel_transport::Transport;

use super::call::{NO_STEP, Phase, StepRef};
use super::local::contain;
use super::wire::CallKey;
use super::{Executor, Stream, Ticket};
use crate::{
    Chosen, Description, Failure, Fault, FloatMode, Operands, Operator, OperatorKind, Outcome,
};

const UNORDERED: &str = "another thread is inside a blocking collective on this communicator, so ranks \
    might order the two calls differently; give each thread a dup";

impl<T: Transport> Executor<T> {
    /// Starts the next call of `stream`, or refuses it and gives `cargo` back.
    ///
    /// `choose` is called only if no earlier call left a binding for the same description. It runs
    /// under the engine's lock, so it must not unwind.
    /// `locate` is called once `cargo` has moved for the last time.
    ///
    /// # Safety
    /// The operands keep the promise on [`Operands`]. If `cargo` borrows, the call is collected or
    /// discarded before that borrow ends.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn start<C: Send>(
        &mut self,
        stream: Stream,
        description: &Description,
        choose: impl FnOnce() -> Result<Chosen, Fault>,
        cargo: C,
        locate: impl FnOnce(&mut C) -> Operands,
    ) -> Result<Ticket, (Box<Failure>, C)> {
        let (key, is_occupied) = self.streams.next_call(stream);
        let slot = self.calls.acquire(stream.opening, description.collective);
        let may_be_refused = is_occupied || self.refusal.is_some();
        if (may_be_refused || !self.calls[slot].is_bound_to(stream.opening, description))
            && let Err(failure) = self.bind(slot, stream, key, description, choose)
        {
            return Err((failure, cargo));
        }
        let call = &mut self.calls[slot];
        // SAFETY: the caller's promise; nothing else refers to the cargo yet.
        let operands = locate(unsafe { &mut *call.cargo.load(cargo) });
        call.set_operands(operands);
        if matches!(operands.operator, Operator::Closure(..)) || operands.sequel.is_some() {
            // An MPI may run a built-in operator for the preloaded library.
            let is_builtin = matches!(description.operator, OperatorKind::Builtin(_));
            call.float_mode = if is_builtin { FloatMode::default() } else { FloatMode::current() };
        }
        let ticket = Ticket { slot, generation: call.generation };
        self.launch::<false>(slot, key);
        Ok(ticket)
    }

    /// Notes whether a thread is inside a blocking call on `stream`. If that is a collective, a start
    /// there is refused meanwhile.
    #[inline(always)]
    pub(crate) fn occupy(&mut self, stream: Stream, is_occupied: bool) {
        self.streams.occupy(stream, is_occupied);
    }

    /// Binds `slot` for a new call, or frees it and refuses the call.
    #[inline(never)]
    fn bind(
        &mut self,
        slot: u32,
        stream: Stream,
        key: CallKey,
        description: &Description,
        choose: impl FnOnce() -> Result<Chosen, Fault>,
    ) -> Outcome {
        let (call, group) = (&mut self.calls[slot], self.streams.group(stream));
        let chosen = match &self.refusal {
            Some(fault) => Err(fault.clone()),
            None if self.streams.is_in_collective(stream) => {
                Err(Fault::Invalid(UNORDERED.to_owned()))
            }
            None => choose(),
        };
        let leniency = (&mut self.workshop.leniency, &mut self.notices);
        let bound =
            chosen.and_then(|it| call.bind(stream.opening, group, description, it, leniency));
        bound.map(|()| self.expect_peers(slot)).map_err(|fault| {
            self.calls.release(slot);
            self.refuse_numbered(stream, key, description.collective, fault)
        })
    }

    fn expect_peers(&mut self, slot: u32) {
        let transport = &mut self.workshop.links.transport;
        if transport.has_network() {
            let messages = self.calls[slot].tasks.iter().filter(|task| task.is_message());
            messages.for_each(|task| transport.expect(task.peer as usize));
        }
    }

    /// Does the first piece of each step that waits for nothing.
    #[inline(never)]
    fn launch<const IS_SEQUEL: bool>(&mut self, slot: u32, key: CallKey) {
        let call = &mut self.calls[slot];
        call.reset(key);
        if !IS_SEQUEL {
            self.history.note(key, call.head.fingerprint());
        }
        self.workshop.note_start(call, !IS_SEQUEL);
        let others = self.workshop.ready.len();
        let mut step = call.first_root;
        while step != NO_STEP {
            if self.workshop.run_briefly_timed(call, step as usize).is_none() {
                call.tasks[step as usize].mark.is_queued = true;
                self.workshop.ready.push_back(StepRef { slot, step });
            }
            step = call.tasks[step as usize].next;
        }
        let is_chain = IS_SEQUEL || call.sequel.is_some();
        let has_news = !self.early.is_empty() || !self.unheard.is_empty();
        let is_alone = !has_news && !self.workshop.links.any_gone && !is_chain;
        if call.unfinished == 0 && is_alone {
            call.phase = Phase::Ended;
            self.workshop.note_end(call);
            call.binding.give_back_scratch(&mut self.workshop.pool);
        } else {
            call.phase = Phase::Running;
            self.calls.list(slot);
            if !is_alone || self.workshop.ready.len() > others {
                self.catch_up(slot, others);
            }
        }
        self.workshop.links.transport.send_off();
    }

    /// Shows a new call what happened before it started, and runs the steps that it has queued
    /// behind those of `others`. They stay queued, so a start costs the same however many wait.
    #[inline(never)]
    fn catch_up(&mut self, slot: u32, others: usize) {
        // A chain must not move on to its next plan while frames that came before others are here.
        self.calls[slot].unfinished += 1;
        let mut early = self.early.remove(&self.calls[slot].key).unwrap_or_default();
        while let Some(held) = self.workshop.shelf.pop_front(&mut early) {
            self.dispatch(&held.message());
            held.recycle(&mut self.workshop.pool);
        }
        self.calls[slot].unfinished -= 1;
        if self.calls[slot].phase == Phase::Running {
            self.settle(slot, Ok(()));
        }
        if self.workshop.links.any_gone {
            self.fail_if_stranded(slot);
        }
        // A sequel may have started, and run some of the queue.
        let others = others.min(self.workshop.ready.len());
        self.workshop.ready.rotate_left(others);
        self.run_ready(self.workshop.ready.len() - others);
    }

    /// Goes on to the next plan of a chain, or ends the call if there is none.
    #[cold]
    pub(super) fn continue_chain(&mut self, slot: u32) {
        let call = &mut self.calls[slot];
        let sequel = call.sequel.take().expect("the call is a chain");
        call.binding.give_back_scratch(&mut self.workshop.pool);
        // SAFETY: the promise on `Operands`; the call has not ended.
        let next = || contain(|| unsafe { (sequel.next)(sequel.state) }).and_then(|next| next);
        let (mut description, chosen, operands) = match call.float_mode.run(next) {
            Ok(Some(next)) => next,
            Ok(None) => return self.end(slot),
            Err(fault) => return self.settle(slot, Err(fault)),
        };
        let (key, group) = (call.key, call.bound().group.clone());
        description.handling = call.bound().description.handling;
        let leniency = (&mut self.workshop.leniency, &mut self.notices);
        if let Err(fault) = call.bind(call.bound().stream, &group, &description, chosen, leniency) {
            return self.fail_as(slot, &group, description.collective, fault);
        }
        call.set_operands(operands);
        self.expect_peers(slot);
        self.calls.unlist(slot);
        self.launch::<true>(slot, key);
    }
}
