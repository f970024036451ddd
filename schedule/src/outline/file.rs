//! Composition files: the outlines of some ranks of one composition, as RON.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{Does, Meets, Outline};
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

/// Whether `text` means to be a composition file, and not a schedule file.
pub fn is_outline_file(text: &str) -> bool {
    #[derive(Deserialize)]
    struct Probe {
        #[serde(rename = "outlines", alias = "Outlines", alias = "OUTLINES")]
        _outlines: IgnoredAny,
    }
    parse::<Probe>("", text).is_ok()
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
        Ok(Self { name: composition, ranks: ranks.value, outlines })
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
