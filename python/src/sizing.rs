//! Calls that find their own sizes. They move bytes, which `rondel._sizing` makes of arrays and objects.

use std::ffi::c_int;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyList;
use rondel::raw::Channel;
use rondel_progress::sizing::{
    Chain, Dense, Element, ElementType, Route, Span, Sparse, Stages, Step,
};
use rondel_progress::{CallKind, Cause, Compound, Context, Description, Operands, Pair};
use rondel_schedule::Basic;

use crate::arrays::Buffer;
use crate::error::{self, invalid};
use crate::pending::{Finish, Pending};
use crate::settled::Settled;

/// A `rondel._sizing.Call`.
#[derive(FromPyObject)]
pub struct Arguments<'py> {
    route: String,
    /// The root, the peer and the tag, or the destination of each part.
    ranks: Vec<i64>,
    parts: Vec<Bound<'py, PyAny>>,
    /// The name of its basic type if it has one, its size, and all else that ranks must agree on. `None`
    /// is for pickles.
    element: Option<(Option<String>, usize, String)>,
    /// Makes the result of a list with the sender and the bytes of each part that has come.
    finish: Py<PyAny>,
}

impl Arguments<'_> {
    /// The peer and the tag of a send or a recv, and whether it sends.
    pub fn end(&self) -> Option<(i64, i64, bool)> {
        match (&self.route[..], &self.ranks[..]) {
            (route @ ("send" | "recv"), &[peer, tag]) => Some((peer, tag, route == "send")),
            _ => None,
        }
    }

    /// `None` is that of a sparse exchange. A rank that is negative becomes one that is too large.
    fn route(&self, pair: Option<Pair>) -> PyResult<Option<Route>> {
        Ok(Some(match (&self.route[..], &self.ranks[..], pair) {
            (.., Some(pair)) => Route::Pair(pair),
            ("sparse", ranks, _) if ranks.len() == self.parts.len() => return Ok(None),
            ("alltoall", ..) => Route::Exchange,
            ("allgather", ..) => Route::Allgather,
            ("gather", &[root], _) => Route::Gather(root as usize),
            ("scatter", &[root], _) => Route::Scatter(root as usize),
            ("bcast", &[root], _) => Route::Bcast(root as usize),
            (other, ..) => return Err(invalid(format_args!("there is no route {other}"))),
        }))
    }

    fn element(&self) -> Element {
        Element::plain(self.element.as_ref().map_or(
            ElementType::ENCODED,
            |(basic, bytes, name)| {
                let is_named =
                    |it: &Basic| basic.as_ref().is_some_and(|name| *name == it.to_string());
                ElementType::new(Basic::ALL.iter().copied().find(is_named), *bytes, name)
            },
        ))
    }
}

enum Way {
    Dense(Dense<u8>),
    Sparse(Sparse<u8>),
}

/// The stages of a call, and a copy of each part that the rank has for itself.
struct Moving {
    way: Way,
    own: Vec<Vec<u8>>,
}

// SAFETY: it passes on the steps of its way.
unsafe impl Stages for Moving {
    unsafe fn next(&mut self, context: &Context) -> Result<Option<Step>, Cause> {
        // SAFETY: the caller's promise.
        unsafe {
            match &mut self.way {
                Way::Dense(stages) => stages.next(context),
                Way::Sparse(stages) => stages.next(context),
            }
        }
    }
}

impl Moving {
    /// # Safety
    /// The `parts` are kept until the call has ended.
    unsafe fn new(
        rank: usize,
        route: Option<Route>,
        arguments: &Arguments<'_>,
        parts: &[Buffer],
    ) -> Result<Self, Cause> {
        if let Some(rank) = arguments.ranks.iter().find(|&&it| it < 0) {
            return Err(Cause::Invalid(format!("there is no rank {rank}")));
        }
        let destinations = arguments.ranks.iter().map(|&it| it as usize);
        let is_own = |place| match route {
            Some(route) => route.own(rank).is_some_and(|own| own[0] == place),
            None => arguments.ranks[place] as usize == rank,
        };
        let (mut own, mut sent) = (Vec::new(), Vec::with_capacity(parts.len()));
        for (place, part) in parts.iter().enumerate() {
            let bytes = part.span().ok_or_else(|| Cause::Invalid("a part has gaps".into()))?.len();
            let mut span = Span::new(part.memory().base, bytes);
            if is_own(place) {
                let mut copy = Vec::new();
                copy.try_reserve_exact(bytes).map_err(|_| Cause::OutOfMemory(bytes))?;
                // SAFETY: the part holds these bytes.
                copy.extend(unsafe { std::slice::from_raw_parts(part.memory().base, bytes) });
                span = Span::of(&mut copy);
                own.push(copy);
            }
            sent.push(span);
        }
        // SAFETY: the caller's promise, and they are bytes. That of an allgather is a copy.
        let way = unsafe {
            match route {
                Some(route) => Way::Dense(Dense::new(route, arguments.element(), sent)),
                None => {
                    Way::Sparse(Sparse::new(arguments.element(), destinations.zip(sent).collect()))
                }
            }
        };
        Ok(Self { way, own })
    }

