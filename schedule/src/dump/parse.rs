//! Reads regions in the [notation](crate::notation) of dumps, in any letter case.

use crate::region::Chunks;
use crate::words::counted;
use crate::{Blocks, Buffer, Buffers, Flaw, Region, Shape};

/// The most runs of blocks that the strided and listed regions of a file may have in all.
pub(super) const MAX_RUNS: usize = 1 << 22;

const EXAMPLES: &str = "regions look like in, out[3], tmp0[2..5], out[6..8, 0..2], out[5, 0, 3], \
    out[4 from 1, 2 of every 4], out[list0], out[3].chunk[1], out.flat[3..9] and nothing";

fn malformed(text: &str) -> String {
    format!("cannot read {text:?}: {EXAMPLES}")
}

/// `shape` and `buffers` count the blocks. A region that takes a list adds it to `buffers`.
pub(super) fn parse_region(
    text: &str,
    shape: &Shape,
    buffers: &mut Buffers,
) -> Result<Region, String> {
    let malformed = || malformed(text);
    let lower = text.to_ascii_lowercase();
    let spelled = if lower.trim() == "nothing" { "out.flat[0..0]" } else { &lower };
    let (spelled, chunks) =
        spelled.split_once(".chunk").map_or((spelled, None), |it| (it.0, Some(it.1)));
    let (name, subscript) = split_subscript(spelled).ok_or_else(malformed)?;
    let (name, of) =
        name.strip_suffix(".flat").map_or((name, shape.chunks(buffers.cut)), |it| (it, 1));
    let (buffer, parts, of) = match name {
        "in" => (Buffer::Input, shape.input_blocks(buffers.cut), of),
        "out" => (Buffer::Output, shape.output_blocks(buffers.cut), of),
        _ => {
            let index = name.strip_prefix("tmp").and_then(number).ok_or_else(malformed)?;
            let model = buffers.scratch.get(index as usize);
            let model = model.ok_or_else(|| format!("`scratch` declares no {name}"))?;
            (Buffer::Scratch(index), model.len(), 1)
        }
    };
    if i32::try_from(parts).is_err() {
        return Err(Flaw::Count { what: "chunks", count: parts }.to_string());
    }
    let whole = Region::new(buffer, Blocks::all(parts / of));
    let mut region = Region { chunks: Chunks::all(of), ..select(text, whole, subscript, buffers)? };
    if let Some(chunks) = chunks {
        let range = split_subscript(chunks).filter(|it| ["", "s"].contains(&it.0));
        let (start, end) = range.and_then(|it| parse_range(it.1?)).ok_or_else(malformed)?;
        if end as usize > of {
            let advice =
                "`cut` gives chunks to the blocks of `in` and `out`, unless they are a vector";
            return Err(format!(
                "{text} is out of bounds: a block has {}; {advice}",
                counted(of, "chunk")
            ));
        }
        region = region.chunks(start as usize..end as usize);
    }
    if region.chunks == Chunks::all(1) {
        return Ok(region);
    }
    let exist = || buffers.runs(&region).all(|run| run.end <= whole.len());
    if !region.blocks.is_sound() || (region.blocks.list.is_some() && !exist()) {
        return Err(out_of_bounds(text, whole.len()));
    }
    match region.flat() {
        Some(flat) => Ok(flat),
        None if region.len().saturating_mul(of) > MAX_RUNS => Err(too_many_runs()),
        None => Ok(buffers.add_list(buffer, region.flat_list(&buffers.lists))),
    }
}

pub(super) fn too_many_runs() -> String {
    format!("the file has more than the limit of {MAX_RUNS} runs of blocks")
}

fn out_of_bounds(text: &str, blocks: usize) -> String {
    format!("{text} is out of bounds: it selects from {blocks} blocks")
}

