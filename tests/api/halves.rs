//! Sums of `f16` and `bf16` on one node.

use half::{bf16, f16};
use rondel::{Comm, Result, Settings, Sum};

use crate::harness::job_with;

/// Small whole numbers, so that an `f32` holds every sum, in any order, and a half does not.
fn value(rank: usize, index: usize, largest: usize) -> f32 {
    ((rank * 7919 + index * 104_729) % largest) as f32
}

/// Ranks differ in whether they are in place.
macro_rules! result {
    ($comm:ident.$call:ident($input:ident $(, $root:expr)?)) => {{
        let mut output = $input.clone();
        match $comm.rank() % 2 {
            0 => $comm.$call(&mut output, Sum $(, $root)?)?,
            _ => $comm.$call((&$input, &mut output), Sum $(, $root)?)?,
        }
        output
    }};
}

macro_rules! rounds_once {
    ($name:ident, $half:ty, $largest:literal) => {
        fn $name(comm: Comm) -> Result<()> {
            let (rank, ranks) = (comm.rank(), comm.ranks());
            for count in [1, 33, 3001, 70_001] {
                let input = Vec::from_iter(
                    (0..count).map(|it| <$half>::from_f32(value(rank, it, $largest))),
                );
                let sums = |ranks: usize| {
                    let sum = |index| (0..ranks).map(|rank| value(rank, index, $largest)).sum();
                    Vec::from_iter((0..count).map(sum).map(<$half>::from_f32))
                };
                assert!(result!(comm.allreduce(input)) == sums(ranks), "allreduce of {count}");
                assert!(result!(comm.scan(input)) == sums(rank + 1), "scan of {count}");
                assert!(
                    result!(comm.exscan(input)) == sums(rank) || rank == 0,
                    "exscan of {count}"
                );
                assert!(
                    result!(comm.reduce(input, 1)) == sums(ranks) || rank != 1,
                    "reduce of {count}"
                );
                let mut block = vec![<$half>::ZERO; count / ranks];
                comm.reduce_scatter_block((&input[..ranks * block.len()], &mut block), Sum)?;
                assert!(
                    block == sums(ranks)[rank * block.len()..][..block.len()],
                    "blocks of {count}"
                );
            }
            Ok(())
        }
    };
}

rounds_once!(sums_of_bf16, bf16, 256);
rounds_once!(sums_of_f16, f16, 2048);

#[test]
fn sums_of_halves_are_added_in_f32_and_rounded_once() {
    for ranks in [3, 4, 7, 20] {
        job_with(Settings::default(), ranks, sums_of_bf16);
        job_with(Settings::default(), ranks, sums_of_f16);
    }
}

#[test]
fn reproducible_sums_of_halves_round_at_each_step_of_their_one_tree() {
    job_with(Settings::default().reproducible(true), 4, |comm| {
        for count in [40, 100_000] {
            let of = |rank, index| bf16::from_f32(value(rank, index, 256));
            let mut sums = Vec::from_iter((0..count).map(|index| of(comm.rank(), index)));
            comm.allreduce(&mut sums, Sum)?;
            let tree = |index| (of(0, index) + of(1, index)) + (of(2, index) + of(3, index));
            assert!(sums.into_iter().eq((0..count).map(tree)));
        }
        Ok(())
    });
}
