//! Vectors of unknown length, between ranks that know of each other.
//!
//! The first stage carries a record for each vector: its length, its element type and, if it is short,
//! the vector itself. A second stage carries the long ones, straight from and to their own memory.

use bytemuck::{Pod, Zeroable};
use rondel_schedule::{Collective, Layout};
use rondel_transport::INLINE_PAYLOAD;

use super::chain::{Stages, Step, stage_of};
use super::element::{Element, ElementType};
use super::parts::{Arriving, Span, layout, origin};
use crate::context::{
    Access, Context, DATA_STAGE, Elements, View, accesses, check_shape, describe, describe_transfer,
};
use crate::description::{Compound, Description, Pair};
use crate::error::Cause;

/// Who sends to whom. A root is the call's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Each rank has a vector for each.
    Exchange,
    /// Each rank has one for all.
    Allgather,
    /// Each rank has one for this root.
    Gather(usize),
    /// This root has one for each rank.
    Scatter(usize),
    /// This root has one for all.
    Bcast(usize),
    /// A send or a recv.
    Pair(Pair),
    /// This rank may send one vector and receive one.
    Hop {
        /// The rank that it sends to.
        to: Option<usize>,
        /// The rank that it receives from.
        from: Option<usize>,
    },
}

impl Route {
    /// The call that takes just this route. A hop is only ever a part of one.
    pub fn compound(self) -> Compound {
        match self {
            Self::Exchange => Compound::Exchange,
            Self::Allgather => Compound::Allgather,
            Self::Gather(_) => Compound::Gather,
            Self::Scatter(_) => Compound::Scatter,
            Self::Bcast(_) | Self::Pair(_) => Compound::Bcast,
            Self::Hop { .. } => Compound::SparseExchange,
        }
    }

    /// How many vectors this rank of `context` sends and receives, counting any for itself.
    pub fn counts(self, context: &Context) -> [usize; 2] {
        let (rank, ranks) = (context.group().rank(), context.group().ranks());
        let at_root = usize::from(rank == self.root());
        match self {
            Self::Exchange => [ranks; 2],
            Self::Allgather => [1, ranks],
            Self::Gather(_) => [1, at_root * ranks],
            Self::Scatter(_) => [at_root * ranks, 1],
            Self::Bcast(_) => [at_root, 1],
            Self::Pair(pair) => [pair.is_sender.into(), (!pair.is_sender).into()],
            Self::Hop { to, from } => [to, from].map(|it| it.is_some().into()),
        }
    }

    /// The place of the vector that `rank` has for itself, among those that it sends and among those that
    /// it receives. It is left to the caller, who can move it.
    pub fn own(self, rank: usize) -> Option<[usize; 2]> {
        match self {
            Self::Exchange => Some([rank; 2]),
            Self::Allgather => Some([0, rank]),
            Self::Gather(root) if rank == root => Some([0, rank]),
            Self::Scatter(root) if rank == root => Some([rank, 0]),
            Self::Bcast(root) if rank == root => Some([0; 2]),
            _ => None,
        }
    }

    /// The place of that vector among those that it sends, unless the other ranks get it too.
    pub fn kept(self, rank: usize) -> Option<usize> {
        let is_shared = matches!(self, Self::Allgather | Self::Bcast(_));
        self.own(rank).filter(|_| !is_shared).map(|own| own[0])
    }

    /// The sender of the vector that is received at `place`.
    fn source(self, place: usize) -> usize {
        match self {
            Self::Scatter(rank) | Self::Bcast(rank) | Self::Hop { from: Some(rank), .. } => rank,
            Self::Pair(pair) => pair.peer,
            _ => place,
        }
    }

    fn root(self) -> usize {
        if let Self::Gather(root) | Self::Scatter(root) | Self::Bcast(root) = self {
            root
        } else {
            0
        }
    }

    /// Those of the records and of the data.
    fn collectives(self) -> [Collective; 2] {
        match self {
            Self::Exchange => [Collective::Alltoall, Collective::Alltoallv],
            Self::Allgather => [Collective::Allgather, Collective::Allgatherv],
            Self::Gather(_) => [Collective::Gather, Collective::Gatherv],
            Self::Scatter(_) => [Collective::Scatter, Collective::Scatterv],
            Self::Bcast(_) | Self::Pair(_) => [Collective::Bcast; 2],
            Self::Hop { .. } => [Collective::NeighborAlltoallv; 2],
        }
    }

    /// Where a rank has only one record each way, a longer one costs little.
    fn record_bytes(self) -> usize {
        match self {
            Self::Bcast(_) | Self::Pair(_) | Self::Hop { .. } => 256,
            _ => INLINE_PAYLOAD,
        }
    }
}

