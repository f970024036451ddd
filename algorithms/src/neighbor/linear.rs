//! Linear neighbor exchange: a message along every edge, all in one round.
//!
//! Messages between two ranks match in order. In a graph that is the order of the edges. In a grid
//! block s arrives in block s xor 1, so a rank receives from above before it does from below.
//!
//! ```text
//! periodic line of 2    rank 0 sends    rank 1 receives into
//! first message         block 0         block 1
//! second message        block 1         block 0
//! ```
//!
//! Cost: one round. An edge from a rank to itself is a copy, and a missing neighbour costs nothing.

use rondel_schedule::{Builder, Neighbors, Region};

/// `block_for` gives what goes to the destination at each place.
pub(super) fn write(s: &mut Builder, block_for: impl Fn(Region, usize) -> Region) {
    let (rank, input, output) = (s.rank(), s.input(), s.output());
    let Neighbors { sources, destinations, cartesian, .. } =
        s.neighbors().cloned().unwrap_or_default();
    let mut arrivals: Vec<_> = edges(&sources).collect();
    arrivals.sort_by_key(|&(block, _)| block ^ usize::from(cartesian));
    let to_self = |&(_, peer): &(usize, usize)| peer == rank;
    let (kept, sent): (Vec<_>, Vec<_>) = edges(&destinations).partition(to_self);
    let (copied, received): (Vec<_>, Vec<_>) = arrivals.into_iter().partition(to_self);
    for (place, peer) in sent {
        s.send(peer, block_for(input, place));
    }
    for ((place, _), (block, _)) in kept.into_iter().zip(copied) {
        s.copy(output.block(block), block_for(input, place));
    }
    for (block, peer) in received {
        s.recv(peer, output.block(block));
    }
}

/// The place and the rank of each neighbour that is not missing.
fn edges(neighbors: &[Option<usize>]) -> impl Iterator<Item = (usize, usize)> {
    neighbors.iter().enumerate().filter_map(|(place, &peer)| Some((place, peer?)))
}
