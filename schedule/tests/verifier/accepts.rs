//! Right schedules pass.

use rondel_schedule::{Collective, Operands, Staged, compile_staged, verify, verify_compiled};

use crate::samples::{binomial_bcast, dissemination, ring_allreduce, samples};
use crate::{apart, compile_all};

#[test]
fn every_collective_passes_for_each_root_and_mix_of_placements() {
    for &collective in Collective::ALL {
        for ranks in 1..=6 {
            let roots = if collective.has_root() { 0..ranks } else { 0..1 };
            for sample in roots.flat_map(|root| samples(collective, ranks, root)) {
                for in_place in [0b000000, 0b111111, 0b010101, 0b101010] {
                    let plans = compile_all(&sample.schedules, |rank| in_place >> rank & 1 == 1);
                    if let Err(error) = verify_compiled(&sample.schedules, &plans, sample.operands)
                    {
                        panic!("{collective} on {ranks} ranks, in place {in_place:06b}: {error}");
                    }
                }
            }
        }
    }
}

#[test]
fn every_collective_passes_when_its_buffers_are_staged() {
    for sample in Collective::ALL.iter().flat_map(|&collective| samples(collective, 3, 1)) {
        let mut plans = compile_all(&sample.schedules, |rank| rank == 1);
        for (plan, schedule) in plans.iter_mut().zip(&sample.schedules) {
            *plan = compile_staged(schedule, plan.placement, Staged::new(true, true)).unwrap();
        }
        assert_eq!(verify_compiled(&sample.schedules, &plans, sample.operands), Ok(()));
    }
}

#[test]
fn more_ranks_than_a_word_has_bits_pass() {
    verify(&apart(Collective::Allreduce, 70, ring_allreduce), Operands::AnyOrder).unwrap();
    verify(&apart(Collective::Barrier, 130, dissemination), Operands::InRankOrder).unwrap();
    verify(&apart(Collective::Bcast, 1000, binomial_bcast), Operands::InRankOrder).unwrap();
}

#[test]
fn a_strided_region_meets_the_list_of_the_same_blocks() {
    let plans = apart(Collective::Bcast, 2, |s| {
        s.cut(7);
        if s.rank() == 0 {
            s.send(1, s.output().strided(4, 2, 3, 5).range(1..5));
            s.send(1, s.output().strided(2, 1, 2, 3));
        } else {
            for blocks in [&[5, 0, 1, 3][..], &[2, 4, 6]] {
                let listed = s.pick(s.output(), blocks.iter().copied());
                s.recv(0, listed);
            }
        }
    });
    verify(&plans, Operands::InRankOrder).unwrap();
}

#[test]
fn a_senseless_reduce_is_harmless_while_no_result_uses_it() {
    let plans = apart(Collective::Scan, 1, |s| {
        let twice = s.scratch_like(s.input());
        s.reduce(twice, s.input(), s.input());
        s.copy(s.output(), s.input());
    });
    verify(&plans, Operands::InRankOrder).unwrap();
}
