//! Finds the chains of reduces that can be one pass over many inputs: a fold.
//!
//! In a chain, each reduce takes the result of the one before as an operand. A fold does them all when
//! the last would be done, so whatever waits for any of them must be able to wait for the last. That
//! holds for the steps of later rounds.

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use super::dependencies::Graph;
use super::draft::Draft;
use crate::{Buffer, Folded, Region, Step, Wait};

/// For each reduce of a fold but its last, how it goes on. It adds the edges from each last one.
pub(super) fn chains(draft: &Draft, graph: &mut Graph) -> Vec<Option<Folded>> {
    let steps = draft.entries.len();
    // For each reduce that is in a chain, the first of that chain.
    let (mut folded, mut chain_of) = (vec![None; steps], vec![None; steps]);
    for first in 0..steps {
        if chain_of[first].is_some() || !matches!(draft.entries[first].step, Step::Reduce { .. }) {
            continue;
        }
        let (mut chain, mut next) = (Vec::new(), Some(first));
        while let Some(reduce) = next {
            chain.push(reduce);
            chain_of[reduce] = Some(first);
            next = follower(draft, graph, &chain_of, reduce);
        }
        let last = chain[chain.len() - 1];
        let outside = |graph: &Graph, reduce: usize| {
            let edges = graph.edges(NodeIndex::new(reduce)).map(|it| (it.target(), *it.weight()));
            Vec::from_iter(edges.filter(|it| chain_of[it.0.index()] != Some(first)))
        };
        let can_wait = |reduce: &usize| {
            outside(graph, *reduce).iter().all(|it| can_wait_for(draft, graph, it.0, last))
        };
        if last == first
            || !chain[..chain.len() - 1].iter().all(can_wait)
            || chain.iter().any(|&reduce| has_far_operand(draft, graph, reduce))
        {
            continue;
        }
        for pair in chain.windows(2) {
            let (waiting, to) = (outside(graph, pair[0]), result(draft, pair[0]));
            let is_temporary =
                to == result(draft, pair[1]) || matches!(to.buffer, Buffer::Scratch(_));
            let is_stored = !is_temporary || !waiting.is_empty();
            folded[pair[0]] = Some(Folded { into: pair[1] as u32, is_stored });
            waiting.into_iter().for_each(|(step, wait)| make_wait(graph, last, step, wait));
        }
    }
    folded
}

fn result(draft: &Draft, reduce: usize) -> Region {
    draft.entries[reduce].step.writes().expect("a reduce has a result")
}

/// The reduce of the same round that goes on from `reduce`, and takes nothing else from its chain.
fn follower(
    draft: &Draft,
    graph: &Graph,
    chain_of: &[Option<usize>],
    reduce: usize,
) -> Option<usize> {
    let (to, round) = (result(draft, reduce), draft.entries[reduce].round);
    let follows = |&next: &usize| {
        let Step::Reduce { left, right, .. } = draft.entries[next].step else { return false };
        let input = if left == to { right } else { left };
        let edges = graph.edges_directed(NodeIndex::new(next), Incoming);
        let mut inside = edges.filter(|it| chain_of[it.source().index()] == chain_of[reduce]);
        (left == to) != (right == to)
            && draft.entries[next].round == round
            && chain_of[next].is_none()
            && inside.all(|it| {
                *it.weight() == Wait::Stream && result(draft, it.source().index()) != input
            })
    };
    graph
        .neighbors_directed(NodeIndex::new(reduce), Outgoing)
        .map(NodeIndex::index)
        .filter(follows)
        .min()
}

/// Within its round, a step may be what another rank needs to send an operand of the fold. A copy that
/// nothing waits for is not.
fn can_wait_for(draft: &Draft, graph: &Graph, step: NodeIndex, last: usize) -> bool {
    let entry = &draft.entries[step.index()];
    let is_final_copy =
        matches!(entry.step, Step::Copy { .. }) && graph.edges(step).next().is_none();
    entry.round > draft.entries[last].round || (step.index() > last && is_final_copy)
}

/// What comes through a network cannot wait where it has arrived, and is best reduced at once.
fn has_far_operand(draft: &Draft, graph: &Graph, reduce: usize) -> bool {
    graph.neighbors_directed(NodeIndex::new(reduce), Incoming).any(|earlier| {
        matches!(draft.entries[earlier.index()].step, Step::Recv { peer, .. } if !draft.shape.is_near(peer))
    })
}

fn make_wait(graph: &mut Graph, earlier: usize, later: NodeIndex, wait: Wait) {
    let earlier = NodeIndex::new(earlier);
    // A step has few predecessors, and the last of a fold may have many successors.
    let known = graph.edges_directed(later, Incoming).find(|it| it.source() == earlier);
    match known.map(|it| it.id()) {
        Some(edge) if wait == Wait::Whole => graph[edge] = wait,
        Some(_) => {}
        None => _ = graph.add_edge(earlier, later, wait),
    }
}
