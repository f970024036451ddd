//! The collectives, their names, and what kind of call each is.

use std::fmt;
use std::str::FromStr;

macro_rules! collectives {
    ($($variant:ident $name:literal,)*) => {
        /// A collective operation, with the meaning that MPI gives it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Collective {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Collective {
            /// Every collective.
            // Tables are indexed by discriminant, which is the place here.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// MPI's name for it in lower case, as it prints and parses.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

collectives! {
    Barrier "barrier",
    Bcast "bcast",
    Reduce "reduce",
    Allreduce "allreduce",
    Scan "scan",
    Exscan "exscan",
    Gather "gather",
    Gatherv "gatherv",
    Scatter "scatter",
    Scatterv "scatterv",
    Allgather "allgather",
    Allgatherv "allgatherv",
    Alltoall "alltoall",
    Alltoallv "alltoallv",
    Alltoallw "alltoallw",
    ReduceScatter "reduce_scatter",
    ReduceScatterBlock "reduce_scatter_block",
    NeighborAllgather "neighbor_allgather",
    NeighborAllgatherv "neighbor_allgatherv",
    NeighborAlltoall "neighbor_alltoall",
    NeighborAlltoallv "neighbor_alltoallv",
    NeighborAlltoallw "neighbor_alltoallw",
}

use Collective::*;

/// Which sizes every rank of a call knows, and so may decide on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharedSize {
    /// One vector, which an algorithm may cut into blocks. Block `i` is as long on every rank.
    Vector,
    /// One size for all blocks of all ranks.
    Block,
    /// A size for each rank's block.
    Counts,
    /// None: only the two ends of a message know its size.
    Nothing,
}

impl Collective {
    /// Whether one rank is the root.
    #[inline]
    pub const fn has_root(self) -> bool {
        matches!(self, Bcast | Reduce | Gather | Gatherv | Scatter | Scatterv)
    }

    /// Whether it takes an operator.
    #[inline]
    pub const fn reduces(self) -> bool {
        matches!(self, Reduce | Allreduce | Scan | Exscan | ReduceScatter | ReduceScatterBlock)
    }

    /// Whether it follows a topology.
    #[inline]
    pub const fn has_neighbors(self) -> bool {
        self as u8 >= NeighborAllgather as u8
    }

    /// Whether MPI defines it on an inter-communicator.
    #[doc(hidden)]
    pub const fn works_between_groups(self) -> bool {
        !matches!(self, Scan | Exscan) && !self.has_neighbors()
    }

    /// Whether the blocks of its input, and of its output, each have a size of their own.
    #[doc(hidden)]
    #[inline]
    pub const fn varying_buffers(self) -> [bool; 2] {
        match self {
            Scatterv | ReduceScatter => [true, false],
            Gatherv | Allgatherv | NeighborAllgatherv => [false, true],
            Alltoallv | Alltoallw | NeighborAlltoallv | NeighborAlltoallw => [true, true],
            _ => [false, false],
        }
    }

    /// Which sizes its ranks share.
    #[doc(hidden)]
    #[inline]
    pub const fn shared_size(self) -> SharedSize {
        match self {
            Barrier | Bcast | Reduce | Allreduce | Scan | Exscan => SharedSize::Vector,
            Gather | Scatter | Allgather | Alltoall | ReduceScatterBlock => SharedSize::Block,
            Allgatherv | ReduceScatter => SharedSize::Counts,
            _ => SharedSize::Nothing,
        }
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that no collective has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "no collective is called {0:?}; there are {all}",
    all = Collective::ALL.iter().map(|c| c.name()).collect::<Vec<_>>().join(", ")
)]
pub struct UnknownCollective(String);

/// Forgives letter case, spaces, and `-` for `_`.
impl FromStr for Collective {
    type Err = UnknownCollective;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let name = name.trim();
        let spelled = name.replace(['-', ' '], "_");
        let found = Self::ALL.iter().find(|c| c.name().eq_ignore_ascii_case(&spelled));
        found.copied().ok_or_else(|| UnknownCollective(name.to_owned()))
    }
}
