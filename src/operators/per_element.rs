//! A user's operator on the elements of a derived datatype.

use std::marker::PhantomData;
use std::{fmt, ptr, slice};

use bytemuck::Pod;
use rondel_progress::pack::reduce_laid_out;
use rondel_progress::{Operator as Code, OperatorKind};

use crate::operators::sealed;
use crate::{Commutative, Datatype, Element, Error, ErrorKind, Operator, Result};

/// An operator that combines one whole element of a [`Datatype`] with another.
///
/// Its closure is given `left`, which comes from the lower ranks, and `right`, in which it leaves
/// `left ∘ right`. Each slice runs from an element's origin to the end of its data. What lies in
/// the gaps is unspecified, and what is written there is dropped. The rules for a closure as an
/// [`Operator`] apply, and [`Commutative`] may wrap it.
///
/// ```
/// use rondel::{Datatype, PerElement};
///
/// let pair = Datatype::of::<f64>().contiguous(2)?;
/// let hull = PerElement::new(&pair, |left: &[f64], right: &mut [f64]| {
///     right[0] = left[0].min(right[0]);
///     right[1] = left[1].max(right[1]);
/// })?;
/// let mut intervals = [0.0, 1.0, -2.0, 2.0];
/// rondel::init()?.allreduce(&mut intervals, rondel::Commutative(hull))?;
/// # Ok::<_, rondel::Error>(())
/// ```
#[derive(Clone)]
pub struct PerElement<T, F> {
    /// The user's datatype, resized to be exactly one slice. Slices then never overlap or leave
    /// the memory that holds them. Its alignment is at least `T`'s.
    layout: rondel_schedule::Datatype,
    closure: F,
    values: PhantomData<fn(&mut [T])>,
}

impl<T: Pod, F: Fn(&[T], &mut [T])> PerElement<T, F> {
    /// An operator on the elements of `datatype`, which `closure` sees as slices of `T`.
    ///
    /// # Errors
    ///
    /// If no such slice can show an element: it has no data, or has data below its origin, or `T`
    /// has no size or needs more alignment than anything in the datatype.
    pub fn new(datatype: &Datatype, closure: F) -> Result<Self> {
        let layout = as_slice(&datatype.0, size_of::<T>(), align_of::<T>()).map_err(|cause| {
            let name = std::any::type_name::<T>();
            Error::new(
                ErrorKind::Argument,
                format_args!("an operator on slices of {name}: {cause}"),
            )
        })?;
        Ok(Self { layout, closure, values: PhantomData })
    }

    /// # Safety
    /// `state` points to a `Self`, and the rest is as for a kernel on its packed elements.
    unsafe fn apply(
        state: *const (),
        to: *mut u8,
        left: *const u8,
        right: *const u8,
        bytes: usize,
    ) {
        // SAFETY: the caller's promise.
        let Self { layout, closure, .. } = unsafe { &*state.cast::<Self>() };
        let len = layout.extent().unsigned_abs() / size_of::<T>();
        let mut each = |left: *const u8, right: *mut u8, count: usize| {
            // SAFETY: each side is `count` whole extents of initialised memory, aligned for the
            // layout and so for `T`, and apart from the other side. `T` accepts any bits.
            let (left, right) = unsafe {
                (
                    slice::from_raw_parts(left.cast::<T>(), count * len),
                    slice::from_raw_parts_mut(right.cast::<T>(), count * len),
                )
            };
            for (left, right) in left.chunks_exact(len).zip(right.chunks_exact_mut(len)) {
                closure(left, right);
            }
        };
        // SAFETY: the caller's promise, and resizing left the packed form as it was.
        unsafe { reduce_laid_out(layout, to, left, right, bytes, &mut each) }
    }
}

/// `datatype`, with bounds that run from its origin over as many whole values as cover its data.
fn as_slice(
    datatype: &rondel_schedule::Datatype,
    value_bytes: usize,
    value_alignment: usize,
) -> Result<rondel_schedule::Datatype, String> {
    let (data, alignment) = (datatype.true_bounds(), datatype.alignment());
    if datatype.size() == 0 {
        return Err("the datatype has size 0".into());
    }
    if data.start < 0 {
        let below = data.start.unsigned_abs();
        return Err(format!("the datatype reaches {below} bytes below its origin"));
    }
    if value_bytes == 0 {
        return Err("that type has size 0".into());
    }
    if value_alignment > alignment {
        return Err(format!(
            "that type is aligned to {value_alignment} bytes, but the datatype only to {alignment}"
        ));
    }
    let extent = isize::try_from(data.end.unsigned_abs().next_multiple_of(value_bytes))
        .map_err(|_| "the datatype reaches further than any slice")?;
    rondel_schedule::Datatype::resized(0, extent, datatype).map_err(|error| error.to_string())
}

impl<T, F> fmt::Debug for PerElement<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerElement").field("size", &self.layout.size()).finish_non_exhaustive()
    }
}

impl<T: Pod + Element, F: Fn(&[T], &mut [T]) + Send + Sync> Operator<T> for PerElement<T, F> {}

impl<T: Pod + Element, F: Fn(&[T], &mut [T])> sealed::Operator<T> for PerElement<T, F> {
    const KIND: OperatorKind = OperatorKind::Ordered;
    type State = ();

    fn code(&self) -> Code {
        Code::Closure(Self::apply, ptr::from_ref(self).cast())
    }

    fn element_bytes(&self) -> usize {
        self.layout.size()
    }
}

impl<T: Pod + Element, F> Operator<T> for Commutative<PerElement<T, F>> where
    F: Fn(&[T], &mut [T]) + Send + Sync
{
}

impl<T: Pod + Element, F> sealed::Operator<T> for Commutative<PerElement<T, F>>
where
    F: Fn(&[T], &mut [T]),
{
    const KIND: OperatorKind = OperatorKind::Commutative;
    type State = ();

    fn code(&self) -> Code {
        self.0.code()
    }

    fn element_bytes(&self) -> usize {
        self.0.element_bytes()
    }
}
