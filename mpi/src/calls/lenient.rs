//! The mistakes that a rank can see in its own arguments, and how the call goes on despite them.

use rondel_progress::{Description, Difference, Mistake, Operands, shortened};
use rondel_schedule::{Basic, Collective, Layout, Shape, Staged};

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
pub fn check_own_types(
    shape: &Shape,
    [received, sent]: [Option<Basic>; 2],
    input: Option<&Layout>,
) {
    let cut = input.filter(|it| it.is_cut());
    if !shape.collective.has_neighbors()
        && let Some(types) = received.zip(sent)
        && cut.is_none_or(|it| !it.blocks()[shape.rank].packed.is_empty())
    {
        warn_of_own_block(shape, Difference::Types(types.into()));
    }
}

/// Whether it is an allgather whose blocks have more room than this rank's data needs. Both hosts
/// take that, which they do not in a gather, a scatter or an alltoall.
#[inline(always)]
pub fn is_roomy_allgather(shape: &Shape, sent: usize, room: usize) -> bool {
    shape.collective == Collective::Allgather && sent.saturating_mul(shape.ranks) < room
}

/// Cuts each block of the output down to the `sent` bytes of this rank, which all must then send. Gives
/// its new size.
#[cold]
pub fn shorten_blocks(
    host: &Host,
    shape: &Shape,
    [sent, room]: [usize; 2],
    layout: &mut Option<Layout>,
) -> Result<usize, Invalid> {
    let blocks = blocks_of(layout.as_ref(), room, shape.ranks);
    let short = layout_of(&blocks).and_then(|it| shortened(&it, |_| sent));
    let short = short.map_err(|cause| Invalid::new(host.err_type, cause))?;
    warn_of_own_block(shape, Difference::Sizes([room / shape.ranks, sent]));
    Ok(layout.insert(short).bytes())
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
