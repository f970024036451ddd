//! Persistent calls: set up once, started many times.

use std::borrow::Borrow;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use rondel_progress::{Ticket, clean_up};
use rondel_transport::Router;

use super::arguments::{Arguments, Cargo, refuse};
use crate::job::Job;
use crate::{Comm, Engine, Error, ErrorKind, Failed, Result};

/// A call that keeps its buffers and can be started again and again.
///
/// All ranks create their persistent calls in the same order, but may start them in any.
///
/// ```
/// # let comm = rondel::init()?;
/// let mut sum = comm.allreduce_init(vec![0.0; 100], rondel::Sum)?;
/// for step in 0..3 {
///     sum.buffers_mut()?.fill(step as f64);
///     sum.start()?;
///     // … compute …
///     assert_eq!(sum.wait()?[0], (step * comm.ranks()) as f64);
/// }
/// # Ok::<_, rondel::Error>(())
/// ```
///
/// In async code, `(&mut sum).await` does what [`wait`](Self::wait) does, and `sum.await` what
/// [`into_buffers`](Self::into_buffers) does.
#[must_use = "it has the buffers, and does nothing until it is started"]
pub struct Persistent<B>(Box<dyn Restartable<B>>);

/// Hides the type of a call's arguments.
pub(crate) trait Restartable<B>: Send + Sync {
    fn start(&mut self) -> Result<()>;
    fn wait(&mut self) -> Result<&mut B>;
    fn is_started(&self) -> bool;
    /// The ticket of a call that the engine has, and whose that is.
    fn pending(&self) -> Option<(&Engine, Ticket)>;
    /// It must have been waited for.
    fn into_buffers(self: Box<Self>) -> B;
}

struct Call<B: Send + 'static, A: Send + 'static> {
    bound: rondel_progress::Persistent<Router>,
    /// Just one. Unlike a box, a vector may move while the engine works on its contents.
    cargo: Vec<Cargo<B, A>>,
    is_started: bool,
    /// Unless the call has succeeded while it was being started.
    ticket: Option<Ticket>,
    /// The rank stays in its job for as long as it could start the call.
    _job: Arc<Job>,
}

// SAFETY: nothing reaches the cargo through a shared reference.
unsafe impl<B: Send, A: Send> Sync for Call<B, A> {}

pub(crate) fn still_running() -> Error {
    Error::new(ErrorKind::Argument, "the persistent call has been started; wait for it first")
}

impl<B: Send, A: Arguments<B>> Call<B, A> {
    /// Apart from its caller, so that it is optimised twice, which folds its signature into a constant.
    #[inline]
    fn launch(&mut self) -> Result<()> {
        if self.is_started {
            return Err(still_running());
        }
        let (Cargo(buffers, arguments), channel) = (&mut self.cargo[0], self.bound.channel());
        let mut description = match arguments.describe(buffers, channel.context()) {
            Ok(description) => description,
            Err(cause) => return Err(refuse(channel, arguments.kind(), cause)),
        };
        let started = match self.bound.prepare(&description) {
            // SAFETY: the promise of `Arguments`. Nothing touches the cargo until the call has ended.
            Ok((engine, start)) => unsafe {
                engine.start_unless_quick(&start, arguments.locate(buffers))
            },
            Err(error) => Err(error),
        };
        description.discard_layouts();
        std::mem::forget(description);
        (self.ticket, self.is_started) = (started.map_err(Error::of_call)?, true);
        Ok(())
    }
}

impl<B: Send + 'static, A: Arguments<B> + 'static> Restartable<B> for Call<B, A> {
    fn start(&mut self) -> Result<()> {
        self.launch()
    }

    fn wait(&mut self) -> Result<&mut B> {
        // SAFETY: the call has no cargo, and its ticket is forgotten below.
        let waited = self.pending().map(|(engine, ticket)| unsafe { engine.wait::<()>(ticket) }.1);
        (self.ticket, self.is_started) = (None, false);
        waited.transpose().map_err(Error::of_call)?;
        Ok(&mut self.cargo[0].0)
    }

    fn is_started(&self) -> bool {
        self.is_started
    }

    fn pending(&self) -> Option<(&Engine, Ticket)> {
        self.ticket.map(|ticket| (self.bound.channel().engine(), ticket))
    }

    fn into_buffers(mut self: Box<Self>) -> B {
        assert!(!self.is_started);
        self.cargo.remove(0).0
    }
}

