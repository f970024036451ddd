//! Choosing the algorithm for a call: the one that the user forced, or else the rules' choice.
//!
//! The choice depends only on [`Facts`], which all ranks share, so ranks with equal selectors
//! agree.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use rondel_schedule::Collective;
use rondel_schedule::words::counted;

use crate::{Choice, Facts, Interleaving, ParseError, Rule, Rules, reproducible};

/// Why no algorithm can run a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectError {
    /// The algorithm that the user forced cannot.
    #[error("{collective}={0} is forced, but {1}", collective = .0.collective())]
    Forced(Choice, Obstacle),
    /// No algorithm is registered for the collective.
    #[error("{0} has no algorithm")]
    NoAlgorithm(Collective),
}

/// Why an algorithm cannot run a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    /// It needs an operator that commutes.
    #[error("it reduces out of rank order and this call's operator does not commute")]
    NotCommutative,
    /// It needs an [exact](Facts::is_exact) operator.
    #[error(
        "it is for exact operators only, such as a sum of integers or a maximum, and this call's is \
         a user's or may round"
    )]
    NotExact,
    /// The call has this many ranks.
    #[error("it needs an even number of ranks and this call has {0}")]
    OddRanks(usize),
    /// It is a user's, and does not serve these ranks or this root.
    #[error("it does not serve this call of {}; it requires: {}", counted(*.1, "rank"), .0.needs())]
    Unserved(Choice, usize),
    /// The caller cannot run it.
    #[error("it is opaque, so rondel cannot run it")]
    Opaque,
    /// The nodes of the call are interleaved.
    #[error("it needs each node to hold consecutive ranks and this call's do not")]
    Interleaved,
    /// Results must be reproducible, and it has an expression tree of its own.
    #[error("RONDEL_REPRODUCIBLE allows only {}", reproducible::names(*.0).join(" and "))]
    NotReproducible(Collective),
}

/// Why an algorithm is chosen.
#[derive(Clone, Copy, Debug, derive_more::Display)]
pub enum Reason<'a> {
    /// The user forced it.
    #[display("forced")]
    Forced,
    /// This is the first rule that fits.
    #[display("{} ({_0})", _0.place())]
    Rule(&'a Rule),
    /// Results must be reproducible, and no rule that fits names an algorithm whose are.
    #[display("RONDEL_REPRODUCIBLE")]
    Reproducible,
}

/// Chooses algorithms. Its text form is that of `RONDEL_ALGORITHM`: `allreduce=ring,scan=doubling`.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector {
    /// Indexed by collective.
    forced: [Option<Choice>; Collective::ALL.len()],
    /// The user's rules, which are tried before the defaults.
    pub tuning: Arc<Rules>,
    /// Held here so that they are read before any call.
    defaults: &'static Rules,
    /// Whether reductions keep to [one expression tree](Choice::is_reproducible).
    pub is_reproducible: bool,
}

impl Default for Selector {
    fn default() -> Self {
        Self {
            forced: [None; Collective::ALL.len()],
            tuning: Arc::default(),
            defaults: Rules::defaults(),
            is_reproducible: false,
        }
    }
}

impl Selector {
    /// The same, but with the algorithms that `text` names forced.
    pub fn forcing(&self, text: &str) -> Result<Self, ParseError> {
        let newly: Self = text.parse()?;
        let forced = std::array::from_fn(|it| newly.forced[it].or(self.forced[it]));
        Ok(Self { forced, ..self.clone() })
    }

    /// The same, but with no algorithm forced.
    pub fn unforced(&self) -> Self {
        Self { forced: [None; Collective::ALL.len()], ..self.clone() }
    }

    /// Whether any call could get an opaque algorithm.
    pub fn names_opaque(&self) -> bool {
        self.tuning.names_opaque || self.forced.iter().flatten().any(Choice::is_opaque)
    }

    /// The algorithm for a call.
    #[inline]
    pub fn choose(&self, facts: &Facts) -> Result<Choice, SelectError> {
        self.decide(facts).map(|(choice, _)| choice)
    }

