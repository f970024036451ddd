//! What start-up needs of a launcher, and the one for threads. `rondel-launch` has the others.

use std::sync::mpsc::channel;

use crate::ConnectError;
use crate::network::Directory;

/// The most that a rank gives to one exchange.
pub const MOST_ENTRY_BYTES: usize = 4096;

type Exchange<'a> = dyn FnMut(&[u8]) -> Result<Directory, ConnectError> + Send + 'a;

/// A rank's line to the others during start-up. Dropping it ends that line.
pub struct Launcher<'a> {
    rank: usize,
    ranks: usize,
    ranks_in_process: usize,
    exchange: Box<Exchange<'a>>,
}

impl<'a> Launcher<'a> {
    /// That of a rank with a process of its own, given its way to [`exchange`](Self::exchange).
    pub fn new(
        rank: usize,
        ranks: usize,
        exchange: impl FnMut(&[u8]) -> Result<Directory, ConnectError> + Send + 'a,
    ) -> Self {
        Self { rank, ranks, ranks_in_process: 1, exchange: Box::new(exchange) }
    }

    /// This rank.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks in the job.
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// How many of the ranks are in this process.
    pub fn ranks_in_process(&self) -> usize {
        self.ranks_in_process
    }

    /// Gives every rank the entries of all. Ranks call it equally often.
    pub fn exchange(&mut self, own: &[u8]) -> Result<Directory, ConnectError> {
        (self.exchange)(own)
    }
}

/// A launcher for each of `ranks` threads.
pub fn among_threads(ranks: usize) -> Vec<Launcher<'static>> {
    let mut ends = Vec::from_iter((0..ranks).map(|_| (Vec::new(), Vec::new())));
    for (sender, receiver) in (0..ranks * ranks).map(|pair| (pair / ranks, pair % ranks)) {
        let (to, from) = channel::<Vec<u8>>();
        ends[sender].0.push(to);
        ends[receiver].1.push(from);
    }
    let launchers = ends.into_iter().enumerate().map(|(rank, (to, from))| {
        let exchange = move |own: &[u8]| {
            // A rank that has given up is named below.
            to.iter().for_each(|to| _ = to.send(own.to_vec()));
            (0..ranks).map(|peer| from[peer].recv().or(Err(ConnectError::Lost(peer)))).collect()
        };
        Launcher { ranks_in_process: ranks, ..Launcher::new(rank, ranks, exchange) }
    });
    launchers.collect()
}
