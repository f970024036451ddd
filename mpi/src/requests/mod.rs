//! The requests that a program holds, whose handles no host ever gives out.

mod stand_in;

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rondel_progress::{Description, Operands, Relay, Ticket};
use rondel_transport::Router;
use slab::Slab;

use crate::communicators::Twin;
use crate::devices::Sites;
use crate::host::{Abi, Handles, Host};
use crate::operators::HostOperator;
use crate::report::times::Subject;
use crate::snapshot::Snapshot;
use crate::threads::Guarded;
use stand_in::{Fields, StandIn};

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
    pub fn ticket(self) -> Option<Ticket> {
        if let Self::Started(ticket) | Self::Awaited(ticket) = self { Some(ticket) } else { None }
    }
}

/// What the operands of a call point to, besides the program's buffers.
#[derive(Default)]
pub struct Kept {
    pub by_host: Option<Box<HostOperator>>,
    pub relay: Option<Relay>,
    pub snapshot: Option<Box<Snapshot>>,
    pub sites: Sites,
}

pub struct Request {
    pub communicator: Twin,
    pub state: State,
    pub subject: Subject,
    pub persistent: Option<Box<Persistent>>,
    pub _kept: Kept,
}

/// What each start of a persistent request needs.
pub struct Persistent {
    pub bound: rondel_progress::Persistent<Router>,
    pub description: Description,
    pub operands: Operands,
    pub snapshot: Option<Box<Snapshot>>,
    pub sites: Sites,
}

/// The low bits of a handle number the request.
const INDEX_BITS: u32 = 26;

/// Stands for every request whose call succeeded while it was being started.
pub const ENDED: usize = (1 << INDEX_BITS) - 1;

/// Where requests are pointers, a program can turn one into an integer and back. This library's take the
/// integers from here on, which no host reaches.
const FIRST_INTEGER: c_int = 0x7c00_0000;

/// The stand-ins of so many requests are used again.
const STAND_INS_KEPT: usize = 1024;

/// What a request's handle is.
enum Naming {
    /// Its index, with these bits: under MPICH those of an invalid handle, elsewhere no address.
    Tagged(usize),
    /// The address of a stand-in. This one is for [`ENDED`].
    Addressed(Fields, StandIn),
}

#[derive(Default)]
struct Table {
    requests: Slab<Request>,
    /// By index, where handles are addresses.
    stand_ins: Vec<Option<StandIn>>,
}

impl Table {
    #[inline(always)]
    fn remove(&mut self, index: usize) -> Option<Request> {
        let request = self.requests.try_remove(index)?;
        if index >= STAND_INS_KEPT || request.persistent.is_some() {
            self.stand_ins.get_mut(index).map(Option::take);
        }
        Some(request)
    }
}

pub struct Requests {
    table: Guarded<Table>,
    naming: Naming,
    /// Those that the program freed while they were active.
    orphans: Mutex<Vec<usize>>,
}

pub fn integer_of(index: usize) -> c_int {
    FIRST_INTEGER + index as c_int
}

impl Requests {
    pub fn new(host: &Host) -> Result<Self, String> {
        let naming = match host.abi {
            Abi::Mpich => Naming::Tagged(0x3c00_0000),
            Abi::Standard => Naming::Tagged(0x726f_6e64_0000_0000),
            Abi::OpenMpi => {
                let fields = Fields::of(host)?;
                Naming::Addressed(fields, StandIn::new(fields, ENDED, integer_of(ENDED)))
            }
        };
        Ok(Self { table: Guarded::default(), naming, orphans: Mutex::default() })
    }

    /// The index of a request, if it is this library's.
    ///
    /// # Safety
    /// `id` is 0, or the handle of a request.
    #[inline(always)]
    pub unsafe fn index_of(&self, id: usize) -> Option<usize> {
        match self.naming {
            Naming::Tagged(tag) => Some(id ^ tag).filter(|index| index >> INDEX_BITS == 0),
            // SAFETY: the caller's promise.
            Naming::Addressed(..) => unsafe { StandIn::index_of(id) },
        }
    }

