//! Finding the PMIx library that suits the launcher.

use std::io;
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY, RTLD_LOCAL};

use super::abi::Functions;
use crate::variables::Variables;

const NAME: &str = "libpmix.so.2";
/// Open MPI 4 builds its own copy of PMIx into this plugin, unless it uses the system's.
const OPEN_MPI_4_PLUGIN: &str = "openmpi/mca_pmix_pmix3x.so";
/// Some builds of that plugin put this before every name.
const OPEN_MPI_4_PREFIX: &str = "OPAL_MCA_PMIX3X_";

/// The files to try: the launcher's own first, and last whichever the loader finds.
pub fn candidates(variables: Variables<'_>) -> Vec<PathBuf> {
    let folders =
        |name| Vec::from_iter(std::env::split_paths(&variables.get(name).unwrap_or_default()));
    let mut files = Vec::from_iter(folders("OMPI_LIBDIR_LOC").iter().map(|it| it.join(NAME)));
    if variables.has("OMPI_MCA_orte_launch") {
        let mut prefixes = folders("PATH");
        prefixes.retain(|bin| bin.join("orterun").exists());
        let beside = prefixes.iter().flat_map(|bin| [bin.join("../lib"), bin.join("../lib64")]);
        for folder in folders("LD_LIBRARY_PATH").into_iter().chain(beside) {
            files.extend([OPEN_MPI_4_PLUGIN, NAME].map(|file| folder.join(file)));
        }
    }
    files.retain(|file| file.is_absolute() && file.exists());
    files.push(NAME.into());
    files
}

/// Loads the first of `files` that will, for good: PMIx leaves handlers behind.
pub fn load(files: &[PathBuf]) -> io::Result<Functions> {
    let mut causes = Vec::new();
    for file in files {
        match open(file) {
            Ok(functions) => return Ok(functions),
            Err(cause) => {
                let source = std::error::Error::source(&cause);
                causes.push(source.map_or_else(|| cause.to_string(), ToString::to_string));
            }
        }
    }
    let causes = causes.join("; ");
    Err(io::Error::other(format!(
        "cannot load {NAME}, so add its folder to LD_LIBRARY_PATH: {causes}"
    )))
}

fn open(file: &Path) -> Result<Functions, libloading::Error> {
    // The plugin loads others, which need its symbols but do not link to it.
    let scope = if file.ends_with(OPEN_MPI_4_PLUGIN) { RTLD_GLOBAL } else { RTLD_LOCAL };
    // SAFETY: the file is a PMIx library, whose initialisers ask nothing of the caller.
    let library = unsafe { Library::open(Some(file), RTLD_LAZY | scope) }?;
    // SAFETY: each field has the type that `pmix.h` declares, and the library is never unloaded.
    let functions = unsafe {
        Functions {
            init: function(&library, "Init")?,
            finalize: function(&library, "Finalize")?,
            put: function(&library, "Put")?,
            commit: function(&library, "Commit")?,
            fence_nb: function(&library, "Fence_nb")?,
            get: function(&library, "Get")?,
            error_string: function(&library, "Error_string")?,
        }
    };
    std::mem::forget(library);
    Ok(functions)
}

/// # Safety
/// `F` is the function's type, and is not called once the library is unloaded.
unsafe fn function<F: Copy>(library: &Library, name: &str) -> Result<F, libloading::Error> {
    // SAFETY: the caller's promise.
    let find = |prefix| unsafe { library.get::<F>(format!("{prefix}PMIx_{name}").as_bytes()) };
    find(OPEN_MPI_4_PREFIX).or_else(|_| find("")).map(|symbol| *symbol)
}
