//! What `.await` adds to `wait`, for an iallreduce of one double whose peer is late. The two ranks are
//! threads, and the two forms take turns.

use std::time::{Duration, Instant};

use futures_lite::future::block_on;
use rondel::{Comm, Result, Sum};

const CALLS: usize = 400;

/// The median time of a call on this rank, waited for and awaited.
fn medians(comm: &Comm, lateness: Duration) -> Result<[Duration; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for call in 0..2 * CALLS {
        comm.barrier()?;
        let began = Instant::now();
        while comm.rank() == 1 && began.elapsed() < lateness {}
        let request = comm.iallreduce([1.0], Sum)?;
        let is_awaited = call % 2 == 1;
        assert_eq!(if is_awaited { block_on(request) } else { request.wait() }?, [2.0]);
        times[usize::from(is_awaited)].push(began.elapsed());
    }
    Ok(times.map(|mut it| *it.select_nth_unstable(CALLS / 2).1))
}

fn main() -> Result<()> {
    println!("{:>8}{:>10}{:>10}", "late, µs", "wait", "await");
    for lateness in [0, 50, 200, 2000] {
        let late = Duration::from_micros(lateness);
        let times = rondel::spawn(2, |comm| medians(&comm, late))?.remove(0)?;
        let [waited, awaited] = times.map(|it| it.as_secs_f64() * 1e6);
        println!("{lateness:>8}{waited:>10.1}{awaited:>10.1}");
    }
    Ok(())
}
