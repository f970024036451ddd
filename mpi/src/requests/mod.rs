//! This library's requests, whose handles no host ever gives out, and the calls on one of them.

mod guarded;
mod several;
mod table;

use std::ffi::c_int;
use std::sync::{Arc, Mutex, PoisonError};

use rondel::raw::{Channel, Relay};
use rondel_progress::{Description, Operands, Ticket};

use crate::calls::Snapshot;
use crate::communicators::{Communicator, Twin};
use crate::devices::Sites;
use crate::host::{Abi, Handle, Handles, Host, SUCCESS, Statuses, intercept};
use crate::job::{Job, advance_host, job};
use crate::operators::HostOperator;
use table::Table;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Inactive,
    Started(Ticket),
    /// A thread waits for it. Others may still ask whether it has ended.
    Awaited(Ticket),
    /// Active, but its call succeeded while it was being started.
    Succeeded,
}

impl State {
    #[inline(always)]
    pub fn of_start(pending: Option<Ticket>) -> Self {
        pending.map_or(Self::Succeeded, Self::Started)
    }

    #[inline(always)]
    fn ticket(self) -> Option<Ticket> {
        if let Self::Started(ticket) | Self::Awaited(ticket) = self { Some(ticket) } else { None }
    }
}

pub struct Request {
    pub communicator: Twin,
    pub state: State,
    pub persistent: Option<Box<Persistent>>,
    pub _by_host: Option<Box<HostOperator>>,
    pub _relay: Option<Relay>,
    pub _snapshot: Option<Box<Snapshot>>,
    pub _sites: Sites,
}

/// What each start of a persistent request needs.
pub struct Persistent {
    pub channel: Arc<Channel>,
    pub description: Description,
    pub operands: Operands,
    pub snapshot: Option<Box<Snapshot>>,
    pub sites: Sites,
}

// SAFETY: MPI lets any thread start a request, and so use its buffers.
unsafe impl Send for Persistent {}

/// The low bits of a handle number the request.
const INDEX_BITS: u32 = 26;

/// Stands for every request whose call succeeded while it was being started.
const ENDED: usize = (1 << INDEX_BITS) - 1;

pub struct Requests {
    table: Table,
    /// The other bits: under MPICH those of an invalid handle, elsewhere no address.
    tag: usize,
    /// Those that the program freed while they were active.
    orphans: Mutex<Vec<usize>>,
}

/// An error, and whose handler hears of it.
pub struct Failed(Arc<Communicator>, c_int);

impl Requests {
    /// # Safety
    /// Unless `has_threads`, no two threads are in MPI at once.
    pub unsafe fn new(host: &Host, has_threads: bool) -> Self {
        let tag = if host.abi == Abi::Mpich { 0x3c00_0000 } else { 0x726f_6e64_0000_0000 };
        // SAFETY: the caller's promise.
        Self { table: unsafe { Table::new(has_threads) }, tag, orphans: Mutex::default() }
    }

    #[inline(always)]
    fn index_of(&self, id: usize) -> Option<usize> {
        Some(id ^ self.tag).filter(|index| index >> INDEX_BITS == 0)
    }

    /// Drops the freed requests whose calls have ended.
    pub fn release_orphans(&self, job: &Job) {
        let orphans =
            std::mem::take(&mut *self.orphans.lock().unwrap_or_else(PoisonError::into_inner));
        for index in orphans {
            if !matches!(self.table.state(index), State::Awaited(_)) && job.has_ended(index) {
                // Nobody is left to hear of an error.
                let (is_persistent, _) = job.complete(index);
                // The place of any other may be another thread's by now.
                if is_persistent {
                    self.table.remove(index);
                }
            } else {
                self.orphans.lock().unwrap_or_else(PoisonError::into_inner).push(index);
            }
        }
    }
}

impl Job {
    /// # Safety
    /// `handle` can be written.
    #[inline(always)]
    pub unsafe fn issue(&self, handle: Handles, request: Request) {
        let index = self.requests.table.insert(request);
        assert!(index < ENDED, "too many requests are pending");
        // SAFETY: the caller's promise.
        unsafe { self.host.write(handle, 0, self.requests.tag | index) };
    }

