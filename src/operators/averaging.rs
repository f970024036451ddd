//! What turns a call's sum into a mean. It is untyped, so that Python shares it.
//!
//! The call adds as a sum does, and its sequel divides this rank's result. A call on `f16` adds in a
//! copy of its input as `f32`, and the sequel narrows that into the output.

use std::mem::MaybeUninit;
use std::ops::Range;

use rondel_progress::kernels::{MeanRule, mean_rule};
use rondel_progress::pack::{pack, unpack};
use rondel_progress::{Cause, Description, Invalid, Memory, Operands, Sequel, Stage};
use rondel_schedule::{Builtin, Collective, Datatype, Layout, Placement, Shape, Staged};

/// Data that a datatype scatters is worked on in pieces of this size, which holds whole elements.
const PIECE_BYTES: usize = 4096;

/// The state of one call with the operator `Mean`.
#[derive(Default)]
pub struct Averaging {
    /// Unless this rank gets no result, or has nothing to do to it.
    division: Option<Division>,
    /// Its spare capacity holds the sums, if they `are_widened`. It is kept for the next start.
    widened: Vec<f32>,
    are_widened: bool,
    /// Where the result lies among them. It is 0 unless the call cannot run in place.
    first_result: usize,
}

// SAFETY: the one address in it is used only by the sequel, under the promise on `Operands`.
unsafe impl Send for Averaging {}

struct Division {
    rule: MeanRule,
    terms: usize,
    /// 0 if the result lies in the input, and 1 if in the output.
    side: usize,
    result: Packed,
}

/// The first `bytes` packed bytes of a buffer.
struct Packed {
    base: *mut u8,
    layout: Option<Layout>,
    bytes: usize,
}

impl Packed {
    /// Calls `visit` on them a part at a time, with that part's address and its place among them.
    ///
    /// # Safety
    /// They can be read and, if they `are_written`, written.
    #[inline]
    unsafe fn for_each(&self, are_written: bool, mut visit: impl FnMut(*mut u8, Range<usize>)) {
        let Some(layout) = &self.layout else { return visit(self.base, 0..self.bytes) };
        let mut piece = MaybeUninit::<[u8; PIECE_BYTES]>::uninit();
        let piece = piece.as_mut_ptr().cast::<u8>();
        for block in layout.blocks().iter().take_while(|it| it.packed.start < self.bytes) {
            let (first, end) = (block.packed.start, block.packed.end.min(self.bytes));
            let origin = self.base.wrapping_offset(block.displacement);
            let Some(datatype) = &block.datatype else {
                visit(origin, first..end);
                continue;
            };
            for start in (first..end).step_by(PIECE_BYTES) {
                let end = end.min(start + PIECE_BYTES);
                // SAFETY: the caller's promise, and the piece has room.
                unsafe {
                    pack(datatype, origin, start - first..end - first, piece);
                    visit(piece, start..end);
                    if are_written {
                        unpack(datatype, origin, start - first..end - first, piece);
                    }
                }
            }
        }
    }
}

impl Averaging {
    /// Follows the describing of a call, whose description it may change. It does nothing unless the
    /// operator is `Mean`.
    ///
    /// # Safety
    /// `memory` has the input and the output that were described, and they can be read. No call that was
    /// [located](Self::locate) with this is in flight.
    pub unsafe fn begin(
        &mut self,
        shape: &Shape,
        description: &mut Description,
        memory: [Memory; 2],
    ) -> Result<(), Invalid> {
        (self.division, self.are_widened) = (None, false);
        if description.operator.builtin() != Some(Builtin::Mean) {
            return Ok(());
        }
        let rule = description.basic.and_then(mean_rule).ok_or("Mean needs floats")?;
        if description.staged != Staged::NONE {
            return Err("Mean does not work on a device's memory; use Sum, and divide there".into());
        }
        let mut blocks = description.layouts.iter().flatten().flat_map(Layout::blocks);
        if blocks.any(|it| it.packed.len() % description.element_bytes != 0) {
            return Err("Mean needs a layout whose blocks each hold whole floats".into());
        }
        let scatters =
            matches!(shape.collective, Collective::ReduceScatter | Collective::ReduceScatterBlock);
        let [source, side] = match description.placement {
            Placement::Apart => [0, 1],
            Placement::InPlace => [usize::from(!scatters); 2],
        };
        let packed = |side: usize, bytes| Packed {
            base: memory[side].base,
            layout: description.layouts[side].clone(),
            bytes,
        };
        let terms = match shape.collective {
            Collective::Scan => shape.rank + 1,
            Collective::Exscan => shape.rank,
            _ => shape.inter().map_or(shape.ranks, |it| it.remote().len()),
        };
        if shape.writes_output() && (terms > 1 || rule.widens()) {
            let result = packed(side, description.output_bytes);
            self.division = Some(Division { rule, terms, side, result });
        }
        if rule.widens() {
            let input = packed(source, if shape.has_input() { description.input_bytes } else { 0 });
            let is_apart = shape.inter().is_some() && shape.writes_output();
            // SAFETY: the caller's promise.
            unsafe { self.widen(rule, &input, is_apart.then_some(description.output_bytes)) }?;
            describe_widened(shape, rule, description)?;
        }
        Ok(())
    }

