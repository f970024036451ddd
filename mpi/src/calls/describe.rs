//! From a call's arguments to its description and its operands.

use std::ffi::c_void;

use rondel_progress::device::DeviceError;
use rondel_progress::{
    Access, Context, Description, Elements, Memory, Operands, View, accesses, check_shape,
};
use rondel_schedule::{Aliasing, Collective, Layout, Placement, Shape, SharedSize};

use super::arguments::{Arguments, Blocks, Contents, contents, plain_contents};
use super::lenient::{check_own_types, is_roomy_allgather, separate_buffers, shorten_blocks};
use super::overlap::{Distance, bounds_meet};
use crate::devices::{self, Sites};
use crate::errors::Invalid;
use crate::host::{Handle, Host};
use crate::mistakes::warn_of_overlap;
use crate::operators::Reduction;
use crate::requests::Kept;
use crate::types::{CallTypes, Type};

/// A call that is ready to start.
pub struct Call {
    pub description: Description,
    pub operands: Operands,
    pub kept: Kept,
}

impl Call {
    #[inline(always)]
    pub fn new(collective: Collective) -> Self {
        let (operands, kept) = Default::default();
        Self { description: Description::empty(collective), operands, kept }
    }

    #[inline(always)]
    pub fn owns_nothing(&self) -> bool {
        matches!(self.description.layouts, [None, None])
            && matches!(self.kept, Kept { by_host: None, relay: None, snapshot: None, .. })
            && !devices::are_in_use()
    }

    /// Has a call that starts now wait for the work on its buffers' devices.
    #[inline(always)]
    pub fn order_after_caller(&mut self, host: &Host) -> Result<(), Invalid> {
        let ordered = self.kept.sites.order_after_caller(&mut self.description);
        ordered.map(drop).map_err(|it| unusable(host, it))
    }
}

#[cold]
fn unusable(host: &Host, cause: DeviceError) -> Invalid {
    Invalid::new(host.err_arg, format!("a buffer cannot be used: {cause}"))
}

/// Fills in a [new](Call::new) call.
///
/// # Safety
/// MPI's rules hold for the arguments.
#[inline(always)]
pub unsafe fn describe(
    types: &CallTypes,
    collective: Collective,
    (context, is_inter): (&Context, bool),
    arguments: &Arguments,
    reduction: Option<Reduction>,
    Call { description, operands, kept }: &mut Call,
) -> Result<(), Invalid> {
    // What is rare gets a shape of its own, so that this one stays in registers.
    let (host, root) = (types.host, arguments.root as usize);
    let shape_anew = move || context.shape_of_kind(is_inter, collective, root);
    let shape = context.shape_of_kind(is_inter, collective, root);
    if let Err(cause) = check_shape(&shape) {
        // MPI's roots are signed.
        let cause = cause.replace(&root.to_string(), &arguments.root.to_string());
        let class = if root < shape.ranks { host.err_topology } else { host.err_root };
        return Err(Invalid::new(class, cause));
    }
    let ((send, recv), placement) = buffers_in_use(host, &shape, arguments);
    let ([sent_layout, received_layout], mut sent, mut received) = (&mut [None, None], None, None);
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(base) = send {
            let (buffer, blocks) =
                ((base, blocks_to_send(&shape, arguments)), shape.input_blocks(1));
            sent = Some(contents(types, buffer, [blocks, shape.local_rank()], sent_layout)?);
        }
        if let Some(base) = recv {
            let (buffer, blocks) = ((base, &arguments.output.blocks), shape.output_blocks(1));
            received =
                Some(contents(types, buffer, [blocks, shape.local_rank()], received_layout)?);
        }
    }
    // On an inter-communicator, no block goes from a rank to itself.
    if let (Some((sent, sent_as)), Some((room, received_as)), false) = (sent, received, is_inter) {
        if sent_as != received_as {
            check_own_types(&shape_anew(), [received_as, sent_as], sent_layout.as_ref());
        }
        if is_roomy_allgather(&shape, sent, room) {
            let bytes = shorten_blocks(host, &shape_anew(), [sent, room], received_layout)?;
            received = Some((bytes, received_as));
        }
    }
    *operands = operands_at(send, recv);
    let (mut input, mut output) = (view_of(sent, sent_layout), view_of(received, received_layout));
    if devices::are_in_use() {
        [input, output] = find_devices(host, [input, output], operands, &mut kept.sites)
            .map_err(|it| unusable(host, it))?;
    }
    let (has_both, elements) = (send.is_some() && recv.is_some(), elements(collective, reduction));
    let views = (input, output);
    if let Err(cause) = rondel_progress::describe(&shape, views, placement, elements, description) {
        // With both buffers, all that can be wrong is that their sizes do not match.
        return Err(Invalid::new(if has_both { host.err_truncate } else { host.err_arg }, &*cause));
    }
    description.lay_out(sent_layout.take(), received_layout.take());
    let (send, recv) = (arguments.input.base, arguments.output.base);
    if has_both {
        let distance = Distance::between(send, recv);
        if bounds_meet(description, distance) {
            kept.snapshot = separate_buffers(host, &shape_anew(), description, operands, distance)?;
        }
    } else if send == recv && placement == Placement::InPlace {
        // A rank that gets no result may pass any pointer for it.
        if shape.writes_output() && description.output_bytes > 0 {
            warn_of_overlap(&shape_anew());
        }
    }
    Ok(())
}

