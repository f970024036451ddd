//! The units of an outbox: which are free, how many frames name each payload, and which payloads can
//! be sent again without being written again.

use super::geometry::{ROW_UNITS, UNIT_BYTES};
use crate::Name;

/// How many named payloads are remembered.
const NAMES: usize = 128;

/// Consecutive units of one row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(align(4))]
pub struct Stretch {
    first: u16,
    units: u16,
}

impl Stretch {
    /// No units, at the place of the unit `first`.
    pub fn empty_at(first: usize) -> Self {
        Self { first: first as u16, units: 0 }
    }

    #[inline(always)]
    pub fn units(self) -> u16 {
        self.units
    }

    #[inline(always)]
    pub fn offset(self) -> usize {
        usize::from(self.first) * UNIT_BYTES
    }

    /// Its row, and its bits there. It is not empty.
    #[inline(always)]
    fn bits(self) -> (usize, u64) {
        let (first, ones) = (usize::from(self.first), u64::MAX >> (ROW_UNITS as u16 - self.units));
        (first / ROW_UNITS, ones << (first % ROW_UNITS))
    }

    fn range(self) -> std::ops::Range<usize> {
        self.first.into()..(self.first + self.units()).into()
    }
}

#[derive(Clone, Copy)]
struct Row {
    free: u64,
    /// The units that still hold what was last written there under a name.
    named: u64,
}

impl Row {
    /// The first of `units` free units in a row, from `from` on.
    fn find(self, units: usize, from: usize) -> Option<usize> {
        let (mut starts, mut found) = (self.free & u64::MAX << from, 1);
        while found < units && starts != 0 {
            let step = found.min(units - found);
            (starts, found) = (starts & starts >> step, found + step);
        }
        (starts != 0).then(|| starts.trailing_zeros() as usize)
    }
}

pub struct Units {
    rows: Box<[Row]>,
    free: usize,
    /// Where the next search begins.
    next: usize,
    /// For the first unit of each payload, how many frames that are not yet read name it.
    readers: Box<[u16]>,
    names: Box<[(Name, Stretch)]>,
    /// For each unit that is named, the place of its name.
    name_of: Box<[u8]>,
}

impl Units {
    pub fn new(units: usize) -> Self {
        let row = |first: usize| Row {
            free: u64::MAX >> (ROW_UNITS - (units - first).min(ROW_UNITS)),
            named: 0,
        };
        Self {
            rows: (0..units).step_by(ROW_UNITS).map(row).collect(),
            free: units,
            next: 0,
            readers: vec![0; units].into(),
            names: vec![Default::default(); NAMES].into(),
            name_of: vec![0; units].into(),
        }
    }

    #[inline(always)]
    pub fn free(&self) -> usize {
        self.free
    }

    /// The unit after the last that was written.
    #[inline(always)]
    pub fn next(&self) -> usize {
        self.next
    }

    /// Has the next search begin with the first unit.
    pub fn rewind(&mut self) {
        self.next = 0;
    }

    /// The `units` that follow the last payload, if they are free.
    #[inline(always)]
    pub fn following(&self, units: usize) -> Option<Stretch> {
        let stretch = Stretch { first: self.next as u16, units: units as u16 };
        let (row, bits) = stretch.bits();
        let fits = self.next % ROW_UNITS + units <= ROW_UNITS;
        (fits && self.rows.get(row)?.free & bits == bits).then_some(stretch)
    }

    /// The next `units` that are free, going round the end.
    pub fn find(&self, units: usize) -> Option<Stretch> {
        let rows = self.rows.len();
        (0..=rows).take_while(|_| units <= self.free).find_map(|passed| {
            let row = (self.next / ROW_UNITS + passed) % rows;
            let from = if passed == 0 { self.next % ROW_UNITS } else { 0 };
            let first = row * ROW_UNITS + self.rows[row].find(units, from)?;
            Some(Stretch { first: first as u16, units: units as u16 })
        })
    }

