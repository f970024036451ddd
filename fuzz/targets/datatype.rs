//! Any calls of the constructors give an error, or a type that moves bytes only within its bounds.
#![no_main]

use std::ops::Range;

use arbitrary::{Result, Unstructured};
use rondel_progress::pack::{pack, unpack};
use rondel_schedule::{Basic, Datatype, Layout, Order};

/// Larger layouts are built, but not moved.
const MOST_BYTES: usize = 1 << 14;

/// Mostly small, and otherwise near a power of two, where sums and products overflow.
fn number(input: &mut Unstructured) -> Result<isize> {
    let small = isize::from(input.arbitrary::<i8>()?);
    Ok(match input.int_in_range(0..=7)? {
        0..=4 => small % 6,
        5..=6 => small,
        _ => (small.signum() << input.int_in_range(0..=63)?).wrapping_add(small % 3),
    })
}

fn count(input: &mut Unstructured) -> Result<usize> {
    number(input).map(isize::unsigned_abs)
}

fn blocks<'a>(
    input: &mut Unstructured,
    known: &'a [Datatype],
) -> Result<Vec<(usize, isize, &'a Datatype)>> {
    (0..input.int_in_range(0..=5)?)
        .map(|_| Ok((count(input)?, number(input)?, input.choose(known)?)))
        .collect()
}

fn construct(input: &mut Unstructured, known: &[Datatype]) -> Result<Option<Datatype>> {
    let of = input.choose(known)?;
    let untyped = |blocks: Vec<(usize, isize, _)>| blocks.into_iter().map(|it| (it.0, it.1));
    let made = match input.int_in_range(0..=9)? {
        0 => Ok(Datatype::basic(match *input.choose(Basic::ALL)? {
            // Unpacking changes its bytes.
            Basic::Bool => Basic::U8,
            basic => basic,
        })),
        1 => Ok(Datatype::opaque(count(input)?.min(isize::MAX as usize))),
        2 => Datatype::contiguous(count(input)?, of),
        3 => Datatype::vector(count(input)?, count(input)?, number(input)?, of),
        4 => Datatype::hvector(count(input)?, count(input)?, number(input)?, of),
        5 => Datatype::indexed(untyped(blocks(input, known)?), of),
        6 => Datatype::hindexed(untyped(blocks(input, known)?), of),
        7 => Datatype::structure(blocks(input, known)?),
        8 => Datatype::resized(number(input)?, number(input)?, of),
        _ => {
            let order = *input.choose(&[Order::C, Order::Fortran])?;
            let dimensions = input.int_in_range(0..=3)?;
            let mut list = || (0..dimensions).map(|_| count(input)).collect::<Result<Vec<_>>>();
            Datatype::subarray(&list()?, &list()?, &list()?, order, of)
        }
    };
    Ok(made.ok())
}

/// Copies `range` of the packed bytes between `packed` and `memory`, which is just the bounds.
fn transfer(layout: &Layout, memory: &mut [u8], packed: &mut [u8], range: Range<usize>, out: bool) {
    assert_eq!((memory.len(), packed.len()), (layout.bounds().len(), layout.bytes()));
    let byte = Datatype::opaque(1);
    for block in layout.blocks().iter().filter(|block| !block.packed.is_empty()) {
        let clamp = |at: usize| at.clamp(block.packed.start, block.packed.end);
        let (start, end) = (clamp(range.start), clamp(range.end));
        let own = start - block.packed.start..end - block.packed.start;
        let offset = block.displacement.wrapping_sub(layout.bounds().start);
        let origin = memory.as_mut_ptr().wrapping_offset(offset);
        let (datatype, packed) =
            (block.datatype.as_ref().unwrap_or(&byte), &mut packed[start..end]);
        // SAFETY: a layout's bytes lie within its bounds, which is the claim under test.
        unsafe {
            match out {
                true => pack(datatype, origin, own, packed.as_mut_ptr()),
                false => unpack(datatype, origin, own, packed.as_ptr()),
            }
        }
    }
}

fn check(layout: &Layout, cut: usize) {
    let (bytes, span) = (layout.bytes(), layout.bounds().len());
    if bytes > MOST_BYTES {
        return;
    }
    let overlaps = layout.overlaps().expect("so few runs can be listed");
    if bytes == 0 || span > MOST_BYTES {
        return;
    }
    let mut marks = vec![0; span];
    transfer(layout, &mut marks, &mut vec![1; bytes], 0..bytes, false);
    assert_eq!((marks[0], marks[span - 1]), (1, 1), "the bounds are tight");
    assert_eq!(overlaps, marks.iter().filter(|&&mark| mark == 1).count() < bytes);

    let mut memory: Vec<_> = (0..span).map(|at| (at % 251 + 1) as u8).collect();
    let (mut whole, mut pieces, mut copy) = (vec![0; bytes], vec![0; bytes], vec![0; span]);
    transfer(layout, &mut memory, &mut whole, 0..bytes, true);
    for piece in [0..cut % bytes, cut % bytes..bytes] {
        transfer(layout, &mut memory, &mut pieces, piece.clone(), true);
        transfer(layout, &mut copy, &mut pieces, piece, false);
    }
    assert_eq!(pieces, whole);
    assert!((0..span).all(|at| copy[at] == marks[at] * memory[at]), "just the data comes back");
}

fn run(input: &mut Unstructured) -> Result<()> {
    let mut known = vec![Datatype::basic(Basic::U8), Datatype::basic(Basic::IndexedF64)];
    while !input.is_empty() && known.len() < 12 {
        let Some(datatype) = construct(input, &known)? else { continue };
        let repeated = Layout::repeated(&datatype, count(input)?, number(input)?);
        known.push(datatype);
        for layout in [repeated, Layout::cut(blocks(input, &known)?)].iter().flatten() {
            check(layout, input.arbitrary::<u16>()?.into());
        }
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(&mut Unstructured::new(bytes)).unwrap_or_default());
