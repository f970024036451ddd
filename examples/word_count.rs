//! Counts the words of a text, of which each rank reads some lines.
//!
//! Each word has a rank that owns it. One `exchange_values` takes the counts to their owners, and one
//! `allreduce_value` merges the owners' lists of their most frequent words.
//!
//! Run it alone, for four ranks as threads, or under `rondel run -n N`. It needs the feature `serde`.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use rondel::{Comm, Result};
use serde::{Deserialize, Serialize};

const TEXT: &str = concat!(include_str!("../LICENSE-APACHE"), include_str!("../LICENSE-MIT"));
const SHOWN: usize = 5;

type Counts = HashMap<String, usize>;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Summary {
    words: usize,
    distinct: usize,
    /// The most frequent words with their counts, the highest first.
    top: Vec<(String, usize)>,
}

impl Summary {
    fn of(counts: Counts) -> Self {
        let (words, distinct) = (counts.values().sum(), counts.len());
        Self { words, distinct, top: counts.into_iter().collect() }.trimmed()
    }

    /// The two have no word in common.
    fn merge(self, other: Self) -> Self {
        let (words, distinct) = (self.words + other.words, self.distinct + other.distinct);
        Self { words, distinct, top: [self.top, other.top].concat() }.trimmed()
    }

    fn trimmed(mut self) -> Self {
        self.top.sort_by_key(|(word, count)| (Reverse(*count), word.clone()));
        self.top.truncate(SHOWN);
        self
    }
}

fn words<'a>(lines: impl Iterator<Item = &'a str>) -> impl Iterator<Item = String> {
    let words = lines.flat_map(|line| line.split(|it: char| !it.is_alphabetic()));
    words.filter(|word| !word.is_empty()).map(str::to_lowercase)
}

fn total(counts: impl Iterator<Item = (String, usize)>) -> Counts {
    let mut total = Counts::new();
    counts.for_each(|(word, count)| *total.entry(word).or_default() += count);
    total
}

fn main() -> Result<()> {
    rondel::init_or_spawn(4, run)
}

fn run(comm: &Comm) -> Result<()> {
    // A hasher with no random seed, so that all ranks agree on the owners.
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let mut for_owners = vec![Counts::new(); comm.ranks()];
    for word in words(TEXT.lines().skip(comm.rank()).step_by(comm.ranks())) {
        let owner = hasher.hash_one(&word) as usize % comm.ranks();
        *for_owners[owner].entry(word).or_default() += 1;
    }

    let owned = total(comm.exchange_values(for_owners)?.into_iter().flatten());
    let summary = comm.allreduce_value(Summary::of(owned), Summary::merge)?;

    let alone = Summary::of(total(words(TEXT.lines()).map(|word| (word, 1))));
    assert_eq!(summary, alone, "one rank alone counts differently");
    if comm.rank() == 0 {
        println!("{} words, of which {} are distinct", summary.words, summary.distinct);
        summary.top.iter().for_each(|(word, count)| println!("{count:5} {word}"));
    }
    Ok(())
}
