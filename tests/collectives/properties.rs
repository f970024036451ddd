//! Random calls against the sequential reference.
//!
//! The seeds are fixed. To try others, set `SEED` to a number; a failure prints the one in use.

use fastrand::Rng;
use rondel::Collective::{self, *};
use rondel::{Comm, Grid, Layout, Progress, Result, Settings};
use rondel_algorithms::Choice;
use rondel_algorithms::Interleaving::Harmless;

use crate::calling::{Buffer, Call, FORMS, Form, Operator};
use crate::cluster::job_with;
use crate::common::launched_rank;
use crate::devices::{self, Device};
use crate::layouts::{Arrangement, MARKER};
use crate::reference::{Blocks, Data};

/// The values in a piece that the transport lends, and in a buffer of 512 KiB.
const PIECE: usize = 4096;
const LARGE: usize = 1 << 17;

/// A buffer, and what it must hold afterwards: these values, then any, and markers in its gaps.
struct Expectation {
    arrangement: Arrangement,
    before: Vec<u32>,
    after: Vec<u32>,
}

/// Chooses this rank's buffers: one or two, each with a layout of its own.
fn expectations(rng: &mut Rng, comm: &Comm, call: Call, data: Data) -> Vec<Option<Expectation>> {
    let (collective, (input, output)) = (call.collective, data.part(call, comm));
    let is_single = collective == Bcast || (data.is_symmetric && rng.bool());
    let mut expect = |side: usize, blocks: &Blocks, before: Vec<u32>, after: Vec<u32>| {
        let counts: Vec<_> = blocks.iter().map(Vec::len).collect();
        let arrangement = Arrangement::random(rng, &counts, collective.varying_buffers()[side]);
        Some(Expectation { arrangement, before, after })
    };
    let markers = |blocks: &Blocks| vec![MARKER; blocks.iter().map(Vec::len).sum()];
    if collective == Barrier {
        return vec![];
    }
    if !is_single || collective.has_neighbors() {
        let untouched = || (collective == Exscan).then(|| vec![vec![MARKER; data.count]]);
        return vec![
            input.and_then(|it| expect(0, &it, it.concat(), it.concat())),
            output.or_else(untouched).and_then(|it| expect(1, &it, markers(&it), it.concat())),
        ];
    }
    vec![match (input, output, collective) {
        (Some(input), None, _) | (Some(input), _, Scatter | Scatterv) => {
            expect(0, &input, input.concat(), input.concat())
        }
        (None, Some(output), _) => expect(1, &output, markers(&output), output.concat()),
        (Some(input), Some(output), ReduceScatter | ReduceScatterBlock) => {
            expect(0, &input, input.concat(), output.concat())
        }
        (Some(input), Some(output), Gather | Gatherv | Allgather | Allgatherv) => {
            let (mut before, start) = (markers(&output), output[..comm.rank()].concat().len());
            before[start..][..input[0].len()].copy_from_slice(&input[0]);
            expect(1, &output, before, output.concat())
        }
        (Some(input), Some(output), _) => expect(1, &output, input.concat(), output.concat()),
        (None, None, _) => unreachable!("only a barrier has no buffer"),
    }]
}

fn check(rng: &mut Rng, comm: &Comm, call: Call, data: Data) {
    let expected = expectations(rng, comm, call, data);
    // A buffer that the rank lacks is never looked at, so it may be nonsense.
    let ignored = Buffer { values: vec![MARKER], layout: Some(Layout::counts(&[usize::MAX])) };
    let fill = |it: &Expectation| it.arrangement.buffer(&it.before);
    let mut buffers: Vec<_> =
        expected.iter().map(|it| it.as_ref().map_or(ignored.clone(), fill)).collect();
    let result = call.make(comm, &mut buffers);
    let context = || {
        let layouts: Vec<_> = buffers.iter().map(|buffer| &buffer.layout).collect();
        format!("{comm:?}, {call:?}, {data:?}, {layouts:?}")
    };
    result.unwrap_or_else(|error| panic!("{error}\n{}", context()));
    for (buffer, expected) in buffers.iter().zip(expected) {
        let right =
            expected.map_or(ignored.clone(), |Expectation { arrangement, after, .. }| {
                let unspecified = arrangement.packed(buffer).split_off(after.len());
                arrangement.buffer(&[after, unspecified].concat())
            });
        let wrong = buffer.values.iter().zip(&right.values).position(|(a, b)| a != b);
        assert!(buffer.values == right.values, "wrong at {wrong:?}: {}", context());
    }
}

