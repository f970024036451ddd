//! One collective, in one form and at one size: its buffers, its call and its right result.

use anyhow::ensure;
use rondel::Collective::{self, *};
use rondel::{Comm, Failed, Persistent, Request, Sum};

use super::pages::Pages;
use super::timing::Timed;
use super::{Form, MOST_BYTES};

/// What can be timed, in the order of the grid.
pub const OPS: &[Collective] =
    &[Allreduce, Scan, Exscan, Reduce, Bcast, Allgather, Alltoall, ReduceScatterBlock, Barrier];

/// An input and an output.
type Pair = (&'static mut [f64], &'static mut [f64]);

/// Element `i` of the input of `rank`, in a call that is checked.
pub fn input_value(rank: usize, i: usize) -> f64 {
    ((rank + 1) * 3 + i % 1021) as f64
}

/// Reads each cache line of the output, and writes each of the input.
pub fn touch(input: &mut [f64], output: &[f64]) {
    let seen: f64 = output.iter().step_by(8).sum();
    input.iter_mut().step_by(8).for_each(|it| *it = f64::from(seen > 0.0));
}

/// Whoever has the buffers between calls.
enum Holder {
    Case(Option<Pair>),
    Persistent(Persistent<Pair>),
    /// With the buffer that it does not use.
    PersistentBcast(Persistent<&'static mut [f64]>, &'static mut [f64]),
    PersistentBarrier(Persistent<()>),
}

pub struct Case<'comm> {
    comm: &'comm Comm,
    form: Form,
    op: Collective,
    holder: Holder,
    /// Dropped after `holder`. Every call is waited for before its method returns.
    _pages: Pages,
}

fn repeat<B>(
    mut buffers: B,
    calls: usize,
    mut meanwhile: impl FnMut(),
    start: impl Fn(B) -> Result<Request<B>, Failed<B>>,
) -> rondel::Result<B> {
    for _ in 0..calls {
        let request = start(buffers)?;
        meanwhile();
        buffers = request.wait()?;
    }
    Ok(buffers)
}

fn restart<B>(persistent: &mut Persistent<B>, calls: usize) -> rondel::Result<()> {
    (0..calls).try_for_each(|_| persistent.start().and_then(|()| persistent.wait().map(drop)))
}

/// The root broadcasts its input, and the others receive in their output. It is its own inverse.
pub fn broadcast_first<B>(comm: &Comm, (input, output): (B, B)) -> (B, B) {
    if comm.rank() == 0 { (input, output) } else { (output, input) }
}

