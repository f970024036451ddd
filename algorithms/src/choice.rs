//! An algorithm with a value for its parameter, and its two spellings: a name and an id.
//!
//! A [`Choice`] always names a registered algorithm and a value within its range.

use std::fmt;

use rondel_schedule::{Builder, Collective, Nodes, Schedule, Shape, Stage};

use crate::algorithm::Writer;
use crate::custom::{Body, Custom, tidy};
use crate::registry::{algorithms_of, inter_algorithms_of};
use crate::{Algorithm, Interleaving, Parameter, Requirements};

/// An id holds the parameter in its low bits, and the algorithm's index in the four above.
const PARAMETER_BITS: u32 = 12;

/// Marks the id of a user's algorithm, whose lower bits are the sum of its digest and its parameter.
const CUSTOM_ID: u32 = 1 << 16;

/// Stands for the index in the id of an algorithm for inter-communicators. Those have no parameter, so
/// their own index takes its place.
const INTER_INDEX: u8 = 15;

/// An algorithm, and a value for its parameter.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Choice {
    collective: Collective,
    /// The algorithm's place in its collective's table.
    index: u8,
    /// 0 where the algorithm has no parameter, but see [`INTER_INDEX`].
    value: u16,
    /// A user's algorithm, which has no place in the table.
    custom: Option<&'static Custom>,
}

/// Text that names no algorithm.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(crate) String);

impl Choice {
    /// Every algorithm that has schedules, with each of the [values to verify](Parameter::verified).
    pub fn all() -> impl Iterator<Item = Self> {
        Self::all_listed().filter(|first| !first.is_opaque()).flat_map(|first| {
            let values = first.algorithm().parameter.as_ref().map_or(&[0][..], |p| p.verified);
            values.iter().filter_map(move |&value| first.with(value))
        })
    }

    /// Every algorithm for inter-communicators. No rule or setting names those.
    pub fn all_inter() -> impl Iterator<Item = Self> {
        Collective::ALL.iter().flat_map(|&collective| Self::inter_listed(collective))
    }

    pub(crate) fn inter_listed(collective: Collective) -> impl Iterator<Item = Self> {
        let values = 0..inter_algorithms_of(collective).len() as u16;
        values.map(move |value| Self { collective, index: INTER_INDEX, value, custom: None })
    }

    /// Whether it is for inter-communicators, and for no others.
    pub const fn is_inter(&self) -> bool {
        self.index == INTER_INDEX
    }

    /// Whether that holds of the choice with this [`id`](Self::id).
    #[inline]
    pub const fn is_inter_id(id: u32) -> bool {
        id >> PARAMETER_BITS == INTER_INDEX as u32
    }

    /// What is [listed](Self::listed), collective by collective.
    pub fn all_listed() -> impl Iterator<Item = Self> {
        Collective::ALL.iter().flat_map(|&collective| Self::listed(collective))
    }

    /// The built-in and then the registered algorithms of `collective`, with default parameters.
    pub fn listed(collective: Collective) -> impl Iterator<Item = Self> {
        let built_in = (0..algorithms_of(collective).len()).map(move |it| Self::at(collective, it));
        built_in.chain(Custom::all_of(collective).into_iter().map(Self::of))
    }

    pub(crate) fn of(custom: &'static Custom) -> Self {
        let value = custom.algorithm.parameter.as_ref().map_or(0, |it| it.default);
        Self { collective: custom.collective, index: 0, value, custom: Some(custom) }
    }

    /// The built-in algorithm at `index`, with its default parameter.
    fn at(collective: Collective, index: usize) -> Self {
        let value = algorithms_of(collective)[index].parameter.as_ref().map_or(0, |it| it.default);
        Self { collective, index: index as u8, value, custom: None }
    }

    /// The built-in algorithm called `name`, with its default parameter.
    pub(crate) fn named(collective: Collective, name: &str) -> Option<Self> {
        let index =
            algorithms_of(collective).iter().position(|it| it.name.eq_ignore_ascii_case(name));
        Some(Self::at(collective, index?))
    }

