//! Small right algorithms: at least one for each collective.

use std::num::NonZeroUsize;
use std::sync::Arc;

use rondel_schedule::Collective::{self, *};
use rondel_schedule::{Builder, Neighbors, Operands, Schedule, Shape, SharedSize, doublings};

pub struct Sample {
    pub schedules: Vec<Schedule>,
    pub operands: Operands,
}

/// Every sample of `collective`, on each topology where it has one. Each comes plain, and then with a
/// fence before every round and with its blocks cut.
pub fn samples(collective: Collective, ranks: usize, root: usize) -> Vec<Sample> {
    type Algorithm = fn(&mut Builder);
    type Topology = Option<fn(usize, usize) -> Neighbors>;
    let (in_order, any_order) = (Operands::InRankOrder, Operands::AnyOrder);
    let algorithms: &[(Algorithm, Operands)] = match collective {
        Barrier => &[(dissemination, in_order)],
        Bcast => &[(binomial_bcast, in_order)],
        Reduce => &[(linear_reduce, in_order)],
        Allreduce => &[(flat_allreduce, in_order), (ring_allreduce, any_order)],
        Scan => &[(doubling_scan, in_order)],
        Exscan => &[(chain_exscan, in_order)],
        Gather | Gatherv => &[(linear_gather, in_order)],
        Scatter | Scatterv => &[(linear_scatter, in_order)],
        Allgather | Allgatherv => &[
            (ring_allgather, in_order),
            (bruck_allgather, in_order),
            (chunked_allgather, in_order),
        ],
        Alltoall | Alltoallv | Alltoallw => &[(linear_alltoall, in_order)],
        ReduceScatter | ReduceScatterBlock => {
            &[(linear_reduce_scatter, in_order), (chunked_reduce_scatter, in_order)]
        }
        _ => &[(linear_neighbors, in_order)],
    };
    let topologies: &[Topology] =
        if collective.has_neighbors() { &[Some(line), Some(circle), Some(graph)] } else { &[None] };
    let mut samples = Vec::new();
    for &(algorithm, operands) in algorithms {
        for (topology, is_plain) in topologies.iter().flat_map(|it| [(it, true), (it, false)]) {
            let schedules = (0..ranks).map(|rank| {
                let neighbors = topology.map(|topology| Arc::new(topology(rank, ranks)));
                let root = if collective.has_root() { root } else { 0 };
                let shape = Shape { root, neighbors, ..Shape::new(collective, ranks, rank) };
                let mut schedule = Builder::build(shape, |s| {
                    if !is_plain && collective.shared_size() != SharedSize::Vector {
                        s.cut(2);
                    }
                    algorithm(s);
                });
                let fences = (0..schedule.rounds.len())
                    .map(|it| (it, NonZeroUsize::MIN.saturating_add(it / 2 % 2)));
                schedule.fences.extend(fences.filter(|_| !is_plain));
                schedule
            });
            samples.push(Sample { schedules: schedules.collect(), operands });
        }
    }
    samples
}

fn grid(below: Option<usize>, above: Option<usize>) -> Neighbors {
    Neighbors::in_grid(vec![below, above])
}

fn line(rank: usize, ranks: usize) -> Neighbors {
    grid(rank.checked_sub(1), Some(rank + 1).filter(|&above| above < ranks))
}

/// On one or two ranks, both neighbours are the same rank.
fn circle(rank: usize, ranks: usize) -> Neighbors {
    grid(Some((rank + ranks - 1) % ranks), Some((rank + 1) % ranks))
}

/// A loop and a double edge.
fn graph(rank: usize, ranks: usize) -> Neighbors {
    let (behind, ahead) = (Some((rank + ranks - 1) % ranks), Some((rank + 1) % ranks));
    Neighbors::in_graph(vec![behind, behind, Some(rank)], vec![ahead, Some(rank), ahead])
}

pub fn dissemination(s: &mut Builder) {
    for distance in doublings(s.ranks()) {
        s.round();
        s.send(s.rank_ahead(distance), s.nothing());
        s.recv(s.rank_behind(distance), s.nothing());
    }
}

pub fn binomial_bcast(s: &mut Builder) {
    let place = s.rank_behind(s.root());
    for distance in doublings(s.ranks()) {
        s.round();
        if place < distance && place + distance < s.ranks() {
            s.send(s.rank_ahead(distance), s.output());
        } else if (distance..2 * distance).contains(&place) {
            s.recv(s.rank_behind(distance), s.output());
        }
    }
}

/// Receives an output's worth from every rank, this one too, and combines them in rank order.
fn fold_arrivals(s: &mut Builder) {
    let mut total = None;
    for peer in 0..s.ranks() {
        let part = s.scratch_like(s.output());
        s.recv(peer, part);
        total = Some(total.map_or(part, |total| s.reduce(part, total, part)));
    }
    s.round();
    s.copy(s.output(), total.unwrap());
}

fn linear_reduce(s: &mut Builder) {
    s.cut(2);
    s.send(s.root(), s.input());
    if s.rank() == s.root() {
        fold_arrivals(s);
    }
}

fn flat_allreduce(s: &mut Builder) {
    for peer in 0..s.ranks() {
        s.send(peer, s.input());
    }
    fold_arrivals(s);
}

