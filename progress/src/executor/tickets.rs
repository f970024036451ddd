//! What the holder of a call's ticket can do with it: collect it, give it up, or be woken by it.

use std::task::Waker;

use rondel_transport::Transport;

use super::call::Phase;
use super::{Executor, Notice};
use crate::Outcome;
use crate::cargo::Cargo;

/// Names a started call until it is collected or detached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(super) slot: u32,
    pub(super) generation: u64,
}

impl<T: Transport> Executor<T> {
    /// Whether the call has been collected, discarded or detached and freed.
    #[inline]
    pub(crate) fn is_gone(&self, ticket: Ticket) -> bool {
        self.calls[ticket.slot].generation != ticket.generation
    }

    /// Whether nothing touches the call's memory any more.
    #[inline]
    pub fn has_ended(&self, ticket: Ticket) -> bool {
        self.calls[ticket.slot].phase == Phase::Ended || self.is_gone(ticket)
    }

    /// Gives back the cargo of a call that has ended.
    ///
    /// # Safety
    /// The call was started on this executor with cargo that is, or starts with, a `C`.
    #[inline(always)]
    pub unsafe fn collect<C>(&mut self, ticket: Ticket) -> (C, Outcome) {
        let call = &mut self.calls[ticket.slot];
        assert!(call.generation == ticket.generation && call.phase == Phase::Ended);
        // SAFETY: the caller's promise, and rule 3.
        let collected = (unsafe { call.cargo.unload() }, call.failure.take().map_or(Ok(()), Err));
        self.calls.release(ticket.slot);
        collected
    }

    /// A copy of the cargo of a call in any state, for a forked child. Other threads may have been
    /// changing anything else.
    ///
    /// # Safety
    /// As for [`collect`](Self::collect). The call is uncollected, and this is never turned or dropped.
    #[cfg(not(loom))]
    pub(crate) unsafe fn salvage<C>(&self, ticket: Ticket) -> C {
        // SAFETY: the caller's promise.
        unsafe { self.calls[ticket.slot].cargo.read() }
    }

    /// Frees a call that has no cargo, if it has succeeded.
    #[inline(always)]
    pub(crate) fn forget_if_succeeded(&mut self, ticket: Ticket) -> bool {
        let call = &self.calls[ticket.slot];
        let has_succeeded = call.phase == Phase::Ended && call.failure.is_none();
        if has_succeeded {
            self.calls.release(ticket.slot);
        }
        has_succeeded
    }

    /// Like `collect`, for cargo that is only to be dropped, and a call that may be gone.
    pub(crate) fn discard(&mut self, ticket: Ticket) -> Option<(Cargo, Outcome)> {
        if self.is_gone(ticket) {
            return None;
        }
        let call = &mut self.calls[ticket.slot];
        assert_eq!(call.phase, Phase::Ended);
        let discarded = (call.cargo.take_to_drop(), call.failure.take().map_or(Ok(()), Err));
        self.calls.release(ticket.slot);
        Some(discarded)
    }

    /// Gives up the cargo of every call without dropping it.
    pub(crate) fn leak_cargo(&mut self) {
        self.calls.leak_cargo();
    }

    /// Lets a call run to its end with nobody to collect it.
    pub(crate) fn detach(&mut self, ticket: Ticket) {
        if !self.is_gone(ticket) {
            self.calls[ticket.slot].is_detached = true;
            if self.has_ended(ticket) {
                self.give_notice(ticket.slot);
            }
        }
    }

    /// Has `waker` woken when the call, which is pending, ends.
    pub(crate) fn watch(&mut self, ticket: Ticket, waker: Waker) {
        let stale = self.calls[ticket.slot].waker.replace(waker);
        self.notices.extend(stale.map(Notice::Stale));
    }
}
