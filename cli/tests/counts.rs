//! The counts of `rondel simulate`, held to what shared memory really does, and the rules that rest on them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use rondel_algorithms::{Choice, Facts, Reason, Selector, Source};
use rondel_inspect::simulate::{Counts, Machine, Program};
use rondel_progress::kernels::{Basic, Builtin};
use rondel_progress::{Description, Endpoint, Group, Memory, Operands, OperatorKind, Start};
use rondel_schedule::{Collective, Placement, Plan, SharedSize, Stage, compile};
use rondel_transport::shm::{self, SharedMemory};
use rondel_transport::{
    Arrival, Frame, Frames, Header, Hold, INLINE_PAYLOAD, Liveness, Name, RemoteMemory, Room,
};

/// One node whose cache groups, NUMA nodes and sockets hold so many ranks.
fn machine(sizes: [usize; 3]) -> Machine {
    Machine {
        nodes: NonZeroUsize::new(1),
        groups: sizes.map(NonZeroUsize::new),
        ..Machine::default()
    }
}

fn plans(choice: Choice, machine: &Machine, ranks: usize) -> Vec<Plan> {
    let groups = machine.group(None, ranks).filter(|_| choice.algorithm().follows_groups);
    let part = |rank| choice.sample_on((None, groups.as_ref()), Stage::Only, ranks, rank, 0);
    (0..ranks).map(|rank| compile(&part(rank), Placement::Apart).unwrap()).collect()
}

fn counts(plans: &[Plan], machine: &Machine, bytes: usize) -> Counts {
    Counts::of(machine, &[Program::load(plans.iter().map(Ok), bytes).unwrap()])
}

/// What all ranks have done to the node's memory.
#[derive(Default)]
struct Log {
    bytes_written: usize,
    /// How often each payload's place has been written.
    versions: HashMap<usize, u32>,
    /// The writer, the reader, and a line with its version.
    reads: Vec<(usize, usize, (usize, u32))>,
    frames: u32,
}

/// Shared memory that tells the log where it writes and reads. Frames wait at a gate until it is opened.
struct Logged(SharedMemory, Arc<Mutex<Log>>, VecDeque<(Frame, Hold)>, Option<Hold>);

// SAFETY: its frames lie in the node, which any thread may read.
unsafe impl Send for Logged {}

impl Logged {
    /// Lets in the frames that have come, which stay in their outboxes.
    fn open_gate(&mut self) {
        while let Some(arrival) = self.0.receive() {
            let Arrival::Frame(frame) = arrival else { continue };
            self.2.push_back((frame, self.0.hold(frame.peer).unwrap()));
            // SAFETY: it has just come.
            unsafe { self.0.release(frame.peer) };
        }
    }

    fn note_write(&self, start: *mut u8, len: usize) {
        let mut log = self.1.lock().unwrap();
        log.bytes_written += len;
        *log.versions.entry(start.addr()).or_default() += 1;
    }
}

// SAFETY: it passes every pointer on.
unsafe impl Frames for Logged {
    fn rank(&self) -> usize {
        self.0.rank()
    }

    fn ranks(&self) -> usize {
        self.0.ranks()
    }

    fn piece_bytes(&mut self, peer: usize) -> usize {
        self.0.piece_bytes(peer)
    }

    fn reserve(&mut self, peer: usize, len: usize) -> Option<*mut u8> {
        self.0.reserve(peer, len).inspect(|&start| self.note_write(start, len))
    }

    fn reserve_named(&mut self, peer: usize, name: Name) -> Option<Room> {
        let room = self.0.reserve_named(peer, name)?;
        (!room.is_filled).then(|| self.note_write(room.start, name.bytes[1] - name.bytes[0]));
        Some(room)
    }

    unsafe fn post(&mut self, peer: usize, header: &Header, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.0.post(peer, header, len) }
    }

    fn flush(&mut self) {
        self.0.flush();
    }

    fn receive(&mut self) -> Option<Arrival> {
        let ((frame, hold), mut log) = (self.2.pop_front()?, self.1.lock().unwrap());
        let (start, version) = (frame.payload.addr(), log.versions[&frame.payload.addr()]);
        (self.3, log.frames) = (Some(hold), log.frames + 1);
        // A longer payload's cell is a line of its own, which no other frame has.
        let cell = (frame.len > INLINE_PAYLOAD).then_some((0, log.frames));
        let lines = (start / 64..(start + frame.len.max(1)).div_ceil(64)).map(|it| (it, version));
        log.reads.extend(lines.chain(cell).map(|line| (frame.peer, self.0.rank(), line)));
        Some(Arrival::Frame(frame))
    }

    unsafe fn release(&mut self, peer: usize) {
        self.0.unhold(peer, self.3.take().unwrap());
    }
}

