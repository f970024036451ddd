//! Three endpoints make calls through TCP's decoder, while the input damages and forges their bytes.
//!
//! Nothing may panic, write an input or touch a buffer that has been given back. Every call ends once
//! the links close, and succeeds if nothing was damaged.
#![no_main]

mod pipes;

use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use arbitrary::{Result, Unstructured};
use rondel_algorithms::Choice;
use rondel_progress::kernels::{Basic, Builtin};
use rondel_progress::{
    Description, Endpoint, Group, Memory, Operands, OperatorKind, Pair, Program, Start, Stream,
    Ticket,
};
use rondel_schedule::Collective::{Allreduce, Bcast, Reduce, Scan};
use rondel_schedule::{Builder, Placement, Schedule, Shape, compile};

use pipes::{End, Network, RANKS};

/// What a rank calls, but for the sizes.
type Part = (Description, Arc<Program>);

/// Each rank's part in every algorithm of some collectives, and in a send from each rank to each other.
static CALLS: LazyLock<Vec<[Option<Part>; RANKS]>> = LazyLock::new(|| {
    let collective = |choice: Choice| {
        std::array::from_fn(|rank| {
            Some(bind(&choice.sample(RANKS, rank, 0), choice.id(), rank, None))
        })
    };
    let pair = |(from, to): (usize, usize)| {
        let send = Builder::build(Shape::new(Bcast, 2, 0), |s| s.send(1, s.output()));
        let recv = Builder::build(Shape::new(Bcast, 2, 1), |s| _ = s.recv(0, s.output()));
        let mut parts = [const { None }; RANKS];
        parts[from] = Some(bind(&send, 0, from, Some(Pair { peer: to, tag: 0, is_sender: true })));
        parts[to] = Some(bind(&recv, 0, to, Some(Pair { peer: from, tag: 0, is_sender: false })));
        parts
    };
    let choices = [Allreduce, Bcast, Reduce, Scan].into_iter().flat_map(Choice::listed);
    let choices = choices.filter(|choice| !choice.is_opaque() && choice.serves(RANKS));
    let ends = (0..RANKS).flat_map(|from| (1..RANKS).map(move |by| (from, (from + by) % RANKS)));
    choices.map(collective).chain(ends.map(pair)).collect()
});

fn bind(schedule: &Schedule, algorithm: u32, rank: usize, pair: Option<Pair>) -> Part {
    let description = Description {
        pair,
        operator: OperatorKind::Builtin(Builtin::Sum),
        basic: Some(Basic::U32),
        element_bytes: 4,
        ..Description::empty(schedule.shape.collective)
    };
    let (plan, group) = (compile(schedule, Placement::Apart).unwrap(), Group::new(rank, 0..RANKS));
    let program = Program::bind(&plan, algorithm, &group, &description, 0..=usize::MAX);
    (description, Arc::new(program.unwrap()))
}

/// Up to sizes that land outside the decoder's buffer, and that use up a sender's credit.
const SIZES: [usize; 8] = [0, 4, 8, 24, 3000, 20_000, 70_000, 560_000];

/// The input and the output.
type Cargo = [Vec<u8>; 2];

struct Rank {
    endpoint: Endpoint<End>,
    stream: Stream,
    started: usize,
    pending: Vec<Ticket>,
    has_failed: bool,
}

impl Rank {
    fn new(rank: usize, end: End) -> Self {
        let mut endpoint = Endpoint::new(end);
        let stream = endpoint.open_stream(0, 0, Group::new(rank, 0..RANKS));
        Self { endpoint, stream, started: 0, pending: Vec::new(), has_failed: false }
    }

    fn start(&mut self, part: &Option<Part>, bytes: usize) {
        self.started += 1;
        let Some((description, program)) = part else { return };
        let description = &Description {
            input_bytes: bytes,
            output_bytes: bytes,
            shared_bytes: bytes,
            ..description.clone()
        };
        let locate = |cargo: &mut Cargo| {
            let [input, output] =
                cargo.each_mut().map(|it| Memory { base: it.as_mut_ptr(), ..Memory::default() });
            Operands { input, output, ..Operands::default() }
        };
        let start = Start { stream: self.stream, timeout_ms: 0, program, description };
        // SAFETY: the cargo owns both buffers, which are as long as described.
        let started =
            unsafe { self.endpoint.start(&start, [vec![1; bytes], vec![0; bytes]], locate) };
        self.pending.push(started.unwrap_or_else(|(error, _)| panic!("{error}")));
    }

