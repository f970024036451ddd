//! The copy of `librondel_mpi.so` that this command carries, as a file that the loader can read.

use std::fs::{self, DirBuilder};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, bail, ensure};
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;
use tempfile::NamedTempFile;

pub const NAME: &str = "librondel_mpi.so";

static LIBRARY: Option<(u64, &[u8])> = rondel_embed::mpi_library!();

/// Whether the loader takes this byte of `LD_PRELOAD` for the end of a path.
pub fn is_separator(byte: &u8) -> bool {
    b" :".contains(byte)
}

/// The library's path in the user's cache, or in the temporary folder where a node has no home to write to.
pub fn unpack() -> anyhow::Result<PathBuf> {
    let (hash, bytes) = LIBRARY.context("this build has no library to preload")?;
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let temporary = std::env::temp_dir().join(format!("rondel-{}", geteuid().as_raw()));
    let mut causes = String::new();
    for folder in cache.map(|it| it.join("rondel")).into_iter().chain([temporary]) {
        match unpack_in(&folder, hash, bytes) {
            Ok(path) => return Ok(path),
            Err(cause) => causes += &format!("\n  {}: {cause:#}", folder.display()),
        }
    }
    bail!("cannot unpack {NAME}; set XDG_CACHE_HOME to a folder that can hold it{causes}")
}

fn unpack_in(folder: &Path, hash: u64, bytes: &[u8]) -> anyhow::Result<PathBuf> {
    let build = absolute(folder)?.join(format!("{hash:016x}"));
    let is_split = build.as_os_str().as_bytes().iter().any(is_separator);
    ensure!(!is_split, "LD_PRELOAD cannot hold a path with a space or a colon");
    let create = |folder| DirBuilder::new().recursive(true).mode(0o700).create(folder);
    create(folder)?;
    // Whoever can write there can run code in the user's programs.
    let (link, found, user) = (fs::symlink_metadata(folder)?, fs::metadata(folder)?, geteuid());
    let is_private = [link.uid(), found.uid()] == [user.as_raw(); 2] && found.mode() & 0o022 == 0;
    ensure!(is_private, "other users can write to it");
    let is_noexec = statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
    ensure!(!is_noexec, "its file system is mounted noexec");

    let path = build.join(NAME);
    let present = fs::read(&path).ok();
    if present.as_deref() != Some(bytes) {
        create(&build)?;
        let mut file = NamedTempFile::new_in(&build)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        // Ranks race here. On NFS, replacing a good file would crash those that have loaded it.
        match if present.is_some() { file.persist(&path) } else { file.persist_noclobber(&path) } {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => {
                bail!(failure.error)
            }
            _ => {}
        }
    }
    Ok(path)
}
