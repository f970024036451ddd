//! Packing, against a naive type map.

#[path = "../../schedule/tests/datatypes/model.rs"]
mod model;

use std::ops::Range;

use fastrand::Rng;
use model::TypeMap;
use rondel_progress::pack::{pack, reduce_laid_out, unpack};
use rondel_schedule::{Basic, Datatype};

const GUARD: usize = 64;

fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// Random bytes around some elements, and where in them each packed byte lies.
struct Memory {
    bytes: Vec<u8>,
    origin: isize,
    places: Vec<usize>,
}

impl Memory {
    fn new(rng: &mut Rng, offsets: &[isize]) -> Self {
        let origin = GUARD as isize - offsets.iter().min().unwrap_or(&0);
        let places: Vec<_> = offsets.iter().map(|offset| (origin + offset) as usize).collect();
        Self { bytes: noise(rng, places.iter().max().unwrap_or(&0) + GUARD), origin, places }
    }

    fn assert_packs(&self, datatype: &Datatype, range: Range<usize>) {
        let mut packed = vec![0xa5; range.len() + 2 * GUARD];
        let mut expected = packed.clone();
        for (byte, &place) in expected[GUARD..].iter_mut().zip(&self.places[range.clone()]) {
            *byte = self.bytes[place];
        }
        let origin = self.bytes.as_ptr().wrapping_offset(self.origin);
        // SAFETY: every place is within `bytes`, and `packed` has room for the range.
        unsafe { pack(datatype, origin, range.clone(), packed[GUARD..].as_mut_ptr()) };
        assert!(packed == expected, "packing {range:?} of {datatype:?}");
    }

    /// Bytes that share a place are given one value, so the order of writing does not matter.
    fn assert_unpacks(&self, datatype: &Datatype, range: Range<usize>) {
        let places = &self.places[range.clone()];
        let packed: Vec<_> = places.iter().map(|&place| !self.bytes[place]).collect();
        let (mut bytes, mut expected) = (self.bytes.clone(), self.bytes.clone());
        places.iter().zip(&packed).for_each(|(&place, &byte)| expected[place] = byte);
        let origin = bytes.as_mut_ptr().wrapping_offset(self.origin);
        // SAFETY: every place is within `bytes`, and `packed` holds the range.
        unsafe { unpack(datatype, origin, range.clone(), packed.as_ptr()) };
        assert!(bytes == expected, "unpacking {range:?} of {datatype:?}");
    }

    fn assert_moves(&self, datatype: &Datatype, range: Range<usize>) {
        self.assert_packs(datatype, range.clone());
        self.assert_unpacks(datatype, range);
    }
}

#[test]
fn packing_stops_and_resumes_at_every_byte_and_touches_no_gap() {
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let (datatype, map) = model::random(rng, seed as usize % 5);
        assert_eq!(datatype.true_bounds(), map.true_bounds());
        let memory = Memory::new(rng, &TypeMap::of_blocks([(2, 0, &map)]).offsets());
        let total = memory.places.len();
        for cut in 0..=total {
            memory.assert_moves(&datatype, 0..cut);
            memory.assert_moves(&datatype, cut..rng.usize(cut..=total));
        }
    }
}

#[test]
fn many_elements_pack_in_batches() {
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let (datatype, map) = model::random(rng, seed as usize % 4);
        let count = rng.usize(1..200);
        let memory = Memory::new(rng, &TypeMap::of_blocks([(count, 0, &map)]).offsets());
        let total = memory.places.len();
        memory.assert_moves(&datatype, rng.usize(..=total / 4)..total - rng.usize(..=total / 4));
    }
}

#[test]
fn runs_of_every_length_move_exactly() {
    let rng = &mut Rng::with_seed(1);
    for len in 1..=300 {
        let run = Datatype::opaque(len);
        for places in [&[0, 400, 800, 1200, 1600, 2000, 2400][..], &[0, 900, 400, 1500]] {
            let datatype = Datatype::hindexed(places.iter().map(|&at| (1, at)), &run).unwrap();
            let offsets: Vec<_> = places.iter().flat_map(|&at| at..at + len as isize).collect();
            Memory::new(rng, &offsets).assert_moves(&datatype, 0..offsets.len());
        }
    }
}

