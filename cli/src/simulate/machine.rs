//! The flags that describe a machine.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Context;
use rondel_inspect::simulate::{Link, Machine, Rate, Time};
use rondel_schedule::file::Size;

#[derive(clap::Args)]
#[command(next_help_heading = "The machine")]
pub struct MachineArgs {
    /// A machine file
    #[arg(long, value_name = "FILE.ron")]
    machine: Option<PathBuf>,
    /// The number of nodes [default: as many as needed]
    #[arg(long, value_name = "M")]
    nodes: Option<NonZeroUsize>,
    /// The ranks that fill a node [default: an even share of the nodes, or 1]
    #[arg(long, value_name = "K")]
    ranks_per_node: Option<NonZeroUsize>,
    /// The consecutive ranks that share a cache [default: all of a node]
    #[arg(long, value_name = "K")]
    ranks_per_cache: Option<NonZeroUsize>,
    /// The same for a NUMA node
    #[arg(long, value_name = "K")]
    ranks_per_numa: Option<NonZeroUsize>,
    /// The same for a socket
    #[arg(long, value_name = "K")]
    ranks_per_socket: Option<NonZeroUsize>,
    /// How long a byte travels between nodes
    #[arg(long, value_name = "TIME")]
    latency: Option<Time>,
    /// A rank's time for each piece to or from another node
    #[arg(long, value_name = "TIME")]
    overhead: Option<Time>,
    /// How long a node's port rests after a piece
    #[arg(long, value_name = "TIME")]
    gap: Option<Time>,
    /// The rate of a node's port, which its ranks share
    #[arg(long, value_name = "RATE")]
    bandwidth: Option<Rate>,
    /// The latency within a node
    #[arg(long, value_name = "TIME")]
    within_latency: Option<Time>,
    /// The overhead within a node
    #[arg(long, value_name = "TIME")]
    within_overhead: Option<Time>,
    /// The gap within a node
    #[arg(long, value_name = "TIME")]
    within_gap: Option<Time>,
    /// The bandwidth of each rank within a node
    #[arg(long, value_name = "RATE")]
    within_bandwidth: Option<Rate>,
    /// How fast a rank reduces
    #[arg(long, value_name = "RATE")]
    reduce: Option<Rate>,
    /// How fast a rank copies, into and out of the transport too
    #[arg(long, value_name = "RATE")]
    copy: Option<Rate>,
    /// The most that a step handles at a time
    #[arg(long, value_name = "B")]
    piece: Option<Size>,
}

impl MachineArgs {
    pub fn describe(&self) -> anyhow::Result<Machine> {
        let base = self.machine.as_deref().map_or(Ok(Machine::default()), Machine::load);
        let base = base.map_err(anyhow::Error::msg)?;
        let link = |base: Link, times: [Option<Time>; 3], bandwidth: Option<Rate>| Link {
            latency: times[0].unwrap_or(base.latency),
            overhead: times[1].unwrap_or(base.overhead),
            gap: times[2].unwrap_or(base.gap),
            bandwidth: bandwidth.unwrap_or(base.bandwidth),
        };
        let within = [self.within_latency, self.within_overhead, self.within_gap];
        let piece = self.piece.map_or(Some(base.piece), |piece| NonZeroUsize::new(piece.0));
        let groups = [self.ranks_per_cache, self.ranks_per_numa, self.ranks_per_socket];
        Ok(Machine {
            groups: std::array::from_fn(|level| groups[level].or(base.groups[level])),
            nodes: self.nodes.or(base.nodes),
            ranks_per_node: self.ranks_per_node.or(base.ranks_per_node),
            within: link(base.within, within, self.within_bandwidth),
            between: link(base.between, [self.latency, self.overhead, self.gap], self.bandwidth),
            reduce: self.reduce.unwrap_or(base.reduce),
            copy: self.copy.unwrap_or(base.copy),
            piece: piece.context("a piece has at least 1 byte")?,
        })
    }
}
