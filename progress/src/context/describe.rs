//! Checks a collective's buffers against each other and the communicator, and describes the call.
//!
//! It is all inlined into each call, where the collective is a constant and most of it folds away.

use rondel_schedule::{Aliasing, Basic, Collective, Layout, Placement, Shape, SharedSize, Staged};

use crate::description::{Description, OperatorKind, Pair};

const NAMES: [&str; 2] = ["input", "output"];

/// What is wrong with a call's arguments. It is one pointer that is never null, so that the compiler
/// keeps the paths of errors apart from the checks, which then fold away.
#[derive(Debug, derive_more::Deref)]
#[deref(forward)]
#[expect(clippy::box_collection, reason = "see above")]
pub struct Invalid(Box<String>);

impl<T: Into<String>> From<T> for Invalid {
    #[cold]
    #[inline(never)]
    fn from(why: T) -> Self {
        Self(Box::new(why.into()))
    }
}

/// What a buffer holds, checked against its bounds. It owns its layout, or borrows it.
#[derive(Clone, Copy)]
pub struct View<L = Layout> {
    /// The packed size.
    pub bytes: usize,
    /// How they lie, unless together from the base on.
    pub layout: Option<L>,
    /// The type of all elements, if they have a single basic one.
    pub basic: Option<Basic>,
    /// The packed bytes that no block may split.
    pub unit: usize,
    /// Whether it is on a device, which the call must not touch before the caller's stream lets it.
    pub is_staged: bool,
}

impl<L> View<L> {
    /// That of `bytes` of no type, which lie together.
    #[inline(always)]
    pub const fn of_bytes(bytes: usize) -> Self {
        Self { bytes, layout: None, basic: None, unit: 1, is_staged: false }
    }
}

impl View {
    /// The same with its layout borrowed.
    #[inline(always)]
    pub fn lent(&self) -> View<&Layout> {
        let Self { bytes, ref layout, basic, unit, is_staged } = *self;
        View { bytes, layout: layout.as_ref(), basic, unit, is_staged }
    }
}

/// What a call does with its input or its output on this rank.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The rank lacks it or, in place, it lies inside the other.
    None,
    /// It is only read.
    Read,
    /// It is written, and may be read too.
    Write,
}

/// Checks the root, and that a neighbor call has a topology.
#[inline(always)]
pub fn check_shape(shape: &Shape) -> Result<(), Invalid> {
    if shape.root >= shape.ranks {
        return Err(bad_root(shape.root, shape.ranks));
    }
    if shape.collective.has_neighbors() && shape.neighbors.is_none() {
        return Err("the communicator has no topology".into());
    }
    Ok(())
}

#[cold]
fn bad_root(root: usize, ranks: usize) -> Invalid {
    format!("there is no root {root} among {ranks} ranks").into()
}

/// The in-place rules: how the input and the output are used, if the caller gives one buffer for both
/// or does not. A call that has no in-place form on this rank uses them apart.
#[inline(always)]
pub fn accesses(shape: &Shape, is_one_buffer: bool) -> ([Access; 2], Placement) {
    match if is_one_buffer { shape.aliasing() } else { None } {
        Some(Aliasing::InputInOutput { .. }) => ([Access::None, Access::Write], Placement::InPlace),
        Some(_) if shape.collective.reduces() => {
            ([Access::Write, Access::None], Placement::InPlace)
        }
        Some(_) => ([Access::Read, Access::None], Placement::InPlace),
        None if shape.collective == Collective::Bcast && shape.rank == shape.root => {
            ([Access::None, Access::Read], Placement::Apart)
        }
        None => (
            [
                if shape.has_input() { Access::Read } else { Access::None },
                if shape.writes_output() { Access::Write } else { Access::None },
            ],
            Placement::Apart,
        ),
    }
}

/// `bytes`, in elements if they are whole.
#[cold]
fn amount(bytes: usize, unit: usize) -> String {
    if unit > 1 && bytes.is_multiple_of(unit) {
        format!("{} elements", bytes / unit)
    } else {
        format!("{bytes} bytes")
    }
}

#[cold]
fn unequal(unit: usize, blocks: [usize; 2], bytes: [usize; 2]) -> String {
    let [input, output] = [0, 1].map(|side| {
        let part = if blocks[side] == 1 { "" } else { "'s block for this rank" };
        format!("the {}{part} has {}", NAMES[side], amount(bytes[side], unit))
    });
    format!("{input}, but {output}")
}

