//! What a rank did and when: its calls, their steps, and the threads that advanced them.
//!
//! The runner reports to a [`Recorder`], which alone reads the clock and knows of threads. Its
//! memory is bounded: past a limit, events are only counted.

use std::thread::{self, ThreadId};

use rustc_hash::FxHashMap;

use super::state::Run;
use crate::description::CallKind;
use crate::error::Cause;
use crate::program::{Action, Op};
use crate::user_code::STEP_THREAD;

/// A peer's or an operator's words may be of any length.
const LONGEST_ERROR_BYTES: usize = 256;

/// The events of one rank, in the order in which they began. Times are those of the recorder's clock.
#[derive(Debug, Default)]
pub struct Timeline {
    /// The calls.
    pub calls: Vec<TimedCall>,
    /// Their steps.
    pub steps: Vec<TimedStep>,
    /// The names of the threads that the events number.
    pub threads: Vec<String>,
    /// How many calls and steps came after the limit.
    pub dropped: u64,
}

/// Which call one is, and what it does.
#[derive(Clone, Copy, Debug)]
pub struct CallFacts {
    /// The identity of its communicator.
    pub communicator: u64,
    /// The identity of its stream.
    pub stream: u64,
    /// For a collective, how many calls came before it on that stream.
    pub number: u64,
    /// What was called.
    pub kind: CallKind,
    /// The algorithm's number, and the packed size of the larger buffer, in its last plan. A call
    /// that was refused has none.
    pub plan: Option<(u32, usize)>,
}

/// A call, from its start until nothing touched its memory.
#[derive(Debug)]
pub struct TimedCall {
    /// Which it is.
    pub facts: CallFacts,
    /// When it started, and on which thread.
    pub start: (u64, u32),
    /// When it ended and on which thread, if it has.
    pub end: Option<(u64, u32)>,
    /// Why it failed.
    pub error: Option<Box<str>>,
}

/// Which step of its plan one is, and what it does.
#[derive(Clone, Copy, Debug)]
pub struct StepFacts {
    /// Its place in the plan.
    pub index: u32,
    /// The round that it was written in.
    pub round: u32,
    /// `send`, `recv`, `reduce`, `copy`, or the name of a user's step.
    pub action: &'static str,
    /// The job rank at the other end of a message.
    pub peer: Option<u32>,
}

/// The pieces of a step that one thread did in a row.
#[derive(Debug)]
pub struct TimedStep {
    /// Which it is.
    pub facts: StepFacts,
    /// Its place among [`Timeline::calls`].
    pub call: u32,
    /// Who did them.
    pub thread: u32,
    /// When the first began.
    pub start: u64,
    /// When the last ended.
    pub end: u64,
    /// How much of that time went into them.
    pub busy: u64,
    /// Their packed size.
    pub bytes: usize,
}

/// Where the events of a running call are.
#[derive(Default)]
struct Running {
    call: Option<u32>,
    /// The latest of each op.
    steps: Vec<Option<u32>>,
}

/// Keeps a [`Timeline`].
pub struct Recorder {
    clock: fn() -> u64,
    limit: usize,
    timeline: Timeline,
    threads: FxHashMap<ThreadId, u32>,
    /// By the run's slot.
    running: Vec<Running>,
    /// When the present piece of work began, and how far the ops that it may advance had come.
    work: (u64, Vec<(usize, Progress)>),
}

/// The bytes that an op has done, and whether it has finished.
type Progress = (usize, bool);

fn progress_of(run: &Run, op: &Op) -> Progress {
    if run.lead(op) > 0 { (run.size(op), true) } else { (run.cursor(op).done, false) }
}

fn facts_of(run: &Run, op: &Op) -> StepFacts {
    let action = match op.action {
        Action::Send => "send",
        Action::Recv => "recv",
        Action::Reduce | Action::Fold => "reduce",
        Action::Copy => "copy",
        Action::Download => "copy from device",
        Action::Upload => "copy to device",
        // SAFETY: only the name is kept.
        Action::Compute => unsafe { run.slice(op) }.name,
    };
    StepFacts { index: op.step, round: op.round, action, peer: op.is_message().then_some(op.peer) }
}

impl Recorder {
    /// Keeps the first `limit` events. `clock` never goes back.
    pub fn new(clock: fn() -> u64, limit: u32) -> Self {
        let (timeline, threads, running, work) = Default::default();
        Self { clock, limit: limit as usize, timeline, threads, running, work }
    }

    /// What it has recorded.
    pub fn into_timeline(self) -> Timeline {
        self.timeline
    }

    fn is_full(&self) -> bool {
        self.timeline.calls.len() + self.timeline.steps.len() >= self.limit
    }

