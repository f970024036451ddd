//! Communicators, and joining a job.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use rondel::Collective::*;
use rondel::raw::{self, Channel};
use rondel::{ErrorKind, Settings};
use rondel_progress::{CallKind, Compound, Pair};

use crate::call::{Arguments, Call, Made};
use crate::error::{error, invalid, of_rondel, refuse};
use crate::job::Job;
use crate::operator::Operator;
use crate::recovery::{self, Flags, Vote};
use crate::request::{self, Persistent, Request};
use crate::schedule::Schedule;
use crate::{sizing, waiting};

/// What `rondel.Comm` inherits.
#[pyclass(module = "rondel._native", frozen, subclass)]
pub struct Comm {
    comm: Arc<rondel::Comm>,
    job: Arc<Job>,
}

/// The settings of the environment. The first call also starts the log.
fn settings() -> PyResult<Settings> {
    static LOG: OnceLock<Result<(), String>> = OnceLock::new();
    LOG.get_or_init(raw::log_to_stderr)
        .as_ref()
        .map_err(|it| error(ErrorKind::Setting, &[], it))?;
    Settings::from_env().map_err(of_rondel)
}

/// Joins the launcher's job.
#[pyfunction]
pub fn init(py: Python<'_>) -> PyResult<Comm> {
    let settings = settings()?;
    waiting::for_thread(py, move || settings.init())?.map(Comm::world).map_err(of_rondel)
}

/// Forms a job through `exchange`. `timeout` limits rondel's own waits at start-up, in seconds.
#[pyfunction]
#[pyo3(signature = (rank, ranks, exchange, timeout = None))]
pub fn join(
    py: Python<'_>,
    rank: usize,
    ranks: usize,
    exchange: Py<PyAny>,
    timeout: Option<f64>,
) -> PyResult<Comm> {
    let settings = match timeout {
        Some(seconds) => settings()?.join_timeout(limit(seconds)?),
        None => settings()?,
    };
    let mut raised = None;
    let exchange = |entry: &[u8]| {
        Python::attach(|py| {
            let entries = exchange.call1(py, (entry,)).and_then(|it| it.extract(py));
            entries.map_err(|cause| raised.insert(cause).to_string())
        })
    };
    let joined = py.detach(|| settings.join(rank, ranks, exchange));
    joined.map(Comm::world).map_err(|failure| match raised {
        Some(interruption) if !interruption.is_instance_of::<PyException>(py) => interruption,
        cause => {
            let failure = of_rondel(failure);
            failure.set_cause(py, cause);
            failure
        }
    })
}

fn limit(seconds: f64) -> PyResult<Duration> {
    match seconds > 0.0 {
        true => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        false => Err(error(ErrorKind::Argument, &[], format_args!("{seconds} s is no time limit"))),
    }
}

/// A communicator of the same class and job as `parent`.
fn child<'py>(
    parent: &Bound<'py, Comm>,
    made: rondel::Result<rondel::Comm>,
) -> PyResult<Bound<'py, PyAny>> {
    let comm = Comm { comm: Arc::new(made.map_err(of_rondel)?), job: parent.get().job.clone() };
    parent.get_type().call1((comm,))
}

/// The same for one that its ranks have to agree on.
fn agreed_child<'py>(
    parent: &Bound<'py, Comm>,
    make: impl FnOnce(&rondel::Comm) -> rondel::Result<rondel::Comm> + Send + 'static,
) -> PyResult<Bound<'py, PyAny>> {
    let comm = parent.get().comm.clone();
    child(parent, waiting::for_thread(parent.py(), move || make(&comm))?)
}

fn shrinking(parent: &Bound<'_, Comm>) -> PyResult<Vote> {
    let kept = parent.clone().unbind();
    recovery::vote(parent.py(), parent.get().channel(), (Compound::Shrink, 0), move |py, ballot| {
        child(kept.bind(py), Ok(raw::shrunk(&kept.get().comm, ballot))).map(Bound::unbind)
    })
}

impl Comm {
    fn world(world: rondel::Comm) -> Self {
        let comm = Arc::new(world);
        Self { job: Job::new(comm.clone()), comm }
    }

    fn channel(&self) -> &Channel {
        // SAFETY: this crate collects and detaches only its own calls, and no code that it hands over unwinds.
        unsafe { raw::channel(&self.comm) }
    }

