//! What a panel shows: the column of each step, and the arrows between steps.

use rondel_schedule::outline::{Does, Outline, messages};
use rondel_schedule::{Placement, Plan, PlanStep, Schedule, Step, Wait};

use crate::show::passes::Change;
use crate::show::{fence_name, recvs, spelled};

pub(super) struct Diagram {
    /// The lines of each lane's label.
    pub lanes: Vec<Vec<String>>,
    pub tiles: Vec<Tile>,
    pub arrows: Vec<Arrow>,
}

/// A step or a fence. Those of one lane and column are stacked in order.
#[derive(Clone)]
pub(super) struct Tile {
    pub lane: usize,
    pub column: Column,
    pub kind: Kind,
    pub text: String,
    pub mark: Mark,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Send,
    Recv,
    Reduce,
    Copy,
    Fence,
    /// A user's step in a composition.
    Compute,
}

/// Columns stand in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Column {
    /// A DAG has no rounds.
    pub round: Option<u32>,
    depth: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    Plain,
    Added,
    Removed,
}

/// Joins two of the tiles.
pub(super) struct Arrow {
    pub from: usize,
    pub to: usize,
    pub link: Link,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Link {
    Message,
    SharedMessage,
    MessageBetweenNodes,
    Whole,
    Stream,
    Fused,
    Folded,
}

impl Link {
    pub fn is_message(self) -> bool {
        matches!(self, Self::Message | Self::SharedMessage | Self::MessageBetweenNodes)
    }
}

impl Diagram {
    pub fn rounds(plans: &[Plan]) -> Self {
        let mut diagram = Self::unordered(plans, |step| Some(step.round));
        // Local steps stay in the column of what they follow, so that a round is narrow.
        diagram.deepen(|tile, depth| match tile.kind {
            Kind::Send => depth.next_multiple_of(2),
            Kind::Recv => depth | 1,
            _ => depth,
        });
        diagram.arrows.retain(|arrow| arrow.link.is_message());
        diagram
    }

    /// Puts the fences of each lane's schedule in a column before the steps of their rounds.
    pub fn with_fences(mut self, schedules: &[Schedule]) -> Self {
        self.tiles.iter_mut().for_each(|tile| tile.column.depth += 1);
        for (lane, schedule) in schedules.iter().enumerate() {
            self.tiles.extend(schedule.fences.iter().map(|(&round, &window)| {
                let column = Column { round: Some(round as u32), depth: 0 };
                Tile {
                    lane,
                    column,
                    kind: Kind::Fence,
                    text: fence_name(window),
                    mark: Mark::Plain,
                }
            }));
        }
        self
    }

    pub fn dag(plans: &[Plan]) -> Self {
        let mut diagram = Self::unordered(plans, |_| None);
        diagram.deepen(|_, depth| depth + 1);
        diagram
    }

    pub fn composition(outlines: &[Outline]) -> Self {
        let (mut tiles, mut arrows, mut firsts) = (Vec::new(), Vec::new(), Vec::new());
        for (lane, outline) in outlines.iter().enumerate() {
            let first = tiles.len();
            firsts.push(first);
            for op in &outline.ops {
                let kind = match op.does {
                    Does::Send { .. } => Kind::Send,
                    Does::Recv { .. } => Kind::Recv,
                    Does::Reduce => Kind::Reduce,
                    Does::Copy => Kind::Copy,
                    Does::Join => Kind::Fence,
                    Does::Step(_) => Kind::Compute,
                };
                for (earlier, link) in [(&op.after, Link::Whole), (&op.follows, Link::Stream)] {
                    arrows.extend(earlier.iter().map(|it| Arrow {
                        from: first + it,
                        to: tiles.len(),
                        link,
                    }));
                }
                let column = Column { round: None, depth: 0 };
                tiles.push(Tile { lane, column, kind, text: op.to_string(), mark: Mark::Plain });
            }
        }
        arrows.extend(messages(outlines).into_iter().map(|ends| {
            let [from, to] = ends.map(|(lane, op)| firsts[lane] + op);
            Arrow { from, to, link: Link::Message }
        }));
        let lanes = outlines.iter().map(|it| vec![format!("rank {}", it.rank)]).collect();
        let mut diagram = Self { lanes, tiles, arrows };
        diagram.deepen(|_, depth| depth + 1);
        diagram
    }

