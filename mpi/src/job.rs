//! Start-up and shutdown: whether rondel serves this job, which all of its ranks decide together.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rondel::{Comm, ErrorKind, Settings, raw};
use rondel_transport::launch::Launcher;

use crate::communicators::{Communicator, Communicators};
use crate::errors::ErrorCodes;
use crate::held::HeldHandles;
use crate::host::{Abi, Handle, Host, SUCCESS, do_not_copy, pmpi};
use crate::launcher::World;
use crate::machine::{rdma, routes};
use crate::memory::Allocations;
use crate::mistakes::warn_of_difference;
use crate::report;
use crate::requests::Requests;
use crate::settings;
use crate::tune;
use crate::types::Types;

/// All state of a rank whose collectives are served. It lasts until the process ends.
pub struct Job {
    pub host: Host,
    pub engine: raw::Engine,
    pub world: Arc<Communicator>,
    pub communicators: Communicators,
    pub types: Types,
    pub requests: Requests,
    pub held: HeldHandles,
    pub allocations: Allocations,
    pub error_codes: ErrorCodes,
    /// Whether every rank has `MPI_THREAD_MULTIPLE`.
    pub may_call_from_any_thread: bool,
    /// A communicator on which nothing is ever sent: a probe advances the host only if it fails.
    pub quiet: usize,
    calls: AtomicU32,
    began: Instant,
    advanced_in_period: AtomicU32,
}

static JOB: AtomicPtr<Job> = AtomicPtr::new(std::ptr::null_mut());

/// The code of an error that this rank heard of only as it left.
static LATE_ERROR: AtomicI32 = AtomicI32::new(SUCCESS);

/// Whether collectives are still served. Requests outlive that, into the host's finalisation.
static HAS_FINALIZED: OnceLock<()> = OnceLock::new();

#[inline(always)]
pub fn job() -> Option<&'static Job> {
    // SAFETY: it is null, or a leaked job.
    unsafe { JOB.load(Acquire).as_ref() }
}

/// The job, if it takes new collectives.
#[inline(always)]
pub fn serving_job() -> Option<&'static Job> {
    job().filter(|_| HAS_FINALIZED.get().is_none())
}

/// Lets the host advance its own messages, which a rank that waits for rondel may be holding up.
pub fn advance_host() {
    if let Some(job @ Job { host, quiet, .. }) = serving_job() {
        // A forked child would take messages that are its parent's.
        if job.is_forked() {
            return;
        }
        let mut found = 0;
        // SAFETY: a probe changes nothing.
        unsafe {
            pmpi!(Iprobe(host.any_source, host.any_tag, *quiet, &raw mut found, host.status_ignore))
        };
    } else {
        tune::advance_host();
    }
}

const CALLS_PER_LOOK: u32 = 64;

/// A probe takes the time of several short calls, so there is at most one in this long.
const ADVANCE_PERIOD: Duration = Duration::from_micros(200);

impl Job {
    /// Whether this process is a child that the rank has forked.
    pub fn is_forked(&self) -> bool {
        self.engine.is_inherited()
    }

    /// Advances the host now and then, since a rank that always comes last never waits.
    #[inline(always)]
    pub fn note_call(&self) {
        // Threads may lose counts, which is cheaper than an atomic addition.
        let calls = self.calls.load(Relaxed).wrapping_add(1);
        self.calls.store(calls, Relaxed);
        if calls.is_multiple_of(CALLS_PER_LOOK) {
            self.advance_host_if_due();
        }
    }

    #[cold]
    fn advance_host_if_due(&self) {
        let period = (self.began.elapsed().as_nanos() / ADVANCE_PERIOD.as_nanos()) as u32;
        if self.advanced_in_period.swap(period, Relaxed) != period {
            advance_host();
        }
    }
}

/// The job's communicator, if its network is fit to take the host's place.
fn join(settings: &Settings, world: &mut World<'_>) -> Result<Comm, String> {
    let comm = raw::join(settings, world).map_err(|cause| cause.to_string());
    let comm = world.all_or_none(comm)?;
    let Some(nodes) = raw::nodes(&comm) else { return Ok(comm) };
    rdma::check(world, nodes).inspect_err(|_| raw::abandon(&comm))?;
    routes::check(world, &comm, nodes, settings)?;
    Ok(comm)
}

