//! From a call's arguments to its description and its operands.

use rondel::raw::{self, View};
use rondel_progress::device::DeviceError;
use rondel_progress::{Description, Memory, Operands};
use rondel_schedule::{Aliasing, Collective, Placement, Shape, SharedSize};

use super::arguments::{Arguments, Buffer, view};
use super::lenient::{check_own_types, is_roomy_allgather, separate_buffers, shorten_blocks};
use super::overlap::{Distance, bounds_meet};
use crate::devices::{self, Sites};
use crate::errors::Invalid;
use crate::host::Host;
use crate::mistakes::warn_of_overlap;
use crate::operators::Reduction;
use crate::requests::Kept;
use crate::types::CallTypes;

/// # Safety
/// MPI's rules hold for the arguments.
#[inline(always)]
pub unsafe fn describe(
    types: &CallTypes,
    collective: Collective,
    channel: &raw::Channel,
    arguments: &Arguments,
    reduction: Option<&Reduction>,
    operands: &mut Operands,
    Kept { sites, snapshot, .. }: &mut Kept,
) -> Result<Description, Invalid> {
    let (host, shape) = (types.host, channel.shape(collective, arguments.root as usize));
    if shape.root >= shape.ranks {
        let cause = format!("there is no root {} among {} ranks", arguments.root, shape.ranks);
        return Err(Invalid::new(host.err_root, cause));
    }
    if collective.has_neighbors() && shape.neighbors.is_none() {
        return Err(Invalid::new(host.err_topology, "the communicator has no topology"));
    }
    let (buffers, placement) = buffers_in_use(host, &shape, arguments);
    // SAFETY: the caller's promise.
    let view = |buffer: Option<Buffer>, blocks| unsafe {
        buffer.map(|it| view(types, &it, blocks, shape.rank)).transpose()
    };
    let mut views: [Option<View>; 2] =
        [view(buffers[0], shape.input_blocks(1))?, view(buffers[1], shape.output_blocks(1))?];
    if let [Some(input), Some(output)] = &mut views {
        if input.basic != output.basic {
            check_own_types(&shape, input, output);
        }
        if is_roomy_allgather(&shape, input, output) {
            shorten_blocks(host, &shape, input.bytes, output)?;
        }
    }
    let mut memory =
        buffers.map(|buffer| buffer.map(|it| Memory { base: it.base.cast(), ..Memory::default() }));
    if devices::are_in_use() {
        find_devices(host, &mut views, &mut memory, sites).map_err(|cause| {
            Invalid::new(host.err_arg, format!("a buffer cannot be used: {cause}"))
        })?;
    }
    let element_bytes = reduction.map_or(1, |it| it.element_bytes);
    let has_both = matches!(buffers, [Some(_), Some(_)]);
    let may_have_room = collective.shared_size() == SharedSize::Nothing;
    // With both buffers, all that can be wrong is that their sizes do not match.
    let mut description =
        raw::describe_views(&shape, views, placement, 1, element_bytes, may_have_room).map_err(
            |cause| Invalid::new(if has_both { host.err_truncate } else { host.err_arg }, cause),
        )?;

    let [input, output] = memory;
    (operands.input, operands.output) =
        (input.or(output).unwrap_or_default(), output.or(input).unwrap_or_default());
    if let Some(reduction) = reduction {
        (description.operator, description.basic, description.element_bytes) =
            (reduction.kind, reduction.basic, element_bytes);
    }
    let (send, recv) = (arguments.input.base, arguments.output.base);
    if has_both {
        let distance = Distance::between(send, recv);
        if bounds_meet(&description, distance) {
            *snapshot = separate_buffers(host, &shape, &mut description, operands, distance)?;
        }
    } else if send == recv && placement == Placement::InPlace {
        // A rank that gets no result may pass any pointer for it.
        if shape.writes_output() && description.output_bytes > 0 {
            warn_of_overlap(&shape);
        }
    }
    Ok(description)
}

/// Marks the buffers that are on a device. Only bytes that the call uses are asked about.
fn find_devices(
    host: &Host,
    views: &mut [Option<View>; 2],
    memory: &mut [Option<Memory>; 2],
    sites: &mut Sites,
) -> Result<(), DeviceError> {
    for (side, pair) in views.iter_mut().zip(memory).enumerate() {
        let (Some(view), Some(memory)) = pair else { continue };
        if view.bytes > 0 && memory.base.addr() != host.in_place {
            let bounds = view.layout.as_ref().map_or(0..view.bytes as isize, |it| it.bounds());
            let ends = [bounds.start, bounds.end - 1];
            memory.site =
                sites.add(side, ends.map(|it| memory.base.addr().wrapping_add_signed(it)))?;
            view.is_staged = memory.site.is_some();
        }
    }
    sites.order_after_caller()
}

/// The input and the output, where this rank uses them. In place, that is the enclosing one.
#[inline(always)]
fn buffers_in_use(
    host: &Host,
    shape: &Shape,
    arguments: &Arguments,
) -> ([Option<Buffer>; 2], Placement) {
    let Arguments { mut input, output, .. } = *arguments;
    if shape.collective.has_neighbors()
        && input.base.is_null()
        && shape.neighbors.as_ref().is_some_and(|it| it.destinations.is_empty())
    {
        // With nobody to send to, a rank needs no buffer, whatever its count says.
        input = Buffer::NONE;
    }
    let is_marked = |buffer: Buffer| buffer.base.addr() == host.in_place;
    // MPI forbids passing one vector twice, but programs do, and mean this.
    let is_one_vector = shape.collective.reduces() && input.base == output.base;
    let in_place = match shape.aliasing() {
        Some(Aliasing::InputInOutput { .. }) if is_marked(input) || is_one_vector => {
            Some([None, Some(output)])
        }
        Some(Aliasing::InputInOutput { .. }) | None => None,
        Some(_) if shape.collective.reduces() => {
            let both = Buffer { base: output.base, ..input };
            (is_marked(input) || is_one_vector).then_some([Some(both), None])
        }
        Some(_) => is_marked(output).then_some([Some(input), None]),
    };
    let has_output = shape.writes_output() || shape.collective == Collective::Bcast;
    match in_place {
        Some(buffers) => (buffers, Placement::InPlace),
        None => {
            ([shape.has_input().then_some(input), has_output.then_some(output)], Placement::Apart)
        }
    }
}
