//! Layouts of only the first bytes of each block, for a buffer with more room than it gets data.

use rondel_schedule::{Basic, Datatype, DatatypeError, Layout, LayoutBlock, Parts, Pattern};

/// `layout` with each block cut down to the bytes that `wanted` gives for its number. A block may
/// then end within an element.
pub fn shortened(
    layout: &Layout,
    wanted: impl Fn(usize) -> usize,
) -> Result<Layout, DatatypeError> {
    let blocks = layout.blocks().iter().enumerate();
    let blocks = blocks.map(|(number, block)| start_of(block, wanted(number)));
    let blocks = blocks.collect::<Result<Vec<_>, _>>()?;
    Layout::cut(blocks.iter().map(|(count, origin, datatype)| (*count, *origin, datatype)))
}

/// The count, origin and type of the first `bytes` of `block`.
fn start_of(block: &LayoutBlock, bytes: usize) -> Result<(usize, isize, Datatype), DatatypeError> {
    let (bytes, origin) = (bytes.min(block.packed.len()), block.displacement);
    Ok(match &block.datatype {
        None => (bytes, origin, Datatype::basic(Basic::U8)),
        Some(of) if bytes.is_multiple_of(of.size()) => (bytes / of.size(), origin, of.clone()),
        Some(of) => {
            let (whole, (first, pattern)) = (bytes / of.size(), of.pattern());
            let part = prefix(pattern, bytes % of.size())?;
            let last = (1, whole as isize * of.extent() + first, &part);
            (1, origin, Datatype::structure([(whole, 0, of), last])?)
        }
    })
}

/// The first `bytes` of `pattern`, as a type whose origin is the first of them.
fn prefix(pattern: &Pattern, bytes: usize) -> Result<Datatype, DatatypeError> {
    let nested = match pattern {
        Pattern::Nested(nested) if bytes > 0 => nested,
        _ => return Datatype::contiguous(bytes, &Datatype::basic(Basic::U8)),
    };
    let parts = match nested.parts() {
        Parts::Strided { stride, item, .. } => {
            let whole = bytes / item.size();
            let copies = Datatype::hvector(whole, 1, *stride, &prefix(item, item.size())?)?;
            let rest = bytes % item.size();
            if rest == 0 {
                return Ok(copies);
            }
            vec![(0, copies), (whole as isize * stride, prefix(item, rest)?)]
        }
        Parts::List(members) => (members.iter().take_while(|it| it.packed < bytes))
            .map(|it| {
                let len = it.pattern.size().min(bytes - it.packed);
                Ok((it.offset, prefix(&it.pattern, len)?))
            })
            .collect::<Result<_, DatatypeError>>()?,
    };
    Datatype::structure(parts.iter().map(|(offset, part)| (1, *offset, part)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pack::pack;

    /// The offset of each packed byte, in a buffer whose origin is its byte 64.
    fn offsets(layout: &Layout) -> Vec<u8> {
        let memory: Vec<u8> = (0..=255).collect();
        let mut packed = vec![0; layout.bytes()];
        for block in layout.blocks() {
            let bytes = Datatype::basic(Basic::U8);
            let of = block.datatype.as_ref().unwrap_or(&bytes);
            let origin = memory.as_ptr().wrapping_offset(64 + block.displacement);
            let to = packed[block.packed.clone()].as_mut_ptr();
            // SAFETY: the test's layouts lie within `memory`, and `to` has the block's length.
            unsafe { pack(of, origin, 0..block.packed.len(), to) };
        }
        packed
    }

    #[test]
    fn a_block_may_end_at_any_byte_of_a_nested_type() {
        let short = Datatype::basic(Basic::I16);
        let list = Datatype::hindexed([(1, 9), (2, 1), (1, 6)], &short).unwrap();
        let backwards = Datatype::hvector(3, 1, -13, &list).unwrap();
        let layout = Layout::cut([(2, 5, &backwards), (30, 100, &short)]).unwrap();
        let (all, first) = (offsets(&layout), layout.blocks()[0].packed.len());
        for bytes in 0..=first {
            let expected = [&all[..bytes], &all[first..first + bytes]].concat();
            assert_eq!(offsets(&shortened(&layout, |_| bytes).unwrap()), expected, "{bytes}");
        }
    }
}