    /// The handle that `integer` stands for, if it is one of this library's. It is 0 if that is gone.
    pub fn id_of_integer(&self, integer: c_int) -> Option<usize> {
        let index = (integer >= FIRST_INTEGER).then(|| (integer - FIRST_INTEGER) as usize)?;
        Some(match &self.naming {
            Naming::Tagged(tag) => tag | index,
            Naming::Addressed(_, ended) if index == ENDED => ended.id(),
            _ => self.with(|it| Some(it.stand_ins.get(index)?.as_ref()?.id())).unwrap_or(0),
        })
    }

    #[inline(always)]
    fn with<R>(&self, visit: impl FnOnce(&mut Table) -> R) -> R {
        // SAFETY: no visitor drops a request or calls the host.
        unsafe { self.table.with(visit) }
    }

    /// Gives the program a request. With `None`, it is for a call that has already succeeded.
    ///
    /// # Safety
    /// `handle` can be written.
    #[inline(always)]
    pub unsafe fn issue(&self, host: &Host, handle: Handles, request: Option<Request>) {
        let id = match (request, &self.naming) {
            (None, Naming::Tagged(tag)) => tag | ENDED,
            (None, Naming::Addressed(_, ended)) => ended.id(),
            (Some(request), naming) => self.with(|Table { requests, stand_ins }| {
                let index = requests.insert(request);
                assert!(index < ENDED, "too many requests are pending");
                match *naming {
                    Naming::Tagged(tag) => tag | index,
                    Naming::Addressed(fields, _) => {
                        if index >= stand_ins.len() {
                            stand_ins.resize_with(index + 1, || None);
                        }
                        let new = || StandIn::new(fields, index, integer_of(index));
                        stand_ins[index].get_or_insert_with(new).id()
                    }
                }
            }),
        };
        // SAFETY: the caller's promise.
        unsafe { host.write(handle, 0, id) };
    }

    pub fn orphans(&self) -> MutexGuard<'_, Vec<usize>> {
        self.orphans.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn remove(&self, index: usize) -> Option<Request> {
        self.with(|table| table.remove(index))
    }

    /// Gives the state of a request, and marks it as awaited if its call is pending.
    #[inline(always)]
    pub fn claim(&self, index: usize) -> Option<(State, Subject)> {
        self.with(|table| {
            let Request { state, subject, .. } = table.requests.get_mut(index)?;
            Some((
                std::mem::replace(state, state.ticket().map_or(*state, State::Awaited)),
                *subject,
            ))
        })
    }

    /// Takes a request whose call has ended, unless it is persistent: that becomes inactive.
    #[inline(always)]
    pub fn conclude(&self, index: usize) -> Option<Request> {
        self.with(|table| {
            let request = table.requests.get_mut(index)?;
            request.state = State::Inactive;
            if request.persistent.is_some() { None } else { table.remove(index) }
        })
    }

    #[inline(always)]
    pub fn activate(&self, index: usize, state: State) {
        self.with(|table| table.requests[index].state = state);
    }

    pub fn state(&self, index: usize) -> State {
        self.with(|table| table.requests.get(index).map_or(State::Inactive, |it| it.state))
    }

    /// The call of a request, if it has one that has yet to be collected.
    pub fn call(&self, index: usize) -> Option<(Ticket, Subject)> {
        self.with(|table| {
            table.requests.get(index).and_then(|it| Some((it.state.ticket()?, it.subject)))
        })
    }

    pub fn communicator(&self, index: usize) -> Option<Twin> {
        self.with(|table| Some(table.requests.get(index)?.communicator.clone()))
    }

    /// What a persistent request starts, if it is inactive.
    #[inline(always)]
    pub fn startable(&self, index: usize) -> Option<NonNull<Persistent>> {
        self.with(|table| {
            let request = table.requests.get_mut(index).filter(|it| it.state == State::Inactive)?;
            request.persistent.as_deref_mut().map(NonNull::from)
        })
    }
}
