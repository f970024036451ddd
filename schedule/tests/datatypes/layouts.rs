//! Layouts: where their blocks lie, and whether they overlap.

use fastrand::Rng;
use rondel_schedule::{Basic, Datatype, DatatypeError, Layout, LayoutBlock, Order};

use crate::model::{self, TypeMap};
use crate::{double, offsets, single_basic, tangle};

/// Far more than could be listed, so a test that passes was decided from strides.
const SIDE: usize = 1 << 18;

fn overlaps<'a>(blocks: impl IntoIterator<Item = (usize, isize, &'a Datatype)>) -> bool {
    Layout::cut(blocks).unwrap().overlaps().unwrap()
}

fn block_offsets(LayoutBlock { packed, displacement, datatype }: &LayoutBlock) -> Vec<isize> {
    let datatype = datatype.clone().unwrap_or(Datatype::opaque(1));
    let all = Datatype::hindexed([(packed.len() / datatype.size(), *displacement)], &datatype);
    offsets(&all.unwrap())
}

#[test]
fn random_layouts_match_their_type_maps() {
    let mut interleaved = [0; 2];
    for seed in 0..20_000 {
        let rng = &mut Rng::with_seed(seed);
        let types = [0, 1].map(|less| model::random(rng, 1 + seed as usize % 3 - less));
        let blocks: Vec<_> = (0..model::count(rng))
            .map(|_| (model::count(rng), rng.isize(-60..60), &types[rng.usize(..2)]))
            .collect();
        let layout = Layout::cut(blocks.iter().map(|&(n, at, of)| (n, at, &of.0))).unwrap();
        let map = TypeMap::of_blocks(blocks.iter().map(|&(n, at, of)| (n, at, &of.1)));

        let placed: Vec<_> = layout.blocks().iter().flat_map(block_offsets).collect();
        assert_eq!(placed, map.offsets(), "seed {seed}");
        let end = layout
            .blocks()
            .iter()
            .try_fold(0, |end, block| (block.packed.start == end).then_some(block.packed.end));
        assert_eq!((end, layout.bytes()), (Some(placed.len()), placed.len()), "seed {seed}");
        assert_eq!(layout.bounds(), map.true_bounds(), "seed {seed}");
        assert_eq!(layout.single_basic(), single_basic(&map), "seed {seed}");
        assert_eq!(layout.overlaps(), Ok(map.overlaps()), "seed {seed}");
        if !placed.is_sorted() && placed.len() < layout.bounds().len() {
            interleaved[usize::from(map.overlaps())] += 1;
        }
    }
    assert!(interleaved.iter().all(|&cases| cases > 1000), "too few hard cases: {interleaved:?}");
}

#[test]
fn bytes_that_lie_together_need_no_datatype() {
    let shifted = Datatype::hindexed([(2, -8)], &double()).unwrap();
    let layout = Layout::repeated(&shifted, 3, 100).unwrap();
    assert!(!layout.is_cut());
    assert_eq!(layout.blocks(), [LayoutBlock { packed: 0..48, displacement: 92, datatype: None }]);

    let padded = Datatype::basic(Basic::IndexedF64);
    let layout = Layout::cut([(1, 0, &padded), (2, 16, &padded)]).unwrap();
    assert!(layout.is_cut());
    assert_eq!(layout.blocks()[0].datatype, None);
    assert_eq!(layout.blocks()[1].datatype, Some(padded));
}

#[test]
fn the_digest_depends_on_block_sizes_alone() {
    let byte = Datatype::opaque(1);
    let digest =
        |sizes: &[usize]| Layout::cut(sizes.iter().map(|&n| (n, 0, &byte))).unwrap().digest();
    let pair = Datatype::vector(2, 1, 3, &double()).unwrap();
    assert_eq!(
        Layout::cut([(1, 64, &double()), (2, -8, &pair)]).unwrap().digest(),
        digest(&[8, 32])
    );
    for other in [&[32, 8][..], &[40], &[8, 32, 0], &[0, 8, 32], &[8, 32 + (1 << 32)]] {
        assert_ne!(digest(other), digest(&[8, 32]));
    }
}

