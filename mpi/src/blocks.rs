//! The blocks of a buffer one by one, for the rare calls that have to look at each.

use rondel_schedule::{Basic, Datatype, DatatypeError, Layout, LayoutBlock, Shape};

/// The `blocks` blocks of a buffer of `bytes`. They are equal, unless `layout` is cut.
pub fn blocks_of(layout: Option<&Layout>, bytes: usize, blocks: usize) -> Vec<LayoutBlock> {
    let (origin, datatype) = match layout {
        Some(layout) if layout.is_cut() => return layout.blocks().to_vec(),
        Some(layout) => (layout.blocks()[0].displacement, layout.blocks()[0].datatype.as_ref()),
        None => (0, None),
    };
    let len = bytes.checked_div(blocks).unwrap_or(0);
    let stride = datatype.map_or(len as isize, |of| (len / of.size()) as isize * of.extent());
    let block = |number: usize| LayoutBlock {
        packed: number * len..(number + 1) * len,
        displacement: origin + number as isize * stride,
        datatype: datatype.cloned(),
    };
    (0..blocks).map(block).collect()
}

/// Those of the input (`side` 0) or the output (1) that a call touches: all but missing neighbours'.
pub fn blocks_in_use(
    shape: &Shape,
    side: usize,
    layout: Option<&Layout>,
    bytes: usize,
) -> Vec<LayoutBlock> {
    let count = [shape.input_blocks(1), shape.output_blocks(1)][side];
    let mut blocks = blocks_of(layout, bytes, count);
    if let Some(edges) = shape.neighbors.as_ref().map(|it| [&it.destinations, &it.sources][side]) {
        let mut each = edges.iter();
        // In an allgather, one block goes along every edge.
        blocks.retain(|_| match count == edges.len() {
            true => each.next().is_some_and(Option::is_some),
            false => edges.iter().any(Option::is_some),
        });
    }
    blocks
}

/// The layout that has these blocks.
pub fn layout_of<'a>(
    blocks: impl IntoIterator<Item = &'a LayoutBlock>,
) -> Result<Layout, DatatypeError> {
    let byte = Datatype::basic(Basic::U8);
    Layout::cut(blocks.into_iter().map(|block| {
        let of = block.datatype.as_ref().unwrap_or(&byte);
        (block.packed.len() / of.size(), block.displacement, of)
    }))
}