impl<B: Send, A: Send> Drop for Call<B, A> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            let (engine, cargo) = (self.bound.channel().engine(), std::mem::take(&mut self.cargo));
            // SAFETY: the call has no cargo.
            clean_up(|| unsafe { engine.detach_with(ticket, cargo) });
        }
    }
}

impl<B: Send + 'static> Persistent<B> {
    pub(crate) fn new(
        comm: &Comm,
        buffers: B,
        arguments: impl Arguments<B> + 'static,
    ) -> Result<Self, Failed<B>> {
        let channel = comm.channel.for_persistent(arguments.kind());
        let mut cargo = vec![Cargo(buffers, arguments)];
        let Cargo(buffers, arguments) = &mut cargo[0];
        let bound = match arguments.describe(buffers, channel.context()) {
            Ok(description) => {
                rondel_progress::Persistent::new(channel, &description).map_err(Error::of_call)
            }
            Err(cause) => Err(refuse(&channel, arguments.kind(), cause)),
        };
        let (is_started, ticket, _job) = (false, None, comm.job.clone());
        match bound {
            Ok(bound) => Ok(Self(Box::new(Call { bound, cargo, is_started, ticket, _job }))),
            Err(error) => Err(Failed { error, buffers: cargo.remove(0).0 }),
        }
    }
}

impl<B> Persistent<B> {
    pub(crate) fn of(call: impl Restartable<B> + 'static) -> Self {
        Self(Box::new(call))
    }

    /// Starts the call on what the buffers hold now.
    #[inline]
    pub fn start(&mut self) -> Result<()> {
        self.0.start()
    }

    /// Waits for the call if it has been started, and gives access to the buffers.
    #[inline]
    pub fn wait(&mut self) -> Result<&mut B> {
        self.0.wait()
    }

    /// Advances this rank's calls without blocking. If it returns true, `wait` returns at once.
    pub fn test(&self) -> bool {
        self.0.pending().is_none_or(|(engine, ticket)| engine.test(ticket))
    }

    fn poll_end(&self, waker: &Waker) -> Poll<()> {
        let has_ended =
            self.0.pending().is_none_or(|(engine, ticket)| engine.test_or_wake(ticket, waker));
        if has_ended { Poll::Ready(()) } else { Poll::Pending }
    }

    /// The buffers. It is an error to ask between a start and its wait.
    #[inline]
    pub fn buffers_mut(&mut self) -> Result<&mut B> {
        if self.0.is_started() { Err(still_running()) } else { self.0.wait() }
    }

    /// Waits for the call if it has been started, and gives the buffers back for good.
    pub fn into_buffers(mut self) -> Result<B, Failed<B>> {
        let outcome = self.0.wait().map(drop);
        let buffers = self.0.into_buffers();
        match outcome {
            Ok(()) => Ok(buffers),
            Err(error) => Err(Failed { error, buffers }),
        }
    }
}

impl<B> fmt::Debug for Persistent<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Persistent").field("is_started", &self.0.is_started()).finish()
    }
}

/// The future of a [`Persistent`] call, or of a `&mut` to one. Dropping it leaves a borrowed call running.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are awaited"]
pub struct Waiting<P>(Option<P>);

impl<P> Waiting<P> {
    fn poll_end<B>(&mut self, context: &Context<'_>) -> Poll<P>
    where
        P: Borrow<Persistent<B>>,
    {
        let call = self.0.as_ref().expect("the future was polled after it had finished");
        ready!(call.borrow().poll_end(context.waker()));
        Poll::Ready(self.0.take().expect("it was just there"))
    }
}

impl<'a, B> IntoFuture for &'a mut Persistent<B> {
    type Output = Result<&'a mut B>;
    type IntoFuture = Waiting<Self>;

    fn into_future(self) -> Waiting<Self> {
        Waiting(Some(self))
    }
}

impl<'a, B> Future for Waiting<&'a mut Persistent<B>> {
    type Output = Result<&'a mut B>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.get_mut().poll_end::<B>(context).map(Persistent::wait)
    }
}

impl<B> IntoFuture for Persistent<B> {
    type Output = Result<B, Failed<B>>;
    type IntoFuture = Waiting<Self>;

    fn into_future(self) -> Waiting<Self> {
        Waiting(Some(self))
    }
}

impl<B> Future for Waiting<Persistent<B>> {
    type Output = Result<B, Failed<B>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.get_mut().poll_end(context).map(Persistent::into_buffers)
    }
}
