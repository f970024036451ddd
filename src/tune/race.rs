//! Running the races: coarse before fine, within the budget, and in step on all ranks.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Instant;

use rondel_algorithms::Choice;
use rondel_inspect::tuning::{Contest, coarse_to_fine, order};

use super::contest::{Organizer, Part, forcing};
use super::trial::{self, Pages, Rival, RivalError, Trial};
use super::{Tuner, Tuning};
use crate::{Comm, Error, ErrorKind, Max, Result};

/// How often each case is raced. The visits are far apart, so that one bad spell spoils only one.
const PASSES: usize = 6;
/// The rounds of a visit that make plans, warm caches and find the length of a batch.
const WARM_ROUNDS: usize = 2;
/// The rounds of a visit that count.
const ROUNDS: usize = 4;
/// The least and the most. Many short batches suffer less from interruptions than a few long ones.
const BATCH_SECONDS: [f64; 2] = [50e-6, 1e-3];
/// A slow candidate makes as many calls as the fastest, until its batch is this many times as long.
const LONGEST_BATCH: f64 = 3.0;

/// Who runs a candidate on this rank.
enum Runner {
    Rondel(Comm),
    Rival(usize),
}

/// Where a contest is held.
struct Track {
    part: usize,
    /// Empty on a rank that sits it out.
    runners: Vec<Runner>,
}

struct Races<'a, 'r> {
    referee: Comm,
    parts: Vec<Part>,
    tracks: Vec<Track>,
    rivals: &'a mut [&'r mut dyn Rival],
    on_progress: &'a mut dyn FnMut(&Tuning) -> ControlFlow<()>,
    tuning: Tuning,
    buffers: [Pages; 2],
    began: Instant,
    budget_seconds: f64,
    batch_seconds: f64,
}

/// The doubles in a block of a case, and in its input and output.
fn counts(contest: &Contest, case: usize) -> (usize, [usize; 2]) {
    let Contest { collective, ranks, .. } = *contest;
    let count =
        contest.cases[case].bytes / size_of::<f64>() / trial::blocks_in_size(collective, ranks);
    (count, trial::blocks(collective, ranks).map(|blocks| blocks * count))
}

/// Makes each of `values` the largest that any rank has, and fails on all ranks if any has failed.
fn agree<T>(referee: &Comm, own: Result<T>, values: &mut Vec<f64>) -> Result<T> {
    values.push(if own.is_ok() { -1.0 } else { referee.rank() as f64 });
    referee.allreduce(&mut *values, Max)?;
    match values.pop().filter(|&rank| rank >= 0.0) {
        Some(rank) if own.is_ok() => {
            let message = format!("rank {}: tuning failed on rank {rank}", referee.rank());
            Err(Error::new(ErrorKind::PeerFailed, message))
        }
        _ => own,
    }
}

fn failure_of(rival: &dyn Rival, cause: RivalError) -> Error {
    Error::of_algorithm(format_args!("cannot time {}: {cause}", rival.name()))
}

pub(super) fn run(
    tuner: &Tuner,
    comm: &Comm,
    rivals: &mut [&mut dyn Rival],
    on_progress: &mut dyn FnMut(&Tuning) -> ControlFlow<()>,
) -> Result<Tuning> {
    let (began, in_force) = (Instant::now(), comm.context().selector());
    let mut defaults = in_force.unforced();
    defaults.tuning = Default::default();
    let referee = comm.with_selector(comm.channel.next_id(), defaults);
    let names: Vec<_> = rivals.iter().map(|rival| rival.name().to_owned()).collect();
    let entrants = tuner.collectives.iter().flat_map(|&it| Choice::listed(it)).count();
    let terms = (&tuner.collectives, &tuner.bytes, tuner.budget, &names, entrants);
    referee.agree_on("tune", "the tuner, rivals or algorithms", terms)?;
    tuner.validate()?;

    let parts = Part::all_of(&referee);
    for part in &parts {
        for rival in rivals.iter_mut() {
            let added = rival.add_group(&part.members).map_err(|cause| failure_of(*rival, cause));
            agree(&referee, added, &mut Vec::new())?;
        }
    }
    let organizer = Organizer { tuner, referee: &referee, in_force, rivals: &names };
    let (mut contests, mut tracks) = (Vec::new(), Vec::new());
    for &collective in &tuner.collectives {
        for (index, part) in parts.iter().enumerate() {
            let Some(contest) = organizer.contest(collective, part)? else { continue };
            tracks.push(Track { part: index, runners: runners(&contest, part, &names)? });
            contests.push(contest);
        }
    }

    let most = contests.iter().flat_map(|it| counts(it, it.cases.len() - 1).1).fold(0, usize::max);
    let buffers = Pages::new(most).zip(Pages::new(most)).ok_or_else(|| {
        let message = format!("cannot tune: no memory for two buffers of {most} doubles");
        Error::new(ErrorKind::OutOfMemory, message)
    });
    let buffers = agree(&referee, buffers, &mut Vec::new())?.into();
    let entries: usize = contests.iter().map(|it| it.cases.len() * it.candidates.len()).sum();
    let budget_seconds = tuner.budget.as_secs_f64();
    // Half, since batches run over, and there are barriers between them.
    let batch_seconds = budget_seconds / 2.0 / (entries * PASSES * (WARM_ROUNDS + ROUNDS)) as f64;
    let batch_seconds = batch_seconds.clamp(BATCH_SECONDS[0], BATCH_SECONDS[1]);
    let tuning = Tuning { contests, progress: 0.0 };
    Races {
        referee,
        parts,
        tracks,
        rivals,
        on_progress,
        tuning,
        buffers,
        began,
        budget_seconds,
        batch_seconds,
    }
    .run()
}

