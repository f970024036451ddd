//! Serving one collective call, in any of its forms.

use std::ffi::c_int;

use rondel::raw;
use rondel_progress::{Description, Failure, Fault, Operands, Operator};
use rondel_schedule::Collective;

use super::arguments::Arguments;
use super::describe::describe;
use crate::communicators::{Communicator, Twin};
use crate::errors::Invalid;
use crate::host::{Handle, Handles, SUCCESS};
use crate::job::{Job, serving_job};
use crate::mistakes::warn_of_difference;
use crate::report;
use crate::requests::{Kept, Persistent, Request, State};

#[derive(Clone, Copy)]
pub enum Form {
    Blocking,
    /// With the place for its request.
    Nonblocking(Handles),
    Persistent(Handles),
}

impl Form {
    #[inline(always)]
    fn request(self) -> Option<Handles> {
        match self {
            Self::Blocking => None,
            Self::Nonblocking(handle) | Self::Persistent(handle) => Some(handle),
        }
    }
}

/// Serves a call and gives its error code, or `None` to pass it on.
///
/// # Safety
/// MPI's rules hold for the arguments.
#[inline(always)]
pub unsafe fn serve(
    collective: Collective,
    form: Form,
    comm: Handle,
    arguments: impl Fn() -> Arguments,
) -> Option<c_int> {
    let Some(job) = serving_job() else {
        report::count_passed_on("MPI was not initialised through MPI_Init");
        return None;
    };
    // SAFETY: the caller's promise.
    let code = match unsafe { serve_anew(job, collective, form, comm, &arguments()) } {
        Ok(code) => code,
        // SAFETY: the caller's promise.
        Err(reason) => return unsafe { pass_on(job, reason, form, comm) },
    };
    job.note_call();
    report::count_served(job.host.has_threads);
    Some(code)
}

/// # Safety
/// As for [`serve`].
#[inline(never)]
unsafe fn serve_anew(
    job: &'static Job,
    collective: Collective,
    form: Form,
    comm: Handle,
    arguments: &Arguments,
) -> Result<c_int, &'static str> {
    let (host, is_blocking) = (&job.host, matches!(form, Form::Blocking));
    let (communicator, types) = (job.communicators.find(host, comm)?, job.types.for_call(host));
    let mut reduction = None;
    if collective.reduces() {
        let (operator, datatype) = arguments.operator;
        // A reduction's type and operator are the same on all ranks, so they may decide.
        let found = types
            .find(datatype)
            .and_then(|of| Ok(job.operators.find(host, operator, &of)?.zip(Some(of))));
        reduction = match found {
            Ok(None) => {
                return Err("a predefined operator on a type that MPI does not define it for");
            }
            Ok(reduction) => reduction,
            Err(invalid) => return Ok(refuse(job, collective, form, &communicator, &invalid)),
        };
    }
    let calls_host = reduction.as_ref().is_some_and(|it| it.0.kernel.is_none());
    if calls_host && !job.may_call_from_any_thread && !is_blocking {
        return Err(
            "a nonblocking or persistent call with a user's operator, below MPI_THREAD_MULTIPLE",
        );
    }

    if form.request().is_some_and(|handle| handle.0.is_null()) {
        let invalid = Invalid::new(job.host.err_arg, "the place for the request is null");
        return Ok(refuse(job, collective, form, &communicator, &invalid));
    }

    let (channel, mut operands) = (raw::channel(&communicator.comm), Operands::default());
    let (mut kept, reduces) = (Kept::default(), reduction.as_ref().map(|it| &it.0));
    // SAFETY: the caller's promise.
    let described = unsafe {
        describe(&types, collective, channel, arguments, reduces, &mut operands, &mut kept)
    };
    let mut description = match described {
        Ok(description) => description,
        Err(invalid) => return Ok(refuse(job, collective, form, &communicator, &invalid)),
    };
    if let Some(host) = channel.opaque_algorithm(&description) {
        hand_over(job, form, &communicator, &description, host);
        return Err("the rules or RONDEL_ALGORITHM choose the host");
    }
    let mut on_stack = None;
    if let Some((reduction, of)) = reduction {
        let make = || job.operators.by_host(host, arguments.operator, of, is_blocking);
        operands.operator = match reduction.kernel {
            Some(kernel) => Operator::Kernel(kernel),
            None if is_blocking => on_stack.insert(make()).operator(),
            None => kept.by_host.insert(Box::new(make())).operator(),
        };
    }
    kept.relay = channel.relay(&mut description, warn_of_difference);
    if let Some(relay) = &mut kept.relay {
        // SAFETY: the call has yet to start.
        operands = unsafe { relay.locate(operands) };
    }
    if let Some(snapshot) = kept.snapshot.as_ref().filter(|_| !matches!(form, Form::Persistent(_)))
    {
        // SAFETY: the caller's promise, and the call has yet to start.
        unsafe { snapshot.take() };
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { launch(job, form, communicator, (&description, operands), kept) })
}