fn linear_reduce_scatter(s: &mut Builder) {
    for peer in 0..s.ranks() {
        s.send(peer, s.input().block(peer));
    }
    fold_arrivals(s);
}

pub fn ring_allreduce(s: &mut Builder) {
    s.cut(s.ranks());
    s.copy(s.output(), s.input());
    for lap in 1..s.ranks() {
        s.round();
        let total = s.output().block(s.rank_behind(lap + 1));
        let part = s.scratch_like(total);
        s.send(s.rank_ahead(1), s.output().block(s.rank_behind(lap)));
        s.recv(s.rank_behind(1), part);
        s.reduce(total, part, total);
    }
    pass_round_the_ring(s);
}

pub fn ring_allgather(s: &mut Builder) {
    s.copy(s.output().block(s.rank()), s.input());
    pass_round_the_ring(s);
}

fn pass_round_the_ring(s: &mut Builder) {
    for lap in 1..s.ranks() {
        s.round();
        s.send(s.rank_ahead(1), s.output().block(s.rank_behind(lap - 1)));
        s.recv(s.rank_behind(1), s.output().block(s.rank_behind(lap)));
    }
}

/// Sends lists and receives wrapping regions, so both ways to name blocks must agree.
fn bruck_allgather(s: &mut Builder) {
    s.copy(s.output().block(s.rank()), s.input());
    for distance in doublings(s.ranks()) {
        s.round();
        let len = distance.min(s.ranks() - distance);
        let blocks: Vec<_> = (0..len).map(|ahead| s.rank_ahead(ahead)).collect();
        let held = s.pick(s.output(), blocks);
        s.send(s.rank_behind(distance), held);
        s.recv(s.rank_ahead(distance), s.output().wrapping(s.rank_ahead(distance), len));
    }
}

/// A ring, whose two laps take chunks that no range holds.
fn chunked_allgather(s: &mut Builder) {
    s.cut(3);
    for chunks in [&[2, 0][..], &[1]] {
        let part = |s: &mut Builder, block| {
            let flat = s.flatten(block);
            s.pick(flat, chunks.iter().copied())
        };
        let mut held = part(s, s.input());
        let own = part(s, s.output().block(s.rank()));
        s.copy(own, held);
        for lap in 1..s.ranks() {
            s.round();
            s.send(s.rank_ahead(1), held);
            held = part(s, s.output().block(s.rank_behind(lap)));
            s.recv(s.rank_behind(1), held);
        }
    }
}

/// A round for each chunk, whose scratch must not serve a chunk of another size.
pub fn chunked_reduce_scatter(s: &mut Builder) {
    s.cut(4);
    for chunk in 0..4 {
        s.sliding_fence(2);
        (0..s.ranks()).for_each(|peer| s.send(peer, s.input().block(peer).chunk(chunk)));
        let (output, mut total) = (s.output().chunk(chunk), None);
        for peer in 0..s.ranks() {
            let part = s.scratch_like(output);
            s.recv(peer, part);
            total = Some(total.map_or(part, |total| s.reduce(part, total, part)));
        }
        s.copy(output, total.unwrap());
    }
}

pub fn doubling_scan(s: &mut Builder) {
    let mut prefix = s.input();
    for distance in doublings(s.ranks()) {
        s.round();
        if let Some(above) = s.rank_above(distance) {
            s.send(above, prefix);
        }
        if let Some(below) = s.rank_below(distance) {
            let earlier = s.scratch_like(prefix);
            s.recv(below, earlier);
            prefix = s.reduce(s.output(), earlier, prefix);
        }
    }
    s.copy(s.output(), prefix);
}

fn chain_exscan(s: &mut Builder) {
    let mut prefix = s.input();
    if let Some(below) = s.rank_below(1) {
        let (earlier, total) = (s.scratch_like(prefix), s.scratch_like(prefix));
        s.recv(below, earlier);
        prefix = s.reduce(total, earlier, prefix);
        s.copy(s.output(), earlier);
    }
    s.round();
    if let Some(above) = s.rank_above(1) {
        s.send(above, prefix);
    }
}

pub fn linear_gather(s: &mut Builder) {
    s.send(s.root(), s.input());
    if s.rank() == s.root() {
        for peer in 0..s.ranks() {
            s.recv(peer, s.output().block(peer));
        }
    }
}

fn linear_scatter(s: &mut Builder) {
    if s.rank() == s.root() {
        for peer in 0..s.ranks() {
            s.send(peer, s.input().block(peer));
        }
    }
    s.recv(s.root(), s.output());
}

fn linear_alltoall(s: &mut Builder) {
    for peer in 0..s.ranks() {
        s.send(peer, s.input().block(peer));
    }
    for peer in 0..s.ranks() {
        s.recv(peer, s.output().block(peer));
    }
}

fn linear_neighbors(s: &mut Builder) {
    let edges = s.neighbors().unwrap().clone();
    for place in 0..edges.destinations.len() {
        let place = place ^ usize::from(edges.cartesian);
        if let Some(peer) = edges.destinations[place] {
            s.send(peer, s.input().block(place % s.input().len()));
        }
    }
    for (block, source) in edges.sources.into_iter().enumerate() {
        if let Some(peer) = source {
            s.recv(peer, s.output().block(block));
        }
    }
}
