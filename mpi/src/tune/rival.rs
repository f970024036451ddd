//! The host's own collectives, as a candidate in the tuner's races.

use std::ffi::c_int;

use rondel::Collective::*;
use rondel::{Rival, RivalError, Trial};

use crate::host::{Handles, Host, SUCCESS, pmpi};
use crate::launcher::World;

pub struct HostRival<'a> {
    world: &'a World<'a>,
    /// For each group that this rank is in, the host's periodic ring and its number of ranks.
    rings: Vec<Option<(usize, usize)>>,
}

impl<'a> HostRival<'a> {
    pub fn new(world: &'a World<'a>) -> Self {
        Self { world, rings: Vec::new() }
    }
}

fn check(code: c_int) -> Result<(), RivalError> {
    if code == SUCCESS { Ok(()) } else { Err(format!("the host MPI gave error {code}").into()) }
}

impl Rival for HostRival<'_> {
    fn name(&self) -> &str {
        "host"
    }

    fn add_group(&mut self, members: &[usize]) -> Result<(), RivalError> {
        let (host, is_member) = (self.world.host, members.contains(&self.world.rank));
        let (color, ranks) = (if is_member { 0 } else { host.undefined }, members.len() as c_int);
        let (mut part, mut ring) = (0usize, 0usize);
        // SAFETY: each takes live handles, arrays of one entry, and a place for a new handle.
        unsafe {
            check(pmpi!(Comm_split(host.comm_world, color, 0, &raw mut part)))?;
            if is_member {
                let (dims, periods) = (&raw const ranks, &1 as *const c_int);
                check(pmpi!(Cart_create(part, 1, dims, periods, 0, &raw mut ring)))?;
                check(pmpi!(Comm_free(&raw mut part)))?;
            }
        }
        self.rings.push(is_member.then_some((ring, members.len())));
        Ok(())
    }

    fn run(&mut self, trial: &mut Trial<'_>) -> Result<(), RivalError> {
        let (ring, ranks) = self.rings[trial.group].ok_or("this rank is not in the group")?;
        // SAFETY: the tuner's buffers suit the call on this group.
        unsafe { run(self.world.host, ring, ranks, trial) }
    }
}

impl Drop for HostRival<'_> {
    fn drop(&mut self) {
        for (ring, _) in self.rings.iter_mut().flatten() {
            // SAFETY: the communicator is this library's own, and no call is pending on it.
            unsafe { pmpi!(Comm_free(&raw mut *ring)) };
        }
    }
}

/// # Safety
/// `comm` is a periodic ring of `ranks`, and the buffers of `trial` are as long as it says.
unsafe fn run(
    host: &Host,
    comm: usize,
    ranks: usize,
    trial: &mut Trial<'_>,
) -> Result<(), RivalError> {
    let (from, to, n) = (trial.input.as_ptr(), trial.output.as_mut_ptr(), trial.count as c_int);
    let (double, sum) = (host.double, host.sum);
    let is_cut = trial.collective.varying_buffers().contains(&true);
    let blocks = if trial.collective.has_neighbors() { 2 } else { ranks * usize::from(is_cut) };
    // The tuner's buffers are far too short for any of these to overflow.
    let starts = (0..blocks).map(|block| block * trial.count);
    let offsets: Vec<_> = starts.clone().map(|start| start * size_of::<f64>()).collect();
    let narrow_offsets: Vec<_> = offsets.iter().map(|&offset| offset as c_int).collect();
    let starts: Vec<_> = starts.map(|start| start as c_int).collect();
    let (counts, mut types) = (vec![n; blocks], vec![0usize; blocks]);
    let (counts, starts, types) =
        (counts.as_ptr(), starts.as_ptr(), Handles(types.as_mut_ptr().cast()));
    let (wide, narrow) = (offsets.as_ptr(), narrow_offsets.as_ptr());
    // SAFETY: there is room for that many handles of any width.
    (0..blocks).for_each(|block| unsafe { host.write(types, block, double) });

    macro_rules! equal_blocks {
        ($name:ident $(, $root:literal)?) => { pmpi!($name(from, n, double, to, n, double, $($root,)? comm)) };
    }
    // SAFETY: the caller's promise, and the arrays have an entry for each block.
    let call = || unsafe {
        match trial.collective {
            Bcast => pmpi!(Bcast(to, n, double, 0, comm)),
            Reduce => pmpi!(Reduce(from, to, n, double, sum, 0, comm)),
            Allreduce => pmpi!(Allreduce(from, to, n, double, sum, comm)),
            Scan => pmpi!(Scan(from, to, n, double, sum, comm)),
            Exscan => pmpi!(Exscan(from, to, n, double, sum, comm)),
            Gather => equal_blocks!(Gather, 0),
            Gatherv => pmpi!(Gatherv(from, n, double, to, counts, starts, double, 0, comm)),
            Scatter => equal_blocks!(Scatter, 0),
            Scatterv => pmpi!(Scatterv(from, counts, starts, double, to, n, double, 0, comm)),
            Allgather => equal_blocks!(Allgather),
            Allgatherv => pmpi!(Allgatherv(from, n, double, to, counts, starts, double, comm)),
            Alltoall => equal_blocks!(Alltoall),
            Alltoallv => {
                pmpi!(Alltoallv(from, counts, starts, double, to, counts, starts, double, comm))
            }
            Alltoallw => {
                pmpi!(Alltoallw(from, counts, narrow, types, to, counts, narrow, types, comm))
            }
            ReduceScatter => pmpi!(Reduce_scatter(from, to, counts, double, sum, comm)),
            ReduceScatterBlock => pmpi!(Reduce_scatter_block(from, to, n, double, sum, comm)),
            NeighborAllgather => equal_blocks!(Neighbor_allgather),
            NeighborAllgatherv => {
                pmpi!(Neighbor_allgatherv(from, n, double, to, counts, starts, double, comm))
            }
            NeighborAlltoall => equal_blocks!(Neighbor_alltoall),
            NeighborAlltoallv => pmpi!(Neighbor_alltoallv(
                from, counts, starts, double, to, counts, starts, double, comm
            )),
            NeighborAlltoallw => {
                pmpi!(Neighbor_alltoallw(from, counts, wide, types, to, counts, wide, types, comm))
            }
            _ => pmpi!(Barrier(comm)),
        }
    };
    (0..trial.calls).try_for_each(|_| check(call()))
}
