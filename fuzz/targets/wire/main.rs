//! Three executors make calls through TCP's decoder, while the input damages and forges their bytes.
//!
//! Nothing may panic, write an input or touch a buffer that has been given back. Every call ends once
//! the links close, and succeeds if nothing was damaged.
#![no_main]

mod pipes;

use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use arbitrary::{Result, Unstructured};
use rondel_algorithms::Choice;
use rondel_progress::kernels::{Basic, Builtin, kernel};
use rondel_progress::{
    Chosen, Description, Executor, Group, Handling, Memory, Operands, Operator, OperatorKind,
    Stream, Ticket,
};
use rondel_schedule::Collective::{self, Allreduce, Bcast, Reduce, Scan};
use rondel_schedule::{Placement, compile};

use pipes::{End, Network, RANKS};

/// Each rank's plan, for every algorithm of some collectives.
static PLANS: LazyLock<Vec<[Chosen; RANKS]>> = LazyLock::new(|| {
    let plans = |choice: Choice| {
        std::array::from_fn(|rank| {
            let plan = compile(&choice.sample(RANKS, rank, 0), Placement::Apart).unwrap();
            Chosen { plan: Arc::new(plan), algorithm: choice.id() }
        })
    };
    let choices = [Allreduce, Bcast, Reduce, Scan].into_iter().flat_map(Choice::listed);
    choices.filter(|choice| !choice.is_opaque() && choice.serves(RANKS)).map(plans).collect()
});

/// Up to sizes that land outside the decoder's buffer, and that use up a sender's credit.
const SIZES: [usize; 8] = [0, 4, 8, 24, 3000, 20_000, 70_000, 560_000];

/// The input and the output.
type Cargo = [Vec<u8>; 2];

struct Rank {
    executor: Executor<End>,
    stream: Stream,
    started: usize,
    pending: Vec<Ticket>,
    has_failed: bool,
}

impl Rank {
    fn new(rank: usize, end: End) -> Self {
        let name = |collective: Collective, id| format!("{:?}", Choice::from_id(collective, id));
        let mut executor = Executor::new(end, name);
        let stream = executor.open_stream(0, Group::new(rank, 0..RANKS));
        Self { executor, stream, started: 0, pending: Vec::new(), has_failed: false }
    }

    fn start(&mut self, chosen: &Chosen, bytes: usize) {
        let description = Description {
            operator: OperatorKind::Builtin(Builtin::Sum),
            basic: Some(Basic::U32),
            element_bytes: 4,
            input_bytes: bytes,
            output_bytes: bytes,
            shared_bytes: bytes,
            // On one stream, calls that are described alike must have one plan.
            handling: Handling { variant: chosen.algorithm, timeout_ms: 0 },
            ..Description::empty(chosen.plan.shape.collective)
        };
        let locate = |cargo: &mut Cargo| {
            let [input, output] =
                cargo.each_mut().map(|it| Memory { base: it.as_mut_ptr(), ..Memory::default() });
            let operator = Operator::Kernel(kernel(Builtin::Sum, Basic::U32).unwrap());
            Operands { input, output, operator, sequel: None }
        };
        let (cargo, choose) = ([vec![1; bytes], vec![0; bytes]], || Ok(chosen.clone()));
        // SAFETY: the cargo owns both buffers, which are as long as described.
        let started =
            unsafe { self.executor.start(self.stream, &description, choose, cargo, locate) };
        self.pending.push(started.unwrap_or_else(|(failure, _)| panic!("{failure}")));
        self.started += 1;
    }

    /// Frees buffers as early as a caller may, so that the sanitizer sees any later use.
    fn turn(&mut self) -> bool {
        let has_worked = self.executor.turn();
        self.pending.retain(|&ticket| {
            if !self.executor.has_ended(ticket) {
                return true;
            }
            // SAFETY: all calls are started with a `Cargo`.
            let ([input, _], outcome) = unsafe { self.executor.collect::<Cargo>(ticket) };
            assert!(input == vec![1; input.len()], "the input was written");
            self.has_failed |= outcome.map_err(|failure| failure.to_string()).is_err();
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
    let mut call = || Ok((input.choose(&PLANS)?, *input.choose(&SIZES)?));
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
                rank.executor.patrol(now);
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
        calls[rank.started..].iter().for_each(|(plans, bytes)| rank.start(&plans[number], *bytes));
    }
    settle(&mut ranks);
    assert!(is_damaged || ranks.iter().all(|rank| rank.pending.is_empty() && !rank.has_failed));
    network.lock().unwrap().pipes.iter_mut().flatten().for_each(|pipe| pipe.is_closed = true);
    settle(&mut ranks);
    assert!(ranks.iter().all(|rank| rank.pending.is_empty()), "a call outlives its links");
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(&mut Unstructured::new(bytes)).unwrap_or_default());