    /// The same algorithm with another value, if that is in range.
    pub(crate) fn with(self, value: u16) -> Option<Self> {
        let parameter = self.algorithm().parameter.as_ref();
        parameter
            .map_or(value == 0, |it| it.range.contains(&value))
            .then_some(Self { value, ..self })
    }

    /// Reads `NAME` or `NAME:VALUE`, forgiving spaces, letter case and `-` for `_`.
    pub fn parse(collective: Collective, text: &str) -> Result<Self, ParseError> {
        Self::parse_among(collective, text, true)
    }

    /// The same among the built-in algorithms, and first among the program's if it `sees_custom` ones.
    pub(crate) fn parse_among(
        collective: Collective,
        text: &str,
        sees_custom: bool,
    ) -> Result<Self, ParseError> {
        let (name, value) = text.split_once(':').map_or((text, None), |(n, v)| (n, Some(v.trim())));
        let custom = Custom::named(collective, name).filter(|_| sees_custom).map(Self::of);
        let Some(choice) = custom.or_else(|| Self::named(collective, &tidy(name))) else {
            let names: Vec<_> = Self::listed(collective).map(|it| it.algorithm().name).collect();
            let (name, names) = (name.trim(), names.join(", "));
            return Err(ParseError(format!(
                "no {collective} algorithm is called {name:?}; there are {names}"
            )));
        };
        let Some(given) = value else { return Ok(choice) };
        let Algorithm { name, parameter, .. } = choice.algorithm();
        let Some(Parameter { name: what, range, .. }) = parameter else {
            return Err(ParseError(format!("{name} takes no parameter, but is given {given:?}")));
        };
        given.parse().ok().and_then(|value| choice.with(value)).ok_or_else(|| {
            let range = format!("from {} to {}", range.start(), range.end());
            ParseError(format!("the {what} of {name} is a number {range}, not {given:?}"))
        })
    }

    /// What the algorithm computes.
    #[inline]
    pub fn collective(&self) -> Collective {
        self.collective
    }

