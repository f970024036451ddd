//! Reads the schedules of one call from files, among which its ranks may be spread.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use rondel_schedule::dump::{ScheduleFile, read_ron};
use rondel_schedule::file::read_text;

/// What messages call the files.
pub fn name(paths: &[PathBuf]) -> String {
    match paths {
        [] => String::new(),
        [only] => only.display().to_string(),
        [first, others @ ..] => format!("{} and {} more", first.display(), others.len()),
    }
}

/// All their schedules, by rising rank.
pub fn read(paths: &[PathBuf]) -> anyhow::Result<ScheduleFile> {
    let (first, others) = paths.split_first().context("no schedule file is given")?;
    let mut all = read_one(first)?;
    for (index, path) in others.iter().enumerate() {
        all.absorb(read_one(path)?).map_err(|cause| {
            anyhow!("{}: {cause} in {}", path.display(), name(&paths[..=index]))
        })?;
    }
    Ok(all)
}

fn read_one(path: &Path) -> anyhow::Result<ScheduleFile> {
    let read = || anyhow::Ok(read_ron(&read_text(File::open(path)?)?)?);
    read().with_context(|| path.display().to_string())
}

/// Registers the algorithms of `RONDEL_SCHEDULES`, for a command that follows no other setting.
pub fn load_folder() -> anyhow::Result<()> {
    let folder = std::env::var_os("RONDEL_SCHEDULES").unwrap_or_default();
    Ok(rondel::Settings::default().schedules(folder).map(drop)?)
}
