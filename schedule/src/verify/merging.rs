//! Proves that merged steps do what they would do one by one: sends that share a write, and folds.
//!
//! There are no races by now, so a step reads what the last write in index order left.

use super::error::mention;
use super::part::Part;
use super::spec::Spec;
use super::{Defect, VerifyError};
use crate::{Edge, Folded, Plan, Step, Wait};

pub(super) fn check(part: &Part, spec: &Spec) -> Result<(), VerifyError> {
    let plan = part.plan;
    if plan.steps.iter().all(|it| it.shares_write_with.is_none() && it.folded.is_none()) {
        return Ok(());
    }
    let illegal = |(step, reason): Fault| {
        part.blame(Defect::IllegalMerge, step, format!("it cannot be merged: {reason}"))
    };
    let lasts = lasts_of_folds(plan).map_err(illegal)?;
    check_waits(plan, &lasts).map_err(illegal)?;
    check_values(part, spec, &lasts).map_err(illegal)
}

/// A step, and why it cannot be merged.
type Fault = (usize, String);

/// For each step of a fold, the last of that fold. Each must be a chain of reduces.
fn lasts_of_folds(plan: &Plan) -> Result<Vec<Option<usize>>, Fault> {
    let (mut lasts, mut is_followed) =
        (vec![None; plan.steps.len()], vec![false; plan.steps.len()]);
    for (index, planned) in plan.steps.iter().enumerate().rev() {
        let Some(Folded { into, .. }) = planned.folded else { continue };
        let (next, stream) = (into as usize, Edge { step: into, wait: Wait::Stream });
        let fault = match (planned.step, plan.steps.get(next).map(|it| it.step)) {
            _ if !plan.successors(index).contains(&stream) => "does not stream behind it",
            (Step::Reduce { to, .. }, Some(Step::Reduce { left, right, .. })) => {
                if (left == to) == (right == to) {
                    "does not have its result as exactly one operand"
                } else if std::mem::replace(&mut is_followed[next], true) {
                    "goes on from another reduce too"
                } else {
                    lasts[index] = Some(*lasts[next].get_or_insert(next));
                    continue;
                }
            }
            _ => "and it are not both reduces",
        };
        return Err((index, format!("step {next} {fault}")));
    }
    Ok(lasts)
}

/// A fold runs when its last reduce would, a piece at a time. So no step may need another of its
/// reduces to be further than that one.
fn check_waits(plan: &Plan, lasts: &[Option<usize>]) -> Result<(), Fault> {
    for (index, &last) in lasts.iter().enumerate() {
        let Some(last) = last.filter(|&last| last != index) else { continue };
        for &Edge { step, wait } in plan.successors(index) {
            let is_enough =
                |it: &Edge| it.step as usize == last && [wait, Wait::Whole].contains(&it.wait);
            let can_wait = match lasts[step as usize] == Some(last) {
                true => wait == Wait::Stream,
                false => plan.predecessors(step as usize).iter().any(is_enough),
            };
            if !can_wait {
                let step = mention(plan, step as usize);
                return Err((index, format!("{step} would not wait long enough for its fold")));
            }
        }
    }
    Ok(())
}

fn check_values(part: &Part, spec: &Spec, lasts: &[Option<usize>]) -> Result<(), Fault> {
    let plan = part.plan;
    let mut writers: Vec<Option<usize>> = vec![None; part.sizes.len()];
    // For each reduce that goes on from another, that one.
    let mut before = vec![None; plan.steps.len()];
    let is_unstored = |writer: usize| plan.steps[writer].folded.is_some_and(|it| !it.is_stored);
    for (index, planned) in plan.steps.iter().enumerate() {
        let footprint = part.footprint(index);
        if let Some(first) = planned.shares_write_with {
            let written = footprint.from.iter().flat_map(|&it| part.overlapped_by(it).chain([it]));
            let last_write = written.filter_map(|cell| writers[cell]).max();
            check_shared_write(plan, index, first as usize, last_write)
                .map_err(|it| (index, it))?;
        }
        let operands = [footprint.from, footprint.right];
        for (region, cells) in planned.step.reads().zip(operands) {
            let so_far =
                before[index].filter(|&it: &usize| plan.steps[it].step.writes() == Some(region));
            for &cell in cells {
                let (writer, is_of_its_fold) =
                    (writers[cell], |it: usize| lasts[it] == lasts[index]);
                let faulty = match so_far {
                    Some(_) => so_far.filter(|_| writer != so_far),
                    None => writer.filter(|&it| {
                        is_unstored(it) || (lasts[it].is_some() && is_of_its_fold(it))
                    }),
                };
                if let Some(faulty) = faulty {
                    let (reader, cell) = (mention(plan, index), part.name(cell));
                    return Err((
                        faulty,
                        format!("{reader} would not find what it reads in {cell}"),
                    ));
                }
            }
        }
        footprint.to.iter().for_each(|&cell| writers[cell] = Some(index));
        planned.folded.into_iter().for_each(|it| before[it.into as usize] = Some(index));
    }
    let mut results = part.results(spec).filter_map(|(cell, _)| Some((writers[cell]?, cell)));
    match results.find(|it| is_unstored(it.0)) {
        Some((writer, cell)) => Err((writer, format!("{} is a result", part.name(cell)))),
        None => Ok(()),
    }
}

fn check_shared_write(
    plan: &Plan,
    send: usize,
    first: usize,
    last_write: Option<usize>,
) -> Result<(), String> {
    let other =
        plan.steps[..=send].get(first).filter(|it| it.shares_write_with == Some(first as u32));
    match (plan.steps[send].step, other.map(|it| it.step)) {
        (Step::Send { from, .. }, Some(Step::Send { from: theirs, .. })) if from == theirs => {}
        _ => return Err(format!("step {first} is not the first send of the same region")),
    }
    match last_write.filter(|&writer| writer > first) {
        Some(writer) => Err(format!("{} changes what it sends", mention(plan, writer))),
        None => Ok(()),
    }
}
