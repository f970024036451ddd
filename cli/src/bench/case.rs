//! One collective, in one form and at one size: its buffers, its call and its right result.

use anyhow::ensure;
use rondel::Collective::{self, *};
use rondel::{Comm, Datatype, Failed, Layout, Persistent, Request, Sum};

use self::Op::{Grid, Strided, Varying};
use super::pages::Pages;
use super::{Form, MOST_BYTES};

/// What can be timed. The grid lacks the last two, whose counterparts are in
/// `benches/yardstick/shapes.c`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Grid(Collective),
    /// A bcast through a vector type. The size is that of a run, and each gap is as long.
    Strided,
    /// An allreduce whose count differs on every call, up to the size.
    Varying,
}

/// In the order of the grid.
pub const OPS: [Op; 11] = [
    Grid(Allreduce),
    Grid(Scan),
    Grid(Exscan),
    Grid(Reduce),
    Grid(Bcast),
    Grid(Allgather),
    Grid(Alltoall),
    Grid(ReduceScatterBlock),
    Grid(Barrier),
    Strided,
    Varying,
];

impl Op {
    pub fn name(self) -> &'static str {
        match self {
            Grid(collective) => collective.name(),
            Strided => "strided",
            Varying => "varying",
        }
    }
}

/// The data in a strided bcast, without its gaps.
const STRIDED_BYTES: usize = 4 << 20;

/// An input and an output.
type Pair = (&'static mut [f64], &'static mut [f64]);

/// A random count from the lower half, then its mirror image in the upper half. No count follows
/// itself, and every batch moves the same bytes per call.
struct Counts {
    most: usize,
    last: usize,
    seed: u64,
}

impl Counts {
    fn advance(&mut self) -> usize {
        let half = self.most / 2;
        self.last = if self.last <= half {
            self.most + 1 - self.last
        } else {
            self.seed =
                self.seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            1 + (((self.seed >> 32) * half as u64) >> 32) as usize
        };
        self.last
    }
}

/// What a case keeps between its calls. A persistent call has the buffers all the while.
enum Call {
    Plain(Collective),
    Strided(Layout<f64>),
    Varying(Counts),
    Persistent(Persistent<Pair>),
    /// With the buffer that it does not use.
    PersistentBcast(Persistent<&'static mut [f64]>, &'static mut [f64]),
    PersistentBarrier(Persistent<()>),
}

pub struct Case<'comm> {
    comm: &'comm Comm,
    form: Form,
    op: Op,
    /// The size, in doubles.
    count: usize,
    call: Call,
    /// Dropped after `call`. Every call is waited for before its method returns.
    pages: [Pages; 2],
}

/// Element `i` of the input of `rank`, in a call that is checked.
fn input_value(rank: usize, i: usize) -> f64 {
    ((rank + 1) * 3 + i % 1021) as f64
}

/// The root broadcasts its input, and the others receive in their output. It is its own inverse.
fn broadcast_first<B>(comm: &Comm, (input, output): (B, B)) -> (B, B) {
    if comm.rank() == 0 { (input, output) } else { (output, input) }
}

fn repeat<B, E>(
    calls: usize,
    mut meanwhile: impl FnMut(),
    mut start: impl FnMut() -> Result<Request<B>, E>,
) -> rondel::Result<()>
where
    rondel::Error: From<E> + From<Failed<B>>,
{
    for _ in 0..calls {
        let request = start()?;
        meanwhile();
        request.wait()?;
    }
    Ok(())
}

fn restart<B>(persistent: &mut Persistent<B>, calls: usize) -> rondel::Result<()> {
    (0..calls).try_for_each(|_| persistent.start().and_then(|()| persistent.wait().map(drop)))
}

#[inline(always)]
fn block(comm: &Comm, op: Collective, pair: Pair) -> rondel::Result<()> {
    match op {
        Allreduce => comm.allreduce(pair, Sum),
        Scan => comm.scan(pair, Sum),
        Exscan => comm.exscan(pair, Sum),
        Reduce => comm.reduce(pair, Sum, 0),
        Bcast => comm.bcast(broadcast_first(comm, pair).0, 0),
        Allgather => comm.allgather(pair),
        Alltoall => comm.alltoall(pair),
        ReduceScatterBlock => comm.reduce_scatter_block(pair, Sum),
        _ => comm.barrier(),
    }
}

