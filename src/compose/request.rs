//! A finished composition, as a persistent call.

use std::any::Any;
use std::sync::Arc;

use rondel_progress::compose::Linked;
use rondel_progress::{CallKind, Ticket, clean_up};

use super::composed::Composed;
use crate::calls::arguments::refuse;
use crate::calls::persistent::{Restartable, still_running};
use crate::{Comm, Engine, Error, Persistent, Result};

/// All that a run uses.
struct Cargo {
    buffers: Composed,
    linked: Linked,
    _operators: Vec<Arc<dyn Any + Send + Sync>>,
}

struct Call {
    /// On a stream of its own.
    comm: Comm,
    name: &'static str,
    /// That of the buffers which it was linked for. Their holder can swap them for another's.
    composition: u64,
    /// Until it is dropped.
    cargo: Option<Cargo>,
    ticket: Option<Ticket>,
}

// SAFETY: nothing reaches the cargo through a shared reference.
unsafe impl Sync for Call {}

/// `linked` names only `buffers` and `operators`.
pub fn new(
    comm: Comm,
    name: &'static str,
    linked: Linked,
    buffers: Composed,
    operators: Vec<Arc<dyn Any + Send + Sync>>,
) -> Persistent<Composed> {
    let (composition, cargo) =
        (buffers.composition(), Cargo { buffers, linked, _operators: operators });
    Persistent::of(Call { comm, name, composition, cargo: Some(cargo), ticket: None })
}

impl Restartable<Composed> for Call {
    fn start(&mut self) -> Result<()> {
        if self.is_started() {
            return Err(still_running());
        }
        let (channel, Cargo { buffers, linked, .. }) =
            (&self.comm.channel, self.cargo.as_ref().expect("it is there"));
        if buffers.composition() != self.composition || !buffers.is_complete() {
            let cause = "its buffers have been taken, or swapped for those of another composition";
            return Err(refuse(channel, CallKind::Composed(self.name), cause.into()));
        }
        // SAFETY: these are its buffers, and nothing touches the cargo until the call has ended.
        let started =
            unsafe { channel.engine().start_linked(&channel.prepare_linked(linked), linked) };
        self.ticket = Some(started.map_err(Error::of_call)?);
        Ok(())
    }

    fn wait(&mut self) -> Result<&mut Composed> {
        // SAFETY: the ticket is forgotten below.
        let waited = self.pending().map(|(engine, ticket)| unsafe { engine.wait_linked(ticket) });
        self.ticket = None;
        waited.transpose().map_err(Error::of_call)?;
        Ok(&mut self.cargo.as_mut().expect("it is there").buffers)
    }

    fn is_started(&self) -> bool {
        self.ticket.is_some()
    }

    fn pending(&self) -> Option<(&Engine, Ticket)> {
        self.ticket.map(|ticket| (self.comm.channel.engine(), ticket))
    }

    fn into_buffers(mut self: Box<Self>) -> Composed {
        assert!(!self.is_started());
        self.cargo.take().expect("it is there").buffers
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            let (engine, cargo) = (self.comm.channel.engine(), self.cargo.take());
            // SAFETY: the call has no cargo, and nothing that it uses moves with this.
            clean_up(|| unsafe { engine.detach_with(ticket, cargo) });
        }
    }
}
