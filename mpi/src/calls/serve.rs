//! Serving one collective call, in any of its forms.

use std::ffi::c_int;
use std::mem::ManuallyDrop;

use rondel_progress::{
    CallError, CallKind, Cause, Description, Disagreement, Operands, Operator, Relay, Start,
};
use rondel_schedule::Collective;

use super::arguments::{Arguments, Blocks};
use super::describe::{Call, describe, describe_plain};
use super::inter::{self, Role};
use crate::communicators::{Communicator, Twin};
use crate::errors::Invalid;
use crate::host::{Handle, Handles, SUCCESS};
use crate::job::{Job, serving_job};
use crate::mistakes::warn_of_difference;
use crate::operators::Reduction;
use crate::raising::{give_to_past_handler, raise, raise_on};
use crate::report;
use crate::report::times::{Stopwatch, Subject};
use crate::requests::{Kept, Persistent, Request, State};
use crate::snapshot::Snapshot;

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

/// Serves a call of the collective with this number and gives its error code, or `None` to pass it on.
/// Each export has a copy, in which most of the checks fold away.
///
/// # Safety
/// MPI's rules hold for the arguments.
#[inline(always)]
pub unsafe fn serve<const COLLECTIVE: usize>(
    form: Form,
    comm: Handle,
    arguments: Arguments,
) -> Option<c_int> {
    let Some(job) = serving_job() else {
        report::count_passed_on("MPI was not initialised through MPI_Init");
        return None;
    };
    // SAFETY: the caller's promise.
    let code = unsafe {
        match serve_plain(job, const { Collective::ALL[COLLECTIVE] }, form, comm, &arguments) {
            Some(code) => code,
            None => match serve_any::<COLLECTIVE>(job, form, comm, &{ arguments }) {
                Ok(code) => code,
                Err(reason) => return pass_on(job, reason, form, comm),
            },
        }
    };
    job.note_call();
    report::count_served();
    Some(code)
}

/// Serves a call that [owns nothing](describe_plain) and has its program, or does nothing.
///
/// # Safety
/// As for [`serve`].
#[inline(always)]
unsafe fn serve_plain(
    job: &Job,
    collective: Collective,
    form: Form,
    comm: Handle,
    arguments: &Arguments,
) -> Option<c_int> {
    let handle = match form {
        _ if collective.varying_buffers() != [false; 2] => return None,
        Form::Blocking => None,
        Form::Nonblocking(handle) if !handle.0.is_null() => Some(handle),
        _ => return None,
    };
    let (host, (operator, datatype)) = (&job.host, arguments.operator);
    let (mut reduced, mut reduction) = (None, None);
    if collective.reduces() {
        let of = *reduced.insert(job.types.usual(host.id(datatype))?);
        reduction = Some(job.operators.usual(host, operator, of)?);
    }
    let communicator = job.communicators.find_intra(host, comm)?;
    let (channel, context) = (communicator.channel(), communicator.channel().context());
    let description = &mut *ManuallyDrop::new(Description::empty(collective));
    let operands = describe_plain(
        host,
        #[inline(always)]
        move |it| if reduced.is_some() { reduced } else { job.types.usual(host.id(it)) },
        context,
        arguments,
        reduction,
        description,
    )?;
    let prepared = channel.prepare_known(description)?;
    if context.opaque_algorithm(description).is_some() {
        return None;
    }
    // SAFETY: the caller's promise.
    Some(unsafe { start(job, handle, &communicator, &prepared, &operands, None) })
}

/// # Safety
/// As for [`serve`].
#[inline(never)]
unsafe fn serve_any<const COLLECTIVE: usize>(
    job: &'static Job,
    form: Form,
    comm: Handle,
    arguments: &Arguments,
) -> Result<c_int, &'static str> {
    let collective = const { Collective::ALL[COLLECTIVE] };
    // SAFETY: the caller's promise.
    unsafe {
        match job.communicators.find_intra(&job.host, comm) {
            Some(twin) => serve_on(job, collective, form, (twin, Role::Intra), arguments),
            None => serve_inter(job, collective, form, comm, arguments),
        }
    }
}

