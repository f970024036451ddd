//! Makes warm calls on two ranks from one thread, so that their instructions can be counted.
//!
//! `benches/count-instructions` runs it: `instructions FORM CALLS`. The form `idle:RANKS` polls instead.

use std::hint::black_box;
use std::sync::{Barrier, Mutex};

use rondel::{Comm, Progress, Result, Settings, Sum};

/// Makes `calls` calls on each rank. The second has all that it needs, so nothing spins.
fn repeat(form: &str, calls: usize, first: &Comm, second: &Comm) -> Result<()> {
    let mut rounds = 0..calls;
    match form {
        "allreduce" => rounds.try_for_each(|_| {
            let request = first.iallreduce([1.0], Sum)?;
            second.allreduce(&mut [1.0], Sum)?;
            Ok(_ = black_box(request.wait()?))
        }),
        "iallreduce" => rounds.try_for_each(|_| {
            let requests = (first.iallreduce([1.0], Sum)?, second.iallreduce([1.0], Sum)?);
            Ok(_ = black_box((requests.1.wait()?, requests.0.wait()?)))
        }),
        "changing" => {
            let mut vectors = (vec![0.0; 4], vec![0.0; 4]);
            for count in rounds.map(|round| 1 + round % 4) {
                vectors.0.resize(count, 0.0);
                vectors.1.resize(count, 0.0);
                let requests =
                    (first.iallreduce(vectors.0, Sum)?, second.iallreduce(vectors.1, Sum)?);
                vectors = (requests.1.wait()?, requests.0.wait()?);
            }
            Ok(())
        }
        "persistent" => {
            let mut sums = (first.allreduce_init([0.0], Sum)?, second.allreduce_init([0.0], Sum)?);
            rounds.try_for_each(|_| {
                sums.0.start()?;
                sums.1.start()?;
                Ok(_ = black_box((sums.1.wait()?, sums.0.wait()?)))
            })
        }
        "bcast" => rounds.try_for_each(|_| {
            let sent = first.ibcast([1.0], 0)?;
            let received = second.ibcast([1.0], 0)?;
            // Now and then the root must hear of its credit.
            while !(received.test() & sent.test()) {}
            Ok(_ = black_box((sent.wait()?, received.wait()?)))
        }),
        _ => panic!("the forms are allreduce, iallreduce, changing, persistent and bcast"),
    }
}

/// Has one of `ranks` ranks poll in vain, after it has heard from all others.
fn poll_idly(ranks: usize, polls: usize) -> Result<()> {
    let turn = Barrier::new(ranks);
    let outcomes = Settings::default().progress(Progress::Poll).spawn(ranks, |comm| {
        comm.using("alltoall=linear")?.alltoall(&mut vec![0_u8; ranks])?;
        turn.wait();
        if comm.rank() == 0 {
            (0..1000).for_each(|_| _ = comm.progress());
            counted(&comm, polls);
        }
        turn.wait();
        Ok(())
    })?;
    outcomes.into_iter().collect()
}

/// callgrind finds this by its name, since the start of a job takes a varying number of instructions.
#[inline(never)]
fn counted(comm: &Comm, polls: usize) {
    (0..polls).for_each(|_| _ = comm.progress());
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|it| it != "--bench");
    let form = arguments.next().unwrap_or("allreduce".to_owned());
    let calls = arguments.next().map_or(1000, |it| it.parse().expect("CALLS is a number"));
    if let Some(ranks) = form.strip_prefix("idle:") {
        return poll_idly(ranks.parse().expect("RANKS is a number"), calls);
    }
    let (lent, turn) = (Mutex::new(None), Barrier::new(2));
    let outcomes = Settings::default().progress(Progress::Poll).spawn(2, |comm| {
        let own = if comm.rank() == 1 { lent.lock().unwrap().replace(comm) } else { Some(comm) };
        turn.wait();
        let outcome = own.as_ref().map_or(Ok(()), |first| {
            let second = lent.lock().unwrap();
            repeat(&form, calls, first, second.as_ref().expect("it is lent"))
        });
        turn.wait();
        drop(own.or_else(|| lent.lock().unwrap().take()));
        outcome
    })?;
    outcomes.into_iter().collect()
}
