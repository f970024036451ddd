//! The calls that carry one buffer, or one value, from a sender: bcast, send and recv.

use std::sync::Arc;

use rondel_progress::{
    CallKind, Context, Description, Invalid, Operands, Pair, View, check_shape, describe_transfer,
};
use rondel_schedule::Shape;

use super::arguments::Arguments;
use super::describe::bad_buffer;
use super::forms::{forms, pair_forms};
use crate::Collective::Bcast;
use crate::{Borrowed, Buffer, BufferMut};

pub(crate) mod sealed {
    use super::{Arc, Context, Description, Invalid, Operands, Transfer};

    /// These two keep the promise of `Arguments` for a rank that sends and, if it `MAY_RECEIVE`, for
    /// one that receives.
    pub trait Payload<const MAY_RECEIVE: bool> {
        fn describe(
            &mut self,
            context: &Arc<Context>,
            transfer: Transfer,
        ) -> Result<Description, Invalid>;
        fn locate(&mut self) -> Operands;
    }
}

/// What [`send`](crate::Comm::send) takes: a [`Buffer`] or a [`Described`](crate::Described) value.
pub trait Payload: sealed::Payload<false> + Send {}

/// What [`bcast`](crate::Comm::bcast) and [`recv`](crate::Comm::recv) take: a [`BufferMut`] or a
/// [`Described`](crate::Described) value.
pub trait PayloadMut: sealed::Payload<true> + Send {}

/// This rank's part in moving a payload.
#[derive(Clone, Copy)]
pub struct Transfer {
    /// The root of a broadcast, or the other end of a send or a recv.
    route: Result<u32, Pair>,
    pub(crate) is_sender: bool,
}

impl Transfer {
    #[inline(always)]
    pub(crate) fn of_bcast(shape: &Shape) -> Self {
        Self { route: Ok(shape.root as u32), is_sender: shape.root == shape.rank }
    }

    /// This rank of `context`, and the one that sends.
    pub(crate) fn ranks(self, context: &Context) -> [usize; 2] {
        [context.group().rank(), self.route.map_or_else(|pair| pair.peer, |root| root as usize)]
    }

    #[inline(always)]
    pub(crate) fn description(self, view: View) -> Description {
        describe_transfer(self.route, view)
    }
}

impl<B: Buffer> Payload for B {}
impl<B: BufferMut> PayloadMut for B {}

impl<B: Buffer> sealed::Payload<false> for B {
    #[inline(always)]
    fn describe(&mut self, _: &Arc<Context>, transfer: Transfer) -> Result<Description, Invalid> {
        Ok(transfer.description(self.view().map_err(|cause| bad_buffer("buffer", cause))?))
    }

    #[inline(always)]
    fn locate(&mut self) -> Operands {
        Operands { output: self.readable(), ..Operands::default() }
    }
}

impl<B: BufferMut> sealed::Payload<true> for B {
    #[inline(always)]
    fn describe(&mut self, _: &Arc<Context>, transfer: Transfer) -> Result<Description, Invalid> {
        let view = if transfer.is_sender { self.view() } else { self.view_to_write() };
        Ok(transfer.description(view.map_err(|cause| bad_buffer("buffer", cause))?))
    }

    #[inline(always)]
    fn locate(&mut self) -> Operands {
        Operands { output: self.writable(), ..Operands::default() }
    }
}

/// A broadcast from this root.
struct Broadcasting(usize);

// SAFETY: the promise of `sealed::Payload`; a broadcast uses only an output.
unsafe impl<B: PayloadMut> Arguments<B> for Broadcasting {
    fn kind(&self) -> CallKind {
        CallKind::Collective(Bcast)
    }

    #[inline(always)]
    fn describe(&self, buffer: &mut B, context: &Arc<Context>) -> Result<Description, Invalid> {
        let shape = context.shape(Bcast, self.0);
        check_shape(&shape)?;
        buffer.describe(context, Transfer::of_bcast(&shape))
    }

    #[inline(always)]
    fn locate(&self, buffer: &mut B) -> Operands {
        buffer.locate()
    }
}

/// A recv, or a send.
pub(crate) struct End<const RECEIVES: bool>(pub Pair);

// SAFETY: as for a broadcast, and the program of a send may not write its output.
unsafe impl<B: sealed::Payload<RECEIVES>, const RECEIVES: bool> Arguments<B> for End<RECEIVES> {
    fn kind(&self) -> CallKind {
        CallKind::Pair(self.0)
    }

    #[inline(always)]
    fn describe(&self, buffer: &mut B, context: &Arc<Context>) -> Result<Description, Invalid> {
        buffer.describe(context, Transfer { route: Err(self.0), is_sender: self.0.is_sender })
    }

    #[inline(always)]
    fn locate(&self, buffer: &mut B) -> Operands {
        buffer.locate()
    }
}

forms! {
    Comm:

    /// Gives every rank the data of `root`.
    bcast, ibcast, bcast_init <B: PayloadMut>(root: usize) => Broadcasting(root);
}

pair_forms! {
    Comm:

    /// Sends to `peer`, which may be this rank. The `k`th send with a tag meets the peer's `k`th
    /// [`recv`](Self::recv) from this rank with that tag, and both have the same packed size.
    ///
    /// It may wait for that recv to start.
    send, isend, send_init <B: Payload>, is_sender: true => End::<false>;

    /// Receives what `peer` [`send`](Self::send)s with `tag`. There are no wildcards.
    recv, irecv, recv_init <B: PayloadMut, borrowed: Borrowed>, is_sender: false => End::<true>;
}
