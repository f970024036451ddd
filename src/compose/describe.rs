//! From the spans of a call in a composition to its description, by the checks that any call has.

use std::ptr::NonNull;

use rondel_progress::{
    Description, Invalid, Memory, Operands, Pair, View, check_shape, describe_transfer,
};
use rondel_schedule::Shape;

use super::composed::Composed;
use super::span::LaidSpan;
use crate::buffers::kinds::sealed::{self, Buffer as _, BufferMut as _};
use crate::calls::describe::{bad_buffer, describe, describe_reduction};
use crate::{Buffer, BufferMut, Element, Layout, Operator};

/// The input if it is apart, and the output.
pub type Sides<T> = (Option<LaidSpan<T>>, LaidSpan<T>);

/// A span as a buffer, for as long as it takes to describe a call.
struct Side<'a, T> {
    elements: &'a [T],
    layout: Option<&'a Layout<T>>,
}

impl<T: Element> Buffer for Side<'_, T> {
    type Element = T;
}
impl<T: Element> BufferMut for Side<'_, T> {}

impl<T: Element> sealed::Buffer for Side<'_, T> {
    fn view(&self) -> Result<View, String> {
        self.layout.map_or_else(|| self.elements.view(), |it| it.view_within(&self.elements))
    }

    fn readable(&self) -> Memory {
        unreachable!("a composition finds its own addresses")
    }
}

impl<T: Element> sealed::BufferMut for Side<'_, T> {
    fn view_to_write(&self) -> Result<View, String> {
        self.layout.map_or_else(|| self.view(), |it| it.view_to_write_within(&self.elements))
    }

    fn writable(&mut self) -> Memory {
        self.readable()
    }
}

fn side<'a, T: Element>(
    buffers: &'a Composed,
    laid: &'a LaidSpan<T>,
) -> Result<(Side<'a, T>, Memory), Invalid> {
    let start: NonNull<T> = buffers.locate(laid.span())?.1;
    let memory = Memory { base: start.as_ptr().cast(), ..Memory::default() };
    // SAFETY: the span lies there, and nothing writes it while the buffers are borrowed.
    let elements = unsafe { NonNull::slice_from_raw_parts(start, laid.span().len()).as_ref() };
    Ok((Side { elements, layout: laid.layout() }, memory))
}

/// Describes a collective, which reduces if it has an `operator`. The operands name that where it is.
pub fn collective<T: Element, O: Operator<T>>(
    shape: &Shape,
    buffers: &Composed,
    (input, output): &Sides<T>,
    operator: Option<&O>,
) -> Result<(Description, Operands), Invalid> {
    let (second, output) = side(buffers, output)?;
    let (description, input) =
        match (input.as_ref().map(|it| side(buffers, it)).transpose()?, operator) {
            (Some((first, input)), None) => (describe(shape, &(first, second), None), input),
            (Some((first, input)), Some(it)) => {
                (describe_reduction(shape, &(first, second), it), input)
            }
            (None, None) => (describe(shape, &second, None), output),
            (None, Some(it)) => (describe_reduction(shape, &second, it), output),
        };
    let operator = operator.map(|it| it.code()).unwrap_or_default();
    Ok((description?, Operands { input, output, operator, ..Operands::default() }))
}

/// Describes a broadcast with this shape, or one end of a message.
pub fn transfer<T: Element>(
    route: Result<&Shape, Pair>,
    buffers: &Composed,
    laid: &LaidSpan<T>,
) -> Result<(Description, Operands), Invalid> {
    let is_sender = match route {
        Ok(shape) => check_shape(shape).map(|()| shape.root == shape.rank)?,
        Err(pair) => pair.is_sender,
    };
    let (side, output) = side(buffers, laid)?;
    let view = if is_sender { side.view() } else { side.view_to_write() };
    let view = view.map_err(|cause| bad_buffer("buffer", cause))?;
    let description = describe_transfer(route.map(|shape| shape.root as u32), view);
    Ok((description, Operands { output, ..Operands::default() }))
}
