//! Checks that two ops which use the same byte are ordered, if either writes it.
//!
//! Ops of different parts need an edge of their own, since a path through other bytes may stream. Within a
//! part any path serves: the verifier proves how the edges of a plan stream.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::{Bytes, Op, Outline};

/// The most times that it looks at some op's use of a stretch: about a second's work.
const MOST_LOOKS: usize = 1 << 27;

/// Who last wrote a stretch, and who has read it since.
#[derive(Clone, Default)]
struct Uses {
    writer: Option<usize>,
    readers: Vec<usize>,
}

/// Also checks that each part's `after` covers the edges of its ops.
///
/// # Errors
/// The first race, in words.
pub fn check_races(Outline { rank, parts, ops }: &Outline) -> Result<(), String> {
    // Between two neighbours among these, every op uses all bytes or none.
    let all = ops.iter().flat_map(|op| op.reads.iter().chain(&op.writes));
    let mut ends = Vec::from_iter(all.flat_map(|it| [(it.0, it.1), (it.0, it.2)]));
    ends.sort_unstable();
    ends.dedup();
    let stretches = |&Bytes(buffer, start, end): &Bytes| -> Range<usize> {
        let place = |offset| ends.partition_point(|&it| it < (buffer, offset));
        place(start)..place(end)
    };
    let (mut uses, mut looks) = (vec![Uses::default(); ends.len()], 0);
    let awaited_parts =
        Vec::from_iter(parts.iter().map(|part| FxHashSet::from_iter(part.after.iter().copied())));
    for (index, op) in ops.iter().enumerate() {
        let awaited = FxHashSet::from_iter(op.after.iter().chain(&op.follows).copied());
        let is_foreign = |other: &usize| ops[*other].part != op.part;
        let mut foreign = awaited.iter().copied().filter(is_foreign).map(|it| ops[it].part);
        if let Some(part) = foreign.find(|part| !awaited_parts[op.part].contains(part)) {
            let own = op.part;
            return Err(format!(
                "rank {rank}: op {index} waits for part {part}, but part {own} does not"
            ));
        }
        let accesses = op.reads.iter().map(|it| (it, false));
        for (bytes, is_write) in accesses.chain(op.writes.iter().map(|it| (it, true))) {
            for Uses { writer, readers } in &mut uses[stretches(bytes)] {
                let earlier =
                    if is_write && !readers.is_empty() { &readers[..] } else { writer.as_slice() };
                looks += 1 + earlier.len();
                let mut is_ordered = |other: usize| {
                    other == index
                        || awaited.contains(&other)
                        || (!is_foreign(&other) && leads_to(ops, other, index, &mut looks))
                };
                if let Some(&other) = earlier.iter().find(|&&it| !is_ordered(it)) {
                    let [one, two] = [other, index].map(|it| &ops[it]);
                    return Err(format!(
                        "rank {rank}: op {other} ({one}) and op {index} ({two}) race for {bytes}"
                    ));
                }
                if is_write {
                    *writer = Some(index);
                    readers.clear();
                } else {
                    readers.push(index);
                }
            }
            if looks > MOST_LOOKS {
                return Err(format!(
                    "rank {rank}: its parts use too many separate ranges to check"
                ));
            }
        }
    }
    Ok(())
}

/// Whether `later` waits for `earlier` through other ops.
fn leads_to(ops: &[Op], earlier: usize, later: usize, looks: &mut usize) -> bool {
    let (mut open, mut seen) = (vec![later], FxHashSet::default());
    while let Some(op) = open.pop().filter(|_| !seen.contains(&earlier)) {
        let awaited = ops[op].after.iter().chain(&ops[op].follows).inspect(|_| *looks += 1);
        open.extend(awaited.filter(|&&it| it >= earlier && seen.insert(it)));
    }
    seen.contains(&earlier)
}
