//! A tree for each block, rooted at the rank that owns it, so that all ranks share the work.
//!
//! The trees follow the [hierarchy](super::hierarchy). Where all ranks are one group, each is a single
//! round in which every rank meets the owner.

use rondel_schedule::{Builder, Region};

use super::hierarchy::{Hierarchy, Meeting};
use super::{deliver, fold, recv_like};

/// This rank's meetings, for each block and level.
pub(crate) struct Slices(Vec<Vec<Meeting>>);

impl Slices {
    pub(crate) fn of(s: &Builder) -> Self {
        let hierarchy = Hierarchy::of(s);
        Self((0..s.ranks()).map(|owner| hierarchy.meetings(owner, usize::MAX, owner)).collect())
    }

    /// In the order of the blocks, which both ranks of a pair thus keep.
    fn level(&self, level: usize) -> impl Iterator<Item = (usize, &Meeting)> {
        self.0.iter().map(move |meetings| &meetings[level]).enumerate()
    }

    /// The leader and the block of each meeting in which this rank follows.
    fn leaders(&self, level: usize) -> impl Iterator<Item = (usize, usize)> {
        self.level(level).filter_map(|(block, meeting)| match *meeting {
            Meeting::Follows(leader) => Some((leader, block)),
            _ => None,
        })
    }

    /// Reduces block `b` of all ranks' `input` on rank `b`, into `to` or else scratch, and returns where.
    pub(crate) fn reduce(&self, s: &mut Builder, input: Region, to: Option<Region>) -> Region {
        let (rank, levels) = (s.rank(), self.0[0].len());
        let mut totals = Vec::from_iter((0..s.ranks()).map(|block| input.block(block)));
        for level in 0..levels {
            s.round();
            // Each rank starts with another leader, so that they do not all queue at one.
            let mut sends = Vec::from_iter(self.leaders(level));
            sends.sort_by_key(|&(leader, _)| leader.wrapping_sub(rank));
            sends.into_iter().for_each(|(leader, block)| s.send(leader, totals[block]));
            for (block, meeting) in self.level(level) {
                let (Meeting::Leads(parts), mine) = (meeting, totals[block]) else { continue };
                let operand =
                    |leader| if leader == rank { mine } else { recv_like(s, leader, mine) };
                let operands = Vec::from_iter(parts.iter().map(|it| it.leader).map(operand));
                totals[block] =
                    fold(s, &operands, to.filter(|_| block == rank && level + 1 == levels));
            }
        }
        to.into_iter().for_each(|to| deliver(s, to, totals[rank]));
        to.unwrap_or(totals[rank])
    }

    /// Fills block `b` of `all` on every other rank with what rank `b` has in `own`.
    pub(crate) fn spread(&self, s: &mut Builder, own: Region, all: Region) {
        let rank = s.rank();
        for level in (0..self.0[0].len()).rev() {
            s.round();
            for (block, meeting) in self.level(level) {
                let Meeting::Leads(parts) = meeting else { continue };
                let after = parts.iter().position(|it| it.leader == rank).expect("it leads one");
                for part in parts[after + 1..].iter().chain(&parts[..after]) {
                    s.send(part.leader, if block == rank { own } else { all.block(block) });
                }
            }
            self.leaders(level).for_each(|(leader, block)| _ = s.recv(leader, all.block(block)));
        }
    }
}