/// Serves a call on an inter-communicator, or says why one on `comm` is passed on.
///
/// # Safety
/// As for [`serve`].
#[inline(never)]
unsafe fn serve_inter(
    job: &'static Job,
    collective: Collective,
    form: Form,
    comm: Handle,
    arguments: &Arguments,
) -> Result<c_int, &'static str> {
    let (twin, groups) = job.communicators.find_inter(&job.host, comm)?;
    // SAFETY: the caller's promise.
    let serve_as = |role, root| unsafe {
        serve_on(job, collective, form, (twin.clone(), role), &arguments.rooted(root))
    };
    let mut served = match inter::role_of(&job.host, groups, collective, arguments.root) {
        Ok((role, root)) => serve_as(role, root),
        Err(invalid) => Ok(refuse(job, collective, form, twin.clone(), invalid)),
    };
    if collective != Collective::Reduce {
        return served;
    }
    // The ranks that stand by cannot know whether the others pass a reduce on. So all count it both here
    // and in the host, which may not count one that has no elements.
    if served.is_err() && matches!(arguments.output.blocks, Blocks::Equal(0, _)) {
        served = serve_as(Role::Bystander, 0);
    }
    // An error handler may have freed the communicator.
    let may_call_host = twin.handle().is_some() && job.engine.check_process().is_ok();
    match served {
        Err(_) => hand_over(form, &twin, &Description::standing_by(collective), 0),
        Ok(_) if form.request().is_some() && may_call_host => {
            // SAFETY: the caller's promise.
            unsafe { inter::count_reduce_in_host(&job.host, comm) }
        }
        Ok(_) => {}
    }
    served
}

/// # Safety
/// As for [`serve`]. The role is this rank's, and a root is numbered as in the twin.
#[inline(always)]
unsafe fn serve_on(
    job: &'static Job,
    collective: Collective,
    form: Form,
    (communicator, role): (Twin, Role),
    arguments: &Arguments,
) -> Result<c_int, &'static str> {
    let (host, is_blocking) = (&job.host, matches!(form, Form::Blocking));
    let types = job.types.for_call(host);
    macro_rules! or_refuse {
        ($result:expr) => {
            match $result {
                Ok(value) => value,
                Err(invalid) => return Ok(refuse(job, collective, form, communicator, invalid)),
            }
        };
    }
    let mut reduction = None;
    if collective.reduces() && role != Role::Bystander {
        // A reduction's type and operator are the same on all ranks, so they may decide.
        let ((operator, datatype), mut held) = (arguments.operator, None);
        let of = match types.usual(datatype) {
            Some(of) => of,
            None => &**held.insert(or_refuse!(types.find(datatype))),
        };
        let found = or_refuse!(job.operators.find(host, operator, of));
        let found =
            found.ok_or("a predefined operator on a type that MPI does not define it for")?;
        if found.kernel.is_none() && !job.may_call_from_any_thread && !is_blocking {
            return Err(
                "a nonblocking or persistent call with a user's operator, below MPI_THREAD_MULTIPLE",
            );
        }
        reduction = Some(found);
    }
    if form.request().is_some_and(|handle| handle.0.is_null()) {
        or_refuse!(Err(Invalid::new(host.err_arg, "the place for the request is null")));
    }
    let (context, mut call) = (communicator.channel().context(), Call::new(collective));
    if role == Role::Bystander {
        call.description = Description::standing_by(collective);
    } else {
        let on = (&**context, role == Role::Inter);
        // SAFETY: the caller's promise.
        or_refuse!(unsafe { describe(&types, collective, on, arguments, reduction, &mut call) });
    }
    if let Some(host) = context.opaque_algorithm(&call.description) {
        hand_over(form, &communicator, &call.description, host);
        return Err("the rules or RONDEL_ALGORITHM choose the host");
    }
    if !matches!(form, Form::Persistent(_)) {
        or_refuse!(call.order_after_caller(host));
    }
    let (Call { description, operands, kept }, mut on_stack) = (&mut call, None);
    match reduction {
        Some(Reduction { kernel: Some(kernel), .. }) => {
            operands.operator = Operator::Kernel(kernel)
        }
        Some(_) => {
            let of = or_refuse!(types.find(arguments.operator.1));
            let made = job.operators.by_host(host, arguments.operator, of, is_blocking);
            operands.operator = match is_blocking {
                true => on_stack.insert(made).operator(),
                false => kept.by_host.insert(Box::new(made)).operator(),
            };
        }
        None => {}
    }
    if matches!(collective, Collective::Gatherv | Collective::Scatterv)
        && let Some(relay) = Relay::begin(context, description, Some(warn_of_difference))
    {
        // SAFETY: the call has yet to start.
        *operands = unsafe { kept.relay.insert(relay).locate(*operands) };
    }
    // SAFETY: the caller's promise.
    let code = unsafe {
        match form {
            Form::Persistent(handle) => persist(job, handle, &communicator, &mut call),
            _ => match communicator.channel().prepare(description) {
                Ok(prepared) => {
                    kept.snapshot.iter().for_each(|it| Snapshot::take(it));
                    start(job, form.request(), &communicator, &prepared, operands, Some(kept))
                }
                Err(error) => fail(job, form.request(), &communicator, error),
            },
        }
    };
    // Dropping it takes a call of its own.
    if call.owns_nothing() {
        std::mem::forget(call);
    }
    Ok(code)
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
        raise_on(job, job.host.id(comm), code);
    }
    Some(code)
}

