//! Reading which ranks of the world a new communicator of the host has.
//!
//! Open MPI would take its ranks times those of the world to translate them all. So under that host
//! the ranks of a larger communicator tell each other where they lie.

use std::ffi::c_int;

use super::groups::{HostGroup, as_ranks};
use super::roll_call::Branch;
use crate::host::{Abi, Host, pmpi};

/// Up to so many ranks, translating all takes hardly more look-ups than asking does.
const MOST_TRANSLATED: usize = 8;
const OUTSIDE: &str = "a communicator that reaches outside the world";
pub const OVERLAP: &str = "an inter-communicator whose groups overlap, or one of which is empty";

/// A new communicator, as one of its ranks sees it.
pub struct Reader<'a> {
    host: &'a Host,
    id: usize,
    rank: usize,
    world_rank: usize,
}

impl<'a> Reader<'a> {
    pub fn new(host: &'a Host, id: usize, rank: usize, world_rank: usize) -> Self {
        Self { host, id, rank, world_rank }
    }

    fn translates(&self, ranks: usize) -> bool {
        self.host.abi != Abi::OpenMpi || ranks <= MOST_TRANSLATED
    }

    fn translate(&self, group: &HostGroup) -> Result<Vec<usize>, &'static str> {
        group.in_world(self.host, 0..group.ranks()).ok_or(OUTSIDE)
    }

    /// The world ranks of the group that messages go to.
    ///
    /// # Safety
    /// All ranks of the communicator make this call.
    unsafe fn gather(&self, peers: &HostGroup) -> Vec<c_int> {
        let (own, mut all) = (self.world_rank as c_int, vec![-1; peers.ranks()]);
        let (len, byte) = (size_of::<c_int>() as c_int, self.host.byte);
        // SAFETY: the caller's promise, and `all` has room for every peer's number.
        unsafe {
            pmpi!(Allgather(&raw const own, len, byte, all.as_mut_ptr(), len, byte, self.id))
        };
        all
    }

    /// # Safety
    /// All ranks of the communicator that are in the world make this call, and `group` is theirs.
    pub unsafe fn read_intra(&self, group: &HostGroup) -> Result<Vec<usize>, &'static str> {
        if self.translates(group.ranks()) {
            return self.translate(group);
        }
        let branch = Branch::in_group(self.rank, group.ranks());
        // SAFETY: the caller's promise, and they gather only if those are all.
        unsafe {
            let is_inside = branch.is_all_inside(self.host, self.id, group, group);
            is_inside.then(|| as_ranks(self.gather(group))).flatten().ok_or(OUTSIDE)
        }
    }

    /// The world ranks of the local group and of the remote one.
    ///
    /// # Safety
    /// As for [`read_intra`](Self::read_intra).
    pub unsafe fn read_inter(
        &self,
        local: &HostGroup,
        remote: &HostGroup,
    ) -> Result<[Vec<usize>; 2], &'static str> {
        let (host, id, here, there) = (self.host, self.id, local.ranks(), remote.ranks());
        if self.translates(here + there) || there == 0 {
            return Ok([self.translate(local)?, self.translate(remote)?]);
        }
        let first = |group: &HostGroup| group.rank_in_world(host, 0).ok_or(OUTSIDE);
        let (own_first, other_first) = (first(local)?, first(remote)?);
        if own_first == other_first {
            return Err(OVERLAP);
        }
        let is_upper = (here, own_first) < (there, other_first);
        let branch = Branch::between_groups(self.rank, is_upper, here.min(there), here.max(there));
        // SAFETY: the caller's promise.
        if !unsafe { branch.is_all_inside(host, id, local, remote) } {
            return Err(OUTSIDE);
        }
        // SAFETY: all ranks are in the world, and so are here.
        let (mut ours, mut theirs) = (vec![-1; here], unsafe { self.gather(remote) });
        // Each group has heard only of the other, whose first rank tells it of itself.
        for sends in [is_upper, !is_upper] {
            let (list, root) = match (sends, self.rank) {
                (true, 0) => (&mut theirs, host.root),
                (true, _) => (&mut theirs, host.proc_null),
                (false, _) => (&mut ours, 0),
            };
            let len = size_of_val(&list[..]) as c_int;
            // SAFETY: as above, and both lists are of the group that receives.
            unsafe { pmpi!(Bcast(list.as_mut_ptr(), len, host.byte, root, id)) };
        }
        as_ranks(ours).zip(as_ranks(theirs)).map(Into::into).ok_or(OUTSIDE)
    }
}