    fn pair(&self, peer: isize, tag: u32, is_sender: bool) -> PyResult<Pair> {
        let (rank, ranks) = (self.rank(), self.ranks());
        let known = usize::try_from(peer).ok().filter(|&peer| peer < ranks);
        known.map(|peer| Pair { peer, tag, is_sender }).ok_or_else(|| {
            let call = if is_sender { "send" } else { "recv" };
            let why = format!("rank {rank}, {call}: there is no rank {peer} among {ranks}");
            error(ErrorKind::Argument, &[rank], why)
        })
    }

    fn self_sizing(&self, py: Python<'_>, call: &sizing::Arguments<'_>) -> PyResult<Made> {
        let pair =
            |(peer, tag, is_sender)| self.pair(peer as isize, u32::try_from(tag)?, is_sender);
        let pair = call.end().map(pair).transpose()?;
        Ok(Call::compound(py, sizing::prepare(py, self.channel(), call, pair)?))
    }
}

/// Defines the methods. A call has the names of its three forms, its signature in Python, its parameters
/// and an expression that makes `Arguments` of those.
macro_rules! methods {
    (
        calls($this:ident) {$(
            $(#[$doc:meta])*
            $blocking:ident, $nonblocking:ident, $persistent:ident
            $signature:tt ($($parameter:ident: $type:ty),*) => $arguments:expr;
        )*}
        $($others:tt)*
    ) => {
        #[pymethods]
        impl Comm {
            $(
                $(#[$doc])*
                #[pyo3(signature = $signature)]
                fn $blocking<'py>(&$this, py: Python<'py>, $($parameter: $type),*) -> PyResult<Py<PyAny>> {
                    request::run(py, &$this.job, $this.channel(), Call::make(py, $this.channel(), &$arguments)?)
                }

                #[doc = concat!("Starts `", stringify!($blocking), "`, and returns its request.")]
                #[pyo3(signature = $signature)]
                fn $nonblocking<'py>(&$this, py: Python<'py>, $($parameter: $type),*) -> PyResult<Request> {
                    Request::start(&$this.job, $this.channel(), Call::make(py, $this.channel(), &$arguments)?)
                }

                #[doc = concat!("Sets up `", stringify!($blocking), "` to be started many times.")]
                #[pyo3(signature = $signature)]
                fn $persistent<'py>(
                    &$this, py: Python<'py>, $($parameter: $type),*
                ) -> PyResult<Bound<'py, Persistent>> {
                    Persistent::new(py, &$this.job, $this.channel(), &$arguments)
                }
            )*
            $($others)*
        }
    };
}

type Any<'py> = Bound<'py, PyAny>;

