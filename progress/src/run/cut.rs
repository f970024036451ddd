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
}

impl<'a> Cut<'a> {
    /// That of the input (`side` 0) or the output (1) into `blocks`.
    #[inline(always)]
    pub fn new(description: &'a Description, side: usize, blocks: usize) -> Fallible<Self> {
        let bytes = [description.input_bytes, description.output_bytes][side];
        let layout = description.layouts[side].as_ref();
        let varies = description.collective.varying_buffers()[side];
        if let Some(layout) = layout.filter(|it| it.is_cut() && varies) {
            if (layout.blocks().len(), layout.bytes()) != (blocks, bytes) {
                return Err(Cause::misfit("a buffer has another number of blocks"));
            }
            return Ok(Self::Given(layout.blocks(), bytes));
        }
        let (is_laid_out, element_bytes) = (layout.is_some(), description.element_bytes);
        let (mut block_bytes, mut longer_blocks) = (bytes, 0);
        if blocks > 1 {
            let elements = if element_bytes == 1 { bytes } else { bytes / element_bytes };
            (block_bytes, longer_blocks) = (elements / blocks * element_bytes, elements % blocks);
        }
        Ok(Self::Even { block_bytes, longer_blocks, element_bytes, is_laid_out })
    }

    /// The offset and the size of `blocks`, if it is plain that they lie together.
    #[inline(always)]
    pub fn together(&self, blocks: Range<usize>) -> Option<(usize, usize)> {
        match self {
            Self::Even { is_laid_out: false, .. } => {
                Some(self.bytes_of(blocks)).map(|it| (it.start, it.end - it.start))
            }
            Self::Even { .. } => None,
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
        };
        start(blocks.start)..start(blocks.end)
    }
}
