//! Which table holds each collective's built-in algorithms.
//!
//! An algorithm's place in its table is part of [`Choice::id`](crate::Choice::id), which ranks
//! compare, so new entries go at the end.

use rondel_schedule::Collective::{self, *};

use crate::Algorithm;

pub(crate) const fn algorithms_of(collective: Collective) -> &'static [Algorithm] {
    match collective {
        Barrier => crate::barrier::ALGORITHMS,
        Bcast => crate::bcast::ALGORITHMS,
        Reduce => crate::reduce::ALGORITHMS,
        Allreduce => crate::allreduce::ALGORITHMS,
        Scan => crate::scan::ALGORITHMS,
        Exscan => crate::exscan::ALGORITHMS,
        Gather => crate::gather::ALGORITHMS,
        Gatherv => crate::gather::V_ALGORITHMS,
        Scatter => crate::scatter::ALGORITHMS,
        Scatterv => crate::scatter::V_ALGORITHMS,
        Allgather | Allgatherv => crate::allgather::ALGORITHMS,
        Alltoall => crate::alltoall::ALGORITHMS,
        Alltoallv | Alltoallw => crate::alltoall::V_ALGORITHMS,
        ReduceScatter | ReduceScatterBlock => crate::reduce_scatter::ALGORITHMS,
        NeighborAllgather | NeighborAllgatherv => crate::neighbor::ALLGATHERS,
        NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw => crate::neighbor::ALLTOALLS,
        _ => &[],
    }
}

/// The same for inter-communicators.
pub(crate) const fn inter_algorithms_of(collective: Collective) -> &'static [Algorithm] {
    use crate::inter::*;
    match collective {
        Barrier => BARRIERS,
        Bcast => BCASTS,
        Reduce => REDUCES,
        Allreduce => ALLREDUCES,
        Gather => GATHERS,
        Gatherv => GATHERVS,
        Scatter => SCATTERS,
        Scatterv => SCATTERVS,
        Allgather => ALLGATHERS,
        Allgatherv => ALLGATHERVS,
        Alltoall | Alltoallv | Alltoallw => ALLTOALLS,
        ReduceScatter | ReduceScatterBlock => REDUCE_SCATTERS,
        _ => &[],
    }
}