#[cold]
fn uncuttable(name: &str, bytes: usize, unit: usize, blocks: usize) -> String {
    if !bytes.is_multiple_of(unit) {
        return format!("the {name} has {bytes} bytes, which are not whole elements of {unit}");
    }
    format!("the {name} has {} elements, which do not make {blocks} equal blocks", bytes / unit)
}

/// One of the two buffers, or for one that the rank lacks, its number of blocks.
#[derive(Clone, Copy)]
struct Side<'a> {
    name: &'static str,
    blocks: usize,
    varies: bool,
    view: Option<View<&'a Layout>>,
}

impl<'a> Side<'a> {
    #[inline(always)]
    fn new(shape: &Shape, side: usize, view: Option<View<&'a Layout>>) -> Self {
        let blocks = if side == 0 { shape.input_blocks(1) } else { shape.output_blocks(1) };
        Self { name: NAMES[side], blocks, varies: shape.collective.varying_buffers()[side], view }
    }

    /// Checks that it can be cut into blocks of whole multiples of `grain` bytes, and gives the size of
    /// block number `own` (or of all, if they are equal). `element` is the packed size of one.
    #[inline(always)]
    fn block_bytes(
        self,
        own: usize,
        grain: usize,
        element: usize,
    ) -> Result<Option<usize>, Invalid> {
        let Some(View { bytes, unit, layout, .. }) = self.view else { return Ok(None) };
        if self.varies
            && let Some(layout) = layout
            && layout.is_cut()
        {
            return given_block_bytes(self.name, layout, self.blocks, own, grain).map(Some);
        }
        if self.blocks == 0 {
            return Ok(None);
        }
        let block = if self.blocks == 1 { bytes } else { bytes / self.blocks };
        let splits_grain = !divides(grain, block);
        if block * self.blocks != bytes || splits_grain || !divides(unit, block) {
            let element = if splits_grain { grain } else { grain.max(element) };
            return Err(uncuttable(self.name, bytes, element, self.blocks).into());
        }
        Ok(Some(block))
    }

    /// Its packed size or, if the rank lacks it, what that would be with blocks of `own` bytes.
    #[inline(always)]
    fn bytes(self, own: usize) -> Result<usize, Invalid> {
        match (self.view, own.checked_mul(self.blocks)) {
            (Some(View { bytes, .. }), _) | (None, Some(bytes)) => Ok(bytes),
            (None, None) => Err("the total size overflows".into()),
        }
    }
}

/// Sizes are mostly powers of two, and a division takes as long as the rest of the checks.
#[inline(always)]
fn divides(unit: usize, bytes: usize) -> bool {
    (bytes | unit) & unit.wrapping_sub(1) == 0 || bytes.is_multiple_of(unit)
}

#[inline(always)]
fn given_block_bytes(
    name: &str,
    layout: &Layout,
    blocks: usize,
    own: usize,
    grain: usize,
) -> Result<usize, Invalid> {
    let (given, count) = (layout.blocks(), layout.blocks().len());
    if count != blocks {
        return Err(format!("the {name} needs {blocks} blocks, but its layout has {count}").into());
    }
    if grain > 1
        && let Some(odd) = given.iter().position(|it| !divides(grain, it.packed.len()))
    {
        return Err(format!("block {odd} of the {name} does not hold whole elements").into());
    }
    Ok(given.get(own).map_or(0, |block| block.packed.len()))
}

/// What a front end knows of a call's elements.
#[derive(Clone, Copy)]
pub struct Elements {
    /// The packed size of one, for errors.
    pub unit: usize,
    /// For a reduction: its operator, its type if that is basic, and the bytes that it takes at a time.
    pub reduction: Option<(OperatorKind, Option<Basic>, usize)>,
    /// Whether the rank's own block may be longer in the output than in the input, which an engine that
    /// tolerates mistakes takes.
    pub may_have_room: bool,
    /// Whether a built-in operator needs the buffers to be of its type.
    pub are_typed: bool,
}

