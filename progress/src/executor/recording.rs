//! Telling a recorder of calls and steps. With none, each of these is one branch.
//!
//! Steps know nothing of it: their progress is read from their marks, before and after they work.

use rondel_schedule::Collective;
use rondel_transport::Transport;

use super::call::{Action, Call, Flow};
use super::wire::{CallKey, Message};
use super::{Executor, Workshop};
use crate::timeline::{CallFacts, Piece, StepFacts};
use crate::{Fault, Group, Recorder, Timeline};

impl<T: Transport> Executor<T> {
    /// Reports the calls that start from now on to `recorder`.
    pub fn record(&mut self, recorder: Recorder) {
        self.workshop.recorder = Some(Box::new(recorder));
    }

    /// Stops recording, and gives what was recorded.
    pub fn take_timeline(&mut self) -> Option<Timeline> {
        self.workshop.recorder.take().map(|recorder| recorder.into_timeline())
    }
}

fn call_facts(key: CallKey, group: &Group, collective: Collective) -> CallFacts {
    let CallKey { stream, number } = key;
    let (communicator, pair) = (group.communicator(), group.pair());
    CallFacts { communicator, stream, number, pair, collective, plan: None }
}

fn step_facts(call: &Call, step: usize) -> StepFacts {
    let task = &call.tasks[step];
    let action = match task.action {
        Action::Send => "send",
        Action::Recv => "recv",
        Action::Reduce => "reduce",
        Action::Copy => "copy",
        Action::Download => "copy from device",
        Action::Upload => "copy to device",
    };
    let round = call.bound().plan.steps[step].round;
    StepFacts { index: step as u32, round, action, peer: task.is_message().then_some(task.peer) }
}

/// The bytes that `step` has done, and whether it has finished.
fn progress_of(call: &Call, step: usize) -> Option<(usize, bool)> {
    let task = call.tasks.get(step)?;
    let has_finished = task.mark.flow == Flow::Finished;
    // The short way does not count bytes.
    Some((if has_finished { task.size } else { task.mark.done }, has_finished))
}

#[cold]
#[inline(never)]
fn record_start(recorder: &mut Recorder, call: &Call, is_new: bool) {
    let (group, description) = (&call.bound().group, &call.bound().description);
    let bytes = description.input_bytes.max(description.output_bytes);
    let plan = Some((call.head.fingerprint().algorithm(), bytes));
    let facts = CallFacts { plan, ..call_facts(call.key, group, description.collective) };
    recorder.start_plan(call.slot, facts, call.tasks.len(), is_new);
}

#[cold]
#[inline(never)]
fn record_end(recorder: &mut Recorder, call: &Call) {
    recorder.end_call(call.slot, call.failure.as_ref().map(|failure| &failure.fault));
}

impl<T: Transport> Workshop<T> {
    #[inline(always)]
    pub fn note_start(&mut self, call: &Call, is_new: bool) {
        if let Some(recorder) = &mut self.recorder {
            record_start(recorder, call, is_new);
        }
    }

    #[inline(always)]
    pub fn note_end(&mut self, call: &Call) {
        if let Some(recorder) = &mut self.recorder {
            record_end(recorder, call);
        }
    }

    pub fn note_refusal(&mut self, key: CallKey, group: &Group, of: Collective, fault: &Fault) {
        if let Some(recorder) = &mut self.recorder {
            recorder.refuse_call(call_facts(key, group, of), fault);
        }
    }

    #[inline(always)]
    pub fn run_briefly_timed(&mut self, call: &mut Call, step: usize) -> Option<()> {
        self.timed(
            call,
            move |_| Some(step),
            #[inline(always)]
            move |workshop, call| workshop.run_briefly(call, step),
        )
    }

    #[inline(always)]
    pub fn deliver_briefly_timed(&mut self, call: &mut Call, message: &Message<'_>) -> Option<()> {
        self.timed(
            call,
            move |call| call.recv_of(message),
            #[inline(always)]
            move |workshop, call| workshop.deliver_briefly(call, message),
        )
    }

    /// Does `work`, which advances at most the step that `step` names and a reduce fused with it.
    #[inline(always)]
    pub fn timed<R>(
        &mut self,
        call: &mut Call,
        step: impl FnOnce(&Call) -> Option<usize>,
        work: impl FnOnce(&mut Self, &mut Call) -> R,
    ) -> R {
        if self.recorder.is_none() { work(self, call) } else { self.record_work(call, step, work) }
    }

    #[cold]
    #[inline(never)]
    fn record_work<R>(
        &mut self,
        call: &mut Call,
        step: impl FnOnce(&Call) -> Option<usize>,
        work: impl FnOnce(&mut Self, &mut Call) -> R,
    ) -> R {
        let step = step(call);
        let fused = step.and_then(|step| Some(call.tasks.get(step)?.fused_with as usize));
        let before = [step, fused].map(|step| Some((step?, progress_of(call, step?)?)));
        let start = self.recorder.as_deref().map(Recorder::now);
        let result = work(self, call);
        let Some((recorder, start)) = self.recorder.as_mut().zip(start) else { return result };
        let end = recorder.now();
        for (step, before) in before.into_iter().flatten() {
            if let Some((done, is_last)) = progress_of(call, step).filter(|&now| now != before) {
                let piece = Piece { start, end, bytes: done - before.0, is_last };
                recorder.add_piece(call.slot, step_facts(call, step), piece);
            }
        }
        result
    }
}
