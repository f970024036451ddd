//! What each pass of the compiler changed.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use rondel_schedule::words::counted;
use rondel_schedule::{
    CompileError, PASSES, Pass, Placement, Plan, PlanStep, Schedule, Wait, compile, snapshots,
};
use rustc_hash::FxHashMap;

use super::{heading, render, spelled};

/// `wanted`, unless this rank has no in-place form, as off the root of a gather.
fn possible(wanted: Placement, schedule: &Schedule) -> Placement {
    if schedule.shape.aliasing().is_some() { wanted } else { Placement::Apart }
}

/// The plans of some ranks, each with this `placement` if it can have it.
pub fn plans(schedules: &[Schedule], placement: Placement) -> Result<Vec<Plan>, CompileError> {
    schedules.iter().map(|schedule| compile(schedule, possible(placement, schedule))).collect()
}

/// All the ranks' steps as written, and then after each of the first `passes` passes.
pub(super) fn history(
    schedules: &[Schedule],
    placement: Placement,
    passes: usize,
) -> Result<Vec<Vec<Plan>>, CompileError> {
    let mut history = vec![Vec::new(); passes + 1];
    for schedule in schedules {
        let plans = snapshots(schedule, possible(placement, schedule), passes)?;
        history.iter_mut().zip(plans).for_each(|(ranks, plan)| ranks.push(plan));
    }
    Ok(history)
}

/// What one pass did to one rank. A rewritten step is both removed and added.
pub(super) struct Change {
    /// Rising indices into the earlier plan.
    pub removed: Vec<usize>,
    /// Rising indices into the later plan.
    pub added: Vec<usize>,
}

impl Change {
    pub fn of_each_rank(before: &[Plan], after: &[Plan]) -> Vec<Self> {
        let change = |(before, after)| Self {
            removed: lacking(before, after),
            added: lacking(after, before),
        };
        before.iter().zip(after).map(change).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }
}

/// The steps of `plan` that `other` does not have in the same round.
fn lacking(plan: &Plan, other: &Plan) -> Vec<usize> {
    let key = |it: &PlanStep| (it.round, it.step.to_string());
    let mut unmatched = FxHashMap::<_, usize>::default();
    other.steps.iter().for_each(|step| *unmatched.entry(key(step)).or_default() += 1);
    let is_lacking = |&index: &usize| match unmatched.get_mut(&key(&plan.steps[index])) {
        None | Some(0) => true,
        Some(count) => {
            *count -= 1;
            false
        }
    };
    (0..plan.steps.len()).filter(is_lacking).collect()
}

pub(super) fn summary(Pass { name, purpose, .. }: &Pass, changes: &[Change]) -> String {
    let removed: usize = changes.iter().map(|change| change.removed.len()).sum();
    let added: usize = changes.iter().map(|change| change.added.len()).sum();
    match (removed, added) {
        (0, 0) => format!("{name} ({purpose}): no change"),
        _ => format!("{name} ({purpose}): {removed} removed, {added} added"),
    }
}

pub(super) fn summary_of_edges(plans: &[Plan]) -> String {
    let ends = || plans.iter().flat_map(|plan| &plan.edges);
    let (edges, streams) = (ends().count(), ends().filter(|it| it.wait == Wait::Stream).count());
    let fused = plans.iter().flat_map(|plan| &plan.steps).filter_map(|it| it.fused_with).count();
    format!(
        "dependencies (replaces the rounds with edges): {} added, {} streaming, {fused} fused",
        edges / 2,
        streams / 2
    )
}

/// The sends of each shared write, and the reduces of each fold.
fn merged(plan: &Plan) -> [Vec<Vec<usize>>; 2] {
    let mut writes = BTreeMap::<_, Vec<_>>::new();
    for (index, step) in plan.steps.iter().enumerate() {
        step.shares_write_with
            .into_iter()
            .for_each(|first| writes.entry(first).or_default().push(index));
    }
    [writes.into_values().collect(), plan.folds()]
}

pub(super) fn summary_of_merges(plans: &[Plan]) -> String {
    let merged = Vec::from_iter(plans.iter().map(merged));
    let [writes, folds] =
        [(0, "send", "write"), (1, "reduce", "fold")].map(|(kind, step, whole)| {
            let all = || merged.iter().flat_map(|it| &it[kind]);
            format!(
                "{} in {}",
                counted(all().map(Vec::len).sum(), step),
                counted(all().count(), whole)
            )
        });
    format!("merging (writes once for many readers, and reduces in one pass): {writes}, {folds}")
}

fn write_merges(out: &mut String, plan: &Plan) -> fmt::Result {
    let merged = merged(plan);
    if merged.iter().any(|it| !it.is_empty()) {
        writeln!(out, "  rank {}", plan.shape.rank)?;
    }
    for (title, all) in ["one write", "one fold"].into_iter().zip(merged) {
        for steps in all {
            writeln!(out, "    {title}")?;
            for PlanStep { round, step, .. } in steps.into_iter().map(|it| &plan.steps[it]) {
                writeln!(out, "      round {round}: {}", spelled(plan, step))?;
            }
        }
    }
    Ok(())
}

/// For each pass, the steps that it removed from and added to some ranks' schedules of one call.
pub fn passes(
    algorithm: &str,
    schedules: &[Schedule],
    placement: Placement,
) -> Result<String, CompileError> {
    let history = history(schedules, placement, PASSES.len())?;
    Ok(render(|out| {
        let call = schedules.first().map(|schedule| (&schedule.shape, &schedule.buffers));
        writeln!(out, "{}\n", heading(algorithm, call))?;
        for (pass, pair) in PASSES.iter().zip(history.windows(2)) {
            let changes = Change::of_each_rank(&pair[0], &pair[1]);
            writeln!(out, "{}", summary(pass, &changes))?;
            for (lane, change) in changes.iter().enumerate().filter(|(_, it)| !it.is_empty()) {
                write_change(out, change, &pair[0][lane], &pair[1][lane])?;
            }
        }
        let compiled = &history[PASSES.len()];
        writeln!(out, "{}\n{}", summary_of_edges(compiled), summary_of_merges(compiled))?;
        compiled.iter().try_for_each(|plan| write_merges(out, plan))
    }))
}

fn write_change(out: &mut String, change: &Change, before: &Plan, after: &Plan) -> fmt::Result {
    writeln!(out, "  rank {}", after.shape.rank)?;
    let removed = change.removed.iter().map(|&index| ('-', &before.steps[index]));
    let added = change.added.iter().map(|&index| ('+', &after.steps[index]));
    let mut lines: Vec<_> = removed.chain(added).collect();
    lines.sort_by_key(|(_, step)| step.round);
    lines.iter().try_for_each(|(sign, PlanStep { round, step, .. })| {
        writeln!(out, "    {sign} round {round}: {}", spelled(after, step))
    })
}
