//! Making calls: checking their arguments, and handing them to the engine.

mod collectives;
pub(crate) mod describe;
mod forms;
pub(crate) mod payload;

use std::borrow::BorrowMut;
use std::sync::Arc;

use rondel_progress::{Description, Fault, Operands, Outcome, Ticket};

use crate::comm::Channel;
use crate::planner::Planner;
use crate::request::Finish;
use crate::{Collective, Engine, Error, Failed, Request, Result};

/// What a call takes beside its buffers `B`.
///
/// # Safety
/// If `describe` has just accepted some buffers, what `locate` gives for them keeps the promise on
/// [`Operands`] for that description, while they and `self` stay where they are.
pub(crate) unsafe trait Arguments<B>: Send + Sync {
    fn collective(&self) -> Collective;
    /// Or says what is wrong.
    fn describe(&self, buffers: &mut B, planner: &Arc<Planner>) -> Result<Description, String>;
    fn locate(&self, buffers: &mut B) -> Operands;
}

/// What the engine owns for a call. The buffers come first, so that they can be taken out alone.
#[repr(C)]
pub(crate) struct Cargo<B, A>(pub B, pub A);

/// # Safety
/// The call was started on `engine` with a `Cargo<B, A>`.
unsafe fn finish<B, A>(engine: &Engine, ticket: Ticket) -> (B, Outcome) {
    // SAFETY: the caller's promise.
    let (Cargo(buffers, _arguments), outcome) = unsafe { engine.wait::<Cargo<B, A>>(ticket) };
    (buffers, outcome)
}

impl Channel {
    #[cold]
    pub(crate) fn refuse(&self, collective: Collective, fault: Fault) -> Error {
        Error::of_call(self.job.engine.refuse(self.stream, collective, fault))
    }

    #[cold]
    fn refuse_invalid(&self, collective: Collective, cause: &str) -> Error {
        self.refuse(collective, Fault::Invalid(cause.to_owned()))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn run<B>(&self, mut buffers: B, arguments: impl Arguments<B>) -> Result<()> {
        // Moving the description out of its result would stall the loads that follow.
        let mut described = arguments.describe(&mut buffers, &self.planner);
        let description =
            described.as_mut().map_err(|it| self.refuse_invalid(arguments.collective(), it))?;
        description.handling = self.handling;
        let (plan, operands) = (|| self.planner.plan(description), arguments.locate(&mut buffers));
        // SAFETY: the promise of `Arguments`; both stay in this frame until the call has ended.
        unsafe { self.job.engine.run(self.stream, description, plan, operands) }
            .map_err(Error::of_call)
    }

    /// Starts a call on `cargo`, which may be boxed, or gives that back.
    ///
    /// # Safety
    /// If the buffers or the arguments borrow, the call is collected before that ends.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) unsafe fn launch<B, A: Arguments<B>, C: BorrowMut<Cargo<B, A>> + Send>(
        &self,
        mut cargo: C,
    ) -> Result<Ticket, (Error, C)> {
        let Cargo(buffers, arguments) = cargo.borrow_mut();
        let mut described = arguments.describe(buffers, &self.planner);
        let description = match &mut described {
            Ok(description) => description,
            Err(cause) => return Err((self.refuse_invalid(arguments.collective(), cause), cargo)),
        };
        description.handling = self.handling;
        let plan = || self.planner.plan(description);
        let locate = |cargo: &mut C| {
            let Cargo(buffers, arguments) = cargo.borrow_mut();
            arguments.locate(buffers)
        };
        // SAFETY: the caller's promise and that of `Arguments`.
        unsafe { self.job.engine.start(self.stream, description, plan, cargo, locate) }
            .map_err(|(failure, cargo)| (Error::of_call(failure), cargo))
    }

    /// # Safety
    /// If the buffers or the arguments borrow, `is_scoped` is set, and a scope that they outlive
    /// takes the ticket.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) unsafe fn start<B: Send, A: Arguments<B>, S>(
        &self,
        buffers: B,
        arguments: A,
        is_scoped: bool,
    ) -> Result<Request<B, S>, Failed<B>> {
        let finish = std::mem::needs_drop::<A>().then_some(finish::<B, A> as Finish<B>);
        // Before the call is posted, after which an atomic operation stalls until the peer has that.
        let engine = self.job.engine.clone();
        // SAFETY: the caller's promise; `finish` names the same cargo.
        unsafe {
            match self.launch::<B, A, _>(Cargo(buffers, arguments)) {
                Ok(ticket) => Ok(Request::new(engine, ticket, finish, is_scoped)),
                Err((error, Cargo(buffers, _))) => Err(Failed { error, buffers }),
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn start_owned<B: Send + 'static>(
        &self,
        buffers: B,
        arguments: impl Arguments<B> + 'static,
    ) -> Result<Request<B>, Failed<B>> {
        // SAFETY: nothing is borrowed.
        unsafe { self.start(buffers, arguments, false) }
    }
}
