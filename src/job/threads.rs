//! Jobs whose ranks are threads of this process.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;

use rondel_progress::{Linger, panic_message};
use rondel_transport::{launch, process, shm};

use super::leaving::Membership;
use super::startup;
use crate::{Comm, Error, ErrorKind, Result, Settings};

/// Runs `body` on a thread for each rank, and gives what they return.
fn on_threads<T: Send, R: Send>(each: Vec<T>, body: impl Fn(T) -> R + Sync) -> Result<Vec<R>> {
    let stack_bytes = process::program_stack_bytes();
    std::thread::scope(|scope| {
        let start = |(rank, own)| {
            std::thread::Builder::new()
                .name(format!("rank {rank}"))
                .stack_size(stack_bytes)
                .spawn_scoped(scope, || body(own))
        };
        let threads = each.into_iter().enumerate().map(start).collect::<std::io::Result<Vec<_>>>();
        let threads =
            threads.map_err(|cause| startup(format_args!("cannot start a rank: {cause}")))?;
        Ok(threads.into_iter().map(|it| it.join().unwrap_or_else(|it| resume_unwind(it))).collect())
    })
}

/// Connects `ranks` ranks of this process as if each had a process of its own.
pub(crate) fn join_threads(
    ranks: usize,
    settings: &dyn Fn(usize) -> Settings,
) -> Result<Vec<Comm>> {
    shm::check_size(ranks).map_err(startup)?;
    let each = launch::among_threads(ranks).into_iter().map(|it| (settings(it.rank()), it));
    let join = |(settings, mut launcher): (Settings, _)| settings.join_through(&mut launcher, true);
    on_threads(each.collect(), join)?.into_iter().collect()
}

/// Runs `rank` on a thread for each of `comms`. Little of it is generic, since programs have many jobs.
pub(crate) fn run_threads<R: Send>(
    comms: Vec<Comm>,
    rank: impl Fn(Comm) -> R + Sync,
) -> Result<Vec<R>> {
    let results: Vec<_> = comms.iter().map(|_| Mutex::new(None)).collect();
    run_to_the_end(comms, &|comm| {
        let (place, result) = (&results[comm.rank()], rank(comm));
        *place.lock().expect("only this rank has it") = Some(result);
    })?;
    Ok(results.into_iter().filter_map(|it| it.into_inner().ok()?).collect())
}

fn run_to_the_end(comms: Vec<Comm>, rank: &(dyn Fn(Comm) + Sync)) -> Result<()> {
    let first_panic = std::sync::OnceLock::new();
    let run = |comm: Comm| {
        let (number, membership) = (comm.rank(), comm.job.membership.clone());
        let result = catch_unwind(AssertUnwindSafe(|| rank(comm))).inspect_err(|panic| {
            let message = panic_message(&**panic);
            first_panic.get_or_init(|| format!("rank {number} panicked: {message}"));
        });
        // Even if the closure has leaked its communicator.
        let close = || match result.is_ok() {
            true => membership.leave(Linger::Briefly),
            false => membership.die(),
        };
        catch_unwind(AssertUnwindSafe(close)).ok().and(result.ok())
    };
    let jobs = comms.iter().map(|comm| &comm.job);
    let memberships: Vec<_> = jobs.clone().map(|job| job.membership.clone()).collect();
    let traces: Vec<_> =
        jobs.filter_map(|job| Some((job.trace.clone()?, job.trace_patience))).collect();
    let results = on_threads(comms, run);
    // Rank 0 comes last, since it waits for the others.
    traces.iter().rev().for_each(|(trace, patience)| trace.finish(*patience));
    if results?.contains(&None) {
        return Err(Error::new(ErrorKind::Panicked, first_panic.into_inner().unwrap_or_default()));
    }
    Membership::first_unreported(&memberships).map_or(Ok(()), Err)
}