    /// The rounds of `after`, with the steps that only `before` has below them.
    pub fn changes(before: &[Plan], after: &[Plan], changes: &[Change]) -> Self {
        let (earlier, mut diagram) = (Self::rounds(before), Self::rounds(after));
        let (old, new) = (first_tiles(before), first_tiles(after));
        for (lane, Change { removed, added }) in changes.iter().enumerate() {
            added.iter().for_each(|index| diagram.tiles[new[lane] + index].mark = Mark::Added);
            let ghost = |index| Tile {
                mark: Mark::Removed,
                ..Tile::clone(&earlier.tiles[old[lane] + index])
            };
            diagram.tiles.extend(removed.iter().map(ghost));
        }
        diagram
    }

    /// Every step, edge and message, all at depth 0.
    fn unordered(plans: &[Plan], round: fn(&PlanStep) -> Option<u32>) -> Self {
        let (first, recvs) = (first_tiles(plans), recvs(plans));
        let (mut tiles, mut arrows) = (Vec::new(), Vec::new());
        for (lane, plan) in plans.iter().enumerate() {
            let rank = plan.shape.rank;
            for (index, planned) in plan.steps.iter().enumerate() {
                let (from, column) = (tiles.len(), Column { round: round(planned), depth: 0 });
                let kind = match planned.step {
                    Step::Send { .. } => Kind::Send,
                    Step::Recv { .. } => Kind::Recv,
                    Step::Reduce { .. } => Kind::Reduce,
                    Step::Copy { .. } => Kind::Copy,
                };
                let text = spelled(plan, &planned.step);
                tiles.push(Tile { lane, column, kind, text, mark: Mark::Plain });
                for edge in plan.successors(index) {
                    let link = match edge.wait {
                        Wait::Whole => Link::Whole,
                        Wait::Stream if planned.fused_with == Some(edge.step) => Link::Fused,
                        Wait::Stream if planned.folded.is_some_and(|it| it.into == edge.step) => {
                            Link::Folded
                        }
                        Wait::Stream => Link::Stream,
                    };
                    arrows.push(Arrow { from, to: first[lane] + edge.step as usize, link });
                }
                if let Step::Send { peer, .. } = planned.step
                    && let Some(&(other, recv)) = recvs.get(&(rank, peer, planned.ordinal))
                {
                    let nodes = plan.shape.nodes.as_deref();
                    let is_near = nodes.is_none_or(|it| it.node_of(rank) == it.node_of(peer));
                    let link = match (is_near, planned.shares_write_with) {
                        (false, _) => Link::MessageBetweenNodes,
                        (true, Some(_)) => Link::SharedMessage,
                        (true, None) => Link::Message,
                    };
                    arrows.push(Arrow { from, to: first[other] + recv, link });
                }
            }
        }
        Self { lanes: plans.iter().map(label).collect(), tiles, arrows }
    }

    /// Sets each tile's depth by `place`, from the greatest among those that it follows in its round.
    fn deepen(&mut self, place: fn(&Tile, usize) -> usize) {
        let tiles = &mut self.tiles;
        let mut followers = vec![Vec::new(); tiles.len()];
        let mut awaited = vec![0_usize; tiles.len()];
        for &Arrow { from, to, .. } in &self.arrows {
            if tiles[from].column.round == tiles[to].column.round {
                followers[from].push(to);
                awaited[to] += 1;
            }
        }
        let mut ready: Vec<_> = (0..tiles.len()).filter(|&tile| awaited[tile] == 0).collect();
        let mut placed = vec![false; tiles.len()];
        // A schedule that deadlocks has a cycle, and is drawn too: some of its arrows point back.
        let mut stuck = 0..tiles.len();
        while let Some(tile) = ready.pop().or_else(|| stuck.find(|&tile| !placed[tile])) {
            placed[tile] = true;
            let depth = place(&tiles[tile], tiles[tile].column.depth);
            tiles[tile].column.depth = depth;
            for &next in followers[tile].iter().filter(|&&next| !placed[next]) {
                tiles[next].column.depth = tiles[next].column.depth.max(depth);
                awaited[next] -= 1;
                if awaited[next] == 0 {
                    ready.push(next);
                }
            }
        }
    }
}

/// Where each plan's steps start among the tiles.
fn first_tiles(plans: &[Plan]) -> Vec<usize> {
    let start = |next: &mut usize, plan: &Plan| {
        *next += plan.steps.len();
        Some(*next - plan.steps.len())
    };
    plans.iter().scan(0, start).collect()
}

fn label(Plan { shape, placement, .. }: &Plan) -> Vec<String> {
    let mut lines = vec![format!("rank {}", shape.rank)];
    lines.extend(shape.nodes.iter().map(|nodes| format!("node {}", nodes.node_of(shape.rank))));
    lines.extend((*placement == Placement::InPlace).then(|| "in place".to_owned()));
    lines
}