    /// Frees buffers as early as a caller may, so that the sanitizer sees any later use.
    fn turn(&mut self) -> bool {
        let has_worked = self.endpoint.turn();
        self.pending.retain(|&ticket| {
            if !self.endpoint.has_ended(ticket) {
                return true;
            }
            // SAFETY: all calls are started with a `Cargo`.
            let ([input, _], outcome) = unsafe { self.endpoint.collect::<Cargo>(ticket) };
            assert!(input == vec![1; input.len()], "the input was written");
            self.has_failed |= outcome.map_err(|error| error.to_string()).is_err();
            false
        });
        has_worked
    }
}

fn damage(input: &mut Unstructured, pipe: &mut pipes::Pipe) -> Result<()> {
    match input.int_in_range(0..=4)? {
        0 => {
            let (at, flip) = (input.arbitrary::<u8>()?, input.arbitrary::<u8>()?);
            pipe.bytes.get_mut(at.into()).into_iter().for_each(|byte| *byte ^= flip);
        }
        1 => pipe.bytes.extend(input.arbitrary::<&[u8]>()?),
        2 => pipe.bytes.truncate(input.arbitrary::<u16>()?.into()),
        3 => pipe.is_closed = true,
        // A frame that is nearly a real one gets past the checks that random bytes fail.
        _ => {
            let (mut header, len) = pipe.last;
            for _ in 0..input.int_in_range(0..=3)? {
                let flip =
                    u64::from(input.arbitrary::<u8>()?) << (8 * input.int_in_range(0..=7)?);
                header[input.choose_index(header.len())?] ^= flip;
            }
            let other = input.int_in_range(0..=u16::MAX)?.into();
            let mut payload = vec![0; *input.choose(&[len, 0, 40, other])?];
            let written = payload.len().min(input.int_in_range(0..=40)?);
            input.fill_buffer(&mut payload[..written])?;
            pipe.write(&header, &payload);
        }
    }
    Ok(())
}

fn settle(ranks: &mut [Rank; RANKS]) {
    while ranks.each_mut().map(Rank::turn).contains(&true) {}
}

fn run(input: &mut Unstructured) -> Result<()> {
    let network = Arc::new(Mutex::new(Network { read_bytes: u64::MAX, ..Network::default() }));
    let piece_bytes = *input.choose(&[128 << 10, 30_001, 2001])?;
    let mut ranks =
        std::array::from_fn(|rank| Rank::new(rank, End::new(rank, network.clone(), piece_bytes)));
    let mut call = || Ok((input.choose(&CALLS)?, *input.choose(&SIZES)?));
    let calls = [call()?, call()?];
    let (mut now, mut is_damaged) = (Instant::now(), false);
    while !input.is_empty() {
        let number = input.choose_index(RANKS)?;
        let rank: &mut Rank = &mut ranks[number];
        match input.int_in_range(0..=5)? {
            0 => calls.get(rank.started).iter().for_each(|it| rank.start(&it.0[number], it.1)),
            1 => (0..input.int_in_range(1..=16)?).for_each(|_| _ = rank.turn()),
            2 => network.lock().unwrap().read_bytes = input.int_in_range(1..=40_000)?,
            3 => {
                now += Duration::from_millis(300);
                rank.endpoint.tick(now);
            }
            _ => {
                let to = input.choose_index(RANKS)?;
                damage(input, &mut network.lock().unwrap().pipes[number][to])?;
                is_damaged = true;
            }
        }
    }
    network.lock().unwrap().read_bytes = u64::MAX;
    for (number, rank) in ranks.iter_mut().enumerate() {
        calls[rank.started..].iter().for_each(|(parts, bytes)| rank.start(&parts[number], *bytes));
    }
    settle(&mut ranks);
    assert!(is_damaged || ranks.iter().all(|rank| rank.pending.is_empty() && !rank.has_failed));
    network.lock().unwrap().pipes.iter_mut().flatten().for_each(|pipe| pipe.is_closed = true);
    settle(&mut ranks);
    assert!(ranks.iter().all(|rank| rank.pending.is_empty()), "a call outlives its links");
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(&mut Unstructured::new(bytes)).unwrap_or_default());
