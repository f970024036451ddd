//! A collective's arguments as MPI gives them, and what its buffers hold by them.
//!
//! An argument that MPI ignores on this rank is never read.

use std::ffi::{c_int, c_void};

use rondel_schedule::{Basic, Layout, LayoutBuilder};

use crate::errors::Invalid;
use crate::host::{Handle, Handles};
use crate::types::{CallTypes, Type};

/// An array of counts or displacements: `int`s, or the wide ones of the `_c` forms.
#[derive(Clone, Copy, derive_more::From)]
pub enum Numbers {
    Narrow(*const c_int),
    Wide(*const i64),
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

/// A buffer's packed size, and the type that ranks must agree on if it is only moved.
pub type Contents = (usize, Option<Basic>);

/// What a buffer of `blocks` blocks holds on `rank`. Its layout, if it needs one, goes to `layout`.
///
/// # Safety
/// MPI's rules hold for the buffer's arguments.
#[inline(always)]
pub unsafe fn contents(
    types: &CallTypes,
    (base, given): (*mut c_void, &Blocks),
    [blocks, rank]: [usize; 2],
    layout: &mut Option<Layout>,
) -> Result<Contents, Invalid> {
    let (bytes, basic) = match plain_contents(
        #[inline(always)]
        |it| types.usual(it),
        given,
        blocks,
    ) {
        Some(contents) => contents,
        // SAFETY: the caller's promise.
        None => unsafe { contents_of_any(types, given, blocks, rank, layout)? },
    };
    // With a layout, a null base is `MPI_BOTTOM`.
    if (base.addr() == types.host.in_place || (base.is_null() && layout.is_none())) && bytes > 0 {
        let cause = "a buffer is null, or MPI_IN_PLACE where that is not allowed";
        return Err(Invalid::new(types.host.err_buffer, cause));
    }
    Ok((bytes, basic))
}

/// The same if it has data, which lies together and is of a type that `find` knows.
#[inline(always)]
pub fn plain_contents<'a>(
    find: impl Fn(Handle) -> Option<&'a Type>,
    given: &Blocks,
    blocks: usize,
) -> Option<Contents> {
    let Blocks::Equal(count @ 1.., datatype) = *given else { return None };
    let of = find(datatype).filter(|it| it.is_plain && blocks > 0)?;
    Some(((count as usize).checked_mul(blocks)?.checked_mul(of.size)?, of.moved_as))
}

fn contents_of_equal(
    types: &CallTypes,
    (count, datatype): (i64, Handle),
    blocks: usize,
    layout: &mut Option<Layout>,
) -> Result<Contents, Invalid> {
    let elements = usize::try_from(count).ok().and_then(|count| count.checked_mul(blocks));
    let elements = elements.ok_or_else(|| bad_count(types, count))?;
    if elements == 0 {
        return Ok((0, None));
    }
    let of = types.find(datatype)?;
    let bytes = elements.checked_mul(of.size).ok_or_else(|| bad_count(types, count))?;
    if !of.is_plain {
        let repeated = Layout::repeated(&of.datatype, elements, 0);
        *layout = Some(repeated.map_err(|cause| Invalid::new(types.host.err_count, cause))?);
    }
    Ok((bytes, of.moved_as))
}

/// # Safety
/// As for [`contents`].
#[inline(never)]
unsafe fn contents_of_any(
    types: &CallTypes,
    &given: &Blocks,
    blocks: usize,
    rank: usize,
    made: &mut Option<Layout>,
) -> Result<Contents, Invalid> {
    let (counts, displacements, datatypes) = match given {
        Blocks::Equal(count, datatype) => {
            return contents_of_equal(types, (count, datatype), blocks, made);
        }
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
        return contents_of_equal(types, (unsafe { counts.get(rank) }, datatype), 1, made);
    }
    let (mut layout, mut next) = (LayoutBuilder::new(true), 0i64);
    let too_large = |cause| Invalid::new(types.host.err_count, cause);
    // SAFETY: the caller's promise.
    let count_of = |block| unsafe { counts.get(block) };
    // A type is looked at only if a block has elements of it.
    let (mut held, mut shared, mut unit) = (None, None, 1);
    if let Ok(datatype) = datatypes
        && (0..blocks).any(|block| count_of(block) > 0)
    {
        let of = match types.usual(datatype) {
            Some(of) => of,
            None => &**held.insert(types.find(datatype)?),
        };
        (shared, unit) = (Some(of), of.datatype.extent());
    }
    for block in 0..blocks {
        // SAFETY: the caller's promise.
        let (count, displacement) =
            (count_of(block), displacements.map_or(next, |it| unsafe { it.get(block) }));
        let elements = usize::try_from(count).map_err(|_| bad_count(types, count))?;
        let origin = (displacement as isize).saturating_mul(unit);
        next = displacement.saturating_add(count);
        match (shared, datatypes) {
            (Some(of), _) => layout.push(elements, origin, &of.datatype).map_err(too_large)?,
            (_, Err(each)) if elements > 0 => {
                // SAFETY: the caller's promise.
                let of = types.find(unsafe { types.host.read(each, block) })?;
                layout.push(elements, origin, &of.datatype).map_err(too_large)?;
            }
            _ => layout.push_empty(),
        }
    }
    let bytes = made.insert(layout.finish().map_err(too_large)?).bytes();
    Ok((bytes, shared.and_then(|of| of.moved_as)))
}
