//! Calls that find their own sizes.

mod failures;
mod requests;
mod sparse;
mod values;
mod vectors;

use rondel::{Comm, Result};

/// Lengths of `u64` on both sides of what fits in a record or a note, and one of many pieces.
const LENGTHS: [usize; 11] = [0, 1, 7, 8, 0, 16, 17, 29, 30, 500, 9000];

/// What `from` has for `to`. Its length depends on the `seed`, and is at most `most`.
fn part(from: usize, to: usize, seed: usize, most: usize) -> Vec<u64> {
    let len = LENGTHS[(from * 7 + to * 3 + seed) % LENGTHS.len()].min(most);
    (0..len).map(|place| (from << 48 | to << 32 | seed << 20 | place) as u64).collect()
}

fn for_each_rank<T>(comm: &Comm, of: impl FnMut(usize) -> T) -> Vec<T> {
    (0..comm.ranks()).map(of).collect()
}

/// Makes each call on vectors once, and checks its result.
fn check_vectors(comm: &Comm, seed: usize, most: usize) -> Result<()> {
    let (rank, root) = (comm.rank(), seed % comm.ranks());
    let sent = for_each_rank(comm, |to| part(rank, to, seed, most));
    let received = for_each_rank(comm, |from| part(from, rank, seed, most));
    let firsts = for_each_rank(comm, |from| part(from, 0, seed, most));
    assert!(comm.exchange(sent.clone())? == received);
    assert!(comm.allgather_vec(sent[0].clone())? == firsts);
    assert!(
        comm.gather_vec(sent[0].clone(), root)? == if rank == root { &firsts[..] } else { &[] }
    );
    assert!(comm.bcast_vec(sent[0].clone(), root)? == firsts[root]);
    assert!(comm.scatter_vec(sent.clone(), root)? == received[root]);
    let sparse = comm.sparse_exchange(sent.into_iter().enumerate().rev().collect())?;
    assert!(sparse.into_iter().eq(received.into_iter().enumerate()));
    Ok(())
}
