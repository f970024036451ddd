//! What start-up needs of a launcher, and the one for threads. `rondel-launch` has the others.

use std::sync::mpsc::{Receiver, Sender, channel};

use crate::ConnectError;
use crate::network::Directory;

/// The most that a rank gives to one exchange.
pub const MOST_ENTRY_BYTES: usize = 4096;

/// A rank's line to the others during start-up. Dropping it ends that line.
pub trait Launcher {
    /// This rank.
    fn rank(&self) -> usize;

    /// The number of ranks in the job.
    fn ranks(&self) -> usize;

    /// How many of the ranks are in this process.
    fn ranks_in_process(&self) -> usize {
        1
    }

    /// Gives every rank the entries of all. Ranks call it equally often.
    fn exchange(&mut self, own: &[u8]) -> Result<Directory, ConnectError>;
}

struct Thread {
    rank: usize,
    to: Vec<Sender<Vec<u8>>>,
    from: Vec<Receiver<Vec<u8>>>,
}

/// A launcher for each of `ranks` threads.
pub fn among_threads(ranks: usize) -> Vec<impl Launcher + Send> {
    let mut all: Vec<_> =
        (0..ranks).map(|rank| Thread { rank, to: vec![], from: vec![] }).collect();
    for (sender, receiver) in (0..ranks * ranks).map(|pair| (pair / ranks, pair % ranks)) {
        let (to, from) = channel();
        all[sender].to.push(to);
        all[receiver].from.push(from);
    }
    all
}

impl Launcher for Thread {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.to.len()
    }

    fn ranks_in_process(&self) -> usize {
        self.ranks()
    }

    fn exchange(&mut self, own: &[u8]) -> Result<Directory, ConnectError> {
        // A rank that has given up is named below.
        self.to.iter().for_each(|to| _ = to.send(own.to_vec()));
        self.from
            .iter()
            .enumerate()
            .map(|(rank, from)| from.recv().or(Err(ConnectError::Lost(rank))))
            .collect()
    }
}