#[test]
fn an_empty_block_may_be_anywhere_and_a_full_one_may_not() {
    let of = &double();
    assert_eq!(Layout::cut([(0, isize::MAX, of), (1, 8, of)]).unwrap().bounds(), 8..16);
    for blocks in [
        [(1, isize::MAX, of), (0, 0, of)],
        [(usize::MAX, 0, of), (0, 0, of)],
        [(1 << 59, 0, of), (1 << 59, 0, of)],
        [(1, isize::MIN, of), (1, 0, of)],
    ] {
        assert_eq!(Layout::cut(blocks), Err(DatatypeError::Overflow));
    }
}

#[test]
fn columns_overlap_only_past_the_end_of_a_row() {
    let column = Datatype::vector(SIDE, 1, SIDE as isize, &double()).unwrap();
    let column = Datatype::resized(0, 8, &column).unwrap();
    assert!(!overlaps([(SIDE, 0, &column)]));
    assert!(!overlaps((0..SIDE as isize / 4).map(|rank| (4, 32 * rank, &column))));
    assert!(!overlaps([(9, 80, &column), (10, 0, &column)]));
    assert!(overlaps([(9, 80, &column), (11, 0, &column)]));
    assert!(overlaps([(1, 0, &column), (1, 8 * SIDE as isize, &column)]));
}

#[test]
fn halo_faces_overlap_only_if_they_share_edges() {
    let faces = |margin: usize| -> Vec<_> {
        let face = |index: usize| {
            let (mut subsizes, mut starts) = ([SIDE - 2 * margin; 3], [margin; 3]);
            (subsizes[index / 2], starts[index / 2]) = (1, index % 2 * (SIDE - 1));
            Datatype::subarray(&[SIDE; 3], &subsizes, &starts, Order::C, &double()).unwrap()
        };
        (0..6).map(face).collect()
    };
    assert!(!overlaps(faces(1).iter().map(|face| (1, 0, face))));
    assert!(overlaps(faces(0).iter().map(|face| (1, 0, face))));
}

#[test]
fn tiles_in_any_order_do_not_overlap() {
    let side = SIDE as isize / 32;
    let tile = Datatype::vector(SIDE / 32, SIDE / 32, SIDE as isize, &double()).unwrap();
    let mut corners: Vec<_> =
        (0..1024).map(|i| 8 * side * (i / 32 * SIDE as isize + i % 32)).collect();
    Rng::with_seed(3).shuffle(&mut corners);
    assert!(!overlaps(corners.iter().map(|&corner| (1, corner, &tile))));
    corners[7] += 8;
    assert!(overlaps(corners.iter().map(|&corner| (1, corner, &tile))));
}

#[test]
fn irregular_lists_that_interleave_are_decided_by_listing_their_runs() {
    let mut places: Vec<isize> = (0..20_000).collect();
    Rng::with_seed(4).shuffle(&mut places);
    let scattered = |places: &[isize]| {
        Datatype::indexed(places.iter().map(|&at| (1, 2 * at)), &double()).unwrap()
    };
    let first = scattered(&places[..10_000]);
    assert!(!overlaps([(1, 0, &first), (1, 0, &scattered(&places[10_000..]))]));
    assert!(overlaps([(1, 0, &first), (1, 0, &scattered(&places[9_999..]))]));
}

#[test]
fn too_many_irregular_runs_are_an_error_not_a_hang() {
    let sparse = tangle(Datatype::hindexed([(1, 0), (1, 4)], &Datatype::opaque(1)).unwrap(), 40);
    let layout = Layout::cut([(1, 0, &sparse), (1, 1, &sparse)]).unwrap();
    assert_eq!(layout.overlaps(), Err(DatatypeError::TooIrregular));
}
