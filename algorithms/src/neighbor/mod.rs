//! The five neighbor collectives: a block goes along each edge of a topology.
//!
//! A rank knows only its own edges, so it can pass nothing on. The calls differ only in whether
//! every destination gets the same block.

mod linear;

use rondel_schedule::{Collective, Region};

use crate::registry::Writer::OneLevel;
use crate::{Algorithm, Requirements};

const fn linear(collective: Collective) -> Algorithm {
    Algorithm {
        collective,
        name: "linear",
        requirements: Requirements::NONE,
        cost: "1 round, a message per edge",
        parameter: None,
        logarithmic: false,
        write: OneLevel(match collective {
            Collective::NeighborAllgather | Collective::NeighborAllgatherv => {
                |s, _| linear::write(s, |input, _| input)
            }
            _ => |s, _| linear::write(s, Region::block),
        }),
    }
}

macro_rules! tables {
    ($($module:ident: $collective:ident,)*) => {$(
        pub(crate) mod $module {
            use rondel_schedule::Collective::$collective;

            use crate::Algorithm;

            pub(crate) const ALGORITHMS: &[Algorithm] = &[super::linear($collective)];
        }
    )*};
}

tables! {
    allgather: NeighborAllgather,
    allgatherv: NeighborAllgatherv,
    alltoall: NeighborAlltoall,
    alltoallv: NeighborAlltoallv,
    alltoallw: NeighborAlltoallw,
}
