//! A collective's arguments as MPI gives them, and the views of its buffers that they amount to.
//!
//! An argument that MPI ignores on this rank is never read.

use std::ffi::{c_int, c_void};

use rondel::raw::View;
use rondel_schedule::Layout;
use smallvec::SmallVec;

use crate::errors::Invalid;
use crate::host::{Handle, Handles};
use crate::types::{CallTypes, Type};

/// An array of counts or displacements: `int`s, or the wide ones of the `_c` forms.
#[derive(Clone, Copy)]
pub enum Numbers {
    Narrow(*const c_int),
    Wide(*const i64),
}

impl From<*const c_int> for Numbers {
    fn from(numbers: *const c_int) -> Self {
        Self::Narrow(numbers)
    }
}

impl From<*const i64> for Numbers {
    fn from(numbers: *const i64) -> Self {
        Self::Wide(numbers)
    }
}

impl Numbers {
    fn is_null(self) -> bool {
        match self {
            Self::Narrow(numbers) => numbers.is_null(),
            Self::Wide(numbers) => numbers.is_null(),
        }
    }

    /// # Safety
    /// It has more than `index` entries.
    unsafe fn get(self, index: usize) -> i64 {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Narrow(numbers) => numbers.add(index).read().into(),
                Self::Wide(numbers) => numbers.add(index).read(),
            }
        }
    }
}

/// What each block of a buffer holds.
#[derive(Clone, Copy)]
pub enum Blocks {
    /// This many elements.
    Equal(i64, Handle),
    /// Counts, and displacements in extents; with none, each block follows the last.
    Varying(Numbers, Option<Numbers>, Handle),
    /// Counts, displacements in bytes, and types.
    Mixed(Numbers, Numbers, Handles),
    /// The count of this rank, among those of all.
    Own(Numbers, Handle),
}

#[derive(Clone, Copy)]
pub struct Buffer {
    pub base: *mut c_void,
    pub blocks: Blocks,
}

impl Buffer {
    /// For a collective that lacks this buffer.
    pub const NONE: Self = Self { base: std::ptr::null_mut(), blocks: Blocks::Equal(0, Handle(0)) };

    #[inline(always)]
    pub fn equal(base: *mut c_void, count: impl Into<i64>, datatype: Handle) -> Self {
        Self { base, blocks: Blocks::Equal(count.into(), datatype) }
    }

    pub fn varying(
        base: *mut c_void,
        counts: impl Into<Numbers>,
        displacements: impl Into<Numbers>,
        datatype: Handle,
    ) -> Self {
        Self { base, blocks: Blocks::Varying(counts.into(), Some(displacements.into()), datatype) }
    }

    pub fn mixed(
        base: *mut c_void,
        counts: impl Into<Numbers>,
        displacements: impl Into<Numbers>,
        datatypes: Handles,
    ) -> Self {
        Self { base, blocks: Blocks::Mixed(counts.into(), displacements.into(), datatypes) }
    }
}

/// The arguments of one call, but for its communicator.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub input: Buffer,
    pub output: Buffer,
    pub root: c_int,
    /// The operator, and the type that it works on.
    pub operator: (Handle, Handle),
}

impl Arguments {
    #[inline(always)]
    pub fn moving(input: Buffer, output: Buffer) -> Self {
        Self { input, output, root: 0, operator: Default::default() }
    }

    #[inline(always)]
    pub fn reducing(
        send: *mut c_void,
        recv: *mut c_void,
        count: impl Into<i64> + Copy,
        datatype: Handle,
        operator: Handle,
    ) -> Self {
        let [input, output] = [send, recv].map(|base| Buffer::equal(base, count, datatype));
        Self { operator: (operator, datatype), ..Self::moving(input, output) }
    }

    #[inline(always)]
    pub fn rooted(self, root: c_int) -> Self {
        Self { root, ..self }
    }
}

#[cold]
fn bad_count(types: &CallTypes, count: i64) -> Invalid {
    Invalid::new(types.host.err_count, format!("a count is {count}"))
}

