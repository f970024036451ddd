//! The collectives, but for bcast.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::sync::Arc;

use rondel_progress::{CallKind, Context, Description, Invalid, Operands, Relay};
use rondel_schedule::Shape;

use super::arguments::Arguments;
use super::describe::{describe, describe_reduction};
use super::forms::forms;
use super::launch;
use crate::Collective::{self, *};
use crate::operators::sealed::State;
use crate::{Buffers, Comm, Operator, Persistent, Request, Result, Scope, Scoped};

/// The collective with this number, and its root. The number is a constant so that most checks of a call
/// fold away, even those of a persistent one.
struct Moving<const NUMBER: usize>(usize);

impl<const NUMBER: usize> Moving<NUMBER> {
    const COLLECTIVE: Collective = Collective::ALL[NUMBER];

    #[inline(always)]
    fn shape<'a>(&self, context: &'a Context) -> impl Deref<Target = Shape> + use<'a, NUMBER> {
        context.shape(Self::COLLECTIVE, if Self::COLLECTIVE.has_root() { self.0 } else { 0 })
    }
}

// SAFETY: `describe` has viewed each buffer that the rank uses, as it is used.
unsafe impl<B: Buffers, const NUMBER: usize> Arguments<B> for Moving<NUMBER> {
    fn kind(&self) -> CallKind {
        CallKind::Collective(Collective::ALL[NUMBER])
    }

    #[inline(always)]
    fn describe(&self, buffers: &mut B, context: &Arc<Context>) -> Result<Description, Invalid> {
        describe(&self.shape(context), buffers, None)
    }

    #[inline(always)]
    fn locate(&self, buffers: &mut B) -> Operands {
        let [input, output] = buffers.memory();
        Operands { input, output, ..Operands::default() }
    }
}

/// A gatherv or scatterv, which may pass through the nodes' leaders.
struct Relayed<const NUMBER: usize>(Moving<NUMBER>, UnsafeCell<Option<Relay>>);

impl<const NUMBER: usize> Relayed<NUMBER> {
    #[inline(always)]
    fn new(root: usize) -> Self {
        Self(Moving(root), UnsafeCell::new(None))
    }
}

// SAFETY: arguments go with one set of buffers, which `describe` and `locate` borrow mutably. So
// those two never run at once, nor while the call is in flight.
unsafe impl<const NUMBER: usize> Sync for Relayed<NUMBER> {}

// SAFETY: as for `Moving`. The relay holds the buffers of the stage that it describes, and lives
// until the next `describe`.
unsafe impl<B: Buffers, const NUMBER: usize> Arguments<B> for Relayed<NUMBER> {
    fn kind(&self) -> CallKind {
        CallKind::Collective(Collective::ALL[NUMBER])
    }

    #[inline(always)]
    fn describe(&self, buffers: &mut B, context: &Arc<Context>) -> Result<Description, Invalid> {
        let mut description = self.0.describe(buffers, context)?;
        // SAFETY: see `Sync`.
        unsafe { *self.1.get() = Relay::begin(context, &mut description, None) };
        Ok(description)
    }

    #[inline(always)]
    fn locate(&self, buffers: &mut B) -> Operands {
        let operands = self.0.locate(buffers);
        // SAFETY: see `Sync`.
        unsafe { (*self.1.get()).as_mut().map_or(operands, |relay| relay.locate(operands)) }
    }
}

/// A collective that reduces, its operator, and what that keeps for the call.
struct Reducing<const NUMBER: usize, O, S>(Moving<NUMBER>, O, UnsafeCell<S>);

impl<const NUMBER: usize, O, S: Default> Reducing<NUMBER, O, S> {
    #[inline(always)]
    fn new(root: usize, operator: O) -> Self {
        Self(Moving(root), operator, UnsafeCell::default())
    }
}

// SAFETY: as for `Relayed`.
unsafe impl<const NUMBER: usize, O: Sync, S: Send> Sync for Reducing<NUMBER, O, S> {}

