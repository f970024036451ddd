//! Reading a rank's neighbours from a communicator of the host.

use std::ffi::c_int;
use std::sync::Arc;

use rondel_schedule::{Grid, Neighbors};

use crate::host::{Host, pmpi};

/// `MPI_PROC_NULL` is negative in every ABI.
fn ranks_of(ranks: &[c_int]) -> Vec<Option<usize>> {
    ranks.iter().map(|&rank| usize::try_from(rank).ok()).collect()
}

/// Room for `len` answers, which is never a null or special pointer.
fn room(len: c_int) -> Vec<c_int> {
    let mut room = Vec::with_capacity(len as usize + 1);
    room.resize(len as usize, 0);
    room
}

/// The edges of `rank`, which is this one, if the live intra-communicator `id` has a topology.
pub fn neighbors_in(host: &Host, id: usize, rank: usize) -> Option<Arc<Neighbors>> {
    let (mut kind, mut len, mut other_len, mut is_weighted) = (host.undefined, 0, 0, 0);
    // SAFETY: each list has room for as many entries as the host has just said.
    let (sources, destinations) = unsafe {
        pmpi!(Topo_test(id, &raw mut kind));
        if kind == host.cart {
            pmpi!(Cartdim_get(id, &raw mut len));
            let [mut dims, mut periods, mut coordinates] = [len; 3].map(room);
            pmpi!(Cart_get(
                id,
                len,
                dims.as_mut_ptr(),
                periods.as_mut_ptr(),
                coordinates.as_mut_ptr()
            ));
            let dims: Vec<_> = dims.iter().map(|&len| len as usize).collect();
            let periodic: Vec<_> = periods.iter().map(|&period| period != 0).collect();
            return Some(Arc::new(Grid::new(&dims, &periodic).ok()?.neighbors(rank)));
        } else if kind == host.graph {
            pmpi!(Graph_neighbors_count(id, rank as c_int, &raw mut len));
            let mut both = room(len);
            pmpi!(Graph_neighbors(id, rank as c_int, len, both.as_mut_ptr()));
            (both.clone(), both)
        } else if kind == host.dist_graph {
            pmpi!(Dist_graph_neighbors_count(
                id,
                &raw mut len,
                &raw mut other_len,
                &raw mut is_weighted
            ));
            let [mut sources, mut in_weights, mut destinations, mut out_weights] =
                [len, len, other_len, other_len].map(room);
            pmpi!(Dist_graph_neighbors(
                id,
                len,
                sources.as_mut_ptr(),
                in_weights.as_mut_ptr(),
                other_len,
                destinations.as_mut_ptr(),
                out_weights.as_mut_ptr()
            ));
            (sources, destinations)
        } else {
            return None;
        }
    };
    Some(Arc::new(Neighbors::in_graph(ranks_of(&sources), ranks_of(&destinations))))
}