/// The view of a buffer of `blocks` blocks, on `rank`.
///
/// # Safety
/// MPI's rules hold for the buffer's arguments.
#[inline(always)]
pub unsafe fn view(
    types: &CallTypes,
    buffer: &Buffer,
    blocks: usize,
    rank: usize,
) -> Result<View, Invalid> {
    let view = match buffer.blocks {
        Blocks::Equal(count, datatype) => view_of_equal(types, count, datatype, blocks),
        // SAFETY: the caller's promise.
        given => unsafe { view_of_given(types, given, blocks, rank) },
    }?;
    // With a layout, a null base is `MPI_BOTTOM`.
    let address = buffer.base.addr();
    if view.bytes > 0 && (address == types.host.in_place || (address == 0 && view.layout.is_none()))
    {
        let cause = "a buffer is null, or MPI_IN_PLACE where that is not allowed";
        return Err(Invalid::new(types.host.err_buffer, cause));
    }
    Ok(view)
}

#[inline(always)]
fn view_of_equal(
    types: &CallTypes,
    count: i64,
    datatype: Handle,
    blocks: usize,
) -> Result<View, Invalid> {
    let elements = usize::try_from(count).ok().and_then(|count| count.checked_mul(blocks));
    let elements = elements.ok_or_else(|| bad_count(types, count))?;
    if elements == 0 {
        return Ok(View { unit: 1, ..View::default() });
    }
    let of = types.find(datatype)?;
    let bytes = elements.checked_mul(of.size).ok_or_else(|| bad_count(types, count))?;
    let layout = if of.is_plain { None } else { Some(repeated(types, &of, elements)?) };
    Ok(View { bytes, layout, basic: of.moved_as, unit: 1, is_staged: false })
}

#[inline(never)]
fn repeated(types: &CallTypes, of: &Type, elements: usize) -> Result<Layout, Invalid> {
    Layout::repeated(&of.datatype, elements, 0)
        .map_err(|cause| Invalid::new(types.host.err_count, cause))
}

/// # Safety
/// As for [`view`].
#[inline(never)]
unsafe fn view_of_given(
    types: &CallTypes,
    given: Blocks,
    blocks: usize,
    rank: usize,
) -> Result<View, Invalid> {
    let (counts, displacements, datatypes) = match given {
        Blocks::Equal(count, datatype) => return view_of_equal(types, count, datatype, blocks),
        Blocks::Own(counts, datatype) | Blocks::Varying(counts, None, datatype) => {
            (counts, None, Ok(datatype))
        }
        Blocks::Varying(counts, displacements, datatype) => (counts, displacements, Ok(datatype)),
        Blocks::Mixed(counts, displacements, datatypes) => {
            (counts, Some(displacements), Err(datatypes))
        }
    };
    let is_null = counts.is_null()
        || displacements.is_some_and(Numbers::is_null)
        || datatypes.is_err_and(|it| it.0.is_null());
    if is_null && blocks > 0 {
        let cause = "an array of counts, displacements or types is null";
        return Err(Invalid::new(types.host.err_arg, cause));
    }
    if let Blocks::Own(_, datatype) = given {
        // SAFETY: the caller's promise.
        return view_of_equal(types, unsafe { counts.get(rank) }, datatype, 1);
    }
    let nothing = types.find(Handle(types.host.byte))?;
    let (mut parts, mut next, mut shared) =
        (SmallVec::<[_; 16]>::with_capacity(blocks), 0i64, None);
    for block in 0..blocks {
        // SAFETY: the caller's promise.
        let (count, displacement) =
            unsafe { (counts.get(block), displacements.map_or(next, |it| it.get(block))) };
        let elements = usize::try_from(count).map_err(|_| bad_count(types, count))?;
        next = displacement.saturating_add(count);
        let (of, unit) = match datatypes {
            _ if elements == 0 => (nothing.clone(), 0),
            // SAFETY: the caller's promise.
            Err(datatypes) => (types.find(unsafe { types.host.read(datatypes, block) })?, 1),
            Ok(datatype) => {
                let of = shared.take().map_or_else(|| types.find(datatype), Ok)?;
                (shared.insert(of.clone()).clone(), of.datatype.extent())
            }
        };
        parts.push((elements, (displacement as isize).saturating_mul(unit), of));
    }
    let layout = Layout::cut(parts.iter().map(|(count, at, of)| (*count, *at, &of.datatype)));
    let layout = layout.map_err(|cause| Invalid::new(types.host.err_count, cause))?;
    let basic =
        parts.iter().find(|part| part.0 > 0 && datatypes.is_ok()).and_then(|part| part.2.moved_as);
    Ok(View { bytes: layout.bytes(), layout: Some(layout), basic, unit: 1, is_staged: false })
}
