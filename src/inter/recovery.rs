//! Going on after a rank of either group has died, with ULFM's meaning for inter-communicators.

use std::collections::HashSet;

use super::InterComm;
use crate::{Error, ErrorKind, Flags, Result};

impl InterComm {
    /// Ends its calls on all ranks of both groups; see [`Comm::revoke`](crate::Comm::revoke).
    pub fn revoke(&self) {
        self.carrier.revoke();
    }

    /// Whether this rank has revoked it, or has heard that another has.
    pub fn is_revoked(&self) -> bool {
        self.carrier.is_revoked()
    }

    /// The ranks of both groups that this one knows to have failed, numbered as by [`merge`](Self::merge).
    /// See [`Comm::failed`](crate::Comm::failed).
    pub fn failed(&self) -> Vec<usize> {
        self.carrier.failed()
    }

    /// Gives all survivors of a group the bitwise AND of the flags of the other's. All bits are set if that
    /// has none. It works and fails as [`Comm::agree`](crate::Comm::agree) does on the ranks of both.
    pub fn agree<F: Flags>(&self, flags: F) -> Result<F> {
        // Each group's flags are agreed on in turn, while the other's ranks change no bit.
        let [of_first, of_second] = [true, false].map(|is_first| {
            self.carrier.agree(if is_first == self.is_first() { flags.to_bits() } else { u64::MAX })
        });
        let (of_first, of_second) = (of_first?, of_second?);
        Ok(F::from_bits(if self.is_first() { of_second } else { of_first }))
    }

    /// The survivors of both groups, in their order here. It works and fails as
    /// [`Comm::shrink`](crate::Comm::shrink) does on the ranks of both, and fails on all survivors if they
    /// are of one group. [`local`](Self::local) still gives a communicator then.
    pub fn shrink(&self) -> Result<Self> {
        let (old, survivors) = (self.carrier.group(), self.carrier.shrink()?);
        let [first, _] = self.groups().groups();
        let first = HashSet::<_>::from_iter(first.map(|rank| old.member(rank)));
        let is_first = |&rank: &usize| first.contains(&survivors.group().member(rank));
        let boundary = (0..survivors.ranks()).take_while(is_first).count();
        if !(1..survivors.ranks()).contains(&boundary) {
            let message =
                format_args!("rank {}, shrink: no rank of the other group is left", old.rank());
            return Err(Error::new(ErrorKind::PeerLeft, message).about(self.groups().remote()));
        }
        survivors.divided_at("shrink", boundary)
    }
}
