//! Marks the steps that merge, numbers the messages, and flattens all into the arrays of a [`Plan`].

use std::ops::Range;

use petgraph::Direction::{self, Incoming, Outgoing};
use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;
use rustc_hash::FxHashMap;

use super::dependencies::{self, Graph};
use super::draft::{Draft, Entry};
use super::{Flaw, fences, fold, fuse, multicast};
use crate::{Edge, Plan, PlanStep, Step};

pub(super) fn lower(draft: Draft) -> Result<Plan, Flaw> {
    let graph = &mut dependencies::derive(&draft)?;
    let folded = fold::chains(&draft, graph);
    let mut fused = fuse::pairs(&draft, graph, &folded);
    fences::order_messages(&draft, graph, &folded, &mut fused)?;
    // Last, so that sends behind different fences share no write.
    let shared = multicast::writes(&draft, graph);
    let Draft { shape, placement, buffers, entries, .. } = draft;
    let mut steps = Vec::with_capacity(entries.len());
    let mut edges = Vec::with_capacity(2 * graph.edge_count());
    let (mut sent, mut received) = (FxHashMap::default(), FxHashMap::default());
    for (index, (Entry { round, step }, fused_with)) in entries.into_iter().zip(fused).enumerate() {
        let ordinal = match step {
            Step::Send { peer, .. } => next_ordinal(&mut sent, peer),
            Step::Recv { peer, .. } => next_ordinal(&mut received, peer),
            Step::Reduce { .. } | Step::Copy { .. } => 0,
        };
        let predecessors = append_edges(&mut edges, graph, index, Incoming);
        let successors = append_edges(&mut edges, graph, index, Outgoing);
        let (shares_write_with, folded) = (shared[index], folded[index]);
        steps.push(PlanStep {
            step,
            round,
            ordinal,
            fused_with,
            shares_write_with,
            folded,
            predecessors,
            successors,
        });
    }
    Ok(Plan { shape, placement, buffers, steps, edges })
}

fn next_ordinal(counts: &mut FxHashMap<usize, u32>, peer: usize) -> u32 {
    let count = counts.entry(peer).or_default();
    *count += 1;
    *count - 1
}

/// Appends the edges on one side of `step`, in written order, and returns where they are.
fn append_edges(edges: &mut Vec<Edge>, graph: &Graph, step: usize, side: Direction) -> Range<u32> {
    let start = edges.len();
    edges.extend(graph.edges_directed(NodeIndex::new(step), side).map(|edge| {
        let other = if side == Incoming { edge.source() } else { edge.target() };
        Edge { step: other.index() as u32, wait: *edge.weight() }
    }));
    edges[start..].sort_unstable_by_key(|edge| edge.step);
    start as u32..edges.len() as u32
}
