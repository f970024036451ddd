//! An algorithm with a value for its parameter, and its two spellings: a name and an id.
//!
//! A [`Choice`] always names a registered algorithm and a value within its range.

use std::fmt;

use rondel_schedule::{Builder, Collective, Nodes, Schedule, Shape, Stage, UnknownCollective};

use crate::custom::Custom;
use crate::registry::{Writer, algorithms_of};
use crate::{Algorithm, Interleaving, Parameter};

/// An id holds the parameter in its low bits, and the algorithm's index in the four above.
const PARAMETER_BITS: u32 = 12;

/// Marks the id of a user's algorithm, whose lower bits are those of its digest.
const CUSTOM_ID: u32 = 1 << 16;

/// An algorithm, and a value for its parameter.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Choice {
    collective: Collective,
    /// The algorithm's place in its collective's table.
    index: u8,
    /// 0 where the algorithm has no parameter.
    value: u16,
    /// A user's algorithm, which has no place in the table.
    pub(crate) custom: Option<&'static Custom>,
}

/// Text that names no algorithm.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// No collective has that name.
    #[error(transparent)]
    UnknownCollective(#[from] UnknownCollective),
    /// The collective has no algorithm of that name.
    #[error("no {0} algorithm is called {1:?}; there are {names}", names = names(*.0))]
    UnknownAlgorithm(Collective, String),
    /// A value follows the name of an algorithm that has no parameter.
    #[error("{0} takes no parameter, but is given {1:?}")]
    NoParameter(&'static str, String),
    /// The value is no number, or is out of range.
    #[error("the {parameter} of {algorithm} is a number from {min} to {max}, not {given:?}")]
    BadValue {
        /// The algorithm's name.
        algorithm: &'static str,
        /// The parameter's name.
        parameter: &'static str,
        /// Its lowest value.
        min: u16,
        /// Its highest value.
        max: u16,
        /// The text that was given for it.
        given: String,
    },
    /// An item of a list has no `=`.
    #[error("{0:?} is not of the form COLLECTIVE=ALGORITHM, such as allreduce=ring")]
    NotAPair(String),
    /// A list gives one collective two different algorithms.
    #[error("{collective} is given two algorithms, {0} and {1}", collective = .0.collective)]
    Conflict(Choice, Choice),
}

fn names(collective: Collective) -> String {
    let names: Vec<_> = Choice::listed(collective).map(|it| it.algorithm().name).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}

/// A typed name as the registry spells it, apart from letter case.
pub(crate) fn tidy(name: &str) -> String {
    name.trim().replace(['-', ' '], "_")
}

impl Choice {
    /// Every algorithm that has schedules, with each of the [values to verify](Parameter::verified).
    pub fn all() -> impl Iterator<Item = Self> {
        let listed = Collective::ALL.iter().flat_map(|&collective| Self::listed(collective));
        listed.filter(|first| !first.is_opaque()).flat_map(|first| {
            let values = first.algorithm().parameter.as_ref().map_or(&[0][..], |p| p.verified);
            values.iter().filter_map(move |&value| first.with(value))
        })
    }

    /// The built-in and then the registered algorithms of `collective`, with default parameters.
    pub fn listed(collective: Collective) -> impl Iterator<Item = Self> {
        let built_in = algorithms_of(collective).iter();
        let built_in = built_in.filter_map(move |it| Self::named(collective, it.name));
        built_in.chain(Custom::all_of(collective).into_iter().map(Self::of))
    }

    pub(crate) fn of(custom: &'static Custom) -> Self {
        Self { collective: custom.algorithm.collective, index: 0, value: 0, custom: Some(custom) }
    }

    /// The built-in algorithm called `name`, with its default parameter.
    pub(crate) const fn named(collective: Collective, name: &str) -> Option<Self> {
        let algorithms = algorithms_of(collective);
        let mut index = 0;
        while index < algorithms.len() {
            if algorithms[index].name.eq_ignore_ascii_case(name) {
                let value = match &algorithms[index].parameter {
                    Some(parameter) => parameter.default,
                    None => 0,
                };
                return Some(Self { collective, index: index as u8, value, custom: None });
            }
            index += 1;
        }
        None
    }

    /// The same algorithm with another value, if that is in range.
    pub(crate) const fn with(self, value: u16) -> Option<Self> {
        let in_range = match &self.algorithm().parameter {
            Some(Parameter { range, .. }) => *range.start() <= value && value <= *range.end(),
            None => value == 0,
        };
        if in_range { Some(Self { value, ..self }) } else { None }
    }

    /// Reads `NAME` or `NAME:VALUE`, forgiving spaces, letter case and `-` for `_`.
    pub fn parse(collective: Collective, text: &str) -> Result<Self, ParseError> {
        let (name, value) = text.split_once(':').map_or((text, None), |(n, v)| (n, Some(v.trim())));
        let choice = Self::named(collective, &tidy(name))
            .or_else(|| Custom::named(collective, name).map(Self::of))
            .ok_or_else(|| ParseError::UnknownAlgorithm(collective, name.trim().to_owned()))?;
        let Some(given) = value else { return Ok(choice) };
        let algorithm = choice.algorithm();
        let Some(parameter) = &algorithm.parameter else {
            return Err(ParseError::NoParameter(algorithm.name, given.to_owned()));
        };
        given.parse().ok().and_then(|value| choice.with(value)).ok_or_else(|| {
            ParseError::BadValue {
                algorithm: algorithm.name,
                parameter: parameter.name,
                min: *parameter.range.start(),
                max: *parameter.range.end(),
                given: given.to_owned(),
            }
        })
    }

    /// The algorithm's entry in the registry.
    #[inline]
    pub const fn algorithm(&self) -> &'static Algorithm {
        match self.custom {
            Some(custom) => &custom.algorithm,
            None => &algorithms_of(self.collective)[self.index as usize],
        }
    }

    /// A number below 2¹⁷ that tells this choice from the collective's others, on every rank.
    #[inline]
    pub fn id(&self) -> u32 {
        match self.digest() {
            Some(digest) => CUSTOM_ID | u32::from(digest as u16),
            None => u32::from(self.index) << PARAMETER_BITS | u32::from(self.value),
        }
    }

    /// The choice whose [`id`](Self::id) this is, if there is one.
    pub fn from_id(collective: Collective, id: u32) -> Option<Self> {
        if id & CUSTOM_ID != 0 {
            let host = Custom::named(collective, crate::HOST).map(Self::of);
            return Self::listed(collective).chain(host).find(|it| it.id() == id);
        }
        let index = u8::try_from(id >> PARAMETER_BITS).ok()?;
        algorithms_of(collective).get(usize::from(index))?;
        Self { collective, index, value: 0, custom: None }.with((id % (1 << PARAMETER_BITS)) as u16)
    }

    /// Whether the algorithm can run on this many ranks.
    #[inline]
    pub fn serves(&self, ranks: usize) -> bool {
        match self.custom {
            Some(custom) => custom.serves(ranks, None),
            None => !self.algorithm().requirements.even_ranks || ranks.is_multiple_of(2),
        }
    }

    /// Whether it can run on this many ranks with this root, which only a file may lack.
    #[inline]
    pub fn serves_root(&self, ranks: usize, root: usize) -> bool {
        self.custom.map_or_else(|| self.serves(ranks), |it| it.serves(ranks, Some(root)))
    }

    /// Whether the algorithm can run on `nodes`, given an operator that commutes.
    pub fn serves_nodes(&self, nodes: Option<&Nodes>) -> bool {
        self.algorithm().requirements.interleaving != Interleaving::Refused
            || !nodes.is_some_and(Nodes::is_interleaved)
    }

    /// The plans of a call on `nodes`, in order.
    pub fn stages(&self, nodes: Option<&Nodes>) -> &'static [Stage] {
        let is_chain = nodes.is_some() && self.algorithm().is_chain();
        if is_chain { &[Stage::Sizes, Stage::Data] } else { &[Stage::Only] }
    }

    /// Builds one rank's part.
    ///
    /// # Panics
    /// If `shape` is of another collective, its rank is not among its ranks, or the algorithm does
    /// not [serve](Self::serves) that many, [run on](Self::serves_nodes) its nodes or
    /// [have](Self::stages) its stage.
    pub fn schedule(&self, shape: Shape) -> Schedule {
        assert_eq!(shape.collective, self.collective, "{self} is for another collective");
        assert!(shape.rank < shape.ranks, "no rank {} among {}", shape.rank, shape.ranks);
        let Shape { ranks, root, .. } = shape;
        assert!(self.serves_root(ranks, root), "{self} cannot run on {ranks} ranks");
        let (nodes, stage) = (shape.nodes.as_deref(), shape.stage);
        assert!(self.serves_nodes(nodes), "{self} cannot run on interleaved nodes");
        assert!(self.stages(nodes).contains(&stage), "{self} has no stage {stage:?}");
        match self.algorithm().write {
            Writer::OneLevel(write) | Writer::TwoLevels(write) | Writer::Chain(write) => {
                Builder::build(shape, |s| write(s, self.value.into()))
            }
            Writer::Custom => self.custom.expect("its entry is a user's").schedule(shape),
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Algorithm { name, parameter, .. } = self.algorithm();
        match parameter {
            Some(_) => f.pad(&format!("{name}:{}", self.value)),
            None => f.pad(name),
        }
    }
}
