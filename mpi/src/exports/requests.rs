//! The calls on one request.

use std::ffi::c_int;

use rondel_progress::CallError;

use crate::communicators::Twin;
use crate::host::{Abi, Handle, Handles, SUCCESS, Statuses, pmpi};
use crate::job::{Job, advance_host, job};
use crate::raising::{give_to_past_handler, raise};
use crate::report::times::Stopwatch;
use crate::requests::{ENDED, Persistent, State, integer_of};

/// An error, and whose handler hears of it.
pub struct Failed(pub Twin, pub c_int);

/// Drops the freed requests whose calls have ended.
pub fn release_orphans(job: &Job) {
    let orphans = std::mem::take(&mut *job.requests.orphans());
    for index in orphans {
        if matches!(job.requests.state(index), State::Awaited(_)) || !has_ended(job, index) {
            job.requests.orphans().push(index);
        // Nobody is left to hear of an error. Unless it lives on, its place may be another's by now.
        } else if index != ENDED && complete(job, index).0 {
            job.requests.remove(index);
        }
    }
}

/// The index of the request at `position` of `handles`, if it is this library's.
///
/// # Safety
/// `handles` is null, or has more than `position` requests.
#[inline(always)]
pub unsafe fn own_request(job: &Job, handles: Handles, position: usize) -> Option<usize> {
    if handles.0.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    unsafe { job.requests.index_of(job.host.read(handles, position).0) }
}

pub fn is_active(job: &Job, index: usize) -> bool {
    index == ENDED || job.requests.state(index) != State::Inactive
}

/// Advances all calls, and says whether this one has ended or is inactive.
pub fn has_ended(job: &Job, index: usize) -> bool {
    job.requests.call(index).is_none_or(|(ticket, subject)| {
        let _timed = Stopwatch::for_wait(subject);
        job.engine.test(ticket)
    })
}

/// Waits for a request, and says whether it lives on, being persistent.
#[inline(never)]
fn complete(job: &Job, index: usize) -> (bool, Result<(), Failed>) {
    match job.requests.claim(index) {
        None => return (false, Err(bad_request(job, index, "the request has been freed"))),
        Some((State::Awaited(_), _)) => {
            return (true, Err(bad_request(job, index, "another thread waits for the request")));
        }
        Some((State::Started(ticket), subject)) => {
            let _timed = Stopwatch::for_wait(subject);
            // SAFETY: every call is started with `()` for its cargo, and its ticket is taken once.
            let ((), outcome) = unsafe { job.engine.wait(ticket) };
            if let Err(failure) = outcome {
                return conclude_failure(job, index, &failure);
            }
        }
        Some((State::Inactive | State::Succeeded, _)) => {}
    }
    (job.requests.conclude(index).is_none(), Ok(()))
}

#[cold]
fn conclude_failure(job: &Job, index: usize, failure: &CallError) -> (bool, Result<(), Failed>) {
    let (communicator, lives_on) =
        (communicator_of(job, index), job.requests.conclude(index).is_none());
    let is_heard = give_to_past_handler(job, &communicator, failure);
    (lives_on, if is_heard { Ok(()) } else { Err(Failed(communicator, job.code_of(failure))) })
}

fn communicator_of(job: &Job, index: usize) -> Twin {
    job.requests.communicator(index).unwrap_or_else(|| job.communicators.world().clone())
}

#[cold]
fn bad_request(job: &Job, index: usize, why: &str) -> Failed {
    Failed(communicator_of(job, index), job.error_codes.of(&job.host, job.host.err_request, why))
}

/// Waits for the request `index`, and updates its handle, which is number `at` of `handles`.
///
/// # Safety
/// `handles` has more than `at` entries.
#[inline(always)]
pub unsafe fn finish(job: &Job, index: usize, handles: Handles, at: usize) -> Result<(), Failed> {
    let (lives_on, outcome) = if index == ENDED { (false, Ok(())) } else { complete(job, index) };
    if !lives_on {
        // SAFETY: the caller's promise.
        unsafe { job.host.write(handles, at, job.host.request_null) };
    }
    outcome
}

#[inline(always)]
pub fn code_after_raising(job: &Job, outcome: Result<(), Failed>) -> c_int {
    outcome.map_or_else(|Failed(communicator, code)| raise(job, &communicator, code), |()| SUCCESS)
}

/// # Safety
/// As for [`finish`], and `status` is ignored or can be written.
#[inline(always)]
unsafe fn complete_one(job: &Job, index: usize, handle: Handles, status: Statuses) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        job.host.clear_status(status, 0);
        code_after_raising(job, finish(job, index, handle, 0))
    }
}

