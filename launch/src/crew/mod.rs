//! Exchanges through a launcher's key-value store, in which the ranks of a node share the work.
//!
//! The ranks that can reach one abstract socket are a crew, and whoever has opened it leads them.
//! The leader packs its crew's entries into one value, and deals out the puts and the gets. So a
//! node's server is asked for each node's value once. Every rank enters every barrier, since the
//! servers count them all.

mod follower;
mod key;
mod leader;
mod muster;
mod packing;
mod words;

use std::io;
use std::time::Duration;

use rondel_transport::network::Directory;
use rondel_transport::process::Deadline;

use crate::variables::{Place, Variables};
use crate::{Launcher, server_failure};
pub use key::Key;
use muster::Role;

/// What a [`Store`] must take in one value.
pub const LEAST_VALUE_BYTES: usize = 16;

/// A rank's line to the keys and values of its job.
pub trait Store: Send + 'static {
    fn most_value_bytes(&self) -> usize;

    /// Puts the values, and waits until all ranks have put theirs.
    fn publish(&mut self, values: Vec<(Key, Vec<u8>)>, deadline: Deadline) -> io::Result<()>;

    /// Each key has been published. Hydra would send a get of any other on to `mpiexec` itself.
    fn fetch(&mut self, keys: Vec<Key>, deadline: Deadline) -> io::Result<Vec<Vec<u8>>>;

    /// Tells the launcher that this rank may end.
    fn finalize(&mut self, deadline: Deadline);
}

struct Member<S: Store> {
    store: S,
    place: Place,
    /// `RONDEL_NODE`.
    node: String,
    patience: Duration,
    /// Known from the first exchange on.
    role: Option<Role>,
    has_failed: bool,
}

/// `origin` names the store in errors.
pub fn launcher(
    store: impl Store,
    origin: String,
    place: Place,
    variables: Variables<'_>,
    patience: Duration,
) -> Launcher<'static> {
    let node = variables.get("RONDEL_NODE").unwrap_or_default();
    let mut member = Member { store, place, node, patience, role: None, has_failed: false };
    Launcher::new(place.rank, place.ranks, move |own| {
        let entries = member.exchange(own).inspect_err(|_| member.has_failed = true);
        entries.map_err(|cause| server_failure(&origin, cause))
    })
}

impl<S: Store> Member<S> {
    fn exchange(&mut self, own: &[u8]) -> io::Result<Directory> {
        if self.has_failed {
            return Err(io::Error::other("start-up has already failed"));
        }
        let Self { store, place, node, patience, .. } = self;
        let role = match &mut self.role {
            Some(role) => role,
            unknown => unknown.insert(muster::muster(store, *place, node, *patience)?),
        };
        match role {
            Role::Leader(leader) => leader.exchange(store, own, Deadline::after(*patience)),
            Role::Follower(follower) => follower.exchange(store, own, Deadline::after(*patience)),
        }
    }
}

impl<S: Store> Drop for Member<S> {
    fn drop(&mut self) {
        // After a failure a reply may still be due, and the launcher should end the job.
        if !self.has_failed {
            self.store.finalize(Deadline::after(self.patience));
        }
    }
}
