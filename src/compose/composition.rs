//! Writing a composition: its buffers, and its parts in order.

use std::alloc::Layout;
use std::any::Any;
use std::fmt;
use std::ops::DerefMut;
use std::panic::Location;
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::Pod;
use rondel_progress::compose::{Composer, Extent, Step};
use rondel_progress::kernels::{Builtin, mean_rule, round_to_bf16, widen_from_bf16};
use rondel_progress::{Cause, Description, Invalid, OperatorKind, Pair};

use super::composed::Composed;
use super::describe::{self, Sides};
use super::operands::Operands;
use super::span::{Span, SpanArgument, Spans};
use super::{agreement, mean, request};
use crate::Collective::{self, *};
use crate::buffers::element::basic_of;
use crate::{
    BufferMut, Comm, DumpFormat, Element, Failed, Operator, Persistent, Result, Slice, Sum, bf16,
};

/// Collectives, messages and steps of computation that are to be one request; see [`Comm::compose`].
///
/// Its parts take effect in the order in which they are written. A part waits only for the earlier ones that
/// use its elements, and only for the pieces that it needs next, so all else overlaps.
///
/// A mistake in a part is reported by [`finish`](Self::finish), on all ranks.
#[derive(derive_more::Debug)]
#[debug("Composition({name:?})")]
#[must_use = "it does nothing until it is finished and started"]
pub struct Composition {
    comm: Comm,
    name: &'static str,
    buffers: Composed,
    /// Or else what is wrong with the first part that is.
    composer: Result<Composer, Cause>,
    /// The calls name them where they are.
    operators: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Comm {
    /// Begins a persistent request that is made of several calls and of steps of your own. Errors, dumps and
    /// traces call it `name`.
    ///
    /// ```
    /// # let comm = rondel::init()?;
    /// let mut c = comm.compose("mean square");
    /// let (values, squares) = (c.buffer(vec![3.0_f32; 1000]), c.buffer(vec![0.0_f64; 1000]));
    /// c.map("square", (values.read(), squares.write()), |(values, squares)| {
    ///     squares.iter_mut().zip(values).for_each(|(square, &x)| *square = f64::from(x).powi(2));
    /// });
    /// c.allreduce(squares, rondel::Mean);
    /// let mut request = c.finish()?;
    ///
    /// request.start()?;
    /// // … compute …
    /// assert_eq!(request.wait()?[squares][0], 9.0);
    /// # Ok::<_, rondel::Error>(())
    /// ```
    pub fn compose(&self, name: &'static str) -> Composition {
        // In a forked child, a lock of the context may be held by a thread that is not there.
        let composer = self.channel.engine().check_process().map_err(|error| error.cause);
        Composition {
            comm: self
                .with_channel(self.channel.with(self.context().clone(), self.channel.timeout_ms())),
            name,
            buffers: Composed::new(),
            composer: composer.map(|()| Composer::new(self.context().clone())),
            operators: Vec::new(),
        }
    }
}

macro_rules! reductions {
    ($($name:ident: $collective:ident $(, $root:ident)?;)*) => {$(
        #[doc = concat!("Adds a part that does what [`Comm::", stringify!($name), "`] does.")]
        #[track_caller]
        pub fn $name<T: Element>(
            &mut self, spans: impl Spans<T>, operator: impl Operator<T> + 'static $(, $root: usize)?
        ) {
            self.reduction($collective, 0 $(+ $root)?, spans.into_sides(), operator);
        }
    )*};
}

macro_rules! moves {
    ($($name:ident: $collective:ident $(, $root:ident)?;)*) => {$(
        #[doc = concat!("Adds a part that does what [`Comm::", stringify!($name), "`] does.")]
        #[track_caller]
        pub fn $name<T: Element>(&mut self, spans: impl Spans<T> $(, $root: usize)?) {
            self.collective($collective, 0 $(+ $root)?, &spans.into_sides(), None::<&fn(T, T) -> T>);
        }
    )*};
}

impl Composition {
    /// Gives it a buffer to keep: a `Vec`, a boxed slice or a [`SharedBuffer`](crate::SharedBuffer).
    pub fn buffer<T: Element, B>(&mut self, buffer: B) -> Span<T>
    where
        B: Slice<Element = T> + BufferMut + DerefMut<Target = [T]> + 'static,
    {
        let span = self.buffers.add(buffer);
        if let Ok(composer) = &mut self.composer {
            let elements = &self.buffers[span];
            composer.add_buffer(elements.as_ptr().cast(), size_of_val(elements), basic_of::<T>());
        }
        span
    }

