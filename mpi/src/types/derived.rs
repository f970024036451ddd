//! Translating a datatype by asking the host how it was made.

use std::ffi::c_int;
use std::sync::LazyLock;

use rondel_schedule::Datatype;
use rustc_hash::FxHashMap;

use super::constructors::{Arguments, construct};
use super::{Scalar, Type, predefined};
use crate::host::{Handle, Handles, find, pmpi, text_of};
use crate::job::Job;

/// Only these can describe a type from one of MPI-4's large-count constructors.
static HAS_LARGE_COUNTS: LazyLock<bool> =
    LazyLock::new(|| find(c"PMPI_Type_get_envelope_c").is_some());

/// A constructor, and how many integers, addresses, large counts and types it took.
///
/// # Safety
/// The type is alive.
unsafe fn envelope(id: usize) -> (c_int, [usize; 4]) {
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

impl Job {
    pub(super) fn is_named(&self, handle: Handle) -> bool {
        let id = self.host.id(handle);
        // SAFETY: MPI's rules.
        id != self.host.datatype_null && id != 0 && unsafe { envelope(id) }.0 == self.host.named
    }

    /// Translates the live type `id`, which is `depth` levels inside the one that was asked for.
    pub(super) fn translate(&self, id: usize, depth: usize) -> Result<Type, String> {
        if depth > Datatype::MAX_NESTING {
            return Err(format!("a datatype nests more than {} deep", Datatype::MAX_NESTING));
        }
        let host = &self.host;
        let (mut size, mut lower_bound, mut extent) = (0i64, 0i64, 0i64);
        // SAFETY: the type is alive, and each answer has its place.
        let (combiner, lens) = unsafe {
            pmpi!(Type_size_x(id, &raw mut size));
            pmpi!(Type_get_extent_x(id, &raw mut lower_bound, &raw mut extent));
            envelope(id)
        };
        let (size, lower_bound, extent) = (size as usize, lower_bound as isize, extent as isize);
        let predefined = match combiner {
            _ if combiner == host.named => {
                let (mut name, mut len) = ([0u8; 256], 0);
                // SAFETY: no ABI has longer names.
                unsafe { pmpi!(Type_get_name(id, name.as_mut_ptr(), &raw mut len)) };
                Some(predefined::named(&text_of(&name), size, extent))
            }
            _ if combiner == host.f90_integer => {
                Some(predefined::holding(Scalar::signed(size), size, extent))
            }
            _ if combiner == host.f90_real => {
                Some(predefined::holding(Scalar::float(size), size, extent))
            }
            _ if combiner == host.f90_complex => {
                Some(predefined::holding(Scalar::complex(size), size, extent))
            }
            _ => None,
        };
        if let Some(predefined) = predefined {
            return predefined.map_err(|cause| cause.to_string());
        }

        let (mut arguments, parts) = self.contents(id, lens, depth)?;
        let made = construct(host, combiner, &mut arguments, &parts).and_then(|made| match made {
            // The host has the last word on bounds, since it pads structs.
            Some(made) if (made.lower_bound(), made.extent()) != (lower_bound, extent) => {
                Datatype::resized(lower_bound, extent, &made).map(Some)
            }
            made => Ok(made),
        });
        let datatype = made.map_err(|cause| cause.to_string())?.filter(|made| made.size() == size);
        let datatype = datatype
            .ok_or_else(|| format!("a datatype with combiner {combiner} cannot be translated"))?;
        let mut scalars = parts.iter().filter(|part| part.size > 0).map(|part| part.scalar);
        let first = scalars.next().flatten();
        Ok(Type::new(datatype, first.filter(|_| scalars.all(|scalar| scalar == first)), false))
    }

    fn contents(
        &self,
        id: usize,
        lens: [usize; 4],
        depth: usize,
    ) -> Result<(Arguments, Vec<Type>), String> {
        // One entry to spare, so that no list is a dangling pointer.
        let (mut integers, mut addresses) =
            (vec![0 as c_int; lens[0] + 1], vec![0isize; lens[1] + 1]);
        let (mut large, mut ids) = (vec![0i64; lens[2] + 1], vec![0usize; lens[3] + 1]);
        let (i, a, l, handles) = (
            integers.as_mut_ptr(),
            addresses.as_mut_ptr(),
            large.as_mut_ptr(),
            Handles(ids.as_mut_ptr().cast()),
        );
        // SAFETY: the type is alive, and each list has the room that its envelope asks for.
        unsafe {
            if *HAS_LARGE_COUNTS {
                pmpi!(Type_get_contents_c(
                    id, lens[0], lens[1], lens[2], lens[3], i, a, l, handles
                ));
            } else {
                pmpi!(Type_get_contents(
                    id,
                    lens[0] as c_int,
                    lens[1] as c_int,
                    lens[3] as c_int,
                    i,
                    a,
                    handles
                ));
            }
        }
        // A struct may name one type many times, and that may hold at every level.
        let mut translated = FxHashMap::<usize, Result<Type, String>>::default();
        // SAFETY: the host has written this many handles.
        let ids: Vec<usize> =
            (0..lens[3]).map(|index| unsafe { self.host.read(handles, index) }.0).collect();
        let mut translate = |id: usize| match self.types.predefined(id) {
            Some(known) => Ok(known.clone()),
            None => translated.entry(id).or_insert_with(|| self.translate(id, depth + 1)).clone(),
        };
        let parts: Vec<_> = ids.iter().map(|&id| translate(id)).collect();
        for (mut id, part) in ids.into_iter().zip(&parts) {
            if part.as_ref().is_ok_and(|part| !part.is_predefined) {
                // SAFETY: the host made this reference for us.
                unsafe { pmpi!(Type_free(&raw mut id)) };
            }
        }
        let large = (lens[2] > 0).then(|| large.into_iter());
        let arguments =
            Arguments { integers: integers.into_iter(), addresses: addresses.into_iter(), large };
        Ok((arguments, parts.into_iter().collect::<Result<_, _>>()?))
    }
}
