//! The calls on which an algorithm is proved: every root, or a sample of topologies or of nodes.
//!
//! Topologies are too many to try them all. The sample has each thing that makes matching hard:
//! missing neighbours, repeated edges, edges from a rank to itself, and ranks with no edges.

use std::sync::Arc;

use rondel_schedule::{Grid, Groups, Neighbors, Nodes, Shape, Stage};

use crate::Choice;

/// Random graphs for each number of ranks.
const GRAPHS: u64 = 4;

/// Random layouts of nodes for each number of ranks.
const LAYOUTS: usize = 8;

/// Up to this many ranks, an inter-communicator is proved with every boundary and every root.
const FEW_RANKS: usize = 20;

/// One call of all ranks.
pub(super) struct Case {
    /// The start of a message about it.
    pub name: String,
    /// As some rank sees it, but for its edges.
    pub call: Shape,
    /// Each rank's edges, in a neighbor collective.
    topology: Vec<Neighbors>,
}

impl Case {
    /// A call without a topology.
    pub fn of(call: Shape) -> Self {
        let nodes = call.nodes.as_ref().map(|nodes| format!("on nodes {nodes}"));
        let root = call.collective.has_root().then(|| format!("with root {}", call.root));
        let groups = call.groups.as_ref().map(|groups| format!("in {groups:?}"));
        let sides = (call.boundary != 0).then(|| format!("divided at rank {}", call.boundary));
        let name = Vec::from_iter([sides, nodes, groups, root].into_iter().flatten()).join(" ");
        let stage = if call.stage == Stage::Sizes { ", passing the sizes" } else { "" };
        let name = if name.is_empty() { name } else { format!("{name}{stage}: ") };
        Self { name, call, topology: Vec::new() }
    }

    /// The call as each rank sees it.
    pub fn shapes(&self) -> impl Iterator<Item = Shape> {
        (0..self.call.ranks).map(|rank| {
            let neighbors = self.topology.get(rank).cloned().map(Arc::new);
            Shape { rank, neighbors, ..self.call.clone() }
        })
    }
}

pub(super) fn all(
    choice: Choice,
    ranks: usize,
    roots: impl IntoIterator<Item = usize>,
) -> Vec<Case> {
    let plain = Shape::new(choice.collective(), ranks, 0);
    if plain.collective.has_neighbors() {
        return on_topologies(&plain);
    }
    if choice.is_inter() {
        return between_groups(choice, ranks);
    }
    if choice.algorithm().is_two_level {
        return on_nodes(choice, ranks);
    }
    let is_root = |&root: &usize| root == 0 || plain.collective.has_root();
    let roots = roots.into_iter().filter(is_root).filter(|&root| choice.serves_root(ranks, root));
    let mut cases: Vec<_> = roots.map(|root| Case::of(Shape { root, ..plain.clone() })).collect();
    // A user's function may look at the nodes without saying so.
    if choice.is_written_by_user() || choice.algorithm().follows_groups {
        cases.extend(on_nodes(choice, ranks));
    }
    cases
}

/// Pairs of groups with their roots on one node, and the sample of nodes, each with a random boundary.
fn between_groups(choice: Choice, ranks: usize) -> Vec<Case> {
    let (plain, mut cases) = (Shape::new(choice.collective(), ranks, 0), Vec::new());
    let is_tried = |rank: &usize, sample: [usize; 4]| ranks <= FEW_RANKS || sample.contains(rank);
    for boundary in (1..ranks).filter(|it| is_tried(it, [1, ranks / 3, ranks / 2, ranks - 2])) {
        let roots = 0..if plain.collective.has_root() { ranks } else { 1 };
        let roots = roots.filter(|it| is_tried(it, [0, boundary - 1, boundary, ranks - 1]));
        cases.extend(roots.map(|root| Case::of(Shape { boundary, root, ..plain.clone() })));
    }
    if choice.algorithm().is_two_level {
        let mut random = fastrand::Rng::with_seed(ranks as u64);
        let divided = |it: Case| Case::of(Shape { boundary: random.usize(1..ranks), ..it.call });
        cases.extend(on_nodes(choice, ranks).into_iter().map(divided));
    }
    cases
}

fn on_topologies(call: &Shape) -> Vec<Case> {
    let grids = grids(call.ranks).into_iter().map(|grid| {
        let name = format!("on the grid {:?}, periodic {:?}: ", grid.dims(), grid.periodic());
        (name, (0..call.ranks).map(|rank| grid.neighbors(rank)).collect())
    });
    let graph = |seed| (format!("on the random graph of seed {seed}: "), graph(call.ranks, seed));
    let topologies = grids.chain((0..GRAPHS).map(graph));
    topologies.map(|(name, topology)| Case { name, call: call.clone(), topology }).collect()
}

