//! Means, sums that travel as `bf16`, and elements that are not plain numbers.

use rondel::{Comm, Float, Indexed, LogicalOr, MaxLoc, Mean, Result, bf16, f16};

use crate::harness::*;

fn check_means<T: Float + PartialEq + std::fmt::Debug>(
    comm: &Comm,
    of: fn(f32) -> T,
) -> Result<()> {
    let count = 5000 * comm.ranks();
    // Their sums overflow an `f16`.
    let own = Vec::from_iter((0..count).map(|i| of(((i + comm.rank()) % 60 * 1024) as f32)));
    let mut c = comm.compose("means");
    let mut expected = Vec::new();
    macro_rules! both {
        ($($call:ident($($argument:expr),*) keeps $kept:expr;)*) => {$(
            let (input, in_place, apart) = (c.buffer(own.clone()), c.buffer(own.clone()), c.buffer(own[..$kept].to_vec()));
            c.$call(in_place, Mean $(, $argument)*);
            c.$call((input, apart), Mean $(, $argument)*);
            let mut result = own[..$kept].to_vec();
            comm.$call((&own, &mut result), Mean $(, $argument)*)?;
            expected.extend([(input, own.clone()), (in_place.slice(..$kept), result.clone()), (apart, result)]);
        )*};
    }
    both! {
        allreduce() keeps count;
        reduce(comm.ranks() - 1) keeps count;
        scan() keeps count;
        exscan() keeps count;
        reduce_scatter_block() keeps 5000;
    }
    let mut request = c.finish()?;
    request.start()?;
    let buffers = request.wait()?;
    expected.iter().for_each(|(span, values)| assert!(buffers[*span] == **values, "{span:?}"));
    Ok(())
}

#[test]
fn a_mean_in_a_composition_is_that_of_the_plain_call() {
    for ranks in [1, 3] {
        job(ranks, |comm| {
            check_means(&comm, f16::from_f32)?;
            check_means(&comm, |it| [f16::from_f32(it); 3])?;
            check_means(&comm, bf16::from_f32)?;
            check_means(&comm, f64::from)
        });
    }
}

fn terms(rank: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(rank as u64);
    let mut term = |i: usize| (random.f32() - [0.5, 0.0][i % 2]) * 2f32.powi(i as i32 % 200 - 100);
    (0..40_000).map(&mut term).collect()
}

#[test]
fn a_sum_as_bf16_has_the_same_bits_on_all_ranks_and_keeps_to_its_bound() {
    for (ranks, algorithm) in
        [(1, ""), (2, ""), (5, ""), (5, "allreduce=ring"), (6, "allreduce=rabenseifner")]
    {
        let results = job(ranks, move |comm| {
            let mut c = comm.using(algorithm)?.compose("narrow");
            let values = c.buffer(terms(comm.rank()));
            c.allreduce_as_bf16(values);
            let mut request = c.finish()?;
            request.start()?;
            Ok(Vec::from_iter(request.wait()?[values].iter().map(|it| it.to_bits())))
        });
        assert!(results.iter().all(|it| *it == results[0]));
        let (all, bound) =
            (Vec::from_iter((0..ranks).map(terms)), (1.0 + 2f64.powi(-8)).powi(ranks as i32) - 1.0);
        for (i, &bits) in results[0].iter().enumerate() {
            let column = all.iter().map(|terms| f64::from(terms[i]));
            let error = (f64::from(f32::from_bits(bits)) - column.clone().sum::<f64>()).abs();
            assert!(
                bits & 0xffff == 0 && error <= bound * column.map(f64::abs).sum::<f64>(),
                "{i}"
            );
        }
    }
}

#[test]
fn one_rank_alone_rounds_to_the_nearest_bf16_and_keeps_a_nan_a_nan() {
    job(1, |comm| {
        let tails = [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff];
        let all =
            (0..=0xffff_u32).flat_map(|head| tails.map(|tail| f32::from_bits(head << 16 | tail)));
        let (mut c, inputs) = (comm.compose("rounding"), Vec::from_iter(all.skip(1)));
        let values = c.buffer(inputs.clone());
        c.allreduce_as_bf16(values);
        let mut request = c.finish()?;
        request.start()?;
        for (input, result) in inputs.into_iter().zip(&request.wait()?[values]) {
            let is_nearest = result.to_bits() == bf16::from_f32(input).to_f32().to_bits();
            assert!(is_nearest || (input.is_nan() && result.is_nan()), "{:x}", input.to_bits());
        }
        Ok(())
    });
}

#[test]
fn elements_with_padding_and_bools_pass_through_algorithms_that_cut_them_anywhere() {
    job(5, |comm| {
        let mut c = comm.using("bcast=scatter_allgather")?.compose("odd elements");
        let of = |rank, i: i32| Indexed { value: (i * rank % 7) as i16, index: rank };
        let own = c.buffer(Vec::from_iter((0..10_007).map(|i| of(comm.rank() as i32, i))));
        let (best, are_last) = (c.buffer(vec![of(0, 0); 10_007]), c.buffer(vec![false; 10_007]));
        c.reduce((own, best), MaxLoc, 3);
        c.bcast(best, 3);
        let rank = comm.rank() as i32;
        c.map("won", (best.read(), are_last.write()), move |(best, won)| {
            won.iter_mut().zip(best).for_each(|(won, best)| *won = best.index == rank && rank == 4)
        });
        c.allreduce(are_last, LogicalOr);
        let mut request = c.finish()?;
        request.start()?;
        let buffers = request.wait()?;
        for i in 0..10_007 {
            let expected = (0..5).rev().map(|rank| of(rank, i)).max_by_key(|it| it.value).unwrap();
            assert_eq!(buffers[best][i as usize], expected);
            assert_eq!(buffers[are_last][i as usize], expected.index == 4);
        }
        Ok(())
    });
}
