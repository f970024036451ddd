//! Deciding whether a layout names a byte twice, by reasoning about strides.
//!
//! Every answer is exact. Parts whose bounds are apart are dismissed at once, and two parts with
//! the same stride are compared by one copy of each, so rows, columns, tiles and halo faces cost
//! the same whatever their counts. Each comparison spends from a budget; when that runs out, the
//! runs are listed instead.

use std::ops::RangeInclusive;

use smallvec::SmallVec;

use super::census::{self, Stretch};
use super::lattice::{Cell, Lattice, View};
use super::{Layout, LayoutBlock};
use crate::datatype::MAX_IRREGULAR_RUNS;
use crate::{Datatype, DatatypeError, Member, Nested, Pattern};

pub(super) fn decide(layout: &Layout) -> Result<bool, DatatypeError> {
    if layout.bytes() > layout.bounds().len() {
        return Ok(true);
    }
    let stretches = stretches(layout.blocks());
    let runs: usize = stretches.clone().map(Stretch::runs).sum();
    // About as long as listing would take, so neither way costs much more than the better one.
    let mut search = Search { budget: 1024 + runs.min(MAX_IRREGULAR_RUNS) };
    match search.among(stretches.clone(), Stretch::lattice) {
        Ok(()) => Ok(false),
        Err(Stop::Overlap) => Ok(true),
        Err(Stop::Spent) if runs > MAX_IRREGULAR_RUNS => Err(DatatypeError::TooIrregular),
        Err(Stop::Spent) => Ok(census::overlaps(stretches, census::ROOM)),
    }
}

impl<'a> Stretch<'a> {
    fn of(block: &'a LayoutBlock) -> Self {
        let datatype = block.datatype.as_ref();
        let count = datatype.map_or(block.packed.len(), |of| block.packed.len() / of.size());
        Self { origin: block.displacement, count, datatype }
    }

    fn runs(self) -> usize {
        self.datatype.map_or(1, |datatype| self.count * datatype.pattern().1.runs())
    }

    fn is_continued_by(self, next: Self) -> bool {
        let extent = self.datatype.map_or(1, Datatype::extent);
        self.origin as i128 + self.count as i128 * extent as i128 == next.origin as i128
            && self.datatype == next.datatype
    }

    fn lattice(self) -> Lattice<'a> {
        let Some(datatype) = self.datatype else {
            return Lattice::new(self.origin as i128, &Pattern::Run(1), self.count, 1);
        };
        let (first, pattern) = datatype.pattern();
        Lattice::new(self.origin as i128 + first as i128, pattern, self.count, datatype.extent())
    }
}

/// The blocks that have data, with those that continue one another joined. That spares comparing
/// each pair of the columns or tiles that a v call deals out.
fn stretches(blocks: &[LayoutBlock]) -> impl Iterator<Item = Stretch<'_>> + Clone {
    let mut rest = blocks.iter().filter(|b| !b.packed.is_empty()).map(Stretch::of).peekable();
    std::iter::from_fn(move || {
        let mut stretch = rest.next()?;
        while let Some(next) = rest.next_if(|&next| stretch.is_continued_by(next)) {
            stretch.count += next.count;
        }
        Some(stretch)
    })
}

enum Stop {
    Overlap,
    Spent,
}

/// Its methods return `Ok` if they prove that no byte is named twice.
struct Search {
    budget: usize,
}

