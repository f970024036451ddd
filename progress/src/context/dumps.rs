//! Writes the schedules that a communicator builds to the folder of `RONDEL_DUMP`.

use std::path::Path;
use std::{fs, slice};

use rondel_algorithms::Choice;
use rondel_schedule::{Schedule, Shape, Stage, dump};

/// What dumps and traces call the communicator with this identity.
pub fn communicator_name(id: u64) -> String {
    if id == 0 { "world".to_owned() } else { format!("comm-{id:016x}") }
}

/// Writes one of the communicator `id`, which is the same on all of its ranks and in every run of a
/// program. A file that cannot be written is logged, and does not fail the call.
#[cold]
pub fn write(folder: &Path, id: u64, choice: Choice, schedule: &Schedule) {
    let Shape { collective, rank, root, stage, .. } = schedule.shape;
    let algorithm = choice.to_string();
    let operands = choice.algorithm().requirements.operands(Some(&schedule.shape));
    let text = dump::ron_for(&algorithm, operands, slice::from_ref(schedule));
    let text = text.expect("one schedule is of one call");

    let algorithm = algorithm.replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
    let root = if collective.has_root() { format!(".root-{root}") } else { String::new() };
    let stage = if stage == Stage::Sizes { ".sizes" } else { "" };
    let communicator = communicator_name(id);
    let name = format!("{communicator}.{collective}.{algorithm}{root}{stage}.rank-{rank}.ron");
    let path = folder.join(name);
    if let Err(cause) = fs::write(&path, text) {
        tracing::warn!("RONDEL_DUMP: cannot write {}: {cause}", path.display());
    }
}
