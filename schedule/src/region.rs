//! Regions: ordered sets of blocks of one buffer.
//!
//! A region counts blocks, never bytes, and has a constant size however many blocks it holds.

use std::ops::Range;

/// One of a rank's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Buffer {
    /// What the caller contributes. Never written, unless the call is in place.
    Input,
    /// Where the caller's result goes.
    Output,
    /// Temporary memory, by its index in [`Buffers::scratch`](crate::Buffers::scratch).
    Scratch(u32),
}

/// A wrapping, strided sequence of runs of blocks.
///
/// With `j = k + skip`, position `k` holds the index
/// `(first + j / run * stride + j % run) % wrap`. That index is the block itself or, if `list` is
/// set, a place in that entry of [`Buffers::lists`](crate::Buffers::lists).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blocks {
    /// Where the first run starts.
    pub first: u32,
    /// How many blocks there are in all. The last run may be short.
    pub len: u32,
    /// Blocks in a run; at least 1.
    pub run: u32,
    /// From the start of one run to the start of the next.
    pub stride: u32,
    /// Blocks left out at the start of the first run.
    pub skip: u32,
    /// The number of blocks in the buffer, or in the list.
    pub wrap: u32,
    /// The list to look indices up in, for orders that no stride describes.
    pub list: Option<u32>,
}

impl Blocks {
    /// All blocks of a buffer that has `len`.
    #[track_caller]
    pub fn all(len: usize) -> Self {
        let len = narrow(len);
        Self { first: 0, len, run: 1, stride: 1, skip: 0, wrap: len, list: None }
    }

    /// Whether the indices follow one another, apart from wrapping.
    pub fn is_consecutive(&self) -> bool {
        self.run == self.stride
    }

    /// Whether its numbers fit each other, so that it can be walked and cut down.
    pub(crate) fn is_sound(&self) -> bool {
        let Self { first, len, run, stride, skip, wrap, .. } = *self;
        let fits = len <= wrap && first.max(skip) < wrap.max(1);
        fits && skip < run && run <= stride && i32::try_from(stride.max(wrap)).is_ok()
    }

    fn index_at(&self, position: u64) -> u32 {
        let (j, run) = (position + u64::from(self.skip), u64::from(self.run));
        let unwrapped = u64::from(self.first) + j / run * u64::from(self.stride) + j % run;
        (unwrapped % u64::from(self.wrap.max(1))) as u32
    }

    /// One spelling per sequence where that is cheap, so that `==` finds equal regions.
    fn normalized(self) -> Self {
        let first = self.index_at(0);
        let skip = self.skip % self.run;
        if self.is_consecutive() || skip + self.len <= self.run {
            return Self { first, run: 1, stride: 1, skip: 0, ..self };
        }
        Self { first: (first + self.wrap - skip) % self.wrap, skip, ..self }
    }

    /// The blocks in order, as ranges that do not wrap.
    #[inline]
    pub fn runs<'a>(&self, lists: &'a [Vec<u32>]) -> impl Iterator<Item = Range<usize>> + use<'a> {
        let Self { first, len, run, stride, skip, wrap, list } = *self;
        let list = list.map(|list| &lists[list as usize]);
        let [run, gap, wrap] = [run, stride - run, wrap].map(|blocks| blocks as usize);
        let mut next = first as usize + skip as usize;
        let mut left = len as usize;
        let mut left_in_run = if gap == 0 { left } else { run - skip as usize };
        std::iter::from_fn(move || {
            if left == 0 {
                return None;
            }
            if next >= wrap {
                next %= wrap;
            }
            let (start, taken) = match list {
                Some(list) => (list[next] as usize, 1),
                None => (next, left.min(left_in_run).min(wrap - next)),
            };
            (next, left, left_in_run) = (next + taken, left - taken, left_in_run - taken);
            if left_in_run == 0 {
                (next, left_in_run) = (next + gap, run);
            }
            Some(start..start + taken)
        })
    }
}

