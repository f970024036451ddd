//! Harmless mistakes: errors by default, and forgiven by an endpoint that tolerates them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rondel_algorithms::Choice;
use rondel_progress::kernels::{Basic, Builtin};
use rondel_progress::{
    Cause, Description, Endpoint, ErrorKind, Group, Memory, Operands, OperatorKind, Program, Start,
    Stream, Ticket,
};
use rondel_schedule::{Collective, Datatype, Layout, Placement, Shape, compile};

use crate::simulated::{Simulated, network};
use crate::world::seeds;

const RANKS: usize = 3;
const UNTOUCHED: u8 = 0xA5;

/// One rank's call: its description, its input, and its output as it is at first.
type Part = (Description, [Vec<u8>; 2]);

struct Job {
    random: fastrand::Rng,
    now: Instant,
    ranks: Vec<(Endpoint<Simulated>, Stream)>,
    /// By rank. All calls of a job have one signature, so the same run serves them.
    programs: [Option<Arc<Program>>; RANKS],
}

impl Job {
    fn new(seed: u64, is_lenient: bool) -> Self {
        let rank = |(rank, end)| {
            let mut endpoint = Endpoint::new(end);
            if is_lenient {
                endpoint.tolerate_mistakes(|_| ());
            }
            let stream = endpoint.open_stream(0, 0, Group::new(rank, 0..RANKS));
            (endpoint, stream)
        };
        let ranks = network(RANKS, seed).into_iter().enumerate().map(rank).collect();
        Self {
            random: fastrand::Rng::with_seed(seed),
            now: Instant::now(),
            ranks,
            programs: Default::default(),
        }
    }

    fn start(&mut self, rank: usize, algorithm: &str, (description, buffers): Part) -> Ticket {
        let description = &description;
        let program = &*self.programs[rank].get_or_insert_with(|| {
            let choice = Choice::parse(description.collective, algorithm).unwrap();
            let schedule = choice.schedule(Shape::new(description.collective, RANKS, rank));
            let plan = compile(&schedule, description.placement).unwrap();
            let group = Group::new(rank, 0..RANKS);
            Program::bind(&plan, choice.id(), &group, description, 0..=usize::MAX).unwrap().into()
        });
        assert!(program.serves(description));
        let locate = |buffers: &mut [Vec<u8>; 2]| {
            let [input, output] =
                buffers.each_mut().map(|it| Memory { base: it.as_mut_ptr(), site: None });
            Operands { input, output, ..Operands::default() }
        };
        let (endpoint, stream) = &mut self.ranks[rank];
        endpoint.transport().may_refer = self.random.bool();
        let start = Start { stream: *stream, timeout_ms: 0, program, description };
        // SAFETY: the buffers were made for the description, and the endpoint owns them.
        let started = unsafe { endpoint.start(&start, buffers, locate) };
        started.map_err(|(error, _)| error).unwrap()
    }

    /// Gives turns until no rank has had anything to do in `patience` of them.
    fn settle(&mut self, patience: usize) {
        let mut idle = 0;
        while idle < patience {
            idle = if self.ranks[self.random.usize(..RANKS)].0.turn() { 0 } else { idle + 1 };
        }
    }

    /// Each rank's output. They start in any order, some so late that the others ask after them.
    fn run(
        &mut self,
        algorithm: &str,
        part: impl Fn(usize) -> Part,
    ) -> [Result<Vec<u8>, Cause>; RANKS] {
        let (mut order, mut tickets) = (Vec::from_iter(0..RANKS), [None; RANKS]);
        self.random.shuffle(&mut order);
        for rank in order {
            tickets[rank] = Some(self.start(rank, algorithm, part(rank)));
            for _ in 0..self.random.choice([0, 1, 5]).unwrap() {
                self.now += Duration::from_millis(100);
                self.ranks.iter_mut().for_each(|it| it.0.tick(self.now));
                let patience = self.random.usize(..20);
                self.settle(patience);
            }
        }
        // A turn looks at one link by chance, so this many miss a frame with odds of e^-25.
        self.settle(25 * RANKS * RANKS);
        std::array::from_fn(|rank| {
            let (endpoint, ticket) = (&mut self.ranks[rank].0, tickets[rank].unwrap());
            assert!(endpoint.has_ended(ticket), "rank {rank} waits for ever");
            // SAFETY: every call is started with two buffers.
            let ([_, output], outcome) = unsafe { endpoint.collect::<[Vec<u8>; 2]>(ticket) };
            let late = endpoint.farewell().unheard.map_or(Ok(()), Err);
            outcome.and(late).map(|()| output).map_err(|it| it.cause)
        })
    }
}

#[track_caller]
fn assert_all_disagree(outcomes: &[Result<Vec<u8>, Cause>], what: &str) {
    for outcome in outcomes {
        let cause = outcome.as_ref().map(drop).unwrap_err();
        assert!(
            cause.kind() == ErrorKind::Disagreement && cause.to_string().contains(what),
            "{cause}"
        );
    }
}

