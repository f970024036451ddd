//! Ranks that differ in what they must share get an error. Those that differ lawfully do not.

use rondel::Collective::*;
use rondel::ErrorKind::Disagreement;
use rondel::{Comm, Datatype, Layout, Result, Settings, Sum};

use crate::common::*;

/// Checks that every rank hears, exactly once, that ranks disagree on `what`.
#[track_caller]
fn assert_found(
    settings: Settings,
    what: &str,
    call: impl Fn(&Comm) -> Result<()> + Sync + Send + 'static,
) {
    let context = settings.to_string();
    let errors = job_with(settings, 4, move |comm| Ok(errors_from_here_on(call(&comm), comm)));
    let text = format!("ranks disagree on the {what}");
    let is_right = |it: &rondel::Error| it.kind() == Disagreement && it.to_string().contains(&text);
    assert!(
        errors.iter().all(|own| own.len() == 1 && is_right(&own[0])),
        "{errors:?} with\n{context}"
    );
}

/// Sizes that two ends of a message may give it: with one empty, within a piece, and past many.
const UNEQUAL: [(usize, usize); 5] = [(0, 1), (1, 0), (3, 2), (4096, 4097), (150_001, 150_000)];

#[test]
fn a_block_of_another_size_than_its_receiver_expects_is_an_error() {
    for (sent, expected) in UNEQUAL {
        let cut = move |counts: [usize; 4]| {
            Layout::counts(&counts).over(vec![0_u32; counts.iter().sum()])
        };
        let odd_one = move |comm: &Comm| vec![0; if comm.rank() == 3 { sent } else { 1 }];
        for (settings, _) in each_algorithm(Gatherv) {
            assert_found(settings, "size", move |comm| {
                comm.gatherv((odd_one(comm), &mut cut([1, 1, 1, expected])), 0)
            });
        }
        for (settings, _) in each_algorithm(Scatterv) {
            assert_found(settings, "size", move |comm| {
                comm.scatterv((cut([1, 1, 1, expected]), &mut odd_one(comm)), 0)
            });
        }
        for (settings, _) in each_algorithm(Alltoallv) {
            assert_found(settings, "size", move |comm| {
                let input = cut([if comm.rank() == 3 { sent } else { 1 }, 1, 1, 1]);
                let mut output = cut([1, 1, 1, if comm.rank() == 0 { expected } else { 1 }]);
                comm.alltoallv((input, &mut output))
            });
        }
        assert_found(Settings::default(), "size", move |comm| {
            let ring = comm.cartesian(&[4], &[true])?;
            ring.neighbor_allgather((vec![0_u32; sent], &mut vec![0; 2 * expected]))
        });
    }
}

#[test]
fn shared_counts_that_differ_are_an_error_even_if_their_sum_does_not() {
    for others in [[2, 2, 2, 2], [3, 1, 2, 2]] {
        let cut = move |comm: &Comm| {
            Layout::counts(&if comm.rank() == 2 { [1, 3, 2, 2] } else { others })
                .over(vec![0_u32; 8])
        };
        for (settings, _) in each_algorithm(Allgatherv) {
            assert_found(settings, "counts", move |comm| comm.allgatherv(&mut cut(comm)));
        }
        for (settings, _) in each_algorithm(ReduceScatter) {
            assert_found(settings, "counts", move |comm| comm.reduce_scatter(&mut cut(comm), Sum));
        }
    }
}

/// Four values of `T` in a buffer of bytes.
fn four<T: rondel::Element>() -> Layout<u8> {
    Layout::repeated(&Datatype::of::<T>(), 4)
}

#[test]
fn different_element_types_of_one_size_are_an_error() {
    let mine = |comm: &Comm| if comm.rank() == 1 { four::<f32>() } else { four::<i32>() };
    let typed = move |comm: &Comm| mine(comm).over([0; 16]);
    let what = "element type";
    assert_found(Settings::default(), what, move |comm| comm.bcast(&mut typed(comm), 1));
    assert_found(Settings::default(), what, move |comm| comm.alltoall(&mut typed(comm)));
    assert_found(Settings::default(), what, move |comm| comm.alltoallv(&mut typed(comm)));
    assert_found(Settings::default(), what, move |comm| comm.allgatherv(&mut typed(comm)));
}

#[test]
fn bytes_go_with_any_type() {
    job(4, |comm| {
        let layouts = [Layout::counts(&[4; 4]), four::<f32>(), four::<[u8; 4]>(), four::<f32>()];
        let layout = &layouts[comm.rank()];
        let expected: Vec<u8> = (0..16).map(|byte| byte / 4).collect();
        let mine = || layout.over(vec![comm.rank() as u8; 16]);
        assert_eq!(*comm.iallgatherv(mine())?.wait()?, expected);
        assert_eq!(*comm.ialltoallv(mine())?.wait()?, expected);
        assert_eq!(*comm.ialltoall(mine())?.wait()?, expected);
        assert_eq!(*comm.ibcast(mine(), 3)?.wait()?, [3; 16]);
        Ok(())
    });
}

#[test]
fn types_may_differ_where_the_count_is_zero() {
    job(3, |comm| {
        let counts = Layout::counts(&[1, 0, 1]);
        if comm.rank() == 1 {
            comm.bcast(&mut [0_f64; 0], 0)?;
            comm.gatherv(&mut [0_f64; 0], 0)?;
            let nothing = Layout::repeated(&Datatype::of::<f64>(), 0);
            let all = comm.iallgatherv((nothing.over([]), counts.over([0; 2])))?.wait()?.1;
            assert_eq!(*all, [5, 7]);
        } else {
            let (mine, mut all) = ([5 + comm.rank() as i32], [0; 2]);
            comm.bcast(&mut all[..0], 0)?;
            comm.gatherv((mine, counts.over(&mut all)), 0)?;
            assert_eq!(all, if comm.rank() == 0 { [5, 7] } else { [0; 2] });
            assert_eq!(*comm.iallgatherv((mine, counts.over(all)))?.wait()?.1, [5, 7]);
        }
        Ok(())
    });
}

#[test]
fn each_pair_of_ranks_in_an_alltoallw_may_exchange_a_type_of_its_own() {
    job(3, |comm| {
        let (types, rank) = ([Datatype::of::<i32>(), Datatype::of::<f32>()], comm.rank());
        // Rank 0 sends only integers and gets mostly floats; rank 1 sends and gets both.
        let of_edge = |from: usize, to: usize| &types[usize::from(from > to)];
        let input = Layout::blocks((0..3).map(|to| (1, 4 * to as isize, of_edge(rank, to))));
        let output = Layout::blocks((0..3).map(|from| (1, 4 * from as isize, of_edge(from, rank))));
        let mut received = [0_u32; 3];
        comm.alltoallw((input.over([rank as u32; 3]), output.over(&mut received)))?;
        assert_eq!(received, [0, 1, 2]);
        Ok(())
    });
}