fn runners(contest: &Contest, part: &Part, rivals: &[String]) -> Result<Vec<Runner>> {
    let Some(comm) = &part.comm else { return Ok(Vec::new()) };
    let runner = |choice: Choice| {
        let rival = rivals.iter().position(|rival| rival == choice.algorithm().name);
        match rival.filter(|_| choice.is_opaque()) {
            Some(rival) => Ok(Runner::Rival(rival)),
            None => comm.dup_with_algorithms(&forcing(choice)).map(Runner::Rondel),
        }
    };
    contest.candidates.iter().map(|alike| runner(alike[0])).collect()
}

impl Races<'_, '_> {
    fn run(mut self) -> Result<Tuning> {
        let visits = coarse_to_fine(&self.tuning.contests).repeat(PASSES);
        for (done, &(contest, case)) in visits.iter().enumerate() {
            self.tuning.progress = self.tuning.progress.max(done as f64 / visits.len() as f64);
            if self.visit(contest, case)?.is_break() {
                return Ok(self.tuning);
            }
        }
        Ok(Tuning { progress: 1.0, ..self.tuning })
    }

    /// A visit that is cut short counts for nothing, as its rounds would not be balanced.
    fn visit(&mut self, contest: usize, case: usize) -> Result<ControlFlow<()>> {
        let mut calls = vec![1; self.tuning.contests[contest].candidates.len()];
        let earlier = &self.tuning.contests[contest].cases[case].rounds;
        // An interruption only ever adds time, so batches are sized by the least that was seen.
        let least = |it: usize| earlier.iter().map(|round| round[it]).fold(f64::INFINITY, f64::min);
        let (mut least, earlier) = ((0..calls.len()).map(least).collect::<Vec<_>>(), earlier.len());
        let mut rounds = Vec::new();
        for round in 0..WARM_ROUNDS + ROUNDS {
            let mut times = vec![0.0; calls.len()];
            let outcome = self.time_round(contest, case, earlier + round, &calls, &mut times);
            let wants_out = (self.on_progress)(&self.tuning).is_break();
            let spent = self.began.elapsed().as_secs_f64() / self.budget_seconds;
            times.extend([f64::from(wants_out), spent]);
            agree(&self.referee, outcome, &mut times)?;
            let news = times.split_off(calls.len());
            let (is_stopped, spent) = (news[0] > 0.0, news[1]);
            self.tuning.progress = self.tuning.progress.max(spent.min(1.0));
            if is_stopped || spent >= 1.0 {
                return Ok(Break(()));
            }
            if round < WARM_ROUNDS {
                least.iter_mut().zip(times).for_each(|(least, time)| *least = least.min(time));
                calls = self.calls_per_batch(&least);
            } else {
                rounds.push(times);
            }
        }
        self.tuning.contests[contest].cases[case].rounds.extend(rounds);
        Ok(Continue(()))
    }

    /// Equal where that is affordable, since a longer batch hides more of a pipeline's start.
    fn calls_per_batch(&self, times: &[f64]) -> Vec<usize> {
        let fastest = times.iter().copied().fold(f64::INFINITY, f64::min);
        let calls = |time: &f64| (self.batch_seconds / fastest.max(time / LONGEST_BATCH)).ceil();
        times.iter().map(|time| calls(time) as usize).collect()
    }

    /// Fills in this rank's seconds per call. It carries on after a failure, as the others do.
    fn time_round(
        &mut self,
        contest: usize,
        case: usize,
        round: usize,
        calls: &[usize],
        times: &mut [f64],
    ) -> Result<()> {
        let (Track { part, runners }, contest) =
            (&self.tracks[contest], &self.tuning.contests[contest]);
        let Some(comm) = &self.parts[*part].comm else { return Ok(()) };
        let ((count, lengths), [input, output]) = (counts(contest, case), &mut self.buffers);
        let (input, output) = (input.first(lengths[0]), output.first(lengths[1]));
        let collective = contest.collective;
        let mut trial = Trial { group: *part, collective, calls: 0, count, input, output };
        let mut outcome = Ok(());
        for candidate in order(round, runners.len()) {
            trial.calls = calls[candidate];
            outcome = outcome.and(comm.barrier());
            let start = Instant::now();
            outcome = outcome.and(match &runners[candidate] {
                Runner::Rondel(forced) => trial.run(forced),
                Runner::Rival(rival) => {
                    let rival = &mut *self.rivals[*rival];
                    rival.run(&mut trial).map_err(|cause| failure_of(rival, cause))
                }
            });
            // Never zero, however coarse the clock.
            times[candidate] = (start.elapsed().as_secs_f64() / trial.calls as f64).max(1e-9);
        }
        outcome
    }
}
