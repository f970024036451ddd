//! The ranks of a communicator of the host.

use std::ffi::c_int;

use rondel_progress::Group;
use rustc_hash::FxHashSet;

use super::groups::HostGroup;
use super::reader::{OVERLAP, Reader};
use crate::host::{Host, pmpi};

/// The ranks of a communicator that lies within the world, as ranks of that.
///
/// Of the two groups of an inter-communicator, the one whose rank 0 is lower in the world comes first.
pub struct Members {
    listed: Vec<usize>,
    /// Where this rank is listed, and where the second group starts.
    own: usize,
    boundary: Option<usize>,
}

impl Members {
    /// Those of `id`, or why it is not served, which all of its ranks then find.
    ///
    /// # Safety
    /// The communicator has just been made, and all of its ranks that are in the world make this call.
    pub unsafe fn of(host: &Host, id: usize, world_rank: usize) -> Result<Self, &'static str> {
        let (mut is_inter, mut rank) = (0, 0);
        // SAFETY: the caller's promise, and each answer has its place.
        let [local, remote] = unsafe {
            pmpi!(Comm_test_inter(id, &raw mut is_inter));
            pmpi!(Comm_rank(id, &raw mut rank));
            let reader = Reader::new(host, id, rank as usize, world_rank);
            let local = HostGroup::local(id);
            if is_inter == 0 {
                let listed = reader.read_intra(&local)?;
                return Ok(Self { listed, own: rank as usize, boundary: None });
            }
            reader.read_inter(&local, &HostGroup::remote(id))?
        };
        let distinct = FxHashSet::from_iter(local.iter().chain(&remote));
        if remote.is_empty() || distinct.len() < local.len() + remote.len() {
            return Err(OVERLAP);
        }
        let (skipped, groups) = if local[0] < remote[0] {
            (0, [local, remote])
        } else {
            (remote.len(), [remote, local])
        };
        Ok(Self {
            own: skipped + rank as usize,
            boundary: Some(groups[0].len()),
            listed: groups.concat(),
        })
    }

    pub fn group(&self) -> Group {
        Group::new(self.own, self.listed.iter().copied())
    }

    /// Where the second group starts, in an inter-communicator.
    pub fn boundary(&self) -> Option<usize> {
        self.boundary
    }

    /// The number that the first of them makes, which the host broadcasts.
    ///
    /// # Safety
    /// They are those of `id`, and all make this call.
    pub unsafe fn hear_from_first(
        &self,
        host: &Host,
        id: usize,
        make: impl FnOnce() -> u64,
    ) -> u64 {
        let mut number = if self.own == 0 { make() } else { 0 };
        let mut bcast = |root: c_int| {
            // SAFETY: the caller's promise.
            unsafe {
                pmpi!(Bcast(&raw mut number, size_of::<u64>() as c_int, host.byte, root, id))
            };
        };
        let Some(boundary) = self.boundary else {
            bcast(0);
            return number;
        };
        // A broadcast reaches only the other group, whose first rank then sends it back.
        for senders in [0..boundary, boundary..self.listed.len()] {
            bcast(match self.own {
                own if own == senders.start => host.root,
                own if senders.contains(&own) => host.proc_null,
                _ => 0,
            });
        }
        number
    }
}