#[inline(always)]
fn block(comm: &Comm, op: Collective, (input, output): &mut Pair) -> rondel::Result<()> {
    let pair = (&mut **input, &mut **output);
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

fn start_and_wait(
    comm: &Comm,
    op: Collective,
    pair: Pair,
    calls: usize,
    mut meanwhile: impl FnMut(),
) -> rondel::Result<Pair> {
    match op {
        Allreduce => repeat(pair, calls, meanwhile, |it| comm.iallreduce(it, Sum)),
        Scan => repeat(pair, calls, meanwhile, |it| comm.iscan(it, Sum)),
        Exscan => repeat(pair, calls, meanwhile, |it| comm.iexscan(it, Sum)),
        Reduce => repeat(pair, calls, meanwhile, |it| comm.ireduce(it, Sum, 0)),
        Allgather => repeat(pair, calls, meanwhile, |it| comm.iallgather(it)),
        Alltoall => repeat(pair, calls, meanwhile, |it| comm.ialltoall(it)),
        ReduceScatterBlock => {
            repeat(pair, calls, meanwhile, |it| comm.ireduce_scatter_block(it, Sum))
        }
        Bcast => {
            let (used, unused) = broadcast_first(comm, pair);
            Ok(broadcast_first(
                comm,
                (repeat(used, calls, meanwhile, |it| comm.ibcast(it, 0))?, unused),
            ))
        }
        _ => {
            for _ in 0..calls {
                let request = comm.ibarrier()?;
                meanwhile();
                request.wait()?;
            }
            Ok(pair)
        }
    }
}

impl<'comm> Case<'comm> {
    pub fn new(
        comm: &'comm Comm,
        op: Collective,
        form: Form,
        bytes: usize,
        mut pages: Pages,
    ) -> anyhow::Result<Self> {
        let count = bytes / size_of::<f64>();
        let blocks = |is_per_rank| if is_per_rank { comm.ranks() } else { 1 };
        let blocks =
            [matches!(op, Alltoall | ReduceScatterBlock), matches!(op, Alltoall | Allgather)]
                .map(blocks);
        let fits = blocks.iter().all(|blocks| blocks * bytes <= MOST_BYTES);
        ensure!(fits, "a buffer of {op} may take at most {MOST_BYTES} bytes");
        // SAFETY: the slices stay in `holder`.
        let [input, output] = blocks.map(|it| unsafe { pages.take(comm, it * count) });
        let pair = (input?, output?);
        let holder = match op {
            _ if form != Form::Persistent => Holder::Case(Some(pair)),
            Allreduce => Holder::Persistent(comm.allreduce_init(pair, Sum)?),
            Scan => Holder::Persistent(comm.scan_init(pair, Sum)?),
            Exscan => Holder::Persistent(comm.exscan_init(pair, Sum)?),
            Reduce => Holder::Persistent(comm.reduce_init(pair, Sum, 0)?),
            Allgather => Holder::Persistent(comm.allgather_init(pair)?),
            Alltoall => Holder::Persistent(comm.alltoall_init(pair)?),
            ReduceScatterBlock => Holder::Persistent(comm.reduce_scatter_block_init(pair, Sum)?),
            Bcast => {
                let (used, unused) = broadcast_first(comm, pair);
                Holder::PersistentBcast(comm.bcast_init(used, 0)?, unused)
            }
            _ => Holder::PersistentBarrier(comm.barrier_init()?),
        };
        Ok(Self { comm, form, op, holder, _pages: pages })
    }

    fn buffers(&mut self) -> (&mut [f64], &mut [f64]) {
        fn reborrow(pair: &mut Pair) -> (&mut [f64], &mut [f64]) {
            (pair.0, pair.1)
        }
        let pair = match &mut self.holder {
            Holder::Case(held) => held.as_mut().map(reborrow),
            Holder::Persistent(persistent) => persistent.buffers_mut().ok().map(reborrow),
            Holder::PersistentBcast(persistent, unused) => persistent
                .buffers_mut()
                .ok()
                .map(|used| broadcast_first(self.comm, (&mut **used, &mut **unused))),
            Holder::PersistentBarrier(_) => None,
        };
        pair.unwrap_or_default()
    }
}

impl Timed for Case<'_> {
    fn call(&mut self, calls: usize, meanwhile: impl FnMut()) -> rondel::Result<()> {
        let held = match &mut self.holder {
            Holder::Case(held) => held,
            Holder::Persistent(persistent) => return restart(persistent, calls),
            Holder::PersistentBcast(persistent, _) => return restart(persistent, calls),
            Holder::PersistentBarrier(persistent) => return restart(persistent, calls),
        };
        let mut pair = held.take().expect("no call follows one that failed");
        if self.form == Form::Blocking {
            (0..calls).try_for_each(|_| block(self.comm, self.op, &mut pair))?;
        } else {
            pair = start_and_wait(self.comm, self.op, pair, calls, meanwhile)?;
        }
        *held = Some(pair);
        Ok(())
    }

    fn use_buffers(&mut self) {
        let (input, output) = self.buffers();
        touch(input, output);
    }

    fn check(&mut self) -> anyhow::Result<()> {
        let (op, rank, ranks) = (self.op, self.comm.rank(), self.comm.ranks());
        let sum_below =
            |end: usize, i: usize| (0..end).map(|rank| input_value(rank, i)).sum::<f64>();
        let (input, output) = self.buffers();
        input.iter_mut().enumerate().for_each(|(i, it)| *it = input_value(rank, i));
        output.fill(-1.0);
        self.call(1, || ())?;
        let (input, output) = self.buffers();
        let count =
            if op == Alltoall { input.len() / ranks } else { input.len().min(output.len()) };
        for (i, &got) in output.iter().enumerate() {
            let right = match op {
                Exscan | Bcast if rank == 0 => -1.0,
                Reduce if rank != 0 => -1.0,
                Scan => sum_below(rank + 1, i),
                Exscan => sum_below(rank, i),
                Bcast => input_value(0, i),
                Allgather => input_value(i / count, i % count),
                Alltoall => input_value(i / count, rank * count + i % count),
                ReduceScatterBlock => sum_below(ranks, rank * count + i),
                _ => sum_below(ranks, i),
            };
            ensure!(got == right, "{op}: element {i} of rank {rank} is {got}, not {right}");
        }
        Ok(())
    }
}