// SAFETY: as for `Moving`, and the operator is on elements of the size that is described. Its state
// changes the description and the operands alike.
unsafe impl<B: Buffers, O: Operator<B::Element>, const NUMBER: usize> Arguments<B>
    for Reducing<NUMBER, O, O::State>
{
    fn kind(&self) -> CallKind {
        CallKind::Collective(Collective::ALL[NUMBER])
    }

    #[inline(always)]
    fn describe(&self, buffers: &mut B, context: &Arc<Context>) -> Result<Description, Invalid> {
        let shape = self.0.shape(context);
        let description = describe_reduction(&shape, buffers, &self.1);
        // SAFETY: see `Sync`, and these are the buffers that it describes.
        unsafe { (*self.2.get()).begin(&shape, description, || buffers.memory()) }
    }

    #[inline(always)]
    fn locate(&self, buffers: &mut B) -> Operands {
        let operands = Operands { operator: self.1.code(), ..self.0.locate(buffers) };
        // SAFETY: see `Sync`.
        unsafe { (*self.2.get()).locate(operands) }
    }
}

forms! {
    Comm:

    /// Gives `root` the inputs of all ranks, combined element by element.
    reduce, ireduce, reduce_init
    <B: Buffers, O: Operator<B::Element>>(operator: O, root: usize) => Reducing::<{ Reduce as usize }, _, O::State>::new(root, operator);

    /// Gives every rank the inputs of all ranks, combined element by element. All get the same bits.
    allreduce, iallreduce, allreduce_init
    <B: Buffers, O: Operator<B::Element>>(operator: O) => Reducing::<{ Allreduce as usize }, _, O::State>::new(0, operator);

    /// Gives rank `r` the inputs of ranks `0..=r`, combined element by element.
    scan, iscan, scan_init
    <B: Buffers, O: Operator<B::Element>>(operator: O) => Reducing::<{ Scan as usize }, _, O::State>::new(0, operator);

    /// Gives rank `r` the inputs of ranks `0..r`, combined element by element. The output of rank 0
    /// is left as it is.
    exscan, iexscan, exscan_init
    <B: Buffers, O: Operator<B::Element>>(operator: O) => Reducing::<{ Exscan as usize }, _, O::State>::new(0, operator);

    /// Gives rank `r` block `r` of all inputs, combined. The blocks are equal. In place, the result
    /// is the first block, and the others are unspecified.
    reduce_scatter_block, ireduce_scatter_block, reduce_scatter_block_init
    <B: Buffers, O: Operator<B::Element>>(operator: O) => Reducing::<{ ReduceScatterBlock as usize }, _, O::State>::new(0, operator);

    /// Like [`reduce_scatter_block`](Self::reduce_scatter_block), with the input cut by
    /// [counts](crate::Layout::counts) that all ranks share. In place, the result comes first.
    reduce_scatter, ireduce_scatter, reduce_scatter_init
    <B: Buffers, O: Operator<B::Element>>(operator: O) => Reducing::<{ ReduceScatter as usize }, _, O::State>::new(0, operator);

    /// Puts the input of rank `r` in block `r` of the output of `root`. The blocks are equal. In
    /// place, the root's own block is there already.
    gather, igather, gather_init <B: Buffers>(root: usize) => Moving::<{ Gather as usize }>(root);

    /// Like [`gather`](Self::gather), with the root's output cut by a [`Layout`](crate::Layout).
    gatherv, igatherv, gatherv_init <B: Buffers>(root: usize) => Relayed::<{ Gatherv as usize }>::new(root);

    /// Gives rank `r` block `r` of the input of `root`. The blocks are equal. In place, the root's
    /// own block stays where it is.
    scatter, iscatter, scatter_init <B: Buffers>(root: usize) => Moving::<{ Scatter as usize }>(root);

    /// Like [`scatter`](Self::scatter), with the root's input cut by a [`Layout`](crate::Layout).
    scatterv, iscatterv, scatterv_init <B: Buffers>(root: usize) => Relayed::<{ Scatterv as usize }>::new(root);

    /// Puts the input of rank `r` in block `r` of every output. The blocks are equal. In place, each
    /// rank's own block is there already.
    allgather, iallgather, allgather_init <B: Buffers>() => Moving::<{ Allgather as usize }>(0);

    /// Like [`allgather`](Self::allgather), with the output cut by a [`Layout`](crate::Layout) whose
    /// sizes all ranks share.
    allgatherv, iallgatherv, allgatherv_init <B: Buffers>() => Moving::<{ Allgatherv as usize }>(0);

    /// Puts block `s` of the input of rank `r` in block `r` of the output of rank `s`. The blocks are
    /// equal.
    alltoall, ialltoall, alltoall_init <B: Buffers>() => Moving::<{ Alltoall as usize }>(0);

    /// Like [`alltoall`](Self::alltoall), with each buffer cut by a [`Layout`](crate::Layout).
    alltoallv, ialltoallv, alltoallv_init <B: Buffers>() => Moving::<{ Alltoallv as usize }>(0);

    /// Like [`alltoallv`](Self::alltoallv), with a [datatype for each block](crate::Layout::blocks).
    alltoallw, ialltoallw, alltoallw_init <B: Buffers>() => Moving::<{ Alltoallw as usize }>(0);

    /// Sends the input to all [`destinations`](Self::destinations), and fills a block of the output
    /// from each of the [`sources`](Self::sources). The blocks are equal, and that of a missing
    /// neighbour is left as it is. No neighbor call works in place.
    neighbor_allgather, ineighbor_allgather, neighbor_allgather_init
    <B: Buffers>() => Moving::<{ NeighborAllgather as usize }>(0);

    /// Like [`neighbor_allgather`](Self::neighbor_allgather), with the output cut by a
    /// [`Layout`](crate::Layout).
    neighbor_allgatherv, ineighbor_allgatherv, neighbor_allgatherv_init
    <B: Buffers>() => Moving::<{ NeighborAllgatherv as usize }>(0);

    /// Like [`neighbor_allgather`](Self::neighbor_allgather), with a block of the input for each
    /// destination. On a grid, what is sent up a dimension arrives from below.
    neighbor_alltoall, ineighbor_alltoall, neighbor_alltoall_init
    <B: Buffers>() => Moving::<{ NeighborAlltoall as usize }>(0);

    /// Like [`neighbor_alltoall`](Self::neighbor_alltoall), with each buffer cut by a
    /// [`Layout`](crate::Layout).
    neighbor_alltoallv, ineighbor_alltoallv, neighbor_alltoallv_init
    <B: Buffers>() => Moving::<{ NeighborAlltoallv as usize }>(0);

    /// Like [`neighbor_alltoallv`](Self::neighbor_alltoallv), with a
    /// [datatype for each block](crate::Layout::blocks).
    neighbor_alltoallw, ineighbor_alltoallw, neighbor_alltoallw_init
    <B: Buffers>() => Moving::<{ NeighborAlltoallw as usize }>(0);
}

