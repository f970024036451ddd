//! Plays programs under LogGP, as events in the order of time.
//!
//! A rank has one processor, which gives its ready steps a batch of pieces each in turn. A batch
//! that it has sent passes through a port at each end, and those serve batches as they come. As in
//! the executor, a step may work up to the mark of the predecessors that stream to it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::program::{Action, pieces_in};
use super::{Link, Machine, Program, ProgramError};

pub(super) struct Outcome {
    pub seconds: f64,
    /// The longest that one processor or port worked in a stage. No size of batch changes it.
    pub busiest: f64,
}

/// Plays `stages` in turn, in batches of `batch` pieces.
pub(super) fn play(
    machine: &Machine,
    stages: &[Program],
    batch: f64,
) -> Result<Outcome, ProgramError> {
    let mut finishes = vec![0.0; stages.first().map_or(0, |stage| stage.ranks)];
    let mut busiest = 0.0;
    for program in stages {
        assert_eq!(program.ranks, finishes.len(), "the stages of a call have the same ranks");
        let mut playback = Playback::new(machine, program, batch);
        playback.run(&finishes)?;
        finishes = playback.processors.iter().map(|processor| processor.clock.free_at).collect();
        let processors = playback.processors.iter().map(|processor| &processor.clock);
        let clocks = processors.chain(playback.ports.iter().flatten());
        busiest = clocks.map(|clock| clock.worked).fold(busiest, f64::max);
    }
    Ok(Outcome { seconds: finishes.into_iter().fold(0.0, f64::max), busiest })
}

/// Something that does one thing at a time.
#[derive(Clone, Copy, Default)]
struct Clock {
    free_at: f64,
    worked: f64,
}

impl Clock {
    /// Books `work` and then `rest` for as soon from `now` as it can, and says when the work starts.
    fn book(&mut self, now: f64, work: f64, rest: f64) -> f64 {
        let start = now.max(self.free_at);
        (self.free_at, self.worked) = (start + work + rest, self.worked + work);
        start
    }
}

#[derive(Clone, Default)]
struct Processor {
    clock: Clock,
    is_busy: bool,
    ready: VecDeque<u32>,
}

/// How far a step has come, in batches.
#[derive(Clone, Copy)]
struct Mark {
    batches: u32,
    done: u32,
    /// For a recv, those that have reached its port, and those that have passed it.
    reached: u32,
    arrived: u32,
    /// Predecessors that have not finished, and those of them that do not stream.
    awaited: u32,
    awaited_whole: u32,
    /// Whether it is in its processor's queue, or being worked on.
    is_queued: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// A rank begins.
    Start(u32),
    /// A processor has done a batch of this step.
    Done(u32),
    /// The first byte of a batch for this recv is at its port.
    Reach(u32),
    /// Its last byte has passed the port.
    Arrive(u32),
}

const OUT: usize = 0;
const IN: usize = 1;

struct Playback<'a> {
    machine: &'a Machine,
    program: &'a Program,
    batch_bytes: f64,
    marks: Vec<Mark>,
    processors: Vec<Processor>,
    /// Those of the ranks, and then those of the nodes.
    ports: Vec<[Clock; 2]>,
    /// By the bits of their time, which order as times that are not negative do.
    events: BinaryHeap<Reverse<(u64, Event)>>,
    now: f64,
}

impl<'a> Playback<'a> {
    fn new(machine: &'a Machine, program: &'a Program, batch: f64) -> Self {
        let batch_bytes = batch * machine.piece.get() as f64;
        let marks = program.tasks.iter().enumerate().map(|(step, task)| {
            let predecessors = program.predecessors(step);
            Mark {
                batches: pieces_in(task.bytes, batch_bytes) as u32,
                done: 0,
                reached: 0,
                arrived: 0,
                awaited: predecessors.len() as u32,
                awaited_whole: predecessors.iter().filter(|edge| !edge.streams()).count() as u32,
                is_queued: false,
            }
        });
        let nodes = program.nodes.as_ref().map_or(1, |nodes| nodes.count());
        Self {
            machine,
            program,
            batch_bytes,
            marks: marks.collect(),
            processors: vec![Processor::default(); program.ranks],
            ports: vec![Default::default(); program.ranks + nodes],
            events: BinaryHeap::new(),
            now: 0.0,
        }
    }

    fn run(&mut self, starts: &[f64]) -> Result<(), ProgramError> {
        for (rank, &start) in starts.iter().enumerate() {
            self.processors[rank].clock.free_at = start;
            self.processors[rank].is_busy = true;
            self.schedule(start, Event::Start(rank as u32));
        }
        (0..self.marks.len()).for_each(|step| self.offer(step));
        while let Some(Reverse((time, event))) = self.events.pop() {
            self.now = f64::from_bits(time);
            match event {
                Event::Start(rank) => self.take_next(rank),
                Event::Done(step) => self.finish_batch(step as usize),
                Event::Reach(recv) => self.admit(recv as usize),
                Event::Arrive(recv) => {
                    self.marks[recv as usize].arrived += 1;
                    self.offer(recv as usize);
                }
            }
        }
        match self.marks.iter().position(|mark| mark.done < mark.batches) {
            Some(stuck) => Err(ProgramError::Deadlock(self.program.tasks[stuck].rank)),
            None => Ok(()),
        }
    }

