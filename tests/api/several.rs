//! Several buffers in one call.

use rondel::{Collective, ErrorKind, Indexed, Layout, Max, MaxLoc, Mean, Several, Sum, f16};

use crate::harness::*;

/// `all` in parts whose sizes differ from rank to rank, some of them empty.
fn split<T: Copy>(all: &[T], rank: usize) -> Vec<Vec<T>> {
    let mut rng = fastrand::Rng::with_seed(rank as u64);
    let mut ends = Vec::from_iter((0..9).map(|_| rng.usize(..=all.len())));
    ends.extend([0, 0, ends[0], all.len()]);
    ends.sort();
    ends.windows(2).map(|it| all[it[0]..it[1]].to_vec()).collect()
}

#[test]
fn ranks_may_split_a_vector_as_they_like_with_any_algorithm() {
    for (settings, _) in each_algorithm(Collective::Allreduce) {
        job_with(settings, 3, |comm| {
            for count in [0, 5, LARGE] {
                let mut parts = split(&input(comm.rank(), count), comm.rank());
                match comm.rank() {
                    0 => parts = vec![comm.iallreduce(parts.concat(), Sum)?.wait()?],
                    _ => comm.allreduce(Several(&mut parts), Sum)?,
                }
                assert!(parts.concat() == sums(3, count));
            }
            Ok(())
        });
    }
}

#[test]
fn several_buffers_work_in_each_form() {
    job_in_each_mode(3, |comm| {
        let rank = comm.rank() as f32;
        let (mut long, mut short) = (vec![rank; 1000], [-rank; 3]);
        comm.bcast(Several([&mut long[..], &mut short[..]]), 2)?;
        comm.scope(|s| s.iallreduce(Several(vec![&mut short[..], &mut long]), Sum).map(drop))?;
        assert_eq!((long, short), (vec![6.0; 1000], [-6.0; 3]));

        // These hold their elements themselves, and so move into the call.
        let moved = comm.iallreduce(Several([[rank; 2], [2.0 * rank; 2]]), Mean)?.wait()?;
        assert_eq!(*moved, [[1.0; 2], [2.0; 2]]);

        let mut mean = comm.allreduce_init(Several(Vec::<Vec<f16>>::new()), Mean)?;
        for parts in 0..3 {
            **mean.buffers_mut()? = vec![vec![f16::from_f32(rank); 70]; parts];
            mean.start()?;
            assert_eq!(**mean.wait()?, vec![vec![f16::ONE; 70]; parts]);
        }
        Ok(())
    });
}

#[test]
fn parts_may_be_numbers_strided_views_or_padded() {
    job(2, |comm| {
        let (rank, index) = (comm.rank(), comm.rank() as i32);
        let (mut steps, mut errors) = (10, rank);
        comm.allreduce(Several([&mut steps, &mut errors]), Sum)?;
        assert_eq!((steps, errors), (20, 1));

        let [mut a, mut b] = [1, 5].map(|it| ndarray::array![[it, it + 1], [it + 2, it + 3]]);
        comm.allreduce(Several([a.column_mut(1), b.row_mut(0)]), Sum)?;
        assert_eq!([a, b], [ndarray::array![[1, 4], [3, 8]], ndarray::array![[10, 12], [7, 8]]]);

        let mut padded = split(&[Indexed { value: rank as f64, index }; 50], rank);
        comm.allreduce(Several(&mut padded), MaxLoc)?;
        assert_eq!(padded.concat(), [Indexed { value: 1.0, index: 1 }; 50]);
        Ok(())
    });
}

#[test]
fn each_part_is_a_block_where_blocks_differ() {
    job(3, |comm| {
        let rank = comm.rank();
        let outgoing = Vec::from_iter((0..3).map(|to| vec![rank; to]));
        let mut incoming = vec![vec![9; rank]; 3];
        comm.alltoallv((Several(&outgoing), Several(&mut incoming)))?;
        assert_eq!(incoming, [0, 1, 2].map(|from| vec![from; rank]));

        let too_few = comm.alltoallv(Several(&mut incoming[..2]));
        assert_fails(too_few, ErrorKind::Argument, "needs 3 blocks");
        Ok(())
    });
}

#[test]
fn a_bad_part_is_named() {
    job(1, |comm| {
        let (layout, mut enough, mut short) = (Layout::counts(&[2]), vec![1, 2], vec![1]);
        let parts = Several([layout.over(&mut enough), layout.over(&mut short)]);
        assert_fails(comm.allreduce(parts, Max), ErrorKind::Argument, "a part 1 that has 4 bytes");
        Ok(())
    });
}
