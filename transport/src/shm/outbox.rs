//! A rank's outbox: all that it sends within its node, written once however many peers read it.
//!
//! Readers share the outbox, and a slow one must not hold up the others. So each has a few cells of its
//! own, and never more units than are left for the rest. One that has read all that it was sent always
//! gets room, if only in a spare unit of its own.

use super::cells::{Area, Cell, LINE_BYTES, MOST_CELLS, Mark, Stamp};
use super::geometry::{Geometry, ROW_UNITS, UNIT_BYTES};
use super::node::Node;
use super::prefetch;
use super::units::{Stretch, Units};
use crate::{Header, INLINE_PAYLOAD, Name, Room};

/// Short enough for a message to pipeline through many ranks.
pub const PIECE_BYTES: usize = 16 << 10;

const CROWDED_LAP_UNITS: usize = 2 * ROW_UNITS;

const MOST_PREFETCHED_BYTES: usize = 1024;

/// Stands for "none" among the indices of cells.
const NO_CELL: u16 = u16::MAX;

/// What only the writer knows of a cell.
#[derive(Clone, Copy)]
struct Record {
    /// The cells of a pair form a circle.
    next: u16,
    /// If its frame has units: which, the frame's number, and the cell of the pair's next such frame.
    stretch: Stretch,
    number: u32,
    next_with_units: u16,
}

/// The frames to one reader. Their numbers count from 1, and wrap.
#[repr(align(64))]
struct Queue {
    /// The cell of the next frame.
    tail: u16,
    /// For so many frames from there on, the next cell is free and follows in memory, and none asks.
    plain_frames: u16,
    cells: u16,
    posted: u32,
    /// The reader's mark when last loaded. It is loaded only when there seems to be no room.
    read: u32,
    /// The last frame that asked for a mark, and the next that will.
    asked: u32,
    asks_next: u32,
    /// The units of the frames past `read`, and of those past `asked`.
    units: u16,
    unasked_units: u16,
    /// The cells of the first and the last of the frames with those units.
    with_units: [u16; 2],
    /// Less than usual while other readers leave no room for more.
    most_payload: u32,
    mark: Mark,
    /// Whether its cells are still its own, in their order.
    has_own_cells: bool,
    is_debtor: bool,
    has_spare: bool,
    is_gone: bool,
}

impl Queue {
    #[inline(always)]
    fn unread(&self) -> u32 {
        self.posted.wrapping_sub(self.read)
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.unread() + 1 >= self.cells.into()
    }

    /// Moves on past the tail, and gives the stamp of its frame, if that is a plain one.
    #[inline(always)]
    fn step_plainly(&mut self) -> Option<Stamp> {
        self.plain_frames = self.plain_frames.checked_sub(1)?;
        (self.tail, self.posted) = (self.tail + 1, self.posted.wrapping_add(1));
        Some(Stamp::new(self.posted, self.tail, false))
    }

    /// The same for any frame, whose cell is followed by `next`.
    #[inline(never)]
    fn step(&mut self, next: u16, own_cells: u16) -> Stamp {
        (self.tail, self.posted) = (next, self.posted.wrapping_add(1));
        let asks = self.posted == self.asks_next;
        if asks {
            // So a pair that has no cell to spare always awaits a mark.
            self.asks_next = self.posted.wrapping_add(self.cells.div_ceil(4).into());
            (self.asked, self.unasked_units) = (self.posted, 0);
        }
        if self.has_own_cells {
            let free = u32::from(self.cells) - 1 - self.unread();
            let unasking = self.asks_next.wrapping_sub(self.posted) - 1;
            self.plain_frames = (own_cells - 1 - next % own_cells).min(free.min(unasking) as u16);
        }
        Stamp::new(self.posted, next, asks)
    }

    /// Has the next frame ask for a mark.
    #[inline(always)]
    fn ask(&mut self) {
        (self.asks_next, self.plain_frames) = (self.posted.wrapping_add(1), 0);
    }

    /// Whether a mark is still to come, and so room.
    fn awaits_mark(&self) -> bool {
        self.posted.wrapping_sub(self.asked) < self.unread()
    }
}