    /// All parts for `rank`, with their senders and in the order of those.
    fn take_received(&mut self, rank: usize) -> Vec<(usize, Vec<u8>)> {
        let mut all: Vec<_> = match &mut self.way {
            Way::Dense(stages) => stages.take_from_others(rank).collect(),
            Way::Sparse(stages) => stages.take_received().collect(),
        };
        all.extend(self.own.drain(..).map(|part| (rank, part)));
        all.sort_by_key(|it| it.0);
        all
    }
}

/// The stages of a call, and what makes its result of the parts that they bring.
struct Receiver {
    chain: Settled<Chain<Moving>>,
    rank: usize,
    finish: Py<PyAny>,
    received: PyOnceLock<Py<PyList>>,
}

/// What a compound call is made of. The `parts` and the `result` must outlive its run.
pub struct Prepared {
    pub description: Description,
    pub operands: Operands,
    pub parts: Vec<Buffer>,
    pub result: Py<PyAny>,
}

/// Prepares a call, or refuses it. `pair` is that of a send or a recv.
pub fn prepare(
    py: Python<'_>,
    channel: &Channel,
    arguments: &Arguments<'_>,
    pair: Option<Pair>,
) -> PyResult<Prepared> {
    let (route, rank) = (arguments.route(pair)?, channel.context().group().rank());
    let compound = route.map_or(Compound::SparseExchange, Route::compound);
    let kind = pair.map_or(compound.kind(), CallKind::Pair);
    let parts = arguments.parts.iter().map(|part| Buffer::borrow(part, false));
    let parts: Vec<_> =
        parts.collect::<PyResult<_>>().map_err(|it| error::refuse(py, channel, kind, it))?;
    // SAFETY: the promise on `Prepared`.
    let stages = unsafe { Moving::new(rank, route, arguments, &parts) };
    let (chain, description) =
        Chain::new(channel, (compound, pair), stages).map_err(error::of_call)?;
    let chain = Settled::new(chain);
    // SAFETY: nothing else has the chain yet.
    let operands = unsafe { (*chain.get()).locate() };
    let (finish, received) = (arguments.finish.clone_ref(py), PyOnceLock::new());
    let result = Pending::of(py, channel.engine(), Receiver { chain, rank, finish, received })?;
    Ok(Prepared { description, operands, parts, result })
}

impl Finish for Receiver {
    unsafe fn finish(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let Self { chain, rank, finish, received } = self;
        let received = received.get_or_try_init(py, || {
            // SAFETY: the caller's promise, and one thread at a time comes here.
            let stages = unsafe { (*chain.get()).stages() };
            let parts = stages.take_received(*rank).into_iter();
            PyList::new(py, parts.map(|(source, part)| (source, Bytes::new(part))))
                .map(Bound::unbind)
        })?;
        finish.call1(py, (received,))
    }
}

/// A part that has come, with the buffer protocol.
#[pyclass(module = "rondel._native", frozen)]
struct Bytes(Settled<Vec<u8>>);

impl Bytes {
    fn new(bytes: Vec<u8>) -> Self {
        Self(Settled::new(bytes))
    }
}

#[pymethods]
impl Bytes {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        // SAFETY: the GIL is held, and the view keeps this object, whose vector never changes its size.
        let status = unsafe {
            let bytes = &mut *this.get().0.get();
            let (start, len) = (bytes.as_mut_ptr().cast(), bytes.len() as isize);
            ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, 0, flags)
        };
        if status == 0 { Ok(()) } else { Err(PyErr::fetch(this.py())) }
    }
}