#[test]
fn a_null_origin_takes_absolute_addresses() {
    let (stack, heap) = (1u32, Box::new(2u32));
    let blocks =
        [&stack, &*heap].map(|value| (1, std::ptr::from_ref(value).expose_provenance() as isize));
    let datatype = Datatype::hindexed(blocks, &Datatype::basic(Basic::U32)).unwrap();
    let mut packed = [0u32; 2];
    // SAFETY: the datatype names two live values, and `packed` holds both.
    unsafe {
        pack(&datatype, std::ptr::with_exposed_provenance(0), 0..8, packed.as_mut_ptr().cast())
    };
    assert_eq!(packed, [1, 2]);
}

/// Does not commute.
fn combine(left: u8, right: u8) -> u8 {
    left.wrapping_mul(3).wrapping_sub(right)
}

#[test]
fn an_operator_sees_aligned_elements_in_their_layout() {
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let (datatype, map) = model::random(rng, seed as usize % 4);
        if map.overlaps() {
            continue;
        }
        let (offsets, extent) = (map.offsets(), map.extent());
        let count = if seed % 16 == 0 { 1500 } else { rng.usize(..20) };
        let bytes = count * offsets.len();
        let slot = bytes.next_multiple_of(64) + GUARD;
        let mut memory = noise(rng, 3 * slot);
        let [left, right, apart] = [0, 1, 2].map(|index| index * slot + rng.usize(..2));
        let (left, to) =
            [(left, left), (left, right), (left, apart), (right, right)][rng.usize(..4)];
        let mut expected = memory.clone();
        (0..bytes).for_each(|i| expected[to + i] = combine(memory[left + i], memory[right + i]));

        let mut operator = |left: *const u8, right: *mut u8, elements: usize| {
            assert!(elements > 0 && left != right, "seed {seed}");
            assert!(
                (left.addr() | right.addr()).is_multiple_of(datatype.alignment()),
                "seed {seed}"
            );
            for element in 0..elements as isize {
                for at in offsets.iter().map(|offset| element * extent + offset) {
                    let (left, right) = (left.wrapping_offset(at), right.wrapping_offset(at));
                    // SAFETY: both origins have that many elements in this layout.
                    unsafe { *right = combine(*left, *right) };
                }
            }
        };
        let base = memory.as_mut_ptr();
        // SAFETY: each operand has a slot of its own, unless it equals another.
        unsafe {
            reduce_laid_out(
                &datatype,
                base.add(to),
                base.add(left),
                base.add(right),
                bytes,
                &mut operator,
            );
        }
        assert!(memory == expected, "seed {seed}");
    }
}

#[test]
fn dense_aligned_operands_are_not_bounced() {
    let (left, mut right) = ([1u64; 5000], [2u64; 5000]);
    let (left, right) = (left.as_ptr().cast(), right.as_mut_ptr().cast());
    let mut calls = Vec::new();
    let mut operator = |left, right, elements| calls.push((left, right, elements));
    // SAFETY: both arrays have that many bytes.
    unsafe {
        reduce_laid_out(&Datatype::basic(Basic::U64), right, left, right, 40_000, &mut operator)
    };
    assert_eq!(calls, [(left, right, 5000)]);
}

#[test]
#[should_panic(expected = "no memory to lay out")]
fn elements_too_wide_for_memory_panic_and_do_not_abort() {
    let wide = Datatype::hvector(2, 1, 1 << 60, &Datatype::opaque(1)).unwrap();
    let mut right = [0; 2];
    let right = right.as_mut_ptr();
    // SAFETY: both arrays hold one packed element.
    unsafe { reduce_laid_out(&wide, right, [0; 2].as_ptr(), right, 2, &mut |_, _, _| ()) };
}
