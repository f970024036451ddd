//! Ranks that are killed at seeded moments, during recovery too, and survivors that go on alike.

use std::time::Duration;

use rondel::{Comm, ErrorKind, Progress, Result, Settings, Sum};

use crate::harness::{RONDEL, finish, piped};
use crate::ranks::{ThisTest, die_after, is_rank, pass};
use crate::survivor;
use crate::trial::for_each_seed;

/// What the ranks do in each round, in this order.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Split,
    Work,
    Revoke,
    Agree,
    Shrink,
}

const PHASES: [Phase; 5] = [Phase::Split, Phase::Work, Phase::Revoke, Phase::Agree, Phase::Shrink];

/// A rank is killed `delay` after it has begun a phase of a round.
#[derive(Clone, Copy, Debug)]
struct Death {
    rank: usize,
    round: usize,
    phase: Phase,
    delay: Duration,
}

/// What all ranks of a job work out from one seed.
#[derive(Debug)]
pub struct Plan {
    seed: u64,
    pub ranks: usize,
    deaths: Vec<Death>,
}

/// The flag by which a rank says that its round has worked. Each rank also clears the bit of its number.
const HAS_WORKED: u32 = 1 << 31;

impl Plan {
    /// Twenty seeds in a row give each choice of victims with each phase.
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let ranks = random.usize(3..=6);
        let mut victims = Vec::from_iter(0..ranks);
        random.shuffle(&mut victims);
        match seed % 4 {
            0 => victims = vec![0],
            1 => victims.truncate(ranks - 1),
            _ => victims.truncate(random.usize(2..ranks)),
        }
        let (round, phase) = (random.usize(..3), PHASES[seed as usize % PHASES.len()]);
        let death = |(index, rank)| {
            let (scale, is_with_the_first) = (random.u32(..11), index == 0 || seed % 4 == 2);
            let delay = Duration::from_micros(random.u64(..1 << scale));
            let (later, other) = (random.usize(..2), PHASES[random.usize(..PHASES.len())]);
            let (round, phase) =
                if is_with_the_first { (round, phase) } else { (round + later, other) };
            Death { rank, round, phase, delay }
        };
        Self { seed, ranks, deaths: victims.into_iter().enumerate().map(death).collect() }
    }

    pub fn from_env() -> Self {
        Self::new(std::env::var("SEED").unwrap().parse().unwrap())
    }

    pub fn survivors(&self) -> Vec<usize> {
        (0..self.ranks).filter(|&rank| self.deaths.iter().all(|it| it.rank != rank)).collect()
    }

    pub fn join(&self) -> Comm {
        let progress = [Progress::Auto, Progress::Poll, Progress::Auto][self.seed as usize % 3];
        let comm = Settings::from_env().unwrap().progress(progress).init().unwrap();
        // No rank dies before all have joined.
        unless_lost(comm.barrier());
        comm
    }

    /// One rank's part, until only the survivors are left. Gives all that they must have in common.
    pub fn go_through(&self, mut comm: Comm) -> String {
        let (own, survivors, mut story) = (comm.rank(), self.survivors(), String::new());
        let death = self.deaths.iter().find(|it| it.rank == own);
        for round in 0.. {
            let begin = |phase| {
                let fatal = death.filter(|it| (it.round, it.phase) == (round, phase));
                fatal.inspect(|it| die_after(it.delay));
            };
            begin(Phase::Split);
            let half = unless_lost(comm.split(own % 2, 0));
            begin(Phase::Work);
            let members = half.as_ref().and_then(|half| {
                let peers = unless_lost(work(half, own, round))?;
                let members = unless_lost(work(&comm, own, round))?;
                assert!(members.iter().filter(|&it| it % 2 == own % 2).eq(&peers));
                Some(members)
            });
            begin(Phase::Revoke);
            // A revoke with no cause meets the others at any point of their work.
            if members.is_none() || round % 2 == 1 && comm.rank() == round % comm.ranks() {
                half.iter().chain([&comm]).for_each(Comm::revoke);
            }
            begin(Phase::Agree);
            let flags = if members.is_some() { u32::MAX } else { !HAS_WORKED };
            let agreed = comm.agree(flags & !(1 << own)).unwrap();
            assert!(survivors.iter().all(|rank| agreed >> rank & 1 == 0), "{agreed:b}");
            assert!(comm.failed().len() + survivors.len() <= comm.ranks());
            story += &format!("[{} ranks, split {}, {agreed:x}", comm.ranks(), half.is_some());
            if agreed & HAS_WORKED != 0 {
                let members = members.unwrap();
                assert!(survivors.iter().all(|it| members.contains(it)), "{members:?}");
                story += &format!(", {members:?}");
                if members == survivors {
                    break;
                }
            }
            story += "] ";
            begin(Phase::Shrink);
            comm = comm.shrink().unwrap();
        }
        comm.finalize().unwrap();
        story
    }
}

