//! The elements of a self-sizing call: how they lie, and what ranks compare of their type.

use std::hash::{BuildHasher, Hash};

use bytemuck::{Pod, Zeroable};
use rondel_schedule::{Basic, Datatype};
use rustc_hash::FxBuildHasher;

use crate::error::{Cause, Disagreement, What};

/// An element type as it crosses the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ElementType {
    /// One more than the discriminant of its basic type, or 0.
    basic: u16,
    /// Of whatever else tells it from the other types of its size.
    digest: u16,
    bytes: u32,
}

impl ElementType {
    /// That of values which are sent in an encoding.
    pub const ENCODED: Self = Self { basic: u16::MAX, digest: 0, bytes: 1 };

    /// One of `bytes`, which is made of `basic` if that is known. Ranks must also agree on its `name`.
    pub fn new(basic: Option<Basic>, bytes: usize, name: impl Hash) -> Self {
        let (basic, digest) = (basic.map_or(0, |it| it as u16 + 1), FxBuildHasher.hash_one(name));
        Self { basic, digest: digest as u16, bytes: u32::try_from(bytes).unwrap_or(u32::MAX) }
    }

    /// Fails unless the second of `ranks`, which has `theirs`, agrees with the first.
    pub(super) fn check(self, theirs: Self, ranks: [usize; 2]) -> Result<(), Cause> {
        if self == theirs {
            return Ok(());
        }
        let mut names = [self, theirs].map(Self::name);
        if names[0] == names[1] {
            names[1] = "another of that size".to_owned();
        }
        Err(Cause::Disagreement(Disagreement::new(ranks, What::Elements(Box::new(names)))))
    }

    fn name(self) -> String {
        let bytes = self.bytes as usize;
        match Basic::ALL.get(usize::from(self.basic).wrapping_sub(1)) {
            _ if self == Self::ENCODED => "encoded values".to_owned(),
            Some(basic) if basic.fields().1 == bytes => basic.to_string(),
            Some(basic) => format!("rows of {} {basic}", bytes / basic.fields().1),
            None => format!("one of {bytes} bytes"),
        }
    }
}

/// What a call knows of the `T` that its vectors hold.
#[derive(Clone)]
pub struct Element {
    /// What its ranks compare.
    pub compared: ElementType,
    /// The datatype of a `T` that has padding, which must not be sent.
    pub padded: Option<Datatype>,
}

impl Element {
    /// One with no padding.
    pub const fn plain(compared: ElementType) -> Self {
        Self { compared, padded: None }
    }

    /// The size of `count` elements, if they can be copied as they lie into `room` bytes.
    pub(super) fn bytes_within<T>(&self, count: usize, room: usize) -> Option<usize> {
        let bytes = count.checked_mul(size_of::<T>())?;
        (bytes == 0 || (bytes <= room && self.padded.is_none())).then_some(bytes)
    }
}