/// Describes a call from the views of the buffers that it [accesses]. It fills in an
/// [empty](Description::empty) description, but for [their layouts](Description::lay_out).
#[inline(always)]
pub fn describe(
    shape: &Shape,
    (input, output): (Option<View<&Layout>>, Option<View<&Layout>>),
    placement: Placement,
    Elements { unit, reduction, may_have_room, are_typed }: Elements,
    described: &mut Description,
) -> Result<(), Invalid> {
    let (&Shape { collective, root, .. }, rank) = (shape, shape.local_rank());
    let (input, output) = (Side::new(shape, 0, input), Side::new(shape, 1, output));
    let grain = if let Some((_, _, grain)) = reduction { grain } else { 1 };
    let own = (input.block_bytes(rank, grain, unit)?, output.block_bytes(rank, grain, unit)?);
    // A rank's own block goes from its input to its output. The sizes of neighbours, and of another
    // group's blocks, are their own affair.
    let is_inter = shape.inter().is_some();
    let sizes_differ = collective.has_neighbors() || (is_inter && !collective.reduces());
    if let (Some(sent), Some(received), false) = (own.0, own.1, sizes_differ)
        && sent != received
        && !(may_have_room && sent < received)
    {
        return Err(unequal(unit, [input.blocks, output.blocks], [sent, received]).into());
    }
    let (own, received) = (own.0.or(own.1).unwrap_or(0), own.1.unwrap_or(0));
    let (input_bytes, output_bytes) = (input.bytes(own)?, output.bytes(own)?);
    let shared_bytes = match collective.shared_size() {
        // The two groups may differ in their blocks, but both know these.
        _ if is_inter && collective.reduces() => input_bytes,
        SharedSize::Block if is_inter => own.max(received),
        // Only this rank's group knows it, and no choice rests on it.
        SharedSize::Counts if is_inter => output_bytes,
        SharedSize::Vector | SharedSize::Block => own,
        SharedSize::Counts => input_bytes.max(output_bytes),
        SharedSize::Nothing => 0,
    };
    let held = match (input.view, output.view) {
        (Some(input), Some(output)) if input.basic == output.basic || input_bytes == 0 => {
            output.basic
        }
        (Some(_), Some(_)) if output_bytes > 0 => None,
        (Some(view), _) | (None, Some(view)) => view.basic,
        (None, None) => None,
    };
    let (operator, basic) = match reduction {
        Some((OperatorKind::Builtin(_), basic, _))
            if are_typed && held != basic && shared_bytes > 0 =>
        {
            return Err("a built-in operator needs a layout made of the buffer's elements".into());
        }
        Some((operator, basic, _)) => (operator, basic),
        None => (OperatorKind::None, moved_type(held)),
    };
    let are_staged = (
        matches!(input.view, Some(View { is_staged: true, .. })),
        matches!(output.view, Some(View { is_staged: true, .. })),
    );
    let staged = match (placement, are_staged.0 || are_staged.1) {
        (Placement::Apart, _) => Staged::new(are_staged.0, are_staged.1),
        (_, is_either) => Staged::new(is_either, is_either),
    };
    (described.placement, described.staged, described.root) = (placement, staged, root as u32);
    (described.operator, described.basic, described.element_bytes) = (operator, basic, grain);
    (described.input_bytes, described.output_bytes) = (input_bytes, output_bytes);
    described.shared_bytes = shared_bytes;
    Ok(())
}

/// Describes a broadcast from the root `route`, or that end of a send or a recv. The buffer is the call's
/// output, which a sender only reads.
#[inline(always)]
pub fn describe_transfer(
    route: Result<u32, Pair>,
    View { bytes, layout, basic, is_staged, .. }: View,
) -> Description {
    Description {
        pair: route.err(),
        staged: Staged::new(false, is_staged),
        root: route.unwrap_or(0),
        basic: moved_type(basic),
        input_bytes: bytes,
        output_bytes: bytes,
        shared_bytes: bytes,
        layouts: [None, layout],
        // Taking these from an empty one would leave that to be dropped, which takes a call.
        collective: Collective::Bcast,
        placement: Placement::Apart,
        operator: OperatorKind::None,
        stage: 0,
        compound: None,
        element_bytes: 1,
    }
}

/// The type that ranks must agree on for data that is only moved. Bytes go with any.
#[inline(always)]
pub fn moved_type(basic: Option<Basic>) -> Option<Basic> {
    if basic == Some(Basic::U8) { None } else { basic }
}
