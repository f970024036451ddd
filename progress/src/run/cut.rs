//! How a run cuts one of its caller's buffers into blocks of packed bytes.

use std::ops::Range;

use rondel_schedule::LayoutBlock;

use crate::description::Description;
use crate::error::{Cause, Fallible};

#[derive(Clone, Copy)]
pub enum Cut<'a> {
    /// Blocks that differ by at most one element, the longer ones first.
    Even { block_bytes: usize, longer_blocks: usize, element_bytes: usize, is_laid_out: bool },
    /// Those of a layout, which has this many bytes.
    Given(&'a [LayoutBlock], usize),
    /// Each of the `blocks` of one side of a call, cut evenly into `chunks`, which regions then count.
    Chunks { description: &'a Description, side: u8, blocks: u32, chunks: u32 },
}

/// `bytes` of whole elements, in `blocks` that differ by at most one element.
#[inline(always)]
fn even(bytes: usize, element_bytes: usize, blocks: usize, is_laid_out: bool) -> Cut<'static> {
    let (mut block_bytes, mut longer_blocks) = (bytes, 0);
    if blocks > 1 {
        let elements = if element_bytes == 1 { bytes } else { bytes / element_bytes };
        (block_bytes, longer_blocks) = (elements / blocks * element_bytes, elements % blocks);
    }
    Cut::Even { block_bytes, longer_blocks, element_bytes, is_laid_out }
}

impl<'a> Cut<'a> {
    /// That of the input (`side` 0) or the output (1) into blocks, and of each of those into chunks.
    #[inline(always)]
    pub fn new(
        description: &'a Description,
        side: usize,
        [blocks, chunks]: [u32; 2],
    ) -> Fallible<Self> {
        let whole = Self::of_blocks(description, side, blocks as usize)?;
        Ok(if chunks > 1 {
            Self::Chunks { description, side: side as u8, blocks, chunks }
        } else {
            whole
        })
    }

    #[inline(always)]
    fn of_blocks(description: &'a Description, side: usize, blocks: usize) -> Fallible<Self> {
        let bytes = [description.input_bytes, description.output_bytes][side];
        let layout = description.layouts[side].as_ref();
        let varies = description.collective.varying_buffers()[side];
        if let Some(layout) = layout.filter(|it| it.is_cut() && varies) {
            if (layout.blocks().len(), layout.bytes()) != (blocks, bytes) {
                return Err(Cause::misfit("a buffer has another number of blocks"));
            }
            return Ok(Self::Given(layout.blocks(), bytes));
        }
        Ok(even(bytes, description.element_bytes, blocks, layout.is_some()))
    }

    /// The offset and the size of `blocks`, if it is plain that they lie together.
    #[inline(always)]
    pub fn together(&self, blocks: Range<usize>) -> Option<(usize, usize)> {
        match self {
            Self::Even { is_laid_out: false, .. } => {
                Some(self.bytes_of(blocks)).map(|it| (it.start, it.end - it.start))
            }
            Self::Even { .. } | Self::Chunks { .. } => None,
            Self::Given(given, _) => match &given[blocks] {
                [LayoutBlock { packed, displacement, datatype: None }] => {
                    Some((*displacement as usize, packed.end - packed.start))
                }
                _ => None,
            },
        }
    }

    /// The packed bytes of `blocks`, which are among those that it has.
    #[inline]
    pub fn bytes_of(&self, blocks: Range<usize>) -> Range<usize> {
        let start = |block: usize| match *self {
            Self::Even { block_bytes, longer_blocks, element_bytes, .. } => {
                block * block_bytes + block.min(longer_blocks) * element_bytes
            }
            Self::Given(given, bytes) => given.get(block).map_or(bytes, |it| it.packed.start),
            Self::Chunks { description, side, blocks, chunks } => {
                start_of_chunk(description, side.into(), [blocks, chunks], block)
            }
        };
        start(blocks.start)..start(blocks.end)
    }
}

/// A chunk's size follows from its block's packed size alone, and in a reduction from that of an
/// element. So ranks agree on it whatever their datatypes.
#[cold]
#[inline(never)]
fn start_of_chunk(
    description: &Description,
    side: usize,
    division: [u32; 2],
    chunk: usize,
) -> usize {
    let [blocks, chunks] = division.map(|it| it as usize);
    let whole = Cut::of_blocks(description, side, blocks).expect("`Cut::new` has made it before");
    let (block, within) = (chunk / chunks, chunk % chunks);
    if within == 0 {
        return whole.bytes_of(block..block).start;
    }
    let bytes = whole.bytes_of(block..block + 1);
    bytes.start
        + even(bytes.len(), description.element_bytes, chunks, false).bytes_of(0..within).end
}
