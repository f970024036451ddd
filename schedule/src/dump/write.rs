//! Writes schedule files. What a [`Builder`](crate::Builder) wrote reads back equal.

use super::format::{self, File, Rank};
use crate::file::{options, pretty};
use crate::{Notation, Operands, Schedule, Stage, Step};

/// File, `schedules`, rank, `rounds` and round: a step then takes one line.
const LEVELS_ABOVE_A_STEP: usize = 5;

/// Schedules that cannot share a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a file holds one or more schedules with the same collective, ranks, root, nodes, stage and cut"
)]
pub struct NotOneCall;

/// Some ranks' schedules of one call as RON, for [`read_ron`](super::read_ron).
pub fn ron(
    algorithm: &str,
    needs_commutative: bool,
    schedules: &[Schedule],
) -> Result<String, NotOneCall> {
    ron_for(algorithm, Operands::given(needs_commutative, false), schedules)
}

/// Like [`ron()`], for an algorithm that may also be for exact operators only.
pub fn ron_for(
    algorithm: &str,
    operands: Operands,
    schedules: &[Schedule],
) -> Result<String, NotOneCall> {
    let call = |Schedule { shape, buffers, .. }: &Schedule| {
        (shape.collective, shape.ranks, shape.boundary, shape.root, shape.stage, buffers.cut)
    };
    let first @ (collective, ranks, boundary, root, stage, cut) =
        schedules.first().map(call).ok_or(NotOneCall)?;
    let nodes = &schedules[0].shape.nodes;
    if schedules.iter().any(|schedule| call(schedule) != first || schedule.shape.nodes != *nodes) {
        return Err(NotOneCall);
    }
    let exact_only = operands == Operands::Exact;
    let is_beyond_version_1 =
        |it: &Schedule| !it.fences.is_empty() || it.shape.chunks(cut) > 1 || boundary != 0;
    let file = File {
        version: 1 + u64::from(exact_only || schedules.iter().any(is_beyond_version_1)),
        collective: collective.name().to_owned().into(),
        algorithm: algorithm.to_owned().into(),
        ranks: ranks.into(),
        boundary: (boundary != 0).then(|| boundary.into()),
        root: (collective.has_root() || root != 0).then(|| root.into()),
        nodes: nodes.as_ref().map(|nodes| nodes.by_rank().to_vec().into()),
        stage: (stage != Stage::Only).then(|| stage.into()),
        needs_commutative: operands == Operands::AnyOrder,
        exact_only,
        cut: (cut != 1).then(|| cut.into()),
        schedules: schedules.iter().map(rank).collect(),
    };
    let text = options().to_string_pretty(&file, pretty(LEVELS_ABOVE_A_STEP));
    Ok(text.expect("RON can hold every type of the format") + "\n")
}

fn rank(Schedule { shape, buffers, rounds, fences }: &Schedule) -> Rank {
    let notation = Notation::of(shape, buffers);
    let round = |(round, steps): (usize, &Vec<Step>)| {
        let fence = fences.get(&round).map(|window| match window.get() {
            1 => format::Step::Fence,
            window => format::Step::SlidingFence { window: window.into() },
        });
        fence.into_iter().chain(steps.iter().map(|it| step(it, notation))).collect()
    };
    let neighbors = shape.neighbors.as_deref().map(|edges| format::Neighbors {
        sources: edges.sources.clone(),
        destinations: edges.destinations.clone(),
        cartesian: edges.cartesian,
    });
    Rank {
        rank: shape.rank.into(),
        neighbors: neighbors.map(Into::into),
        lists: buffers.lists.iter().map(|list| list.clone().into()).collect(),
        scratch: buffers.scratch.iter().map(|&model| notation.region(model).into()).collect(),
        rounds: rounds.iter().enumerate().map(round).collect(),
    }
}

fn step(step: &Step, notation: Notation) -> format::Step {
    let region = |region: &_| notation.region(*region).into();
    match step {
        Step::Send { peer, from } => format::Step::Send { peer: *peer, from: region(from) },
        Step::Recv { peer, to } => format::Step::Recv { peer: *peer, to: region(to) },
        Step::Reduce { to, left, right } => {
            format::Step::Reduce { to: region(to), left: region(left), right: region(right) }
        }
        Step::Copy { to, from } => format::Step::Copy { to: region(to), from: region(from) },
    }
}