    fn schedule(&mut self, time: f64, event: Event) {
        self.events.push(Reverse((time.to_bits(), event)));
    }

    /// The bytes and the pieces in batch number `batch` of `step`.
    fn measure(&self, step: usize, batch: u32) -> (f64, f64) {
        let left = self.program.tasks[step].bytes - f64::from(batch) * self.batch_bytes;
        let bytes = left.clamp(0.0, self.batch_bytes);
        (bytes, pieces_in(bytes, self.machine.piece.get() as f64))
    }

    /// The link that a send or a recv uses, and its port on this side.
    fn way(&self, step: usize) -> (&'a Link, usize) {
        let task = &self.program.tasks[step];
        if self.program.crosses_nodes(task) {
            (&self.machine.between, self.program.ranks + self.program.node_of(task.rank))
        } else {
            (&self.machine.within, task.rank as usize)
        }
    }

    /// Whether it is a send whose payload another writes.
    fn is_written_already(&self, send: usize) -> bool {
        self.program.tasks[send].writer as usize != send
    }

    fn may_go_on(&self, step: usize) -> bool {
        let Mark { batches, done, arrived, awaited, awaited_whole, .. } = self.marks[step];
        let is_recv = matches!(self.program.tasks[step].action, Action::Recv | Action::FusedRecv);
        if done == if is_recv { arrived } else { batches } {
            return false;
        }
        let is_ahead = |mark: &Mark| mark.done > done || mark.done == mark.batches;
        let mut predecessors = self.program.predecessors(step).iter();
        awaited == 0
            || (awaited_whole == 0
                && done + 1 < batches
                && predecessors.all(|edge| is_ahead(&self.marks[edge.step()])))
    }

    /// Queues `step` if it can do another batch.
    fn offer(&mut self, step: usize) {
        if self.marks[step].is_queued || !self.may_go_on(step) {
            return;
        }
        self.marks[step].is_queued = true;
        let rank = self.program.tasks[step].rank;
        self.processors[rank as usize].ready.push_back(step as u32);
        if !self.processors[rank as usize].is_busy {
            self.take_next(rank);
        }
    }

    /// Sets the processor of `rank` to the next step in its queue, if there is one.
    fn take_next(&mut self, rank: u32) {
        let processor = &mut self.processors[rank as usize];
        let next = processor.ready.pop_front();
        processor.is_busy = next.is_some();
        let Some(step) = next.map(|step| step as usize) else { return };
        let (bytes, pieces) = self.measure(step, self.marks[step].done);
        let overhead = || pieces * self.way(step).0.overhead.seconds();
        let work = match self.program.tasks[step].action {
            Action::Send if self.is_written_already(step) => overhead(),
            Action::Send | Action::Recv => overhead() + self.machine.copy.time_of(bytes),
            Action::FusedRecv => overhead(),
            Action::Reduce => self.machine.reduce.time_of(bytes),
            Action::Copy => self.machine.copy.time_of(bytes),
        };
        let start = self.processors[rank as usize].clock.book(self.now, work, 0.0);
        self.schedule(start + work, Event::Done(step as u32));
    }

    fn finish_batch(&mut self, step: usize) {
        let program = self.program;
        let task = &program.tasks[step];
        if task.action == Action::Send {
            let start = match self.is_written_already(step) {
                true => self.now,
                false => self.pass_port(step, self.marks[step].done, OUT).0,
            };
            self.schedule(start + self.way(step).0.latency.seconds(), Event::Reach(task.partner));
        }
        let mark = &mut self.marks[step];
        (mark.done, mark.is_queued) = (mark.done + 1, false);
        let has_finished = mark.done == mark.batches;
        for edge in program.successors(step) {
            if has_finished {
                let successor = &mut self.marks[edge.step()];
                successor.awaited -= 1;
                successor.awaited_whole -= u32::from(!edge.streams());
            }
            if has_finished || edge.streams() {
                self.offer(edge.step());
            }
        }
        self.offer(step);
        self.take_next(task.rank);
    }

    fn admit(&mut self, recv: usize) {
        let (_, end) = self.pass_port(recv, self.marks[recv].reached, IN);
        self.marks[recv].reached += 1;
        self.schedule(end, Event::Arrive(recv as u32));
    }

    /// Books a batch on the port of `step`, and says when its first and last bytes pass.
    fn pass_port(&mut self, step: usize, batch: u32, direction: usize) -> (f64, f64) {
        let ((bytes, pieces), (link, port)) = (self.measure(step, batch), self.way(step));
        let gap = link.gap.seconds();
        let work = link.bandwidth.time_of(bytes) + (pieces - 1.0) * gap;
        let start = self.ports[port][direction].book(self.now, work, gap);
        (start, start + work)
    }
}
