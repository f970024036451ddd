//! Removes copies that need not happen.
//!
//! Building a value at its destination makes its steps wait for the destination's earlier users.
//! That must never hold up a message for anything of its own round, or it could deadlock.

use std::mem;

use smallvec::SmallVec;

use super::Flaw;
use super::block_map::{BlockMap, Runs};
use super::draft::{Draft, Entry, regions, regions_mut, within};
use crate::{Buffer, Region, Step};

/// Drops copies of a region onto itself, and local steps on no blocks.
pub(super) fn drop_idle_steps(draft: &mut Draft) {
    draft.entries.retain(|entry| match entry.step {
        Step::Copy { to, from } => to != from && !to.is_empty(),
        Step::Reduce { to, .. } => !to.is_empty(),
        Step::Send { .. } | Step::Recv { .. } => true,
    });
}

/// Where the last use of a scratch buffer is to be copied whole, builds it there instead.
pub(super) fn build_at_destination(draft: &mut Draft) -> Result<(), Flaw> {
    if !draft.entries.iter().any(|entry| whole_scratch_copy(&entry.step).is_some()) {
        return Ok(());
    }
    let budget = &mut draft.budget();
    let before_message = precedes_a_message(&draft.entries);
    let mut users = users_of_scratch(draft);
    let mut last_users = BlockMap::<Option<usize>>::default();
    for index in 0..draft.entries.len() {
        let step = draft.entries[index].step;
        let mut last_user = None;
        for region in regions(&step) {
            // The written region comes last, so that is the one whose last user remains.
            last_user = None;
            let runs = Runs::of(region, &draft.buffers, budget)?;
            last_users.replace(&runs, Some(index), |user| last_user = last_user.max(user));
        }

        let Some((scratch, to)) = whole_scratch_copy(&step) else { continue };
        budget.visit(users[scratch].len())?;
        let first = users[scratch].iter().copied().fold(index, usize::min);
        let is_last = users[scratch].iter().all(|&user| user <= index);
        let is_free = last_user.is_none_or(|user| {
            let [earlier, builder] = [user, first].map(|at| &draft.entries[at]);
            let in_order = user < first || user == first && updates(&builder.step, scratch, to);
            in_order && (earlier.round < builder.round || !before_message[first])
        });
        let covers_input = to.buffer == Buffer::Output && draft.output_covers_input();
        let is_safe = first < index && is_last && is_free && !covers_input;
        if is_safe
            && relocate(draft, &users[scratch], scratch, to)
            && let Buffer::Scratch(host) = to.buffer
        {
            let moved = mem::take(&mut users[scratch]);
            users[host as usize].extend(moved);
        }
    }
    drop_idle_steps(draft);
    Ok(())
}

/// The scratch buffer that `step` copies whole, and where to.
fn whole_scratch_copy(step: &Step) -> Option<(usize, Region)> {
    let Step::Copy { to, from } = *step else { return None };
    let Buffer::Scratch(scratch) = from.buffer else { return None };
    is_entire(from).then_some((scratch as usize, to))
}

pub(super) fn is_entire(region: Region) -> bool {
    region.is_whole() && region.blocks.list.is_none()
}

/// Whether `step` fills all of `scratch`, and reads `destination` only in step with that.
fn updates(step: &Step, scratch: usize, destination: Region) -> bool {
    step.writes().is_some_and(|to| to.buffer == Buffer::Scratch(scratch as u32) && is_entire(to))
        && step.reads().all(|from| from.buffer != destination.buffer || from == destination)
}

/// For each step, whether it or a later step of its round is a send or a recv.
pub(super) fn precedes_a_message(entries: &[Entry]) -> Vec<bool> {
    let mut round_of_next_message = None;
    let mut precedes = vec![false; entries.len()];
    for (index, entry) in entries.iter().enumerate().rev() {
        if entry.step.peer().is_some() {
            round_of_next_message = Some(entry.round);
        }
        precedes[index] = round_of_next_message == Some(entry.round);
    }
    precedes
}

pub(super) fn users_of_scratch(draft: &Draft) -> Vec<SmallVec<[usize; 4]>> {
    let mut users = vec![SmallVec::new(); draft.buffers.scratch.len()];
    for (index, entry) in draft.entries.iter().enumerate() {
        for region in regions(&entry.step) {
            if let Buffer::Scratch(scratch) = region.buffer {
                users[scratch as usize].push(index);
            }
        }
    }
    users
}

/// Lays `scratch` over `host` in the steps `users`, unless that would take new lists.
fn relocate(draft: &mut Draft, users: &[usize], scratch: usize, host: Region) -> bool {
    let buffer = Buffer::Scratch(scratch as u32);
    let mut parts = users.iter().flat_map(|&user| regions(&draft.entries[user].step));
    if parts.any(|part| part.buffer == buffer && within(host, part).is_none()) {
        return false;
    }
    for &user in users {
        for part in regions_mut(&mut draft.entries[user].step).filter(|r| r.buffer == buffer) {
            *part = within(host, *part).expect("every part was tried above");
        }
    }
    true
}
