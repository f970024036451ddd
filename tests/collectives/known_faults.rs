//! Inputs on which other libraries went wrong. `ompi#N` and `mpich#N` are their public reports.

use rondel::Collective::{self, *};
use rondel::{Comm, Datatype, Layout, Result, Sum};

use crate::cluster::{job, job_with};
use crate::common::*;

/// An algorithm that needs an even number of ranks gets one more, if need be.
fn on_each_algorithm(collective: Collective, ranks: usize, rank: fn(Comm) -> Result<()>) {
    let choices = rondel_algorithms::Choice::all();
    let choices = choices.filter(|choice| choice.collective() == collective);
    for (choice, (settings, _)) in choices.zip(each_algorithm(collective)) {
        job_with(settings, if choice.serves(ranks) { ranks } else { ranks + 1 }, rank);
    }
}

/// ompi#9385
#[test]
fn an_in_place_reduce_is_right_below_and_far_above_the_number_of_ranks() {
    on_each_algorithm(Reduce, 4, |comm| {
        for (root, count) in [(0, 2), (3, 2), (0, 100_003), (2, 100_003)] {
            let mine = (0..count).map(|i| comm.rank() as i32 + i);
            let mut x: Vec<i32> = mine.clone().collect();
            comm.reduce(&mut x, Sum, root)?;
            let sums = (0..count).map(|i| 6 + 4 * i);
            assert!(if comm.rank() == root { sums.eq(x) } else { mine.eq(x) });
        }
        Ok(())
    });
}

/// mpich#5407, ompi#4135
#[test]
fn a_rank_needs_no_buffer_that_it_does_not_use() {
    job(3, |comm| {
        let (mine, is_root) = ([comm.rank() as i32 + 1], comm.rank() == 1);
        let at_root = |values: &[i32]| if is_root { values.to_vec() } else { vec![] };
        assert_eq!(comm.ireduce((mine, at_root(&[0])), Sum, 1)?.wait()?.1, at_root(&[6]));
        assert_eq!(comm.igather((mine, at_root(&[0; 3])), 1)?.wait()?.1, at_root(&[1, 2, 3]));
        assert_eq!(comm.iscatter((at_root(&[1, 2, 3]), [0]), 1)?.wait()?.1, mine);
        assert_eq!(comm.igather((Vec::new(), at_root(&[])), 1)?.wait()?.1, [0; 0]);
        Ok(())
    });
}

/// ompi#2256
#[test]
fn one_strided_vector_may_be_broadcast_into_plain_integers() {
    on_each_algorithm(Bcast, 5, |comm| {
        if comm.rank() == 0 {
            let every_other = Layout::repeated(&Datatype::of::<i32>().vector(100_000, 1, 2)?, 1);
            let mut a: Vec<i32> = (0..200_000).collect();
            comm.bcast(every_other.over(&mut a), 0)?;
            assert!(a.into_iter().eq(0..200_000));
        } else {
            let mut b = vec![-1; 100_000];
            comm.bcast(&mut b, 0)?;
            assert!(b.into_iter().eq((0..200_000).step_by(2)));
        }
        Ok(())
    });
}

/// mpich#6893
#[test]
fn three_ranks_reduce_513_values() {
    on_each_algorithm(Reduce, 3, |comm| {
        let mut values = vec![12_i32; 513];
        comm.reduce(&mut values, Sum, 0)?;
        assert_eq!(values, [if comm.rank() == 0 { 36 } else { 12 }; 513]);
        Ok(())
    });
}

/// ompi commit 77eaa5c8b8
#[test]
fn a_rank_that_moves_nothing_in_an_in_place_alltoallv_still_counts_the_call() {
    on_each_algorithm(Alltoallv, 3, |comm| {
        let rank = comm.rank();
        let mut values = [10 * rank, 10 * rank + 1];
        let counts = if rank == 2 { [0, 0, 0] } else { [1, 1, 0] };
        comm.alltoallv(Layout::counts(&counts).over(&mut values))?;
        assert_eq!(values, [[0, 10], [1, 11], [20, 21]][rank]);
        assert_usable(&comm);
        Ok(())
    });
}

/// mpich#5119
#[test]
fn a_reduce_scatter_on_one_rank_copies_its_input() {
    on_each_algorithm(ReduceScatter, 1, |comm| {
        let mut output = [0; 2];
        comm.reduce_scatter((Layout::counts(&[2]).over([7, 8]), &mut output), Sum)?;
        assert_eq!(output, [7, 8]);
        Ok(())
    });
}

/// ompi#1754
#[test]
fn operands_stay_in_rank_order_whatever_the_root() {
    for (settings, _) in each_algorithm(Reduce).filter(|(_, must_commute)| !must_commute) {
        job_with(settings, 6, |comm| {
            let append = |a: u32, b: u32| a * 10_u32.pow(b.ilog10() + 1) + b;
            for root in 0..6 {
                let mut digits = [comm.rank() as u32 + 1; 9];
                comm.reduce(&mut digits, append, root)?;
                assert!(comm.rank() != root || digits == [123_456; 9], "{digits:?}");
            }
            Ok(())
        });
    }
}

/// ompi#12037
#[test]
fn a_neighbourhood_completes_where_some_ranks_have_no_edges() {
    job(4, |comm| {
        let (sources, destinations): (&[usize], &[usize]) = match comm.rank() {
            0 => (&[], &[2]),
            2 => (&[0], &[]),
            _ => (&[], &[]),
        };
        let graph = comm.graph(sources, destinations)?;
        let (room, expected) = (vec![0; sources.len()], vec![7; sources.len()]);
        assert_eq!(graph.ineighbor_allgather(([7], room.clone()))?.wait()?.1, expected);
        let sent = vec![7; destinations.len()];
        assert_eq!(graph.ineighbor_alltoall((sent, room))?.wait()?.1, expected);
        assert_usable(&graph);
        Ok(())
    });
}

/// ompi#14430
#[test]
fn blocks_cross_over_where_both_neighbours_are_one_rank() {
    job(2, |comm| {
        let grid = comm.cartesian(&[2, 1], &[true, true])?;
        let (own, other) = (10 * comm.rank(), 10 * (1 - comm.rank()));
        let (sent, mut received) = ([own, own + 1, own + 2, own + 3], [0; 4]);
        grid.neighbor_alltoall((&sent, &mut received))?;
        assert_eq!(received, [other + 1, other, own + 3, own + 2]);
        Ok(())
    });
}

/// ompi#2427
#[test]
fn four_threads_with_a_communicator_each_make_ten_thousand_calls_each() {
    job(2, |comm| {
        let comms = [(); 4].map(|()| comm.dup().unwrap());
        std::thread::scope(|threads| {
            for (thread, comm) in comms.into_iter().enumerate() {
                threads.spawn(move || {
                    for value in (thread..).step_by(4).take(10_000) {
                        let request = comm.iallreduce([value], Sum).unwrap();
                        assert_eq!(request.wait().unwrap(), [2 * value]);
                    }
                });
            }
        });
        Ok(())
    });
}
