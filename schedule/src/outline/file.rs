//! Composition files: the outlines of some ranks of one composition, as RON.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::{Does, Meets, Op, Outline, check_meetings, check_races, messages};
use crate::file::{FileError, Located, Version, options, parse, pretty};

/// File, `outlines`, outline and list: a part or an op then takes one line.
const LEVELS_ABOVE_AN_OP: usize = 4;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File<O> {
    version: Version,
    composition: String,
    ranks: Located<usize>,
    outlines: Vec<O>,
}

/// What such a file holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutlineFile {
    /// What its author called the composition.
    pub name: String,
    /// How many ranks make it.
    pub ranks: usize,
    /// Those of some of them.
    pub outlines: Vec<Outline>,
}

impl OutlineFile {
    /// The text of the file.
    pub fn ron(&self) -> String {
        let (composition, outlines) = (self.name.clone(), Vec::from_iter(&self.outlines));
        let file = File { version: Version, composition, ranks: self.ranks.into(), outlines };
        let text = options().to_string_pretty(&file, pretty(LEVELS_ABOVE_AN_OP));
        text.expect("RON can hold every type of the format") + "\n"
    }

    /// Reads the `text` of the file called `name`. All numbers in the result name something that exists.
    pub fn read(name: &str, text: &str) -> Result<Self, FileError> {
        let (File::<Outline> { composition, ranks, outlines, .. }, source) = parse(name, text)?;
        for outline in &outlines {
            let blame =
                |cause| source.error(&ranks, format_args!("rank {}: {cause}", outline.rank));
            check_numbers(outline, ranks.value).map_err(blame)?;
        }
        let file = |outlines| Self { name: composition.clone(), ranks: ranks.value, outlines };
        let mut sorted = file(Vec::new());
        sorted
            .absorb(file(outlines))
            .map_err(|cause| source.error(&ranks, cause + " in the file"))?;
        Ok(sorted)
    }

    /// Adds the outlines of another file of the same composition, and sorts all by rank. An error goes on
    /// with where these are from: "in a.ron".
    pub fn absorb(&mut self, other: Self) -> Result<(), String> {
        if (&self.name, self.ranks) != (&other.name, other.ranks) {
            let [ours, theirs] =
                [&*self, &other].map(|it| format!("{:?} on {} ranks", it.name, it.ranks));
            return Err(format!("it is of {theirs}, but {ours} is"));
        }
        self.outlines.extend(other.outlines);
        self.outlines.sort_by_key(|it| it.rank);
        let twice = self.outlines.windows(2).find(|it| it[0].rank == it[1].rank);
        twice.map_or(Ok(()), |it| Err(format!("rank {} is already", it[0].rank)))
    }

    /// The first rank that it has no outline of.
    pub fn missing_rank(&self) -> Option<usize> {
        (0..self.ranks).find(|&rank| self.outlines.get(rank).is_none_or(|it| it.rank != rank))
    }

    /// Checks a complete one for races, for parts that do not match or can deadlock, and for messages with
    /// one end.
    pub fn check(&self) -> Result<(), String> {
        self.outlines.iter().try_for_each(check_races)?;
        check_meetings(&self.outlines).map_err(|it| it.to_string())?;
        let met = FxHashSet::from_iter(messages(&self.outlines).into_iter().flatten());
        for Outline { rank, ops, .. } in &self.outlines {
            let is_message = |op: &Op| matches!(op.does, Does::Send { .. } | Does::Recv { .. });
            let mut ends = ops.iter().enumerate().filter(|it| is_message(it.1));
            if let Some((index, op)) = ends.find(|it| !met.contains(&(*rank, it.0))) {
                return Err(format!("rank {rank}: op {index} ({op}) has no other end"));
            }
        }
        Ok(())
    }
}

fn check_numbers(Outline { rank, parts, ops }: &Outline, ranks: usize) -> Result<(), String> {
    let is_rank = |rank: usize| match rank < ranks {
        true => Ok(()),
        false => Err(format!("there is no rank {rank} among {ranks}")),
    };
    let are_earlier = |noun: &str, own: usize, awaited: &[usize]| match awaited.iter().max() {
        Some(late) if *late >= own => {
            Err(format!("{noun} {own} waits for {noun} {late}, which is not earlier"))
        }
        _ => Ok(()),
    };
    is_rank(*rank)?;
    for (index, part) in parts.iter().enumerate() {
        are_earlier("part", index, &part.after)?;
        if let Meets::Receiver { peer, .. } | Meets::Sender { peer, .. } = part.meets {
            is_rank(peer)?;
        }
    }
    for (index, op) in ops.iter().enumerate() {
        are_earlier("op", index, &op.after).and(are_earlier("op", index, &op.follows))?;
        let least = index.checked_sub(1).map_or(0, |before| ops[before].part);
        if !(least..parts.len()).contains(&op.part) {
            return Err(format!("op {index} is of part {}, which is out of order", op.part));
        }
        if let Some(bytes) = op.reads.iter().chain(&op.writes).find(|it| it.1 > it.2) {
            return Err(format!("op {index} uses {bytes}, which ends before it starts"));
        }
        if let Does::Send { peer, .. } | Does::Recv { peer, .. } = op.does {
            is_rank(peer)?;
        }
    }
    Ok(())
}
