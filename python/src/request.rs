//! The three forms of a call: blocking, nonblocking and persistent.

use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;
use std::time::Duration;

use pyo3::prelude::*;
use rondel::ErrorKind;
use rondel::raw::{Channel, Engine};
use rondel_progress::{Operands, Outcome, Summary, Ticket};

use crate::bell::{Bell, Listeners};
use crate::call::{Arguments, Call, Kept, Made};
use crate::error::{self, invalid};
use crate::job::{Job, lock};
use crate::pending::resolve;
use crate::waiting::{self, SLICE};

/// A value with raw pointers, for a closure that runs without the GIL.
struct OnThisThread<T>(T);

// SAFETY: `detach` runs its closure on the calling thread.
unsafe impl<T> Send for OnThisThread<T> {}

impl<T> OnThisThread<T> {
    fn into_inner(self) -> T {
        self.0
    }
}

/// # Safety
/// The call was started by this crate, has ended, and is uncollected.
unsafe fn collect(engine: &Engine, ticket: Ticket) -> Outcome {
    // SAFETY: the caller's promise. No call of this crate has cargo.
    unsafe { engine.wait::<()>(ticket) }.1
}

/// Makes a blocking call. One that is interrupted goes on by itself, since the other ranks need it.
pub fn run(py: Python<'_>, job: &Job, channel: &Channel, made: Made) -> PyResult<Py<PyAny>> {
    job.note_start();
    let ((call, operands, result), engine) = (made, channel.engine());
    let run =
        OnThisThread((channel.prepare(call.description()).map_err(error::of_call)?, operands));
    let pending = py.detach(move || {
        let (start, operands) = run.into_inner();
        // SAFETY: the call is kept below until it has ended.
        unsafe { engine.run_within(&start, operands, SLICE) }
    });
    if let Some(ticket) = pending.map_err(error::of_call)? {
        let waited = py.check_signals().and_then(|()| waiting::for_call(py, engine, ticket, None));
        if call.description().pair.is_none() {
            channel.vacate();
        }
        if let Err(interruption) = waited {
            job.adopt(ticket, call);
            return Err(interruption);
        }
        // SAFETY: it was started above, and has ended.
        unsafe { collect(engine, ticket) }.map_err(error::of_call)?;
    }
    // SAFETY: it has succeeded.
    unsafe { resolve(py, &result) }
}

/// A call in flight. If it is dropped, the call still runs to its end, and keeps its arrays until then.
#[pyclass(module = "rondel", frozen, subclass, generic)]
pub struct Request {
    job: Arc<Job>,
    result: Py<PyAny>,
    state: Mutex<State>,
    listeners: OnceLock<Arc<Listeners>>,
}

#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "a box would cost each start an allocation")]
enum State {
    /// It has succeeded, or has never been started.
    #[default]
    Idle,
    /// A persistent call whose arrays are being borrowed, which may run Python's code.
    Starting,
    /// With no ticket, it has succeeded while it was being started.
    Started(Option<(Ticket, Call)>),
    Failed(Summary),
}

/// Starts a nonblocking call.
fn start(job: &Job, channel: &Channel, call: Call, operands: Operands) -> PyResult<State> {
    job.note_start();
    let start = channel.prepare(call.description()).map_err(error::of_call)?;
    // SAFETY: a request keeps the call until it has ended, or hands it to the job.
    let ticket = unsafe { channel.engine().start_unless_quick(&start, operands) };
    Ok(State::Started(ticket.map_err(error::of_call)?.map(|ticket| (ticket, call))))
}

impl Request {
    fn new(job: &Arc<Job>, result: Py<PyAny>, state: State) -> Self {
        Self { job: job.clone(), result, state: Mutex::new(state), listeners: OnceLock::new() }
    }

    pub fn start(job: &Arc<Job>, channel: &Channel, made: Made) -> PyResult<Self> {
        let (call, operands, result) = made;
        Ok(Self::new(job, result, start(job, channel, call, operands)?))
    }

    fn ticket(&self) -> Option<Ticket> {
        if let State::Started(Some((ticket, _))) = *lock(&self.state) { Some(ticket) } else { None }
    }

    /// Raises the error of the run that had the ticket `ended`. Any of several threads may collect it.
    fn outcome(&self, ended: Option<Ticket>) -> PyResult<()> {
        let (mut state, mut spent) = (lock(&self.state), State::Idle);
        if matches!(&*state, State::Started(run) if run.as_ref().map(|it| it.0) == ended) {
            // SAFETY: the ticket was still here.
            let failure = ended.and_then(|it| unsafe { collect(self.job.engine(), it) }.err());
            let next = failure.map_or(State::Idle, |it| State::Failed(it.summary()));
            spent = std::mem::replace(&mut state, next);
        }
        let failure =
            if let State::Failed(failure) = &*state { Some(failure.clone()) } else { None };
        drop(state);
        drop(spent);
        failure.map_or(Ok(()), |it| Err(error::of_summary(&it)))
    }
}