/// Describes a call that is right, and whose buffers are [plain](plain_contents), apart or in place, and
/// on the host. Most calls are, and with nothing to own their description stays in registers.
#[inline(always)]
pub fn describe_plain<'a>(
    host: &Host,
    find: impl Fn(Handle) -> Option<&'a Type> + Copy,
    context: &Context,
    arguments: &Arguments,
    reduction: Option<Reduction>,
    description: &mut Description,
) -> Option<Operands> {
    let shape = context.shape(description.collective, arguments.root as usize);
    check_shape(&shape).ok().filter(|()| !devices::are_in_use())?;
    let ((send, recv), placement) = buffers_in_use(host, &shape, arguments);
    let is_buffer = |base: *mut c_void| !base.is_null() && base.addr() != host.in_place;
    let (mut sent, mut received) = (None, None);
    if let Some(base) = send {
        let blocks = is_buffer(base).then_some(shape.input_blocks(1))?;
        sent = Some(plain_contents(find, &arguments.input.blocks, blocks)?);
    }
    if let Some(base) = recv {
        let blocks = is_buffer(base).then_some(shape.output_blocks(1))?;
        received = Some(plain_contents(find, &arguments.output.blocks, blocks)?);
    }
    let views = (view_of(sent, &None), view_of(received, &None));
    let elements = elements(shape.collective, reduction);
    rondel_progress::describe(&shape, views, placement, elements, description).ok()?;
    let (input, output) = (arguments.input.base, arguments.output.base);
    let is_suspect = match (sent, received) {
        (Some(sent), Some(received)) => {
            sent.1 != received.1 || bounds_meet(description, Distance::between(input, output))
        }
        _ => input == output && placement == Placement::InPlace,
    };
    (!is_suspect).then_some(operands_at(send, recv))
}

#[inline(always)]
fn elements(collective: Collective, reduction: Option<Reduction>) -> Elements {
    let reduction = reduction.map(|it| (it.kind, it.basic, it.element_bytes));
    let may_have_room = collective.shared_size() == SharedSize::Nothing;
    Elements { unit: 1, reduction, may_have_room, are_typed: false }
}

#[inline(always)]
fn operands_at(send: Base, recv: Base) -> Operands {
    let memory = |base: Base| Memory { base: base.unwrap_or_default().cast(), site: None };
    Operands { input: memory(send.or(recv)), output: memory(recv.or(send)), ..Operands::default() }
}

#[inline(always)]
fn view_of(contents: Option<Contents>, layout: &Option<Layout>) -> Option<View<&Layout>> {
    let (bytes, basic) = contents?;
    Some(View { layout: layout.as_ref(), basic, ..View::of_bytes(bytes) })
}

/// Marks the buffers that are on a device. Only bytes that the call uses are asked about.
fn find_devices<'a>(
    host: &Host,
    mut views: [Option<View<&'a Layout>>; 2],
    Operands { input, output, .. }: &mut Operands,
    sites: &mut Sites,
) -> Result<[Option<View<&'a Layout>>; 2], DeviceError> {
    for (side, pair) in views.iter_mut().zip([&mut *input, &mut *output]).enumerate() {
        let (Some(view), memory) = pair else { continue };
        if view.bytes > 0 && memory.base.addr() != host.in_place {
            let bounds = view.layout.as_ref().map_or(0..view.bytes as isize, |it| it.bounds());
            let ends = [bounds.start, bounds.end - 1];
            memory.site =
                sites.add(side, ends.map(|it| memory.base.addr().wrapping_add_signed(it)))?;
            view.is_staged = memory.site.is_some();
        }
    }
    match views {
        [None, _] => *input = *output,
        [_, None] => *output = *input,
        _ => {}
    }
    Ok(views)
}

/// With nobody to send to, a rank needs no buffer, whatever its count says.
#[inline(always)]
fn blocks_to_send<'a>(shape: &Shape, arguments: &'a Arguments) -> &'a Blocks {
    let has_none = shape.collective.has_neighbors()
        && arguments.input.base.is_null()
        && shape.neighbors.as_ref().is_some_and(|it| it.destinations.is_empty());
    if has_none { &Blocks::Equal(0, Handle(0)) } else { &arguments.input.blocks }
}

type Base = Option<*mut c_void>;

/// The input and the output, where this rank uses them. In place, that is the enclosing one.
#[inline(always)]
fn buffers_in_use(host: &Host, shape: &Shape, arguments: &Arguments) -> ((Base, Base), Placement) {
    let (input, output, reduces) =
        (arguments.input.base, arguments.output.base, shape.collective.reduces());
    // The buffer that lies inside the other is the one to be marked, but a reduction marks its input.
    let is_output_inside = matches!(shape.aliasing(), Some(Aliasing::OutputInInput { .. }));
    let marked = if !reduces && is_output_inside { output } else { input };
    // MPI forbids passing one vector twice, but programs do, and mean this.
    let ([reads, writes], placement) =
        accesses(shape, marked.addr() == host.in_place || (reduces && input == output));
    let input = if reads == Access::Write { output } else { input };
    let used = |access, base| (access != Access::None).then_some(base);
    ((used(reads, input), used(writes, output)), placement)
}
