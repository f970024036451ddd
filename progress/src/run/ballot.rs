//! What a call that ends in an agreement is given, and what it gives back.

use super::operands::{Operands, Sequel};

/// One rank's flags and, once its call has succeeded, the decision.
#[derive(Debug, Default)]
pub struct Ballot {
    flags: u64,
    absent: Vec<usize>,
    id: u64,
}

impl Ballot {
    /// One with this rank's `flags`.
    pub fn new(flags: u64) -> Self {
        Self { flags, ..Self::default() }
    }

    /// The operands of a call that [ends in an agreement](crate::Compound::ends_in_vote), but for its
    /// buffers. They keep their promise while this is neither used nor moved.
    pub fn locate(&mut self) -> Operands {
        // The engine sees the call again when this has returned, and then begins the agreement.
        let sequel = Sequel { next: |_| Ok(None), state: std::ptr::from_mut(self).cast() };
        Operands { sequel: Some(sequel), ..Operands::default() }
    }

    pub(super) fn fill_in(&mut self, flags: u64, absent: Vec<usize>, id: u64) {
        *self = Self { flags, absent, id };
    }

    /// The AND of the flags of all ranks that took part.
    pub fn flags(&self) -> u64 {
        self.flags
    }

    /// Those ranks, in a group of `ranks`.
    pub fn present(&self, ranks: usize) -> Vec<usize> {
        (0..ranks).filter(|it| self.absent.binary_search(it).is_err()).collect()
    }

    /// An identity for a communicator of those ranks.
    pub fn id(&self) -> u64 {
        self.id
    }
}
