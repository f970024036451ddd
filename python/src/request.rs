//! The three forms of a call: blocking, nonblocking and persistent.

use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;
use std::time::Duration;

use pyo3::prelude::*;
use rondel::ErrorKind;
use rondel::raw::{Channel, Engine};
use rondel_progress::{Outcome, Summary, Ticket};
use rondel_transport::Router;

use crate::bell::{Bell, Listeners};
use crate::call::{Arguments, Call};
use crate::error::{self, invalid};
use crate::job::{Job, lock};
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
pub fn run(
    py: Python<'_>,
    job: &Job,
    channel: &Channel,
    arguments: &Arguments<'_, '_>,
) -> PyResult<Py<PyAny>> {
    job.note_start();
    let (mut call, engine) = (Call::new(py, channel, arguments)?, channel.engine());
    let operands = call.locate();
    let run =
        OnThisThread((channel.prepare(call.description()).map_err(error::of_call)?, operands));
    let pending = py.detach(move || {
        let (start, operands) = run.into_inner();
        // SAFETY: the call is kept below until it has ended.
        unsafe { engine.run_within(&start, operands, SLICE) }
    });
    if let Some(ticket) = pending.map_err(error::of_call)? {
        let waited = py.check_signals().and_then(|()| waiting::for_call(py, engine, ticket, None));
        if arguments.kind().pair().is_none() {
            channel.vacate();
        }
        if let Err(interruption) = waited {
            job.adopt(ticket, call);
            return Err(interruption);
        }
        // SAFETY: it was started above, and has ended.
        unsafe { collect(engine, ticket) }.map_err(error::of_call)?;
    }
    Ok(arguments.result(py))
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
struct State {
    /// Until the run is collected.
    ticket: Option<Ticket>,
    /// While it may run.
    call: Option<Call>,
    /// Set for a persistent call.
    bound: Option<rondel_progress::Persistent<Router>>,
    /// Whether a persistent call has been started, and not yet found to have ended.
    is_started: bool,
    failure: Option<Summary>,
}

impl Request {
    fn new(job: &Arc<Job>, result: Py<PyAny>, state: State) -> Self {
        Self { job: job.clone(), result, state: Mutex::new(state), listeners: OnceLock::new() }
    }

    /// Starts a nonblocking call.
    pub fn start(
        py: Python<'_>,
        job: &Arc<Job>,
        channel: &Channel,
        arguments: &Arguments<'_, '_>,
    ) -> PyResult<Self> {
        job.note_start();
        let mut call = Call::new(py, channel, arguments)?;
        let operands = call.locate();
        let start = channel.prepare(call.description()).map_err(error::of_call)?;
        // SAFETY: the request keeps the call until it has ended, or hands it to the job.
        let ticket = unsafe { channel.engine().start_unless_quick(&start, operands) };
        let ticket = ticket.map_err(error::of_call)?;
        let state = State { ticket, call: ticket.map(|_| call), ..State::default() };
        Ok(Self::new(job, arguments.result(py), state))
    }

    fn ticket(&self) -> Option<Ticket> {
        lock(&self.state).ticket
    }

    /// Raises the error of the run that had the ticket `ended`. Any of several threads may collect it.
    fn outcome(&self, ended: Option<Ticket>) -> PyResult<()> {
        let (mut state, mut spent) = (lock(&self.state), None);
        if let Some(ticket) = state.ticket.take_if(|own| Some(*own) == ended) {
            // SAFETY: the ticket was still here.
            state.failure =
                unsafe { collect(self.job.engine(), ticket) }.err().map(|it| it.summary());
            spent = if state.bound.is_none() { state.call.take() } else { None };
        }
        state.is_started = state.ticket.is_some();
        let failure = state.failure.clone();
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
        self.outcome(ticket).map(|()| self.result.clone_ref(py))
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
        let State { ticket, call, .. } = std::mem::take(&mut *lock(&self.state));
        ticket.zip(call).into_iter().for_each(|(ticket, call)| self.job.adopt(ticket, call));
    }
}

/// A call that keeps its arrays, and can be started again and again.
///
/// All ranks create their persistent calls in the same order, but may start them in any.
#[pyclass(module = "rondel", frozen, extends = Request)]
pub struct Persistent;

impl Persistent {
    pub fn new<'py>(
        py: Python<'py>,
        job: &Arc<Job>,
        channel: &Channel,
        arguments: &Arguments<'_, 'py>,
    ) -> PyResult<Bound<'py, Self>> {
        let channel = channel.for_persistent(arguments.kind());
        let call = Call::new(py, &channel, arguments)?;
        let bound = rondel_progress::Persistent::new(channel, call.description());
        let (bound, call) = (Some(bound.map_err(error::of_call)?), Some(call));
        let request =
            Request::new(job, arguments.result(py), State { call, bound, ..State::default() });
        Bound::new(py, PyClassInitializer::from(request).add_subclass(Self))
    }
}

#[pymethods]
impl Persistent {
    /// Starts the call on what its arrays hold now.
    fn start(this: &Bound<'_, Self>) -> PyResult<()> {
        let Request { job, state, .. } = this.as_super().get();
        job.note_start();
        let started = lock(state).start_again();
        started.map_err(|summary| error::of_summary(&summary))
    }
}

impl State {
    fn start_again(&mut self) -> Result<(), Summary> {
        if self.is_started {
            let text = "the persistent call has been started; wait for it first";
            return Err(Summary::new(ErrorKind::Argument, Vec::new(), text));
        }
        let (call, bound) = self.call.as_mut().zip(self.bound.as_ref()).expect("it is persistent");
        let operands = call.locate();
        let start = bound.prepare_again(call.description());
        // SAFETY: the request keeps the call until it has ended, or hands it to the job.
        let ticket = unsafe { bound.channel().engine().start_unless_quick(&start, operands) };
        (self.ticket, self.is_started, self.failure) =
            (ticket.map_err(|it| it.summary())?, true, None);
        Ok(())
    }
}
