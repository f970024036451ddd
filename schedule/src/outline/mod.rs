//! Outlines: a rank's composition as plain data, to be checked, shown and stored.
//!
//! A composition is a list of **parts**: collectives, sends, recvs and users' steps. Linking turns the
//! parts into **ops**, and adds an edge wherever two of them use the same bytes. [`check_meetings`] needs
//! only the parts, of all ranks. [`check_races`] needs the ops of one, and shares no code with the linker.

mod file;
mod meetings;
mod races;

use std::fmt;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use file::OutlineFile;
pub use meetings::{Mismatch, check_meetings};
pub use races::check_races;

/// One rank's composition. Every `after` names only what comes earlier in its list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outline {
    /// Whose it is.
    pub rank: usize,
    /// In written order.
    pub parts: Vec<Part>,
    /// In the order of their parts. Ranks leave them out of what they tell each other.
    #[serde(default)]
    pub ops: Vec<Op>,
}

/// A collective, a send, a recv or a step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Part {
    /// What it is, and where it was written.
    pub text: String,
    /// Who else takes part.
    pub meets: Meets,
    /// What they must agree on, each by its name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub terms: Vec<(String, String)>,
    /// The parts that some op of this one waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<usize>,
}

/// The parts of other ranks that a part goes with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs, reason = "the variants document their fields")]
pub enum Meets {
    /// None: it is a step.
    Nobody,
    /// The `k`th collective of each rank, if it is this rank's `k`th.
    All,
    /// The `k`th recv of `peer` from this rank with `tag`, if it is the `k`th such send.
    Receiver { peer: usize, tag: u32 },
    /// The reverse.
    Sender { peer: usize, tag: u32 },
}

/// A node of the DAG.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Op {
    /// The part that it belongs to.
    pub part: usize,
    /// What it is.
    pub does: Does,
    /// What it reads of the composition's buffers. Scratch is left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<Bytes>,
    /// The same for what it writes, and may read too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<Bytes>,
    /// The ops that it starts after.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<usize>,
    /// The ops that it follows a piece at a time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub follows: Vec<usize>,
}

/// What an op is. A send meets the recv of its `peer` that names this rank and the same `number`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs, reason = "they are as in a schedule")]
pub enum Does {
    Send {
        peer: usize,
        number: u32,
    },
    Recv {
        peer: usize,
        number: u32,
    },
    Reduce,
    Copy,
    /// Nothing: others wait for it in place of all that it waits for.
    Join,
    /// Some elements of the user's step with this name.
    Step(String),
}

/// The sends among `outlines` that meet a recv among them, with that recv. Each is the place of an outline,
/// and of one of its ops.
pub fn messages(outlines: &[Outline]) -> Vec<[(usize, usize); 2]> {
    let (mut sends, mut recvs) = (Vec::new(), FxHashMap::default());
    for (lane, Outline { rank, ops, .. }) in outlines.iter().enumerate() {
        for (index, op) in ops.iter().enumerate() {
            match op.does {
                Does::Send { peer, number } => sends.push(((*rank, peer, number), (lane, index))),
                Does::Recv { peer, number } => {
                    _ = recvs.insert((peer, *rank, number), (lane, index))
                }
                _ => {}
            }
        }
    }
    sends.into_iter().filter_map(|(key, send)| Some([send, recvs.remove(&key)?])).collect()
}

/// A buffer's number, and the offsets at which some of its bytes start and end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bytes(pub usize, pub usize, pub usize);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b{}[{}..{}]", self.0, self.1, self.2)
    }
}

/// More ranges than this are only counted, as those of a strided layout would fill a page.
const RANGES_SHOWN: usize = 6;

fn listed(ranges: &[Bytes]) -> String {
    let mut shown = Vec::from_iter(ranges.iter().take(RANGES_SHOWN).map(Bytes::to_string));
    let rest = ranges.len() - shown.len();
    shown.extend((rest > 0).then(|| format!("and {rest} more")));
    shown.join(", ")
}

/// As in `send b0[0..512] to 1` and `adam: b2[0..512] = f(b1[0..512])`.
impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [reads, writes] = [&self.reads, &self.writes].map(|it| listed(it));
        let [from, to] = [&reads, &writes].map(|it| if it.is_empty() { "tmp" } else { it });
        match &self.does {
            Does::Send { peer, .. } => write!(f, "send {from} to {peer}"),
            Does::Recv { peer, .. } => write!(f, "recv {to} from {peer}"),
            Does::Reduce => write!(f, "{to} = reduce({from})"),
            Does::Copy => write!(f, "{to} = {from}"),
            Does::Join => f.write_str("join"),
            Does::Step(name) if writes.is_empty() => write!(f, "{name}({reads})"),
            Does::Step(name) => write!(f, "{writes} = {name}({reads})"),
        }
    }
}
