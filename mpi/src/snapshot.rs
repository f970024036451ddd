//! A packed copy of a call's input, which the call sends in place of a buffer that it overwrites.

use rondel_progress::pack::pack;
use rondel_progress::{Description, Operands};
use rondel_schedule::{LayoutBlock, Shape};

use crate::blocks::{blocks_in_use, layout_of};

/// It must outlive its call.
pub struct Snapshot {
    source: *const u8,
    blocks: Vec<LayoutBlock>,
    /// The spare capacity of `_room`.
    packed: *mut u8,
    _room: Vec<u8>,
}

impl Snapshot {
    /// Makes room for the input of a call, and has the call read that. `None` if there is no memory.
    pub fn substitute(
        shape: &Shape,
        description: &mut Description,
        operands: &mut Operands,
    ) -> Option<Box<Self>> {
        let (layout, bytes) = (description.layouts[0].take(), description.input_bytes);
        let mut room = Vec::new();
        room.try_reserve_exact(bytes).ok()?;
        if let Some(layout) = layout.as_ref().filter(|it| it.is_cut()) {
            let packed = layout.blocks().iter().map(|LayoutBlock { packed, .. }| LayoutBlock {
                packed: packed.clone(),
                displacement: packed.start as isize,
                datatype: None,
            });
            let packed = layout_of(&Vec::from_iter(packed));
            description.layouts[0] = Some(packed.expect("the packed size of a layout fits"));
        }
        let (blocks, packed) = (blocks_in_use(shape, 0, layout.as_ref(), bytes), room.as_mut_ptr());
        let source = std::mem::replace(&mut operands.input.base, packed);
        Some(Box::new(Self { source, blocks, packed, _room: room }))
    }

    /// Copies the input as it is now.
    ///
    /// # Safety
    /// The input can be read, and the call is not in flight.
    #[cold]
    pub unsafe fn take(&self) {
        for LayoutBlock { packed, displacement, datatype } in &self.blocks {
            let from = self.source.wrapping_offset(*displacement);
            // SAFETY: the caller's promise, and the room holds all packed bytes.
            unsafe {
                let to = self.packed.add(packed.start);
                match datatype {
                    Some(datatype) => pack(datatype, from, 0..packed.len(), to),
                    None => to.copy_from_nonoverlapping(from, packed.len()),
                }
            }
        }
    }
}
