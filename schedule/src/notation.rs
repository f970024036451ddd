//! The notation for buffers, regions and steps, which dumps, files and messages share.
//!
//! Errors quote malformed regions too, so no value may panic here or print at length.

use std::fmt::{self, Display, Formatter};

use crate::region::Chunks;
use crate::{Blocks, Buffer, Buffers, Region, Shape, Step};

/// How many blocks of a list a message shows.
const BLOCKS_SHOWN: usize = 16;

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
        let Self { buffer, blocks, .. } = self;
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
        f.write_str(&spell_step(self, |region| region.to_string()))
    }
}

fn spell_step(step: &Step, spell: impl Fn(Region) -> String) -> String {
    match *step {
        Step::Send { peer, from } => format!("send {} to {peer}", spell(from)),
        Step::Recv { peer, to } => format!("recv {} from {peer}", spell(to)),
        Step::Reduce { to, left, right } => {
            format!("reduce {} = {} ∘ {}", spell(to), spell(left), spell(right))
        }
        Step::Copy { to, from } => format!("copy {} = {}", spell(to), spell(from)),
    }
}

/// Writes the regions of one schedule or plan as its author thinks of them.
///
/// Where blocks have chunks, those of the input and the output look like `out[3]` (all chunks of a
/// block), `out[3].chunk[1]`, `out[2..5].chunk[0..2]`, or else `out.flat[3..9]`. Scratch counts chunks.
#[derive(Clone, Copy)]
pub struct Notation<'a> {
    chunks: usize,
    /// If their blocks are to stand in place of their names.
    lists: &'a [Vec<u32>],
    buffers: &'a Buffers,
}

impl<'a> Notation<'a> {
    /// That of a dump, which declares its lists.
    pub fn of(shape: &Shape, buffers: &'a Buffers) -> Self {
        Self { chunks: shape.chunks(buffers.cut), lists: &[], buffers }
    }

    /// That of a message, where `out[list0]` is `out[5, 0, 3]`.
    pub fn spelling_lists(self) -> Self {
        Self { lists: &self.buffers.lists, ..self }
    }

    /// What the regions of steps count.
    pub(crate) fn unit(self) -> &'static str {
        if self.chunks > 1 { "chunk" } else { "block" }
    }

    /// As [`Step`] displays it, but for its regions.
    pub fn step(self, step: &Step) -> String {
        spell_step(step, |region| self.region(region))
    }

    /// As [`Region`] displays it, but for chunks and lists.
    pub fn region(self, region: Region) -> String {
        let Region { buffer, blocks, .. } = region;
        let is_cut = self.chunks > 1 && !matches!(buffer, Buffer::Scratch(_));
        let name = if is_cut { format!("{buffer}.flat") } else { buffer.to_string() };
        if let Some(listed) = self.listed(region) {
            return match is_cut.then(|| self.blocks_among(&listed)).flatten() {
                Some((blocks, chunks)) => format!("{buffer}{}{chunks}", spell_list(&blocks)),
                None => format!("{name}{}", spell_list(&listed)),
            };
        }
        let plain = region.to_string();
        match is_cut.then(|| self.unflattened(blocks)).flatten() {
            _ if plain == "nothing" => plain,
            Some((blocks, chunks)) => format!("{buffer}{}{chunks}", Indices(blocks)),
            None => plain.replacen(&buffer.to_string(), &name, 1),
        }
    }

    /// The blocks of a region whose list is to be spelled out, and can be.
    fn listed(self, Region { blocks, .. }: Region) -> Option<Vec<u32>> {
        let list = self.lists.get(blocks.list? as usize)?;
        let is_sound = blocks.is_sound() && blocks.wrap as usize == list.len();
        is_sound.then(|| blocks.runs(self.lists).map(|run| run.start as u32).collect())
    }

    /// The blocks whose chunks `flat` lists, if it has the same chunks of each.
    fn blocks_among(self, flat: &[u32]) -> Option<(Vec<u32>, Chunks)> {
        let of = u32::try_from(self.chunks).ok()?;
        let groups = || flat.chunk_by(|a, b| a.checked_add(1) == Some(*b) && b % of != 0);
        let chunks_of =
            |group: &[u32]| Chunks { first: group[0] % of, len: group.len() as u32, of };
        let chunks = chunks_of(groups().next()?);
        let blocks = groups().map(|group| (chunks_of(group) == chunks).then(|| group[0] / of));
        Some((blocks.collect::<Option<_>>()?, chunks))
    }

    /// The blocks and the chunks of each that give exactly `flat`, if any do.
    fn unflattened(self, flat: Blocks) -> Option<(Blocks, Chunks)> {
        let Blocks { first, len, run, stride, skip, wrap, .. } = flat;
        let of = u32::try_from(self.chunks).ok().filter(|&of| of <= wrap && flat.is_sound())?;
        let range = Blocks { first: first / of, ..Blocks::all((wrap / of) as usize) };
        let scaled = Blocks { run: run / of, stride: stride / of, skip: skip / of, ..range };
        let some = |len| Chunks { first: first % of, len, of };
        let guesses = [
            (Blocks { len: len / of, ..range }, some(of)),
            (Blocks { len: len / of, ..scaled }, some(of)),
            (Blocks { len: 1, ..range }, some(len)),
            (Blocks { len: len / run, ..range }, some(run)),
        ];
        guesses.into_iter().find(|&(blocks, chunks)| {
            let region = Region { buffer: Buffer::Input, blocks, chunks };
            let fits = blocks.is_sound() && chunks.first + chunks.len <= of;
            fits && region.flat().is_some_and(|it| it.blocks == flat)
        })
    }
}

fn spell_list(blocks: &[u32]) -> String {
    let shown = Vec::from_iter(blocks.iter().take(BLOCKS_SHOWN).map(u32::to_string)).join(", ");
    match blocks.len().saturating_sub(BLOCKS_SHOWN) {
        0 => format!("[{shown}]"),
        more => format!("[{shown}, and {more} more]"),
    }
}

/// `.chunk[1]`, `.chunk[0..2]`, or nothing for all.
impl Display for Chunks {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self { len, of, .. } if len == of => Ok(()),
            Self { first, len: 1, .. } => write!(f, ".chunk[{first}]"),
            Self { first, len, .. } => write!(f, ".chunk[{first}..{}]", first + len),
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