/// How a record begins.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    len: u64,
    element: ElementType,
}

/// The record's last byte says whether its sender has any long vector.
const OVERHEAD: usize = size_of::<Head>() + 1;

#[derive(Clone, Copy)]
enum Phase {
    New,
    Records,
    Data,
}

/// The stages that move vectors of `T` along a route.
pub struct Dense<T> {
    route: Route,
    /// The call, its root, and the number of the first of these stages.
    call: (Compound, usize, u8),
    element: Element,
    phase: Phase,
    /// Those that have gone in their records are emptied.
    sent: Vec<Span<T>>,
    /// Those that this rank sends, and then those that it receives.
    records: Vec<u8>,
    received: Vec<Arriving<T>>,
}

impl<T: Copy> Dense<T> {
    /// # Safety
    /// The vectors that are `sent` can be read until the call has ended, and that of an allgather can be
    /// written. `element` tells of any padding in a `T`, and a peer that agrees on it sends valid ones.
    pub unsafe fn new(route: Route, element: Element, sent: Vec<Span<T>>) -> Self {
        let (call, phase) = ((route.compound(), route.root(), 0), Phase::New);
        Self { route, call, element, phase, sent, records: Vec::new(), received: Vec::new() }
    }

    /// The same as a part of a longer call, from this stage on. A hop takes two numbers, and others four.
    pub fn within(self, compound: Compound, root: usize, stage: u8) -> Self {
        Self { call: (compound, root, stage), ..self }
    }

    /// What has come, once the call has succeeded. The place of the rank's [own](Route::own) is empty.
    pub fn take_received(&mut self) -> impl ExactSizeIterator<Item = Vec<T>> + use<T> {
        std::mem::take(&mut self.received).into_iter().map(Arriving::into_vector)
    }

    /// The same without that place, and with the sender of each vector. This is `rank`.
    pub fn take_from_others(
        &mut self,
        rank: usize,
    ) -> impl Iterator<Item = (usize, Vec<T>)> + use<T> {
        let (route, own) = (self.route, self.route.own(rank).map(|own| own[1]));
        let others = self.take_received().enumerate().filter(move |it| Some(it.0) != own);
        others.map(move |(place, vector)| (route.source(place), vector))
    }

    fn send_records(&mut self, context: &Context) -> Result<Step, Cause> {
        let Self { route, element, sent, records, .. } = self;
        let (counts, size) = (route.counts(context), route.record_bytes());
        check_shape(&context.shape(Collective::Bcast, route.root()))
            .map_err(|cause| Cause::Invalid(cause.to_owned()))?;
        if sent.len() != counts[0] {
            let (needed, given) = (counts[0], sent.len());
            return Err(Cause::Invalid(format!("it needs {needed} parts, but has {given}")));
        }
        if let Some(own) = route.kept(context.group().rank()) {
            sent[own] = Span::EMPTY;
        }
        let inline = |span: &Span<T>| element.bytes_within::<T>(span.len(), size - OVERHEAD);
        let has_long = sent.iter().any(|span| inline(span).is_none());
        *records = vec![0; (counts[0] + counts[1]) * size];
        for (span, record) in sent.iter_mut().zip(records.chunks_exact_mut(size)) {
            record[size - 1] = has_long.into();
            let (head, rest) = record.split_at_mut(size_of::<Head>());
            let (len, element) = (span.len() as u64, element.compared);
            head.copy_from_slice(bytemuck::bytes_of(&Head { len, element }));
            if let Some(bytes) = inline(span) {
                // SAFETY: the promise made to `new`.
                unsafe { span.copy_to(&mut rest[..bytes]) };
                *span = Span::EMPTY;
            }
        }
        let (base, bytes) = (records.as_mut_ptr(), counts.map(|count| count * size));
        let bases = [base, base.wrapping_add(bytes[0])];
        self.step(context, 0, bytes.map(View::of_bytes), bases)
    }

