//! Making an inter-communicator from the ranks of a communicator.

use rondel_progress::{Context, Group, derived_id};

use super::InterComm;
use crate::{Comm, Error, ErrorKind, Result};

impl Comm {
    /// An [`InterComm`] whose second group has the ranks that give `true`, and whose first has the others.
    /// Both keep their order here. Every rank makes the call, and it fails if a group would be empty.
    pub fn split_in_two(&self, is_second: bool) -> Result<InterComm> {
        let (id, sides) = (self.channel.next_id(), self.confer([is_second.into()])?);
        let (first, second): (Vec<_>, Vec<_>) = (0..self.ranks()).partition(|&it| sides[it] == [0]);
        let both = self.child(id, self.subgroup(&[&first[..], &second].concat()), None, None);
        both.divided_at("split_in_two", first.len())
    }

    /// An [`InterComm`] between two lists of this communicator's ranks, which share none. Only those ranks
    /// make the call, all with the same lists in the same order. It sends nothing, as [`among`](Self::among).
    pub fn between(&self, first: &[usize], second: &[usize]) -> Result<InterComm> {
        self.among(&[first, second].concat())?.divided_at("between", first.len())
    }

    /// Takes the ranks from `boundary` on for a second group.
    pub(super) fn divided_at(&self, call: &str, boundary: usize) -> Result<InterComm> {
        if !(1..self.ranks()).contains(&boundary) {
            let empty = if boundary == 0 { "first" } else { "second" };
            let message = format_args!("{call}: the {empty} group has no ranks");
            return Err(Error::new(ErrorKind::Argument, message));
        }
        // Ranks that differ in the boundary must not take each other's messages.
        let id = derived_id(self.channel.next_id(), boundary as u64);
        Ok(InterComm { carrier: self.divided_child(id, self.group().clone(), boundary) })
    }

    /// What [carries](InterComm::carrier) the calls of an inter-communicator.
    pub(crate) fn divided_child(&self, id: u64, group: Group, boundary: usize) -> Self {
        let context =
            Context::new(group, self.context().selector().clone(), None, &self.job.seating);
        Self::new(self.job.clone(), context.divided_at(boundary), id, None)
    }
}
