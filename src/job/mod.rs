//! Joining a job, and leaving it.

mod exchange;
mod leaving;
mod threads;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rondel_launch::{self as launch, Launcher};
use rondel_progress::{Context, Group, Linger, clean_up};
use rondel_transport::connect::{self, Connected};
use rondel_transport::{Frames, Seating, shm};

use crate::trace::{self, Trace};
use crate::{Comm, Engine, Error, ErrorKind, Result, Settings};
use leaving::Membership;
pub(crate) use threads::{join_threads, run_threads};

/// What `rondel run` tells each rank: the job's name, the rank, and the number of ranks.
pub(crate) const LAUNCHER_VARIABLES: [&str; 3] = ["RONDEL_JOB", "RONDEL_RANK", "RONDEL_RANKS"];

/// A rank's membership of its job, which ends when this is dropped.
pub(crate) struct Job {
    pub engine: Engine,
    pub heap: shm::Heap,
    membership: Arc<Membership>,
    /// How long it waits for the other ranks when it is dropped.
    linger: Linger,
    everyone: Group,
    pub seating: Seating,
    /// Where schedules are written, if anywhere.
    pub dump_folder: Option<PathBuf>,
    /// Whether `spawn` leaves for a rank that panics. It first notes the panic, so that one which
    /// the departure causes on a peer is not taken for the first.
    is_spawned: bool,
    trace: Option<Arc<Trace>>,
    /// How long it waits to hand in its trace.
    trace_patience: Duration,
}

impl Job {
    /// Fails in a forked child, where a lock may be held by a thread that is not there.
    pub fn check_process(&self) -> Result<()> {
        self.engine.check_process().map_err(Error::of_call)
    }

    /// Leaves together with the other ranks.
    pub fn finalize(&self) -> Result<()> {
        self.check_process()?;
        let left = self.membership.finalize();
        self.finish_trace(self.trace_patience);
        left
    }

    /// The error of a call that had succeeded, if that is what `finalize` has failed with.
    pub fn unheard(&self) -> Option<&rondel_progress::CallError> {
        self.membership.verdict()?.unheard.as_deref()
    }

    /// Leaves where no error can be returned.
    pub fn leave(&self, linger: Linger) {
        self.membership.leave(linger);
        self.finish_trace(self.trace_patience);
    }

