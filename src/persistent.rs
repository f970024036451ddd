//! Persistent calls: set up once, started many times.

use std::fmt;
use std::sync::Arc;

use rondel_progress::{Fault, Ticket};

use crate::calls::{Arguments, Cargo};
use crate::comm::Channel;
use crate::error::clean_up;
use crate::{Error, ErrorKind, Failed, Result};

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
#[must_use = "it has the buffers, and does nothing until it is started"]
pub struct Persistent<B>(Box<dyn Restartable<B>>);

/// Hides the type of a call's arguments.
trait Restartable<B>: Send + Sync {
    fn start(&mut self) -> Result<()>;
    fn wait(&mut self) -> Result<&mut B>;
    fn test(&self) -> bool;
    fn is_started(&self) -> bool;
    fn buffers(&mut self) -> Option<&mut B>;
    fn into_buffers(self: Box<Self>) -> Option<B>;
}

struct Call<B, A> {
    channel: Arc<Channel>,
    /// Exactly one of these two is set. The box makes handing the cargo over cheap.
    cargo: Option<Box<Cargo<B, A>>>,
    ticket: Option<Ticket>,
}

// SAFETY: nothing reaches the cargo through a shared reference.
unsafe impl<B, A> Sync for Call<B, A> {}

fn still_running() -> Error {
    Error::new(ErrorKind::Argument, "the persistent call has been started; wait for it first")
}

impl<B: Send + 'static, A: Arguments<B> + 'static> Restartable<B> for Call<B, A> {
    fn start(&mut self) -> Result<()> {
        let cargo = self.cargo.take().ok_or_else(still_running)?;
        // SAFETY: nothing is borrowed.
        let started = unsafe { self.channel.launch::<B, A, _>(cargo) };
        self.ticket = Some(started.map_err(|(error, cargo)| {
            self.cargo = Some(cargo);
            error
        })?);
        Ok(())
    }

    fn wait(&mut self) -> Result<&mut B> {
        if let Some(ticket) = self.ticket.take() {
            // SAFETY: `start` gave the call this cargo, and its ticket is taken once.
            let (cargo, outcome) = unsafe { self.channel.job.engine.wait(ticket) };
            self.cargo = Some(cargo);
            outcome.map_err(Error::of_call)?;
        }
        self.buffers().ok_or_else(still_running)
    }

    fn test(&self) -> bool {
        self.ticket.is_none_or(|ticket| self.channel.job.engine.test(ticket))
    }

    fn is_started(&self) -> bool {
        self.ticket.is_some()
    }

    fn buffers(&mut self) -> Option<&mut B> {
        self.cargo.as_mut().map(|it| &mut it.0)
    }

    fn into_buffers(mut self: Box<Self>) -> Option<B> {
        self.cargo.take().map(|it| it.0)
    }
}

impl<B, A> Drop for Call<B, A> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            clean_up(|| self.channel.job.engine.detach(ticket));
        }
    }
}

impl<B: Send + 'static> Persistent<B> {
    pub(crate) fn new(
        channel: Arc<Channel>,
        mut buffers: B,
        arguments: impl Arguments<B> + 'static,
    ) -> Result<Self, Failed<B>> {
        if let Err(error) = channel.job.check_process() {
            return Err(Failed { error, buffers });
        }
        let described = arguments.describe(&mut buffers, &channel.planner).map_err(Fault::Invalid);
        if let Err(fault) = described.and_then(|description| channel.planner.plan(&description)) {
            return Err(Failed { error: channel.refuse(arguments.collective(), fault), buffers });
        }
        let cargo = Some(Box::new(Cargo(buffers, arguments)));
        Ok(Self(Box::new(Call { channel, cargo, ticket: None })))
    }
}

impl<B> Persistent<B> {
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
        self.0.test()
    }

    /// The buffers. It is an error to ask between a start and its wait.
    #[inline]
    pub fn buffers_mut(&mut self) -> Result<&mut B> {
        self.0.buffers().ok_or_else(still_running)
    }

    /// Waits for the call if it has been started, and gives the buffers back for good.
    pub fn into_buffers(mut self) -> Result<B, Failed<B>> {
        let outcome = self.0.wait().map(drop);
        let buffers = self.0.into_buffers().expect("a call that is not running has its buffers");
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