fn connect(host: Host, rank: usize, ranks: usize) -> Result<Job, String> {
    let (settings, mut level) = (settings::adopt(&host), 0);
    // SAFETY: it takes only a place for its answer.
    unsafe { pmpi!(Query_thread(&raw mut level)) };
    let mut world = World { host: &host, rank, ranks };
    let settings = world.all_or_none(settings)?;
    let flags = world.exchange(&[level == host.thread_multiple, tune::is_wanted()].map(u8::from));
    let all_have_threads = flags.as_ref().is_ok_and(|all| all.entries().all(|it| it[0] == 1));
    let any_tunes = flags.is_ok_and(|all| all.entries().any(|it| it[1] == 1));
    let comm = join(&settings, &mut world)?;

    // MPICH does not advance for a probe among one rank. Open MPI does, which saves an exchange here.
    let parent = if host.abi == Abi::OpenMpi { host.comm_self } else { host.comm_world };
    let mut quiet = 0usize;
    // SAFETY: it takes only a place for the new handle.
    unsafe { pmpi!(Comm_dup(parent, &raw mut quiet)) };
    stop_at_finalize(&host);
    // SAFETY: this library handles only calls that it has started, and `advance_host` only calls C.
    let engine = unsafe { raw::engine(&comm) }.clone();
    engine.share_waits_with(advance_host);
    engine.tolerate_mistakes(warn_of_difference);
    let comm = if any_tunes { tune::tuned(&world, comm, quiet) } else { comm };
    let world = Arc::new(Communicator::new(comm, host.comm_world));
    Ok(Job {
        communicators: Communicators::new(&host, &world),
        types: Types::new(),
        // SAFETY: MPI's rules.
        requests: unsafe { Requests::new(&host, level == host.thread_multiple) },
        held: HeldHandles::default(),
        allocations: Allocations::new(settings::wants_shared_memory() == Ok(true)),
        error_codes: ErrorCodes::default(),
        may_call_from_any_thread: all_have_threads,
        quiet,
        calls: AtomicU32::new(0),
        began: Instant::now(),
        advanced_in_period: AtomicU32::new(0),
        host,
        engine,
        world,
    })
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
    match job {
        Ok(job) => JOB.store(Box::leak(Box::new(job)), Release),
        Err(reason) => {
            if rank == 0 {
                report::warn(format_args!(
                    "standing aside, so the host MPI runs every call: {reason}"
                ));
            }
            report::stand_aside(reason);
        }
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
fn stop() {
    if let Some(job) = serving_job() {
        if let Err(error) = raw::finalize(&job.world.comm) {
            // Few programs look at what `MPI_Finalize` returns.
            report::warn(&error);
            let is_disagreement = error.kind() == ErrorKind::Disagreement;
            let class = if is_disagreement { job.host.err_arg } else { job.host.err_other };
            LATE_ERROR.store(job.raise(&job.world, job.error_code(class, error)), Relaxed);
        }
        job.requests.release_orphans(job);
        HAS_FINALIZED.get_or_init(|| ());
        let mut quiet = job.quiet;
        // SAFETY: the communicator is this library's own, and is probed no more.
        unsafe { pmpi!(Comm_free(&raw mut quiet)) };
    }
    report::print();
}

/// Finalisation begins by deleting the attributes of `MPI_COMM_SELF`, last set first. The program's
/// callbacks may still make and complete calls, so the job stops in one that was set before them.
fn stop_at_finalize(host: &Host) {
    extern "C" fn on_delete(_: Handle, _: c_int, _: usize, _: usize) -> c_int {
        stop();
        SUCCESS
    }
    let mut keyval: c_int = 0;
    // SAFETY: the callbacks have MPI's signatures.
    unsafe {
        pmpi!(Comm_create_keyval(
            do_not_copy as *const (),
            on_delete as *const (),
            &raw mut keyval,
            0usize
        ));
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
        HAS_FINALIZED.get_or_init(|| ());
        raw::leave(&job.world.comm);
    }
    report::print();
    if code == SUCCESS { LATE_ERROR.load(Relaxed) } else { code }
}
