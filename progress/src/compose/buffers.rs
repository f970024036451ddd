//! The buffers of a composition, and the bytes of them that an op touches.

use std::collections::BTreeMap;
use std::ops::Range;

use rondel_schedule::Basic;
use rondel_schedule::outline::Bytes;

use crate::device::Rows;
use crate::error::Cause;
use crate::program::Track;

/// An op that passes through more separate runs than this neither follows nor is followed piece by piece.
const MOST_TRACKS: usize = 16;

/// The most separate runs of bytes in one region.
const MOST_RUNS: usize = 1 << 22;

/// Consecutive bytes of a buffer that an op uses. There is at least one.
#[derive(Clone, Debug)]
pub struct Touch {
    pub buffer: usize,
    pub bytes: Range<usize>,
    /// How the op passes through them, unless it may use any at any time.
    pub track: Option<Track>,
    pub is_write: bool,
}

impl Touch {
    pub fn outlined(&self) -> Bytes {
        Bytes(self.buffer, self.bytes.start, self.bytes.end)
    }
}

/// A buffer whose elements live only from one part to another.
#[derive(Clone, Copy)]
pub struct Temporary {
    pub bytes: usize,
    pub element: std::alloc::Layout,
}

struct Extent {
    number: usize,
    bytes: usize,
    /// The type of its elements, if that is basic and so may have padding.
    basic: Option<Basic>,
}

/// By their addresses.
#[derive(Default)]
pub struct Buffers {
    extents: BTreeMap<usize, Extent>,
    count: usize,
    /// By their numbers.
    temporaries: BTreeMap<usize, Temporary>,
}

impl Buffers {
    /// Gives its number.
    pub fn add(&mut self, start: *const u8, bytes: usize, basic: Option<Basic>) -> usize {
        let extent = Extent { number: self.count, bytes, basic };
        self.extents.extend((bytes > 0).then_some((start.addr(), extent)));
        self.count += 1;
        self.count - 1
    }

    pub fn add_temporary(&mut self, start: *const u8, temporary: Temporary) {
        let number = self.add(start, temporary.bytes, None);
        self.temporaries.insert(number, temporary);
    }

    pub fn temporaries(&self) -> &BTreeMap<usize, Temporary> {
        &self.temporaries
    }

    /// The size of all.
    pub fn bytes(&self) -> usize {
        self.extents.values().map(|it| it.bytes).sum()
    }

    /// Those of an op that goes through `rows` in the order of their packed bytes.
    pub fn touches(&self, rows: &[Rows], is_write: bool) -> Result<Vec<Touch>, Cause> {
        let is_tracked = rows.iter().map(|it| it.count).sum::<usize>() <= MOST_TRACKS;
        let mut touches = Vec::<Touch>::new();
        for Rows { address, packed, width, .. } in rows.iter().flat_map(|it| it.each()) {
            let found = self.extents.range(..=address).next_back();
            let found = found.map(|(start, extent)| (address - start, extent));
            let Some((offset, extent)) = found.filter(|(at, it)| at + width <= it.bytes) else {
                return Err(*Cause::misfit("a region leaves its buffer"));
            };
            // Padding goes with the data before it, so that it does not cut a run apart.
            let padding =
                extent.basic.filter(|_| !is_tracked).map_or(0, |it| padding_at(it, offset + width));
            let (buffer, bytes) = (extent.number, offset..offset + width + padding);
            let track =
                is_tracked.then_some(Track { position: packed, offset, stride: 1, unit: 1 });
            let goes_on = |last: &&mut Touch| {
                !is_tracked
                    && last.buffer == buffer
                    && (last.bytes.start..=last.bytes.end).contains(&bytes.start)
            };
            match touches.last_mut().filter(goes_on) {
                Some(last) => last.bytes.end = last.bytes.end.max(bytes.end),
                None => touches.push(Touch { buffer, bytes, track, is_write }),
            }
            if touches.len() > MOST_RUNS {
                let why =
                    format!("a layout in a composition has at most {MOST_RUNS} separate runs");
                return Err(Cause::Invalid(why));
            }
        }
        Ok(touches)
    }
}

/// How many bytes of padding begin at `offset`, among elements of `basic`.
fn padding_at(basic: Basic, offset: usize) -> usize {
    let ((fields, extent), within) = (basic.fields(), offset % basic.fields().1);
    let next = fields.iter().find(|(start, len)| start + len > within).map_or(extent, |it| it.0);
    next.saturating_sub(within)
}
