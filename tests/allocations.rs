//! A warm call allocates nothing, on any thread, and memory stays flat over many.
//!
//! Pools grow whenever timing makes more pieces come early than ever before, so "warm" cannot be a
//! fixed number of calls. Each case must instead reach a long run of calls with no allocation.

#[path = "common/deadline.rs"]
mod deadline;

use std::alloc::{self, GlobalAlloc, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use deadline::in_time;
use rondel::{
    Comm, Datatype, Layout, Max, Mean, Progress, Result, Settings, Several, Sum, raw, wait_all,
};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it only forwards. The provided `realloc` and `alloc_zeroed` go through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: alloc::Layout) -> *mut u8 {
        PEAK_BYTES.fetch_max(BYTES.fetch_add(layout.size(), SeqCst) + layout.size(), SeqCst);
        ALLOCATIONS.fetch_add(1, SeqCst);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, at: *mut u8, layout: alloc::Layout) {
        BYTES.fetch_sub(layout.size(), SeqCst);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(at, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Runs one job at a time, since the counts are the whole process's.
fn lone_job<R: Send + 'static>(
    progress: Progress,
    ranks: usize,
    rank: impl Fn(Comm) -> Result<R> + Send + Sync + 'static,
) -> Vec<R> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let results = in_time(move || Settings::default().progress(progress).spawn(ranks, rank));
    results.unwrap().into_iter().map(Result::unwrap).collect()
}

const MOST_RUNS: usize = 40;

