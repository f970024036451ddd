//! A seeded loop of small and large calls, and a point in it at which one rank comes to harm.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use rondel::{Comm, Error, Failed, Progress, Settings, Sum};

pub const RANKS: usize = 4;
const CALLS: usize = 24;

/// Elements per rank: a frame's worth, several pieces, and more than a window or credit holds.
const BLOCKS: [usize; 4] = [1, 1, 2_000, 40_000];

/// Runs `job` for the `usual` number of seeds, or for `SEEDS` from `FIRST_SEED` on, three at a time.
/// Its thread is named after the seed, so a failure prints it.
pub fn for_each_seed(transport: &str, usual: u64, job: impl Fn(u64) + Sync) {
    let number = |name| std::env::var(name).ok().map(|it| it.parse().expect(name));
    let (first, job) = (number("FIRST_SEED").unwrap_or(0), &job);
    for batch in Vec::from_iter(first..first + number("SEEDS").unwrap_or(usual)).chunks(3) {
        thread::scope(|scope| {
            for &seed in batch {
                let named = thread::Builder::new().name(format!("seed {seed} on {transport}"));
                named.spawn_scoped(scope, move || job(seed)).unwrap();
            }
        });
    }
}

/// What all ranks of a job work out from one seed.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub seed: u64,
    pub victim: usize,
    /// The harm comes `delay` after the victim has started this call.
    fateful_call: usize,
    delay: Duration,
}

impl Trial {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(!seed);
        let (victim, fateful_call) = (random.usize(..RANKS), random.usize(..CALLS));
        let scale = random.u32(..12);
        Self { seed, victim, fateful_call, delay: Duration::from_micros(random.u64(..1 << scale)) }
    }

    /// Joins the job of the seed in `SEED`. Also gives the communicator that lacks the victim.
    pub fn join() -> (Self, Comm, Comm) {
        let trial = Self::new(std::env::var("SEED").unwrap().parse().unwrap());
        let progress = [Progress::Auto, Progress::Poll, Progress::Thread][trial.seed as usize % 3];
        let comm = Settings::from_env().unwrap().progress(progress).init().unwrap();
        let survivors = comm.split(usize::from(comm.rank() == trial.victim), 0).unwrap();
        // The victim goes on only once the others have split.
        comm.gather((&[0_u8], &mut [0; RANKS]), trial.victim).unwrap();
        (trial, comm, survivors)
    }

    /// Makes the calls, up to the first that fails. Another thread does the `harm`, so it may come at
    /// any instruction. If that panics, the victim does too, with its call pending.
    pub fn run(self, comm: &Comm, harm: fn()) -> Result<(), Error> {
        let (mut random, mut timer) = (fastrand::Rng::with_seed(self.seed), None::<JoinHandle<()>>);
        for number in 0..CALLS {
            let is_fateful = comm.rank() == self.victim && number == self.fateful_call;
            checked_call(comm, &mut random, || {
                if is_fateful {
                    timer = Some(thread::spawn(move || {
                        thread::sleep(self.delay);
                        harm();
                    }));
                }
                timer.take_if(|it| it.is_finished()).into_iter().for_each(|it| it.join().unwrap());
            })?;
        }
        // No rank gets through without meeting the harm. The victim may pass one barrier, on what came before.
        timer.into_iter().for_each(|it| it.join().unwrap());
        comm.barrier()?;
        comm.barrier()
    }
}

/// Makes a random call, and checks its result or the buffers that come back with its error.
fn checked_call(
    comm: &Comm,
    random: &mut fastrand::Rng,
    while_pending: impl FnOnce(),
) -> Result<(), Error> {
    let (rank, root) = (comm.rank(), random.usize(..RANKS));
    let block = BLOCKS[random.usize(..BLOCKS.len())];
    let (count, kind) = (block * RANKS, random.usize(..5));
    let value = |rank: usize, index: usize| (rank + 1) * (index + 1);
    let sum = |ranks: usize, index| (0..ranks).map(|rank| value(rank, index)).sum();
    let expected = |index: usize| match kind {
        0 | 2 => sum(RANKS, index),
        1 => sum(rank + 1, index),
        3 => value(root, rank * block + index),
        _ => value(index / block, rank * block + index % block),
    };
    let input = || Vec::from_iter((0..count).map(|index| value(rank, index)));
    let buffers = (input(), vec![0; if kind == 3 { block } else { count }]);
    let place = buffers.1.as_ptr();
    let started = match kind {
        0 => comm.iallreduce(buffers, Sum),
        1 => comm.iscan(buffers, Sum),
        2 => comm.ireduce(buffers, Sum, root),
        3 => comm.iscatter(buffers, root),
        _ => comm.ialltoall(buffers),
    };
    while_pending();
    let ((sent, output), result) = match started.and_then(|request| request.wait()) {
        Ok(buffers) => (buffers, Ok(())),
        Err(Failed { error, buffers, .. }) => (buffers, Err(error)),
    };
    assert!(sent == input() && output.as_ptr() == place, "other buffers came back");
    let has_output = result.is_ok() && (kind != 2 || rank == root);
    assert!(!has_output || output.iter().copied().eq((0..output.len()).map(expected)), "{kind}");
    result
}

/// Checks that the ranks which are left can still work together.
pub fn assert_survivors_work(survivors: &Comm) {
    let mut ones = vec![1; 100_000];
    survivors.allreduce(&mut ones, Sum).unwrap();
    assert!(ones.iter().all(|&it| it == RANKS - 1));
}