    /// Makes room for what the records announce, and gives the stage for that if there is any.
    fn send_data(&mut self, context: &Context) -> Result<Option<Step>, Cause> {
        let Self { route, element, sent, records, received, .. } = self;
        let (rank, size) = (context.group().rank(), route.record_bytes());
        let (own, (told, learnt)) = (route.own(rank), records.split_at(sent.len() * size));
        received.reserve_exact(learnt.len() / size);
        for (place, record) in learnt.chunks_exact(size).enumerate() {
            if own.is_some_and(|own| own[1] == place) {
                received.push(Arriving::NONE);
                continue;
            }
            let (head, rest) = record.split_at(size_of::<Head>());
            let head: Head = bytemuck::pod_read_unaligned(head);
            element.compared.check(head.element, [rank, route.source(place)])?;
            let len = usize::try_from(head.len).unwrap_or(usize::MAX);
            let inline = element.bytes_within::<T>(len, size - OVERHEAD).map(|it| &rest[..it]);
            // SAFETY: the promise made to `new`.
            received.push(unsafe { Arriving::new(len, inline) }?);
        }
        let [sends, receives] =
            [told, learnt].map(|records| records.chunks_exact(size).any(|it| it[size - 1] != 0));
        match route {
            // Those that send do not learn whether any other has a long vector.
            Route::Gather(_) => {}
            _ if !sends && !receives => return Ok(None),
            Route::Hop { to, from } => {
                (*to, *from) = (to.filter(|_| sends), from.filter(|_| receives));
            }
            _ => {}
        }
        let counts = route.counts(context);
        let input = layout(element, sent[..counts[0]].iter().copied())?;
        let room = |(place, part): (usize, &mut Arriving<T>)| match own {
            Some([from, to]) if place == to => sent[from],
            _ => part.room(),
        };
        let output = layout(element, received[..counts[1]].iter_mut().enumerate().map(room))?;
        let view = |it: Layout| View { bytes: it.bytes(), layout: Some(it), ..View::of_bytes(0) };
        let step = self.step(context, 1, [input, output].map(view), [origin(); 2])?;
        let is_chosen = step.program.is_none() && step.description.pair.is_none();
        // Safe code must not get at memory that a user's algorithm has failed to write.
        if is_chosen && context.leaves_to_user(&step.description) {
            self.received.iter_mut().for_each(Arriving::clear_room);
        }
        Ok(Some(step))
    }

    /// The stage for the records (`index` 0) or the data (1), with this input and this output.
    fn step(
        &self,
        context: &Context,
        index: usize,
        [input, output]: [View; 2],
        mut bases: [*mut u8; 2],
    ) -> Result<Step, Cause> {
        let (route, (compound, root, first)) = (self.route, self.call);
        let description = match route {
            Route::Hop { to, from } => {
                let description = Description {
                    input_bytes: input.bytes,
                    output_bytes: output.bytes,
                    layouts: [input.layout, output.layout],
                    ..stage_of(compound, root, first + index as u8)
                };
                return Step::direct(context, description, [to.as_slice(), from.as_slice()], bases);
            }
            Route::Bcast(_) | Route::Pair(_) => {
                let to = if let Route::Pair(pair) = route { Err(pair) } else { Ok(root as u32) };
                let side = usize::from(self.sent.is_empty());
                bases = [bases[side]; 2];
                describe_transfer(to, if side == 0 { input } else { output })
            }
            _ => describe_collective(context, route.collectives()[index], root, [input, output])?,
        };
        // A relay puts its two stages in the place of that for the data.
        let stage = first + [0, DATA_STAGE + 1][index];
        let description = Description { compound: Some(compound), stage, ..description };
        Ok(Step { description, program: None, bases })
    }
}

fn describe_collective(
    context: &Context,
    collective: Collective,
    root: usize,
    views: [View; 2],
) -> Result<Description, Cause> {
    let shape = context.shape(collective, root);
    // A rank's own vector is a block of the output, and stays where it is.
    let (uses, placement) = accesses(&shape, collective == Collective::Allgatherv);
    let used = |side: usize, view: View| (uses[side] != Access::None).then_some(view);
    let [input, output] = views;
    let (input, output) = (used(0, input), used(1, output));
    let views = (input.as_ref().map(View::lent), output.as_ref().map(View::lent));
    let elements = Elements { unit: 1, reduction: None, may_have_room: false, are_typed: false };
    let mut description = Description::empty(collective);
    describe(&shape, views, placement, elements, &mut description)
        .map_err(|cause| Cause::Invalid(cause.to_owned()))?;
    description.lay_out(input.and_then(|it| it.layout), output.and_then(|it| it.layout));
    Ok(description)
}

// SAFETY: its steps name only the heap, and what `new` was promised.
unsafe impl<T: Copy + Send + Sync> Stages for Dense<T> {
    unsafe fn next(&mut self, context: &Context) -> Result<Option<Step>, Cause> {
        match self.phase {
            Phase::New => {
                self.phase = Phase::Records;
                self.send_records(context).map(Some)
            }
            Phase::Records => {
                self.phase = Phase::Data;
                self.send_data(context)
            }
            Phase::Data => {
                // SAFETY: the stage for the data has filled each room.
                self.received.iter_mut().for_each(|part| unsafe { part.arrive() });
                Ok(None)
            }
        }
    }
}
