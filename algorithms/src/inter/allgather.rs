//! Allgather in two parts: each rank gets an even share of the other group's blocks, and then its own
//! group gathers the shares. Every block thus crosses once.
//!
//! ```text
//! groups {0 1 2 3} {4 5}    0     1     2     3     4       5
//! cross                     -     e     -     f     ab      cd
//! within the groups         ef    ef    ef    ef    abcd    abcd
//! ```

use std::iter::repeat_n;
use std::ops::Range;

use rondel_schedule::{Builder, doublings};

use super::group::within;
use super::{BLOCK_RADIX, inter_of};
use crate::allgather::bruck::double;
use crate::gather::knomial::collect;
use crate::patterns::ring::pass_round;

/// The shares that `owners` ranks have of `blocks` blocks. With more owners than blocks, some are empty.
#[derive(Clone, Copy)]
struct Shares {
    blocks: usize,
    owners: usize,
}

impl Shares {
    /// Those that this rank's group has of the other's blocks.
    fn received(s: &Builder) -> Self {
        Self { blocks: inter_of(s).remote().len(), owners: inter_of(s).local().len() }
    }

    /// The blocks of some `owners`. Both go on past the end, as round a ring.
    fn of(self, owners: Range<usize>) -> Range<usize> {
        owners.start * self.blocks / self.owners..owners.end * self.blocks / self.owners
    }

    fn owner_of(self, block: usize) -> usize {
        ((block + 1) * self.owners - 1) / self.blocks
    }
}

/// Fills this rank's share. If the blocks `are_collected`, a share comes as one message, for which the
/// ranks of a group must all have blocks of one size.
fn cross(s: &mut Builder, are_collected: bool) {
    let (inter, received) = (inter_of(s), Shares::received(s));
    let (local, remote, own) = (inter.local(), inter.remote(), inter.local_rank());
    for senders in inter.groups() {
        s.round();
        if senders == local {
            let sent = Shares { blocks: received.owners, owners: received.blocks };
            let owner = sent.owner_of(own);
            let share = if are_collected { sent.of(owner..owner + 1) } else { own..own + 1 };
            send_together(
                s,
                local.start + share.start..local.start + share.end,
                remote.start + owner,
            );
        } else {
            let share = received.of(own..own + 1);
            let len = if are_collected { share.len().max(1) } else { 1 };
            for first in share.step_by(len) {
                s.recv(remote.start + first, s.output().range(first..first + len));
            }
        }
    }
}

/// The first of `senders` sends the blocks of all to `peer`.
fn send_together(s: &mut Builder, senders: Range<usize>, peer: usize) {
    let mut blocks = s.input();
    if senders.len() > 1 {
        let sizes = s.pick(blocks, repeat_n(0, senders.len()));
        blocks = s.scratch_like(sizes);
        within(s, &senders, |s| collect(s, 0, BLOCK_RADIX, s.input(), blocks));
        s.round();
    }
    if s.rank() == senders.start {
        s.send(peer, blocks);
    }
}

fn double_shares(s: &mut Builder) {
    let (shares, output) = (Shares::received(s), s.output());
    within(s, &inter_of(s).local(), |s| {
        for held in doublings(s.ranks()) {
            double(s, held, |_, first, count| {
                let blocks = shares.of(first..first + count);
                output.wrapping(blocks.start, blocks.len())
            });
        }
    });
}

pub(super) fn bruck(s: &mut Builder) {
    cross(s, false);
    double_shares(s);
}

pub(super) fn tree(s: &mut Builder) {
    cross(s, true);
    double_shares(s);
}

pub(super) fn ring(s: &mut Builder) {
    cross(s, false);
    let (shares, output) = (Shares::received(s), s.output());
    let share = |owner| output.range(shares.of(owner..owner + 1));
    within(s, &inter_of(s).local(), |s| pass_round(s, share, 0));
}
