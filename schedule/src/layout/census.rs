//! The last resort for finding overlap: list the runs, and sort them.
//!
//! Memory is bounded by taking the runs in windows of addresses, with one walk for each window.

use std::ops::Range;

use crate::{Datatype, Parts, Pattern};

/// The runs that are held at once: 32 MiB of them.
pub(super) const ROOM: usize = 1 << 21;

/// Elements in a row. Without a datatype, they are bytes.
#[derive(Clone, Copy)]
pub(super) struct Stretch<'a> {
    pub origin: isize,
    pub count: usize,
    pub datatype: Option<&'a Datatype>,
}

struct Overlap;

/// Whether two runs share a byte. At most `room` runs are held, which must be 2 or more.
pub(super) fn overlaps<'a>(
    stretches: impl Iterator<Item = Stretch<'a>> + Clone,
    room: usize,
) -> bool {
    let starts = isize::MIN..isize::MAX;
    Window { starts, covered: isize::MIN, runs: Vec::new(), room }.slide(stretches).is_err()
}

struct Window {
    /// The runs that start here are held. It shrinks when they do not fit.
    starts: Range<isize>,
    /// The end of the last run in the windows before.
    covered: isize,
    runs: Vec<Range<isize>>,
    room: usize,
}

impl Window {
    fn slide<'a>(
        &mut self,
        stretches: impl Iterator<Item = Stretch<'a>> + Clone,
    ) -> Result<(), Overlap> {
        while !self.starts.is_empty() {
            for Stretch { origin, count, datatype } in stretches.clone() {
                match datatype {
                    None => self.walk(origin, &Pattern::Run(count))?,
                    Some(datatype) => {
                        let (first, pattern) = datatype.pattern();
                        self.walk_copies(origin + first, pattern, count, datatype.extent())?;
                    }
                }
            }
            self.sort_and_check()?;
            self.covered = self.runs.last().map_or(self.covered, |run| run.end);
            self.starts = self.starts.end..isize::MAX;
            self.runs.clear();
        }
        Ok(())
    }

    fn walk_copies(
        &mut self,
        first: isize,
        pattern: &Pattern,
        count: usize,
        stride: isize,
    ) -> Result<(), Overlap> {
        (0..count as isize).try_for_each(|index| self.walk(first + index * stride, pattern))
    }

    fn walk(&mut self, first: isize, pattern: &Pattern) -> Result<(), Overlap> {
        let bounds = pattern.bounds();
        if first + bounds.end <= self.starts.start || self.starts.end <= first + bounds.start {
            return Ok(());
        }
        match pattern {
            Pattern::Run(_) if first < self.starts.start => Ok(()),
            Pattern::Run(_) => self.hold(first..first + bounds.end),
            Pattern::Nested(nested) => match nested.parts() {
                Parts::Strided { count, stride, item } => {
                    self.walk_copies(first, item, *count, *stride)
                }
                Parts::List(members) => members
                    .iter()
                    .try_for_each(|member| self.walk(first + member.offset, &member.pattern)),
            },
        }
    }

    fn hold(&mut self, run: Range<isize>) -> Result<(), Overlap> {
        self.runs.push(run);
        if self.runs.len() == self.room {
            self.sort_and_check()?;
            self.starts.end = self.runs[self.room / 2].start;
            self.runs.truncate(self.room / 2);
        }
        Ok(())
    }

    fn sort_and_check(&mut self) -> Result<(), Overlap> {
        self.runs.sort_unstable_by_key(|run| run.start);
        let ends = std::iter::once(self.covered).chain(self.runs.iter().map(|run| run.end));
        if ends.zip(&self.runs).any(|(end, next)| next.start < end) { Err(Overlap) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_does_not_depend_on_the_room() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let run = |_| Stretch {
                origin: rng.isize(-150..150),
                count: rng.usize(1..5),
                datatype: None,
            };
            let runs: Vec<_> = (0..10).map(run).collect();
            let mut bytes: Vec<_> =
                runs.iter().flat_map(|run| run.origin..run.origin + run.count as isize).collect();
            bytes.sort_unstable();
            let expected = bytes.windows(2).any(|pair| pair[0] == pair[1]);
            for room in [2, 3, 4, 7, 10, ROOM] {
                assert_eq!(overlaps(runs.iter().copied(), room), expected);
            }
        }
    }
}
