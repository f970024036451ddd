//! The layout of a schedule file, as serde sees it.
//!
//! It is apart from [`Schedule`](crate::Schedule) so that files outlive changes to the compiler, and
//! hold nothing that follows from the rest. No type here is recursive.

use serde::{Deserialize, Serialize, Serializer};

use crate::Stage;
use crate::file::{Located, version_up_to};

/// Writes a field that is not `None` without `Some(…)`, which RON puts around any raw value.
fn present<T: Serialize, S: Serializer>(field: &Option<T>, to: S) -> Result<S::Ok, S::Error> {
    field.as_ref().expect("absent fields are skipped").serialize(to)
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    /// 2 if it has fences, chunks or a boundary, or is for exact operators. Reading takes these in either.
    #[serde(deserialize_with = "version_up_to::<2, _>")]
    pub version: u64,
    pub collective: Located<String>,
    pub algorithm: Located<String>,
    pub ranks: Located<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "present")]
    pub boundary: Option<Located<usize>>,
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "present")]
    pub root: Option<Located<usize>>,
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "present")]
    pub nodes: Option<Located<Vec<u32>>>,
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "present")]
    pub stage: Option<Located<Stage>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_commutative: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exact_only: bool,
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "present")]
    pub cut: Option<Located<usize>>,
    pub schedules: Vec<Rank>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rank {
    pub rank: Located<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "present")]
    pub neighbors: Option<Located<Neighbors>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lists: Vec<Located<Vec<u32>>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scratch: Vec<Region>,
    pub rounds: Vec<Vec<Step>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Neighbors {
    pub sources: Vec<Option<usize>>,
    pub destinations: Vec<Option<usize>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cartesian: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) enum Step {
    Send {
        peer: usize,
        from: Region,
    },
    Recv {
        peer: usize,
        to: Region,
    },
    Reduce {
        to: Region,
        left: Region,
        right: Region,
    },
    Copy {
        to: Region,
        from: Region,
    },
    /// These two are no steps of a schedule, and stand first in their round.
    Fence,
    SlidingFence {
        window: Located<usize>,
    },
}

impl Step {
    /// A region that gives its line, unless it is a fence.
    pub fn region(&self) -> Option<&Region> {
        match self {
            Self::Send { from: region, .. }
            | Self::Recv { to: region, .. }
            | Self::Reduce { to: region, .. }
            | Self::Copy { to: region, .. } => Some(region),
            Self::Fence | Self::SlidingFence { .. } => None,
        }
    }
}

/// A region, in the [notation](crate::notation) of the text dump.
pub(super) type Region = Located<String>;