#[pymethods]
impl Request {
    /// Waits until the call has ended, and returns its output.
    ///
    /// After `timeout` seconds it raises `TimeoutError`, and the call goes on.
    #[pyo3(signature = (timeout = None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        if timeout.is_some_and(f64::is_nan) {
            return Err(invalid("the timeout is NaN"));
        }
        let limit = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        let ticket = self.ticket();
        ticket.map_or(Ok(()), |ticket| waiting::for_call(py, self.job.engine(), ticket, limit))?;
        self.outcome(ticket)?;
        // SAFETY: it has succeeded.
        unsafe { resolve(py, &self.result) }
    }

    /// Advances this rank's calls, and says whether this one has succeeded. If it has failed, it raises.
    fn test(&self, py: Python<'_>) -> PyResult<bool> {
        let (engine, ticket) = (self.job.engine(), self.ticket());
        let has_ended = ticket.is_none_or(|ticket| py.detach(|| engine.test(ticket)));
        if has_ended { self.outcome(ticket).map(|()| true) } else { Ok(false) }
    }

    /// Like `wait`, but it raises no error of the call's, and releases no array.
    fn _wait_for_end(&self, py: Python<'_>) -> PyResult<()> {
        self.ticket().map_or(Ok(()), |it| waiting::for_call(py, self.job.engine(), it, None))
    }

    /// Whether `wait` would return or raise at once. It advances nothing.
    fn _has_ended(&self) -> bool {
        self.ticket().is_none_or(|ticket| self.job.has_ended(ticket))
    }

    /// Whether it has an error that has yet to be raised.
    fn _has_unraised_error(&self) -> bool {
        let has_failed = |ticket| self.job.engine().with(|it| it.has_failed(ticket));
        self.ticket().is_some_and(|ticket| has_failed(ticket).unwrap_or(false))
    }

    /// Says whether the call has ended. If not, `bell` is rung with `token` when it is worth asking again.
    fn _test_or_ring(&self, py: Python<'_>, bell: &Bell, token: u64) -> bool {
        let engine = self.job.engine();
        // In a forked child, the listeners may be locked by a thread that is not there.
        let Some(ticket) = self.ticket().filter(|_| !engine.is_inherited()) else { return true };
        let listeners = self.listeners.get_or_init(Arc::default);
        listeners.add(bell, token);
        let waker = Waker::from(listeners.clone());
        let has_ended = py.detach(|| engine.test_or_wake(ticket, &waker));
        if has_ended {
            waker.wake();
        }
        has_ended
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let awaiting = this.py().import("rondel._awaiting")?;
        awaiting.call_method1("outcome", (this,))?.call_method0("__await__")
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let state = std::mem::take(&mut *lock(&self.state));
        if let State::Started(Some((ticket, call))) = state {
            self.job.adopt(ticket, call);
        }
    }
}

/// A call that keeps its arrays, and can be started again and again.
///
/// All ranks create their persistent calls in the same order, but may start them in any.
#[pyclass(module = "rondel", frozen, extends = Request)]
pub struct Persistent {
    channel: Channel,
    /// Each start borrows them anew, since a tensor may have moved its memory meanwhile.
    arguments: Kept,
}

impl Persistent {
    pub fn new<'py>(
        py: Python<'py>,
        job: &Arc<Job>,
        channel: &Channel,
        arguments: &Arguments<'_, 'py>,
    ) -> PyResult<Bound<'py, Self>> {
        let channel = channel.for_persistent(arguments.kind());
        let (call, _, result) = Call::make(py, &channel, arguments)?;
        channel.prepare(call.description()).map_err(error::of_call)?;
        let request = PyClassInitializer::from(Request::new(job, result, State::Idle));
        Bound::new(py, request.add_subclass(Self { channel, arguments: Kept::new(arguments) }))
    }
}

#[pymethods]
impl Persistent {
    /// Starts the call on what its arrays hold now.
    fn start(this: &Bound<'_, Self>) -> PyResult<()> {
        let (Self { channel, arguments }, Request { job, state, .. }) =
            (this.get(), this.as_super().get());
        if matches!(*lock(state), State::Starting | State::Started(_)) {
            let why = "the persistent call has been started; wait for it first";
            return Err(error::error(ErrorKind::Argument, &[], why));
        }
        *lock(state) = State::Starting;
        let made = Call::make(this.py(), channel, &arguments.bind(this.py()));
        let started = made.and_then(|(call, operands, _)| start(job, channel, call, operands));
        *lock(state) = State::Idle;
        started.map(|started| *lock(state) = started)
    }
}
