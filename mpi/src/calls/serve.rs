//! Serving one collective call, in any of its forms.

use std::ffi::{c_int, c_void};

use rondel::raw::{self, Relay};
use rondel_progress::{Description, Failure, Fault, Operands};
use rondel_schedule::Collective;

use super::arguments::Arguments;
use super::lenient::Precautions;
use super::overlap::Distance;
use super::recent::{Prepared, Recent, Signature};
use super::snapshot::Snapshot;
use crate::communicators::{Communicator, Twin};
use crate::devices::{self, Sites};
use crate::errors::Invalid;
use crate::host::{Handle, Handles, SUCCESS};
use crate::job::{Job, serving_job};
use crate::mistakes::warn_of_difference;
use crate::operators::HostOperator;
use crate::report;
use crate::requests::{Persistent, Request, State};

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

/// What the operands of a call point to, besides the program's buffers.
#[derive(Default)]
struct Kept {
    by_host: Option<Box<HostOperator>>,
    relay: Option<Relay>,
    snapshot: Option<Box<Snapshot>>,
    sites: Sites,
}

const CHOSEN_FOR_HOST: &str = "the rules or RONDEL_ALGORITHM choose the host";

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
    let Arguments { input, output, .. } = arguments();
    let signature = Signature::of(&job.host, collective, comm, &arguments())
        .filter(|_| form.request().is_none_or(|handle| !handle.0.is_null()))
        .filter(|_| !devices::are_in_use());
    // SAFETY: the caller's promise.
    let code = unsafe {
        match signature.as_ref().and_then(|it| job.repeat(form, it, input.base, output.base)) {
            Some(code) => code.ok_or(CHOSEN_FOR_HOST),
            None => job.serve_anew(collective, form, comm, &arguments(), signature.as_ref()),
        }
    };
    let code = match code {
        Ok(code) => code,
        // SAFETY: the caller's promise.
        Err(reason) => return unsafe { job.pass_on(reason, form, comm) },
    };
    job.note_call();
    report::count_served();
    Some(code)
}

impl Job {
    /// If the call is like a recent one: its error code, or `None` if it is for the host.
    ///
    /// # Safety
    /// The signature and the buffers are those of a call that keeps MPI's rules.
    #[inline(never)]
    unsafe fn repeat(
        &'static self,
        form: Form,
        signature: &Signature,
        send: *mut c_void,
        recv: *mut c_void,
    ) -> Option<Option<c_int>> {
        let recent = Recent::take(signature, Distance::between(send, recv))?;
        let communicator = match &recent.communicator {
            None => Twin::Borrowed(&self.world),
            Some(other) => Twin::Owned(other.upgrade()?),
        };
        if let Some(host) = recent.prepared.host_algorithm {
            self.hand_over(form, &communicator, &recent.prepared.description, host);
            recent.keep();
            return Some(None);
        }
        let call = (&recent.prepared.description, recent.operands_on(send, recv));
        // SAFETY: the caller's promise, and equal signatures have equal descriptions.
        let code = unsafe { self.launch(form, communicator, call, Kept::default()) };
        recent.keep();
        Some(Some(code))
    }

    /// # Safety
    /// As for [`serve`].
    #[inline(never)]
    unsafe fn serve_anew(
        &'static self,
        collective: Collective,
        form: Form,
        comm: Handle,
        arguments: &Arguments,
        signature: Option<&Signature>,
    ) -> Result<c_int, &'static str> {
        let communicator = self.communicator(comm)?;
        let mut reduction = None;
        if collective.reduces() {
            let (operator, datatype) = arguments.operator;
            // A reduction's type and operator are the same on all ranks, so they may decide.
            reduction = match self
                .datatype(datatype)
                .and_then(|of| self.reduction(operator, datatype, &of))
            {
                Ok(None) => {
                    return Err("a predefined operator on a type that MPI does not define it for");
                }
                Ok(reduction) => reduction,
                Err(invalid) => return Ok(self.refuse(collective, form, &communicator, &invalid)),
            };
        }
        let calls_host = reduction.as_ref().is_some_and(|it| it.by_host.is_some());
        if calls_host && !self.may_call_from_any_thread && !matches!(form, Form::Blocking) {
            return Err(
                "a nonblocking or persistent call with a user's operator, below MPI_THREAD_MULTIPLE",
            );
        }

        if form.request().is_some_and(|handle| handle.0.is_null()) {
            let invalid =
                Invalid(self.host.err_arg, "the place for the request is null".to_owned());
            return Ok(self.refuse(collective, form, &communicator, &invalid));
        }

