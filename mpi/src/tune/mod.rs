//! `RONDEL_MPI_TUNE`: tuning at start-up, with the host's own collectives in the race.

mod rival;

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::time::Duration;

use rondel::raw::TuningFiles;
use rondel::{Comm, Tuner};

use crate::launcher::World;
use crate::warning::warn;
use rival::HostRival;

const FILE: &str = "RONDEL_MPI_TUNE";
const BUDGET: &str = "RONDEL_MPI_TUNE_BUDGET";
const DEFAULT_BUDGET: Duration = Duration::from_secs(10);

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// Whether this rank is asked to tune.
pub fn is_wanted() -> bool {
    variable(FILE).is_some()
}

/// `comm` under the rules that were measured or, after a warning, as it was. Every rank calls this
/// if any is asked to tune.
pub fn tuned(world: &World<'_>, comm: Comm) -> Comm {
    tune(world, &comm).unwrap_or_else(|cause| {
        if world.rank == 0 {
            warn(format_args!("{FILE}: running on untuned: {cause}"));
        }
        comm
    })
}

/// This rank's tuner, and its files if it is the one to write them.
fn prepare(rank: usize) -> Result<(Tuner, Option<TuningFiles>), String> {
    let path = variable(FILE).ok_or("it is set on other ranks, but not on this one")?;
    let budget = variable(BUDGET).map_or(Ok(DEFAULT_BUDGET), |text| {
        let text = text.to_string_lossy();
        humantime::parse_duration(text.trim())
            .map_err(|_| format!("{BUDGET}={text}: expected a duration, such as 30s"))
    })?;
    let files = (rank == 0).then(|| TuningFiles::new(path)).transpose();
    Ok((Tuner::new().budget(budget), files.map_err(|cause| cause.to_string())?))
}

fn tune(world: &World<'_>, comm: &Comm) -> Result<Comm, String> {
    let (tuner, files) = world.all_or_none(prepare(world.rank))?;
    let mut rival = HostRival::new(world);
    let tuning = tuner.run_against(comm, &mut [&mut rival], |_| ControlFlow::Continue(()));
    let tuning = world.all_or_none(tuning.map_err(|cause| cause.to_string()))?;
    match tuning.cases() {
        (_, 0) => return Err("there is nothing to choose between".to_owned()),
        (0, _) => return Err(format!("{BUDGET} ran out before anything was measured")),
        _ => {}
    }
    let tuned =
        world.all_or_none(comm.dup_with_tuning(&tuning).map_err(|cause| cause.to_string()))?;
    if let Some(Err(cause)) = files.map(|files| files.save(&tuning)) {
        warn(format_args!("{FILE}: the rules serve only this run: {cause}"));
    }
    Ok(tuned)
}