pub struct Outbox {
    area: Area,
    queues: Box<[Queue]>,
    records: Box<[Record]>,
    units: Units,
    /// The units of the frame that is reserved, and the name that it is being written under.
    reserved: Stretch,
    reserved_name: Option<Name>,
    /// Once this many units have been written in a row, it starts again with the first.
    lap_units: usize,
    /// The readers that may have units.
    debtors: Vec<u16>,
    /// Whether their marks have been loaded in this turn.
    has_swept: bool,
    /// Whether a refused frame would fit if it were shorter.
    has_shortened: bool,
    pooled_cells: Vec<u16>,
    /// The reader that is next asked to give cells back.
    hand: usize,
    geometry: Geometry,
    rank: usize,
}

impl Outbox {
    /// # Safety
    /// The outbox of `rank` is new and has no other writer, and `node` outlives this.
    pub unsafe fn new(node: &Node, rank: usize) -> Self {
        let geometry = node.geometry();
        let queue = |reader| Queue {
            tail: geometry.first_cell(reader) as u16,
            plain_frames: 0,
            cells: geometry.own_cells,
            posted: 0,
            read: 0,
            asked: 0,
            asks_next: 1,
            units: 0,
            unasked_units: 0,
            with_units: [NO_CELL; 2],
            most_payload: geometry.most_payload() as u32,
            mark: node.mark(rank, reader),
            has_own_cells: true,
            is_debtor: false,
            has_spare: false,
            is_gone: false,
        };
        let record = |cell: u16| Record {
            next: cell - cell % geometry.own_cells + (cell + 1) % geometry.own_cells,
            stretch: Stretch::default(),
            number: 0,
            next_with_units: NO_CELL,
        };
        let pooled = geometry.first_cell(geometry.ranks) as u16..geometry.cells() as u16;
        Self {
            area: node.outbox(rank),
            queues: (0..geometry.ranks).map(queue).collect(),
            records: (0..pooled.end).map(record).collect(),
            units: Units::new(geometry.units),
            reserved: Stretch::default(),
            reserved_name: None,
            lap_units: geometry.units,
            debtors: Vec::with_capacity(geometry.ranks),
            has_swept: false,
            has_shortened: false,
            pooled_cells: pooled.rev().collect(),
            hand: 0,
            geometry,
            rank,
        }
    }

    /// With a core of its own, a rank writes fastest to lines that have left all private caches, and so
    /// goes round the whole outbox. Ranks that share cores do best to stay within their caches.
    pub fn set_crowded(&mut self, is_crowded: bool) {
        self.lap_units = if is_crowded { CROWDED_LAP_UNITS } else { self.geometry.units };
    }

    /// The longest payload that `reader` should be sent next.
    #[inline(always)]
    pub fn most_payload(&self, reader: usize) -> usize {
        self.queues[reader].most_payload as usize
    }

    /// Says once that a frame was refused for which a shorter one would fit.
    pub fn take_shortened(&mut self) -> bool {
        std::mem::take(&mut self.has_shortened)
    }

    /// Lets the next frame that finds no room look at all readers' marks.
    #[inline(always)]
    pub fn end_turn(&mut self) {
        self.has_swept = false;
    }

    /// The cell of the next frame to `reader`, unless the pair has none to spare.
    #[inline(always)]
    pub fn reserve_cell(&mut self, reader: usize) -> Option<&Cell> {
        if self.queues[reader].plain_frames == 0
            && self.queues[reader].is_full()
            && !self.find_cell(reader)
        {
            return None;
        }
        Some(self.area.cell(self.queues[reader].tail.into()))
    }

    /// Room for a payload that does not fit in its cell, which has been reserved.
    #[inline]
    pub fn reserve_units(&mut self, node: &Node, reader: usize, len: usize) -> Option<*mut u8> {
        assert!(len <= self.geometry.most_payload(), "a payload larger than a piece");
        let units = len.div_ceil(UNIT_BYTES);
        let is_usual = self.units.next() < self.lap_units && self.may_have(reader, units);
        let stretch = match self.units.following(units) {
            Some(stretch) if is_usual => stretch,
            _ => self.find_units(node, reader, units)?,
        };
        if stretch.units() > 0 {
            self.units.overwrite(stretch);
        }
        (self.reserved, self.reserved_name) = (stretch, None);
        Some(self.area.payload(stretch.offset()))
    }