/// The barrier, which alone has no buffers.
pub(crate) struct Meeting;

// SAFETY: it describes no bytes.
unsafe impl Arguments<()> for Meeting {
    fn kind(&self) -> CallKind {
        CallKind::Collective(Barrier)
    }

    #[inline(always)]
    fn describe(&self, (): &mut (), _: &Arc<Context>) -> Result<Description, Invalid> {
        Ok(Description::empty(Barrier))
    }

    #[inline(always)]
    fn locate(&self, (): &mut ()) -> Operands {
        Operands::default()
    }
}

impl Comm {
    /// Returns once every rank has entered it.
    pub fn barrier(&self) -> Result<()> {
        launch::run(&self.channel, (), Meeting)
    }

    /// Starts a [`barrier`](Self::barrier).
    #[inline]
    pub fn ibarrier(&self) -> Result<Request<()>> {
        Ok(launch::start_owned(&self.channel, (), Meeting)?)
    }

    /// Sets up a [`barrier`](Self::barrier) to be started many times.
    pub fn barrier_init(&self) -> Result<Persistent<()>> {
        Ok(Persistent::new(self, (), Meeting)?)
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a [`barrier`](Comm::barrier) that the scope waits for.
    pub fn ibarrier(&'scope self) -> Result<Request<(), Scoped<'scope>>> {
        self.start((), Meeting)
    }
}
