//! Programs: what bind makes of a plan, once, for every call with one signature.
//!
//! A program is a flat array of ops, cut into **chains**. Each op of a chain waits only for the one
//! before it, so a run keeps one counter for a chain: the index of its first unfinished op. It starts
//! below the chain's first op by the number of that op's predecessors, each of which adds one as it
//! finishes. An op is thus free to finish when the counter is its index, and has finished above that.

mod bind;
mod folds;
mod ports;

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rondel_schedule::Plan;

use crate::description::{CallKind, Description, Pair};
use crate::error::Cause;
use crate::fingerprint::Fingerprint;
use crate::group::Group;
use bind::Bound;
pub use bind::{Action, Counters, Merge, NO_OP, Op};
pub use folds::{Fold, Neighbor, Term};
pub use ports::{Port, Ports, Reason, out_of_bounds};

static BOUND: AtomicUsize = AtomicUsize::new(0);

/// An immutable recipe for this rank's part in a call. Counts and addresses are no part of it.
#[derive(Debug)]
pub struct Program {
    number: usize,
    signature: u64,
    /// The least and the greatest shared size that it serves.
    sizes: [usize; 2],
    print: Fingerprint,
    /// Whether the shared size is all that a call adds to that.
    is_print_plain: bool,
    bound: Bound,
    kind: CallKind,
    group: Group,
}

impl Program {
    /// Binds `plan` for the calls of `group` that have the signature of `description`, and a shared
    /// size in `sizes`. Memory safety rests on the checks made here, whatever the plan.
    pub fn bind(
        plan: &Plan,
        algorithm: u32,
        group: &Group,
        description: &Description,
        sizes: RangeInclusive<usize>,
    ) -> Result<Self, Box<Cause>> {
        Ok(Self {
            bound: bind::bind(plan, algorithm, group, description)?,
            number: BOUND.fetch_add(1, Relaxed),
            is_print_plain: Fingerprint::is_plain(description),
            signature: description.signature(),
            sizes: sizes.into_inner().into(),
            print: Fingerprint::of_signature(description, algorithm),
            kind: description.kind(),
            group: group.clone(),
        })
    }

    /// Whether it was bound for calls like this one.
    #[inline(always)]
    pub fn serves(&self, description: &Description) -> bool {
        let size = description.shared_bytes;
        self.signature == description.signature() && self.sizes[0] <= size && size <= self.sizes[1]
    }

    /// Counts the programs of the process.
    pub(crate) fn number(&self) -> usize {
        self.number
    }

    pub(crate) fn group(&self) -> &Group {
        &self.group
    }

    /// What is called, if a send or a recv has `tag`.
    pub(crate) fn kind(&self, tag: u32) -> CallKind {
        self.kind.pair().map_or(self.kind, |pair| CallKind::Pair(Pair { tag, ..pair }))
    }

    #[inline(always)]
    pub(crate) fn fingerprint(&self, description: &Description) -> Fingerprint {
        match self.is_print_plain {
            true => self.print.with_size(description.shared_bytes),
            false => self.print.sized(description),
        }
    }

    pub(crate) fn ops(&self) -> &[Op] {
        &self.bound.ops
    }

    pub(crate) fn folds(&self) -> &[Fold] {
        &self.bound.folds
    }

    pub(crate) fn counters(&self) -> &[Counters] {
        &self.bound.counters
    }

    pub(crate) fn first_root(&self) -> u32 {
        self.bound.first_root
    }

    pub(crate) fn first_recv(&self) -> u32 {
        self.bound.first_recv
    }

    #[inline(never)]
    pub(crate) fn recv(&self, source: u32, ordinal: u32) -> Option<usize> {
        self.bound.recvs.get(&(source, ordinal)).map(|&op| op as usize)
    }

    pub(crate) fn ports(&self) -> &Ports {
        &self.bound.ports
    }
}
