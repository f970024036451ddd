//! The names of the values in a store.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Topic {
    /// What rank 0 has drawn, for the ranks of a node to find each other by.
    Password,
    /// The ranks of a crew.
    Ranks,
    /// A crew's entries in the exchange with this number.
    Entries(u32),
}

/// A piece of what a crew says on a topic. A crew goes by its lowest rank.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Key {
    topic: Topic,
    rank: usize,
    piece: usize,
}

impl Key {
    pub fn new(topic: Topic, rank: usize, piece: usize) -> Self {
        Self { topic, rank, piece }
    }

    pub fn rank(self) -> usize {
        self.rank
    }

    /// The error for a value that makes no sense.
    pub fn garbled(self) -> io::Error {
        io::Error::other(format!("the entry of rank {} is garbled", self.rank))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, rank, piece } = self;
        match topic {
            Topic::Password => write!(f, "rondel-job-{rank}-{piece}"),
            Topic::Ranks => write!(f, "rondel-crew-{rank}-{piece}"),
            Topic::Entries(exchange) => write!(f, "rondel-x{exchange}-{rank}-{piece}"),
        }
    }
}
