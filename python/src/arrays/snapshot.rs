//! A copy of an input that shares memory with its call's output.

use pyo3::prelude::*;
use rondel_progress::pack::pack;
use rondel_progress::{Memory, View};
use rondel_schedule::{Basic, Datatype, Layout};

use super::buffer::Buffer;
use crate::error::invalid;

/// The input's packed bytes, in the vector's capacity.
pub struct Snapshot(Vec<u8>);

impl Snapshot {
    /// Gives it with its view, which is cut as the input's is.
    pub fn of(input: &Buffer) -> PyResult<(Self, View)> {
        let (view, mut packed, byte) = (input.view(), Vec::<u8>::new(), Datatype::basic(Basic::U8));
        packed.try_reserve_exact(view.bytes).map_err(|_| {
            invalid("the input shares memory with the output, and there is no room to copy it")
        })?;
        for block in input.blocks().into_iter().filter(|block| !block.packed.is_empty()) {
            let from = std::ptr::with_exposed_provenance(block.displacement as usize);
            // SAFETY: the input holds its blocks, and there is room for all of their packed bytes.
            unsafe {
                let (to, bytes) = (packed.as_mut_ptr().add(block.packed.start), block.packed.len());
                match &block.datatype {
                    Some(datatype) => pack(datatype, from, 0..bytes, to),
                    None => to.copy_from_nonoverlapping(from, bytes),
                }
            }
        }
        let layout = view.layout.as_ref().filter(|it| it.is_cut()).map(|layout| {
            let blocks = layout.blocks().iter().map(|it| &it.packed);
            Layout::cut(blocks.map(|it| (it.len(), it.start as isize, &byte))).map_err(invalid)
        });
        Ok((Self(packed), View { layout: layout.transpose()?, ..view }))
    }

    pub fn memory(&mut self) -> Memory {
        Memory { base: self.0.as_mut_ptr(), site: None }
    }
}
