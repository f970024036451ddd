//! One rank's buffers for one call, misaligned and between guard bytes.

use std::ops::Range;

use rondel_progress::{Description, Memory};
use rondel_schedule::{Aliasing, Collective, Placement, Shape};

const GUARD_BYTES: usize = 64;
const MARKER: u8 = 0xA5;

pub struct Buffers {
    bytes: Vec<u8>,
    /// What `bytes` held before the call, or since it was spoilt.
    before: Vec<u8>,
    input: Range<usize>,
    output: Range<usize>,
    /// The output, or all of an input that a reduction may use as it likes.
    writable: Range<usize>,
}

impl Buffers {
    pub fn new(input: &[u8], shape: &Shape, description: &Description, skew: usize) -> Self {
        let Description { input_bytes, output_bytes, shared_bytes, placement, .. } = *description;
        let first = GUARD_BYTES + skew;
        let (input_at, output_at) = match shape.aliasing().filter(|_| placement != Placement::Apart)
        {
            None => (first, first + input_bytes + GUARD_BYTES),
            Some(Aliasing::InputInOutput { first: block }) => (first + block * shared_bytes, first),
            Some(Aliasing::OutputInInput { first: block }) => (first, first + block * shared_bytes),
            Some(Aliasing::OutputOverInput) => (first, first),
        };
        let ranges = [input_at..input_at + input_bytes, output_at..output_at + output_bytes];
        let mut bytes = vec![MARKER; ranges[0].end.max(ranges[1].end) + GUARD_BYTES];
        bytes[ranges[0].clone()].copy_from_slice(input);
        if shape.collective == Collective::Bcast && shape.rank == shape.root {
            bytes[ranges[1].clone()].copy_from_slice(input);
        }
        let [input, output] = ranges;
        let is_consumed = placement == Placement::InPlace && shape.collective.reduces();
        let writable = if is_consumed { input.clone() } else { output.clone() };
        Self { before: bytes.clone(), bytes, input, output, writable }
    }

    /// The input and the output.
    pub fn memory(&mut self) -> [Memory; 2] {
        let base = self.bytes.as_mut_ptr();
        [&self.input, &self.output]
            .map(|it| Memory { base: base.wrapping_add(it.start), site: None })
    }

    pub fn output(&self) -> &[u8] {
        &self.bytes[self.output.clone()]
    }

    pub fn is_untouched(&self) -> bool {
        self.bytes == self.before
    }

    pub fn is_untouched_around_output(&self) -> bool {
        let around = [0..self.writable.start, self.writable.end..self.bytes.len()];
        around.into_iter().all(|part| self.bytes[part.clone()] == self.before[part])
    }

    /// Overwrites everything, so that a peer that still reads it gets a wrong result.
    pub fn spoil(&mut self) {
        self.bytes.fill(!MARKER);
        self.before.fill(!MARKER);
    }
}
