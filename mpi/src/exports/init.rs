//! Start-up and shutdown: whether rondel serves this job, which all of its ranks decide together.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

use rondel::{Comm, Settings, raw};
use rondel_progress::Companion;
use rondel_transport::launch::Launcher;

use super::{communicators, requests, types};
use crate::host::{self, Handle, Handles, Host, OnDelete, SUCCESS, new_key, pmpi, progress};
use crate::job::{Job, advance_host, job, serving_job, stop_serving};
use crate::launcher::World;
use crate::machine::routes;
use crate::mistakes::warn_of_difference;
use crate::raising::raise_on_leaving;
use crate::requests::Requests;
use crate::warning::warn;
use crate::{report, settings, threads, tune};

static HOST: Companion = Companion { advance: advance_host, timer: None };
static TIMED_HOST: Companion = Companion { timer: Some(report::times::idle_timer()), ..HOST };

/// The code of an error that this rank heard of only as it left.
static LATE_ERROR: AtomicI32 = AtomicI32::new(SUCCESS);

/// Whether this rank has ever opened a session.
static HAS_SESSIONS: AtomicBool = AtomicBool::new(false);

/// The job's communicator, if its network is fit to take the host's place.
fn join(settings: &Settings, world: &World<'_>) -> Result<Comm, String> {
    let mut launcher = Launcher::new(world.rank, world.ranks, |own| Ok(world.exchange(own)));
    let comm = raw::join(settings, &mut launcher).map_err(|cause| cause.to_string());
    let comm = world.all_or_none(comm)?;
    let Some(nodes) = raw::nodes(&comm) else { return Ok(comm) };
    match raw::unused_rdma(&comm) {
        Some(unused) if unused.joins_nodes() => {
            raw::abandon(&comm);
            return Err(format!("{unused}. To be served over TCP, set RONDEL_TRANSPORT=shm,tcp"));
        }
        Some(unused) if world.rank == 0 => warn(format_args!("using TCP between nodes: {unused}")),
        _ => {}
    }
    routes::check(world, &comm, nodes, settings)?;
    Ok(comm)
}

fn connect(
    host: Host,
    rank: usize,
    ranks: usize,
    fitness: Result<(), String>,
) -> Result<(), String> {
    let world = World { host: &host, rank, ranks };
    threads::begin(&host);
    let prepared = fitness.and_then(|()| Ok((Requests::new(&host)?, settings::adopt()?)));
    let (requests, settings) = world.all_or_none(prepared)?;
    let flags = [host.has_threads, tune::is_wanted(), settings::wants_report() == Ok(true)];
    let flags = world.exchange(&flags.map(u8::from));
    let all_have_threads = flags.entries().all(|it| it[0] == 1);
    let any_tunes = flags.entries().any(|it| it[1] == 1);
    let is_timed = flags.entries().take(1).all(|it| it[2] == 1);
    let comm = join(&settings, &world)?;

    progress::begin();
    stop_at_finalize(&host);
    // SAFETY: this library handles only calls that it has started, and its companion only calls C.
    let engine = unsafe { raw::channel(&comm) }.engine();
    engine.share_waits_with(if is_timed { &TIMED_HOST } else { &HOST });
    let _ = engine.with(|it| it.tolerate_mistakes(warn_of_difference));
    let comm = if any_tunes { tune::tuned(&world, comm) } else { comm };
    if is_timed {
        report::start_timing(&host, rank, ranks);
    }
    Job::begin(host, comm, requests, all_have_threads, [communicators::on_free, types::on_free]);
    Ok(())
}

/// The rank that a launcher gave this process, for when the host cannot be asked.
fn launched_as() -> Option<usize> {
    let names = ["PMIX_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"];
    names.iter().find_map(|name| std::env::var(name).ok()?.parse().ok())
}

/// Follows the host's initialisation, which gave `code`. A rank that is not fit still takes part, to object.
fn start(code: c_int, fitness: Result<(), String>) -> c_int {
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
        connect(host, rank as usize, ranks as usize, fitness)
    });
    if rank == 0 && settings::wants_report() == Ok(true) {
        report::start_counting();
    }
    if let Err(reason) = job {
        if rank == 0 {
            warn(format_args!("standing aside, so the host MPI runs every call: {reason}"));
        }
        report::stand_aside(reason);
    }
    SUCCESS
}

/// Follows `MPI_Init`. If that has not led here, a tool has gone round this library, and will again.
fn start_unless_started(code: c_int) -> c_int {
    let cause = "a profiling tool calls the host directly; put this library after it in LD_PRELOAD";
    let mut is_initialised = 0;
    // Serial builds of some programs have a stand-in for MPI_Init, and no MPI.
    if host::find(c"PMPI_Initialized").is_some() {
        // SAFETY: it takes only a place for its answer.
        unsafe { pmpi!(Initialized(&raw mut is_initialised)) };
    }
    if is_initialised != 0 { start(code, Err(cause.to_owned())) } else { code }
}

export!("Init", (argc: *mut c_int, argv: *mut c_void) -> c_int {
    host::arrange();
    // SAFETY: the arguments are the program's own.
    start(unsafe { pmpi!(Init(argc, argv)) }, Ok(()))
}, after a tool start_unless_started);

export!("Init_thread", (argc: *mut c_int, argv: *mut c_void, required: c_int, provided: *mut c_int) -> c_int {
    host::arrange();
    // SAFETY: the arguments are the program's own.
    start(unsafe { pmpi!(Init_thread(argc, argv, required, provided)) }, Ok(()))
}, after a tool start_unless_started);

// A session's threads may call while the world's do, whatever the level of either.
export!("Session_init", (info: Handle, handler: Handle, session: Handles) -> c_int {
    threads::allow_concurrency();
    HAS_SESSIONS.store(true, Relaxed);
    // SAFETY: the arguments are the program's own.
    unsafe { pmpi!(Session_init(info, handler, session)) }
});

/// Finishes the pending calls and reports. The host takes any later collective.
extern "C-unwind" fn stop(_: Handle, _: c_int, _: usize, _: usize) -> c_int {
    if let Some(job) = serving_job() {
        let world = &job.communicators.world().comm;
        job.communicators.follow_all_revoking(false);
        if let Err((error, call)) = raw::finalize(world) {
            LATE_ERROR.store(raise_on_leaving(job, &error, call), Relaxed);
        }
        requests::release_orphans(job);
        stop_serving();
        progress::end(&job.host);
        report::await_times(&job.host);
        job.stand_ins.end();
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

fn finalize() -> c_int {
    match job() {
        None => report::print(),
        // As from an exit handler that it inherited. The host would end its parent's part in the job.
        Some(job) if job.is_forked() => return SUCCESS,
        Some(job) => {
            report::hand_in_times(&job.host);
            // `stop` may then never be called.
            if HAS_SESSIONS.load(Relaxed) {
                report::await_times(&job.host);
            }
        }
    }
    // SAFETY: it takes nothing.
    let code = unsafe { pmpi!(Finalize()) };
    // With a session still open, a host may keep the attributes for later. It takes no more calls.
    if let Some(job) = serving_job() {
        stop_serving();
        progress::forget();
        raw::leave(&job.communicators.world().comm, rondel_progress::Linger::Never);
    }
    report::print();
    if code == SUCCESS { LATE_ERROR.load(Relaxed) } else { code }
}

export!("Finalize", () -> c_int { finalize() });