/// Which chunks of each of its blocks a region holds.
///
/// Only an author's regions have any. In a step they are [flat](Region::flat): each chunk is a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Chunks {
    pub first: u32,
    pub len: u32,
    /// How many a block has.
    pub of: u32,
}

impl Chunks {
    pub fn all(of: usize) -> Self {
        Self { first: 0, len: narrow(of), of: narrow(of) }
    }
}

/// Some blocks of one buffer, in order. A region travels as one message.
///
/// It counts blocks, never bytes, and comes from a [`Builder`](crate::Builder). The methods that
/// select blocks panic when asked for blocks that the region does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Region {
    /// The buffer that holds the blocks.
    #[doc(hidden)]
    pub buffer: Buffer,
    /// Which of its blocks.
    #[doc(hidden)]
    pub blocks: Blocks,
    pub(crate) chunks: Chunks,
}

impl Region {
    /// Any blocks of any buffer. Nothing checks them until a plan is compiled or bound.
    #[doc(hidden)]
    pub fn new(buffer: Buffer, blocks: Blocks) -> Self {
        Self { buffer, blocks, chunks: Chunks { first: 0, len: 1, of: 1 } }
    }

    /// The number of blocks.
    pub fn len(&self) -> usize {
        self.blocks.len as usize
    }

    /// Whether there are no blocks. A message of an empty region is still sent.
    pub fn is_empty(&self) -> bool {
        self.blocks.len == 0
    }

    /// Whether this is all of its buffer (or list), in order.
    pub(crate) fn is_whole(&self) -> bool {
        Blocks { list: None, ..self.blocks } == Blocks::all(self.blocks.wrap as usize)
    }

    /// The block at `position`.
    #[track_caller]
    pub fn block(self, position: usize) -> Self {
        self.range(position..position + 1)
    }

    /// The blocks at `positions`.
    #[track_caller]
    pub fn range(self, positions: Range<usize>) -> Self {
        let Range { start, end } = positions;
        assert!(start <= end && end <= self.len(), "no blocks {start}..{end} among {}", self.len());
        let skip = self.blocks.skip + narrow(start);
        Self {
            blocks: Blocks { skip, len: narrow(end - start), ..self.blocks }.normalized(),
            ..self
        }
    }

    /// Chunk number `chunk` of each of its blocks, once those are [cut](crate::Builder::cut).
    #[track_caller]
    pub fn chunk(self, chunk: usize) -> Self {
        let (len, of) = (self.chunks.len, self.chunks.of);
        let advice = if of == 1 { UNCUT } else { "" };
        assert!(chunk < len as usize, "no chunk {chunk} among {len}{advice}");
        self.chunks(chunk..chunk + 1)
    }

    /// These `chunks` of its first block, then of its second, and so on.
    #[track_caller]
    pub fn chunks(self, chunks: Range<usize>) -> Self {
        let (Range { start, end }, Chunks { first, len, of }) = (chunks, self.chunks);
        let advice = if of == 1 { UNCUT } else { "" };
        assert!(
            start <= end && end <= len as usize,
            "no chunks {start}..{end} among {len}{advice}"
        );
        Self {
            chunks: Chunks { first: first + narrow(start), len: narrow(end - start), of },
            ..self
        }
    }

    /// The same data with each chunk as a block, unless that takes a [list](Self::flat_list).
    pub(crate) fn flat(self) -> Option<Self> {
        let (Chunks { first: chunk, len: chunks, of }, blocks) = (self.chunks, self.blocks);
        if (chunks, of) == (1, 1) {
            return Some(self);
        }
        let Blocks { first, len, run, stride, skip, wrap, list: None } = blocks else {
            return None;
        };
        let (run, stride, skip) = match chunks {
            0 => (1, 1, 0),
            _ if blocks.is_consecutive() => (chunks, of, 0),
            _ if chunks == of => (run.checked_mul(of)?, stride.checked_mul(of)?, skip * of),
            _ => return None,
        };
        let (first, len, wrap) = (first * of + chunk % of, len * chunks, wrap * of);
        let flat = Blocks { first, len, run, stride, skip, wrap, list: None };
        flat.is_sound().then(|| Self::new(self.buffer, flat.normalized()))
    }

