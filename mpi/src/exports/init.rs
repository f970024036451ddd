//! Start-up and shutdown: whether rondel serves this job, which all of its ranks decide together.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use rondel::{Comm, ErrorKind, Settings, raw};
use rondel_transport::launch::Launcher;

use super::{communicators, requests, types};
use crate::host::{Abi, Handle, Host, OnDelete, SUCCESS, new_key, pmpi};
use crate::job::{Job, advance_host, job, serving_job, stop_serving};
use crate::launcher::World;
use crate::machine::{rdma, routes};
use crate::mistakes::warn_of_difference;
use crate::{report, settings, tune};

/// The code of an error that this rank heard of only as it left.
static LATE_ERROR: AtomicI32 = AtomicI32::new(SUCCESS);

/// The job's communicator, if its network is fit to take the host's place.
fn join(settings: &Settings, world: &World<'_>) -> Result<Comm, String> {
    let mut launcher = Launcher::new(world.rank, world.ranks, |own| Ok(world.exchange(own)));
    let comm = raw::join(settings, &mut launcher).map_err(|cause| cause.to_string());
    let comm = world.all_or_none(comm)?;
    let Some(nodes) = raw::nodes(&comm) else { return Ok(comm) };
    rdma::check(world, nodes).inspect_err(|_| raw::abandon(&comm))?;
    routes::check(world, &comm, nodes, settings)?;
    Ok(comm)
}

fn connect(host: Host, rank: usize, ranks: usize) -> Result<(), String> {
    let world = World { host: &host, rank, ranks };
    let settings = world.all_or_none(settings::adopt(&host))?;
    let flags = world.exchange(&[host.has_threads, tune::is_wanted()].map(u8::from));
    let all_have_threads = flags.entries().all(|it| it[0] == 1);
    let any_tunes = flags.entries().any(|it| it[1] == 1);
    let comm = join(&settings, &world)?;

    // MPICH does not advance for a probe among one rank. Open MPI does, which saves an exchange here.
    let parent = if host.abi == Abi::OpenMpi { host.comm_self } else { host.comm_world };
    let mut quiet = 0usize;
    // SAFETY: it takes only a place for the new handle.
    unsafe { pmpi!(Comm_dup(parent, &raw mut quiet)) };
    stop_at_finalize(&host);
    // SAFETY: this library handles only calls that it has started, and `advance_host` only calls C.
    let engine = unsafe { raw::channel(&comm) }.engine();
    engine.share_waits_with(advance_host);
    let _ = engine.with(|it| it.tolerate_mistakes(warn_of_difference));
    let comm = if any_tunes { tune::tuned(&world, comm, quiet) } else { comm };
    Job::begin(host, comm, quiet, all_have_threads, [communicators::on_free, types::on_free]);
    Ok(())
}

/// The rank that a launcher gave this process, for when the host cannot be asked.
fn launched_as() -> Option<usize> {
    let names = ["PMIX_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"];
    names.iter().find_map(|name| std::env::var(name).ok()?.parse().ok())
}

/// Follows the host's initialisation, which gave `code`. Fortran's may have gone through C's.
pub fn start(code: c_int) -> c_int {
    static HAS_STARTED: OnceLock<()> = OnceLock::new();
    if code != SUCCESS || HAS_STARTED.set(()).is_err() {
        return code;
    }
    let (mut rank, mut ranks) = (launched_as().unwrap_or(0) as c_int, 1);
    let job = Host::recognise().and_then(|host| {
        // SAFETY: both take only a place for their answer.
        unsafe {
            pmpi!(Comm_rank(host.comm_world, &raw mut rank));
            pmpi!(Comm_size(host.comm_world, &raw mut ranks));
        }
        connect(host, rank as usize, ranks as usize)
    });
    if rank == 0 && settings::wants_report() == Ok(true) {
        report::start_counting();
    }
    if let Err(reason) = job {
        if rank == 0 {
            report::warn(format_args!("standing aside, so the host MPI runs every call: {reason}"));
        }
        report::stand_aside(reason);
    }
    SUCCESS
}

#[unsafe(export_name = "MPI_Init")]
unsafe extern "C" fn init(argc: *mut c_int, argv: *mut c_void) -> c_int {
    // SAFETY: the arguments are the program's own.
    start(unsafe { pmpi!(Init(argc, argv)) })
}

#[unsafe(export_name = "MPI_Init_thread")]
unsafe extern "C" fn init_thread(
    argc: *mut c_int,
    argv: *mut c_void,
    required: c_int,
    provided: *mut c_int,
) -> c_int {
    // SAFETY: the arguments are the program's own.
    start(unsafe { pmpi!(Init_thread(argc, argv, required, provided)) })
}

/// Finishes the pending calls and reports. The host takes any later collective.
extern "C" fn stop(_: Handle, _: c_int, _: usize, _: usize) -> c_int {
    if let Some(job) = serving_job() {
        let world = job.communicators.world();
        if let Err(error) = raw::finalize(&world.comm) {
            // Few programs look at what `MPI_Finalize` returns.
            report::warn(&error);
            let is_disagreement = error.kind() == ErrorKind::Disagreement;
            let class = if is_disagreement { job.host.err_arg } else { job.host.err_other };
            let code = job.error_codes.of(&job.host, class, error);
            LATE_ERROR.store(job.raise(world, code), Relaxed);
        }
        requests::release_orphans(job);
        stop_serving();
        let mut quiet = job.quiet;
        // SAFETY: the communicator is this library's own, and is probed no more.
        unsafe { pmpi!(Comm_free(&raw mut quiet)) };
    }
    report::print();
    SUCCESS
}

/// Finalisation begins by deleting the attributes of `MPI_COMM_SELF`, last set first. The program's
/// callbacks may still make and complete calls, so the job stops in one that was set before them.
fn stop_at_finalize(host: &Host) {
    let stop: OnDelete = stop;
    // SAFETY: the callbacks have MPI's signatures.
    unsafe {
        let mut keyval = new_key(|copy, key| pmpi!(Comm_create_keyval(copy, stop, key, 0usize)));
        pmpi!(Comm_set_attr(host.comm_self, keyval, 0usize));
        pmpi!(Comm_free_keyval(&raw mut keyval));
    }
}

#[unsafe(export_name = "MPI_Finalize")]
unsafe extern "C" fn finalize() -> c_int {
    match job() {
        None => report::print(),
        // As from an exit handler that it inherited. The host would end its parent's part in the job.
        Some(job) if job.is_forked() => return SUCCESS,
        Some(_) => {}
    }
    // SAFETY: it takes nothing.
    let code = unsafe { pmpi!(Finalize()) };
    // With a session still open, a host may keep the attributes for later. It takes no probes now.
    if let Some(job) = serving_job() {
        stop_serving();
        raw::leave(&job.communicators.world().comm);
    }
    report::print();
    if code == SUCCESS { LATE_ERROR.load(Relaxed) } else { code }
}
