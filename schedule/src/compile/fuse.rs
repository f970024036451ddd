//! Finds the recvs whose data a reduce may take as it arrives, so that it is never stored.

use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use super::dependencies::Graph;
use super::draft::Draft;
use crate::{Buffer, Folded, Step, Wait};

/// For each step, the reduce that it is fused with. A reduce of two received operands is fused
/// with the later recv only, since one of them has to be stored, unless it begins a fold.
pub(super) fn pairs(draft: &Draft, graph: &Graph, folded: &[Option<Folded>]) -> Vec<Option<u32>> {
    let mut taken = vec![false; draft.entries.len()];
    let mut fused_with = vec![None; draft.entries.len()];
    for recv in (0..draft.entries.len()).rev() {
        if let Some(reduce) = sole_consumer(draft, graph, recv).filter(|&reduce| !taken[reduce]) {
            taken[reduce] = folded[reduce].is_none();
            fused_with[recv] = Some(reduce as u32);
        }
    }
    fused_with
}

/// If step `recv` is a recv, the reduce that is the only one to ever see what it received.
///
/// Any other reader of the data is a successor of the recv, and so is any step that overwrites some
/// of it before the reduce. Steps that overwrite it afterwards wait only for the reduce.
pub(super) fn sole_consumer(draft: &Draft, graph: &Graph, recv: usize) -> Option<usize> {
    let Step::Recv { to: received, .. } = draft.entries[recv].step else { return None };
    let mut successors = graph.edges(NodeIndex::new(recv));
    let (Some(edge), None) = (successors.next(), successors.next()) else { return None };
    let reduce = edge.target().index();
    let Step::Reduce { to, left, right } = draft.entries[reduce].step else { return None };
    let is_one_operand = (left == received) != (right == received);
    let is_temporary = to == received || matches!(received.buffer, Buffer::Scratch(_));
    (*edge.weight() == Wait::Stream && is_one_operand && is_temporary).then_some(reduce)
}
