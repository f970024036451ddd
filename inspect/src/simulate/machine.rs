//! A machine as the model sees it, and the file that describes one.

use std::fs::File;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use rondel_schedule::file::{self, FileError, Size, Version};
use rondel_schedule::{Groups, Nodes};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::{Rate, Time};

/// The LogGP parameters of a way between ranks.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, derive_more::Display)]
#[display("latency {latency}, overhead {overhead}, gap {gap}, bandwidth {bandwidth}")]
#[serde(deny_unknown_fields)]
pub struct Link {
    /// L: how long a byte is on its way.
    pub latency: Time,
    /// o: the processor's time for sending a piece, and for receiving one.
    #[serde(default)]
    pub overhead: Time,
    /// g: how long a port rests after a piece.
    #[serde(default)]
    pub gap: Time,
    /// 1/G: the rate of a port in each direction.
    pub bandwidth: Rate,
}

/// What a call runs on. The default has round figures for a cluster, and a node for each rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Machine {
    /// How many nodes there are.
    pub nodes: Option<NonZeroUsize>,
    /// How many ranks a node takes.
    pub ranks_per_node: Option<NonZeroUsize>,
    /// How many consecutive ranks of a node share a cache, a NUMA node and a socket, unless all do.
    pub groups: [Option<NonZeroUsize>; 3],
    /// Between ranks of one node, each of which has a port of its own.
    pub within: Link,
    /// Between nodes, whose ranks share one port.
    pub between: Link,
    /// How fast a rank reduces, in bytes of result.
    pub reduce: Rate,
    /// How fast a rank copies, into and out of the transport too.
    pub copy: Rate,
    /// The most bytes that a step handles at a time.
    pub piece: NonZeroUsize,
}

impl Default for Machine {
    fn default() -> Self {
        let link = |latency, overhead, gap, bandwidth| Link {
            latency: Time(latency),
            overhead: Time(overhead),
            gap: Time(gap),
            bandwidth: Rate(bandwidth),
        };
        Self {
            nodes: None,
            ranks_per_node: None,
            groups: [None; 3],
            within: link(200e-9, 50e-9, 0.0, 20e9),
            between: link(1.5e-6, 250e-9, 50e-9, 12.5e9),
            reduce: Rate(10e9),
            copy: Rate(20e9),
            piece: const { NonZeroUsize::new(16 << 10).unwrap() },
        }
    }
}

/// A machine that cannot hold a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{ranks} ranks do not fit on {nodes} nodes of {ranks_per_node} ranks")]
pub struct TooManyRanks {
    ranks: usize,
    nodes: usize,
    ranks_per_node: usize,
}

impl Machine {
    /// Reads the `text` of a machine file called `name`. What it leaves out keeps its default.
    ///
    /// # Errors
    /// If the text is no machine file of this version.
    pub fn read(name: &str, text: &str) -> Result<Self, FileError> {
        let file: MachineFile = file::parse(name, text)?.0;
        let MachineFile { nodes, ranks_per_node, within, between, reduce, copy, piece, .. } = file;
        let default = Self::default();
        Ok(Self {
            nodes,
            ranks_per_node,
            groups: [file.ranks_per_cache, file.ranks_per_numa, file.ranks_per_socket],
            within: within.unwrap_or(default.within),
            between: between.unwrap_or(default.between),
            reduce: reduce.unwrap_or(default.reduce),
            copy: copy.unwrap_or(default.copy),
            piece: piece.unwrap_or(default.piece),
        })
    }

    /// [Reads](Self::read) the file at `path`.
    ///
    /// # Errors
    /// As there, or if it cannot be opened.
    pub fn load(path: &Path) -> Result<Self, String> {
        let name = path.display().to_string();
        let text = File::open(path).and_then(file::read_text);
        let text = text.map_err(|cause| format!("cannot read {name}: {cause}"))?;
        Self::read(&name, &text).map_err(|error| error.to_string())
    }

    /// `rank`, and the first rank of its cache group, of its NUMA node and of its socket.
    pub(super) fn firsts_around(&self, nodes: Option<&Nodes>, rank: usize) -> [usize; 4] {
        let first = nodes.and_then(|it| it.members(it.node_of(rank)).next()).unwrap_or(0);
        let [cache, numa, socket] =
            self.groups.map(|size| size.map_or(first, |it| rank - (rank - first) % it));
        [rank, cache, numa, socket]
    }

    /// The groups of `ranks` that it has [placed](Self::place) on `nodes`.
    pub fn group(&self, nodes: Option<&Nodes>, ranks: usize) -> Option<Arc<Groups>> {
        let labels = (0..ranks).map(|rank| self.firsts_around(nodes, rank));
        Groups::of(nodes, labels.map(|[_, cache, numa, socket]| [socket, numa, cache]))
    }

    /// Puts `ranks` on the nodes in order: filling each if its size is known, and else evenly.
    /// Gives `None` if they share one.
    ///
    /// # Errors
    /// If they do not fit.
    pub fn place(&self, ranks: usize) -> Result<Option<Arc<Nodes>>, TooManyRanks> {
        let nodes = self.nodes.map_or(ranks, |nodes| nodes.get().min(ranks));
        match self.ranks_per_node.map(NonZeroUsize::get) {
            None => Ok(Nodes::of((0..ranks).map(|rank| rank * nodes / ranks))),
            Some(ranks_per_node) if ranks.div_ceil(ranks_per_node) > nodes => {
                Err(TooManyRanks { ranks, nodes, ranks_per_node })
            }
            Some(ranks_per_node) => Ok(Nodes::of((0..ranks).map(|rank| rank / ranks_per_node))),
        }
    }
}

/// Values are checked as they are read, so that an error has their line.
#[derive(Deserialize)]
#[serde(rename = "Machine", deny_unknown_fields)]
struct MachineFile {
    #[serde(rename = "version")]
    _version: Version,
    nodes: Option<NonZeroUsize>,
    ranks_per_node: Option<NonZeroUsize>,
    ranks_per_cache: Option<NonZeroUsize>,
    ranks_per_numa: Option<NonZeroUsize>,
    ranks_per_socket: Option<NonZeroUsize>,
    within: Option<Link>,
    between: Option<Link>,
    reduce: Option<Rate>,
    copy: Option<Rate>,
    #[serde(default, deserialize_with = "piece_size")]
    piece: Option<NonZeroUsize>,
}

fn piece_size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<NonZeroUsize>, D::Error> {
    let piece = NonZeroUsize::new(Size::deserialize(from)?.0);
    piece.map(Some).ok_or_else(|| D::Error::custom("a piece has at least 1 byte"))
}