    /// # Safety
    /// `handle` can be written.
    #[inline(always)]
    pub unsafe fn issue_ended(&self, handle: Handles) {
        // SAFETY: the caller's promise.
        unsafe { self.host.write(handle, 0, self.requests.tag | ENDED) };
    }

    /// The index of the request at `position` of `handles`, if it is this library's.
    ///
    /// # Safety
    /// `handles` is null, or has more than `position` entries.
    #[inline(always)]
    unsafe fn own_request(&self, handles: Handles, position: usize) -> Option<usize> {
        if handles.0.is_null() {
            return None;
        }
        // SAFETY: the caller's promise.
        self.requests.index_of(unsafe { self.host.read(handles, position) }.0)
    }

    fn is_active(&self, index: usize) -> bool {
        index == ENDED || self.requests.table.state(index) != State::Inactive
    }

    /// Advances all calls, and says whether this one has ended or is inactive.
    fn has_ended(&self, index: usize) -> bool {
        self.requests.table.state(index).ticket().is_none_or(|ticket| self.engine.test(ticket))
    }

    /// Waits for a request, and says whether it lives on, being persistent.
    #[inline(always)]
    fn complete(&self, index: usize) -> (bool, Result<(), Failed>) {
        if index == ENDED { (false, Ok(())) } else { self.complete_listed(index) }
    }

    #[inline(never)]
    fn complete_listed(&self, index: usize) -> (bool, Result<(), Failed>) {
        let outcome = match self.requests.table.claim(index) {
            None => return (false, Err(self.bad_request(index, "the request has been freed"))),
            Some(State::Awaited(_)) => {
                return (
                    true,
                    Err(self.bad_request(index, "another thread waits for the request")),
                );
            }
            // SAFETY: every call is started with `()` for its cargo, and its ticket is taken once.
            Some(State::Started(ticket)) => unsafe { self.engine.wait::<()>(ticket) }
                .1
                .map_err(|failure| Failed(self.communicator_of(index), self.code_of(&failure))),
            Some(State::Inactive | State::Succeeded) => Ok(()),
        };
        (self.requests.table.conclude(index).is_none(), outcome)
    }

    fn communicator_of(&self, index: usize) -> Arc<Communicator> {
        self.requests.table.communicator(index).unwrap_or_else(|| self.world.clone())
    }

    #[cold]
    fn bad_request(&self, index: usize, why: &str) -> Failed {
        Failed(self.communicator_of(index), self.error_code(self.host.err_request, why))
    }

    /// Waits for the request `index`, which is at `position` of `handles`, and updates that handle.
    ///
    /// # Safety
    /// `handles` has more than `position` entries.
    #[inline(always)]
    unsafe fn complete_at(
        &self,
        index: usize,
        handles: Handles,
        position: usize,
    ) -> Result<(), Failed> {
        let (lives_on, outcome) = self.complete(index);
        let id = if lives_on { self.requests.tag | index } else { self.host.request_null };
        // SAFETY: the caller's promise.
        unsafe { self.host.write(handles, position, id) };
        outcome
    }

    #[inline(always)]
    fn code_after_raising(&self, outcome: Result<(), Failed>) -> c_int {
        outcome
            .map_or_else(|Failed(communicator, code)| self.raise(&communicator, code), |()| SUCCESS)
    }

    /// # Safety
    /// As for [`complete_at`](Self::complete_at), and `status` is ignored or can be written.
    #[inline(always)]
    unsafe fn complete_one(
        &self,
        index: usize,
        handles: Handles,
        position: usize,
        status: Statuses,
    ) -> c_int {
        // SAFETY: the caller's promise.
        unsafe {
            self.host.clear_status(status, 0);
            self.code_after_raising(self.complete_at(index, handles, position))
        }
    }

    /// Like [`has_ended`](Self::has_ended), for a program that may be polling only this.
    fn poll(&self, index: usize) -> bool {
        let has_ended = self.has_ended(index);
        if !has_ended {
            advance_host();
        }
        has_ended
    }

