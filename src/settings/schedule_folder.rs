//! Reads the folder of `RONDEL_SCHEDULES`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rondel_algorithms::register_files;
use rondel_schedule::dump::read_ron;
use rondel_schedule::file::read_text;

const MAX_FILES: usize = 4096;

/// A folder whose algorithms have been registered.
#[derive(Clone, Debug, Default)]
pub(super) struct ScheduleFolder {
    pub(super) path: PathBuf,
    /// Each algorithm with its digest, for ranks to compare.
    pub(super) content: String,
}

impl ScheduleFolder {
    /// An empty path holds nothing.
    pub(super) fn load(folder: &Path) -> Result<Self, String> {
        if folder.as_os_str().is_empty() {
            return Ok(Self::default());
        }
        let paths = ron_files(folder).map_err(|it| format!("cannot read the folder: {it}"))?;
        if paths.len() > MAX_FILES {
            return Err(format!("the folder has more than the limit of {MAX_FILES} files"));
        }
        let read = |path: &PathBuf| {
            let name = path.display().to_string();
            let text =
                File::open(path).and_then(read_text).map_err(|it| format!("{name}: {it}"))?;
            let file = read_ron(&text).map_err(|it| format!("{name}: {it}"))?;
            Ok((name, path.file_stem().unwrap_or_default().to_string_lossy().into_owned(), file))
        };
        let files = paths.iter().map(read).collect::<Result<Vec<_>, String>>()?;
        let content = register_files(files)?.into_iter().map(|choice| {
            let digest = choice.digest().unwrap_or_default();
            format!("{}={choice} ({digest:016x})", choice.collective())
        });
        Ok(Self { path: folder.to_owned(), content: content.collect::<Vec<_>>().join(", ") })
    }
}

/// In order, without the hidden ones that editors and archivers leave.
fn ron_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        let is_ron = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("ron"));
        if is_ron && !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}