fn persist(comm: &Comm, op: Collective, pair: Pair) -> rondel::Result<Call> {
    Ok(Call::Persistent(match op {
        Allreduce => comm.allreduce_init(pair, Sum)?,
        Scan => comm.scan_init(pair, Sum)?,
        Exscan => comm.exscan_init(pair, Sum)?,
        Reduce => comm.reduce_init(pair, Sum, 0)?,
        Allgather => comm.allgather_init(pair)?,
        Alltoall => comm.alltoall_init(pair)?,
        ReduceScatterBlock => comm.reduce_scatter_block_init(pair, Sum)?,
        Bcast => {
            let (used, unused) = broadcast_first(comm, pair);
            return Ok(Call::PersistentBcast(comm.bcast_init(used, 0)?, unused));
        }
        _ => return Ok(Call::PersistentBarrier(comm.barrier_init()?)),
    }))
}

impl<'comm> Case<'comm> {
    pub fn new(
        comm: &'comm Comm,
        op: Op,
        form: Form,
        bytes: usize,
        is_shared: bool,
    ) -> anyhow::Result<Self> {
        let (name, count, is_persistent) =
            (op.name(), bytes / size_of::<f64>(), form == Form::Persistent);
        ensure!(!is_persistent || matches!(op, Grid(_)), "{name} has no persistent form");
        let all = comm.ranks() * count;
        let lengths = match op {
            Grid(Allgather) => [count, all],
            Grid(Alltoall) => [all, all],
            Grid(ReduceScatterBlock) => [all, count],
            Strided => [2 * STRIDED_BYTES / size_of::<f64>(); 2],
            _ => [count; 2],
        };
        let fits = lengths.iter().all(|length| length * size_of::<f64>() <= MOST_BYTES);
        ensure!(fits, "a buffer of {name} may take at most {MOST_BYTES} bytes");
        let [input, output] = lengths.map(|length| Pages::zeroed(comm, length, is_shared));
        let (input, output) = (input?, output?);
        let call = match op {
            Grid(op) if is_persistent => {
                // SAFETY: the slices stay beside their pages, which are not lent again.
                persist(comm, op, unsafe { (input.lend(), output.lend()) })?
            }
            Grid(op) => Call::Plain(op),
            Strided => {
                let divides = count > 0 && STRIDED_BYTES.is_multiple_of(bytes);
                ensure!(divides, "a run of strided is a power of two, from 8 bytes to 4 MiB");
                let runs = STRIDED_BYTES / bytes;
                let vector = Datatype::of::<f64>().vector(runs, count, 2 * count as isize)?;
                Call::Strided(Layout::repeated(&vector, 1))
            }
            Varying => {
                ensure!(count >= 2, "varying needs at least 16 bytes, to have two counts");
                Call::Varying(Counts { most: count, last: count, seed: 0 })
            }
        };
        Ok(Self { comm, form, op, count, call, pages: [input, output] })
    }

    fn buffers(&mut self) -> (&mut [f64], &mut [f64]) {
        const IDLE: &str = "no call is in flight between methods";
        match &mut self.call {
            Call::Persistent(persistent) => {
                let (input, output) = persistent.buffers_mut().expect(IDLE);
                (input, output)
            }
            Call::PersistentBcast(persistent, unused) => {
                broadcast_first(self.comm, (persistent.buffers_mut().expect(IDLE), unused))
            }
            // SAFETY: no call has them, and they are borrowed from `self`.
            _ => unsafe { (self.pages[0].lend(), self.pages[1].lend()) },
        }
    }

