//! What a transport between nodes adds, and what it is told of its job.

use std::os::fd::RawFd;
use std::time::Duration;

use crate::Transport;

/// A network keeps its time limits in `receive`, so a rank that has one sleeps no longer than this.
pub const TICK: Duration = Duration::from_millis(100);

/// A transport to other ranks than its own, whose connections open on first use.
pub trait Network: Transport {
    /// Descriptors that last as long as the network, and of which one becomes readable when
    /// `receive` has something new for a rank that sleeps. They are watched for edges.
    fn descriptors(&self) -> Vec<RawFd>;

    /// Gets ready for the rank to sleep on the descriptors, once `receive` has found nothing more.
    /// Gives the longest that it may, which is at most a [`TICK`].
    fn prepare_to_sleep(&mut self) -> Duration;

    /// Ends that. Until the next time, the descriptors need not show what `receive` would find.
    fn wake(&mut self) {}
}

/// What only the ranks of one job know.
pub type Secret = [u8; 16];

/// A rank's place in its job.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// This rank.
    pub rank: usize,
    /// The number of ranks.
    pub ranks: usize,
    /// This rank's number among those of its host.
    pub local_rank: usize,
    /// Whether some rank is on another host, or in another network namespace.
    pub spans_hosts: bool,
    /// Whether the network must also reach ranks of this host.
    pub has_local_peers: bool,
    /// The job's secret.
    pub secret: Secret,
    /// How long a link may be silent before it counts as cut: `RONDEL_LINK_TIMEOUT`.
    pub link_timeout: Duration,
}

/// What each rank has published of itself, packed, since most of it is never read.
#[derive(Debug, Default)]
pub struct Directory {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl Directory {
    /// The entry of `rank`.
    pub fn entry(&self, rank: usize) -> &[u8] {
        let start = rank.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start as usize..self.ends[rank] as usize]
    }

    /// All entries, by rank.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.ends.len()).map(|rank| self.entry(rank))
    }
}

impl<E: AsRef<[u8]>> FromIterator<E> for Directory {
    fn from_iter<I: IntoIterator<Item = E>>(entries: I) -> Self {
        let mut all = Self::default();
        for entry in entries {
            all.bytes.extend_from_slice(entry.as_ref());
            all.ends.push(all.bytes.len() as u32);
        }
        all
    }
}
