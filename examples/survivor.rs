//! Spreads heat along a rod, loses a rank on the way, and still reaches the same answer.
//!
//! Every so many steps, each rank saves its cells in its own memory and in its neighbour's. The ranks
//! then agree on whether that has worked for all. If not, the survivors shrink their communicator and
//! share out the cells of the checkpoint before. So any rank may die at any moment.
//!
//! Run it alone, for four ranks as threads, or under `rondel run -n N`. The last rank then drops out
//! halfway. To have it killed instead:
//!
//! ```sh
//! rondel run -n 4 --keep-going target/release/examples/survivor --kill
//! ```

use std::ops::Range;

use rondel::{Comm, ErrorKind, Result, Sum};
use rustix::process::{Signal, getpid, kill_process};

const CELLS: usize = 2000;
const STEPS: usize = 200;
const STEPS_PER_CHECKPOINT: usize = 20;

fn main() -> Result<()> {
    let world = rondel::init()?;
    if world.ranks() == 1 {
        return rondel::spawn(4, |world| run(world, false))?.into_iter().collect();
    }
    run(world, std::env::args().any(|it| it == "--kill"))
}

/// A cell's place on the rod, and the bits of its heat.
type Saved = [u64; 2];

#[derive(Default)]
struct Checkpoint {
    step: usize,
    /// This rank's cells, and those of the rank before it.
    cells: Vec<Saved>,
}

/// One rank's part. The last rank is lost halfway, unless no other is left.
pub fn run(mut comm: Comm, kills: bool) -> Result<()> {
    let is_doomed = comm.rank() == comm.ranks() - 1;
    let mut checkpoint = Checkpoint::default();
    let rod = loop {
        if is_doomed && comm.ranks() > 1 && checkpoint.step == STEPS / 2 {
            kills.then(|| kill_process(getpid(), Signal::KILL));
            return Ok(());
        }
        let attempt = advance(&comm, &checkpoint);
        match attempt.as_ref().map_err(|error| error.kind()) {
            Ok(_) => {}
            // The others may be waiting for this rank, and not for the lost one.
            Err(ErrorKind::PeerLeft | ErrorKind::Unreachable | ErrorKind::Revoked) => comm.revoke(),
            Err(_) => return attempt.map(drop),
        }
        // An attempt may work on some ranks only. All must keep the same checkpoint.
        if comm.agree(attempt.is_ok())? {
            match attempt? {
                Reached::Checkpoint(next) => checkpoint = next,
                Reached::End(rod) => break rod,
            }
        } else {
            comm = comm.shrink()?;
            if comm.rank() == 0 {
                println!("a rank is lost after step {}; {} go on", checkpoint.step, comm.ranks());
            }
        }
    };

    let mut alone = Vec::from_iter((0..CELLS).map(first_heat));
    (0..STEPS).for_each(|_| alone = diffuse(0.0, &alone, 0.0));
    assert!(rod == alone, "the answer differs from that of a run with no loss");
    if comm.rank() == 0 {
        println!("after {STEPS} steps, all {CELLS} cells are as in a run with no loss");
    }
    // It does not finalize, which would fail if a rank died now that the answer is known.
    Ok(())
}

enum Reached {
    Checkpoint(Checkpoint),
    End(Vec<f64>),
}

/// Goes from one checkpoint to the next.
fn advance(comm: &Comm, from: &Checkpoint) -> Result<Reached> {
    let (rank, ranks) = (comm.rank(), comm.ranks());
    let (step, mut cells) = restore(comm, from)?;
    for _ in 0..STEPS_PER_CHECKPOINT {
        // Each rank's first and last cell, between the cold ends of the rod.
        let mut edges = vec![[0.0; 2]; ranks + 2];
        comm.allgather((&[[cells[0], cells[cells.len() - 1]]], &mut edges[1..=ranks]))?;
        cells = diffuse(edges[rank][1], &cells, edges[rank + 2][0]);
    }
    let step = step + STEPS_PER_CHECKPOINT;
    if step == STEPS {
        return Ok(Reached::End(comm.allgather_vec(cells)?.concat()));
    }
    let own = share(rank, ranks).zip(cells).map(|(place, heat)| [place as u64, heat.to_bits()]);
    let mut cells = Vec::from_iter(own);
    for (_, neighbours) in comm.sparse_exchange(vec![((rank + 1) % ranks, cells.clone())])? {
        cells.extend(neighbours);
    }
    Ok(Reached::Checkpoint(Checkpoint { step, cells }))
}

/// Gives each rank its share of a checkpoint, which more ranks may have made. If two neighbours have
/// been lost together, so have some cells, and all start again from step 0.
fn restore(comm: &Comm, checkpoint: &Checkpoint) -> Result<(usize, Vec<f64>)> {
    let part = |rank| {
        let share = share(rank, comm.ranks());
        Vec::from_iter(
            checkpoint.cells.iter().copied().filter(|it| share.contains(&(it[0] as usize))),
        )
    };
    let own = share(comm.rank(), comm.ranks());
    let mut cells = vec![None; own.len()];
    for [place, bits] in comm.exchange((0..comm.ranks()).map(part).collect())?.concat() {
        cells[place as usize - own.start] = Some(f64::from_bits(bits));
    }
    let mut missing = cells.iter().filter(|it| it.is_none()).count();
    comm.allreduce(&mut missing, Sum)?;
    Ok(match missing {
        0 => (checkpoint.step, cells.into_iter().flatten().collect()),
        _ => (0, own.map(first_heat).collect()),
    })
}

/// The cells of `rank`.
fn share(rank: usize, ranks: usize) -> Range<usize> {
    CELLS * rank / ranks..CELLS * (rank + 1) / ranks
}

fn first_heat(place: usize) -> f64 {
    (place * place % 101) as f64
}

/// One step. It rounds the same however the rod is shared out.
fn diffuse(before: f64, cells: &[f64], after: f64) -> Vec<f64> {
    let padded = [&[before], cells, &[after]].concat();
    padded.windows(3).map(|it| (it[0] + 2.0 * it[1] + it[2]) / 4.0).collect()
}
