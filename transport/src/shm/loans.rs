//! Messages that a receiver reads in the sender's [heap](Heap), which saves a copy.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable, cast};

use super::heap::{Extent, Heap, Views};
use super::ledger::{Entry, Ledger};
use super::node::Node;
use crate::Reference;

/// What the words of a reference mean.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Loan {
    entry: Entry,
    allocation: Extent,
    offset: u64,
}

/// A rank's loans to its peers, and its views of theirs.
pub struct Loans {
    pub heap: Heap,
    ledger: Ledger,
    views: Views,
    node: Arc<Node>,
    rank: usize,
}

impl Loans {
    pub fn new(node: Arc<Node>, rank: usize) -> Self {
        let heap = Heap::new(node.segment.clone(), rank);
        Self { heap, ledger: Ledger::default(), views: Views::default(), node, rank }
    }

    #[inline(never)]
    pub fn lend(&mut self, bytes: *const [u8]) -> Option<Reference> {
        let (allocation, offset) = self.heap.find(bytes)?;
        let entry = self.ledger.open(&self.node.presence(self.rank).withdrawals)?;
        Some(cast(Loan { entry, allocation, offset: offset as u64 }))
    }

    pub fn take_back(&mut self, reference: Reference) {
        self.ledger.close(cast::<_, Loan>(reference).entry);
    }

    pub fn withdraw(&mut self, reference: Reference) {
        let shown = &self.node.presence(self.rank).withdrawals;
        self.ledger.withdraw(shown, cast::<_, Loan>(reference).entry);
    }

    pub fn stands(&self, peer: usize, reference: Reference) -> bool {
        let lender = self.node.presence(peer);
        // An engine that has panicked withdraws nothing.
        lender.withdrawals.spare(cast::<_, Loan>(reference).entry) && !lender.died.load(Relaxed)
    }

    pub fn view(&mut self, reference: Reference, len: usize) -> Option<*const u8> {
        let Loan { allocation, offset, .. } = cast(reference);
        if offset.checked_add(len as u64)? > allocation.len {
            return None;
        }
        Some(self.views.open(&self.node.segment, allocation)?.wrapping_add(offset as usize))
    }
}