        let (channel, mut operands) = (raw::channel(&communicator.comm), Operands::default());
        let (mut sites, mut precautions) = Default::default();
        // SAFETY: the caller's promise.
        let described = unsafe {
            self.describe(
                collective,
                channel,
                arguments,
                reduction.as_ref(),
                &mut operands,
                (&mut sites, &mut precautions),
            )
        };
        let mut description = match described {
            Ok(description) => description,
            Err(invalid) => return Ok(self.refuse(collective, form, &communicator, &invalid)),
        };
        let Precautions { suspects, snapshot } = precautions;
        let signature = signature.filter(|_| !calls_host && snapshot.is_none());
        if let Some(host) = channel.opaque_algorithm(&description) {
            self.hand_over(form, &communicator, &description, host);
            if let Some(signature) = signature {
                let prepared =
                    Prepared { description, operands, suspects, host_algorithm: Some(host) };
                Recent::remember(signature, arguments, &communicator, prepared);
            }
            return Err(CHOSEN_FOR_HOST);
        }
        let mut relay = channel.relay(&mut description, warn_of_difference);
        if let Some(relay) = &mut relay {
            // SAFETY: the call has yet to start.
            operands = unsafe { relay.locate(operands) };
        }
        let prepared = Prepared { description, operands, suspects, host_algorithm: None };
        let signature = signature.filter(|_| relay.is_none());
        if let Some(snapshot) = snapshot.as_ref().filter(|_| !matches!(form, Form::Persistent(_))) {
            // SAFETY: the caller's promise, and the call has yet to start.
            unsafe { snapshot.take() };
        }
        let kept = Kept { by_host: reduction.and_then(|it| it.by_host), relay, snapshot, sites };
        // SAFETY: the caller's promise.
        let code = unsafe {
            self.launch(form, communicator.clone(), (&prepared.description, operands), kept)
        };
        if let Some(signature) = signature {
            Recent::remember(signature, arguments, &communicator, prepared);
        }
        Ok(code)
    }

    /// Leaves a call to the host, unless that would run it on the connections of a forked child's parent.
    ///
    /// # Safety
    /// As for [`serve`].
    #[inline(never)]
    unsafe fn pass_on(&self, reason: &'static str, form: Form, comm: Handle) -> Option<c_int> {
        let Err(failure) = self.engine.check_process() else {
            report::count_passed_on(reason);
            return None;
        };
        let code = self.code_of(&failure);
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(handle) = form.request().filter(|handle| !handle.0.is_null()) {
                self.host.write(handle, 0, self.host.request_null);
            }
            self.raise_in_child(self.host.id(comm), code);
        }
        Some(code)
    }

    /// Counts a call that goes to the host for its size, since a rank with another size may not send it.
    #[inline(never)]
    fn hand_over(&self, form: Form, to: &Communicator, description: &Description, host: u32) {
        let own = matches!(form, Form::Persistent(_)).then(|| raw::derive_channel(&to.comm));
        let channel = own.as_deref().unwrap_or(raw::channel(&to.comm));
        self.engine.skip(channel.stream(), description, host);
    }

    /// Runs or starts a call, or makes it persistent.
    ///
    /// # Safety
    /// The call was prepared from arguments that keep MPI's rules, and what is kept is its own.
    #[inline(always)]
    unsafe fn launch(
        &self,
        form: Form,
        communicator: Twin,
        (description, operands): (&Description, Operands),
        Kept { by_host, relay, mut snapshot, mut sites }: Kept,
    ) -> c_int {
        let channel = raw::channel(&communicator.comm);
        let (stream, plan) = (channel.stream(), || channel.plan(description));
        // SAFETY: by MPI's rules the buffers stay until the call has ended, as does what is kept.
        let failure = unsafe {
            let (handle, started) = match form {
                Form::Blocking => {
                    let outcome = self.engine.run(stream, description, plan, operands);
                    return outcome.map_or_else(|it| self.fail(&communicator, &it), |()| SUCCESS);
                }
                Form::Nonblocking(handle) => {
                    match self.engine.start_unless_quick(stream, description, plan, operands) {
                        Ok(None) => {
                            self.issue_ended(handle);
                            return SUCCESS;
                        }
                        started => (handle, started.map(|ticket| (State::of_start(ticket), None))),
                    }
                }
                Form::Persistent(handle) => {
                    let channel = raw::derive_channel(&communicator.comm);
                    let description = description.clone();
                    let (snapshot, sites) = (snapshot.take(), std::mem::take(&mut sites));
                    let persistent =
                        Box::new(Persistent { channel, description, operands, snapshot, sites });
                    (handle, Ok((State::Inactive, Some(persistent))))
                }
            };
            match started {
                Ok((state, persistent)) => {
                    let request = Request {
                        communicator,
                        state,
                        persistent,
                        _by_host: by_host,
                        _relay: relay,
                        _snapshot: snapshot,
                        _sites: sites,
                    };
                    self.issue(handle, request);
                    return SUCCESS;
                }
                Err(failure) => {
                    self.host.write(handle, 0, self.host.request_null);
                    failure
                }
            }
        };
        self.fail(&communicator, &failure)
    }

    #[cold]
    fn fail(&self, communicator: &Communicator, failure: &Failure) -> c_int {
        self.raise(communicator, self.code_of(failure))
    }

    /// Fails a call whose arguments are wrong, here and on the other ranks.
    #[cold]
    fn refuse(
        &self,
        collective: Collective,
        form: Form,
        communicator: &Communicator,
        invalid: &Invalid,
    ) -> c_int {
        let own =
            matches!(form, Form::Persistent(_)).then(|| raw::derive_channel(&communicator.comm));
        let channel = own.as_deref().unwrap_or(raw::channel(&communicator.comm));
        // As a disagreement, it also reaches the ranks that have only sent, and have finished.
        let fault = match invalid.0 == self.host.err_truncate {
            true => Fault::Disagreement(format!("its buffers disagree on the size: {}", invalid.1)),
            false => Fault::Invalid(invalid.1.clone()),
        };
        let failure = self.engine.refuse(channel.stream(), collective, fault);
        if let Some(handle) = form.request().filter(|handle| !handle.0.is_null()) {
            // SAFETY: MPI's rules.
            unsafe { self.host.write(handle, 0, self.host.request_null) };
        }
        self.raise(communicator, self.error_code(invalid.0, failure))
    }
}