    /// The same for a call whose operator is not known. It is exact if a forced algorithm needs that.
    pub fn choose_to_show(&self, facts: &Facts) -> Result<Choice, SelectError> {
        self.choose(facts).or_else(|_| self.choose(&Facts { is_exact: true, ..*facts }))
    }

    /// The algorithm for a call, and why.
    #[inline]
    pub fn decide(&self, facts: &Facts) -> Result<(Choice, Reason<'_>), SelectError> {
        if let Some(forced) = self.forced[facts.collective as usize] {
            self.admit(forced, facts).map_err(|obstacle| SelectError::Forced(forced, obstacle))?;
            return Ok((forced, Reason::Forced));
        }
        match self.rules(facts.collective).find(|rule| self.fits(rule, facts)) {
            Some(rule) => Ok((rule.choice, Reason::Rule(rule))),
            None => reproducible::last_resort(facts.collective)
                .map(|choice| (choice, Reason::Reproducible))
                .ok_or(SelectError::NoAlgorithm(facts.collective)),
        }
    }

    /// The sizes around that of a call at which, all else being equal, the choice stays the same.
    pub fn sizes_like(&self, facts: &Facts) -> RangeInclusive<usize> {
        let own = self.choose(facts);
        let differs = |&bytes: &usize| self.choose(&Facts { bytes, ..*facts }) != own;
        let edges =
            || self.rules(facts.collective).flat_map(|rule| rule.limits.size_edges(facts.ranks));
        let below = edges().filter_map(|it| it.checked_sub(1)).filter(|&it| it < facts.bytes);
        let above = edges().filter(|&it| it > facts.bytes).filter(differs).min();
        below.filter(differs).max().map_or(0, |it| it + 1)..=above.map_or(usize::MAX, |it| it - 1)
    }

    /// The rules of `collective`, in the order in which they are tried.
    #[inline]
    pub(crate) fn rules(&self, collective: Collective) -> impl Iterator<Item = &Rule> {
        self.tuning.of(collective).iter().chain(self.defaults.of(collective))
    }

    #[inline]
    pub(crate) fn fits(&self, rule: &Rule, facts: &Facts) -> bool {
        rule.limits.cover(facts) && self.admit(rule.choice, facts).is_ok()
    }

    /// Checks that the call meets the requirements of `choice`.
    #[inline]
    pub(crate) fn admit(&self, choice: Choice, facts: &Facts) -> Result<(), Obstacle> {
        let requirements = choice.algorithm().requirements;
        if requirements.exact && !facts.is_exact {
            return Err(Obstacle::NotExact);
        }
        if !facts.commutes && requirements.reorders(facts.is_interleaved) {
            return Err(Obstacle::NotCommutative);
        }
        if facts.is_interleaved && requirements.interleaving == Interleaving::Refused {
            return Err(Obstacle::Interleaved);
        }
        if requirements.even_ranks && !facts.ranks.is_multiple_of(2) {
            return Err(Obstacle::OddRanks(facts.ranks));
        }
        if !choice.serves_root(facts.ranks, facts.root) {
            return Err(Obstacle::Unserved(choice, facts.ranks));
        }
        if choice.is_opaque() && !facts.may_hand_over {
            return Err(Obstacle::Opaque);
        }
        if self.is_reproducible && !choice.is_reproducible(facts.ranks) {
            return Err(Obstacle::NotReproducible(facts.collective));
        }
        Ok(())
    }
}

impl FromStr for Selector {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut selector = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let Some((collective, algorithm)) = item.split_once('=') else {
                let form = "COLLECTIVE=ALGORITHM, such as allreduce=ring";
                return Err(ParseError(format!("{item:?} is not of the form {form}")));
            };
            let collective =
                Collective::from_str(collective).map_err(|it| ParseError(it.to_string()))?;
            let choice = Choice::parse(collective, algorithm)?;
            let first = *selector.forced[collective as usize].get_or_insert(choice);
            if first != choice {
                let cause = format!("{collective} is given two algorithms, {first} and {choice}");
                return Err(ParseError(cause));
            }
        }
        Ok(selector)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let forced = self.forced.iter().flatten();
        let items: Vec<_> = forced.map(|c| format!("{}={c}", c.collective())).collect();
        f.pad(&items.join(","))
    }
}
