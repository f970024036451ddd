//! A mean in a composition: a sum, and a step that divides this rank's result as it streams out of that.

use rondel_progress::Cause;
use rondel_progress::kernels::MeanRule;
use rondel_schedule::Shape;

use super::composition::Composition;
use super::describe::Sides;
use super::span::Span;
use super::span::sealed::Spans as _;
use crate::Collective::{Exscan, ReduceScatter, ReduceScatterBlock, Scan};
use crate::{Element, Mean, Operator};

const LAID_OUT: &str =
    "in a composition, the result of a Mean takes no layout, nor does an input of f16";

/// Adds those parts for the call `shape`, whose `operator` follows `rule`.
#[track_caller]
pub fn add<T: Element>(
    c: &mut Composition,
    shape: &Shape,
    sides: Sides<T>,
    operator: &impl Operator<T>,
    rule: MeanRule,
) {
    let Shape { collective, ranks, rank, root, .. } = *shape;
    let (is_apart, input, output) =
        (sides.0.is_some(), sides.0.as_ref().unwrap_or(&sides.1), &sides.1);
    if output.layout().is_some() || (rule.widens() && input.layout().is_some()) {
        return c
            .add(format_args!("{collective}"), |_, _, _| Err(Cause::Invalid(LAID_OUT.to_owned())));
    }
    let (input, output) = (input.span(), output.span());
    let (terms, len) = match collective {
        _ if !shape.writes_output() => (ranks, 0),
        Scan => (rank + 1, output.len()),
        Exscan => (rank, output.len()),
        ReduceScatter | ReduceScatterBlock if !is_apart => (ranks, output.len() / ranks),
        _ => (ranks, output.len()),
    };
    if !rule.widens() {
        c.collective(collective, root, &sides, Some(operator));
        return c.map("divide", output.slice(..len).write(), move |sums| {
            let (start, bytes) = (sums.as_mut_ptr().cast::<u8>(), size_of_val(sums));
            // SAFETY: the sums have the type of the means.
            unsafe { rule.divide(start, start, bytes, terms) }
        });
    }

    // Halves are added as `f32`, since their sum could overflow.
    let [input, output, means] = [input, output, output.slice(..len)].map(Span::in_runs::<2>);
    let wide = c.temporary::<f32>(input.len());
    c.map("widen", (input.read(), wide.write()), move |(from, to)| {
        // SAFETY: they have the same number of elements.
        unsafe { rule.widen(to.as_mut_ptr().cast(), from.as_ptr().cast(), size_of_val(from)) }
    });
    let sums = if is_apart { c.temporary(output.len()) } else { wide };
    let sides = if is_apart { (wide, sums).into_sides() } else { wide.into_sides() };
    c.collective(collective, root, &sides, Some(&Mean));
    c.map("divide", (sums.slice(..means.len()).read(), means.write()), move |(from, to)| {
        // SAFETY: they have the same number of elements.
        unsafe { rule.divide(to.as_mut_ptr().cast(), from.as_ptr().cast(), size_of_val(to), terms) }
    });
}
