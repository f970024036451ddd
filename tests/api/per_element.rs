//! Users' operators on the elements of derived datatypes.

use rondel::{Collective, Commutative, Datatype, ErrorKind, Layout, Operator, PerElement};

use crate::harness::*;

/// Three values, at 1, 4 and 7. Its 24 bytes divide no piece.
fn strided() -> Datatype {
    Datatype::of::<u64>().indexed([(1, 1), (1, 4), (1, 7)]).unwrap()
}

/// Multiplies matrices `[[a, b], [0, c]]`, which does not commute.
fn multiply([a, b, c]: [u64; 3], [d, e, f]: [u64; 3]) -> [u64; 3] {
    [a.wrapping_mul(d), a.wrapping_mul(e).wrapping_add(b.wrapping_mul(f)), c.wrapping_mul(f)]
}

fn matrices(rank: usize, count: usize) -> Vec<[u64; 3]> {
    input(rank, count).into_iter().map(|it| [it | 1, it * it, (3 * it) | 1]).collect()
}

/// Lays matrices out as [`strided`] says, with a marker in the gaps.
fn spread(matrices: &[[u64; 3]]) -> Vec<u64> {
    const GAP: u64 = 0xa5a5;
    matrices.iter().flat_map(|&[a, b, c]| [GAP, a, GAP, GAP, b, GAP, GAP, c]).collect()
}

/// [`multiply`] on [`strided`] elements. It scribbles in the gaps.
fn multiply_strided() -> impl Operator<u64> {
    let closure = |left: &[u64], right: &mut [u64]| {
        assert_eq!((left.len(), right.len()), (8, 8));
        let product = multiply([left[1], left[4], left[7]], [right[1], right[4], right[7]]);
        right.fill(0xbad);
        [right[1], right[4], right[7]] = product;
    };
    PerElement::new(&strided(), closure).unwrap()
}

#[test]
fn an_operator_sees_whole_elements_in_its_own_layout_and_in_rank_order() {
    for collective in REDUCTIONS {
        for (settings, _) in each_algorithm(collective).filter(|&(_, commutes)| !commutes) {
            job_with(settings, 3, move |comm| {
                for count in [0, 1, 5003] {
                    let input = |rank| matrices(rank, count);
                    let expected = reduced(contributors(collective, &comm), input, multiply);
                    let expected = expected.unwrap_or_else(|| input(0));

                    let mut packed = input(comm.rank()).into_flattened();
                    reduce(&comm, collective, &mut packed, multiply_strided())?;
                    assert!(packed == expected.as_flattened(), "{count} packed");

                    let mut spaced = spread(&input(comm.rank()));
                    let layout = Layout::repeated(&strided().resized(0, 64)?, count);
                    reduce(&comm, collective, layout.over(&mut spaced), multiply_strided())?;
                    assert!(spaced == spread(&expected), "{count} strided");
                }
                Ok(())
            });
        }
    }
}

#[test]
fn an_operator_that_commutes_runs_on_any_algorithm() {
    for (settings, _) in each_algorithm(Collective::Allreduce) {
        job_with(settings, 3, |comm| {
            let row = Datatype::of::<u64>().contiguous(3)?;
            let least = PerElement::new(&row, |left: &[u64], right: &mut [u64]| {
                if left < right {
                    right.copy_from_slice(left);
                }
            })?;
            let input = |rank: usize| -> Vec<_> {
                (0..5003)
                    .map(|i| [(i + rank) % 2, i * rank % 3, rank].map(|it| it as u64))
                    .collect()
            };
            let request =
                comm.iallreduce(input(comm.rank()).into_flattened(), Commutative(least))?;
            assert!(request.wait()? == reduced(3, input, Ord::min).unwrap().into_flattened());
            Ok(())
        });
    }
}

#[test]
fn slices_start_at_the_origin_even_if_the_data_is_dense_and_far_from_it() {
    job(2, |comm| {
        let far = Datatype::of::<u64>().indexed([(2, 100_000)])?;
        let add = PerElement::new(&far, |left: &[u64], right: &mut [u64]| {
            assert_eq!(right.len(), 100_002);
            right.iter_mut().zip(left).for_each(|(sum, it)| *sum = sum.wrapping_add(*it));
        })?;
        let mut values = input(comm.rank(), 6);
        comm.allreduce(&mut values, add)?;
        assert_eq!(values, sums(2, 6));
        Ok(())
    });
}

#[test]
fn a_datatype_that_no_slice_can_show_is_refused() {
    let refuses = |datatype: rondel::Result<Datatype>, text| {
        let made = PerElement::new(&datatype.unwrap(), |_: &[u64], _: &mut [u64]| {});
        assert_fails(made, ErrorKind::Argument, text);
    };
    let value = Datatype::of::<u64>();
    refuses(value.contiguous(0), "the datatype has size 0");
    refuses(value.vector(2, 1, -3), "reaches 24 bytes below its origin");
    refuses(Datatype::of::<u8>().contiguous(8), "aligned to 8 bytes, but the datatype only to 1");
    let empty = PerElement::new(&value, |_: &[()], _: &mut [()]| {});
    assert_fails(empty, ErrorKind::Argument, "that type has size 0");
}

#[test]
fn a_buffer_that_ends_within_an_element_is_refused() {
    job(2, |comm| {
        let result = comm.allreduce(&mut [1; 4], multiply_strided());
        assert_fails(result, ErrorKind::Argument, "has 32 bytes");
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn a_buffer_of_other_elements_than_the_operators_must_hold_whole_ones_of_both() {
    job(2, |comm| {
        let triple = Datatype::of::<u32>().contiguous(3)?;
        let keep_right = || PerElement::new(&triple, |_: &[[u32; 4]], _: &mut [[u32; 4]]| ());
        let result = comm.allreduce(&mut [[1; 4]; 4], keep_right()?);
        assert_fails(result, ErrorKind::Argument, "64 bytes, which are not whole elements of 12");
        comm.allreduce(&mut [[1; 4]; 3], keep_right()?)
    });
}
