//! Reads the schedules of one call, or the outlines of one composition, from files, among which its ranks may be spread.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use rondel_schedule::dump::{ScheduleFile, read_ron};
use rondel_schedule::file::read_text;
use rondel_schedule::outline::OutlineFile;

/// What messages call the files.
pub fn name(paths: &[PathBuf]) -> String {
    match paths {
        [] => String::new(),
        [only] => only.display().to_string(),
        [first, others @ ..] => format!("{} and {} more", first.display(), others.len()),
    }
}

/// What some files hold, by rising rank.
pub enum Contents {
    Schedules(ScheduleFile),
    Composition(OutlineFile),
}

pub fn read(paths: &[PathBuf]) -> anyhow::Result<Contents> {
    let (first, others) = paths.split_first().context("no schedule file is given")?;
    let mut all = read_one(first)?;
    for (index, path) in others.iter().enumerate() {
        let absorbed = match (&mut all, read_one(path)?) {
            (Contents::Schedules(all), Contents::Schedules(one)) => {
                all.absorb(one).map_err(|it| it.to_string())
            }
            (Contents::Composition(all), Contents::Composition(one)) => all.absorb(one),
            _ => Err("it is of another kind than the file".to_owned()),
        };
        absorbed.map_err(|cause| {
            anyhow!("{}: {cause} in {}", path.display(), name(&paths[..=index]))
        })?;
    }
    Ok(all)
}

fn read_one(path: &Path) -> anyhow::Result<Contents> {
    let name = path.display().to_string();
    let text = File::open(path).and_then(read_text).with_context(|| name.clone())?;
    match read_ron(&text) {
        Ok(file) => Ok(Contents::Schedules(file)),
        Err(_) if text.to_lowercase().contains("outlines") => {
            Ok(Contents::Composition(OutlineFile::read(&name, &text)?))
        }
        Err(error) => Err(anyhow::Error::from(error).context(name)),
    }
}

/// Registers the algorithms of `RONDEL_SCHEDULES`, for a command that follows no other setting.
pub fn load_folder() -> anyhow::Result<()> {
    let folder = std::env::var_os("RONDEL_SCHEDULES").unwrap_or_default();
    Ok(rondel::Settings::default().schedules(folder).map(drop)?)
}