/// Leaves a call to the host, unless that would run it on the connections of a forked child's parent.
///
/// # Safety
/// As for [`serve`].
#[inline(never)]
unsafe fn pass_on(job: &Job, reason: &'static str, form: Form, comm: Handle) -> Option<c_int> {
    let Err(failure) = job.engine.check_process() else {
        report::count_passed_on(reason);
        return None;
    };
    let code = job.code_of(&failure);
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(handle) = form.request().filter(|handle| !handle.0.is_null()) {
            job.host.write(handle, 0, job.host.request_null);
        }
        job.raise_in_child(job.host.id(comm), code);
    }
    Some(code)
}

/// Counts a call that goes to the host for its size, since a rank with another size may not send it.
#[inline(never)]
fn hand_over(job: &Job, form: Form, to: &Communicator, description: &Description, host: u32) {
    let own = matches!(form, Form::Persistent(_)).then(|| raw::derive_channel(&to.comm));
    let channel = own.as_deref().unwrap_or(raw::channel(&to.comm));
    job.engine.skip(channel.stream(), description, host);
}

/// Runs or starts a call, or makes it persistent.
///
/// # Safety
/// The call was prepared from arguments that keep MPI's rules, and what is kept is its own.
#[inline(always)]
unsafe fn launch(
    job: &Job,
    form: Form,
    communicator: Twin,
    (description, operands): (&Description, Operands),
    mut kept: Kept,
) -> c_int {
    let channel = raw::channel(&communicator.comm);
    let (stream, plan) = (channel.stream(), || channel.plan(description));
    // SAFETY: by MPI's rules the buffers stay until the call has ended, as does what is kept.
    let failure = unsafe {
        let (handle, started) = match form {
            Form::Blocking => {
                let outcome = job.engine.run(stream, description, plan, operands);
                return outcome.map_or_else(|it| fail(job, &communicator, &it), |()| SUCCESS);
            }
            Form::Nonblocking(handle) => {
                match job.engine.start_unless_quick(stream, description, plan, operands) {
                    Ok(None) => {
                        job.requests.issue(&job.host, handle, None);
                        return SUCCESS;
                    }
                    started => (handle, started.map(|ticket| (State::of_start(ticket), None))),
                }
            }
            Form::Persistent(handle) => {
                let channel = raw::derive_channel(&communicator.comm);
                let description = description.clone();
                let (snapshot, sites) = (kept.snapshot.take(), std::mem::take(&mut kept.sites));
                let persistent =
                    Box::new(Persistent { channel, description, operands, snapshot, sites });
                (handle, Ok((State::Inactive, Some(persistent))))
            }
        };
        match started {
            Ok((state, persistent)) => {
                let request = Request { communicator, state, persistent, _kept: kept };
                job.requests.issue(&job.host, handle, Some(request));
                return SUCCESS;
            }
            Err(failure) => {
                job.host.write(handle, 0, job.host.request_null);
                failure
            }
        }
    };
    fail(job, &communicator, &failure)
}

#[cold]
fn fail(job: &Job, communicator: &Communicator, failure: &Failure) -> c_int {
    job.raise(communicator, job.code_of(failure))
}

/// Fails a call whose arguments are wrong, here and on the other ranks.
#[cold]
fn refuse(
    job: &Job,
    collective: Collective,
    form: Form,
    communicator: &Communicator,
    invalid: &Invalid,
) -> c_int {
    let own = matches!(form, Form::Persistent(_)).then(|| raw::derive_channel(&communicator.comm));
    let channel = own.as_deref().unwrap_or(raw::channel(&communicator.comm));
    let (class, why) = &*invalid.0;
    // As a disagreement, it also reaches the ranks that have only sent, and have finished.
    let fault = match *class == job.host.err_truncate {
        true => Fault::Disagreement(format!("its buffers disagree on the size: {why}")),
        false => Fault::Invalid(why.clone()),
    };
    let failure = job.engine.refuse(channel.stream(), collective, fault);
    if let Some(handle) = form.request().filter(|handle| !handle.0.is_null()) {
        // SAFETY: MPI's rules.
        unsafe { job.host.write(handle, 0, job.host.request_null) };
    }
    job.raise(communicator, job.error_codes.of(&job.host, *class, failure))
}
