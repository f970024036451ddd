//! Requests: handles on calls in flight.
//!
//! The engine owns the buffers, so forgetting a request only leaks them.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use rondel_progress::{Outcome, Ticket, clean_up};

use crate::{Engine, Error, Failed};

/// Marks a [`Request`] whose call owns its buffers.
#[derive(Debug)]
pub struct Owned(());

/// Waits for a call, takes its buffers out of its cargo, and drops the rest.
pub(crate) type Finish<B> = unsafe fn(&Engine, Ticket) -> (B, Outcome);

/// A call in flight. [`wait`](Self::wait) or `.await` it to get its buffers back.
///
/// If it is dropped, the call still runs to its end, since other ranks need it, and a failure goes to
/// the log and to [`finalize`](crate::Comm::finalize). `S` says whether it
/// was started on a [`Comm`](crate::Comm) or in a [`Scope`](crate::Scope).
#[derive(derive_more::Debug)]
#[debug("Request {{ .. }}")]
#[must_use = "the result, and any error, come from waiting"]
pub struct Request<B, S = Owned> {
    engine: Engine,
    /// Until the call is collected.
    ticket: Option<Ticket>,
    /// Unless the cargo starts with the buffers and the rest needs no dropping.
    finish: Option<Finish<B>>,
    /// Whether a scope will collect the call if this handle does not.
    is_scoped: bool,
    origin: PhantomData<fn() -> S>,
}

impl<B, S> Request<B, S> {
    /// # Safety
    /// `finish` fits the cargo of the call, and nothing else collects it while this handle lives.
    #[inline]
    pub(crate) unsafe fn new(
        engine: Engine,
        ticket: Ticket,
        finish: Option<Finish<B>>,
        is_scoped: bool,
    ) -> Self {
        Self { engine, ticket: Some(ticket), finish, is_scoped, origin: PhantomData }
    }

    #[inline]
    pub(crate) fn ticket(&self) -> Ticket {
        self.ticket.expect("the request was polled after it had finished")
    }

    /// Blocks until the call has ended, advancing all of this rank's calls meanwhile.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn wait(self) -> Result<B, Failed<B>> {
        let (ticket, finish) = (self.ticket(), self.finish);
        // SAFETY: it is forgotten at once.
        let engine = unsafe { std::ptr::read(&self.engine) };
        std::mem::forget(self);
        // SAFETY: the promise made to `new`.
        unsafe { collect(&engine, ticket, finish) }
    }

    /// Advances this rank's calls without blocking. If it returns true, `wait` returns at once.
    #[inline]
    pub fn test(&self) -> bool {
        self.engine.test(self.ticket())
    }
}

/// # Safety
/// As for [`Request::new`], and the ticket is not used again.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn collect<B>(
    engine: &Engine,
    ticket: Ticket,
    finish: Option<Finish<B>>,
) -> Result<B, Failed<B>> {
    // SAFETY: the caller's promise.
    let collected = unsafe {
        match finish {
            Some(finish) => finish(engine, ticket),
            None => engine.wait(ticket),
        }
    };
    match collected {
        (buffers, Ok(())) => Ok(buffers),
        (buffers, Err(failure)) => Err(Failed { error: Error::of_call(failure), buffers }),
    }
}

/// Works on any runtime. A poll that finds no other thread advancing the call does so itself, for at most
/// 100 µs. In [`Progress::Poll`](crate::Progress::Poll) it keeps waking itself.
impl<B, S> Future for Request<B, S> {
    type Output = Result<B, Failed<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.engine.test_or_wake(self.ticket(), context.waker()) {
            let ticket = self.ticket();
            self.ticket = None;
            // SAFETY: the promise made to `new`.
            Poll::Ready(unsafe { collect(&self.engine, ticket, self.finish) })
        } else {
            Poll::Pending
        }
    }
}

impl<B, S> Drop for Request<B, S> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.filter(|_| !self.is_scoped) {
            clean_up(|| self.engine.detach(ticket));
        }
    }
}

/// Waits for all `requests`, and returns their buffers in order. If any fail, the error is the
/// first one's, and has the buffers of all.
pub fn wait_all<B, S>(
    requests: impl IntoIterator<Item = Request<B, S>>,
) -> Result<Vec<B>, Failed<Vec<B>>> {
    // An iterator that starts the calls must start them all before the first wait.
    let requests: Vec<_> = requests.into_iter().collect();
    let mut first_error = None;
    let wait = |request: Request<B, S>| {
        request.wait().unwrap_or_else(|Failed { error, buffers }| {
            first_error.get_or_insert(error);
            buffers
        })
    };
    let buffers = requests.into_iter().map(wait).collect();
    match first_error {
        None => Ok(buffers),
        Some(error) => Err(Failed { error, buffers }),
    }
}

/// Waits until one of `requests` has ended and removes it. Returns the position that it had and its
/// result, or `None` if there are no requests.
pub fn wait_any<B, S>(requests: &mut Vec<Request<B, S>>) -> Option<(usize, Result<B, Failed<B>>)> {
    let engine = &requests.first()?.engine;
    let position = if requests.iter().all(|request| request.engine.is(engine)) {
        // One that has finished panics here, and not under the engine's lock.
        requests.iter().for_each(|request| _ = request.ticket());
        engine.wait_any(requests.iter().map(Request::ticket))
    } else {
        // Calls of several jobs have no one place to sleep in.
        loop {
            match requests.iter().position(Request::test) {
                Some(position) => break position,
                None => std::thread::yield_now(),
            }
        }
    };
    Some((position, requests.remove(position).wait()))
}
