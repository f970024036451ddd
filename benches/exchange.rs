//! The time of `exchange` and of `sparse_exchange`, beside an alltoall of counts and an alltoallv.
//!
//! All three start and end with a vector for each rank. Run it alone for two ranks as threads, or under
//! `rondel run -n N`. The argument is the most bytes in a part.

use std::hint::black_box;
use std::time::Instant;

use rondel::{Comm, Layout, Max, Result};

type Parts = Vec<Vec<u64>>;
type Way = fn(&Comm, Parts) -> Result<Parts>;

fn by_hand(comm: &Comm, parts: Parts) -> Result<Parts> {
    let (outgoing, mut incoming) =
        (Vec::from_iter(parts.iter().map(Vec::len)), vec![0; parts.len()]);
    comm.alltoall((&outgoing, &mut incoming))?;
    let mut all = vec![0; incoming.iter().sum()];
    let sent = Layout::counts(&outgoing).over(parts.concat());
    comm.alltoallv((sent, Layout::counts(&incoming).over(&mut all)))?;
    let mut rest = &all[..];
    Ok(incoming.iter().map(|&count| rest.split_off(..count).unwrap().to_vec()).collect())
}

/// The least that those two calls can take: the data lies in one vector, and stays there.
fn by_hand_flat(comm: &Comm, mut parts: Parts) -> Result<Parts> {
    let outgoing = vec![parts[0].len() / comm.ranks(); comm.ranks()];
    let mut incoming = vec![0; comm.ranks()];
    comm.alltoall((&outgoing, &mut incoming))?;
    let mut all = vec![0; incoming.iter().sum()];
    let sent = Layout::counts(&outgoing).over(&parts[0]);
    comm.alltoallv((sent, Layout::counts(&incoming).over(&mut all)))?;
    parts[0] = all;
    Ok(parts)
}

fn sparsely(comm: &Comm, parts: Parts) -> Result<Parts> {
    let received = comm.sparse_exchange(parts.into_iter().enumerate().collect())?;
    Ok(received.into_iter().map(|it| it.1).collect())
}

/// The slowest rank's best mean of several runs, in microseconds.
fn time(comm: &Comm, mut parts: Parts, calls: usize, way: Way) -> Result<f64> {
    let mut best = [f64::MAX];
    for _ in 0..7 {
        comm.barrier()?;
        let began = Instant::now();
        for _ in 0..calls {
            parts = black_box(way(comm, parts)?);
        }
        best[0] = best[0].min(began.elapsed().as_secs_f64() * 1e6 / calls as f64);
    }
    comm.allreduce(&mut best, Max)?;
    Ok(best[0])
}

fn main() -> Result<()> {
    let most = std::env::args().find_map(|it| it.parse().ok()).unwrap_or(8 << 20);
    rondel::init_or_spawn(2, |comm| {
        if comm.rank() == 0 {
            println!("bytes/part  exchange    sparse   by hand      flat  (µs)");
        }
        let sizes = [8, 56, 256, 4 << 10, 64 << 10, 1 << 20, 8 << 20];
        for bytes in sizes.into_iter().filter(|&bytes| bytes <= most) {
            let (parts, calls) = (vec![vec![1; bytes / 8]; comm.ranks()], (32 << 20) / bytes);
            let time = |parts, way| time(comm, parts, calls.min(2000), way);
            let times = [
                time(parts.clone(), Comm::exchange)?,
                time(parts.clone(), sparsely)?,
                time(parts.clone(), by_hand)?,
                time(vec![parts.concat()], by_hand_flat)?,
            ];
            if comm.rank() == 0 {
                println!("{bytes:10}{}", times.map(|it| format!("{it:10.2}")).concat());
            }
        }
        Ok(())
    })
}
