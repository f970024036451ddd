//! The mistakes that a rank can see in its own arguments, and how the call goes on despite them.

use rondel::raw::View;
use rondel_progress::{Description, Difference, Mistake, Operands, shortened};
use rondel_schedule::{Collective, Shape, Staged};

use super::overlap::{Distance, Verdict, judge};
use crate::blocks::{blocks_of, layout_of};
use crate::errors::Invalid;
use crate::host::Host;
use crate::mistakes::{warn_of_difference, warn_of_overlap};
use crate::snapshot::Snapshot;

fn warn_of_own_block(shape: &Shape, difference: Difference) {
    let (collective, ranks) = (shape.collective, [shape.rank; 2]);
    warn_of_difference(&Mistake { collective, ranks, difference });
}

/// Warns if the block that a rank sends to itself has data, and two element types.
#[cold]
pub fn check_own_types(shape: &Shape, input: &View, output: &View) {
    let cut = input.layout.as_ref().filter(|it| it.is_cut());
    if !shape.collective.has_neighbors()
        && let Some(types) = output.basic.zip(input.basic)
        && cut.is_none_or(|it| !it.blocks()[shape.rank].packed.is_empty())
    {
        warn_of_own_block(shape, Difference::Types(types.into()));
    }
}

/// Whether it is an allgather whose blocks have more room than this rank's data needs. Both hosts
/// take that, which they do not in a gather, a scatter or an alltoall.
#[inline(always)]
pub fn is_roomy_allgather(shape: &Shape, input: &View, output: &View) -> bool {
    shape.collective == Collective::Allgather
        && input.bytes.saturating_mul(shape.ranks) < output.bytes
}

/// Cuts each block of `output` down to the `sent` bytes of this rank, which all must then send.
#[cold]
pub fn shorten_blocks(
    host: &Host,
    shape: &Shape,
    sent: usize,
    output: &mut View,
) -> Result<(), Invalid> {
    let blocks = blocks_of(output.layout.as_ref(), output.bytes, shape.ranks);
    let layout = layout_of(&blocks).and_then(|it| shortened(&it, |_| sent));
    let layout = layout.map_err(|cause| Invalid::new(host.err_type, cause))?;
    warn_of_own_block(shape, Difference::Sizes([output.bytes / shape.ranks, sent]));
    (output.bytes, output.layout) = (layout.bytes(), Some(layout));
    Ok(())
}

/// For a call whose buffers' bounds meet: clears it, or has it read a snapshot of its input.
#[inline(never)]
pub fn separate_buffers(
    host: &Host,
    shape: &Shape,
    description: &mut Description,
    operands: &mut Operands,
    distance: Distance,
) -> Result<Option<Box<Snapshot>>, Invalid> {
    let is_on_device = description.staged != Staged::NONE;
    match (judge(shape, description, distance), is_on_device) {
        (Verdict::Apart, _) | (Verdict::Unknown, true) => return Ok(None),
        (Verdict::Overlapping, true) => {
            let cause = "the send and receive buffers overlap on a device; use MPI_IN_PLACE";
            return Err(Invalid::new(host.err_buffer, cause));
        }
        (Verdict::Overlapping, false) => warn_of_overlap(shape),
        (Verdict::Unknown, false) => {}
    }
    let snapshot = Snapshot::substitute(shape, description, operands).ok_or_else(|| {
        let cause = "the send and receive buffers overlap, and there is no memory for a copy";
        Invalid::new(host.err_no_mem, cause)
    })?;
    Ok(Some(snapshot))
}
