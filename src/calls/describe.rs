//! Checks a collective's buffers against each other and the communicator, and describes the call.
//!
//! It is all inlined into each call, where the collective is a constant and most of it folds away.

use rondel_progress::Description;
use rondel_schedule::{Aliasing, Basic, Layout, Placement, Shape, SharedSize, Staged};

use crate::buffer::sealed::View;
use crate::element::packed_bytes;
use crate::{Buffers, Collective};

const NAMES: [&str; 2] = ["input", "output"];

#[cold]
pub fn bad_root(root: usize, ranks: usize) -> String {
    format!("there is no root {root} among {ranks} ranks")
}

/// The type that ranks must agree on for data that is only moved. Bytes go with any.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn moved_type(basic: Option<Basic>) -> Option<Basic> {
    basic.filter(|&basic| basic != Basic::U8)
}

/// One of the two buffers, or for one that the rank lacks, its number of blocks.
struct Side {
    name: &'static str,
    view: Option<View>,
    blocks: usize,
    varies: bool,
    /// The packed size of an element.
    unit: usize,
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
fn unequal(unit: usize, [first, second]: [(&str, usize); 2]) -> String {
    format!(
        "the {} has {}, but the {} has {}",
        first.0,
        amount(first.1, unit),
        second.0,
        amount(second.1, unit)
    )
}

#[cold]
fn uncuttable(name: &str, bytes: usize, unit: usize, blocks: usize) -> String {
    if !bytes.is_multiple_of(unit) {
        return format!("the {name} has {bytes} bytes, which are not whole elements of {unit}");
    }
    format!("the {name} has {} elements, which do not make {blocks} equal blocks", bytes / unit)
}

impl Side {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn bytes(&self) -> Option<usize> {
        self.view.as_ref().map(|view| view.bytes)
    }

    /// Its layout, if that says how it is cut.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn given_cut(&self) -> Option<&Layout> {
        self.view.as_ref()?.layout.as_ref().filter(|layout| self.varies && layout.is_cut())
    }

    /// Checks that it can be cut into blocks of whole multiples of `grain` bytes, and gives the
    /// size of block number `own` (or of all, if they are equal).
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn block_bytes(&self, own: usize, grain: usize) -> Result<Option<usize>, String> {
        let Some(view) = &self.view else { return Ok(None) };
        if let Some(layout) = self.given_cut() {
            return given_block_bytes(self.name, layout, self.blocks, own, grain).map(Some);
        }
        if self.blocks == 0 {
            return Ok(None);
        }
        let block = if self.blocks == 1 { view.bytes } else { view.bytes / self.blocks };
        let splits_grain = !block.is_multiple_of(grain);
        if block * self.blocks != view.bytes || splits_grain || !block.is_multiple_of(view.unit) {
            let element = if splits_grain { grain } else { grain.max(self.unit) };
            return Err(uncuttable(self.name, view.bytes, element, self.blocks));
        }
        Ok(Some(block))
    }
}

fn given_block_bytes(
    name: &str,
    layout: &Layout,
    blocks: usize,
    own: usize,
    grain: usize,
) -> Result<usize, String> {
    let given = layout.blocks();
    if given.len() != blocks {
        return Err(format!(
            "the {name} needs {blocks} blocks, but its layout has {}",
            given.len()
        ));
    }
    if grain > 1
        && let Some(odd) = given.iter().position(|it| !it.packed.len().is_multiple_of(grain))
    {
        return Err(format!("block {odd} of the {name} does not hold whole elements"));
    }
    Ok(given.get(own).map_or(0, |block| block.packed.len()))
}

/// The views of the buffers that this rank uses, and whether they are one.
#[cfg_attr(not(debug_assertions), inline(always))]
fn views<B: Buffers>(shape: &Shape, buffers: &B) -> Result<([Option<View>; 2], Placement), String> {
    let named = |side: usize| move |cause| format!("the {} {cause}", NAMES[side]);
    let input = || buffers.input_view().map(Some).map_err(named(0));
    let output = |side| buffers.output_view().map(Some).map_err(named(side));
    let (reads, writes) = (shape.has_input(), shape.writes_output());
    Ok(match (B::IS_PAIR, shape.aliasing()) {
        (false, Some(Aliasing::InputInOutput { .. })) => ([None, output(1)?], Placement::InPlace),
        (false, Some(_)) if shape.collective.reduces() => ([output(0)?, None], Placement::InPlace),
        (false, Some(_)) => ([input()?, None], Placement::InPlace),
        (false, None) if reads && writes => {
            return Err(format!("{} has no in-place form; pass (input, output)", shape.collective));
        }
        _ => {
            let input = if reads { input()? } else { None };
            // The first rank of an exscan leaves its output alone, but one that it passes must fit.
            let output = match (writes, shape.collective) {
                (true, _) => output(1)?,
                (false, Collective::Exscan) => output(1)?.filter(|view| view.bytes > 0),
                (false, _) => None,
            };
            ([input, output], Placement::Apart)
        }
    })
}