    fn this_thread(&mut self) -> u32 {
        let (current, names) = (thread::current(), &mut self.timeline.threads);
        *self.threads.entry(current.id()).or_insert_with(|| {
            // The threads of a C program have only the kernel's name.
            let kernels = || Some(rustix::thread::name().ok()?.to_string_lossy().into_owned());
            let name = current.name().map(str::to_owned).or_else(kernels).unwrap_or_default();
            // Each step that cannot be cut may have a thread of its own, and those count as one.
            let known = names.iter().position(|it| *it == name).filter(|_| name == STEP_THREAD);
            names.extend(known.is_none().then_some(name));
            known.unwrap_or(names.len() - 1) as u32
        })
    }

    fn add_call(&mut self, facts: CallFacts) -> Option<u32> {
        if self.is_full() {
            self.timeline.dropped += 1;
            return None;
        }
        let start = ((self.clock)(), self.this_thread());
        self.timeline.calls.push(TimedCall { facts, start, end: None, error: None });
        Some(self.timeline.calls.len() as u32 - 1)
    }

    fn close_call(&mut self, call: Option<u32>, cause: Option<&Cause>) {
        let Some(call) = call else { return };
        let end = Some(((self.clock)(), self.this_thread()));
        let call = &mut self.timeline.calls[call as usize];
        call.end = end;
        call.error = cause.map(Cause::to_string).map(|text| {
            let kept = text.char_indices().take_while(|it| it.0 < LONGEST_ERROR_BYTES);
            kept.map(|it| it.1).collect()
        });
    }

    /// A program starts, on buffers of up to `bytes`: a new call's, or that of a later stage.
    #[cold]
    pub(super) fn start_program(&mut self, run: &Run, bytes: usize, is_new: bool) {
        let (slot, key) = (run.ticket().slot() as usize, run.key());
        let facts = CallFacts {
            communicator: run.communicator(),
            stream: key.stream,
            number: key.number,
            kind: run.kind(),
            plan: Some((run.fingerprint().algorithm(), bytes)),
        };
        self.running.resize_with(self.running.len().max(slot + 1), Running::default);
        if is_new {
            self.running[slot].call = self.add_call(facts);
        } else if let Some(call) = self.running[slot].call {
            self.timeline.calls[call as usize].facts = facts;
        }
        self.running[slot].steps.clear();
        self.running[slot].steps.resize(run.program().ops().len(), None);
    }

    #[cold]
    pub(super) fn end_call(&mut self, run: &Run) {
        let running = self.running.get_mut(run.ticket().slot() as usize);
        let call = running.and_then(|it| it.call.take());
        self.close_call(call, run.error().map(|it| &it.cause));
    }

    pub(super) fn refuse_call(&mut self, facts: CallFacts, cause: &Cause) {
        let call = self.add_call(facts);
        self.close_call(call, Some(cause));
    }

    /// Work begins that advances at most `op`, and a reduce or the recvs that are merged with it. Ops
    /// know nothing of being recorded: their progress is read before and after.
    #[cold]
    pub(super) fn begin_work(&mut self, run: &Run, op: &Op) {
        self.begin_work_at(self.now(), run, op);
    }

    pub(super) fn now(&self) -> u64 {
        (self.clock)()
    }

    /// The same for work that has gone on outside the lock since the time `began`.
    pub(super) fn begin_work_at(&mut self, began: u64, run: &Run, op: &Op) {
        let recvs = op.predecessors.iter().map(|it| it.op).filter(|_| op.action == Action::Fold);
        let ops = recvs
            .chain([op.index, op.fused_with])
            .filter_map(|it| run.program().ops().get(it as usize));
        self.work.1.clear();
        self.work.1.extend(ops.map(|op| (op.index as usize, progress_of(run, op))));
        self.work.0 = began;
    }

    #[cold]
    pub(super) fn end_work(&mut self, run: &Run) {
        let (start, end) = (self.work.0, (self.clock)());
        for index in 0..self.work.1.len() {
            let (op, before) = self.work.1[index];
            let op = &run.program().ops()[op];
            let now @ (done, is_last) = progress_of(run, op);
            if now != before {
                let piece = (done - before.0, is_last);
                self.add_piece(run, op, [start, end], piece);
            }
        }
    }

    fn add_piece(&mut self, run: &Run, op: &Op, [start, end]: [u64; 2], piece: Progress) {
        let ((bytes, is_last), slot, facts) = (piece, run.ticket().slot(), facts_of(run, op));
        let Some(&Running { call, ref steps }) = self.running.get(slot as usize) else { return };
        let Some(&latest) = steps.get(op.index as usize) else { return };
        if latest.is_none() && self.is_full() {
            self.timeline.dropped += u64::from(is_last);
            return;
        }
        let (thread, is_full) = (self.this_thread(), self.is_full());
        let steps = &mut self.timeline.steps;
        match (latest.map(|it| &mut steps[it as usize]), call) {
            (Some(step), _) if step.thread == thread => {
                step.end = end;
                step.busy += end - start;
                step.bytes += bytes;
            }
            (_, Some(call)) if !is_full => {
                self.running[slot as usize].steps[op.index as usize] = Some(steps.len() as u32);
                steps.push(TimedStep { facts, call, thread, start, end, busy: end - start, bytes });
            }
            _ => self.timeline.dropped += u64::from(is_last),
        }
    }
}