methods! {
    calls(self) {
        /// Returns once every rank has entered it.
        barrier, ibarrier, barrier_init () () => Arguments::new(Barrier);

        /// Gives every rank the array of `root`.
        bcast, ibcast, bcast_init (array, root = 0) (array: &Any<'py>, root: isize)
            => Arguments::new(Bcast).in_place_or(array, None).with_root(root);

        /// Gives `root` the arrays of all ranks, combined element by element, in place or in `out`.
        reduce, ireduce, reduce_init (array, op = Operator::Sum, root = 0, *, out = None)
            (array: &Any<'py>, op: Operator, root: isize, out: Option<&Any<'py>>)
            => Arguments::new(Reduce).in_place_or(array, out).with_operator(op).with_root(root);

        /// Gives every rank the arrays of all ranks, combined element by element, in place or in `out`.
        allreduce, iallreduce, allreduce_init (array, op = Operator::Sum, *, out = None)
            (array: &Any<'py>, op: Operator, out: Option<&Any<'py>>)
            => Arguments::new(Allreduce).in_place_or(array, out).with_operator(op);

        /// Gives rank r the arrays of ranks 0 to r, combined element by element, in place or in `out`.
        scan, iscan, scan_init (array, op = Operator::Sum, *, out = None)
            (array: &Any<'py>, op: Operator, out: Option<&Any<'py>>)
            => Arguments::new(Scan).in_place_or(array, out).with_operator(op);

        /// Like `scan`, without the rank's own array. The output of rank 0 is left as it is.
        exscan, iexscan, exscan_init (array, op = Operator::Sum, *, out = None)
            (array: &Any<'py>, op: Operator, out: Option<&Any<'py>>)
            => Arguments::new(Exscan).in_place_or(array, out).with_operator(op);

        /// Gives rank r block r of all arrays, combined. The blocks are equal.
        reduce_scatter_block, ireduce_scatter_block, reduce_scatter_block_init (array, out, op = Operator::Sum)
            (array: &Any<'py>, out: &Any<'py>, op: Operator)
            => Arguments::new(ReduceScatterBlock).between(array, out).with_operator(op);

        /// Like `reduce_scatter_block`, with `array` as a list or as `Blocks`, whose sizes all ranks share.
        reduce_scatter, ireduce_scatter, reduce_scatter_init (array, out, op = Operator::Sum)
            (array: &Any<'py>, out: &Any<'py>, op: Operator)
            => Arguments::new(ReduceScatter).between(array, out).with_operator(op);

        /// Puts the array of rank r in block r of `out` on `root`. The blocks are equal.
        gather, igather, gather_init (array, out, root = 0)
            (array: &Any<'py>, out: &Any<'py>, root: isize)
            => Arguments::new(Gather).between(array, out).with_root(root);

        /// Like `gather`, with the root's `out` as a list or as `Blocks`.
        gatherv, igatherv, gatherv_init (array, out, root = 0)
            (array: &Any<'py>, out: &Any<'py>, root: isize)
            => Arguments::new(Gatherv).between(array, out).with_root(root);

        /// Puts block r of the array of `root` in `out` on rank r. The blocks are equal.
        scatter, iscatter, scatter_init (array, out, root = 0)
            (array: &Any<'py>, out: &Any<'py>, root: isize)
            => Arguments::new(Scatter).between(array, out).with_root(root);

        /// Like `scatter`, with the root's `array` as a list or as `Blocks`.
        scatterv, iscatterv, scatterv_init (array, out, root = 0)
            (array: &Any<'py>, out: &Any<'py>, root: isize)
            => Arguments::new(Scatterv).between(array, out).with_root(root);

        /// Puts the array of rank r in block r of `out` on every rank. The blocks are equal.
        allgather, iallgather, allgather_init (array, out)
            (array: &Any<'py>, out: &Any<'py>)
            => Arguments::new(Allgather).between(array, out);

        /// Like `allgather`, with `out` as a list or as `Blocks`, whose sizes all ranks share.
        allgatherv, iallgatherv, allgatherv_init (array, out)
            (array: &Any<'py>, out: &Any<'py>)
            => Arguments::new(Allgatherv).between(array, out);

        /// Puts block s of the array of rank r in block r on rank s, in place or in `out`. The blocks are equal.
        alltoall, ialltoall, alltoall_init (array, out = None)
            (array: &Any<'py>, out: Option<&Any<'py>>)
            => Arguments::new(Alltoall).in_place_or(array, out);

        /// Like `alltoall`, with each buffer as a list or as `Blocks`.
        alltoallv, ialltoallv, alltoallv_init (array, out = None)
            (array: &Any<'py>, out: Option<&Any<'py>>)
            => Arguments::new(Alltoallv).in_place_or(array, out);

        /// Like `alltoallv`, with lists whose arrays may differ in type.
        alltoallw, ialltoallw, alltoallw_init (array, out = None)
            (array: &Any<'py>, out: Option<&Any<'py>>)
            => Arguments::new(Alltoallw).in_place_or(array, out);

        /// Sends the array to all `destinations`, and fills a block of `out` from each of the `sources`.
        neighbor_allgather, ineighbor_allgather, neighbor_allgather_init (array, out)
            (array: &Any<'py>, out: &Any<'py>)
            => Arguments::new(NeighborAllgather).between(array, out);

        /// Like `neighbor_allgather`, with `out` as a list or as `Blocks`.
        neighbor_allgatherv, ineighbor_allgatherv, neighbor_allgatherv_init (array, out)
            (array: &Any<'py>, out: &Any<'py>)
            => Arguments::new(NeighborAllgatherv).between(array, out);

        /// Like `neighbor_allgather`, with a block of the array for each destination.
        neighbor_alltoall, ineighbor_alltoall, neighbor_alltoall_init (array, out)
            (array: &Any<'py>, out: &Any<'py>)
            => Arguments::new(NeighborAlltoall).between(array, out);

        /// Like `neighbor_alltoall`, with each buffer as a list or as `Blocks`.
        neighbor_alltoallv, ineighbor_alltoallv, neighbor_alltoallv_init (array, out)
            (array: &Any<'py>, out: &Any<'py>)
            => Arguments::new(NeighborAlltoallv).between(array, out);

        /// Like `neighbor_alltoallv`, with lists whose arrays may differ in type.
        neighbor_alltoallw, ineighbor_alltoallw, neighbor_alltoallw_init (array, out)
            (array: &Any<'py>, out: &Any<'py>)
            => Arguments::new(NeighborAlltoallw).between(array, out);

        /// Sends to `peer`. The sends and the recvs with one tag meet in order, and have the same size.
        send, isend, send_init (array, peer, tag = 0) (array: &Any<'py>, peer: isize, tag: u32)
            => Arguments::of_pair(self.pair(peer, tag, true)?, array);

        /// Receives what `peer` sends with `tag`. There are no wildcards.
        recv, irecv, recv_init (array, peer, tag = 0) (array: &Any<'py>, peer: isize, tag: u32)
            => Arguments::of_pair(self.pair(peer, tag, false)?, array);
    }

    #[new]
    fn new(same: &Self) -> Self {
        Self { comm: same.comm.clone(), job: same.job.clone() }
    }

    /// This rank's number, from 0.
    #[getter]
    fn rank(&self) -> usize {
        self.comm.rank()
    }

    /// The number of ranks.
    #[getter]
    fn ranks(&self) -> usize {
        self.comm.ranks()
    }

    /// Who fills each block of a neighbor call's output. `None` is past the edge of a grid.
    #[getter]
    fn sources(&self) -> Vec<Option<usize>> {
        self.comm.sources().to_vec()
    }

    /// Who gets each block of a neighbor call's input. `None` is past the edge of a grid.
    #[getter]
    fn destinations(&self) -> Vec<Option<usize>> {
        self.comm.destinations().to_vec()
    }

    /// This rank's place on the grid, if the communicator has one.
    #[getter]
    fn coordinates(&self) -> Option<Vec<usize>> {
        self.comm.grid().map(|grid| grid.coordinates(self.rank()))
    }

    /// The same ranks, with calls that are independent of this communicator's.
    fn dup<'py>(this: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        child(this, this.get().comm.dup())
    }

    /// The ranks that give the same `color`, ordered by `key` and then by their rank here.
    #[pyo3(signature = (color, key = 0))]
    fn split<'py>(this: &Bound<'py, Self>, color: isize, key: isize) -> PyResult<Any<'py>> {
        agreed_child(this, move |comm| comm.split(color as usize, key.abs_diff(isize::MIN)))
    }

    /// The ranks on this rank's node.
    fn split_by_node<'py>(this: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        agreed_child(this, rondel::Comm::split_by_node)
    }

    /// These `ranks`, in this order. They alone make the call, all with the same list. It sends nothing.
    fn among<'py>(this: &Bound<'py, Self>, ranks: Vec<isize>) -> PyResult<Any<'py>> {
        let (rank, comm) = (this.get().rank(), &this.get().comm);
        if let Some(negative) = ranks.iter().find(|&&it| it < 0) {
            let why = format!("rank {rank}, among: there is no rank {negative}");
            return Err(error(ErrorKind::Argument, &[rank], why));
        }
        child(this, comm.among(&Vec::from_iter(ranks.into_iter().map(isize::unsigned_abs))))
    }

    /// The same ranks on a grid, in row-major order. For each dimension, a rank's neighbours are the one
    /// below and the one above.
    fn cartesian<'py>(this: &Bound<'py, Self>, dims: Vec<usize>, periodic: Vec<bool>) -> PyResult<Any<'py>> {
        agreed_child(this, move |comm| comm.cartesian(&dims, &periodic))
    }

    /// The slice of this grid through this rank that has the dimensions marked in `keep`.
    fn subgrid<'py>(this: &Bound<'py, Self>, keep: Vec<bool>) -> PyResult<Any<'py>> {
        agreed_child(this, move |comm| comm.subgrid(&keep))
    }

    /// The same ranks on a directed graph. Each names the ranks that it receives from and sends to.
    fn graph<'py>(
        this: &Bound<'py, Self>,
        sources: Vec<usize>,
        destinations: Vec<usize>,
    ) -> PyResult<Any<'py>> {
        agreed_child(this, move |comm| comm.graph(&sources, &destinations))
    }

    /// This same communicator, with algorithms forced for the calls that are made through the result, as in
    /// "allreduce=ring".
    fn using<'py>(this: &Bound<'py, Self>, algorithms: &str) -> PyResult<Any<'py>> {
        child(this, this.get().comm.using(algorithms))
    }

    /// This same communicator, with a time limit for each call that is made through the result.
    fn with_timeout<'py>(this: &Bound<'py, Self>, seconds: f64) -> PyResult<Any<'py>> {
        child(this, Ok(this.get().comm.with_timeout(limit(seconds)?)))
    }

    /// What this communicator would run for `collective` on `nbytes`. It sends nothing.
    #[pyo3(signature = (collective, nbytes = 8))]
    fn schedule(&self, collective: &str, nbytes: usize) -> PyResult<Schedule> {
        Schedule::new(collective, self.ranks(), |collective| self.comm.dump(collective, nbytes))
    }

    /// Advances this rank's calls without blocking, and says whether any is still pending.
    fn progress(&self, py: Python<'_>) -> bool {
        py.detach(|| self.comm.progress())
    }

    /// Makes this communicator's pending and later calls fail on all of its ranks, but for `agree` and
    /// `shrink`. Any rank may do so at any time, and it does not wait.
    fn revoke(&self, py: Python<'_>) {
        py.detach(|| self.comm.revoke());
    }

    /// Whether this rank has revoked the communicator, or has heard that another has.
    #[getter]
    fn is_revoked(&self, py: Python<'_>) -> bool {
        py.detach(|| self.comm.is_revoked())
    }

    /// The ranks that this one knows to have failed, in ascending order. It does not wait.
    fn failed(&self, py: Python<'_>) -> Vec<usize> {
        py.detach(|| self.comm.failed())
    }

    /// Gives all surviving ranks the bitwise AND of their `flags`, which are booleans or integers.
    #[pyo3(signature = (flags = Flags::Boolean(true)), text_signature = "($self, flags=True)")]
    fn agree(&self, py: Python<'_>, flags: Flags) -> PyResult<Py<PyAny>> {
        let (channel, made) = recovery::agree(py, self.channel(), flags)?;
        request::run(py, &self.job, &channel, made)
    }

    /// Starts `agree`, and returns its request.
    #[pyo3(signature = (flags = Flags::Boolean(true)), text_signature = "($self, flags=True)")]
    fn iagree(&self, py: Python<'_>, flags: Flags) -> PyResult<Request> {
        let (channel, made) = recovery::agree(py, self.channel(), flags)?;
        Request::start(&self.job, &channel, made)
    }

    /// The surviving ranks, in their order here. It may include one that died during the call.
    fn shrink(this: &Bound<'_, Self>) -> PyResult<Py<PyAny>> {
        let (channel, made) = shrinking(this)?;
        request::run(this.py(), &this.get().job, &channel, made)
    }

    /// Starts `shrink`, and returns its request.
    fn ishrink(this: &Bound<'_, Self>) -> PyResult<Request> {
        let (channel, made) = shrinking(this)?;
        Request::start(&this.get().job, &channel, made)
    }

    /// Finishes this rank's pending calls, waits for all other ranks, and leaves the job.
    ///
    /// It raises if a rank skipped a call or died, or if a request that nobody waited for has failed.
    fn finalize(&self, py: Python<'_>) -> PyResult<()> {
        self.job.finalize(py)
    }

    /// Fails this rank's pending calls and leaves the job at once. The other ranks take it for dead.
    fn abandon(&self, py: Python<'_>) {
        self.job.abandon(py);
    }

    fn __repr__(&self) -> String {
        format!("<rondel.Comm: rank {} of {}>", self.rank(), self.ranks())
    }

    /// Finishes the pending calls and leaves the job, without waiting long for the other ranks.
    fn _leave(&self, py: Python<'_>) -> PyResult<()> {
        self.job.leave(py)
    }

    /// Whether this rank has yet to leave the job.
    fn _is_joined(&self) -> bool {
        self.job.is_joined()
    }

    /// Tells the engine whether the program's threads leave a core to spare.
    fn _set_spare_core(&self, has_one: bool) {
        self.job.engine().set_spare_core(has_one);
    }

    /// Makes a self-sizing call.
    fn _run(&self, py: Python<'_>, call: sizing::Arguments<'_>) -> PyResult<Py<PyAny>> {
        request::run(py, &self.job, self.channel(), self.self_sizing(py, &call)?)
    }

    /// Starts one.
    fn _start(&self, py: Python<'_>, call: sizing::Arguments<'_>) -> PyResult<Request> {
        Request::start(&self.job, self.channel(), self.self_sizing(py, &call)?)
    }

    /// Fails the collective that the other ranks make now, and returns the error to raise here.
    fn _refuse(&self, py: Python<'_>, collective: &str, why: &str) -> PyResult<PyErr> {
        let kind = CallKind::Collective(collective.parse().map_err(invalid)?);
        Ok(refuse(py, self.channel(), kind, invalid(why)))
    }
}
