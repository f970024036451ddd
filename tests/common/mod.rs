//! Jobs that cannot hang a test, and checks that every test binary needs.

mod deadline;
mod hosts;

use std::fmt::Debug;

use rondel::{Collective, Comm, Error, ErrorKind, Result, Settings};

pub use deadline::*;
pub use hosts::*;

/// Runs a job in which no rank may panic or return an error.
#[track_caller]
pub fn job_with<R: Send + 'static>(
    settings: Settings,
    ranks: usize,
    rank: impl Fn(Comm) -> Result<R> + Send + Sync + 'static,
) -> Vec<R> {
    let context = format!("{ranks} ranks with\n{settings}");
    let results = in_time(move || settings.spawn(ranks, rank)?.into_iter().collect());
    Result::<Vec<R>>::expect(results, &context)
}

#[track_caller]
pub fn job<R: Send + 'static>(
    ranks: usize,
    rank: impl Fn(Comm) -> Result<R> + Send + Sync + 'static,
) -> Vec<R> {
    job_with(Settings::default(), ranks, rank)
}

/// Settings that force each algorithm of `collective` in turn, and whether it needs an operator
/// that commutes.
pub fn each_algorithm(collective: Collective) -> impl Iterator<Item = (Settings, bool)> {
    let choices = rondel_algorithms::Choice::all();
    choices.filter(move |choice| choice.collective() == collective).map(move |choice| {
        let settings = Settings::default().algorithms(&format!("{collective}={choice}")).unwrap();
        (settings, choice.algorithm().requirements.commutative)
    })
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T, impl Into<Error>>, kind: ErrorKind, text: &str) {
    let error: Error = result.map_err(Into::into).unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(text),
        "{:?}: {error}",
        error.kind()
    );
}

/// Makes a call that goes right only if all ranks still number their calls alike.
#[track_caller]
pub fn assert_usable(comm: &Comm) {
    let mut values = [1, comm.rank() + 1];
    comm.allreduce(&mut values, rondel::Sum).unwrap();
    assert_eq!(values, [comm.ranks(), (1..=comm.ranks()).sum()]);
}

/// The errors of a call, of one more that must still give the right result, and of leaving.
pub fn errors_from_here_on(called: Result<()>, comm: Comm) -> Vec<Error> {
    let mut ranks = [1];
    let next = comm.allreduce(&mut ranks, rondel::Sum);
    assert_eq!(ranks, [comm.ranks()], "{next:?}");
    [called, next, comm.finalize()].into_iter().filter_map(Result::err).collect()
}