    /// Notes that free units are about to be written.
    #[inline(always)]
    pub fn overwrite(&mut self, stretch: Stretch) {
        let (row, bits) = stretch.bits();
        self.rows[row].named &= !bits;
        self.next = stretch.range().end;
    }

    /// Notes that one more frame names the payload in `stretch`.
    #[inline(always)]
    pub fn share(&mut self, stretch: Stretch) {
        let ((row, bits), readers) =
            (stretch.bits(), &mut self.readers[usize::from(stretch.first)]);
        if *readers == 0 {
            self.rows[row].free &= !bits;
            self.free -= usize::from(stretch.units);
        }
        *readers += 1;
    }

    /// Notes that one such frame has been read.
    #[inline(always)]
    pub fn unshare(&mut self, stretch: Stretch) {
        let ((row, bits), readers) =
            (stretch.bits(), &mut self.readers[usize::from(stretch.first)]);
        *readers -= 1;
        if *readers == 0 {
            self.rows[row].free |= bits;
            self.free += usize::from(stretch.units);
        }
    }

    /// The pieces of a message get places that follow one another.
    fn place_of(name: &Name) -> usize {
        let [call, step] = name.message.map(|it| it as usize);
        let piece = name.bytes[0] / name.bytes[1].saturating_sub(name.bytes[0]).max(1);
        call.wrapping_mul(37).wrapping_add(step.wrapping_mul(11)).wrapping_add(piece) % NAMES
    }

    /// Remembers what has just been written to `stretch`.
    #[inline(never)]
    pub fn name(&mut self, stretch: Stretch, name: &Name) {
        let ((row, bits), place) = (stretch.bits(), Self::place_of(name));
        self.rows[row].named |= bits;
        self.names[place] = (*name, stretch);
        self.name_of[stretch.range()].fill(place as u8);
    }

    /// Where the payload called `name` still lies, even if all its readers are done with it.
    pub fn named(&self, name: &Name) -> Option<Stretch> {
        let place = Self::place_of(name);
        let &(_, stretch) =
            Some(&self.names[place]).filter(|it| it.0 == *name && it.1.units > 0)?;
        let (row, bits) = stretch.bits();
        let others =
            self.name_of[stretch.range()].iter().fold(0, |all, it| all | (it ^ place as u8));
        (self.rows[row].named & bits == bits && others == 0).then_some(stretch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn payloads_never_overlap_and_a_name_never_leads_to_other_bytes() {
        let (mut random, total) = (fastrand::Rng::with_seed(1), 3 * ROW_UNITS + 5);
        let (mut units, mut contents) = (Units::new(total), vec![0; total]);
        let (mut unread, mut found_again) = (Vec::<(Stretch, u64)>::new(), 0);
        let name = |id: u64| Name { message: [id % 7, id / 7], bytes: [0, 1] };
        for id in 1..50_000u64 {
            let earlier = id.saturating_sub(random.u64(1..20));
            if let Some(stretch) = units.named(&name(earlier)) {
                units.share(stretch);
                unread.push((stretch, earlier));
                found_again += 1;
            }
            let wanted = 1 + random.usize(..ROW_UNITS) / random.usize(1..8);
            if let Some(stretch) = units.following(wanted).or_else(|| units.find(wanted)) {
                units.overwrite(stretch);
                contents[stretch.range()].fill(id);
                units.share(stretch);
                random.bool().then(|| units.name(stretch, &name(id)));
                unread.push((stretch, id));
            }
            while unread.len() > random.usize(..30) {
                let (stretch, id) = unread.swap_remove(random.usize(..unread.len()));
                assert!(contents[stretch.range()].iter().all(|&it| it == id));
                units.unshare(stretch);
            }
        }
        unread.into_iter().for_each(|it| units.unshare(it.0));
        assert!(units.free() == total && found_again > 1000, "{found_again}");
    }
}
