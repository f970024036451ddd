//! A sharded optimiser step as one request: reduce-scatter the gradient, update this rank's shard of the
//! weights with Adam, and allgather them.
//!
//! It times that beside the three calls in turn, and checks that both give the same weights. In the
//! composition each piece is summed, used and sent on while it is in the cache.
//!
//! Run it alone, for two ranks as threads, or under `rondel run -n N` with a core for each rank. An argument
//! gives the number of weights, in millions.

#[expect(dead_code, reason = "it prints a comparison of its own")]
mod stopwatch;

use std::thread::sleep;
use std::time::{Duration, Instant};

use rondel::{Comm, Composed, Max, Persistent, Result, Span, Sum};
use stopwatch::time;

const TRIALS: usize = 9;

const RATE: f32 = 1e-3;
const DECAYS: [f32; 2] = [0.9, 0.999];

/// The factors that correct Adam's moments for their start at zero, in the step with this number.
fn corrections(step: usize) -> [f32; 2] {
    DECAYS.map(|decay| 1.0 / (1.0 - decay.powi(step as i32 + 1)))
}

/// The corrections, the gradient, its two moments, and the weights.
type Shard<'a> = (&'a [f32], &'a [f32], &'a mut [f32], &'a mut [f32], &'a mut [f32]);

#[inline(always)]
fn update((corrections, gradient, means, squares, weights): Shard<'_>) {
    let [first, second] = [corrections[0], corrections[1]];
    for (((&slope, mean), square), weight) in gradient.iter().zip(means).zip(squares).zip(weights) {
        *mean = DECAYS[0] * *mean + (1.0 - DECAYS[0]) * slope;
        *square = DECAYS[1] * *square + (1.0 - DECAYS[1]) * slope * slope;
        *weight -= RATE * first * *mean / ((second * *square).sqrt() + 1e-8);
    }
}

/// Both forms use this. Like a real optimiser it takes wider vectors than Rust assumes, where it can.
fn adam(shard: Shard<'_>) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide(shard: Shard<'_>) {
            update(shard)
        }
        // SAFETY: the CPU has them.
        return unsafe { wide(shard) };
    }
    update(shard)
}

/// Whole numbers, so that their sum does not depend on its order.
fn gradient_of(comm: &Comm, count: usize) -> Vec<f32> {
    (0..count).map(|i| ((i + 7 * comm.rank()) % 101) as f32 - 40.0).collect()
}

/// The step as three calls.
struct InTurn {
    gradient: Vec<f32>,
    weights: Vec<f32>,
    /// These three are of this rank's shard.
    sum: Vec<f32>,
    means: Vec<f32>,
    squares: Vec<f32>,
}

impl InTurn {
    fn new(comm: &Comm, shard: usize) -> Self {
        let (count, [sum, means, squares]) =
            (shard * comm.ranks(), [(); 3].map(|()| vec![0.0; shard]));
        Self { gradient: gradient_of(comm, count), weights: vec![1.0; count], sum, means, squares }
    }

    fn run(&mut self, comm: &Comm, step: usize) -> Result<()> {
        let Self { gradient, weights, sum, means, squares } = self;
        comm.reduce_scatter_block((&*gradient, &mut *sum), Sum)?;
        adam((&corrections(step), sum, means, squares, &mut weights[comm.rank() * sum.len()..]));
        comm.allgather(weights)
    }
}

/// The step as one request.
struct Fused {
    request: Persistent<Composed>,
    corrections: Span<f32>,
    weights: Span<f32>,
}

impl Fused {
    fn new(comm: &Comm, shard: usize) -> Result<Self> {
        let (count, first) = (shard * comm.ranks(), shard * comm.rank());
        let mut c = comm.compose("fused step");
        let (gradient, weights) = (c.buffer(gradient_of(comm, count)), c.buffer(vec![1.0; count]));
        let (means, squares) = (c.buffer(vec![0.0; shard]), c.buffer(vec![0.0; shard]));
        let sum = c.temporary(shard);
        let (corrections, own) = (c.buffer(vec![0.0; 2]), weights.slice(first..first + shard));

        c.reduce_scatter_block((gradient, sum), Sum);
        let operands =
            (corrections.read_whole(), sum.read(), means.write(), squares.write(), own.write());
        c.map("adam", operands, adam);
        c.allgather(weights);
        Ok(Self { request: c.finish()?, corrections, weights })
    }

    /// Gives the time that the caller spent on it, beside the sleep between its start and its wait.
    fn run(&mut self, step: usize, nap: Duration) -> Result<Duration> {
        self.request.buffers_mut()?[self.corrections].copy_from_slice(&corrections(step));
        let began = Instant::now();
        self.request.start()?;
        let starting = began.elapsed();
        sleep(nap);
        let woke = Instant::now();
        self.request.wait()?;
        Ok(starting + woke.elapsed())
    }
}

fn main() -> Result<()> {
    let millions = std::env::args().nth(1).map_or(Ok(16), |it| it.parse());
    let count =
        millions.expect("the argument is a number of millions of weights") * 1_000_000_usize;
    rondel::init_or_spawn(2, |comm| run(comm, count / comm.ranks()))
}

fn run(comm: &Comm, shard: usize) -> Result<()> {
    let (mut in_turn, mut fused) = (InTurn::new(comm, shard), Fused::new(comm, shard)?);
    // The forms alternate, so that a change in the machine's speed meets all alike.
    let mut trials = Vec::new();
    for step in (0..2 * TRIALS).step_by(2) {
        let ((), apart) = time(comm, || in_turn.run(comm, step))?;
        let (_, together) = time(comm, || fused.run(step, Duration::ZERO))?;
        in_turn.run(comm, step + 1)?;
        let nap = Duration::from_secs_f64(1.2e-3 * together);
        let mut exposed = time(comm, || fused.run(step + 1, nap))?.0.as_secs_f64() * 1e3;
        comm.allreduce(&mut exposed, Max)?;
        trials.push([apart, together, apart / together, 100.0 * (1.0 - exposed / together)]);
    }
    assert!(fused.request.wait()?[fused.weights] == in_turn.weights, "the two forms differ");

    let [apart, together, ratio, hidden] = std::array::from_fn(|column| {
        trials.sort_by(|a, b| a[column].total_cmp(&b[column]));
        trials[TRIALS / 2][column]
    });
    if comm.rank() == 0 {
        let (count, ranks) = (in_turn.weights.len(), comm.ranks());
        println!("A step on {count} weights on {ranks} ranks, with the same result in both forms");
        println!("  three calls in turn  {apart:7.2} ms");
        println!("  one composition      {together:7.2} ms, {ratio:.2} times as fast");
        println!("  hidden by a sleep    {hidden:7.1} %");
    }
    Ok(())
}
