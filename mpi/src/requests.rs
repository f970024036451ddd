//! The requests that a program holds, whose handles no host ever gives out.

use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rondel_progress::{Description, Operands, Relay, Ticket};
use rondel_transport::Router;
use slab::Slab;

use crate::communicators::Twin;
use crate::devices::Sites;
use crate::host::{Abi, Handles, Host};
use crate::operators::HostOperator;
use crate::snapshot::Snapshot;
use crate::threads::Guarded;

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

pub struct Requests {
    table: Guarded<Slab<Request>>,
    /// The other bits: under MPICH those of an invalid handle, elsewhere no address.
    tag: usize,
    /// Those that the program freed while they were active.
    orphans: Mutex<Vec<usize>>,
}

impl Requests {
    pub fn new(host: &Host) -> Self {
        let tag = if host.abi == Abi::Mpich { 0x3c00_0000 } else { 0x726f_6e64_0000_0000 };
        Self { table: Guarded::new(host), tag, orphans: Mutex::default() }
    }

    #[inline(always)]
    pub fn index_of(&self, id: usize) -> Option<usize> {
        Some(id ^ self.tag).filter(|index| index >> INDEX_BITS == 0)
    }

    #[inline(always)]
    pub fn id_of(&self, index: usize) -> usize {
        self.tag | index
    }

    #[inline(always)]
    fn with<R>(&self, visit: impl FnOnce(&mut Slab<Request>) -> R) -> R {
        // SAFETY: no visitor runs a destructor or calls the host.
        unsafe { self.table.with(visit) }
    }

    /// Gives the program a request. With `None`, it is for a call that has already succeeded.
    ///
    /// # Safety
    /// `handle` can be written.
    #[inline(always)]
    pub unsafe fn issue(&self, host: &Host, handle: Handles, request: Option<Request>) {
        let index = request.map(|request| self.with(|table| table.insert(request)));
        assert!(index.is_none_or(|index| index < ENDED), "too many requests are pending");
        // SAFETY: the caller's promise.
        unsafe { host.write(handle, 0, self.id_of(index.unwrap_or(ENDED))) };
    }

    pub fn orphans(&self) -> MutexGuard<'_, Vec<usize>> {
        self.orphans.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn remove(&self, index: usize) -> Option<Request> {
        self.with(|table| table.try_remove(index))
    }

    /// Gives the state of a request, and marks it as awaited if its call is pending.
    #[inline(always)]
    pub fn claim(&self, index: usize) -> Option<State> {
        self.with(|table| {
            let state = &mut table.get_mut(index)?.state;
            Some(std::mem::replace(state, state.ticket().map_or(*state, State::Awaited)))
        })
    }

    /// Takes a request whose call has ended, unless it is persistent: that becomes inactive.
    #[inline(always)]
    pub fn conclude(&self, index: usize) -> Option<Request> {
        self.with(|table| {
            let request = table.get_mut(index)?;
            request.state = State::Inactive;
            if request.persistent.is_some() { None } else { table.try_remove(index) }
        })
    }

    #[inline(always)]
    pub fn activate(&self, index: usize, state: State) {
        self.with(|table| table[index].state = state);
    }

    pub fn state(&self, index: usize) -> State {
        self.with(|table| table.get(index).map_or(State::Inactive, |it| it.state))
    }

    pub fn communicator(&self, index: usize) -> Option<Twin> {
        self.with(|table| Some(table.get(index)?.communicator.clone()))
    }

    /// What a persistent request starts, if it is inactive.
    #[inline(always)]
    pub fn startable(&self, index: usize) -> Option<NonNull<Persistent>> {
        self.with(|table| {
            let request = table.get_mut(index).filter(|it| it.state == State::Inactive)?;
            request.persistent.as_deref_mut().map(NonNull::from)
        })
    }
}