    /// Adds a buffer for `len` elements that only pass from one part to another, and cannot be seen between
    /// runs. A part must write them before any reads them; a step that is the first to do so finds zeros.
    ///
    /// If all parts stream through it, only the pieces that are under way take memory, and they stay in the
    /// cache.
    pub fn temporary<T: Element + Pod>(&mut self, len: usize) -> Span<T> {
        let (span, start) = self.buffers.add_temporary(len);
        let bytes = len.saturating_mul(size_of::<T>());
        match (&mut self.composer, start) {
            (Ok(composer), Some(start)) => {
                composer.add_temporary(start.as_ptr(), bytes, Layout::new::<T>())
            }
            (Ok(_), None) => self.composer = Err(Cause::OutOfMemory(bytes)),
            (Err(_), _) => {}
        }
        span
    }

    /// Adds a step that works element by element. It starts on the first piece of its input, and what it
    /// writes moves on at once.
    ///
    /// `work` is called for a piece at a time, with the same elements of each operand. The pieces come in
    /// any order, on any thread of this rank, and perhaps at once. It must not block or call rondel.
    #[track_caller]
    pub fn map<O: Operands>(
        &mut self,
        name: &'static str,
        operands: O,
        work: impl Fn(O::Slices<'_>) + Send + Sync + 'static,
    ) {
        self.step(name, operands, true, work);
    }

    /// Adds a step that is called once in each run, on all of its operands, when they are complete.
    ///
    /// It may take any time: other parts and calls go on meanwhile. It must not call rondel.
    #[track_caller]
    pub fn compute<O: Operands>(
        &mut self,
        name: &'static str,
        operands: O,
        work: impl FnMut(O::Slices<'_>) + Send + 'static,
    ) {
        let work = Mutex::new(work);
        self.step(name, operands, false, move |slices| {
            work.lock().unwrap_or_else(PoisonError::into_inner)(slices)
        });
    }

    #[track_caller]
    fn step<O: Operands>(
        &mut self,
        name: &'static str,
        operands: O,
        is_elementwise: bool,
        work: impl Fn(O::Slices<'_>) + Send + Sync + 'static,
    ) {
        self.add(format_args!("the step {name:?}"), |composer, buffers, text| {
            let mut all = Vec::new();
            operands.locate(buffers, &mut all).map_err(Cause::Invalid)?;
            // SAFETY: the engine gives extents of these operands, which do not overlap what is written of
            // them. It lets nothing else use those in a way that conflicts.
            let work = Arc::new(move |all: &[Extent]| work(unsafe { O::slices(&mut all.iter()) }));
            composer.add_step(text, Step { name, operands: all, is_elementwise, work })
        });
    }

    /// Has `add` add a part, unless an earlier one was wrong.
    #[track_caller]
    pub(super) fn add(
        &mut self,
        what: fmt::Arguments<'_>,
        add: impl FnOnce(&mut Composer, &Composed, String) -> Result<(), Cause>,
    ) {
        let Ok(composer) = &mut self.composer else { return };
        let text = format!("{what} ({}:{})", Location::caller().file(), Location::caller().line());
        if let Err(cause) = add(composer, &self.buffers, text.clone()) {
            self.composer = Err(match cause {
                Cause::Invalid(why) => Cause::Invalid(format!("{text}: {why}")),
                Cause::Unplanned(why) => Cause::Unplanned(format!("{text}: {why}")),
                other => other,
            });
        }
    }

    #[track_caller]
    fn call<T: Element>(
        &mut self,
        what: fmt::Arguments<'_>,
        describe: impl FnOnce(&Composed) -> Result<(Description, rondel_progress::Operands), Invalid>,
    ) {
        self.add(what, |composer, buffers, text| {
            let (description, operands) =
                describe(buffers).map_err(|why| Cause::Invalid(why.to_owned()))?;
            // Ranks may be different programs, whose own types have different names.
            let unnamed = || format!("one of {} bytes", size_of::<T>());
            let element = basic_of::<T>().map_or_else(unnamed, |basic| basic.to_string());
            composer.add_call(text, element, &description, operands)
        });
    }

    #[track_caller]
    pub(super) fn collective<T: Element>(
        &mut self,
        collective: Collective,
        root: usize,
        sides: &Sides<T>,
        operator: Option<&impl Operator<T>>,
    ) {
        let (context, output) = (self.comm.context().clone(), sides.1.span());
        let input = sides.0.as_ref().map_or(String::new(), |it| format!("{:?} into ", it.span()));
        self.call::<T>(format_args!("{collective} of {input}{output:?}"), |buffers| {
            describe::collective(&context.shape(collective, root), buffers, sides, operator)
        });
    }

    #[track_caller]
    fn reduction<T: Element, O: Operator<T> + 'static>(
        &mut self,
        collective: Collective,
        root: usize,
        sides: Sides<T>,
        operator: O,
    ) {
        let is_mean = O::KIND == OperatorKind::Builtin(Builtin::Mean);
        let rule = operator.basic().filter(|_| is_mean).and_then(mean_rule);
        let operator = Arc::new(operator);
        self.operators.push(operator.clone());
        match rule {
            None => self.collective(collective, root, &sides, Some(&*operator)),
            Some(rule) => {
                let shape = self.comm.context().shape(collective, root).clone();
                mean::add(self, &shape, sides, &*operator, rule);
            }
        }
    }

    reductions! {
        reduce: Reduce, root;
        allreduce: Allreduce;
        scan: Scan;
        exscan: Exscan;
        reduce_scatter_block: ReduceScatterBlock;
        reduce_scatter: ReduceScatter;
    }

    moves! {
        gather: Gather, root;
        gatherv: Gatherv, root;
        scatter: Scatter, root;
        scatterv: Scatterv, root;
        allgather: Allgather;
        allgatherv: Allgatherv;
        alltoall: Alltoall;
        alltoallv: Alltoallv;
        alltoallw: Alltoallw;
        neighbor_allgather: NeighborAllgather;
        neighbor_allgatherv: NeighborAllgatherv;
        neighbor_alltoall: NeighborAlltoall;
        neighbor_alltoallv: NeighborAlltoallv;
        neighbor_alltoallw: NeighborAlltoallw;
    }

    /// Adds a part that does what [`Comm::bcast`] does.
    #[track_caller]
    pub fn bcast<T: Element>(&mut self, span: impl SpanArgument<T>, root: usize) {
        let (context, laid) = (self.comm.context().clone(), span.into_laid());
        self.call::<T>(format_args!("bcast of {:?}", laid.span()), |buffers| {
            describe::transfer(Ok(&context.shape(Bcast, root)), buffers, &laid)
        });
    }

    /// Adds a send, which meets a [`recv`](Self::recv) of the same composition on `peer`, as
    /// [`Comm::send`] does.
    #[track_caller]
    pub fn send<T: Element>(&mut self, span: impl SpanArgument<T>, peer: usize, tag: u32) {
        self.message(span, Pair { peer, tag, is_sender: true });
    }

    /// Adds a recv of what `peer` [`send`](Self::send)s with `tag`.
    #[track_caller]
    pub fn recv<T: Element>(&mut self, span: impl SpanArgument<T>, peer: usize, tag: u32) {
        self.message(span, Pair { peer, tag, is_sender: false });
    }

    #[track_caller]
    fn message<T: Element>(&mut self, span: impl SpanArgument<T>, pair: Pair) {
        let (laid, Pair { peer, is_sender, .. }, ranks) =
            (span.into_laid(), pair, self.comm.ranks());
        let [verb, way] = if is_sender { ["send", "to"] } else { ["recv", "from"] };
        self.call::<T>(format_args!("{verb} of {:?} {way} rank {peer}", laid.span()), |buffers| {
            if peer >= ranks {
                return Err(format!("there is no rank {peer} among {ranks}").into());
            }
            describe::transfer(Err(pair), buffers, &laid)
        });
    }

    /// Adds a barrier: no rank starts a later part until all ranks have finished the earlier ones.
    #[track_caller]
    pub fn barrier(&mut self) {
        self.call::<u8>(format_args!("barrier"), |_| {
            Ok((Description::empty(Barrier), Default::default()))
        });
    }

    /// Adds an allreduce with [`Sum`] whose numbers travel as [`bf16`], which halves the bytes that are sent.
    /// All ranks get the same bits.
    ///
    /// Each input and each partial sum is rounded to 8 significant bits. On `p` ranks, a result is off by at
    /// most `(1 + 2⁻⁸)ᵖ − 1` times the sum of its inputs' magnitudes, or about `p / 256` of that. The bound
    /// leaves out numbers below 2⁻¹²⁶, and those that round to infinity.
    #[track_caller]
    pub fn allreduce_as_bf16(&mut self, values: Span<f32>) {
        let narrow = self.temporary::<bf16>(values.len());
        self.map("to bf16", (values.read(), narrow.write()), |(from, to)| round_to_bf16(from, to));
        self.allreduce(narrow, Sum);
        self.map("from bf16", (narrow.read(), values.write()), |(from, to)| {
            widen_from_bf16(from, to)
        });
    }

    /// The compiled parts of all ranks. All ranks call it, and it is not checked for deadlock, so that a wrong
    /// composition can be looked at too.
    pub fn dump(&self, format: DumpFormat) -> Result<String> {
        agreement::dump(&self.comm, self.name, &self.composer, format)
    }

    /// Compiles it into one persistent request. All ranks call this, in the order of their collectives, and
    /// it waits for them.
    ///
    /// It fails on all ranks if a part is wrong on any, if the ranks' parts do not match, or if they could
    /// deadlock.
    pub fn finish(self) -> Result<Persistent<Composed>, Failed<Composed>> {
        let Self { comm, name, buffers, composer, operators } = self;
        // First, so that a failure leaves all ranks counting their streams alike.
        let channel = comm.channel.for_persistent(rondel_progress::CallKind::Composed(name));
        match agreement::link(&comm, name, &composer, channel.id()) {
            Ok(linked) => {
                Ok(request::new(comm.with_channel(channel), name, linked, buffers, operators))
            }
            Err(error) => Err(Failed { error, buffers }),
        }
    }
}
