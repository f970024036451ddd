//! Saving results. A file is replaced whole or not at all.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::Tuning;
use crate::{Error, ErrorKind, Result};

/// A rules file and the plot beside it, which one rank writes.
#[derive(Clone, Debug)]
pub struct TuningFiles {
    rules: PathBuf,
    plot: PathBuf,
}

impl TuningFiles {
    /// Checks that both can be written, and changes neither. Call it before the time is spent.
    pub fn new(rules: impl Into<PathBuf>) -> Result<Self> {
        let rules = rules.into();
        let plot = rules.with_extension("svg");
        if plot == rules && rules.file_name().is_some() {
            return Err(unwritable(&rules, io::Error::other("the plot takes that name; use .ron")));
        }
        for path in [&rules, &plot] {
            Draft::beside(path).map_err(|cause| unwritable(path, cause))?;
        }
        Ok(Self { rules, plot })
    }

    /// The path of the rules.
    pub fn rules(&self) -> &Path {
        &self.rules
    }

    /// The same path, ending in `.svg`.
    pub fn plot(&self) -> &Path {
        &self.plot
    }

    /// Writes both files.
    pub fn save(&self, tuning: &Tuning) -> Result<()> {
        [(&self.rules, tuning.rules()), (&self.plot, tuning.plot())].iter().try_for_each(
            |(path, text)| {
                let saved = Draft::beside(path).and_then(|draft| draft.publish(text));
                saved.map_err(|cause| unwritable(path, cause))
            },
        )
    }
}

fn unwritable(path: &Path, cause: io::Error) -> Error {
    Error::new(ErrorKind::Argument, format_args!("cannot write {}: {cause}", path.display()))
}

/// A file that is to take the place of another. Dropping it removes it.
struct Draft {
    file: File,
    path: PathBuf,
    target: PathBuf,
}

impl Draft {
    fn beside(target: &Path) -> io::Result<Self> {
        // A link stays, and what it points to is replaced.
        let target = fs::canonicalize(target).unwrap_or_else(|_| target.to_owned());
        let existing = fs::metadata(&target).ok();
        let is_folder = target.file_name().is_none() || target.to_string_lossy().ends_with('/');
        if is_folder || existing.as_ref().is_some_and(|it| !it.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        if existing.is_some() {
            File::options().write(true).open(&target)?;
        }
        let mut path = target.clone().into_os_string();
        // A process id would not do: those of containers repeat, and a killed process leaves its draft.
        path.push(format!(".{:08x}.part", RandomState::new().hash_one(()) as u32));
        let draft = Self { file: File::create_new(&path)?, path: path.into(), target };
        if let Some(existing) = existing {
            draft.file.set_permissions(existing.permissions())?;
        }
        Ok(draft)
    }

    fn publish(mut self, text: &str) -> io::Result<()> {
        self.file.write_all(text.as_bytes())?;
        self.file.sync_data()?;
        fs::rename(&self.path, &self.target)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // It is gone already if it was published.
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_with_one_process_id_have_drafts_of_their_own() {
        let target = std::env::temp_dir().join(format!("rondel-{:x}.ron", fastrand::u64(..)));
        let drafts = [(); 2].map(|()| Draft::beside(&target).unwrap());
        for (draft, text) in drafts.into_iter().zip(["first", "second"]) {
            draft.publish(text).unwrap();
            assert_eq!(fs::read_to_string(&target).unwrap(), text);
        }
        fs::remove_file(target).unwrap();
    }
}