/// Nothing, for an error that a death explains. Any other is a fault.
#[track_caller]
fn unless_lost<T>(result: Result<T>) -> Option<T> {
    use ErrorKind::{PeerLeft, Revoked, Unreachable};
    let is_loss = |kind| matches!(kind, PeerLeft | Revoked | Unreachable);
    result.inspect_err(|error| assert!(is_loss(error.kind()), "{error}")).ok()
}

/// Finds the first numbers of the ranks of `comm`, of which this one's is `own`, and checks a sum.
pub fn work(comm: &Comm, own: usize, round: usize) -> Result<Vec<usize>> {
    let mut members = vec![0; comm.ranks()];
    comm.allgather((&[own], &mut members))?;
    assert!(members[comm.rank()] == own && members.is_sorted_by(|a, b| a < b), "{members:?}");
    let times = |factor: usize| (1..=[1, 20_000, 300][round % 3]).map(move |it| it * factor);
    let mut values = Vec::from_iter(times(1 << own));
    comm.allreduce(&mut values, Sum)?;
    assert!(values.into_iter().eq(times(members.iter().map(|it| 1 << it).sum())));
    Ok(members)
}

/// `nodes` is how many the ranks take turns on.
fn survivors_agree(transport: &str, nodes: usize, seeds: u64) {
    if is_rank() {
        let plan = Plan::from_env();
        return println!("said: {}", plan.go_through(plan.join()));
    }
    let test = ThisTest::new();
    for_each_seed(transport, seeds, |seed| {
        let (plan, mut command) = (Plan::new(seed), test.command());
        command.env("SEED", seed.to_string()).env("RONDEL_TRANSPORT", transport);
        let mut start = |rank: usize| {
            command.env("RONDEL_NODE", (rank % nodes).to_string());
            crate::start_rank(&mut command, &format!("{transport}-{seed}"), rank, plan.ranks)
        };
        let mut survivors = Vec::new();
        for (rank, mut process) in Vec::from_iter((0..plan.ranks).map(|it| (it, start(it)))) {
            if plan.survivors().contains(&rank) {
                survivors.push(process);
            } else {
                assert_eq!(process.status(), None, "{plan:?}\n{:?}", process.finish());
            }
        }
        let stories = pass(survivors);
        assert!(stories.iter().all(|it| *it == stories[0]), "{plan:?}\n{stories:#?}");
    });
}

#[test]
fn survivors_agree_on_shared_memory() {
    survivors_agree("shm", 1, 20);
}

#[test]
fn survivors_agree_on_tcp() {
    survivors_agree("tcp", 1, 20);
}

#[test]
fn survivors_agree_across_nodes() {
    survivors_agree("shm,tcp", 2, 20);
}

#[test]
#[ignore = "needs libfabric"]
fn survivors_agree_on_libfabric() {
    survivors_agree("libfabric", 1, 10);
}

/// The example kills its last rank halfway, and most seeds kill another at any moment.
#[test]
fn the_example_reaches_its_answer_whenever_ranks_are_killed() {
    if is_rank() {
        let mut random = fastrand::Rng::with_seed(Plan::from_env().seed);
        let (comm, victim, scale) = (rondel::init().unwrap(), random.usize(..4), random.u32(8..16));
        unless_lost(comm.barrier());
        if comm.rank() == victim {
            die_after(Duration::from_micros(random.u64(..1 << scale)));
        }
        return survivor::run(comm, true).unwrap();
    }
    let test = ThisTest::new();
    for_each_seed("the example", 12, |seed| {
        let mut command = piped(RONDEL, &["run", "-n", "4", "--keep-going"]);
        command.env("RONDEL_TRANSPORT", ["shm", "tcp"][seed as usize % 2]);
        let job = finish(command.args(&test.0).env("SEED", seed.to_string()));
        assert!(job.status == Some(0) && job.stdout.matches(" 1 passed").count() >= 2, "{job:?}");
        assert!(job.stderr.contains("rank 3 was killed by signal 9"), "{job:?}");
    });
}