/// Describes a call that has no operator yet. Its blocks hold whole multiples of `grain` bytes.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn describe<B: Buffers>(
    shape: &Shape,
    buffers: &B,
    grain: usize,
) -> Result<Description, String> {
    let Shape { collective, ranks, root, .. } = *shape;
    if root >= ranks {
        return Err(bad_root(root, ranks));
    }
    if collective.has_neighbors() && shape.neighbors.is_none() {
        return Err("the communicator has no topology; make one with cartesian or graph".to_owned());
    }
    let (views, placement) = views(shape, buffers)?;
    describe_views(shape, views, placement, packed_bytes::<B::Element>().max(1), grain, false)
}

/// The same, from the views of the input and the output where the rank uses them (in place, only of
/// the enclosing one). `unit` is the packed size of an element. With `may_have_room`, the rank's own
/// block may be longer in the output than in the input, which an engine that tolerates mistakes takes.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn describe_views(
    shape: &Shape,
    [input, output]: [Option<View>; 2],
    placement: Placement,
    unit: usize,
    grain: usize,
    may_have_room: bool,
) -> Result<Description, String> {
    let Shape { collective, rank, root, .. } = *shape;
    let side = |side: usize, view, blocks| Side {
        name: NAMES[side],
        view,
        blocks,
        varies: collective.varying_buffers()[side],
        unit,
    };
    let (input, output) =
        (side(0, input, shape.input_blocks(1)), side(1, output, shape.output_blocks(1)));
    let own = (input.block_bytes(rank, grain)?, output.block_bytes(rank, grain)?);
    // A rank's own block goes from its input to its output. Neighbours' sizes are their own affair.
    if let (Some(sent), Some(received), false) = (own.0, own.1, collective.has_neighbors())
        && sent != received
        && !(may_have_room && sent < received)
    {
        let name = |side: &Side, one, many| if side.blocks == 1 { one } else { many };
        let input = name(&input, "input", "input's block for this rank");
        return Err(unequal(
            unit,
            [(input, sent), (name(&output, "output", "output's block for this rank"), received)],
        ));
    }
    let own = own.0.or(own.1).unwrap_or(0);
    let bytes = |side: &Side| {
        side.bytes().or(own.checked_mul(side.blocks)).ok_or("the total size overflows")
    };
    let (input_bytes, output_bytes) = (bytes(&input)?, bytes(&output)?);
    let basic = match (&input.view, &output.view) {
        (Some(input), Some(output)) if input.basic != output.basic && input.bytes > 0 => {
            input.basic.filter(|_| output.bytes == 0)
        }
        (_, Some(view)) | (Some(view), None) => view.basic,
        (None, None) => None,
    };
    let staged = match [&input, &output].map(|it| it.view.as_ref().is_some_and(|it| it.is_staged)) {
        [input, output] if placement == Placement::Apart => Staged::new(input, output),
        [input, output] => Staged::new(input || output, input || output),
    };
    let mut layouts = [input.view.and_then(|it| it.layout), output.view.and_then(|it| it.layout)];
    if placement == Placement::InPlace && collective == Collective::ReduceScatter {
        // The result takes the first packed bytes of the input.
        layouts[1] = layouts[0].clone();
    }
    let shared_bytes = match collective.shared_size() {
        SharedSize::Vector | SharedSize::Block => own,
        SharedSize::Counts => input_bytes.max(output_bytes),
        SharedSize::Nothing => 0,
    };
    let (root, empty) = (root as u32, Description::empty(collective));
    Ok(Description {
        placement,
        staged,
        root,
        basic,
        input_bytes,
        output_bytes,
        shared_bytes,
        layouts,
        ..empty
    })
}