    /// The algorithm's entry in the registry.
    #[inline]
    pub const fn algorithm(&self) -> &'static Algorithm {
        match self.custom {
            Some(custom) => &custom.algorithm,
            None if self.is_inter() => &inter_algorithms_of(self.collective)[self.value as usize],
            None => &algorithms_of(self.collective)[self.index as usize],
        }
    }

    /// A number below 2¹⁷ that tells this choice from the collective's others, on every rank.
    #[inline]
    pub fn id(&self) -> u32 {
        match self.digest() {
            Some(digest) => CUSTOM_ID | u32::from((digest as u16).wrapping_add(self.value)),
            None => u32::from(self.index) << PARAMETER_BITS | u32::from(self.value),
        }
    }

    /// The choice whose [`id`](Self::id) this is, if there is one.
    pub fn from_id(collective: Collective, id: u32) -> Option<Self> {
        if id & CUSTOM_ID != 0 {
            let host = Custom::named(collective, crate::HOST).map(Self::of);
            let with_id = |it: Self| it.with((id as u16).wrapping_sub(it.digest()? as u16));
            // Where the ids of two overlap, the one with fewer values is the likelier.
            let values = |it: &Self| it.algorithm().parameter.as_ref().map(|it| it.range.len());
            return Self::listed(collective).chain(host).filter_map(with_id).min_by_key(values);
        }
        let index = (id >> PARAMETER_BITS) as usize;
        if Self::is_inter_id(id) {
            return Self::inter_listed(collective).find(|it| it.id() == id);
        }
        algorithms_of(collective).get(index)?;
        Self::at(collective, index).with((id % (1 << PARAMETER_BITS)) as u16)
    }

    /// Whether the algorithm can run on this many ranks.
    #[inline]
    pub fn serves(&self, ranks: usize) -> bool {
        match self.custom {
            Some(custom) => custom.serves(ranks, None),
            None if self.is_inter() => ranks > 1,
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

    /// Whether, on this many ranks of one node, each result is one fold that adds 16-bit floats in `f32`.
    pub fn rounds_once(&self, ranks: usize) -> bool {
        let Algorithm { widens_halves, is_two_level, parameter, .. } = self.algorithm();
        let is_flat = parameter.is_none() || usize::from(self.value) >= ranks;
        ranks <= 2 || (*widens_halves && !is_two_level && is_flat)
    }

    /// The plans of a call on `nodes`, in order.
    pub fn stages(&self, nodes: Option<&Nodes>) -> &'static [Stage] {
        let is_chain = nodes.is_some() && self.algorithm().is_chain;
        if is_chain { &[Stage::Sizes, Stage::Data] } else { &[Stage::Only] }
    }

    /// Builds one rank's part.
    ///
    /// # Panics
    /// If `shape` is of another collective or kind of communicator, its rank is not among its ranks, or the algorithm does
    /// not [serve](Self::serves) that many, [run on](Self::serves_nodes) its nodes or
    /// [have](Self::stages) its stage.
    pub fn schedule(&self, shape: Shape) -> Schedule {
        assert_eq!(shape.collective, self.collective, "{self} is for another collective");
        assert_eq!(shape.boundary != 0, self.is_inter(), "{self} is for other communicators");
        assert!(shape.rank < shape.ranks, "no rank {} among {}", shape.rank, shape.ranks);
        let Shape { ranks, root, .. } = shape;
        assert!(self.serves_root(ranks, root), "{self} cannot run on {ranks} ranks");
        let (nodes, stage) = (shape.nodes.as_deref(), shape.stage);
        assert!(self.serves_nodes(nodes), "{self} cannot run on interleaved nodes");
        assert!(self.stages(nodes).contains(&stage), "{self} has no stage {stage:?}");
        match self.algorithm().write {
            Writer::Plain(write) => Builder::build(shape, write),
            Writer::WithParameter(write) => Builder::build(shape, |s| write(s, self.value.into())),
            Writer::Custom => {
                self.custom.expect("its entry is a user's").schedule(shape, self.value)
            }
        }
    }

    /// Whether it is only a name, for an implementation that the caller runs.
    #[inline]
    pub fn is_opaque(&self) -> bool {
        self.custom.is_some_and(|it| matches!(it.body, Body::Opaque))
    }

    /// Whether a user's function writes its schedules.
    pub(crate) fn is_written_by_user(&self) -> bool {
        self.custom.is_some_and(|it| matches!(it.body, Body::Written(_)))
    }

    /// For a user's algorithm with schedules, the most ranks on which it has been proved.
    pub fn proved_up_to(&self) -> Option<usize> {
        let parameter = self.algorithm().parameter.as_ref();
        let is_verified = parameter.is_none_or(|it| it.verified.contains(&self.value));
        let limit = |custom: &Custom| if is_verified { custom.proved_up_to } else { 0 };
        self.custom.filter(|_| !self.is_opaque()).map(limit)
    }

    /// For a user's algorithm with schedules, whether it is proved on `ranks`, in words.
    pub fn proof_on(&self, ranks: usize) -> Option<String> {
        self.proved_up_to().map(|limit| match ranks <= limit {
            true => "verified when it was registered".to_owned(),
            false if limit == 0 => {
                "unproved: registering verifies other values of its parameter".to_owned()
            }
            false => format!("unproved: registering verifies it only up to {limit} ranks"),
        })
    }

    /// For a user's algorithm, a number that differs if its name or its schedules do.
    pub fn digest(&self) -> Option<u64> {
        self.custom.map(|it| it.digest)
    }

    /// What it needs of a call, in words.
    pub fn needs(&self) -> String {
        let requirements = self.algorithm().requirements;
        match self.custom.map(|it| &it.body) {
            Some(Body::Files(files)) if requirements == Requirements::NONE => files.to_string(),
            Some(Body::Files(files)) => format!("{requirements}, {files}"),
            Some(Body::Written(written)) if !(1..=written.proved_up_to).all(&*written.serves) => {
                let ranks = "a number of ranks that it accepts";
                if requirements != Requirements::NONE {
                    format!("{requirements}, {ranks}")
                } else {
                    ranks.into()
                }
            }
            _ => requirements.to_string(),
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
