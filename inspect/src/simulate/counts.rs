//! What a call costs within its nodes, counted and not timed: bytes copied, and cache lines moved.
//!
//! A piece of a message is one cell, which its reader fetches from the sender's outbox. A payload of up
//! to 80 bytes lies in that cell. A longer one lies apart, and is written once for all its readers.

use rustc_hash::FxHashSet;

use super::Machine;
use super::program::{Action, INLINE_BYTES, Program, Task, pieces_in};

const LINE_BYTES: f64 = 64.0;

/// The payload that fits the first line of a cell.
const FIRST_LINE_BYTES: f64 = 16.0;

/// Round figures for a large server: what the boundary of a core, a cache group, a NUMA node and a socket
/// add to a line's way, a rank's work for one message, and a line's share of the way into a cache group.
const TRANSFER_SECONDS: [f64; 4] = [80e-9, 60e-9, 20e-9, 100e-9];
const MESSAGE_SECONDS: f64 = 40e-9;
const CROSSING_SECONDS: f64 = 2e-9;

/// The counts of a call. Messages between nodes are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    /// By all ranks: into outboxes, out of them, and by copy steps.
    pub bytes_copied: f64,
    /// The lines that enter a core, a cache group, a NUMA node and a socket from another. A line that
    /// several ranks of one group read enters it once.
    pub lines: [f64; 4],
    /// The most line transfers of which each has to wait for the one before.
    pub chain: u32,
    /// The time that the counts suggest, with a core for each rank. It is only for comparing algorithms.
    pub seconds: f64,
}

/// The lines of a message's cells, and those of its payloads.
fn lines_of(bytes: f64, piece: f64) -> [f64; 2] {
    match bytes {
        ..=FIRST_LINE_BYTES => [1.0, 0.0],
        ..=INLINE_BYTES => [2.0, 0.0],
        _ => [pieces_in(bytes, piece), (bytes / LINE_BYTES).ceil()],
    }
}

impl Counts {
    /// Those of a call in which each rank runs its plan of every one of `stages` in turn.
    pub fn of(machine: &Machine, stages: &[Program]) -> Self {
        let mut counts = Self::default();
        stages.iter().for_each(|stage| counts.add(machine, stage));
        counts
    }

    fn add(&mut self, machine: &Machine, program: &Program) {
        let (piece, mut entered) = (machine.piece.get() as f64, FxHashSet::default());
        // The time that each rank works, and the lines that enter the cache group that it is first in.
        let (mut work, mut crossings) = (vec![0.0; program.ranks], vec![0.0; program.ranks]);
        // The level and the first rank of each group that a send enters.
        let groups_entered = |send: &Task| {
            let [from, to] = [send.rank, program.tasks[send.partner as usize].rank]
                .map(|rank| machine.firsts_around(program.nodes.as_deref(), rank as usize));
            to.into_iter().enumerate().filter(move |&(level, group)| from[level] != group)
        };
        for (step, task) in program.tasks.iter().enumerate() {
            let is_message = !matches!(task.action, Action::Reduce | Action::Copy);
            if is_message && program.crosses_nodes(task) {
                continue;
            }
            let is_copy = match task.action {
                Action::Send => task.writer as usize == step,
                action => matches!(action, Action::Recv | Action::Copy),
            };
            self.bytes_copied += if is_copy { task.bytes } else { 0.0 };
            work[task.rank as usize] += match task.action {
                Action::Reduce => machine.reduce.time_of(task.bytes),
                _ => f64::from(u8::from(is_copy)) * machine.copy.time_of(task.bytes),
            };
            if is_message {
                work[task.rank as usize] += pieces_in(task.bytes, piece) * MESSAGE_SECONDS;
            }
            if task.action != Action::Send {
                continue;
            }
            let [cells, payloads] = lines_of(task.bytes, piece);
            for (level, group) in groups_entered(task) {
                let is_new = entered.insert((task.writer, level, group));
                let lines = cells + if is_new { payloads } else { 0.0 };
                self.lines[level] += lines;
                crossings[group] += if level == 1 { lines } else { 0.0 };
            }
        }
        let transfers = |task: &Task| if task.bytes > INLINE_BYTES { 2.0 } else { 1.0 };
        // A hop passes on nothing until it has had a whole piece.
        let hop = |task: &Task| {
            let first = task.bytes.min(piece);
            transfers(task) * groups_entered(task).map(|it| TRANSFER_SECONDS[it.0]).sum::<f64>()
                + 2.0 * (MESSAGE_SECONDS + machine.copy.time_of(first))
        };
        let most = |all: Vec<f64>| all.into_iter().fold(0.0, f64::max);
        self.chain += longest_path(program, transfers) as u32;
        self.seconds +=
            longest_path(program, hop) + most(work).max(most(crossings) * CROSSING_SECONDS);
    }
}

/// The greatest sum of `weight` over the sends within nodes on any path of edges and messages.
fn longest_path(program: &Program, weight: impl Fn(&Task) -> f64) -> f64 {
    let is_recv = |task: &Task| matches!(task.action, Action::Recv | Action::FusedRecv);
    let waits = |(step, task)| program.predecessors(step).len() as u32 + u32::from(is_recv(task));
    let mut awaited = Vec::from_iter(program.tasks.iter().enumerate().map(waits));
    let mut free = Vec::from_iter((0..awaited.len()).filter(|&step| awaited[step] == 0));
    let (mut lengths, mut longest) = (vec![0.0_f64; awaited.len()], 0.0_f64);
    while let Some(step) = free.pop() {
        let (task, length) = (&program.tasks[step], lengths[step]);
        let message = (task.action == Action::Send).then(|| {
            (
                task.partner as usize,
                length + if program.crosses_nodes(task) { 0.0 } else { weight(task) },
            )
        });
        for (next, length) in
            program.successors(step).iter().map(|it| (it.step(), length)).chain(message)
        {
            (lengths[next], awaited[next]) = (lengths[next].max(length), awaited[next] - 1);
            free.extend((awaited[next] == 0).then_some(next));
        }
        longest = longest.max(length);
    }
    longest
}
