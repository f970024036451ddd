//! One buffer that holds both the input and the output of a call, in different places.

use derive_more::{Deref, DerefMut};
use rondel_progress::Memory;
use rondel_schedule::{Datatype, DatatypeError, LayoutBlock};

use crate::buffers::kinds::sealed::{self, View};
use crate::{Borrowed, BufferMut, Buffers, Layout, Slice};

/// The [`Buffers`] of a call as two layouts of one buffer, such as the faces and the ghost cells of
/// a halo exchange. It dereferences to the buffer.
///
/// It is an error of the call if the output names a byte of the input.
///
/// ```
/// use rondel::{Disjoint, Layout};
///
/// let rows = rondel::spawn(2, |world| {
///     let ring = world.cartesian(&[2], &[true]).unwrap();
///     let faces = Layout::displaced(&[1, 1], &[1, 2]);
///     let ghosts = Layout::displaced(&[1, 1], &[0, 3]);
///     let mut row = [0, 10 * ring.rank() + 1, 10 * ring.rank() + 2, 0];
///     let mut halo = Disjoint::new(&mut row, &faces, &ghosts);
///     for _step in 0..3 {
///         ring.neighbor_alltoallv(&mut halo).unwrap();
///     }
///     drop(halo);
///     row
/// })?;
/// assert_eq!(rows, [[12, 1, 2, 11], [2, 11, 12, 1]]);
///
/// let (first, both) = (Layout::displaced(&[1], &[1]), Layout::counts(&[2]));
/// let error = rondel::init()?.alltoallv(Disjoint::new(&mut [0; 2], &first, &both)).unwrap_err();
/// assert!(error.to_string().contains("the output overlaps the input"));
/// # Ok::<_, rondel::Error>(())
/// ```
#[derive(Debug, Deref, DerefMut)]
pub struct Disjoint<B: Slice> {
    #[deref]
    #[deref_mut]
    buffer: B,
    input: Layout<B::Element>,
    output: Layout<B::Element>,
    clash: Result<bool, DatatypeError>,
}

/// Whether a block of `input` and all of `output` name some byte twice between them. The blocks of
/// the input are taken singly, since they may overlap each other, as faces do at corners.
fn clash(input: &[LayoutBlock], output: &[LayoutBlock]) -> Result<bool, DatatypeError> {
    let byte = Datatype::opaque(1);
    let part = |block: &LayoutBlock| {
        let datatype = block.datatype.as_ref().unwrap_or(&byte).clone();
        (block.packed.len() / datatype.size().max(1), block.displacement, datatype)
    };
    let mut parts: Vec<_> = output.iter().map(part).collect();
    for block in input.iter().filter(|block| !block.packed.is_empty()) {
        parts.push(part(block));
        let both =
            rondel_schedule::Layout::cut(parts.iter().map(|part| (part.0, part.1, &part.2)))?;
        if both.overlaps()? {
            return Ok(true);
        }
        parts.pop();
    }
    Ok(false)
}

impl<B: Slice + BufferMut> Disjoint<B> {
    /// `buffer`, read as `input` says and written as `output` says.
    ///
    /// This compares the two layouts, so for repeated calls keep the result, and pass a `&mut` to it.
    pub fn new(buffer: B, input: &Layout<B::Element>, output: &Layout<B::Element>) -> Self {
        let clash = clash(input.compiled_blocks(), output.compiled_blocks());
        Self { buffer, input: input.clone(), output: output.clone(), clash }
    }

    /// The buffer.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

impl<B: Slice + BufferMut> Buffers for Disjoint<B> {
    type Element = B::Element;
}
impl<B: Slice + Borrowed> Borrowed for Disjoint<B> {}
impl<B: Slice + Borrowed> sealed::Borrowed for Disjoint<B> {}

impl<B: Slice + BufferMut> sealed::Buffers for Disjoint<B> {
    const IS_PAIR: bool = true;

    fn input_view(&self) -> Result<View, String> {
        self.input.view_within(&self.buffer)
    }

    fn output_view(&self) -> Result<View, String> {
        let view = self.output.view_to_write_within(&self.buffer)?;
        match &self.clash {
            Ok(false) => Ok(view),
            Ok(true) => Err("overlaps the input".to_owned()),
            Err(cause) => Err(format!("has a bad layout: {cause}")),
        }
    }

    fn memory(&mut self) -> [Memory; 2] {
        [self.buffer.writable(); 2]
    }
}

impl<B: Slice + BufferMut> Buffers for &mut Disjoint<B> {
    type Element = B::Element;
}

impl<B: Slice + BufferMut> sealed::Buffers for &mut Disjoint<B> {
    const IS_PAIR: bool = true;

    fn input_view(&self) -> Result<View, String> {
        Disjoint::input_view(self)
    }

    fn output_view(&self) -> Result<View, String> {
        Disjoint::output_view(self)
    }

    fn memory(&mut self) -> [Memory; 2] {
        Disjoint::memory(self)
    }
}
