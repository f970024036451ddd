//! The calls that make, change and free communicators. The host does that, and rondel follows.

use std::ffi::{c_int, c_void};

use crate::host::{Handle, Handles, SUCCESS};
use crate::job::{Job, job, serving_job};

type Pointer = *const c_void;

/// The communicator that a constructor which gave `code` has left in `new`, if it left one.
fn made(job: &Job, code: c_int, new: Handles) -> Option<usize> {
    // SAFETY: the host has just written it.
    let id = (code == SUCCESS).then(|| unsafe { job.host.read(new, 0) }.0);
    id.filter(|&id| id != job.host.comm_null && serving_job().is_some())
}

macro_rules! constructors {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        intercept! {$(
            fn $name($($argument: $type,)* new: Handles) |job, pass_on| {
                let code = pass_on();
                made(job, code, new).inspect(|&id| job.communicators.adopt(&job.host, id));
                code
            };
        )*}
    };
}

constructors! {
    Comm_create(comm: Handle, group: Handle);
    Comm_create_group(comm: Handle, group: Handle, tag: c_int);
    Comm_create_from_group(group: Handle, tag: Pointer, info: Handle, handler: Handle);
    Comm_split(comm: Handle, color: c_int, key: c_int);
    Comm_split_type(comm: Handle, kind: c_int, key: c_int, info: Handle);
    Intercomm_create(local: Handle, leader: c_int, bridge: Handle, remote_leader: c_int, tag: c_int);
    Intercomm_create_from_groups(
        local: Handle, leader: c_int, remote: Handle, remote_leader: c_int, tag: Pointer, info: Handle,
        handler: Handle
    );
    Comm_accept(port: Pointer, info: Handle, root: c_int, comm: Handle);
    Comm_connect(port: Pointer, info: Handle, root: c_int, comm: Handle);
    Comm_join(socket: c_int);
    Intercomm_merge(comm: Handle, is_high: c_int);
    Cart_create(comm: Handle, dimensions: c_int, dims: Pointer, periods: Pointer, reorder: c_int);
    Cart_sub(comm: Handle, keep: Pointer);
    Graph_create(comm: Handle, nodes: c_int, index: Pointer, edges: Pointer, reorder: c_int);
    Dist_graph_create(
        comm: Handle, nodes: c_int, sources: Pointer, degrees: Pointer, destinations: Pointer,
        weights: Pointer, info: Handle, reorder: c_int
    );
    Dist_graph_create_adjacent(
        comm: Handle, indegree: c_int, sources: Pointer, source_weights: Pointer, outdegree: c_int,
        destinations: Pointer, destination_weights: Pointer, info: Handle, reorder: c_int
    );
}

fn duplicate(comm: Handle, new: Handles, is_blocking: bool, pass_on: impl Fn() -> c_int) -> c_int {
    let Some(job) = serving_job() else { return pass_on() };
    let mut code = SUCCESS;
    job.communicators.duplicate(&job.host, comm, is_blocking, || {
        code = pass_on();
        made(job, code, new)
    });
    code
}

fn free(job: &Job, comm: Handles, pass_on: impl Fn() -> c_int) -> c_int {
    // SAFETY: MPI's rules.
    let id = (!comm.0.is_null()).then(|| unsafe { job.host.read(comm, 0) }.0);
    let _twin = id.and_then(|id| job.communicators.prepare_to_free(id));
    pass_on()
}

fn set_handler(job: &Job, comm: Handle, pass_on: impl Fn() -> c_int) -> c_int {
    job.note_handler();
    if let Some(Ok(twin)) = serving_job().map(|job| job.communicators.twin_of(&job.host, comm)) {
        twin.retire_handler();
    }
    pass_on()
}

pub extern "C-unwind" fn on_free(comm: Handle, _: c_int, _: usize, _: usize) -> c_int {
    job().inspect(|job| job.communicators.forget(job.host.id(comm)));
    SUCCESS
}

intercept! {
    fn Comm_dup(comm: Handle, new: Handles) |_job, pass_on| duplicate(comm, new, true, pass_on);
    fn Comm_dup_with_info(comm: Handle, info: Handle, new: Handles) |_job, pass_on| duplicate(comm, new, true, pass_on);
    // The hosts give the handle at once, though it may be used only after the wait.
    fn Comm_idup(comm: Handle, new: Handles, request: Handles) |_job, pass_on| duplicate(comm, new, false, pass_on);
    fn Comm_idup_with_info(comm: Handle, info: Handle, new: Handles, request: Handles) |_job, pass_on| {
        duplicate(comm, new, false, pass_on)
    };
    fn Comm_set_errhandler(comm: Handle, handler: Handle) |job, pass_on| set_handler(job, comm, pass_on);
    fn Comm_free(comm: Handles) |job, pass_on| free(job, comm, pass_on);
    fn Comm_disconnect(comm: Handles) |job, pass_on| free(job, comm, pass_on);
}