fn random_grid(rng: &mut Rng, comm: &Comm) -> Result<Comm> {
    let mut dims = Grid::balanced(comm.ranks(), rng.usize(1..=3));
    rng.shuffle(&mut dims);
    comm.cartesian(&dims, &Vec::from_iter(dims.iter().map(|_| rng.bool())))
}

/// It may have loops, equal edges, and ranks with none.
fn random_graph(rng: &mut Rng, comm: &Comm) -> Result<Comm> {
    let (rank, ranks) = (comm.rank(), comm.ranks());
    let mut edges: Vec<_> =
        (0..rng.usize(..=3 * ranks)).map(|_| [rng.usize(..ranks), rng.usize(..ranks)]).collect();
    let mut other_ends = |own: usize| {
        rng.shuffle(&mut edges);
        Vec::from_iter(edges.iter().filter(|edge| edge[own] == rank).map(|edge| edge[1 - own]))
    };
    comm.graph(&other_ends(1), &other_ends(0))
}

/// Some of the ranks in a new order, or all of them. All draw alike from `rng`.
fn random_comm(rng: &mut Rng, world: &Comm, needs_topology: bool) -> Result<Comm> {
    let part = if rng.bool() {
        let colors = rng.usize(1..=2);
        let all: Vec<_> =
            (0..world.ranks()).map(|_| (rng.usize(..colors), rng.usize(..5))).collect();
        world.split(all[world.rank()].0, all[world.rank()].1)?
    } else {
        world.dup()?
    };
    // Parts differ in size, and so in how much they draw.
    let mut rng = rng.fork();
    match rng.u8(..if needs_topology { 3 } else { 6 }) {
        0 => random_graph(&mut rng, &part),
        1 => random_grid(&mut rng, &part)?.dup(),
        2 => {
            let grid = random_grid(&mut rng, &part)?;
            let dimensions = grid.grid().map_or(0, |grid| grid.dims().len());
            grid.subgrid(&Vec::from_iter((0..dimensions).map(|it| it == 0 || rng.bool())))
        }
        _ => Ok(part),
    }
}

/// Calls `collective` from every root, and with every kind of count up to `longest`.
fn exercise(
    shared: &mut Rng,
    comm: &Comm,
    collective: Collective,
    must_commute: bool,
    longest: usize,
) {
    let (ranks, mut own) = (comm.ranks(), Rng::with_seed(shared.u64(..) ^ comm.rank() as u64));
    let mut counts = vec![0, 1, ranks - 1, shared.usize(..200) | 1, 60];
    counts.extend([shared.usize(..PIECE), longest]);
    counts.resize(counts.len().max(ranks), 7);
    shared.shuffle(&mut counts);
    for (turn, count) in counts.into_iter().enumerate() {
        let operators = [Operator::Sum, Operator::Max, Operator::Compose, Operator::Compose];
        let operator = operators[shared.usize(..if must_commute { 2 } else { 4 })];
        // Only a persistent call must be one on all ranks.
        let form = if shared.u8(..4) == 0 { Form::Persistent } else { FORMS[own.usize(..3)] };
        let data = Data { seed: shared.u64(..), count, is_symmetric: shared.u8(..3) > 0 };
        check(&mut own, comm, Call { collective, root: turn % ranks, operator, form }, data);
    }
}

