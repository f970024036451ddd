//! Every algorithm, forced through the settings, against the reference.

use std::fmt::Debug;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use rondel::{Collective, Comm, DumpFormat, Element, Operator, Result, Settings, Sum};

use crate::harness::*;

/// Reduces `inputs(rank)` between guard elements: in place, apart, and with only some in place.
fn check<T: Element + PartialEq + Debug>(
    comm: &Comm,
    collective: Collective,
    inputs: impl Fn(usize) -> Vec<T>,
    (operator, combine): (impl Operator<T> + Copy, fn(T, T) -> T),
    marker: T,
) -> Result<()> {
    let mine = inputs(comm.rank());
    let expected = reduced(contributors(collective, comm), &inputs, combine);
    let guarded = |inner: &[T]| [&[marker; 9], inner, &[marker; 9]].concat();
    let inner = 9..9 + mine.len();
    for is_in_place in [false, true, comm.rank() % 2 == 1] {
        let before = if is_in_place { mine.clone() } else { vec![marker; mine.len()] };
        let (input, mut output) = (mine.clone(), guarded(&before));
        if is_in_place {
            reduce(comm, collective, &mut output[inner.clone()], operator)?;
        } else {
            reduce(comm, collective, (&input, &mut output[inner.clone()]), operator)?;
        }
        let is_right = output == guarded(expected.as_ref().unwrap_or(&before)) && input == mine;
        assert!(is_right, "{} elements, in place: {is_in_place}", mine.len());
    }
    Ok(())
}

#[test]
fn every_algorithm_of_every_reduction_gives_the_reference_result() {
    for collective in REDUCTIONS {
        let default = (Settings::default(), false);
        for (settings, must_commute) in each_algorithm(collective).chain([default]) {
            for ranks in [1, 2, 3, 4, 7] {
                job_with(settings.clone(), ranks, move |comm| {
                    for count in [0, 1, ranks - 1, 1025, if ranks < 7 { LARGE } else { 9001 }] {
                        let sum = (Sum, u64::wrapping_add as fn(_, _) -> _);
                        check(&comm, collective, |rank| input(rank, count), sum, u64::MAX)?;
                        if !must_commute {
                            let maps = |rank| maps(rank, count.div_ceil(2));
                            check(&comm, collective, maps, (compose, compose), [7, 7])?;
                        }
                    }
                    Ok(())
                });
            }
        }
    }
}

#[test]
fn no_rank_leaves_a_barrier_before_all_have_entered() {
    for (settings, _) in each_algorithm(Collective::Barrier) {
        for ranks in [1, 2, 5, 9] {
            let entered = AtomicUsize::new(0);
            job_with(settings.clone(), ranks, move |comm| {
                for barriers in 1..=30 {
                    entered.fetch_add(1, SeqCst);
                    comm.barrier()?;
                    assert!(entered.load(SeqCst) >= barriers * ranks);
                }
                Ok(())
            });
        }
    }
}

#[test]
fn a_dump_shows_the_forced_algorithm_in_each_format() {
    job_with(Settings::default().algorithms("allreduce=ring").unwrap(), 3, |comm| {
        let dump = comm.dump(Collective::Allreduce, 8)?;
        assert_eq!(dump.algorithm(), "ring");
        for (format, word) in [
            (DumpFormat::Text, "send"),
            (DumpFormat::Ron, "ring"),
            (DumpFormat::Dot, "digraph"),
            (DumpFormat::Svg, "<svg"),
        ] {
            assert!(dump.render(format)?.contains(word), "{format:?}");
        }
        Ok(())
    });
}

#[test]
fn ranks_whose_communicators_force_different_algorithms_are_told_so() {
    job(2, |comm| {
        let own =
            comm.dup_with_algorithms(["allreduce=ring", "allreduce=circulant"][comm.rank()])?;
        let error = own.allreduce(&mut [1; 64], rondel::Sum).unwrap_err().to_string();
        assert!(error.contains("disagree on the algorithm"), "{error}");
        assert_usable(&comm);
        Ok(())
    });
}