/// Repeats runs of `calls` calls until no thread allocates in one. Says whether that happened.
fn comes_to_rest(comm: &Comm, calls: usize, mut call: impl FnMut() -> Result<()>) -> Result<bool> {
    for _ in 0..MOST_RUNS {
        let before = ALLOCATIONS.load(SeqCst);
        (0..calls).try_for_each(|_| call())?;
        let mut allocations = [ALLOCATIONS.load(SeqCst) - before];
        comm.allreduce(&mut allocations, Max)?;
        if allocations == [0] {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The cases that never stop allocating.
fn restless_cases(comm: &Comm, count: usize, calls: usize) -> Result<Vec<&'static str>> {
    let (input, mut output) = (vec![1_u64; count], vec![0; count]);
    let mut restless = Vec::new();
    let mut case = |name, call: &mut dyn FnMut() -> Result<()>| {
        comes_to_rest(comm, calls, call).map(|rests| restless.extend((!rests).then_some(name)))
    };
    case("blocking", &mut || comm.allreduce((&input, &mut output), Sum))?;
    case("nonblocking", &mut || {
        output = comm.iallreduce(std::mem::take(&mut output), Sum)?.wait()?;
        Ok(())
    })?;
    case("scoped, waited for", &mut || {
        comm.scope(|s| Ok(s.iallreduce((&input, &mut output), Sum)?.wait().map(drop)?))
    })?;
    case("scoped, left to the scope", &mut || {
        comm.scope(|s| s.iallreduce((&input, &mut output), Sum).map(drop))
    })?;
    let mut persistent = comm.allreduce_init((input.clone(), output.clone()), Sum)?;
    case("persistent", &mut || persistent.start().and_then(|()| persistent.wait().map(drop)))?;
    case("a closure", &mut || comm.allreduce(&mut output, |a: u64, b: u64| a ^ b))?;
    let mut parts = vec![vec![1.0_f32; count / 2]; 3];
    case("a mean of several buffers", &mut || comm.allreduce(Several(&mut parts), Mean))?;
    case("collectives and sizes in turn", &mut || {
        comm.scan((&input, &mut output), Sum)?;
        comm.exscan(&mut output, Sum)?;
        comm.allreduce(&mut output[..count / 2], Sum)?;
        comm.allreduce(&mut output, Sum)?;
        comm.barrier()
    })?;
    case("rooted calls", &mut || {
        comm.bcast(&mut output, 1)?;
        comm.reduce((&input, &mut output), Sum, 0)
    })?;

    let (ranks, block) = (comm.ranks(), count.div_ceil(comm.ranks()));
    let (mine, mut all) = (&input[..block], vec![0_u64; 2 * block * ranks]);
    let mut result = vec![0; block];
    let starts: Vec<_> = (0..ranks).rev().map(|rank| 2 * block * rank).collect();
    let displaced = Layout::displaced(&vec![block; ranks], &starts);
    let every_other = Datatype::of::<u64>().resized(0, 16)?;
    let strided = Layout::repeated(&every_other, block * ranks);
    let typed = Layout::blocks(starts.iter().map(|&at| (block, 8 * at as isize, &every_other)));
    case("equal blocks", &mut || {
        let all = &mut all[..block * ranks];
        comm.gather((mine, &mut *all), 0)?;
        comm.scatter((&*all, &mut result), 1)?;
        comm.allgather((mine, &mut *all))?;
        comm.reduce_scatter_block((&*all, &mut result), Sum)?;
        comm.alltoall(all)
    })?;
    case("displaced blocks", &mut || {
        comm.gatherv((mine, displaced.over(&mut all)), 0)?;
        comm.scatterv((displaced.over(&all), &mut result), 1)?;
        comm.allgatherv((mine, displaced.over(&mut all)))?;
        comm.reduce_scatter((displaced.over(&all), &mut result), Sum)?;
        comm.alltoallv(displaced.over(&mut all))
    })?;
    case("datatypes", &mut || {
        comm.bcast(strided.over(&mut all), 0)?;
        comm.allreduce(strided.over(&mut all), Sum)?;
        comm.alltoallw(typed.over(&mut all))
    })?;
    case("nonblocking, with a layout", &mut || {
        all = comm.ialltoallw(typed.over(std::mem::take(&mut all)))?.wait()?.into_inner();
        Ok(())
    })?;
    let mut exchange = comm.alltoallw_init(typed.over(all.clone()))?;
    case("persistent, with a layout", &mut || {
        exchange.start().and_then(|()| exchange.wait().map(drop))
    })?;
    let (ring, halves) = (comm.cartesian(&[ranks], &[true])?, Layout::counts(&[block; 2]));
    let both = vec![1; 2 * block];
    case("neighbours", &mut || {
        ring.neighbor_allgather((mine, &mut all[..2 * block]))?;
        ring.neighbor_alltoallv((halves.over(&both), halves.over(&mut all)))
    })?;

    case("a control that allocates", &mut || {
        comm.allreduce(&mut std::hint::black_box(vec![0; 1]), Sum)
    })?;
    Ok(restless)
}

#[test]
fn a_warm_start_and_wait_allocates_nothing() {
    for (ranks, progress) in [(2, Progress::Auto), (2, Progress::Poll), (4, Progress::Auto)] {
        for (count, calls) in [(1, 100), (1 << 17, 8)] {
            let rank = move |comm| restless_cases(&comm, count, calls);
            for restless in lone_job(progress, ranks, rank) {
                let context = format!("{ranks} ranks, {count} elements, {progress:?}");
                assert_eq!(restless, ["a control that allocates"], "{context}");
            }
        }
    }
}

const MILLION: usize = 1_000_000;

/// How far the heap rises while this rank makes a million calls, each given its number.
fn growth_over_a_million(call: impl FnMut(usize) -> Result<()>) -> Result<usize> {
    let before = BYTES.load(SeqCst);
    PEAK_BYTES.store(before, SeqCst);
    (0..MILLION).try_for_each(call)?;
    Ok(PEAK_BYTES.load(SeqCst).saturating_sub(before))
}

/// mpich#5119
#[test]
fn a_million_empty_reduce_scatters_leave_memory_flat() {
    let growth = lone_job(Progress::Auto, 1, |comm| {
        let empty = || Layout::counts(&[0]).over([0_i32; 0]);
        growth_over_a_million(|_| comm.reduce_scatter((empty(), &mut []), Sum))
    });
    assert!(growth[0] < MILLION / 4, "{growth:?} bytes");
}

/// ompi#3255
#[test]
fn a_million_broadcasts_to_a_rank_that_sleeps_take_bounded_memory() {
    let growth = lone_job(Progress::Auto, 2, |comm| {
        growth_over_a_million(|number| {
            if comm.rank() == 1 && number % (MILLION / 2) == 1 {
                std::thread::sleep(Duration::from_millis(300));
            }
            let mut value = [if comm.rank() == 0 { number } else { usize::MAX }];
            comm.bcast(&mut value, 0)?;
            assert_eq!(value, [number]);
            Ok(())
        })
    });
    assert!(growth.iter().all(|&bytes| bytes < 4 * MILLION), "{growth:?} bytes");
}

/// The cases that still bind a program after their first round, or never stop allocating.
fn cases_that_stay_cold(comm: &Comm) -> Result<Vec<&'static str>> {
    let (rank, ranks, mut cold) = (comm.rank(), comm.ranks(), Vec::new());
    let mut case = |name, step: &mut dyn FnMut(usize) -> Result<()>| {
        (0..100).try_for_each(&mut *step)?;
        let (binds, mut steps) = (raw::binds(comm), 100..);
        let rests = comes_to_rest(comm, 100, || step(steps.next().unwrap()))?;
        cold.extend((!rests || raw::binds(comm) != binds).then_some(name));
        Ok::<_, rondel::Error>(())
    };
    // The test's own reduction is bound here.
    comes_to_rest(comm, 0, || Ok(()))?;
    let (input, mut output) = (vec![1_u64; 64 * ranks], vec![0; 64 * ranks]);
    case("changing counts", &mut |step| {
        let count = 1 + step * 7 % 61;
        comm.allreduce((&input[..count], &mut output[..count]), Sum)?;
        assert_eq!(output[count - 1], ranks as u64);
        comm.scan(&mut output[..count], Sum)?;
        comm.alltoall((&input[..count * ranks], &mut output[..count * ranks]))
    })?;
    case("rotating roots", &mut |step| {
        comm.bcast(&mut output[..1 + step % 13], step % ranks)?;
        comm.reduce(&mut output[..1 + step % 11], Max, step % ranks)?;
        comm.barrier()
    })?;
    let mut counts = [0; 2].map(|it| vec![it; ranks]);
    case("v-calls with new counts", &mut |step| {
        let between = |from: usize, to: usize| (step + 3 * from + 7 * to) % 64;
        let [to, from] = &mut counts;
        for (peer, (to, from)) in to.iter_mut().zip(from).enumerate() {
            (*to, *from) = (between(rank, peer), between(peer, rank));
        }
        let [sent, received] = counts.each_ref().map(|it| Layout::counts(it));
        comm.alltoallv((sent.over(&input), received.over(&mut output)))?;
        (0..ranks).for_each(|peer| counts[0][peer] = between(peer, 0));
        let (all, own) = (Layout::counts(&counts[0]), &input[..between(rank, 0)]);
        comm.allgatherv((own, all.over(&mut output)))?;
        comm.gatherv((own, all.over(&mut output)), step % ranks)
    })?;
    let persistent = (1..=100).map(|count| comm.allreduce_init(vec![0_u64; count], Sum));
    let mut persistent = persistent.collect::<Result<Vec<_>, _>>()?;
    case("100 persistent calls", &mut |step| {
        let call = &mut persistent[step % 100];
        call.start().and_then(|()| call.wait().map(drop))
    })?;
    let mut copies = (0..100 * (MOST_RUNS + 1)).map(|_| comm.dup()).collect::<Result<Vec<_>>>()?;
    case("the first call on each copy", &mut |step| {
        assert_eq!(raw::binds(&copies[step]), raw::binds(comm));
        copies[step].allreduce((&input[..4], &mut output[..4]), Sum)
    })?;
    copies.clear();
    case("a control that binds", &mut |step| match step {
        150 => comm.allreduce(&mut [1_i8], Sum),
        _ => comm.barrier(),
    })?;
    Ok(cold)
}

#[test]
fn calls_whose_arguments_change_bind_and_allocate_nothing() {
    for (ranks, progress) in [(2, Progress::Auto), (3, Progress::Poll)] {
        for cold in lone_job(progress, ranks, |comm| cases_that_stay_cold(&comm)) {
            assert_eq!(cold, ["a control that binds"], "{ranks} ranks");
        }
    }
}

#[test]
fn a_new_tag_for_each_step_leaves_memory_flat() {
    let growth = lone_job(Progress::Auto, 2, |comm| {
        let peer = 1 - comm.rank();
        growth_over_a_million(|step| {
            if step % 10 == 0 {
                let received = comm.irecv([0], peer, step as u32)?;
                comm.send([step], peer, step as u32)?;
                assert_eq!(received.wait()?, [step]);
            }
            Ok(())
        })
    });
    assert!(growth.iter().all(|&bytes| bytes < MILLION / 4), "{growth:?} bytes");
}

/// Says by how much `burst` raises the heap, and waits until all but a few MiB of that are given back.
fn peak_of_what_comes_back(comm: &Comm, burst: impl FnOnce() -> Result<()>) -> Result<usize> {
    comm.barrier()?;
    let before = BYTES.load(SeqCst);
    PEAK_BYTES.store(before, SeqCst);
    comm.barrier()?;
    burst()?;
    comm.barrier()?;
    let (peak, began) = (PEAK_BYTES.load(SeqCst), Instant::now());
    while BYTES.load(SeqCst) > before + (12 << 20) {
        assert!(began.elapsed().as_secs() < 10, "{} bytes are kept", BYTES.load(SeqCst) - before);
        std::thread::sleep(Duration::from_millis(20));
        comm.progress();
    }
    Ok(peak - before)
}

#[test]
fn the_memory_of_a_burst_of_calls_is_given_back() {
    for progress in [Progress::Auto, Progress::Poll] {
        let peaks = lone_job(progress, 2, |comm| {
            peak_of_what_comes_back(&comm, || {
                let requests = (0..100_000).map(|call| comm.iallreduce([call], Sum));
                Ok(wait_all(requests.collect::<Result<Vec<_>, _>>()?).map(drop)?)
            })
        });
        assert!(peaks[0] > 40 << 20, "the burst took only {peaks:?} bytes");
    }
}

#[test]
fn the_scratch_of_a_long_reduce_is_given_back() {
    const BYTES: usize = 40 << 20;
    let peaks = lone_job(Progress::Auto, 3, |comm| {
        let (chain, mut values) = (comm.using("reduce=chain")?, vec![1_u8; BYTES]);
        peak_of_what_comes_back(&comm, || chain.reduce(&mut values, Sum, 0))
    });
    assert!(peaks[0] >= BYTES, "the reduce took only {peaks:?} bytes");
}