    /// Also makes room for an output of so many bytes, if that lies `apart`.
    ///
    /// # Safety
    /// The input can be read.
    unsafe fn widen(
        &mut self,
        rule: MeanRule,
        input: &Packed,
        apart: Option<usize>,
    ) -> Result<(), Invalid> {
        let inputs = input.bytes.div_ceil(2);
        let count = inputs + apart.map_or(0, |bytes| bytes.div_ceil(2));
        self.first_result = apart.map_or(0, |_| inputs);
        (self.widened.try_reserve_exact(count))
            .map_err(|_| format!("there is no memory to add {count} elements of f16 as f32"))?;
        let sums = self.widened.as_mut_ptr().cast::<u8>();
        // SAFETY: the caller's promise, and there is room for twice the input's bytes.
        unsafe {
            input.for_each(false, |from, part| {
                rule.widen(sums.add(2 * part.start), from, part.len())
            })
        };
        self.are_widened = true;
        Ok(())
    }

    /// The operands to start the call with, in place of those of its buffers. They keep their promise
    /// while this stays where it is, and is not used.
    pub fn locate(&mut self, mut operands: Operands) -> Operands {
        let memory = [operands.input, operands.output];
        if self.are_widened {
            let sums = self.widened.as_mut_ptr();
            let at = |first| Memory { base: sums.wrapping_add(first).cast(), site: None };
            (operands.input, operands.output) = (at(0), at(self.first_result));
        }
        if let Some(Division { side, result, .. }) = &mut self.division {
            // A buffer that holds its elements itself has moved since it was described.
            result.base = memory[*side].base;
            operands.sequel = Some(Sequel { next: divide, state: std::ptr::from_mut(self).cast() });
        }
        operands
    }
}

impl super::sealed::State for Averaging {
    #[inline]
    unsafe fn begin(
        &mut self,
        shape: &Shape,
        described: Result<Description, Invalid>,
        memory: impl FnOnce() -> [Memory; 2],
    ) -> Result<Description, Invalid> {
        let mut description = described?;
        // SAFETY: the caller's promise.
        unsafe { Averaging::begin(self, shape, &mut description, memory()) }?;
        Ok(description)
    }

    #[inline]
    fn locate(&mut self, operands: Operands) -> Operands {
        Averaging::locate(self, operands)
    }
}

/// Makes it the description of a call on the widened input, in place if it can be.
fn describe_widened(
    shape: &Shape,
    rule: MeanRule,
    description: &mut Description,
) -> Result<(), Invalid> {
    let [input, _] = std::mem::take(&mut description.layouts);
    let wide = Datatype::basic(rule.summed_as());
    let counts =
        input.filter(|it| it.is_cut() && shape.collective.varying_buffers()[0]).map(|it| {
            let blocks = it.blocks().iter().map(|block| &block.packed);
            Layout::cut(blocks.map(|bytes| (bytes.len() / 2, 2 * bytes.start as isize, &wide)))
        });
    let has_both = shape.aliasing().is_some();
    description.placement = if has_both { Placement::InPlace } else { Placement::Apart };
    description.basic = Some(rule.summed_as());
    description.element_bytes *= 2;
    description.input_bytes *= 2;
    description.output_bytes *= 2;
    description.shared_bytes *= 2;
    description.lay_out(counts.transpose().map_err(|cause| cause.to_string())?, None);
    Ok(())
}

/// # Safety
/// `state` is the [`Averaging`] of a call in flight, whose program has finished.
unsafe fn divide(state: *mut ()) -> Result<Option<Stage>, Cause> {
    // SAFETY: the caller's promise.
    let Averaging { division, widened, are_widened, first_result } =
        unsafe { &*state.cast::<Averaging>() };
    if let Some(Division { rule, terms, result, .. }) = division {
        let sums = are_widened.then_some(widened.as_ptr().wrapping_add(*first_result).cast::<u8>());
        // SAFETY: the promise on `Operands`. Widened results lie together among the sums.
        unsafe {
            result.for_each(true, |to, part| {
                let from = sums.map_or(to.cast_const(), |sums| sums.add(2 * part.start));
                rule.divide(to, from, part.len(), *terms);
            });
        }
    }
    Ok(None)
}
