//! Finding out whether all ranks of a new communicator are in the world, with a few look-ups on each.
//!
//! A rank outside may not run this library, so no collective can ask. The ranks report up a tree
//! instead, and a message crosses only an edge whose ends both find the other in their world. The
//! program cannot have used the communicator between them yet, so none of its messages gets in the way.

use std::ffi::c_int;

use super::groups::HostGroup;
use crate::host::{Host, pmpi};

/// In a report, and in the verdict: no rank so far is outside.
const ALL_INSIDE: u8 = 1;
/// In a report: the parent's next child is inside. So one with many children looks up only the first.
const NEXT_INSIDE: u8 = 2;

/// A rank's place in the tree. Its parent and children are in the group that messages go to.
pub struct Branch {
    parent: Option<usize>,
    children: Vec<usize>,
    /// The parent's next child, in this rank's own group.
    sibling: Option<usize>,
}

impl Branch {
    pub fn in_group(rank: usize, ranks: usize) -> Self {
        Self {
            parent: rank.checked_sub(1).map(|it| it / 2),
            children: (2 * rank + 1..ranks).take(2).collect(),
            sibling: Some(rank + 1).filter(|&next| rank % 2 == 1 && next < ranks),
        }
    }

    /// Edges go between the groups. The upper one has the root, and no more ranks than the other.
    /// Its ranks form a binary tree, with a rank of the lower group inside each edge.
    pub fn between_groups(rank: usize, is_upper: bool, upper: usize, lower: usize) -> Self {
        let among_upper = Self::in_group(rank, upper);
        if is_upper {
            return Self { children: (rank..lower).step_by(upper).collect(), ..among_upper };
        }
        let sibling = Some(rank + upper).filter(|&next| next < lower);
        Self { parent: Some(rank % upper), sibling, ..among_upper }
    }

    /// Whether all ranks are in the world. All that are get the same answer.
    ///
    /// # Safety
    /// All ranks of the live communicator `id` that are in the world make this call, each on its
    /// branch of one tree. `own` is this rank's group, and `peers` the one that messages go to.
    pub unsafe fn is_all_inside(
        &self,
        host: &Host,
        id: usize,
        own: &HostGroup,
        peers: &HostGroup,
    ) -> bool {
        let is_inside = |group: &HostGroup, rank| group.rank_in_world(host, rank).is_some();
        let (one, tag): (c_int, c_int) = (1, 0);
        let send = |word: u8, to: usize| {
            // SAFETY: the caller's promise.
            unsafe { pmpi!(Send(&raw const word, one, host.byte, to as c_int, tag, id)) };
        };
        let receive = |from: usize| {
            let (mut word, status) = (0u8, host.status_ignore);
            // SAFETY: the caller's promise.
            unsafe { pmpi!(Recv(&raw mut word, one, host.byte, from as c_int, tag, id, status)) };
            word
        };
        let (mut verdict, mut is_vouched_for, mut heard) = (ALL_INSIDE, false, Vec::new());
        for &child in &self.children {
            let report = (is_vouched_for || is_inside(peers, child)).then(|| receive(child));
            heard.extend(report.map(|_| child));
            verdict &= report.unwrap_or(0);
            is_vouched_for = report.is_some_and(|it| it & NEXT_INSIDE != 0);
        }
        match self.parent {
            Some(parent) if is_inside(peers, parent) => {
                let is_next_inside = self.sibling.is_some_and(|next| is_inside(own, next));
                send(verdict | if is_next_inside { NEXT_INSIDE } else { 0 }, parent);
                verdict = receive(parent);
            }
            Some(_) => verdict = 0,
            None => {}
        }
        heard.into_iter().for_each(|child| send(verdict, child));
        verdict == ALL_INSIDE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks the edges below `rank` of group `side`, and counts the ranks there.
    fn walk(branch: &impl Fn(usize, usize) -> Branch, side: usize, rank: usize) -> usize {
        let children = branch(side, rank).children;
        let below = children.iter().enumerate().map(|(at, &child)| {
            let Branch { parent, sibling, .. } = branch(1 - side, child);
            assert_eq!((parent, sibling), (Some(rank), children.get(at + 1).copied()));
            walk(branch, 1 - side, child)
        });
        1 + below.sum::<usize>()
    }

    #[test]
    fn the_branches_of_all_ranks_make_one_tree() {
        for lower in 1..40 {
            assert_eq!(walk(&|_, rank| Branch::in_group(rank, lower), 0, 0), lower);
            for upper in 1..=lower {
                let branch = |side, rank| Branch::between_groups(rank, side == 0, upper, lower);
                assert_eq!((branch(0, 0).parent, walk(&branch, 0, 0)), (None, upper + lower));
            }
        }
    }
}
