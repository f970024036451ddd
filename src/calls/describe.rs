//! From typed buffers to a call's description.
//!
//! It is all inlined into each call, where the collective is a constant and most of it folds away.

use rondel_progress::{
    Access, Description, Elements, Invalid, OperatorKind, View, accesses, check_shape,
};
use rondel_schedule::{Basic, Layout, Placement, Shape};

use crate::buffers::element::{basic_of, packed_bytes};
use crate::{Buffers, Collective, Operator};

/// The view of a buffer that is used, whose layout goes to `layout`.
#[cfg_attr(not(debug_assertions), inline(always))]
fn view<'a, B: Buffers>(
    buffers: &B,
    access: Access,
    name: &str,
    layout: &'a mut Option<Layout>,
) -> Result<Option<View<&'a Layout>>, Invalid> {
    let view = match access {
        Access::None => return Ok(None),
        Access::Read => buffers.input_view(),
        Access::Write => buffers.output_view(),
    };
    match view {
        Ok(View { bytes, layout: own, basic, unit, is_staged }) => {
            std::mem::forget(std::mem::replace(layout, own));
            Ok(Some(View { bytes, layout: layout.as_ref(), basic, unit, is_staged }))
        }
        Err(cause) => Err(bad_buffer(name, cause)),
    }
}

/// A view of arrays has no type of its own, so it takes that of their `inner` elements.
#[inline(always)]
fn of_arrays(view: Option<View<&Layout>>, inner: Basic) -> Option<View<&Layout>> {
    view.map(|view| View { basic: view.basic.or(Some(inner)), ..view })
}

#[cold]
pub fn bad_buffer(name: &str, cause: String) -> Invalid {
    format!("the {name} {cause}").into()
}

/// A `reduction` has an operator, and the packed bytes that no piece may split. Only
/// [`describe_reduction`] knows of built-in operators on arrays.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn describe<B: Buffers>(
    shape: &Shape,
    buffers: &B,
    reduction: Option<(OperatorKind, usize)>,
) -> Result<Description, Invalid> {
    let reduction = reduction.map(|(operator, grain)| (operator, basic_of::<B::Element>(), grain));
    describe_with(shape, buffers, reduction)
}

/// Describes a call that reduces with `operator`. That of a mean only adds.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn describe_reduction<B: Buffers, O: Operator<B::Element>>(
    shape: &Shape,
    buffers: &B,
    operator: &O,
) -> Result<Description, Invalid> {
    describe_with(shape, buffers, Some((O::KIND, operator.basic(), operator.element_bytes())))
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn describe_with<B: Buffers>(
    shape: &Shape,
    buffers: &B,
    reduction: Option<(OperatorKind, Option<Basic>, usize)>,
) -> Result<Description, Invalid> {
    match check_shape(shape) {
        Ok(()) => {}
        Err(cause) if shape.root >= shape.ranks => return Err(cause),
        Err(cause) => return Err(format!("{}; make one with cartesian or graph", &*cause).into()),
    }
    let (collective, ([input, output], placement)) =
        (shape.collective, accesses(shape, !B::IS_PAIR));
    let is_apart = placement == Placement::Apart;
    if !B::IS_PAIR && is_apart && input != Access::None && output != Access::None {
        let place = if shape.inter().is_some() { " on an inter-communicator" } else { "" };
        return Err(
            format!("{collective} has no in-place form{place}; pass (input, output)").into()
        );
    }
    let (mut input_layout, mut output_layout) = (None, None);
    let input = view(buffers, input, "input", &mut input_layout)?;
    // The first rank of an exscan leaves its output alone, but one that it passes must fit.
    let output = match output == Access::None && is_apart && collective == Collective::Exscan {
        true => view(buffers, Access::Write, "output", &mut output_layout)?
            .filter(|view| view.bytes > 0),
        false => view(buffers, output, "output", &mut output_layout)?,
    };
    let reduction = reduction.map(|(operator, basic, grain)| (operator, basic, grain.max(1)));
    let (input, output) = match (reduction, basic_of::<B::Element>()) {
        (Some((_, Some(inner), _)), None) => (of_arrays(input, inner), of_arrays(output, inner)),
        _ => (input, output),
    };
    let unit = packed_bytes::<B::Element>().max(1);
    let elements = Elements { unit, reduction, may_have_room: false, are_typed: true };
    let mut description = Description::empty(collective);
    rondel_progress::describe(shape, (input, output), placement, elements, &mut description)?;
    description.lay_out(input_layout, output_layout);
    Ok(description)
}