/// Counts a call that goes to the host for its size, since a rank with another size may not send it.
#[inline(never)]
fn hand_over(form: Form, to: &Communicator, description: &Description, host: u32) {
    let own = matches!(form, Form::Persistent(_))
        .then(|| to.channel().for_persistent(description.kind()));
    own.as_ref().unwrap_or(to.channel()).skip(description, host);
}

/// Starts a call, and waits for it unless there is a `handle` for its request.
///
/// # Safety
/// The call was prepared from arguments that keep MPI's rules, by which its buffers stay until it has
/// ended. What is kept is its own, and `handle` can be written.
#[inline(never)]
unsafe fn start(
    job: &Job,
    handle: Option<Handles>,
    on: &Twin,
    prepared: &Start<'_>,
    operands: &Operands,
    kept: Option<&mut Kept>,
) -> c_int {
    let timed = Stopwatch::for_call(prepared.description);
    // SAFETY: the caller's promise, and the request keeps what is kept.
    let outcome = unsafe {
        match handle {
            None => job.engine.run(prepared, *operands),
            Some(handle) => job.engine.start_unless_quick(prepared, *operands).map(|pending| {
                let request = pending.map(|ticket| Request {
                    communicator: on.clone(),
                    state: State::Started(ticket),
                    subject: Subject::of(prepared.description),
                    persistent: None,
                    _kept: kept.map(std::mem::take).unwrap_or_default(),
                });
                job.requests.issue(&job.host, handle, request)
            }),
        }
    };
    drop(timed);
    // SAFETY: the caller's promise.
    outcome.map_or_else(|it| unsafe { fail(job, handle, on, it) }, |()| SUCCESS)
}

/// # Safety
/// As for [`start`].
#[inline(never)]
unsafe fn persist(
    job: &Job,
    handle: Handles,
    on: &Twin,
    Call { description, operands, kept }: &mut Call,
) -> c_int {
    let channel = on.channel().for_persistent(description.kind());
    let bound = match rondel_progress::Persistent::new(channel, description) {
        Ok(bound) => bound,
        // SAFETY: the caller's promise.
        Err(error) => return unsafe { fail(job, Some(handle), on, error) },
    };
    // A relay describes its later stage once, and this description is that of the sizes.
    if kept.relay.is_some() {
        kept.sites.always_stage();
    }
    let (snapshot, sites) = (kept.snapshot.take(), std::mem::take(&mut kept.sites));
    let (subject, description, operands) =
        (Subject::of(description), description.clone(), *operands);
    let persistent = Persistent { bound, description, operands, snapshot, sites };
    let (persistent, _kept) = (Some(Box::new(persistent)), std::mem::take(kept));
    let request =
        Request { communicator: on.clone(), state: State::Inactive, subject, persistent, _kept };
    // SAFETY: the caller's promise.
    unsafe { job.requests.issue(&job.host, handle, Some(request)) };
    SUCCESS
}

/// # Safety
/// `handle` can be written.
#[cold]
unsafe fn fail(job: &Job, handle: Option<Handles>, on: &Twin, failure: Box<CallError>) -> c_int {
    // SAFETY: the caller's promise.
    handle.inspect(|&it| unsafe { job.host.write(it, 0, job.host.request_null) });
    if give_to_past_handler(job, on, &failure) {
        SUCCESS
    } else {
        raise(job, on, job.code_of(&failure))
    }
}

/// Fails a call whose arguments are wrong, here and on the other ranks.
#[cold]
fn refuse(
    job: &Job,
    collective: Collective,
    form: Form,
    communicator: Twin,
    invalid: Invalid,
) -> c_int {
    let (kind, channel, (class, why)) =
        (CallKind::Collective(collective), communicator.channel(), &*invalid.0);
    let own = matches!(form, Form::Persistent(_)).then(|| channel.for_persistent(kind));
    // As a disagreement, it also reaches the ranks that have only sent, and have finished.
    let cause = match *class == job.host.err_truncate {
        true => {
            Cause::Disagreement(Disagreement::of_buffers(communicator.comm.rank(), why.clone()))
        }
        false => Cause::Invalid(why.clone()),
    };
    let failure = own.as_ref().unwrap_or(channel).refuse(kind, cause);
    if let Some(handle) = form.request().filter(|handle| !handle.0.is_null()) {
        // SAFETY: MPI's rules.
        unsafe { job.host.write(handle, 0, job.host.request_null) };
    }
    raise(job, &communicator, job.error_codes.of(&job.host, *class, failure))
}