/// One node, a node for each rank, and random layouts, each with a random root and random groups.
fn on_nodes(choice: Choice, ranks: usize) -> Vec<Case> {
    let mut random = fastrand::Rng::with_seed(ranks as u64);
    let mut layouts = vec![None, Nodes::of(0..ranks)];
    layouts.extend((0..LAYOUTS).map(|index| layout(ranks, index % 2 == 1, &mut random)));
    let mut cases = Vec::new();
    for nodes in layouts.into_iter().filter(|nodes| choice.serves_nodes(nodes.as_deref())) {
        let root = if choice.collective().has_root() { random.usize(..ranks) } else { 0 };
        let groups = choice.algorithm().follows_groups.then(|| groups(ranks, &nodes, &mut random));
        let call = Shape {
            root,
            nodes,
            groups: groups.flatten(),
            ..Shape::new(choice.collective(), ranks, 0)
        };
        let stages = choice.stages(call.nodes.as_deref()).iter();
        cases.extend(stages.map(|&stage| Case::of(Shape { stage, ..call.clone() })));
    }
    cases
}

/// Nodes of uneven sizes, more often few than many.
fn layout(ranks: usize, is_shuffled: bool, random: &mut fastrand::Rng) -> Option<Arc<Nodes>> {
    let most = random.usize(2..=ranks.max(2));
    let nodes = random.usize(2..=most);
    let mut labels: Vec<_> = (0..ranks).map(|_| random.usize(..nodes)).collect();
    if !is_shuffled {
        labels.sort_unstable();
    }
    Nodes::of(labels)
}

/// None, or up to two levels of uneven groups, of consecutive ranks or not.
fn groups(
    ranks: usize,
    nodes: &Option<Arc<Nodes>>,
    random: &mut fastrand::Rng,
) -> Option<Arc<Groups>> {
    let most = [random.usize(1..=3), random.usize(1..=4)];
    let mut labels: Vec<_> = (0..ranks).map(|_| most.map(|it| random.usize(..it))).collect();
    if random.bool() {
        labels.sort_unstable();
    }
    Groups::of(nodes.as_deref(), labels)
}

/// Lines, planes and boxes, with all, none or every other of their dimensions periodic.
fn grids(ranks: usize) -> Vec<Grid> {
    let mut boxes = vec![vec![ranks], vec![1, ranks], Grid::balanced(ranks, 3)];
    if ranks.is_multiple_of(2) {
        boxes.push(vec![2, ranks / 2]);
    }
    let flags = [[true; 3], [false; 3], [true, false, true]];
    let variants =
        |dims: &Vec<usize>| flags.map(|periodic| Grid::new(dims, &periodic[..dims.len()]));
    boxes.iter().flat_map(variants).flatten().collect()
}

/// A directed multigraph in which about a quarter of the ranks have no edges.
fn graph(ranks: usize, seed: u64) -> Vec<Neighbors> {
    let mut random = fastrand::Rng::with_seed(seed << 32 | ranks as u64);
    let connected: Vec<_> = (0..ranks).filter(|_| random.u8(..4) > 0).collect();
    let mut topology = vec![Neighbors::default(); ranks];
    for _ in 0..2 * connected.len() {
        let [from, to] = [(); 2].map(|()| connected[random.usize(..connected.len())]);
        for _ in 0..random.u8(1..=2) {
            topology[from].destinations.push(Some(to));
            topology[to].sources.push(Some(from));
        }
    }
    for edges in &mut topology {
        random.shuffle(&mut edges.sources);
        random.shuffle(&mut edges.destinations);
    }
    topology
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_graphs_have_loops_repeated_edges_and_isolated_ranks() {
        let graphs: Vec<_> = (0..GRAPHS).map(|seed| graph(8, seed)).collect();
        let some_rank = |has: fn(usize, &Neighbors) -> bool| {
            graphs.iter().flat_map(|graph| graph.iter().enumerate()).any(|(r, edges)| has(r, edges))
        };
        assert!(some_rank(|rank, edges| edges.sources.contains(&Some(rank))));
        assert!(some_rank(|_, edges| edges.sources.windows(2).any(|pair| pair[0] == pair[1])));
        assert!(some_rank(|_, edges| *edges == Neighbors::default()));
    }
}
