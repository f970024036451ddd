//! The share of an iallreduce that is hidden while its caller computes. `benches/slow-link` runs it.
//!
//! The computing is a fixed amount of work, so that time which the engine takes from it counts. Ranks
//! outnumber cores and finish unevenly, so a batch is timed from its first start to its last end. The
//! switch that emulates the link runs on the same cores, so the share is also given without its time.

use std::hint::black_box;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use rondel::{Comm, Max, Result, Sum};

const CALLS: usize = 10;
const BATCHES: usize = 15;

fn compute(steps: u64) {
    (0..steps)
        .fold(1u64, |state, step| black_box(state.wrapping_mul(6_364_136_223_846_793_005) ^ step));
}

/// The seconds for which the switch of `tests/on-hosts` has run, over the number of cores.
fn time_of_switch() -> f64 {
    let pid = std::env::var("SWITCH_PID").expect("benches/slow-link sets it");
    let times = std::fs::read_to_string(format!("/proc/{pid}/schedstat")).expect("the switch runs");
    let nanos: f64 =
        times.split(' ').next().and_then(|it| it.parse().ok()).expect("it is a number");
    nanos / 1e9 / std::thread::available_parallelism().map_or(1, usize::from) as f64
}

/// Milliseconds per call of `body`, and those that the switch took of each core. All ranks read one
/// machine's clock.
fn time(comm: &Comm, mut body: impl FnMut() -> Result<()>) -> Result<[f64; 2]> {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).map_or(0.0, |it| it.as_secs_f64());
    comm.barrier()?;
    let (before, began) = ((comm.rank() == 0).then(time_of_switch), now());
    (0..CALLS).try_for_each(|_| body())?;
    let mut span = [-began, now()];
    let switch = before.map_or(0.0, |before| time_of_switch() - before);
    comm.allreduce(&mut span, Max)?;
    Ok([span[0] + span[1], switch].map(|seconds| seconds * 1e3 / CALLS as f64))
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn main() -> Result<()> {
    let comm = rondel::init()?;
    if comm.ranks() == 1 {
        eprintln!("run benches/slow-link");
        return Ok(());
    }
    let began = Instant::now();
    compute(1 << 24);
    let mut steps_per_ms = [f64::from(1 << 24) / began.elapsed().as_secs_f64() / 1e3];
    comm.allreduce(&mut steps_per_ms, Max)?;
    for count in [1, 128, 2048] {
        let mut values = vec![0.0; count];
        let [call, _] = time(&comm, || comm.allreduce(&mut values, Sum))?;
        let steps = (steps_per_ms[0] * call) as u64;
        let [mut calls, mut works, mut shares, mut net_shares] = [const { Vec::new() }; 4];
        for _ in 0..BATCHES {
            let [call, _] = time(&comm, || comm.allreduce(&mut values, Sum))?;
            let [work, switch_in_work] = time(&comm, || {
                compute(steps);
                Ok(())
            })?;
            let [both, switch] = time(&comm, || {
                comm.scope(|s| s.iallreduce(&mut values[..], Sum).map(|_| compute(steps)))
            })?;
            calls.push(call);
            works.push(work);
            shares.push(100.0 * (1.0 - (both - work) / call));
            net_shares.push(100.0 * (1.0 - ((both - switch) - (work - switch_in_work)) / call));
        }
        if comm.rank() == 0 {
            let [call, work, hidden, net] = [calls, works, shares, net_shares].map(median);
            println!(
                "{:>6} bytes: call {call:.2} ms, computing {work:.2} ms, {hidden:.0}% hidden, {net:.0}% without the switch",
                count * 8
            );
        }
    }
    Ok(())
}
