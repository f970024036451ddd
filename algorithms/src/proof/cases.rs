//! The calls on which an algorithm is proved: every root, or a sample of topologies or of nodes.
//!
//! Topologies are too many to try them all. The sample has each thing that makes matching hard:
//! missing neighbours, repeated edges, edges from a rank to itself, and ranks with no edges.

use std::fmt;
use std::sync::Arc;

use rondel_schedule::{Collective, Grid, Neighbors, Nodes, Shape, Stage};

use crate::Choice;

/// Random graphs for each number of ranks.
const GRAPHS: u64 = 4;

/// Random layouts of nodes for each number of ranks.
const LAYOUTS: usize = 8;

/// What tells apart the calls of one collective on one number of ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Case {
    /// The collective has neither a root nor a topology.
    Only,
    Root(usize),
    Grid(Grid),
    Graph {
        seed: u64,
    },
    /// One plan of a call that spans nodes.
    Nodes {
        nodes: Arc<Nodes>,
        root: Option<usize>,
        stage: Stage,
    },
}

impl Case {
    pub(super) fn all(choice: Choice, ranks: usize) -> Vec<Self> {
        let collective = choice.algorithm().collective;
        if choice.algorithm().is_two_level() {
            return Self::on_nodes(choice, ranks);
        }
        let mut cases: Vec<_> = if collective.has_neighbors() {
            let graphs = (0..GRAPHS).map(|seed| Self::Graph { seed });
            grids(ranks).into_iter().map(Self::Grid).chain(graphs).collect()
        } else if collective.has_root() {
            (0..ranks).filter(|&root| choice.serves_root(ranks, root)).map(Self::Root).collect()
        } else {
            vec![Self::Only]
        };
        // A user's function may look at the nodes without saying so.
        if choice.is_written_by_user() && !collective.has_neighbors() {
            cases.extend(Self::on_nodes(choice, ranks));
        }
        cases
    }

    /// One node, a node for each rank, and random layouts, each with a random root.
    fn on_nodes(choice: Choice, ranks: usize) -> Vec<Self> {
        let mut random = fastrand::Rng::with_seed(ranks as u64);
        let mut layouts = vec![None, Nodes::of(0..ranks)];
        layouts.extend((0..LAYOUTS).map(|index| layout(ranks, index % 2 == 1, &mut random)));
        let mut cases = Vec::new();
        for nodes in layouts.into_iter().filter(|nodes| choice.serves_nodes(nodes.as_deref())) {
            let root = choice.algorithm().collective.has_root().then(|| random.usize(..ranks));
            cases.extend(choice.stages(nodes.as_deref()).iter().map(
                |&stage| match nodes.clone() {
                    Some(nodes) => Self::Nodes { nodes, root, stage },
                    None => root.map_or(Self::Only, Self::Root),
                },
            ));
        }
        cases
    }

    /// The call as each rank sees it.
    pub(super) fn shapes(&self, collective: Collective, ranks: usize) -> Vec<Shape> {
        let plain = (0..ranks).map(|rank| Shape::new(collective, ranks, rank));
        let topology = match self {
            Self::Only => return plain.collect(),
            &Self::Root(root) => return plain.map(|shape| Shape { root, ..shape }).collect(),
            &Self::Nodes { ref nodes, root, stage } => {
                let root = root.unwrap_or(0);
                let placed = |shape| Shape { root, stage, nodes: Some(nodes.clone()), ..shape };
                return plain.map(placed).collect();
            }
            Self::Grid(grid) => (0..ranks).map(|rank| grid.neighbors(rank)).collect(),
            &Self::Graph { seed } => graph(ranks, seed),
        };
        let with_edges = |(shape, edges)| Shape { neighbors: Some(Arc::new(edges)), ..shape };
        plain.zip(topology).map(with_edges).collect()
    }
}

/// The start of a message about this call.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Only => Ok(()),
            Self::Root(root) => write!(f, "with root {root}: "),
            Self::Grid(grid) => {
                write!(f, "on the grid {:?}, periodic {:?}: ", grid.dims(), grid.periodic())
            }
            Self::Graph { seed } => write!(f, "on the random graph of seed {seed}: "),
            Self::Nodes { nodes, root, stage } => {
                let root = root.map_or(String::new(), |root| format!(" with root {root}"));
                let stage = if *stage == Stage::Sizes { ", passing the sizes" } else { "" };
                write!(f, "on nodes {nodes}{root}{stage}: ")
            }
        }
    }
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