    /// The same for a payload that other readers are sent too.
    pub fn reserve_named(&mut self, node: &Node, reader: usize, name: Name) -> Option<Room> {
        let len = name.bytes[1] - name.bytes[0];
        let Some(stretch) = self.units.named(&name) else {
            let start = self.reserve_units(node, reader, len)?;
            self.reserved_name = Some(name);
            return Some(Room { start, is_filled: false });
        };
        if !self.may_have(reader, stretch.units().into()) {
            self.take_mark(reader);
            let is_over = !self.may_have(reader, stretch.units().into());
            if is_over && self.queues[reader].awaits_mark() {
                return None;
            }
        }
        (self.reserved, self.reserved_name) = (stretch, None);
        Some(Room { start: self.area.payload(stretch.offset()), is_filled: true })
    }

    /// Sends a payload that fits in its cell, if that takes no bookkeeping, and says whether it did.
    ///
    /// # Safety
    /// There is such a reader, and `len` bytes, no more than a cell holds, can be read at `from`.
    #[inline(always)]
    pub unsafe fn send_plain(
        &mut self,
        reader: usize,
        header: &Header,
        from: *const u8,
        len: usize,
    ) -> bool {
        // SAFETY: the caller's promise; the tail of a queue is one of the cells, and free if it is plain.
        unsafe {
            let queue = self.queues.get_unchecked_mut(reader);
            let cell = self.area.cells.as_ref().get_unchecked(usize::from(queue.tail));
            let Some(stamp) = queue.step_plainly() else { return false };
            crate::copy(cell.inline(), from, len);
            cell.post(header, len, stamp);
        }
        true
    }

    /// Hands `reader` the frame.
    ///
    /// # Safety
    /// Its cell, and units if `len` needs any, have just been reserved and filled.
    #[inline(always)]
    pub unsafe fn post(&mut self, reader: usize, header: &Header, len: usize) {
        if len > INLINE_PAYLOAD {
            self.attach_units(reader, len);
        }
        let queue = &mut self.queues[reader];
        let cell = usize::from(queue.tail);
        let stamp = queue.step_plainly();
        let stamp =
            stamp.unwrap_or_else(|| queue.step(self.records[cell].next, self.geometry.own_cells));
        // SAFETY: the caller's promise.
        unsafe { self.area.cell(cell).post(header, len, stamp) };
    }

    #[inline]
    fn attach_units(&mut self, reader: usize, len: usize) {
        let (queue, stretch) = (&mut self.queues[reader], self.reserved);
        let (cell, number) = (queue.tail, queue.posted.wrapping_add(1));
        // SAFETY: the cell is reserved, and its payload is aligned.
        unsafe {
            self.area.cell(cell.into()).inline().cast::<u32>().write(stretch.offset() as u32)
        };
        queue.most_payload = self.geometry.most_payload() as u32;
        queue.unasked_units += stretch.units();
        if queue.unasked_units >= self.geometry.units_per_mark || stretch.units() == 0 {
            queue.ask();
        }
        if stretch.units() == 0 {
            return;
        }
        self.units.share(stretch);
        if let Some(name) = &self.reserved_name {
            self.units.name(stretch, name);
        }
        let record = &mut self.records[usize::from(cell)];
        (record.stretch, record.number, record.next_with_units) = (stretch, number, NO_CELL);
        match queue.with_units {
            [NO_CELL, _] => queue.with_units[0] = cell,
            [_, last] => self.records[usize::from(last)].next_with_units = cell,
        }
        (queue.with_units[1], queue.units) = (cell, queue.units + stretch.units());
        if !std::mem::replace(&mut queue.is_debtor, true) {
            self.debtors.push(reader as u16);
        }
        // The next payload is often as long. Taking more lines than this early only gets in the way.
        if len <= MOST_PREFETCHED_BYTES {
            let next = self.area.payload(self.units.next() * UNIT_BYTES);
            (0..len)
                .step_by(LINE_BYTES)
                .for_each(|at| prefetch::for_writing(next.wrapping_add(at)));
        }
    }

    /// Takes back all that a reader which has left or died was sent.
    pub fn forget(&mut self, reader: usize) {
        self.queues[reader].is_gone = true;
        self.take_mark(reader);
    }