fn random_job(
    rng: &mut Rng,
    collective: Collective,
    forced: Option<Choice>,
    ranks: usize,
    device: Device,
) {
    let serves = move |ranks| forced.is_none_or(|choice| choice.serves(ranks));
    let must_commute = forced.is_some_and(|choice| choice.algorithm().requirements.commutative);
    let algorithms = forced.map_or(String::new(), |choice| format!("{collective}={choice}"));
    let progress = [Progress::Auto, Progress::Poll, Progress::Thread][rng.usize(..3)];
    let settings = Settings::default().progress(progress).algorithms(&algorithms).unwrap();
    let (seed, ranks) = (rng.u64(..), if serves(ranks) { ranks } else { ranks + 1 });
    job_with(settings, ranks, move |world| {
        let mut rng = Rng::with_seed(seed);
        devices::give(device, seed ^ world.rank() as u64);
        // The reference takes time in proportion to the square of the ranks.
        let is_vector = matches!(collective, Bcast | Reduce | Allreduce | Scan | Exscan);
        let large = if is_vector || ranks == 2 { LARGE } else { LARGE / ranks };
        let several_pieces = rng.usize(PIECE..3 * PIECE);
        let longest = several_pieces + if ranks <= 4 { large } else { 0 };
        if !collective.has_neighbors() {
            exercise(&mut rng, &world, collective, must_commute, longest);
        }
        let comm = random_comm(&mut rng, &world, collective.has_neighbors())?;
        let minds_nodes = |it: Choice| it.algorithm().requirements.interleaving != Harmless;
        if serves(comm.ranks()) && !(launched_rank().is_some() && forced.is_some_and(minds_nodes)) {
            let longest = if collective.has_neighbors() { longest } else { several_pieces };
            exercise(&mut rng, &comm, collective, must_commute, longest);
        }
        let mut copied = [devices::copied_bytes()];
        world.allreduce(&mut copied, rondel::Sum)?;
        let moves_data = collective != Barrier && !collective.has_neighbors() && ranks > 1;
        assert!(copied[0] > 0 || !moves_data || device != Device::Double, "nothing was staged");
        Ok(())
    });
}

/// The test harness shows what is printed here if the test fails, even by a hang.
fn announced_rng(test: u64) -> Rng {
    let seed = std::env::var("SEED").map_or(1, |text| text.parse().expect("SEED is a number"));
    println!("SEED={seed}");
    Rng::with_seed(seed << 8 | test)
}

fn run_every_algorithm(mut rng: Rng, device: Device, ranks: fn(&mut Rng) -> [usize; 2]) {
    for choice in Choice::all() {
        let collective = choice.collective();
        println!("{collective}={choice}");
        for ranks in ranks(&mut rng) {
            random_job(&mut rng, collective, Some(choice), ranks, device);
        }
    }
}

fn run_the_defaults(mut rng: Rng, device: Device) {
    for &collective in Collective::ALL {
        println!("{collective}");
        for ranks in [1, 2, 3, 4, rng.usize(5..=8), rng.usize(9..=13)] {
            random_job(&mut rng, collective, None, ranks, device);
        }
    }
}

fn few_and_more(rng: &mut Rng) -> [usize; 2] {
    [rng.usize(2..=4), rng.usize(5..=9)]
}

#[test]
fn every_algorithm_gives_the_reference_result_over_random_layouts() {
    run_every_algorithm(announced_rng(0), Device::None, few_and_more);
}

#[test]
fn the_default_algorithms_give_the_reference_result_over_random_layouts() {
    run_the_defaults(announced_rng(1), Device::None);
}

#[test]
fn on_the_double_of_a_device_every_algorithm_gives_the_reference_result() {
    run_every_algorithm(announced_rng(2), Device::Double, few_and_more);
}

#[test]
fn on_the_double_of_a_device_the_default_algorithms_give_the_reference_result() {
    run_the_defaults(announced_rng(3), Device::Double);
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a CUDA driver: .ci/gpu runs it"]
fn through_cuda_every_algorithm_gives_the_reference_result() {
    run_every_algorithm(announced_rng(4), Device::Cuda, |_| [2, 4]);
}
