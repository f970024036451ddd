//! Whatever is done to a plan, the verifier answers, and blames only what exists.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rondel_schedule::{
    Buffer, Collective, Folded, Placement, Plan, Region, Step, Wait, verify_as_written,
    verify_compiled,
};

use crate::compile_all;
use crate::samples::samples;
use crate::wrong_plans::{Link, wire};

/// One change to one plan. Indices are taken modulo whatever they index.
#[derive(Clone, Copy, Debug)]
struct Damage {
    rank: usize,
    kind: u8,
    index: usize,
    field: u8,
    value: u32,
}

fn damage() -> impl Strategy<Value = Damage> {
    // Small values get past the first checks, and so reach the later ones.
    let value = prop_oneof![8 => 0..5_u32, 1 => Just(u32::MAX), 1 => Just(1 << 31)];
    (0..60_usize, 0..10_u8, 0..1000_usize, any::<u8>(), value)
        .prop_map(|(rank, kind, index, field, value)| Damage { rank, kind, index, field, value })
}

impl Damage {
    fn pick<T>(self, items: &mut [T]) -> Option<&mut T> {
        items.get_mut(self.index.checked_rem(items.len())?)
    }

    fn hit_region(self, region: &mut Region) {
        let (blocks, value) = (&mut region.blocks, self.value);
        match self.field % 11 {
            0 => blocks.len = value,
            1 => blocks.run = value,
            2 => blocks.stride = value,
            3 => blocks.skip = value,
            4 => blocks.wrap = value,
            5 => blocks.list = value.checked_sub(1),
            6 => region.buffer = Buffer::Input,
            7 => region.buffer = Buffer::Output,
            8 => region.buffer = Buffer::Scratch(value),
            _ => blocks.first = value,
        }
    }

    fn hit_step(self, step: &mut Step) {
        match (step, self.field / 64) {
            (Step::Send { peer, .. } | Step::Recv { peer, .. }, 0) => *peer = self.value as usize,
            (Step::Reduce { left, right, .. }, 0) => std::mem::swap(left, right),
            (Step::Reduce { left, .. }, 1) => self.hit_region(left),
            (Step::Reduce { right, .. }, 2) => self.hit_region(right),
            (Step::Send { from, .. }, _) | (Step::Copy { from, .. }, 0 | 1) => {
                self.hit_region(from)
            }
            (Step::Recv { to, .. } | Step::Reduce { to, .. } | Step::Copy { to, .. }, _) => {
                self.hit_region(to);
            }
        }
    }

    fn hit_call(self, plan: &mut Plan) -> Option<()> {
        let (shape, value) = (&mut plan.shape, self.value as usize);
        match self.field % 9 {
            0 => shape.collective = Collective::ALL[self.index % Collective::ALL.len()],
            1 => shape.rank = value,
            2 => shape.ranks = value,
            3 => shape.root = value,
            4 => plan.buffers.cut = value,
            5 => plan.placement = Placement::InPlace,
            6 => plan.placement = Placement::Apart,
            7 => *self.pick(&mut Arc::make_mut(shape.neighbors.as_mut()?).sources)? = Some(value),
            _ => _ = Arc::make_mut(shape.neighbors.as_mut()?).destinations.pop(),
        }
        Some(())
    }

    fn hit_tables(self, plan: &mut Plan) -> Option<()> {
        let value = self.value;
        match self.field % 8 {
            0 => self.pick(&mut plan.steps)?.ordinal = value,
            1 => self.pick(&mut plan.steps)?.predecessors.start = value,
            2 => self.pick(&mut plan.steps)?.successors.end = value,
            3 => self.pick(&mut plan.edges)?.step = value,
            4 => *self.pick(plan.buffers.lists.first_mut()?)? = value,
            5 => self.pick(&mut plan.steps)?.predecessors.end = value,
            6 => _ = plan.buffers.scratch.pop(),
            _ => _ = plan.steps.pop(),
        }
        Some(())
    }

    /// Changes an edge at both of its ends.
    fn hit_wiring(self, plan: &mut Plan) -> Option<()> {
        let mut links: Vec<Link> = Vec::new();
        for (later, step) in (0..).zip(&plan.steps) {
            let range = step.predecessors.start as usize..step.predecessors.end as usize;
            links.extend(plan.edges.get(range)?.iter().map(|edge| (edge.step, later, edge.wait)));
        }
        match self.field % 3 {
            0 => _ = links.remove(self.index.checked_rem(links.len())?),
            1 => self.pick(&mut links)?.2 = Wait::Stream,
            _ => links.push((self.value, self.index as u32 % 8, Wait::Whole)),
        }
        wire(plan, &links);
        Some(())
    }

    /// Does nothing where the plan has no such part.
    fn hit_plan(self, plan: &mut Plan) -> Option<()> {
        match self.kind {
            0 => self.hit_call(plan)?,
            1 => self.hit_tables(plan)?,
            2 | 3 => self.hit_wiring(plan)?,
            4 => self.hit_region(self.pick(&mut plan.buffers.scratch)?),
            5 => match (self.pick(&mut plan.steps)?, self.field % 4) {
                (step, 0) => step.fused_with = Some(self.value),
                (step, 1) => step.shares_write_with = Some(self.value),
                (step, field) => {
                    step.folded = Some(Folded { into: self.value, is_stored: field == 2 })
                }
            },
            _ => self.hit_step(&mut self.pick(&mut plan.steps)?.step),
        }
        Some(())
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 10_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_corruption_of_a_plan_causes_a_panic(
        collective in prop::sample::select(Collective::ALL),
        ranks in 1..5_usize,
        (root, sample, in_place) in (0..12_usize, 0..12_usize, 0..16_u8),
        on_every_rank in prop::bool::weighted(0.25),
        damages in prop::collection::vec(damage(), 1..4),
    ) {
        let samples = samples(collective, ranks, root % ranks);
        let sample = &samples[sample % samples.len()];
        let mut plans = compile_all(&sample.schedules, |rank| in_place >> rank & 1 == 1);
        for damage in damages {
            for (rank, plan) in plans.iter_mut().enumerate() {
                if on_every_rank || rank == damage.rank % ranks {
                    damage.hit_plan(plan);
                }
            }
        }
        if let Err(error) = verify_compiled(&sample.schedules, &plans, sample.operands) {
            prop_assert!(error.rank.is_none_or(|rank| rank < ranks));
            if let (Some(rank), Some(step)) = (error.rank, error.step) {
                prop_assert!(step < plans[rank].steps.len());
            }
        }
    }

    #[test]
    fn no_corruption_of_a_schedule_causes_a_panic(
        collective in prop::sample::select(Collective::ALL),
        ranks in 1..5_usize,
        (root, sample) in (0..12_usize, 0..12_usize),
        damages in prop::collection::vec(damage(), 1..4),
    ) {
        let mut samples = samples(collective, ranks, root % ranks);
        let mut sample = samples.swap_remove(sample % samples.len());
        for damage in damages {
            let rounds = &mut sample.schedules[damage.rank % ranks].rounds;
            let Some(round) = damage.pick(rounds) else { continue };
            if damage.kind < 5 {
                let later = round.split_off(usize::from(damage.field) % (round.len() + 1));
                rounds.insert(damage.index % rounds.len() + 1, later);
            } else if let Some(step) = damage.pick(round) {
                damage.hit_step(step);
            }
        }
        if let Err(error) = verify_as_written(&sample.schedules, sample.operands) {
            prop_assert!(error.rank.is_none_or(|rank| rank < ranks));
        }
    }
}
