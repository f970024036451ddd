//! Asking the host how a datatype was made.

use std::ffi::c_int;
use std::sync::LazyLock;

use bytemuck::cast_slice;
use rondel_schedule::Datatype;
use smallvec::SmallVec;

use super::Type;
use super::constructors::{Arguments, construct};
use crate::errors::Invalid;
use crate::host::{Handles, Host, find, pmpi};
use crate::threads::Counted;

/// Only these can describe a type from one of MPI-4's large-count constructors.
static HAS_LARGE_COUNTS: LazyLock<bool> =
    LazyLock::new(|| find(c"PMPI_Type_get_envelope_c").is_some());

/// A constructor, and how many integers, addresses, large counts and types it took.
///
/// # Safety
/// The type is alive.
#[inline(always)]
pub unsafe fn envelope(id: usize) -> (c_int, [usize; 4]) {
    let (mut combiner, mut large, mut small) = (0, [0i64; 4], [0 as c_int; 4]);
    let (l, s) = (large.as_mut_ptr(), small.as_mut_ptr());
    // SAFETY: the caller's promise; each answer has its place.
    unsafe {
        if *HAS_LARGE_COUNTS {
            pmpi!(Type_get_envelope_c(id, l, l.add(1), l.add(2), l.add(3), &raw mut combiner));
        } else {
            pmpi!(Type_get_envelope(id, s, s.add(1), s.add(3), &raw mut combiner));
        }
    }
    (combiner, std::array::from_fn(|index| large[index] as usize + small[index] as usize))
}

/// The size, lower bound and extent of the live type `id`.
pub fn measure(id: usize) -> (usize, isize, isize) {
    let (mut size, mut lower_bound, mut extent) = (0, 0, 0);
    // SAFETY: each answer has its place.
    unsafe {
        pmpi!(Type_size_x(id, &raw mut size));
        pmpi!(Type_get_extent_x(id, &raw mut lower_bound, &raw mut extent));
    }
    (size, lower_bound, extent)
}

/// A constructor and its arguments, which are all that a derived type depends on.
pub struct Recipe {
    /// The envelope, the integers, addresses and large counts, and the handles of the parts.
    words: SmallVec<[usize; 16]>,
    lens: [usize; 4],
    parts: Vec<Counted<Type>>,
}

impl Recipe {
    /// Room for the arguments that an [`envelope`] tells of.
    #[inline(always)]
    pub fn new(combiner: c_int, lens: [usize; 4]) -> Self {
        let len = 1 + lens[0].div_ceil(2) + lens[1] + lens[2] + lens[3];
        let mut words = match len {
            ..=16 => SmallVec::from_buf_and_len([0; 16], len),
            _ => vec![0; len].into(),
        };
        // Only short recipes are compared, and their total gives the last length.
        words[0] = lens[0] << 32 | lens[1] << 40 | lens[2] << 48 | combiner as usize;
        Self { words, lens, parts: Vec::new() }
    }

    /// Where the addresses, the large counts and the parts begin.
    fn starts(&self) -> [usize; 3] {
        let addresses = 1 + self.lens[0].div_ceil(2);
        [addresses, addresses + self.lens[1], addresses + self.lens[1] + self.lens[2]]
    }

    /// Fills it in from the live type `id`, whose envelope it was made for.
    #[inline(always)]
    pub fn read(&mut self, id: usize) {
        let ([ints, addresses, large, types], words) = (self.lens, self.words.as_mut_ptr());
        let (i, [a, l, t]) = (words.wrapping_add(1), self.starts().map(|n| words.wrapping_add(n)));
        // SAFETY: each list has the room that the envelope asks for.
        unsafe {
            if *HAS_LARGE_COUNTS {
                pmpi!(Type_get_contents_c(id, ints, addresses, large, types, i, a, l, t));
            } else {
                pmpi!(Type_get_contents(id, ints, addresses, types, i, a, t));
            }
        }
    }

    fn handles(&mut self) -> Handles {
        let [.., start] = self.starts();
        Handles(self.words[start..].as_mut_ptr().cast())
    }

    /// The handle of the first part that has no translation yet.
    pub fn next_part(&mut self, host: &Host) -> Option<usize> {
        let index = self.parts.len();
        // SAFETY: the host has written these handles.
        (index < self.lens[3]).then(|| unsafe { host.read(self.handles(), index) }.0)
    }

    pub fn add_part(&mut self, part: Counted<Type>) {
        self.parts.push(part);
    }

    /// Gives the parts' handles back. Only a predefined one keeps its meaning, so if any is derived, the
    /// addresses of the translations take the handles' place.
    pub fn release_parts(&mut self, host: &Host) {
        if self.parts.iter().all(|part| part.is_predefined()) {
            return;
        }
        let handles = self.handles();
        // Backwards, since a handle may be narrower than an address.
        for (index, part) in self.parts.iter().enumerate().rev() {
            // SAFETY: the host has made a reference to each derived part, and each has a word of room.
            unsafe {
                if !part.is_predefined() {
                    pmpi!(Type_free(&mut host.read(handles, index).0 as *mut usize));
                }
                handles.0.cast::<*const Type>().add(index).write(&raw const **part);
            }
        }
        self.words[0] |= 1 << 63;
    }

    pub fn hash(&self) -> usize {
        self.words.iter().fold(0, |hash: usize, word| hash.wrapping_mul(8191).wrapping_add(*word))
    }

    pub fn is(&self, other: &Self) -> bool {
        self.words == other.words
    }

    /// Translates the live type `id`, from which it was read.
    pub fn make(&self, host: &Host, id: usize) -> Result<Type, Invalid> {
        let (Self { words, lens, parts }, [addresses, large, types]) = (self, self.starts());
        let (combiner, (size, lower_bound, extent)) = (words[0] as c_int, measure(id));
        let mut arguments = Arguments {
            integers: cast_slice(&words[1..])[..lens[0]].iter(),
            addresses: cast_slice(&words[addresses..large]).iter(),
            large: (lens[2] > 0).then(|| cast_slice(&words[large..types]).iter()),
        };
        let made = construct(host, combiner, &mut arguments, parts).and_then(|made| match made {
            // The host has the last word on bounds, since it pads structs.
            Some(made) if (made.lower_bound(), made.extent()) != (lower_bound, extent) => {
                Datatype::resized(lower_bound, extent, &made).map(Some)
            }
            made => Ok(made),
        });
        let made = made.and_then(|made| made.map(Datatype::flattened).transpose());
        let made = made.map_err(|cause| Invalid::new(host.err_type, cause))?;
        let Some(datatype) = made.filter(|made| made.size() == size) else {
            let cause = format!("a datatype with combiner {combiner} cannot be translated");
            return Err(Invalid::new(host.err_type, cause));
        };
        let mut scalars = parts.iter().filter(|part| part.size > 0).map(|part| part.scalar);
        let first = scalars.next().flatten();
        let words = parts.iter().fold(words.len(), |all, part| all.saturating_add(part.words));
        Ok(Type::new(datatype, first.filter(|_| scalars.all(|scalar| scalar == first)), words))
    }
}
