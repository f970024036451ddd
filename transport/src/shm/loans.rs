//! Messages that a receiver reads where they lie, which saves a copy: in the sender's [heap](Heap), or
//! through the kernel in its [private](super::private) memory.

use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable, cast};

use super::heap::{Extent, Heap, Views};
use super::ledger::{Entry, Ledger};
use super::node::Node;
use super::private::{Offer, Private};
use crate::{Reference, copy_changing};

/// What the words of a reference mean.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Loan {
    entry: Entry,
    /// For private memory, its address and length.
    allocation: Extent,
    offset: u64,
}

/// The offset that stands for private memory.
const PRIVATE: u64 = u64::MAX;

/// A rank's loans to its peers, and its views of theirs.
pub struct Loans {
    pub heap: Heap,
    ledger: Ledger,
    views: Views,
    private: Private,
    node: Arc<Node>,
    rank: usize,
}

impl Loans {
    pub fn new(node: Arc<Node>, rank: usize) -> Self {
        let heap = Heap::new(node.segment.clone(), rank);
        node.process(rank).show();
        let (ledger, views, private) = Default::default();
        Self { heap, ledger, views, private, node, rank }
    }

    /// Lends shared memory, and private memory if that is faster than the outbox.
    #[inline(never)]
    pub fn lend(&mut self, peer: usize, bytes: *const [u8], offer: Offer) -> Option<Reference> {
        let shared = self.heap.find(bytes).map(|(allocation, offset)| (allocation, offset as u64));
        let (allocation, offset) = shared.or_else(|| {
            let is_faster = self.private.should_lend(self.node.process(peer), offer);
            let [start, len] = [bytes.expose_provenance(), bytes.len()].map(|it| it as u64);
            is_faster.then_some((Extent { start, len }, PRIVATE))
        })?;
        let entry = self.ledger.open(self.node.presence(self.rank).withdrawals())?;
        Some(cast(Loan { entry, allocation, offset }))
    }

    pub fn times_copy(&mut self) -> bool {
        self.private.times_copy()
    }

    pub fn note_copy(&mut self, time: Duration, bytes: usize) {
        self.private.note_copy(self.node.process(self.rank), time, bytes);
    }

    pub fn take_back(&mut self, reference: Reference) {
        self.ledger.close(cast::<_, Loan>(reference).entry);
    }

    pub fn withdraw(&mut self, reference: Reference) {
        let shown = self.node.presence(self.rank).withdrawals();
        self.ledger.withdraw(shown, cast::<_, Loan>(reference).entry);
    }

    pub fn stands(&self, peer: usize, reference: Reference) -> bool {
        let lender = self.node.presence(peer);
        // An engine that has panicked withdraws nothing.
        lender.withdrawals().spare(cast::<_, Loan>(reference).entry) && !lender.has_died()
    }

    pub fn view(&mut self, reference: Reference, len: usize) -> Option<*const u8> {
        let Loan { allocation, offset, .. } = cast(reference);
        if offset == PRIVATE || offset.checked_add(len as u64)? > allocation.len {
            return None;
        }
        Some(self.views.open(&self.node.segment, allocation)?.wrapping_add(offset as usize))
    }

    /// See [`RemoteMemory::fetch`](crate::RemoteMemory::fetch).
    ///
    /// # Safety
    /// As there.
    pub unsafe fn fetch(
        &mut self,
        peer: usize,
        reference: Reference,
        at: usize,
        to: *mut [u8],
    ) -> bool {
        let (Loan { allocation, offset, .. }, end) = (cast(reference), at + to.len());
        // SAFETY: the caller's promise, and a view has the bytes that were asked for.
        unsafe {
            if offset != PRIVATE {
                let view = self.view(reference, end);
                return view.map(|it| copy_changing(to.cast(), it.add(at), to.len())).is_some();
            }
            let (own, lender) = (self.node.process(self.rank), self.node.process(peer));
            end as u64 <= allocation.len
                && self.private.read(own, lender, allocation.start as usize + at, to)
        }
    }
}
