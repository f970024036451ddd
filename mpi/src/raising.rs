//! Which error handler hears of an error. One may throw an exception, so calling it comes last.

use std::ffi::c_int;

use rondel_progress::{CallError, Summary};

use crate::communicators::{Communicator, Handler, StandIn};
use crate::host::{SUCCESS, pmpi, text_of};
use crate::job::{Job, serving_job};
use crate::warning::warn;

/// Calls the error handler of `communicator`, or the last one that it had, and gives `code`.
#[cold]
pub fn raise(job: &Job, communicator: &Communicator, code: c_int) -> c_int {
    let stand_in = match communicator.handle() {
        None => communicator.last_handler().and_then(stand_in_with),
        Some(_) => None,
    };
    let comm = stand_in.as_ref().map(StandIn::id).or(communicator.handle());
    // SAFETY: each of those is alive.
    unsafe { raise_on(job, comm.unwrap_or(job.host.comm_world), code) };
    code
}

/// A communicator of this library's that has `handler`, unless MPI is ending.
fn stand_in_with(handler: &Handler) -> Option<StandIn> {
    serving_job()?.stand_ins.with_handler(handler)
}

/// # Safety
/// `comm` is alive.
pub unsafe fn raise_on(job: &Job, comm: usize, code: c_int) {
    let message = || {
        let (mut text, mut len) = ([0; 4096], 0);
        // SAFETY: each answer has its place.
        unsafe { pmpi!(Error_string(code, text.as_mut_ptr(), &raw mut len)) };
        text_of(&text)
    };
    // SAFETY: the caller's promise.
    unsafe {
        let handler = Handler::of(comm).id();
        if !job.is_forked() {
            // The host's own message may go through its launcher, and Open MPI 4's sometimes loses it.
            if handler == job.host.errors_are_fatal {
                warn(format_args!("ending the job: {}", message()));
            }
            pmpi!(Comm_call_errhandler(comm, code));
        // Any other handler might abort the parent's job, so the child ends alone.
        } else if handler != job.host.errors_return {
            warn(format_args!("ending a forked child: {}", message()));
            libc::_exit(1);
        }
    }
}

/// Deals with the failure of a call that had seemed to succeed, if `communicator` had another error
/// handler then, and says whether it did. The call that brought the news has succeeded.
#[cold]
pub fn give_to_past_handler(job: &Job, communicator: &Communicator, failure: &CallError) -> bool {
    let is_own = failure.finished_on == Some(communicator.channel().id());
    let Some(past) = is_own.then(|| communicator.past_handler(failure.number)).flatten() else {
        return false;
    };
    // SAFETY: it is alive.
    let current = communicator.handle().map(|comm| unsafe { Handler::of(comm) });
    if current.as_ref().or(communicator.last_handler()).is_some_and(|it| it.id() == past.id()) {
        return false;
    }
    // No call returns it.
    warn(failure);
    if let Some(stand_in) = stand_in_with(&past) {
        // SAFETY: it is alive.
        unsafe { raise_on(job, stand_in.id(), job.code_of(failure)) };
    }
    true
}

/// Deals with what a rank hears of only as it leaves, and gives the code for `MPI_Finalize`. `call` is
/// the call that it is about, if that had seemed to succeed.
#[cold]
pub fn raise_on_leaving(job: &Job, error: &Summary, call: Option<&CallError>) -> c_int {
    let communicator = call.and_then(|it| job.communicators.with_stream(it.finished_on?));
    if communicator.as_ref().zip(call).is_some_and(|(on, call)| give_to_past_handler(job, on, call))
    {
        return SUCCESS;
    }
    // Few programs look at what `MPI_Finalize` returns.
    warn(&error.text);
    // SAFETY: the world is alive.
    let is_fatal = || unsafe { Handler::of(job.host.comm_world) }.id() == job.host.errors_are_fatal;
    // The call's own handler is gone with its communicator, and may have let the program go on.
    if call.is_some() && communicator.is_none() && job.has_set_handlers() && is_fatal() {
        return SUCCESS;
    }
    let code = job.error_codes.of_summary(&job.host, error);
    raise(job, communicator.as_ref().unwrap_or(job.communicators.world()), code)
}
