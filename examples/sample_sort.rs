//! Sorts keys across ranks, by regular sampling.
//!
//! The ranks agree on splitters from a sample, and send each other their keys in one `exchange`.
//!
//! Run it alone, for four ranks as threads, or under `rondel run -n N`.

use rondel::{Comm, Max, Result, Sum};

const KEYS_PER_RANK: usize = 100_000;
const SAMPLES_PER_RANK: usize = 64;

fn main() -> Result<()> {
    rondel::init_or_spawn(4, run)
}

/// Returns this rank's run of the sorted keys. Every rank must bring at least one.
fn sort(comm: &Comm, mut keys: Vec<usize>) -> Result<Vec<usize>> {
    keys.sort_unstable();
    let own: Vec<_> =
        (0..SAMPLES_PER_RANK).map(|i| keys[i * keys.len() / SAMPLES_PER_RANK]).collect();
    let mut samples = vec![0; SAMPLES_PER_RANK * comm.ranks()];
    comm.allgather((&own, &mut samples))?;
    samples.sort_unstable();

    // Rank r gets the keys from splitter r up to the next.
    let splitters = samples.iter().step_by(SAMPLES_PER_RANK);
    let mut starts: Vec<_> = splitters.map(|it| keys.partition_point(|key| key < it)).collect();
    starts.push(keys.len());
    let parts = starts.windows(2).map(|it| keys[it[0]..it[1]].to_vec()).collect();

    let mut mine = comm.exchange(parts)?.concat();
    // The stable sort merges runs that are already in order.
    mine.sort();
    Ok(mine)
}

fn run(comm: &Comm) -> Result<()> {
    // A permutation of `0..total`, since the factor is a prime that does not divide `total`.
    let total = KEYS_PER_RANK * comm.ranks();
    let first = KEYS_PER_RANK * comm.rank();
    let keys = (first..first + KEYS_PER_RANK).map(|i| i * 2_654_435_761 % total).collect();

    let sorted = sort(comm, keys)?;

    let (mut end, mut most) = ([sorted.len()], [sorted.len()]);
    comm.scan(&mut end, Sum)?;
    comm.reduce(&mut most, Max, 0)?;
    assert!(sorted.iter().copied().eq(end[0] - sorted.len()..end[0]), "wrong keys");
    assert!(comm.rank() + 1 < comm.ranks() || end == [total], "keys were lost");
    if comm.rank() == 0 {
        println!("{total} keys sorted on {} ranks; the fullest has {}", comm.ranks(), most[0]);
    }
    Ok(())
}
