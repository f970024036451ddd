//! The format of rules files. A rule that could never fit a call is a mistake.

use std::ops::RangeInclusive;

use rondel_schedule::Collective;
use rondel_schedule::file::{self, FileError, Located, Size, Version};
use serde::Deserialize;

use super::{Limits, Rule, Rules, Source};
use crate::{Choice, Cores, Facts};

#[derive(Deserialize)]
#[serde(rename = "Rules", deny_unknown_fields)]
struct RulesFile {
    #[serde(rename = "version")]
    _version: Version,
    rules: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename = "Rule", deny_unknown_fields)]
struct Entry {
    collective: Located<String>,
    min_ranks: Option<usize>,
    max_ranks: Option<usize>,
    min_nodes: Option<usize>,
    max_nodes: Option<usize>,
    min_ranks_per_node: Option<usize>,
    #[serde(default)]
    two_levels: bool,
    #[serde(default)]
    interleaved: bool,
    cores: Option<Cores>,
    #[serde(default)]
    halves: bool,
    min_bytes: Option<Size>,
    max_bytes: Option<Size>,
    min_bytes_per_rank: Option<Size>,
    #[serde(default)]
    operator: Operator,
    /// Text, so that the format does not depend on which algorithms there are.
    algorithm: Located<String>,
    #[serde(default)]
    source: Source,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Operator {
    #[default]
    Any,
    Commutative,
    Noncommutative,
}

impl Rules {
    /// Reads the `text` of the file called `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self, FileError> {
        Self::parse_among(name, text, true)
    }

    /// See [`Choice::parse_among`].
    pub(super) fn parse_among(
        name: &str,
        text: &str,
        sees_custom: bool,
    ) -> Result<Self, FileError> {
        let (RulesFile { rules: entries, .. }, parsed) = file::parse(name, text)?;
        let mut rules = Self { file: name.into(), ..Self::default() };
        let lines = parsed.lines(entries.iter().map(|entry| &entry.collective));
        for (entry, line) in entries.iter().zip(lines) {
            let collective = entry.collective.value.parse::<Collective>();
            let collective = collective.map_err(|cause| FileError::new(name, line, cause))?;
            let choice = Choice::parse_among(collective, &entry.algorithm.value, sees_custom)
                .map_err(|cause| parsed.error(&entry.algorithm, cause))?;
            let limits = entry.limits(choice).map_err(|cause| FileError::new(name, line, cause))?;
            rules.names_opaque |= choice.is_opaque();
            let (source, file) = (entry.source, rules.file.clone());
            rules.lists[collective as usize].push(Rule { limits, choice, source, file, line });
        }
        Ok(rules)
    }
}

impl Entry {
    fn limits(&self, choice: Choice) -> Result<Limits, String> {
        let collective = choice.collective();
        let sizes = [self.min_bytes, self.max_bytes, self.min_bytes_per_rank];
        let [min_bytes, max_bytes, min_bytes_per_rank] = sizes.map(|it| it.map(|size| size.0));
        let limits = Limits {
            ranks: range("ranks", 1, self.min_ranks, self.max_ranks)?,
            nodes: range("nodes", 1, self.min_nodes, self.max_nodes)?,
            bytes: range("bytes", 0, min_bytes, max_bytes)?,
            min_bytes_per_rank: min_bytes_per_rank.unwrap_or(0),
            min_ranks_per_node: self.min_ranks_per_node.unwrap_or(1),
            two_levels: self.two_levels,
            interleaved: self.interleaved,
            cores: self.cores,
            halves: self.halves,
            commutes: match self.operator {
                Operator::Any => None,
                Operator::Commutative => Some(true),
                Operator::Noncommutative => Some(false),
            },
        };
        if !Facts::has_bytes(collective) && sizes.iter().any(Option::is_some) {
            Err(format!("in {collective} the ranks share no size, so a rule cannot limit it"))
        } else if (limits.commutes.is_some() || limits.halves) && !collective.reduces() {
            Err(format!("{collective} has no operator"))
        } else if limits.commutes == Some(false) && choice.algorithm().requirements.reorders(false)
        {
            Err(format!("{choice} needs a commutative operator"))
        } else if !limits.cover_some_call() {
            Err("no call is within all of this rule's limits".to_owned())
        } else {
            Ok(limits)
        }
    }
}

fn range(
    unit: &str,
    least: usize,
    min: Option<usize>,
    max: Option<usize>,
) -> Result<RangeInclusive<usize>, String> {
    let (min, max) = (min.unwrap_or(least).max(least), max.unwrap_or(usize::MAX));
    if min <= max {
        Ok(min..=max)
    } else {
        Err(format!("max_{unit} is {max}, which is below the least number of {unit}, {min}"))
    }
}