fn byte(from: usize, to: usize, at: usize) -> u8 {
    (from * 31 + to * 7 + at % 101) as u8
}

/// The part of `rank` in an alltoallv whose blocks have `sent[from][to]` bytes, and room for `room`
/// bytes that are `stride` apart.
fn alltoallv(rank: usize, sent: [[usize; RANKS]; RANKS], room: usize, stride: usize) -> Part {
    let packed = Datatype::basic(Basic::U8);
    let spaced = Datatype::resized(0, stride as isize, &packed).unwrap();
    let input = (0..RANKS).flat_map(|to| (0..sent[rank][to]).map(move |at| byte(rank, to, at)));
    let start = |to: usize| sent[rank][..to].iter().sum::<usize>() as isize;
    let layouts = [
        Layout::cut((0..RANKS).map(|to| (sent[rank][to], start(to), &packed))),
        Layout::cut((0..RANKS).map(|from| (room, (from * room * stride) as isize, &spaced))),
    ];
    let description = Description {
        input_bytes: start(RANKS) as usize,
        output_bytes: RANKS * room,
        layouts: layouts.map(Result::ok),
        ..Description::empty(Collective::Alltoallv)
    };
    (description, [input.collect(), vec![UNTOUCHED; RANKS * room * stride]])
}

#[test]
fn a_short_message_fills_the_start_of_its_block_and_the_next_call_has_all_its_room_again() {
    for seed in seeds(40) {
        let mut job = Job::new(seed, true);
        // The first is more than a sender has credit for.
        let room = if seed == 0 { 600_000 } else { job.random.choice([1, 40, 20_000]).unwrap() };
        let stride = if seed == 0 { 1 } else { job.random.usize(1..=2) };
        let mut sent = [[0; RANKS]; RANKS];
        for _ in 0..2 {
            // Rank 0 repeats its description, whatever it gets.
            for (from, to) in (1..RANKS).flat_map(|from| (0..RANKS).map(move |to| (from, to))) {
                sent[from][to] = job.random.choice([0, room / 3, room - 1, room]).unwrap();
            }
            let outputs = job.run("linear", |rank| alltoallv(rank, sent, room, stride));
            for (to, output) in outputs.into_iter().enumerate() {
                let mut expected = vec![UNTOUCHED; RANKS * room * stride];
                for (from, block) in expected.chunks_mut(room * stride).enumerate() {
                    (0..sent[from][to]).for_each(|at| block[at * stride] = byte(from, to, at));
                }
                assert!(output.unwrap() == expected, "seed {seed}, rank {to}");
            }
        }
    }
}

#[test]
fn a_short_message_needs_leniency_and_a_long_one_always_fails() {
    for seed in seeds(20) {
        for (is_lenient, len) in [(false, 39), (true, 41)] {
            let mut sent = [[40; RANKS]; RANKS];
            sent[1][2] = len;
            let outcomes =
                Job::new(seed, is_lenient).run("linear", |it| alltoallv(it, sent, 40, 1));
            assert_all_disagree(&outcomes, "size");
        }
    }
}

#[test]
fn a_short_message_fails_where_a_later_step_would_read_the_rest() {
    for seed in seeds(20) {
        // In place, a block arrives in scratch and is copied from there.
        let outcomes = Job::new(seed, true).run("linear", |rank| {
            let mut sent = [[40; RANKS]; RANKS];
            sent[1][2] = 39;
            let (description, buffers) = alltoallv(rank, sent, 40, 1);
            let placement = if rank == 2 { Placement::InPlace } else { Placement::Apart };
            (Description { placement, ..description }, buffers)
        });
        assert_all_disagree(&outcomes, "size");
    }
}

#[test]
fn types_may_differ_only_under_leniency_and_only_if_the_operator_gives_the_same_bits() {
    let words = |word: i32| word.to_ne_bytes().repeat(500);
    for seed in seeds(10) {
        for (is_lenient, operator, odd, expected) in [
            (true, Builtin::Sum, Basic::U32, Some(-9)),
            (true, Builtin::Product, Basic::U32, Some(-24)),
            (true, Builtin::BitXor, Basic::U32, Some(-2 ^ -3 ^ -4)),
            (true, Builtin::Max, Basic::U32, None),
            (true, Builtin::Sum, Basic::F32, None),
            (false, Builtin::Sum, Basic::U32, None),
        ] {
            let outcomes = Job::new(seed, is_lenient).run("ring", |rank| {
                let description = Description {
                    operator: OperatorKind::Builtin(operator),
                    basic: Some(if rank == 1 { odd } else { Basic::I32 }),
                    element_bytes: 4,
                    input_bytes: 2000,
                    output_bytes: 2000,
                    shared_bytes: 2000,
                    ..Description::empty(Collective::Allreduce)
                };
                (description, [words(-2 - rank as i32), words(0)])
            });
            match expected {
                Some(word) => assert!(outcomes.iter().all(|it| *it == Ok(words(word))), "{seed}"),
                None => assert_all_disagree(&outcomes, "element type"),
            }
        }
    }
}