/// The blocks of `whole` that the `subscript` in `text` names.
fn select(
    text: &str,
    whole: Region,
    mut subscript: Option<&str>,
    buffers: &mut Buffers,
) -> Result<Region, String> {
    let (buffer, mut wrap, malformed) = (whole.buffer, whole.len(), || malformed(text));
    let mut list = None;
    if let Some(listed) = subscript.and_then(|subscript| subscript.strip_prefix("list")) {
        let (index, places) = split_subscript(listed).ok_or_else(malformed)?;
        let index = number(index).ok_or_else(malformed)?;
        let blocks = buffers.lists.get(index as usize);
        wrap = blocks.ok_or_else(|| format!("`lists` declares no list{index}"))?.len();
        (list, subscript) = (Some(index), places);
    }
    let all = Blocks { list, ..Blocks::all(wrap) };
    let Some(subscript) = subscript else { return Ok(Region::new(buffer, all)) };
    let out_of_bounds = || out_of_bounds(text, wrap);
    let picked = subscript.split(',').map(number).collect::<Option<Vec<_>>>();
    if let Some(picked) = picked.filter(|it| it.len() > 1 && list.is_none()) {
        let exist = picked.iter().all(|&block| block < all.wrap);
        return exist.then(|| buffers.add_list(buffer, picked)).ok_or_else(out_of_bounds);
    }
    if let Some(mut blocks) = parse_strided(subscript, all) {
        // With no gaps it is a range, and is written as one.
        if blocks.is_consecutive() {
            let first = blocks.first.saturating_add(blocks.skip);
            if first >= all.wrap.max(1) || blocks.len > all.wrap {
                return Err(out_of_bounds());
            }
            blocks = Blocks { first, len: blocks.len, ..all };
        }
        return Ok(Region::new(buffer, blocks));
    }

    let (head, tail) = subscript.split_once(',').map_or((subscript, None), |(a, b)| (a, Some(b)));
    let (start, end) = parse_range(head).ok_or_else(malformed)?;
    if end > all.wrap {
        return Err(out_of_bounds());
    }
    let wrapped = match tail.map(|tail| parse_range(tail).ok_or_else(malformed)).transpose()? {
        None => 0,
        Some((0, wrapped)) if end == all.wrap && wrapped <= start => wrapped,
        Some(_) => {
            return Err(format!("in {text}, two ranges must go round the end, at most once"));
        }
    };
    let blocks = Blocks { first: start % all.wrap.max(1), len: end - start + wrapped, ..all };
    Ok(Region::new(buffer, blocks))
}

fn number(text: &str) -> Option<u32> {
    text.trim().parse().ok()
}

/// `name` or `name[subscript]`.
fn split_subscript(text: &str) -> Option<(&str, Option<&str>)> {
    match text.trim().split_once('[') {
        Some((name, rest)) => Some((name.trim(), Some(rest.strip_suffix(']')?.trim()))),
        None => Some((text.trim(), None)),
    }
}

/// `3` or `2..5`.
fn parse_range(text: &str) -> Option<(u32, u32)> {
    match text.split_once("..") {
        Some((start, end)) => number(start).zip(number(end)).filter(|(start, end)| start <= end),
        None => number(text).and_then(|block| Some((block, block.checked_add(1)?))),
    }
}