impl Search {
    /// Within each part, and between any two.
    fn among<'a, P: Copy>(
        &mut self,
        parts: impl Iterator<Item = P> + Clone,
        lattice: impl Fn(P) -> Lattice<'a>,
    ) -> Result<(), Stop> {
        let (mut rises, mut falls, mut low, mut high) = (true, true, i128::MAX, i128::MIN);
        for part in parts.clone() {
            let lattice = lattice(part);
            let view = lattice.view();
            self.within(view)?;
            rises &= high <= view.low;
            falls &= view.high() <= low;
            (low, high) = (view.low, view.high());
        }
        if rises || falls { Ok(()) } else { self.sweep(parts, lattice) }
    }

    /// Between each two parts whose bounds intersect. Its large frame stays out of the recursion.
    #[inline(never)]
    fn sweep<'a, P: Copy>(
        &mut self,
        parts: impl Iterator<Item = P>,
        lattice: impl Fn(P) -> Lattice<'a>,
    ) -> Result<(), Stop> {
        let mut sorted: SmallVec<[_; 64]> =
            parts.map(|part| (lattice(part).view().low as isize, part)).collect();
        sorted.sort_unstable_by_key(|&(low, _)| low);
        for (index, &(_, part)) in sorted.iter().enumerate() {
            let lower = lattice(part);
            let lower = lower.view();
            let later = sorted[index + 1..].iter();
            for &(_, other) in later.take_while(|&&(low, _)| (low as i128) < lower.high()) {
                self.between(lower, lattice(other).view())?;
            }
        }
        Ok(())
    }

    fn within(&mut self, view: View) -> Result<(), Stop> {
        match (view.split(), view.cell) {
            (Some((axis, _)), _) if axis.stride == 0 => Err(Stop::Overlap),
            (Some((axis, copy)), _) => {
                self.within(copy)?;
                self.between_copies(copy, copy, axis.stride, 1..=axis.count as i128 - 1)
            }
            (None, Cell::Run) => Ok(()),
            (None, Cell::List(list, members)) => self.within_list(list, members),
        }
    }

    /// Each list is searched once, however many types and calls share it.
    fn within_list(&mut self, list: &Nested, members: &[Member]) -> Result<(), Stop> {
        if let Some(&overlaps) = list.overlaps.get() {
            return if overlaps { Err(Stop::Overlap) } else { Ok(()) };
        }
        let result = self.among(members.iter(), |member| member_lattice(0, member));
        if !matches!(result, Err(Stop::Spent)) {
            list.overlaps.get_or_init(|| result.is_err());
        }
        result
    }

    /// Between two parts that have passed `within`, and so have no stride of zero.
    fn between(&mut self, a: View, b: View) -> Result<(), Stop> {
        self.budget = self.budget.checked_sub(1).ok_or(Stop::Spent)?;
        if a.high() <= b.low || b.high() <= a.low {
            return Ok(());
        }
        let (fine, coarse) = if coarseness(a) <= coarseness(b) { (a, b) } else { (b, a) };
        match (coarse.split(), coarse.cell) {
            (Some((axis, copy)), _) => {
                // With equal strides, only the difference between two indices matters.
                let (fixed, behind) = match fine.split() {
                    Some((same, one)) if same.stride == axis.stride => (one, same.count - 1),
                    _ => (fine, 0),
                };
                let steps = -(behind as i128)..=axis.count as i128 - 1;
                self.between_copies(fixed, copy, axis.stride, steps)
            }
            (None, Cell::List(list, members)) => {
                let first = coarse.low - list.bounds.start as i128;
                members
                    .iter()
                    .try_for_each(|member| self.between(fine, member_lattice(first, member).view()))
            }
            (None, Cell::Run) => Err(Stop::Overlap),
        }
    }

    /// Between `fixed`, and `moving` after each number of `steps` that brings it within reach.
    fn between_copies(
        &mut self,
        fixed: View,
        moving: View,
        stride: usize,
        steps: RangeInclusive<i128>,
    ) -> Result<(), Stop> {
        let nearest = (fixed.low - moving.high()).div_euclid(stride as i128) + 1;
        (nearest.max(*steps.start())..=*steps.end())
            .map(|step| moving.moved(step, stride))
            .take_while(|moved| moved.low < fixed.high())
            .try_for_each(|moved| self.between(fixed, moved))
    }
}

/// Taking the coarser of two parts apart first brings equal strides face to face.
fn coarseness(view: View) -> usize {
    match (view.split(), view.cell) {
        (Some((axis, _)), _) => axis.stride,
        (None, Cell::List(..)) => view.span,
        (None, Cell::Run) => 0,
    }
}

fn member_lattice(first: i128, member: &Member) -> Lattice<'_> {
    Lattice::new(first + member.offset as i128, &member.pattern, 1, 0)
}
