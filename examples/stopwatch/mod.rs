//! Times an example's blocking form against its overlapped one.

use std::time::Instant;

use rondel::{Comm, Max, Result};

const TRIALS: usize = 7;

#[derive(Clone, Copy)]
pub enum Form {
    Blocking,
    Overlapped,
}

/// Prints the times that `trial` gives for each form, from the trial with the median saving.
pub fn compare(comm: &Comm, title: &str, mut trial: impl FnMut(Form) -> Result<f64>) -> Result<()> {
    // The two forms alternate, so that a change in the machine's speed meets both alike.
    let mut trials = Vec::new();
    for _ in 0..TRIALS {
        trials.push((trial(Form::Blocking)?, trial(Form::Overlapped)?));
    }
    trials.sort_by(|a, b| (a.1 / a.0).total_cmp(&(b.1 / b.0)));
    let (blocking, overlapped) = trials[TRIALS / 2];
    if comm.rank() == 0 {
        let saved = blocking - overlapped;
        println!("{title} on {} ranks, all results correct", comm.ranks());
        println!("  blocking    {blocking:7.2} ms");
        println!("  overlapped  {overlapped:7.2} ms");
        println!("  saved       {saved:7.2} ms ({:.0}%)", 100.0 * saved / blocking);
    }
    Ok(())
}

/// The result of `work`, and the milliseconds that it took on the slowest rank.
pub fn time<R>(comm: &Comm, work: impl FnOnce() -> Result<R>) -> Result<(R, f64)> {
    comm.barrier()?;
    let start = Instant::now();
    let result = work()?;
    let mut time = [start.elapsed().as_secs_f64() * 1e3];
    comm.allreduce(&mut time, Max)?;
    Ok((result, time[0]))
}
