//! Programs: what bind makes of a plan, once, for every call with one signature.
//!
//! A program is a flat array of ops, cut into **chains**. Each op of a chain waits only for the one
//! before it, so a run keeps one counter for a chain: the index of its first unfinished op. It starts
//! below the chain's first op by the number of that op's predecessors, each of which adds one as it
//! finishes. An op is thus free to finish when the counter is its index, and has finished above that.

mod bind;
mod folds;
mod link;
mod ports;
mod window;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rondel_schedule::{Builder, Collective, Placement, Plan, Shape, compile};

use crate::description::{CallKind, Description, Pair};
use crate::error::Cause;
use crate::fingerprint::{Fingerprint, Sizer};
use crate::group::Group;
use bind::Bound;
pub use bind::{Action, Counters, Merge, NO_OP, Op, PIECE_BYTES};
pub use folds::{Fold, Neighbor, Term};
pub use link::Linker;
pub use ports::{Port, Ports, Reason, out_of_bounds};
pub use window::{Track, Window};

static BOUND: AtomicUsize = AtomicUsize::new(0);

/// An immutable recipe for this rank's part in a call. Counts and addresses are no part of it.
#[derive(Debug)]
pub struct Program {
    number: usize,
    signature: u64,
    /// The least and the greatest shared size that it serves.
    sizes: [usize; 2],
    print: Fingerprint,
    /// `None` if the shared size is all that a call adds to that.
    sizer: Option<Sizer>,
    bound: Bound,
    /// Only a composition has any.
    windows: Option<Arc<[Window]>>,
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
        let print = Fingerprint::of_signature(description, algorithm);
        Ok(Self {
            bound: bind::bind(plan, algorithm, group, description)?,
            windows: None,
            number: BOUND.fetch_add(1, Relaxed),
            sizer: print.sizer(description),
            signature: description.signature(),
            sizes: sizes.into_inner().into(),
            print,
            kind: description.kind(),
            group: group.clone(),
        })
    }

    /// That of the composition `name`, which serves the description of a barrier. Its ports are not its
    /// own: a run takes them from what was [linked](crate::compose::Linked) with it.
    pub(crate) fn link(linker: Linker, name: &'static str, group: &Group) -> Self {
        let (shape, description) =
            (Shape::new(Collective::Barrier, 1, 0), Description::empty(Collective::Barrier));
        let plan = compile(&Builder::build(shape, |_| {}), Placement::Apart);
        let plan = plan.expect("it has no steps");
        let empty = Self::bind(&plan, 0, &Group::new(0, [0]), &description, 0..=0);
        let empty = empty.expect("it has no steps");
        let (bound, windows) = linker.finish(empty.bound.ports);
        let (print, kind) = (Fingerprint::composed(), CallKind::Composed(name));
        Self { bound, windows: Some(windows.into()), print, kind, group: group.clone(), ..empty }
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
        match self.sizer {
            None => self.print.with_size(description.shared_bytes),
            Some(sized) => sized(self.print, description),
        }
    }

    pub(crate) fn ops(&self) -> &[Op] {
        &self.bound.ops
    }

    pub(crate) fn folds(&self) -> &[Fold] {
        &self.bound.folds
    }

    /// The ports that `op` reads, and those that it writes.
    pub(crate) fn ports_of(&self, op: &Op) -> [Vec<u32>; 2] {
        let [to, left, right] = op.ports;
        match (op.action, op.merge) {
            (_, Merge::Fold(fold)) => {
                let terms = self.folds()[fold as usize].terms.iter();
                [
                    terms.clone().map(|it| it.port).collect(),
                    terms.flat_map(|it| it.result).collect(),
                ]
            }
            (Action::Send, _) => [vec![to], vec![]],
            (Action::Recv, _) => [vec![], vec![to]],
            (Action::Reduce, _) => [vec![left, right], vec![to]],
            _ => [vec![left], vec![to]],
        }
    }

    pub(crate) fn windows(&self) -> Option<&Arc<[Window]>> {
        self.windows.as_ref()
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
