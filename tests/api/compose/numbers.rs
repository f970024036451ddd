//! Means, and sums that travel as `bf16`.

use rondel::{Comm, Float, Mean, Result, bf16, f16};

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