    /// Makes `calls` calls. Nonblocking ones run `meanwhile` between start and wait.
    pub fn call(&mut self, calls: usize, meanwhile: impl FnMut()) -> rondel::Result<()> {
        let (comm, [input, output], is_blocking) =
            (self.comm, &self.pages, self.form == Form::Blocking);
        // SAFETY: each call is waited for before the next gets them.
        let pair = || unsafe { (input.lend(), output.lend()) };
        let vector = || broadcast_first(comm, pair()).0;
        let next_part = |counts: &mut Counts| {
            let ((input, output), count) = (pair(), counts.advance());
            (&input[..count], &mut output[..count])
        };
        match &mut self.call {
            Call::Persistent(persistent) => restart(persistent, calls),
            Call::PersistentBcast(persistent, _) => restart(persistent, calls),
            Call::PersistentBarrier(persistent) => restart(persistent, calls),
            &mut Call::Plain(op) if is_blocking => {
                (0..calls).try_for_each(|_| block(comm, op, pair()))
            }
            Call::Strided(layout) if is_blocking => {
                (0..calls).try_for_each(|_| comm.bcast(layout.over(vector()), 0))
            }
            Call::Varying(counts) if is_blocking => {
                (0..calls).try_for_each(|_| comm.allreduce(next_part(counts), Sum))
            }
            Call::Strided(layout) => {
                repeat(calls, meanwhile, || comm.ibcast(layout.over(vector()), 0))
            }
            Call::Varying(counts) => {
                repeat(calls, meanwhile, || comm.iallreduce(next_part(counts), Sum))
            }
            Call::Plain(Allreduce) => repeat(calls, meanwhile, || comm.iallreduce(pair(), Sum)),
            Call::Plain(Scan) => repeat(calls, meanwhile, || comm.iscan(pair(), Sum)),
            Call::Plain(Exscan) => repeat(calls, meanwhile, || comm.iexscan(pair(), Sum)),
            Call::Plain(Reduce) => repeat(calls, meanwhile, || comm.ireduce(pair(), Sum, 0)),
            Call::Plain(Bcast) => repeat(calls, meanwhile, || comm.ibcast(vector(), 0)),
            Call::Plain(Allgather) => repeat(calls, meanwhile, || comm.iallgather(pair())),
            Call::Plain(Alltoall) => repeat(calls, meanwhile, || comm.ialltoall(pair())),
            Call::Plain(ReduceScatterBlock) => {
                repeat(calls, meanwhile, || comm.ireduce_scatter_block(pair(), Sum))
            }
            Call::Plain(_) => repeat(calls, meanwhile, || comm.ibarrier()),
        }
    }

    /// Reads each cache line of the output and writes each of the input, as a program would between
    /// calls.
    pub fn use_buffers(&mut self) {
        let (input, output) = self.buffers();
        let seen: f64 = output.iter().step_by(8).sum();
        input.iter_mut().step_by(8).for_each(|it| *it = f64::from(seen > 0.0));
    }

    /// Makes the call once more on new input, so that a stale or skipped result cannot pass. Gaps,
    /// and whatever lies past the count, must not change.
    pub fn check(&mut self) -> anyhow::Result<()> {
        let (op, name, rank, ranks) =
            (self.op, self.op.name(), self.comm.rank(), self.comm.ranks());
        let sum_below =
            |end: usize, i: usize| (0..end).map(|rank| input_value(rank, i)).sum::<f64>();
        let (input, output) = self.buffers();
        input.iter_mut().enumerate().for_each(|(i, it)| *it = input_value(rank, i));
        output.fill(-1.0);
        self.call(1, || ())?;
        let count = if let Call::Varying(counts) = &self.call { counts.last } else { self.count };
        for (i, &got) in self.buffers().1.iter().enumerate() {
            let right = match op {
                Grid(Exscan | Bcast) | Strided if rank == 0 => -1.0,
                Grid(Reduce) if rank != 0 => -1.0,
                Strided if i % (2 * count) >= count => -1.0,
                Varying if i >= count => -1.0,
                Grid(Scan) => sum_below(rank + 1, i),
                Grid(Exscan) => sum_below(rank, i),
                Grid(Bcast) | Strided => input_value(0, i),
                Grid(Allgather) => input_value(i / count, i % count),
                Grid(Alltoall) => input_value(i / count, rank * count + i % count),
                Grid(ReduceScatterBlock) => sum_below(ranks, rank * count + i),
                _ => sum_below(ranks, i),
            };
            ensure!(got == right, "{name}: element {i} of rank {rank} is {got}, not {right}");
        }
        Ok(())
    }
}