/// Like [`has_ended`], for a program that may be polling only this.
pub fn poll(job: &Job, index: usize) -> bool {
    let has_ended = has_ended(job, index);
    if !has_ended {
        advance_host();
    }
    has_ended
}

pub fn start(job: &Job, index: usize) -> Result<(), Failed> {
    let mut persistent = job.requests.startable(index).ok_or_else(|| {
        bad_request(job, index, "only an inactive persistent request can be started")
    })?;
    // SAFETY: by MPI's rules nobody else uses a request that is being started.
    let Persistent { bound, description, operands, snapshot, sites } =
        unsafe { persistent.as_mut() };
    let ordered = match sites.order_after_caller(description) {
        Ok(false) => Ok(()),
        // Other buffers may be staged than last time, which takes another program.
        Ok(true) => bound.prepare(description).map(drop),
        Err(cause) => Err(bound.channel().refuse(description.kind(), cause.into())),
    };
    if let Err(failure) = ordered {
        return Err(Failed(communicator_of(job, index), job.code_of(&failure)));
    }
    let timed = Stopwatch::for_call(description);
    // SAFETY: by MPI's rules the buffers stay until the call has ended, and none is in flight.
    let started = unsafe {
        if let Some(snapshot) = snapshot {
            snapshot.take();
        }
        job.engine.start_unless_quick(&bound.prepare_again(description), *operands)
    };
    drop(timed);
    let pending = started.map_err(|it| Failed(communicator_of(job, index), job.code_of(&it)))?;
    job.requests.activate(index, pending.map_or(State::Succeeded, State::Started));
    job.note_call();
    Ok(())
}

/// Runs `$body` with `$index` if the request in `$handle` is this library's, or else passes on.
macro_rules! if_own {
    ($job:ident, $handle:ident, $pass_on:ident, |$index:ident| $body:expr) => {
        // SAFETY: MPI's rules.
        unsafe {
            match own_request($job, $handle, 0) {
                Some($index) => $body,
                None => $pass_on(),
            }
        }
    };
}

intercept! {
    fn Wait(request: Handles, status: Statuses) |job, pass_on| {
        if_own!(job, request, pass_on, |index| complete_one(job, index, request, status))
    };
    fn Test(request: Handles, flag: *mut c_int, status: Statuses) |job, pass_on| {
        if_own!(job, request, pass_on, |index| {
            *flag = poll(job, index).into();
            if *flag != 0 { complete_one(job, index, request, status) } else { SUCCESS }
        })
    };
    fn Start(request: Handles) |job, pass_on| {
        if_own!(job, request, pass_on, |index| code_after_raising(job, start(job, index)))
    };
    fn Request_free(request: Handles) |job, pass_on| {
        if_own!(job, request, pass_on, |index| {
            job.host.write(request, 0, job.host.request_null);
            job.requests.orphans().push(index);
            release_orphans(job);
            SUCCESS
        })
    };
    fn Cancel(request: Handles) |job, pass_on| {
        if_own!(job, request, pass_on, |index| {
            code_after_raising(job, Err(bad_request(job, index, "a collective cannot be cancelled")))
        })
    };
    fn Request_get_status(request: Handle, flag: *mut c_int, status: Statuses) |job, pass_on| {
        // SAFETY: MPI's rules.
        unsafe {
            let Some(index) = job.requests.index_of(job.host.id(request)) else { return pass_on() };
            *flag = poll(job, index).into();
            job.host.clear_status(status, 0);
        }
        SUCCESS
    };
}

/// MPICH's requests are integers already.
macro_rules! conversions {
    ($($to_integer:literal $from_integer:literal),*) => {$(
        export!($to_integer, (request: Handle) -> c_int {
            let job = job().filter(|job| job.host.abi != Abi::Mpich);
            // SAFETY: MPI's rules.
            unsafe {
                let index = job.and_then(|job| job.requests.index_of(request.0));
                index.map_or_else(|| pmpi!(named $to_integer, (request) -> c_int), integer_of)
            }
        });
        export!($from_integer, (integer: c_int) -> usize {
            let job = job().filter(|job| job.host.abi != Abi::Mpich);
            let id = job.and_then(|job| job.requests.id_of_integer(integer));
            // SAFETY: the argument is the program's own, and the result is a handle.
            id.unwrap_or_else(|| unsafe { pmpi!(named $from_integer, (integer) -> usize) })
        });
    )*};
}

conversions!("Request_c2f" "Request_f2c", "Request_toint" "Request_fromint");