    fn start(&self, index: usize) -> Result<(), Failed> {
        let persistent = self.requests.table.startable(index).ok_or_else(|| {
            self.bad_request(index, "only an inactive persistent request can be started")
        })?;
        // SAFETY: by MPI's rules nobody frees a request that is being started.
        let Persistent { channel, description, operands, snapshot, sites } =
            unsafe { persistent.as_ref() };
        if let Err(cause) = sites.order_after_caller() {
            let failure =
                self.engine.refuse(channel.stream(), description.collective, cause.into());
            return Err(Failed(self.communicator_of(index), self.code_of(&failure)));
        }
        // SAFETY: by MPI's rules the buffers stay until the call has ended, and none is in flight.
        let started = unsafe {
            if let Some(snapshot) = snapshot {
                snapshot.take();
            }
            let plan = || channel.plan(description);
            self.engine.start_unless_quick(channel.stream(), description, plan, *operands)
        };
        let pending =
            started.map_err(|it| Failed(self.communicator_of(index), self.code_of(&it)))?;
        self.requests.table.activate(index, State::of_start(pending));
        self.note_call();
        Ok(())
    }
}

/// Runs `$body` with `$index` if the request in `$handle` is this library's, or else passes on.
macro_rules! if_own {
    ($job:ident, $handle:ident, $pass_on:ident, |$index:ident| $body:expr) => {
        // SAFETY: MPI's rules.
        unsafe {
            match $job.own_request($handle, 0) {
                Some($index) => $body,
                None => $pass_on(),
            }
        }
    };
}

intercept! {
    fn Wait(request: Handles, status: Statuses) |job, pass_on| {
        if_own!(job, request, pass_on, |index| job.complete_one(index, request, 0, status))
    };
    fn Test(request: Handles, flag: *mut c_int, status: Statuses) |job, pass_on| {
        if_own!(job, request, pass_on, |index| {
            *flag = job.poll(index).into();
            if *flag != 0 { job.complete_one(index, request, 0, status) } else { SUCCESS }
        })
    };
    fn Start(request: Handles) |job, pass_on| {
        if_own!(job, request, pass_on, |index| job.code_after_raising(job.start(index)))
    };
    fn Request_free(request: Handles) |job, pass_on| {
        if_own!(job, request, pass_on, |index| {
            job.host.write(request, 0, job.host.request_null);
            job.requests.orphans.lock().unwrap_or_else(PoisonError::into_inner).push(index);
            job.requests.release_orphans(job);
            SUCCESS
        })
    };
    fn Cancel(request: Handles) |job, pass_on| {
        if_own!(job, request, pass_on, |index| {
            job.code_after_raising(Err(job.bad_request(index, "a collective cannot be cancelled")))
        })
    };
    fn Request_get_status(request: Handle, flag: *mut c_int, status: Statuses) |job, pass_on| {
        let Some(index) = job.requests.index_of(job.host.id(request)) else { return pass_on() };
        // SAFETY: MPI's rules.
        unsafe {
            *flag = job.poll(index).into();
            job.host.clear_status(status, 0);
        }
        SUCCESS
    };
}

/// Where requests are pointers, a program can turn one into an integer and back. This library's
/// take the integers from here on, which no host reaches.
const FIRST_INTEGER: c_int = 0x7c00_0000;

macro_rules! conversions {
    ($($to_integer:literal $from_integer:literal),*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("MPI_", $to_integer))]
            unsafe extern "C" fn to_integer(request: Handle) -> c_int {
                match job().filter(|job| job.host.abi != Abi::Mpich).and_then(|job| job.requests.index_of(request.0)) {
                    Some(index) => FIRST_INTEGER + index as c_int,
                    // SAFETY: the argument is the program's own.
                    None => unsafe { crate::host::pmpi!(named $to_integer, (request)) },
                }
            }

            #[unsafe(export_name = concat!("MPI_", $from_integer))]
            unsafe extern "C" fn from_integer(integer: c_int) -> usize {
                static HOSTS: crate::host::Function = crate::host::Function::new(concat!("PMPI_", $from_integer, "\0"));
                match job().filter(|job| job.host.abi != Abi::Mpich && integer >= FIRST_INTEGER) {
                    Some(job) => job.requests.tag | (integer - FIRST_INTEGER) as usize,
                    // SAFETY: the argument is the program's own, and the result is a handle.
                    None => unsafe {
                        std::mem::transmute::<*mut std::ffi::c_void, extern "C" fn(c_int) -> usize>(HOSTS.address())(integer)
                    },
                }
            }
        };
    )*};
}

conversions!("Request_c2f" "Request_f2c", "Request_toint" "Request_fromint");
