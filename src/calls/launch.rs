//! Running a call to its end, or starting it as a request.

use rondel_progress::{Outcome, Ticket};

use super::arguments::{Arguments, Cargo, refuse};
use super::request::{Finish, Request};
use crate::{Channel, Engine, Error, Failed, Result};

/// # Safety
/// The call was started on `engine` with a `Cargo<B, A>`.
unsafe fn finish<B, A>(engine: &Engine, ticket: Ticket) -> (B, Outcome) {
    // SAFETY: the caller's promise.
    let (Cargo(buffers, _arguments), outcome) = unsafe { engine.wait::<Cargo<B, A>>(ticket) };
    (buffers, outcome)
}

#[cfg_attr(not(debug_assertions), inline(always))]
pub fn run<B, A: Arguments<B>>(channel: &Channel, buffers: B, arguments: A) -> Result<()> {
    let mut buffers = buffers;
    let mut description = match arguments.describe(&mut buffers, channel.context()) {
        Ok(description) => description,
        Err(cause) => return Err(refuse(channel, arguments.kind(), cause)),
    };
    let outcome = match channel.prepare(&description) {
        // SAFETY: the promise of `Arguments`; both stay in this frame until the call has ended.
        Ok(start) => unsafe { channel.engine().run(&start, arguments.locate(&mut buffers)) },
        Err(error) => Err(error),
    };
    description.discard_layouts();
    std::mem::forget(description);
    outcome.map_err(Error::of_call)
}

/// # Safety
/// If the buffers or the arguments borrow, `is_scoped` is set, and a scope that they outlive takes the
/// ticket.
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn start<B: Send, A: Arguments<B>, S>(
    channel: &Channel,
    buffers: B,
    arguments: A,
    is_scoped: bool,
) -> Result<Request<B, S>, Failed<B>> {
    let mut buffers = buffers;
    let mut description = match arguments.describe(&mut buffers, channel.context()) {
        Ok(description) => description,
        Err(cause) => {
            return Err(Failed { error: refuse(channel, arguments.kind(), cause), buffers });
        }
    };
    let start = match channel.prepare(&description) {
        Ok(start) => start,
        Err(error) => return Err(Failed { error: Error::of_call(error), buffers }),
    };
    let finish = std::mem::needs_drop::<A>().then_some(finish::<B, A> as Finish<B>);
    // Before the call is posted, after which an atomic operation stalls until the peer has that.
    let engine = channel.engine().clone();
    // SAFETY: the caller's promise and that of `Arguments`.
    let started =
        unsafe { channel.engine().start(&start, Cargo(buffers, arguments), Cargo::<B, A>::locate) };
    description.discard_layouts();
    std::mem::forget(description);
    match started {
        // SAFETY: `finish` names that cargo.
        Ok(ticket) => Ok(unsafe { Request::new(engine, ticket, finish, is_scoped) }),
        Err((error, Cargo(buffers, _))) => Err(Failed { error: Error::of_call(error), buffers }),
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
pub fn start_owned<B: Send + 'static>(
    channel: &Channel,
    buffers: B,
    arguments: impl Arguments<B> + 'static,
) -> Result<Request<B>, Failed<B>> {
    // SAFETY: nothing is borrowed.
    unsafe { start(channel, buffers, arguments, false) }
}