    /// Whether `reader` would stay within its share with `units` more.
    #[inline(always)]
    fn may_have(&self, reader: usize, units: usize) -> bool {
        let share = self.units.free().min(self.geometry.window_units.into());
        usize::from(self.queues[reader].units) + units <= share
    }

    /// Loads the mark of `reader`, and takes back what it has read.
    fn take_mark(&mut self, reader: usize) {
        let queue = &mut self.queues[reader];
        queue.read = if queue.is_gone { queue.posted } else { queue.mark.load() };
        while let Some(record) = self.records.get(usize::from(queue.with_units[0]))
            && queue.posted.wrapping_sub(record.number) >= queue.unread()
        {
            self.units.unshare(record.stretch);
            queue.units -= record.stretch.units();
            queue.with_units[0] = record.next_with_units;
        }
    }

    /// The same for all readers that have units.
    fn sweep(&mut self) {
        let mut debtors = std::mem::take(&mut self.debtors);
        debtors.retain(|&reader| {
            self.take_mark(reader.into());
            let queue = &mut self.queues[usize::from(reader)];
            queue.is_debtor = queue.units > 0;
            queue.is_debtor
        });
        (self.debtors, self.has_swept) = (debtors, true);
    }

    #[inline(never)]
    fn find_units(&mut self, node: &Node, reader: usize, units: usize) -> Option<Stretch> {
        self.take_mark(reader);
        let has_lapped = self.units.next() >= self.lap_units;
        let is_usual = !has_lapped && self.may_have(reader, units);
        if let Some(stretch) = self.units.following(units).filter(|_| is_usual) {
            return Some(stretch);
        }
        // Blocked sends are all tried in each turn, so one sweep has to serve them all.
        if !self.has_swept {
            self.sweep();
        }
        let awaits_mark = self.queues[reader].awaits_mark();
        if awaits_mark && !self.may_have(reader, units) {
            return None;
        }
        if has_lapped {
            self.units.rewind();
        }
        let found = self.units.find(units);
        if found.is_some() || awaits_mark {
            return found;
        }
        // Other readers hold the room, and may never give it back.
        let queue = &mut self.queues[reader];
        if units > 1 {
            let halves = (1..units.next_power_of_two().ilog2()).rev().map(|log| 1 << log);
            let fewer = halves.into_iter().find(|&it| self.units.find(it).is_some()).unwrap_or(1);
            self.has_shortened |= fewer * UNIT_BYTES < queue.most_payload as usize;
            queue.most_payload = (fewer * UNIT_BYTES) as u32;
            return None;
        }
        let spare = Stretch::empty_at(self.geometry.units + reader);
        queue.has_spare = queue.has_spare || node.claim_unit(self.rank, spare.offset());
        queue.has_spare.then_some(spare)
    }

    /// Says whether a pair that seemed to have no cell to spare has one now.
    #[inline(never)]
    fn find_cell(&mut self, reader: usize) -> bool {
        self.take_mark(reader);
        let Queue { cells, tail, posted, .. } = self.queues[reader];
        if !self.queues[reader].is_full() || cells == MOST_CELLS {
            return !self.queues[reader].is_full();
        }
        if self.pooled_cells.is_empty() {
            self.hand = (self.hand + 1) % self.queues.len();
            self.take_cells_from(self.hand);
        }
        if !self.queues[reader].is_full() {
            return true;
        }
        let Some(cell) = self.pooled_cells.pop() else { return false };
        self.area.cell(cell.into()).clear(posted);
        self.records[usize::from(cell)].next =
            std::mem::replace(&mut self.records[usize::from(tail)].next, cell);
        (self.queues[reader].cells, self.queues[reader].has_own_cells) = (cells + 1, false);
        true
    }

    /// Puts the cells that `reader` has borrowed back in the pool, if it has read all that it was sent.
    fn take_cells_from(&mut self, reader: usize) {
        self.take_mark(reader);
        let queue = &mut self.queues[reader];
        if queue.awaits_mark() {
            return;
        }
        // Those after the tail are the ones that it has read.
        let tail = usize::from(queue.tail);
        while u32::from(queue.cells) > (queue.unread() + 2).max(self.geometry.own_cells.into()) {
            let cell = self.records[tail].next;
            self.records[tail].next = self.records[usize::from(cell)].next;
            self.pooled_cells.push(cell);
            queue.cells -= 1;
            queue.ask();
        }
    }
}