    fn finish_trace(&self, patience: Duration) {
        // `spawn` finishes the traces once all ranks have ended, so that none waits for another.
        if let Some(trace) = self.trace.as_ref().filter(|_| !self.is_spawned) {
            trace.finish(patience);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.engine.is_inherited() {
            // It has handles on threads that are not there.
            std::mem::forget(self.trace.take());
        } else if !std::thread::panicking() {
            self.leave(self.linger);
        } else if !self.is_spawned {
            // A rank that panics does not wait for its peers' calls.
            clean_up(|| {
                self.membership.die();
                self.finish_trace(self.trace_patience.min(trace::PATIENCE_IN_PANIC));
            });
        }
    }
}

/// Joins the job that a launcher started this process in, or with no launcher makes a job of one.
///
/// The launcher may be `rondel run`, MPICH's `mpiexec`, Open MPI's `mpirun`, Slurm's `srun`, or
/// anything that sets `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT`, as torchrun does.
///
/// It takes its [`Settings`] from the environment. A process can join its launcher's job once.
pub fn init() -> Result<Comm> {
    Settings::from_env()?.init()
}

/// Forms a job of `ranks` ranks with no launcher, through a way of your own to pass a few bytes, such as a
/// key-value store. A process may do so any number of times, and be in several jobs at once.
///
/// `exchange` gets this rank's entry, of at most 4 KiB, and returns the entries of all ranks in rank order.
/// Every rank calls it equally often, and only until `join` returns. It should give up on a rank that
/// never comes, since nothing else limits that wait. Whoever can read the entries can connect to the job.
///
/// It takes its [`Settings`] from the environment.
///
/// ```
/// use std::sync::{Barrier, Mutex};
///
/// let (board, barrier) = (Mutex::new(vec![Vec::new(); 2]), Barrier::new(2));
/// let rank = |rank: usize| {
///     let comm = rondel::join(rank, 2, |entry| {
///         board.lock().unwrap()[rank] = entry.to_vec();
///         barrier.wait();
///         let entries = board.lock().unwrap().clone();
///         barrier.wait();
///         Ok::<_, std::io::Error>(entries)
///     })?;
///     comm.barrier()?;
///     comm.finalize()
/// };
/// std::thread::scope(|scope| {
///     let other = scope.spawn(|| rank(1));
///     rank(0).and(other.join().unwrap())
/// })?;
/// # Ok::<_, rondel::Error>(())
/// ```
pub fn join<E: std::fmt::Display>(
    rank: usize,
    ranks: usize,
    exchange: impl FnMut(&[u8]) -> Result<Vec<Vec<u8>>, E> + Send,
) -> Result<Comm> {
    Settings::from_env()?.join(rank, ranks, exchange)
}

/// Runs `rank` on `ranks` threads that form a job, and returns their results in rank order.
///
/// It takes its [`Settings`] from the environment. If a rank panics, the calls that need it fail,
/// and once all threads have ended the panic is returned as an error. So is a disagreement that
/// comes to light only as the ranks leave, such as a call that one of them has skipped.
pub fn spawn<R: Send>(ranks: usize, rank: impl Fn(Comm) -> R + Sync) -> Result<Vec<R>> {
    Settings::from_env()?.spawn(ranks, rank)
}

/// Runs `rank` in the job that a launcher started this process in, or with no launcher on `ranks`
/// threads, so that one program works both ways.
///
/// It takes its [`Settings`] from the environment. Among threads, a panic is returned as by
/// [`spawn`]. Otherwise the error is the earliest, not one that a failed rank's leaving has caused.
///
/// ```
/// fn main() -> rondel::Result<()> {
///     rondel::init_or_spawn(4, |comm| comm.barrier())
/// }
/// ```
pub fn init_or_spawn<E: From<Error> + Send>(
    ranks: usize,
    rank: impl Fn(&Comm) -> Result<(), E> + Sync,
) -> Result<(), E> {
    if launch::is_launched() {
        let comm = init()?;
        rank(&comm)?;
        return Ok(comm.finalize()?);
    }
    let (errors, in_order) = std::sync::mpsc::channel();
    let spawned = spawn(ranks, |comm| rank(&comm).map_err(|error| errors.send(error)));
    match (spawned, in_order.try_recv()) {
        (Err(error), _) if error.kind() == ErrorKind::Panicked => Err(error.into()),
        // A rank that gave up early has also skipped calls.
        (_, Ok(error)) => Err(error),
        (spawned, Err(_)) => Ok(spawned.map(drop)?),
    }
}

fn startup(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Startup, cause)
}

/// Gives the full path, which holds even if the program changes its working directory.
fn make_dump_folder(path: &Path) -> Result<PathBuf> {
    fs::create_dir_all(path).and_then(|()| fs::canonicalize(path)).map_err(|cause| {
        let message = format!("RONDEL_DUMP={}: cannot make the folder: {cause}", path.display());
        Error::new(ErrorKind::Setting, message)
    })
}

impl Settings {
    /// Like [`init`], with these settings.
    pub fn init(&self) -> Result<Comm> {
        static HAS_JOINED: AtomicBool = AtomicBool::new(false);
        if launch::is_launched() && HAS_JOINED.swap(true, Relaxed) {
            return Err(startup("this process has already joined its job"));
        }
        match launch::from_env(self.join_patience()).map_err(startup)? {
            Some(launcher) => self.join_as_process(launcher),
            None => self.start(|| Ok(connect::threads(1).map_err(startup)?.remove(0)), false),
        }
    }

