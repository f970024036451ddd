//! What differs in a collective on an inter-communicator.

use std::ffi::c_int;

use rondel_schedule::{Collective, Inter};

use crate::errors::Invalid;
use crate::host::{Handle, Host, SUCCESS, pmpi};

/// This rank's part in a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The call is on an intra-communicator.
    Intra,
    Inter,
    /// It has passed `MPI_PROC_NULL` for the root, and none of its other arguments may be read.
    Bystander,
}

/// The role of a rank that has passed `root`, and that root among the ranks of both groups.
pub fn role_of(
    host: &Host,
    groups: Inter,
    collective: Collective,
    root: c_int,
) -> Result<(Role, c_int), Invalid> {
    if !collective.works_between_groups() {
        let cause = format!("MPI defines no {collective} on an inter-communicator");
        return Err(Invalid::new(host.err_comm, cause));
    }
    let (local, remote) = (groups.local(), groups.remote());
    Ok(match usize::try_from(root) {
        _ if !collective.has_root() => (Role::Inter, 0),
        _ if root == host.proc_null => (Role::Bystander, 0),
        _ if root == host.root => (Role::Inter, (local.start + groups.local_rank()) as c_int),
        Ok(number) if number < remote.len() => (Role::Inter, (remote.start + number) as c_int),
        _ => {
            let cause = format!(
                "the root {root} is not MPI_ROOT, MPI_PROC_NULL or one of the remote group's {} ranks",
                remote.len()
            );
            return Err(Invalid::new(host.err_root, cause));
        }
    })
}

/// Has the host count a nonblocking reduce in which this rank stands by. That sends nothing, but a host
/// matches its nonblocking and persistent collectives by their numbers.
///
/// # Safety
/// `comm` is a live inter-communicator.
pub unsafe fn count_reduce_in_host(host: &Host, comm: Handle) {
    let (mut request, input, mut output) = (0usize, 0f64, 0f64);
    let (from, to, one) = (&raw const input, &raw mut output, 1 as c_int);
    // SAFETY: the caller's promise, and the buffers outlive the call.
    unsafe {
        let (root, made) = (host.proc_null, &raw mut request);
        if pmpi!(Ireduce(from, to, one, host.double, host.sum, root, comm, made)) == SUCCESS {
            pmpi!(Wait(made, host.status_ignore));
        }
    }
}
