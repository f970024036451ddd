//! How large the parts of an outbox are, on a node of some number of ranks.

use super::cells::{Cell, MOST_CELLS};
use crate::SMALL_PAYLOAD;

/// Payloads take whole units.
pub const UNIT_BYTES: usize = SMALL_PAYLOAD;

/// A payload lies within one row of units.
pub const ROW_UNITS: usize = u64::BITS as usize;

pub const PAGE_BYTES: usize = 4096;
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Up to this many ranks, an outbox is one huge page. A rank that reads all its peers' outboxes then
/// needs few entries of the TLB.
const MOST_RANKS_OF_HUGE_PAGES: usize = 128;

/// The sizes of every outbox of a node. It holds cells, then units, and then a spare unit for each reader.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub ranks: usize,
    /// The cells that each pair has for good, and those that pairs borrow.
    pub own_cells: u16,
    pub pooled_cells: u16,
    pub units: usize,
    /// The most units that one reader may have yet to read.
    pub window_units: u16,
    /// A reader is asked for its mark once it has been sent this many units.
    pub units_per_mark: u16,
    /// A rank goes on watching this many peers, however long they are silent.
    pub watched_peers: usize,
    /// It gives up the others after this many looks in vain at each.
    pub looks_in_vain: u32,
}

impl Geometry {
    #[cfg(not(loom))]
    pub fn new(ranks: usize) -> Self {
        let own_cells = (1024 / ranks).clamp(4, MOST_CELLS.into()) as u16;
        let mut geometry = Self {
            ranks,
            own_cells,
            pooled_cells: if own_cells < MOST_CELLS { 512 } else { 0 },
            units: if ranks == 1 { 4 } else { 8 } * ROW_UNITS,
            window_units: 256,
            // Units that are read but not marked are lost to all other readers.
            units_per_mark: (256 / ranks.pow(2)).clamp(1, 64) as u16,
            watched_peers: 8,
            looks_in_vain: 256,
        };
        if geometry.is_huge_page() {
            let room = HUGE_PAGE_BYTES - geometry.payloads_offset() - ranks * UNIT_BYTES;
            geometry.units = room / UNIT_BYTES / ROW_UNITS * ROW_UNITS;
        }
        geometry
    }

    pub fn is_huge_page(&self) -> bool {
        (2..=MOST_RANKS_OF_HUGE_PAGES).contains(&self.ranks)
    }

    pub fn cells(&self) -> usize {
        self.first_cell(self.ranks) + usize::from(self.pooled_cells)
    }

    /// The cell of the first frame to `reader`.
    pub fn first_cell(&self, reader: usize) -> usize {
        reader * usize::from(self.own_cells)
    }

    pub fn payloads_offset(&self) -> usize {
        (self.cells() * size_of::<Cell>()).next_multiple_of(PAGE_BYTES)
    }

    /// The bytes of all units, spare ones too.
    pub fn payload_bytes(&self) -> usize {
        (self.units + self.ranks) * UNIT_BYTES
    }

    pub fn window_bytes(&self) -> usize {
        usize::from(self.window_units) * UNIT_BYTES
    }

    /// The largest payload.
    pub fn most_payload(&self) -> usize {
        ROW_UNITS.min(self.units) * UNIT_BYTES
    }
}