// SAFETY: it lends nothing.
unsafe impl RemoteMemory for Logged {}

impl Liveness for Logged {
    fn leave(&mut self) {
        self.0.leave();
    }
}

/// Runs a call on bytes through real outboxes. In each step, all ranks take the frames of the step before.
/// Gives the log, and how many steps there were.
fn run(choice: Choice, plans: &[Plan], bytes: usize) -> (Log, u32) {
    let (log, ranks, collective) = (Arc::<Mutex<Log>>::default(), plans.len(), choice.collective());
    let mut buffers = vec![[vec![1_u8; ranks * bytes], vec![1; ranks * bytes]]; ranks];
    let start = |((end, plan), buffers): ((_, &Plan), &mut [Vec<u8>; 2])| {
        let (end, _): (SharedMemory, _) = end;
        let (shape, group) = (&plan.shape, Group::new(plan.shape.rank, 0..ranks));
        let [input_bytes, output_bytes] =
            [shape.input_blocks(1) * bytes, shape.output_blocks(1) * bytes];
        let operator = if collective.reduces() {
            OperatorKind::Builtin(Builtin::Sum)
        } else {
            OperatorKind::None
        };
        let (basic, empty) = (Some(Basic::U8), Description::empty(collective));
        let description = &Description {
            operator,
            basic,
            input_bytes,
            output_bytes,
            shared_bytes: bytes,
            ..empty
        };
        let program = &Arc::new(
            rondel_progress::Program::bind(plan, choice.id(), &group, description, 0..=usize::MAX)
                .unwrap(),
        );
        let mut endpoint = Endpoint::new(Logged(end, log.clone(), VecDeque::new(), None));
        let stream = endpoint.open_stream(0, 0, group);
        let [input, output] =
            buffers.each_mut().map(|it| Memory { base: it.as_mut_ptr(), site: None });
        let operands = Operands { input, output, ..Operands::default() };
        // SAFETY: the buffers are long enough, and outlive the endpoint.
        let ticket = unsafe {
            endpoint
                .start(&Start { stream, timeout_ms: 0, program, description }, (), |()| operands)
        };
        (endpoint, ticket.unwrap())
    };
    let mut all = Vec::from_iter(
        shm::threads(ranks).unwrap().into_iter().zip(plans).zip(&mut buffers).map(start),
    );
    let mut steps = 0;
    loop {
        all.iter_mut().for_each(|(endpoint, _)| while endpoint.turn() {});
        if all.iter().all(|(endpoint, ticket)| endpoint.has_ended(*ticket)) {
            break;
        }
        all.iter_mut().for_each(|(endpoint, _)| endpoint.transport().open_gate());
        steps += 1;
        assert!(steps < 100, "{choice} never ends");
    }
    for (endpoint, ticket) in &mut all {
        // SAFETY: it has no cargo.
        unsafe { endpoint.collect::<()>(*ticket) }.1.unwrap();
    }
    (std::mem::take(&mut log.lock().unwrap()), steps)
}

/// The bytes of the steps that copy, other than into an outbox.
fn local_copies(plans: &[Plan], bytes: usize) -> usize {
    let copied = |plan: &Plan| -> usize {
        let is_vector = plan.shape.collective.shared_size() == SharedSize::Vector;
        let block = if is_vector { bytes / plan.buffers.cut } else { bytes };
        let copies =
            plan.steps.iter().filter(|it| it.fused_with.is_none() && it.step.reads().count() < 2);
        copies.filter_map(|it| it.step.writes()).map(|to| to.len() * block).sum()
    };
    plans.iter().map(copied).sum()
}

