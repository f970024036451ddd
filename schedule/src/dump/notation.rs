//! The notation for buffers, regions and steps, which dumps, files and messages share.
//!
//! Errors quote malformed regions too, so no value may panic here or print at length.

use std::fmt::{self, Display, Formatter};

use crate::{Blocks, Buffer, Buffers, Region, Shape, Step};

/// `in`, `out`, `tmp0`.
impl Display for Buffer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input => f.write_str("in"),
            Self::Output => f.write_str("out"),
            Self::Scratch(index) => write!(f, "tmp{index}"),
        }
    }
}

/// `out` (all of it), `out[3]`, `out[2..5]`, `out[6..8, 0..2]`, `out[4 from 1, 2 of every 4]`,
/// `out[list0]`, `out[list0[2..5]]`, `nothing`.
impl Display for Region {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { buffer, blocks } = self;
        let indices = Indices(*blocks);
        match blocks.list {
            Some(list) => write!(f, "{buffer}[list{list}{indices}]"),
            None if self.is_empty() && blocks.first == 0 && *buffer == Buffer::Output => {
                f.write_str("nothing")
            }
            None => write!(f, "{buffer}{indices}"),
        }
    }
}

/// `send in to 1`, `recv tmp0 from 1`, `reduce out = tmp0 ∘ in`, `copy out = in`.
impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Send { peer, from } => write!(f, "send {from} to {peer}"),
            Self::Recv { peer, to } => write!(f, "recv {to} from {peer}"),
            Self::Reduce { to, left, right } => write!(f, "reduce {to} = {left} ∘ {right}"),
            Self::Copy { to, from } => write!(f, "copy {to} = {from}"),
        }
    }
}

/// The subscript of a region, which is empty where it selects everything.
struct Indices(Blocks);

impl Display for Indices {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Blocks { first, len, run, stride, skip, wrap, .. } = self.0;
        let [first, len, skip, wrap] = [first, len, skip, wrap].map(u64::from);
        let (start, end) = (first + skip, first + skip + len);
        if run != stride {
            write!(f, "[{len} from {first}, {run} of every {stride}")?;
            if skip > 0 {
                write!(f, ", skipping {skip}")?;
            }
            f.write_str("]")
        } else if start == 0 && len == wrap {
            Ok(())
        } else if len == 1 {
            write!(f, "[{start}]")
        } else if start < wrap && wrap < end && len <= wrap {
            write!(f, "[{start}..{wrap}, 0..{}]", end - wrap)
        } else {
            write!(f, "[{start}..{end}]")
        }
    }
}

const EXAMPLES: &str = "regions look like in, out[3], tmp0[2..5], out[6..8, 0..2], \
    out[4 from 1, 2 of every 4], out[list0] and nothing";

/// Reads what [`Region`] displays, in any letter case. `shape` and `buffers` count the blocks.
pub(super) fn parse_region(text: &str, shape: &Shape, buffers: &Buffers) -> Result<Region, String> {
    let malformed = || format!("cannot read {text:?}: {EXAMPLES}");
    let lower = text.to_ascii_lowercase();
    let spelled = if lower.trim() == "nothing" { "out[0..0]" } else { &lower };
    let (name, mut subscript) = split_subscript(spelled).ok_or_else(malformed)?;
    let (buffer, mut wrap) = match name {
        "in" => (Buffer::Input, shape.input_blocks(buffers.cut)),
        "out" => (Buffer::Output, shape.output_blocks(buffers.cut)),
        _ => {
            let index = name.strip_prefix("tmp").and_then(number).ok_or_else(malformed)?;
            let model = buffers.scratch.get(index as usize);
            let model = model.ok_or_else(|| format!("`scratch` declares no {name}"))?;
            (Buffer::Scratch(index), model.len())
        }
    };
    let mut list = None;
    if let Some(listed) = subscript.and_then(|subscript| subscript.strip_prefix("list")) {
        let (index, places) = split_subscript(listed).ok_or_else(malformed)?;
        let index = number(index).ok_or_else(malformed)?;
        let blocks = buffers.lists.get(index as usize);
        wrap = blocks.ok_or_else(|| format!("`lists` declares no list{index}"))?.len();
        (list, subscript) = (Some(index), places);
    }
    let all = Blocks { list, ..Blocks::all(wrap) };
    let Some(subscript) = subscript else { return Ok(Region { buffer, blocks: all }) };
    let out_of_bounds = || format!("{text} is out of bounds: it selects from {wrap} blocks");
    if let Some(mut blocks) = parse_strided(subscript, all) {
        // With no gaps it is a range, and is written as one.
        if blocks.is_consecutive() {
            let first = blocks.first.saturating_add(blocks.skip);
            if first >= all.wrap.max(1) || blocks.len > all.wrap {
                return Err(out_of_bounds());
            }
            blocks = Blocks { first, len: blocks.len, ..all };
        }
        return Ok(Region { buffer, blocks });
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
    Ok(Region { buffer, blocks })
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
    use crate::Collective;

    fn parse(text: &str) -> Result<Region, String> {
        let buffers = Buffers { lists: vec![vec![5, 0, 3]], ..Buffers::default() };
        parse_region(text, &Shape::new(Collective::Alltoall, 8, 0), &buffers)
    }

    #[test]
    fn each_kind_of_region_has_a_notation_that_reads_back() {
        let out = Region { buffer: Buffer::Output, blocks: Blocks::all(8) };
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
            ("tmp0", "no tmp0"),
            ("in[list1]", "no list1"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
