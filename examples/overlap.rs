//! Computes while an allreduce and a scan are in flight, and measures the time that this saves.
//!
//! The ranks take turns at being late. With blocking calls, all wait for the late one in every
//! step. With nonblocking calls, they get on with work that does not need the results.
//!
//! Run it alone, for two ranks as threads, or under `rondel run -n N` with a core for each rank.

mod stopwatch;

use std::hint::black_box;

use rondel::{Comm, Result, Sum};
use stopwatch::Form;

const COUNT: usize = 4096;
const STEPS: usize = 20;

/// Units of work: before the calls on a punctual rank and on the late one, and after them.
const PUNCTUAL: usize = 1;
const LATE: usize = 5;
const INDEPENDENT: usize = 4;

/// Totals and prefix sums.
type Sums = (Vec<usize>, Vec<usize>);

fn main() -> Result<()> {
    rondel::init_or_spawn(2, run)
}

fn blocking(comm: &Comm, (mut totals, mut prefixes): Sums) -> Result<Sums> {
    comm.allreduce(&mut totals, Sum)?;
    comm.scan(&mut prefixes, Sum)?;
    compute(INDEPENDENT);
    Ok((totals, prefixes))
}

fn overlapped(comm: &Comm, (totals, prefixes): Sums) -> Result<Sums> {
    let totals = comm.iallreduce(totals, Sum)?;
    let prefixes = comm.iscan(prefixes, Sum)?;
    compute(INDEPENDENT);
    Ok((totals.wait()?, prefixes.wait()?))
}

fn run(comm: &Comm) -> Result<()> {
    stopwatch::compare(comm, "A step", |form| {
        let ((), time) = stopwatch::time(comm, || match form {
            Form::Blocking => steps(comm, blocking),
            Form::Overlapped => steps(comm, overlapped),
        })?;
        Ok(time / STEPS as f64)
    })
}

fn steps(comm: &Comm, form: fn(&Comm, Sums) -> Result<Sums>) -> Result<()> {
    let (rank, ranks) = (comm.rank(), comm.ranks());
    for step in 0..STEPS {
        compute(if step % ranks == rank { LATE } else { PUNCTUAL });
        let times = |factor| (0..COUNT).map(|i| factor * (step + i)).collect::<Vec<_>>();
        let (totals, prefixes) = form(comm, (times(rank + 1), times(rank + 1)))?;
        assert!(totals == times((1..=ranks).sum()), "wrong totals");
        assert!(prefixes == times((1..=rank + 1).sum()), "wrong prefix sums");
    }
    Ok(())
}

/// A fixed amount of arithmetic, which keeps its core busy and never calls rondel.
fn compute(units: usize) {
    black_box((0..units * 100_000).fold(black_box(1.0_f64), |x, _| (x + 1.0).sqrt()));
}