    /// Like [`join`], with these settings.
    pub fn join<E: std::fmt::Display>(
        &self,
        rank: usize,
        ranks: usize,
        exchange: impl FnMut(&[u8]) -> Result<Vec<Vec<u8>>, E> + Send,
    ) -> Result<Comm> {
        self.join_as_process(exchange::launcher(rank, ranks, exchange).map_err(startup)?)
    }

    fn join_as_process(&self, mut launcher: Launcher) -> Result<Comm> {
        self.join_through(&mut launcher, false).inspect(|it| it.job.membership.leave_at_exit())
    }

    /// Like [`spawn`], with these settings.
    pub fn spawn<R: Send>(&self, ranks: usize, rank: impl Fn(Comm) -> R + Sync) -> Result<Vec<R>> {
        run_threads(self.comms_of_threads(ranks)?, rank)
    }

    fn comms_of_threads(&self, ranks: usize) -> Result<Vec<Comm>> {
        if !self.network.prefers_shared_memory() || self.trace_file.is_some() {
            return join_threads(ranks, &|_| self.clone());
        }
        let all = connect::threads(ranks).map_err(startup)?;
        all.into_iter().map(|it| Ok(self.world(self.start_job(it, true)?))).collect()
    }

    fn join_through(&self, launcher: &mut Launcher, is_spawned: bool) -> Result<Comm> {
        let comm = self.join_quietly(launcher, is_spawned)?;
        if let Some(unused) = comm.job.seating.unused_rdma().filter(|_| comm.rank() == 0) {
            tracing::warn!("using TCP between nodes: {unused}");
        }
        Ok(comm)
    }

    pub(crate) fn join_quietly(&self, launcher: &mut Launcher, is_spawned: bool) -> Result<Comm> {
        let options = connect::Options {
            common: self.common(),
            patience: self.join_patience(),
            ..self.network.clone()
        };
        let connect = || {
            connect::connect(launcher, &options)
                .map_err(|cause| startup(format_args!("rank {}: {cause}", launcher.rank())))
        };
        self.start(connect, is_spawned)
    }

    fn start(
        &self,
        mut connect: impl FnMut() -> Result<Connected>,
        is_spawned: bool,
    ) -> Result<Comm> {
        let connected = connect()?;
        // Both come before anything that may fail on one rank alone.
        let for_trace =
            self.trace_file.as_deref().map(|it| connect().map(|end| (it, end))).transpose()?;
        let mut job = self.start_job(connected, is_spawned)?;
        if let Some((path, connected)) = for_trace {
            let side = self.for_side_job();
            let comm = side.world(side.start_job(connected, false)?);
            job.trace = Some(Arc::new(Trace::start(&job.engine, comm, path, self.trace_events())?));
        }
        Ok(self.world(job))
    }

    fn start_job(
        &self,
        Connected { end, seating, local_rank }: Connected,
        is_spawned: bool,
    ) -> Result<Job> {
        let (rank, ranks, heap) = (end.0.rank(), end.0.ranks(), end.0.heap());
        let dump_folder = self.dump_folder.as_deref().map(make_dump_folder).transpose()?;
        let engine = Engine::new(end, self.progress, self.progress_core(local_rank));
        let engine = engine.map_err(|cause| {
            startup(format_args!("rank {rank} cannot start its progress thread: {cause}"))
        })?;
        tracing::debug!(rank, ranks, progress = ?self.progress, "joined the job");
        engine.with(|it| *it.stall_limits() = self.stall_limits()).map_err(Error::of_call)?;
        Ok(Job {
            membership: Arc::new(Membership::new(engine.clone(), rank, self.timeout)),
            engine,
            heap,
            linger: if self.is_side_job { Linger::Never } else { Linger::Briefly },
            everyone: Group::new(rank, 0..ranks),
            seating,
            dump_folder,
            is_spawned,
            trace: None,
            trace_patience: self.patience(),
        })
    }

    fn world(&self, job: Job) -> Comm {
        let context = Context::new(job.everyone.clone(), self.selector.clone(), None, &job.seating);
        Comm::new(Arc::new(job), context, 0, None)
    }
}
