//! Keeps the order that an author has asked for with [fences](crate::Fences).
//!
//! Each send and recv waits for a **gate**: a few steps that finish only after all the messages that
//! the fences before it wait for. Where those are many, the gate is a join (a copy of no blocks).
//! Every edge runs from an earlier round to a later one, so it adds no deadlock to a right schedule.

use std::collections::VecDeque;
use std::ops::Range;

use petgraph::Direction::Incoming;
use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;
use rustc_hash::FxHashMap;

use super::Flaw;
use super::dependencies::Graph;
use super::draft::{Draft, Entry};
use crate::{Buffer, Folded, Step, Wait};

/// The most messages that others wait for directly.
const MAX_DIRECT: usize = 4;

/// The steps of each round that has any, and the narrowest fence since the one before.
fn rounds(draft: &Draft) -> impl Iterator<Item = (Range<usize>, Option<usize>)> {
    let (mut fences, mut end) = (draft.fences.iter().peekable(), 0);
    draft.entries.chunk_by(|a, b| a.round == b.round).map(move |entries| {
        let passed = std::iter::from_fn(|| fences.next_if(|it| *it.0 <= entries[0].round as usize));
        end += entries.len();
        (end - entries.len()..end, passed.map(|(_, window)| window.get()).min())
    })
}

fn messages(draft: &Draft, steps: Range<usize>) -> impl Iterator<Item = usize> {
    steps.filter(|&index| draft.entries[index].step.peer().is_some())
}

fn is_join(entry: &Entry) -> bool {
    matches!(entry.step, Step::Copy { to, .. } if to.is_empty())
}

/// Inserts the joins. Those of sliding fences form a chain, so that no gate grows with the window.
pub(super) fn join_messages(draft: &mut Draft) {
    let Some(last) = messages(draft, 0..draft.entries.len()).last() else { return };
    let nothing = draft.whole(Buffer::Output).range(0..0);
    let (mut joins, mut open_rounds, mut open_messages) = (Vec::new(), 0, 0);
    for (steps, window) in rounds(draft).take_while(|it| it.0.start <= last) {
        if let Some(window) = window.filter(|&window| window <= open_rounds) {
            let first = draft.entries[steps.start];
            if (window > 1 || open_messages > MAX_DIRECT) && !is_join(&first) {
                let step = Step::Copy { to: nothing, from: nothing };
                joins.push((steps.start, Entry { step, ..first }));
            }
            open_rounds = window - 1;
            open_messages = if window == 1 { 0 } else { open_messages };
        }
        let count = messages(draft, steps).count();
        (open_rounds, open_messages) =
            (open_rounds + usize::from(count > 0), open_messages + count);
    }
    draft.insert(joins);
}

/// Adds the edges.
///
/// Nothing but its reduce may wait for a fused recv. So a fence waits for that reduce, or for the end of
/// its fold, instead. Where that comes too late, the recv is no longer fused.
pub(super) fn order_messages(
    draft: &Draft,
    graph: &mut Graph,
    folded: &[Option<Folded>],
    fused: &mut [Option<u32>],
) -> Result<(), Flaw> {
    if draft.fences.is_empty() {
        return Ok(());
    }
    let mut ends_of_folds = Vec::from_iter(0..folded.len());
    for (reduce, folded) in folded.iter().enumerate().rev() {
        ends_of_folds[reduce] = folded.map_or(reduce, |it| ends_of_folds[it.into as usize]);
    }
    let budget = &mut draft.budget();
    // The rounds with messages that no fence waits for yet.
    let mut open = VecDeque::<Range<usize>>::new();
    // The messages from step `gated` on wait for all of the gate.
    let (mut gate, mut gated) = (Vec::new(), 0);
    for (steps, window) in rounds(draft) {
        if let Some(kept) = window.map(|it| it - 1).filter(|&kept| kept < open.len()) {
            let closed = Vec::from_iter(open.drain(..open.len() - kept));
            if closed.last().is_some_and(|last| last.start >= gated) {
                gate.clear();
            }
            let limit = open.front().unwrap_or(&steps).start;
            for message in closed.into_iter().flat_map(|round| messages(draft, round)) {
                let end = fused[message].map(|reduce| ends_of_folds[reduce as usize]);
                let end = end.filter(|&end| end < limit);
                fused[message] = end.and(fused[message]);
                gate.push(end.unwrap_or(message));
            }
            gate.sort_unstable();
            gate.dedup();
            gated = steps.start;
            if is_join(&draft.entries[gated]) {
                budget.keep(gate.len())?;
                make_wait(graph, &std::mem::replace(&mut gate, vec![gated]), gated);
            }
        }
        for message in messages(draft, steps.clone()) {
            budget.keep(gate.len())?;
            make_wait(graph, &gate, message);
        }
        open.extend(messages(draft, steps.clone()).next().map(|_| steps));
    }
    Ok(())
}

fn make_wait(graph: &mut Graph, gate: &[usize], later: usize) {
    let later = NodeIndex::new(later);
    let edges = graph.edges_directed(later, Incoming).map(|it| (it.source().index(), it.id()));
    let known = FxHashMap::from_iter(edges);
    for earlier in gate {
        match known.get(earlier) {
            Some(&edge) => graph[edge] = Wait::Whole,
            None => _ = graph.add_edge(NodeIndex::new(*earlier), later, Wait::Whole),
        }
    }
}
