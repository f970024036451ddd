//! Finds the sends of the same bytes to several ranks of this node, which need only one write.
//!
//! They stay separate steps, so that a slow reader holds up no other.

use petgraph::Direction::Incoming;
use petgraph::graph::NodeIndex;
use rustc_hash::FxHashMap;

use super::dependencies::Graph;
use super::draft::Draft;
use crate::Step;

/// For each such send, the first of those that it shares its write with.
pub(super) fn writes(draft: &Draft, graph: &Graph) -> Vec<Option<u32>> {
    let (mut firsts, mut shared) = (FxHashMap::default(), vec![None; draft.entries.len()]);
    for (index, entry) in draft.entries.iter().enumerate() {
        let Step::Send { peer, from } = entry.step else { continue };
        if from.is_empty() || !draft.shape.is_near(peer) {
            continue;
        }
        // The last step to write any of the region is among them, so these have the same bytes.
        let mut awaited = Vec::from_iter(graph.neighbors_directed(NodeIndex::new(index), Incoming));
        awaited.sort_unstable();
        let first = *firsts.entry((from, awaited)).or_insert(index);
        if first != index {
            (shared[first], shared[index]) = (Some(first as u32), Some(first as u32));
        }
    }
    shared
}
