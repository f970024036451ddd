//! The calls of an inter-communicator, each in its blocking, nonblocking and persistent form.

use rondel_progress::Pair;

use super::InterComm;
use super::arguments::{Broadcasting, Moving, Reducing, Root};
use crate::Collective::*;
use crate::calls::collectives::Meeting;
use crate::calls::forms::{forms, pair_forms};
use crate::calls::launch;
use crate::calls::payload::End;
use crate::{Borrowed, Buffers, Operator, Payload, PayloadMut, Persistent, Request, Result};

impl InterComm {
    /// Returns once every rank of the other group has entered it.
    pub fn barrier(&self) -> Result<()> {
        launch::run(&self.carrier.channel, (), Meeting)
    }

    /// Starts a [`barrier`](Self::barrier).
    pub fn ibarrier(&self) -> Result<Request<()>> {
        Ok(launch::start_owned(&self.carrier.channel, (), Meeting)?)
    }

    /// Sets up a [`barrier`](Self::barrier) to be started many times.
    pub fn barrier_init(&self) -> Result<Persistent<()>> {
        Ok(Persistent::new(&self.carrier, (), Meeting)?)
    }
}

forms! {
    InterComm:

    /// Gives the data of `root` to every rank of the group that it is not in.
    bcast, ibcast, bcast_init <B: PayloadMut>(root: Root) => Broadcasting::new(root);

    /// Gives `root` the inputs of the group that it is not in, combined element by element.
    reduce, ireduce, reduce_init
    <B: Buffers, O: Operator<B::Element>>(operator: O, root: Root) => Reducing::<_, O::State>::new(Reduce, Some(root), operator);

    /// Gives every rank the inputs of the other group, combined element by element. All ranks of a group
    /// get the same bits.
    allreduce, iallreduce, allreduce_init
    <B: Buffers, O: Operator<B::Element>>(operator: O) => Reducing::<_, O::State>::new(Allreduce, None, operator);

    /// Combines the inputs of the other group, cuts that into an equal block for each rank of this one, and
    /// gives rank `r` block `r`. The inputs of both groups are equally long.
    reduce_scatter_block, ireduce_scatter_block, reduce_scatter_block_init
    <B: Buffers, O: Operator<B::Element>>(operator: O) => Reducing::<_, O::State>::new(ReduceScatterBlock, None, operator);

    /// Like [`reduce_scatter_block`](Self::reduce_scatter_block), with the input cut by the
    /// [counts](crate::Layout::counts) that the ranks of this group get.
    reduce_scatter, ireduce_scatter, reduce_scatter_init
    <B: Buffers, O: Operator<B::Element>>(operator: O) => Reducing::<_, O::State>::new(ReduceScatter, None, operator);

    /// Puts the input of rank `r` of the group that `root` is not in, in block `r` of the root's output.
    /// The blocks are equal.
    gather, igather, gather_init <B: Buffers>(root: Root) => Moving(Gather, Some(root));

    /// Like [`gather`](Self::gather), with the root's output cut by a [`Layout`](crate::Layout).
    gatherv, igatherv, gatherv_init <B: Buffers>(root: Root) => Moving(Gatherv, Some(root));

    /// Gives block `r` of the input of `root` to rank `r` of the group that it is not in. The blocks are
    /// equal.
    scatter, iscatter, scatter_init <B: Buffers>(root: Root) => Moving(Scatter, Some(root));

    /// Like [`scatter`](Self::scatter), with the root's input cut by a [`Layout`](crate::Layout).
    scatterv, iscatterv, scatterv_init <B: Buffers>(root: Root) => Moving(Scatterv, Some(root));

    /// Puts the input of rank `r` in block `r` of every output of the other group. A group's inputs are
    /// equally long, but may differ from the other's.
    allgather, iallgather, allgather_init <B: Buffers>() => Moving(Allgather, None);

    /// Like [`allgather`](Self::allgather), with the output cut by a [`Layout`](crate::Layout).
    allgatherv, iallgatherv, allgatherv_init <B: Buffers>() => Moving(Allgatherv, None);

    /// Puts block `s` of the input of rank `r` in block `r` of the output of rank `s` of the other group.
    /// The blocks that a group sends are equal, but may differ from those that it gets.
    alltoall, ialltoall, alltoall_init <B: Buffers>() => Moving(Alltoall, None);

    /// Like [`alltoall`](Self::alltoall), with each buffer cut by a [`Layout`](crate::Layout).
    alltoallv, ialltoallv, alltoallv_init <B: Buffers>() => Moving(Alltoallv, None);

    /// Like [`alltoallv`](Self::alltoallv), with a [datatype for each block](crate::Layout::blocks).
    alltoallw, ialltoallw, alltoallw_init <B: Buffers>() => Moving(Alltoallw, None);
}

pair_forms! {
    InterComm:

    /// Sends to the rank `peer` of the other group, as [`Comm::send`](crate::Comm::send) does.
    send, isend, send_init <B: Payload>, is_sender: true => End::<false>;

    /// Receives what the rank `peer` of the other group [`send`](Self::send)s with `tag`.
    recv, irecv, recv_init <B: PayloadMut, borrowed: Borrowed>, is_sender: false => End::<true>;
}
