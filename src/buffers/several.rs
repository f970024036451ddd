//! A list of separate buffers as one, through a layout with a block for each.

use derive_more::{Deref, DerefMut};
use rondel_progress::Memory;
use rondel_schedule::{Basic, Datatype, LayoutBuilder};

use crate::buffers::kinds::sealed::{self, View};
use crate::buffers::kinds::view_of_slice;
use crate::{Borrowed, Buffer, BufferMut};

/// Several buffers of one element type as one [`Buffer`]: their elements, one buffer after another.
///
/// It wraps a `Vec`, an array or a slice of buffers, or a reference to one, and dereferences to that.
/// The call sends them as one message, with no staging copy. Other ranks may split the same elements
/// differently, or not at all. Where a call takes blocks of different sizes, each buffer is one block.
///
/// ```
/// use rondel::{Mean, Several};
///
/// # let comm = rondel::init()?;
/// let (mut weights, mut bias) = (vec![1.0_f32; 1000], [0.5; 10]);
/// comm.bcast(Several([&mut weights[..], &mut bias[..]]), 0)?;
///
/// let mut layers = vec![weights, bias.to_vec()];
/// comm.allreduce(Several(&mut layers), Mean)?;
/// let Several(layers) = comm.iallreduce(Several(layers), Mean)?.wait()?;
/// assert_eq!(layers[1], [0.5; 10]);
/// # Ok::<_, rondel::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Deref, DerefMut)]
pub struct Several<L>(pub L);

/// What holds the buffers. It cannot be `AsRef`, which may give other ones each time.
///
/// All have one type, so their elements either all move with the list or all stay. Either way the
/// distances between them stay as a view has said.
pub trait List: Send + Sync {
    type Part: Buffer;

    fn parts(&self) -> &[Self::Part];
}

pub trait ListMut: List {
    fn parts_mut(&mut self) -> &mut [Self::Part];
}

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty),*) => {$(
        impl<$($generics)*> List for $list {
            type Part = P;

            fn parts(&self) -> &[P] {
                self
            }
        }

        impl<$($generics)*> ListMut for $list {
            fn parts_mut(&mut self) -> &mut [P] {
                self
            }
        }
    )*};
}

lists!([P: Buffer] [P], [P: Buffer] Vec<P>, [P: Buffer] Box<[P]>, [P: Buffer, const N: usize] [P; N]);

macro_rules! references {
    ($($reference:ty),*) => {$(
        impl<L: List + ?Sized> List for $reference {
            type Part = L::Part;

            fn parts(&self) -> &[L::Part] {
                L::parts(self)
            }
        }
    )*};
}

references!(&L, &mut L);

impl<L: ListMut + ?Sized> ListMut for &mut L {
    fn parts_mut(&mut self) -> &mut [L::Part] {
        L::parts_mut(self)
    }
}

impl<L: List> Buffer for Several<L> {
    type Element = <L::Part as Buffer>::Element;
}
impl<L: ListMut<Part: BufferMut>> BufferMut for Several<L> {}

macro_rules! borrowed {
    ($([$($generics:tt)*] $list:ty),*) => {$(
        impl<$($generics)*> Borrowed for Several<$list> {}
        impl<$($generics)*> sealed::Borrowed for Several<$list> {}
    )*};
}

borrowed!([L: ?Sized] &mut L, [P: Borrowed] Vec<P>, [P: Borrowed] Box<[P]>);
borrowed!([P: Borrowed, const N: usize] [P; N]);

/// The origin is the address of the first part.
fn view_of<P: Buffer>(parts: &[P], view: fn(&P) -> Result<View, String>) -> Result<View, String> {
    let address = |part: &P| part.readable().base.addr();
    let (origin, byte) = (parts.first().map_or(0, address), Datatype::basic(Basic::U8));
    let (mut layout, mut content) = (LayoutBuilder::new(true), None);
    let too_large = |cause| format!("has parts that cannot be described: {cause}");
    for (number, part) in parts.iter().enumerate() {
        let view = view(part).map_err(|cause| format!("has a part {number} that {cause}"))?;
        if view.is_staged {
            return Err(format!("has a part {number} on a device, which needs a call of its own"));
        }
        let offset = address(part).wrapping_sub(origin) as isize;
        match &view.layout {
            None => layout.push(view.bytes, offset, &byte).map_err(too_large)?,
            Some(own) => own.blocks().iter().try_for_each(|block| {
                let datatype = block.datatype.as_ref().unwrap_or(&byte);
                // The layout of a slice may be endless.
                let count = block.packed.len().min(view.bytes) / datatype.size();
                let origin = offset.wrapping_add(block.displacement);
                layout.push(count, origin, datatype).map_err(too_large)
            })?,
        }
        if view.bytes > 0 {
            let own = (view.basic, view.unit);
            content = Some(if content.is_none_or(|it| it == own) { own } else { (None, 1) });
        }
    }
    let (layout, plain) = (layout.finish().map_err(too_large)?, view_of_slice::<P::Element>(0));
    let (basic, unit) = content.unwrap_or((plain.basic, plain.unit));
    Ok(View { bytes: layout.bytes(), layout: Some(layout), basic, unit, is_staged: false })
}

/// The origin, from which all of `parts` are reached.
fn origin_of(parts: impl Iterator<Item = Memory>) -> Memory {
    let first = parts.map(|part| part.base.expose_provenance()).reduce(|first, _| first);
    Memory { base: std::ptr::with_exposed_provenance_mut(first.unwrap_or(1)), site: None }
}

impl<L: List> sealed::Buffer for Several<L> {
    fn view(&self) -> Result<View, String> {
        view_of(self.0.parts(), L::Part::view)
    }

    fn readable(&self) -> Memory {
        origin_of(self.0.parts().iter().map(L::Part::readable))
    }
}

impl<L: ListMut<Part: BufferMut>> sealed::BufferMut for Several<L> {
    /// Each part is borrowed mutably, so no two overlap.
    fn view_to_write(&self) -> Result<View, String> {
        view_of(self.0.parts(), L::Part::view_to_write)
    }

    fn writable(&mut self) -> Memory {
        origin_of(self.0.parts_mut().iter_mut().map(L::Part::writable))
    }
}
