//! Temporaries: buffers whose elements live only from one part to another.
//!
//! If every op streams through one, it is cut into pages. A page gets memory when it is first used, and gives
//! it back when all ops have passed it. Where the ops keep pace, the same few pages of memory thus serve
//! again and again from the cache, and what passes through them is never written to main memory.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::buffers::{Temporary, Touch};
use super::part::{Body, Part};
use crate::run::{Pages, Places, STEP_PIECE_BYTES};

const PAGE_BYTES: usize = STEP_PIECE_BYTES;

/// The alignment of scratch.
const MOST_ALIGNMENT: usize = 64;

/// The pages of those that have any.
#[derive(Default)]
pub struct Paging {
    by_buffer: BTreeMap<usize, Pages>,
    users: FxHashMap<u32, Vec<(u32, usize)>>,
}

impl Paging {
    /// Adds pages to `places` for those of the `temporaries` that all `parts` stream through.
    pub fn new(
        temporaries: &BTreeMap<usize, Temporary>,
        parts: &[Part],
        places: &mut Places,
    ) -> Self {
        let mut paged = temporaries.clone();
        for part in parts {
            let unstreamed = match &part.body {
                Body::Step(step) => {
                    let touches = step.touches(0..step.len()).into_iter();
                    Vec::from_iter(touches.filter(|it| it.track.is_none()).map(|it| it.buffer))
                }
                Body::Call(call) => {
                    let ports = call.touches.iter().zip(0..);
                    let scattered = ports.filter(|&(_, port)| call.places.start(port).is_none());
                    scattered.flat_map(|(touches, _)| touches.iter().map(|it| it.buffer)).collect()
                }
            };
            unstreamed.iter().for_each(|buffer| _ = paged.remove(buffer));
        }
        paged.retain(|_, it| it.bytes > PAGE_BYTES && it.element.align() <= MOST_ALIGNMENT);
        let add = |(buffer, Temporary { bytes, element })| {
            let page_bytes = (PAGE_BYTES / element.size()).max(1) * element.size();
            (buffer, places.add_pages(bytes, page_bytes))
        };
        Self { by_buffer: paged.into_iter().map(add).collect(), users: FxHashMap::default() }
    }

    /// Moves `port`, which has just the bytes of `touch`, to the pages of its buffer, if that has any.
    pub fn place(&self, places: &mut Places, port: u32, touch: &Touch) {
        if let Some(&pages) = self.by_buffer.get(&touch.buffer) {
            places.move_to(port, pages, touch.bytes.start);
        }
    }

    /// Keeps each page that `touch` lies in until `op` has passed it.
    pub fn note(&mut self, op: u32, touch: &Touch) {
        let Some(&Pages { first, page_bytes }) = self.by_buffer.get(&touch.buffer) else { return };
        let track = touch.track.expect("all ops stream through pages");
        for page in touch.bytes.start / page_bytes..touch.bytes.end.div_ceil(page_bytes) {
            let passed = touch.bytes.end.min((page + 1) * page_bytes) - track.offset;
            let end = track.position + passed.div_ceil(track.unit) * track.stride;
            self.users.entry(first + page as u32).or_default().push((op, end));
        }
    }

    /// For the port of each page, the ops that use it and their cursors when they have passed it.
    pub fn into_users(self) -> FxHashMap<u32, Vec<(u32, usize)>> {
        self.users
    }
}
