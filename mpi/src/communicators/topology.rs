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
            let [d, p, c] = [&mut dims, &mut periods, &mut coordinates].map(|it| it.as_mut_ptr());
            pmpi!(Cart_get(id, len, d, p, c));
            let dims: Vec<_> = dims.iter().map(|&len| len as usize).collect();
            let periodic: Vec<_> = periods.iter().map(|&period| period != 0).collect();
            return Some(Arc::new(Grid::new(&dims, &periodic).ok()?.neighbors(rank)));
        } else if kind == host.graph {
            pmpi!(Graph_neighbors_count(id, rank as c_int, &raw mut len));
            let mut both = room(len);
            pmpi!(Graph_neighbors(id, rank as c_int, len, both.as_mut_ptr()));
            (both.clone(), both)
        } else if kind == host.dist_graph {
            let [ins, outs, weighted] = [&raw mut len, &raw mut other_len, &raw mut is_weighted];
            pmpi!(Dist_graph_neighbors_count(id, ins, outs, weighted));
            let mut lists = [len, other_len, len, other_len].map(room);
            let [from, to, from_weights, to_weights] = lists.each_mut().map(|it| it.as_mut_ptr());
            pmpi!(Dist_graph_neighbors(id, len, from, from_weights, other_len, to, to_weights));
            let [sources, destinations, ..] = lists;
            (sources, destinations)
        } else {
            return None;
        }
    };
    Some(Arc::new(Neighbors::in_graph(ranks_of(&sources), ranks_of(&destinations))))
}
