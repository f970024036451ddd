//! The requests that a program holds, by the index in their handles.

use std::ptr::NonNull;
use std::sync::Arc;

use slab::Slab;

use super::guarded::Guarded;
use super::{Persistent, Request, State};
use crate::communicators::Communicator;

/// No method runs a destructor or calls the host, which is what [`Guarded::with`] asks.
pub struct Table(Guarded<Slab<Request>>);

impl Table {
    /// # Safety
    /// As for [`Guarded::new`].
    pub unsafe fn new(is_contended: bool) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Guarded::new(Slab::new(), is_contended) })
    }

    #[inline(always)]
    fn with<R>(&self, visit: impl FnOnce(&mut Slab<Request>) -> R) -> R {
        // SAFETY: see the type.
        unsafe { self.0.with(visit) }
    }

    #[inline(always)]
    pub fn insert(&self, request: Request) -> usize {
        self.with(|table| table.insert(request))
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

    pub fn communicator(&self, index: usize) -> Option<Arc<Communicator>> {
        self.with(|table| Some(Arc::clone(&table.get(index)?.communicator)))
    }

    /// What a persistent request starts, if it is inactive.
    #[inline(always)]
    pub fn startable(&self, index: usize) -> Option<NonNull<Persistent>> {
        self.with(|table| {
            let request = table.get(index).filter(|it| it.state == State::Inactive)?;
            request.persistent.as_deref().map(NonNull::from)
        })
    }
}
