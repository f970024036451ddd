//! The constructors of datatypes, and what they refuse.

use fastrand::Rng;
use rondel_schedule::{Basic, Datatype, DatatypeError, Layout, Order};

use crate::{double, model, offsets, single_basic, tangle};

#[test]
fn random_types_match_their_type_maps() {
    for seed in 0..10_000 {
        let make = || model::random(&mut Rng::with_seed(seed), seed as usize % 5);
        let (datatype, map) = make();
        assert_eq!(offsets(&datatype), map.offsets(), "seed {seed}");
        assert_eq!(datatype.size(), map.bytes.len(), "seed {seed}");
        assert_eq!(datatype.lower_bound(), map.lower_bound(), "seed {seed}");
        assert_eq!(datatype.extent(), map.extent(), "seed {seed}");
        assert_eq!(datatype.true_bounds(), map.true_bounds(), "seed {seed}");
        assert_eq!(datatype.single_basic(), single_basic(&map), "seed {seed}");
        assert_eq!(datatype, make().0, "seed {seed}");
    }
}

#[test]
fn equal_types_have_equal_type_maps() {
    let mut rng = Rng::with_seed(1);
    let types: Vec<_> = (0..1000).map(|_| model::random(&mut rng, 1)).collect();
    for (a, map_a) in &types {
        for (_, map_b) in types.iter().filter(|(b, _)| a == b) {
            assert_eq!((map_a.offsets(), map_a.extent()), (map_b.offsets(), map_b.extent()));
        }
    }
}

#[test]
fn different_spellings_compile_to_one_form() {
    let of = &double();
    let row = Datatype::contiguous(6, of).unwrap();
    assert!(row.is_dense());
    assert_eq!(Datatype::vector(3, 2, 2, of).unwrap(), row);
    assert_eq!(Datatype::indexed([(1, 0), (0, 9), (5, 1)], of).unwrap(), row);

    let vector = Datatype::vector(6, 2, 5, of).unwrap();
    let half = Datatype::vector(3, 2, 5, of).unwrap();
    assert_eq!(Datatype::indexed((0..6).map(|i| (2, 5 * i)), of).unwrap(), vector);
    assert_eq!(Datatype::hvector(2, 1, 15 * 8, &half).unwrap(), vector);
    assert_ne!(Datatype::vector(6, 2, 5, &Datatype::basic(Basic::I64)).unwrap(), vector);
}

#[test]
fn counts_cost_nothing() {
    let plane = Datatype::vector(1 << 25, 3, 4, &double()).unwrap();
    let volume = Datatype::vector(1 << 25, 1, -2, &plane).unwrap();
    assert_eq!(volume.size(), 24 << 50);
}

#[test]
fn a_type_with_exponentially_many_paths_is_handled_at_once() {
    let [a, b] = [(); 2].map(|()| tangle(double(), 50));
    assert!(a == b && a != tangle(Datatype::basic(Basic::IndexedI16), 50));
    assert!(format!("{a:?}").len() < 200);
    assert_eq!(Layout::repeated(&a, 3, 0).unwrap().overlaps(), Ok(false));
}

#[test]
fn nesting_past_the_limit_is_refused() {
    let grow = |inner: &Datatype| {
        Datatype::structure([(1, 0, inner), (1, inner.extent() + 24, &double())])
    };
    let deepest = (0..Datatype::MAX_NESTING).fold(double(), |inner, _| grow(&inner).unwrap());
    assert_eq!(grow(&deepest), Err(DatatypeError::TooDeep));
    assert_eq!(Datatype::contiguous(1, &deepest), Err(DatatypeError::TooDeep));
    let interleaved = Layout::cut([(1, 0, &deepest), (1, 16, &deepest)]).unwrap();
    assert_eq!(interleaved.overlaps(), Ok(false));
}

#[test]
fn a_chain_that_is_flattened_as_it_grows_has_no_limit() {
    let at = |field: isize| 16 * field + 8 * (field % 3 / 2);
    let grow = |inner: Datatype, field| {
        Datatype::structure([(1, 0, &inner), (1, at(field), &double())])?.flattened()
    };
    let grown = (1..=2017).try_fold(double(), grow).unwrap();
    let at_once = Datatype::hindexed((0..=2017).map(|field| (1, at(field))), &double()).unwrap();
    let wrap = |inner: Datatype, _| Datatype::contiguous(1, &inner)?.flattened();
    let wrapped = (0..300).try_fold(grown, wrap).unwrap();
    assert_eq!((offsets(&wrapped), wrapped.extent()), (offsets(&at_once), at_once.extent()));
}

#[test]
fn overflow_is_refused() {
    let of = &double();
    let stacked = Datatype::resized(0, 0, of).unwrap();
    for result in [
        Datatype::contiguous(usize::MAX / 8, of),
        Datatype::contiguous(usize::MAX, &stacked),
        Datatype::vector(2, 1, isize::MAX / 4, of),
        Datatype::hvector(2, 1, isize::MIN, of),
        Datatype::indexed([(1, isize::MAX / 2)], of),
        Datatype::hindexed([(1, isize::MAX - 7)], of),
        Datatype::hindexed([(1, isize::MIN / 2), (2, isize::MAX / 2)], &stacked),
        Datatype::subarray(&[1 << 31, 1 << 31], &[1, 1], &[0, 0], Order::C, of),
        Datatype::resized(1, isize::MAX, of),
    ] {
        assert_eq!(result, Err(DatatypeError::Overflow));
    }
}

#[test]
fn extreme_arguments_never_panic() {
    const COUNTS: [usize; 7] = [0, 1, 2, 3, 1 << 31, isize::MAX as usize, usize::MAX];
    const PLACES: [isize; 9] =
        [0, 1, -1, 8, 1 << 61, -1 << 62, isize::MAX - 8, isize::MAX, isize::MIN];
    let mut rng = Rng::with_seed(2);
    let mut types = vec![Datatype::opaque(1), double()];
    for _ in 0..100_000 {
        let [m, n] = [(); 2].map(|()| COUNTS[rng.usize(..COUNTS.len())]);
        let [x, y] = [(); 2].map(|()| PLACES[rng.usize(..PLACES.len())]);
        let [a, b] = [(); 2].map(|()| &types[rng.usize(..types.len())]);
        if let Ok(layout) = Layout::cut([(m, x, a), (n, y, b)])
            && layout.bytes() < 1000
        {
            layout.overlaps().unwrap();
        }
        let made = match rng.u8(..4) {
            0 => Datatype::hvector(m, n, x, a),
            1 => Datatype::structure([(m, x, a), (n, y, b)]),
            2 => Datatype::subarray(&[m, n], &[m.min(2), n / 2], &[0, n / 3], Order::C, a),
            _ => Datatype::resized(x, y, a),
        };
        types.extend(made.ok().filter(|made| made.size() > 0 || rng.u8(..32) == 0));
    }
}

#[test]
fn a_subarray_must_fit_its_array() {
    let subarray =
        |subsizes, starts| Datatype::subarray(&[4, 4], subsizes, starts, Order::C, &double());
    assert_eq!(subarray(&[2], &[0, 0]), Err(DatatypeError::Dimensions));
    assert_eq!(subarray(&[2, 2], &[2, 3]), Err(DatatypeError::OutsideArray { dimension: 1 }));
    assert_eq!(
        subarray(&[2, 2], &[usize::MAX, 0]),
        Err(DatatypeError::OutsideArray { dimension: 0 })
    );
}