#[test]
fn shared_memory_writes_and_moves_just_what_is_counted() {
    const RANKS: usize = 12;
    let sizes = [1, 3, 6, RANKS];
    let machine = machine([sizes[1], sizes[2], sizes[3]]);
    let collectives =
        ["allreduce", "bcast", "reduce", "scan", "allgather", "alltoall", "reduce_scatter_block"];
    let all = Choice::all().filter(|it| collectives.contains(&&*it.collective().to_string()));
    for choice in all.filter(|it| it.serves(RANKS)) {
        let plans = plans(choice, &machine, RANKS);
        // Each block has the same size, and each message is one piece.
        for bytes in [1, 8, 72, 640].map(|it| it * plans[0].buffers.cut.min(24)) {
            let (counted, (log, steps)) =
                (counts(&plans, &machine, bytes), run(choice, &plans, bytes));
            let lines = sizes.map(|size| {
                let crossing = log.reads.iter().filter(|it| it.0 / size != it.1 / size);
                HashSet::<_>::from_iter(crossing.map(|it| (it.1 / size, it.2))).len() as f64
            });
            let call = format!("{} by {choice}, {bytes} bytes", choice.collective());
            assert_eq!(counted.lines, lines, "{call}");
            assert_eq!(
                counted.bytes_copied,
                (log.bytes_written + local_copies(&plans, bytes)) as f64,
                "{call}"
            );
            // A step is one transfer, or two if a payload lies apart from its cell.
            let most = if log.reads.iter().any(|it| it.2.0 == 0) { 2 * steps } else { steps };
            assert!((steps..=most).contains(&counted.chain), "{call}: {steps} steps, {counted:?}");
        }
    }
}

#[test]
fn data_enters_each_cache_group_numa_node_and_socket_once() {
    const BYTES: usize = 16 << 10;
    let (machine, groups) = (machine([8, 24, 48]), [96 / 8, 96 / 24, 96 / 48]);
    for (collective, name, vectors) in [
        (Collective::Bcast, "shallow", 1),
        (Collective::Reduce, "shallow", 1),
        (Collective::Allreduce, "shallow", 2),
        (Collective::Allreduce, "sliced", 2),
        (Collective::Allgather, "grouped", 96),
        (Collective::ReduceScatterBlock, "grouped", 96),
    ] {
        let bytes = if name == "sliced" { 96 * BYTES } else { BYTES };
        let counted =
            counts(&plans(Choice::parse(collective, name).unwrap(), &machine, 96), &machine, bytes);
        for (lines, groups) in counted.lines[1..].iter().zip(groups) {
            // Each piece has a cell too.
            assert_eq!(
                *lines as usize,
                vectors * (groups - 1) * (bytes / 64 + bytes / BYTES),
                "{collective} by {name}"
            );
        }
    }
}

/// With `--nocapture` it prints each call's best algorithm, to derive the rules from.
#[test]
fn the_counted_rules_are_near_the_best_by_their_counts() {
    let machines = [machine([8, 24, 48]), machine([48, 48, 48])];
    let (mut regrets, mut faults) = (Vec::new(), Vec::new());
    for &collective in Collective::ALL.iter().filter(|it| it.shared_size() != SharedSize::Nothing) {
        for (machine, ranks) in [4, 8, 16, 48]
            .map(|it| (&machines[1], it))
            .into_iter()
            .chain([32, 96].map(|it| (&machines[0], it)))
        {
            let selector = Selector::default();
            let sizes = (3..=21)
                .step_by(3)
                .map(|bits| 1_usize << bits)
                .filter(|&it| it == 8 || collective != Collective::Barrier);
            let scale = if collective.shared_size() == SharedSize::Counts { ranks } else { 1 };
            let chosen = sizes.filter_map(|bytes| {
                match selector.decide(&Facts::new(collective, ranks, bytes * scale)).unwrap() {
                    (choice, Reason::Rule(rule)) if rule.source == Source::Counted => {
                        Some((choice, bytes * scale))
                    }
                    _ => None,
                }
            });
            let chosen = Vec::from_iter(chosen);
            let rivals = Choice::all().filter(|it| {
                it.collective() == collective && it.serves(ranks) && !it.algorithm().is_two_level
            });
            let all = HashSet::<_>::from_iter(
                rivals.filter(|_| !chosen.is_empty()).chain(chosen.iter().map(|it| it.0)),
            );
            let all = Vec::from_iter(all.into_iter().map(|it| (it, plans(it, machine, ranks))));
            for (choice, bytes) in chosen {
                let times = Vec::from_iter(
                    all.iter().map(|it| (it.0, counts(&it.1, machine, bytes).seconds)),
                );
                let best = times.iter().min_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
                let regret = times.iter().find(|it| it.0 == choice).unwrap().1 / best.1;
                let line = format!(
                    "{collective} on {ranks}, {bytes} bytes: {choice} takes {regret:.2} of {}",
                    best.0
                );
                println!("{line}");
                regrets.push(regret.ln());
                faults.extend((regret > 2.0).then_some(line));
            }
        }
    }
    let mean = (regrets.iter().sum::<f64>() / regrets.len() as f64).exp();
    println!("{} calls, {mean:.3} on average", regrets.len());
    assert!(regrets.len() > 300 && mean < 1.15 && faults.is_empty(), "{mean}: {faults:#?}");
}