/// `4 from 1, 2 of every 4`, and perhaps `, skipping 1`. The compiler's check bounds the numbers.
fn parse_strided(text: &str, all: Blocks) -> Option<Blocks> {
    let mut clauses = text.splitn(3, ',');
    let mut pair = |word| {
        let (before, after) = clauses.next()?.split_once(word)?;
        number(before).zip(number(after))
    };
    let ((len, first), (run, stride)) = (pair("from")?, pair("of every")?);
    let skip = clauses.next().map_or(Some(0), |c| number(c.trim().strip_prefix("skipping")?))?;
    Some(Blocks { first, len, run, stride, skip, ..all })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Builder, Collective, Notation};

    fn parse(text: &str) -> Result<Region, String> {
        let mut buffers = Buffers { lists: vec![vec![5, 0, 3]], ..Buffers::default() };
        parse_region(text, &Shape::new(Collective::Alltoall, 8, 0), &mut buffers)
    }

    #[test]
    fn each_kind_of_region_has_a_notation_that_reads_back() {
        let out = Region::new(Buffer::Output, Blocks::all(8));
        let picked = Buffers::default().pick(out, [5, 0, 3]);
        for (region, text) in [
            (out, "out"),
            (out.range(0..0), "nothing"),
            (out.range(3..3), "out[3..3]"),
            (out.block(3), "out[3]"),
            (out.range(2..5), "out[2..5]"),
            (out.wrapping(6, 4), "out[6..8, 0..2]"),
            (out.strided(1, 2, 4, 4), "out[4 from 1, 2 of every 4]"),
            (out.strided(1, 2, 4, 4).range(1..4), "out[3 from 1, 2 of every 4, skipping 1]"),
            (picked, "out[list0]"),
            (picked.range(1..3), "out[list0[1..3]]"),
        ] {
            assert_eq!(region.to_string(), text);
            assert_eq!(parse(text), Ok(region));
        }
    }

    #[test]
    fn each_kind_of_region_of_chunks_has_a_notation_that_reads_back() {
        type Take = fn(&mut Builder, Region) -> Region;
        let cases: &[(Take, &str, &str)] = &[
            (|_, out| out, "out", "out"),
            (|s, _| s.nothing(), "nothing", "nothing"),
            (|_, out| out.block(3), "out[3]", "out[3]"),
            (|_, out| out.block(3).chunk(1), "out[3].chunk[1]", "out[3].chunk[1]"),
            (|_, out| out.chunks(1..3), "out.chunk[1..3]", "out.chunk[1..3]"),
            (
                |_, out| out.wrapping(6, 4).chunk(2),
                "out[6..8, 0..2].chunk[2]",
                "out[6..8, 0..2].chunk[2]",
            ),
            (
                |_, out| out.strided(1, 2, 4, 4),
                "out[4 from 1, 2 of every 4]",
                "out[4 from 1, 2 of every 4]",
            ),
            (|s, out| s.flatten(out).range(2..7), "out.flat[2..7]", "out.flat[2..7]"),
            (|s, out| s.pick(out, [5, 0, 3]).chunk(1), "out.flat[list0]", "out[5, 0, 3].chunk[1]"),
        ];
        for (take, in_dump, in_message) in cases {
            let schedule = Builder::build(Shape::new(Collective::Alltoall, 8, 0), |s| {
                s.cut(3);
                let region = take(s, s.output());
                s.send(0, region);
            });
            let (region, mut buffers) =
                (schedule.rounds[0][0].reads().next().unwrap(), schedule.buffers.clone());
            let notation = Notation::of(&schedule.shape, &schedule.buffers);
            assert_eq!(notation.region(region), *in_dump);
            assert_eq!(notation.spelling_lists().region(region), *in_message);
            assert_eq!(parse_region(in_dump, &schedule.shape, &mut buffers), Ok(region));
            let spelled = parse_region(in_message, &schedule.shape, &mut buffers).unwrap();
            assert!(buffers.runs(&spelled).flatten().eq(buffers.runs(&region).flatten()));
        }
    }

    #[test]
    fn strides_with_no_gaps_are_a_range() {
        assert_eq!(parse("out[2 from 0, 2 of every 2]"), parse("out[0..2]"));
        assert_eq!(parse("out[4 from 5, 3 of every 3, skipping 1]"), parse("out[6..8, 0..2]"));
    }

    #[test]
    fn a_mistaken_region_is_refused_and_never_wraps_silently() {
        for (text, cause) in [
            ("", "cannot read"),
            ("output", "cannot read"),
            ("out[", "cannot read"),
            ("out[5..2]", "cannot read"),
            ("out[4294967295]", "cannot read"),
            ("out[9 from 0, 2 of every 2]", "out of bounds"),
            ("out[8]", "out of bounds"),
            ("out[6..10]", "out of bounds"),
            ("out[list0[3]]", "out of bounds"),
            ("out[1..3, 5..7]", "round the end"),
            ("out[2..8, 0..3]", "at most once"),
            ("out[1, 8, 2]", "out of bounds"),
            ("out[1].chunk[1]", "a block has 1 chunk"),
            ("out[1].chunk", "cannot read"),
            ("tmp0", "no tmp0"),
            ("in[list1]", "no list1"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
