//! The method: batches long enough to time, the slowest rank of each, and the median batch.

use std::time::{Duration, Instant};

use rondel::{Comm, Max};

use super::Form;
use super::case::Case;

const BATCHES: usize = 7;
const BATCH_SECONDS: f64 = 0.004;

struct Timer<'comm> {
    comm: &'comm Comm,
    case: Case<'comm>,
    is_isolated: bool,
    calls_per_batch: usize,
}

/// Microseconds per call or, for the overlap form, the percentage hidden.
pub fn measure(comm: &Comm, case: Case, form: Form, is_isolated: bool) -> anyhow::Result<f64> {
    let mut timer = Timer { comm, case, is_isolated, calls_per_batch: 2 };
    timer.warm_up()?;
    let mut samples = [0.0; BATCHES];
    for sample in &mut samples {
        *sample = match form {
            Form::Overlap => timer.percent_hidden()?,
            _ => timer.batch()? * 1e6,
        };
    }
    timer.case.check()?;
    samples.sort_by(f64::total_cmp);
    Ok(samples[BATCHES / 2])
}

impl Timer<'_> {
    fn slowest(&self, time: Duration) -> rondel::Result<f64> {
        let mut seconds = [time.as_secs_f64()];
        self.comm.allreduce(&mut seconds, Max)?;
        Ok(seconds[0])
    }

    fn warm_up(&mut self) -> rondel::Result<()> {
        let long_enough = if self.is_isolated { BATCH_SECONDS / 4.0 } else { BATCH_SECONDS };
        self.batch()?;
        while self.batch()? * (self.calls_per_batch as f64) < long_enough {
            self.calls_per_batch *= 2;
        }
        Ok(())
    }

    /// Seconds per call.
    fn batch(&mut self) -> rondel::Result<f64> {
        let in_a_row = if self.is_isolated { 1 } else { self.calls_per_batch };
        let mut time = Duration::ZERO;
        for _ in 0..self.calls_per_batch / in_a_row {
            if self.is_isolated {
                self.case.use_buffers();
            }
            self.comm.barrier()?;
            let start = Instant::now();
            self.case.call(in_a_row, || ())?;
            time += start.elapsed();
        }
        Ok(self.slowest(time)? / self.calls_per_batch as f64)
    }

    fn percent_hidden(&mut self) -> rondel::Result<f64> {
        let alone = self.batch()?;
        let mut away = Duration::ZERO;
        self.comm.barrier()?;
        let start = Instant::now();
        self.case.call(1, || {
            let left = Instant::now();
            std::thread::sleep(Duration::from_secs_f64(3.0 * alone + 0.002));
            away = left.elapsed();
        })?;
        let exposed = self.slowest(start.elapsed() - away)?;
        Ok((100.0 * (1.0 - exposed / alone)).max(0.0))
    }
}