    /// The number of each of its chunks within the buffer.
    pub(crate) fn flat_list(self, lists: &[Vec<u32>]) -> Vec<u32> {
        let Chunks { first, len, of } = self.chunks;
        let of_block = |block: usize| (first..first + len).map(move |it| block as u32 * of + it);
        self.blocks.runs(lists).flatten().flat_map(of_block).collect()
    }

    /// `len` blocks of a whole buffer from `first` on, going round its end.
    #[track_caller]
    pub fn wrapping(self, first: usize, len: usize) -> Self {
        self.strided(first, 1, 1, len)
    }

    /// `len` blocks of a whole buffer, in runs of `run` that start every `stride` blocks from
    /// `first` on, going round its end.
    #[track_caller]
    pub fn strided(self, first: usize, run: usize, stride: usize, len: usize) -> Self {
        assert!(self.is_whole(), "only a whole buffer can wrap or stride; `pick` takes any blocks");
        assert!(len <= self.len(), "no {len} blocks among {}", self.len());
        assert!(0 < run && run <= stride, "runs of {run} blocks cannot start every {stride}");
        let first = narrow(first % self.len().max(1));
        let (run, stride, len) = (narrow(run), narrow(stride), narrow(len));
        Self { blocks: Blocks { first, run, stride, len, ..self.blocks }.normalized(), ..self }
    }
}

const UNCUT: &str =
    ": call `cut` before taking any region, and name the parts of a vector with `block`";

#[track_caller]
pub(crate) fn narrow(blocks: usize) -> u32 {
    // One bit is spare, so that two counts add without overflow.
    i32::try_from(blocks).expect("a schedule counts below 2^31") as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(region: Region) -> Vec<usize> {
        region.blocks.runs(&[]).flatten().collect()
    }

    #[test]
    fn every_range_of_a_strided_region_holds_the_blocks_of_the_formula() {
        let whole = Region::new(Buffer::Output, Blocks::all(11));
        for (first, run, stride) in [(0, 1, 1), (9, 1, 1), (10, 2, 4), (3, 3, 5), (7, 1, 2)] {
            let expected: Vec<_> =
                (0..6).map(|k| (first + k / run * stride + k % run) % 11).collect();
            let region = whole.strided(first, run, stride, 6);
            for end in 0..=6 {
                for start in 0..=end {
                    assert_eq!(listed(region.range(start..end)), expected[start..end]);
                }
            }
        }
    }

    #[test]
    fn a_flat_region_holds_the_chunks_of_each_block_in_turn() {
        let whole = Region { chunks: Chunks::all(3), ..Region::new(Buffer::Input, Blocks::all(7)) };
        let strided = whole.strided(5, 2, 3, 4);
        for blocks in [whole, whole.range(2..2), whole.wrapping(5, 4), strided, strided.range(1..4)]
        {
            for chunks in [0..3, 0..1, 1..3, 3..3] {
                let region = blocks.chunks(chunks.clone());
                let of_block = |block| chunks.clone().map(move |chunk| 3 * block + chunk);
                let expected = Vec::from_iter(listed(blocks).into_iter().flat_map(of_block));
                assert!(region.flat_list(&[]).iter().map(|&it| it as usize).eq(expected.clone()));
                let needs_list = !blocks.blocks.is_consecutive() && [1, 2].contains(&chunks.len());
                assert_eq!(region.flat().map(listed), (!needs_list).then_some(expected));
            }
        }
    }

    #[test]
    fn one_block_reached_in_two_ways_is_one_region() {
        let whole = Region::new(Buffer::Input, Blocks::all(8));
        assert_eq!(whole.strided(5, 2, 4, 4).block(3), whole.block(2));
    }
}
