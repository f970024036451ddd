//! `rondel exec`: becomes an MPI program, with the library preloaded.

mod library;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Context;

/// Run one rank of an MPI program with its collectives on rondel: mpiexec -n 4 rondel exec ./program
#[derive(clap::Args)]
pub struct Args {
    /// Print the path of librondel_mpi.so, for LD_PRELOAD, and run nothing
    #[arg(long, exclusive = true)]
    print_library: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let Some((program, arguments)) = args.command.split_first() else {
        io::stdout().write_all(&[library::unpack()?.as_os_str().as_bytes(), b"\n"].concat())?;
        return Ok(ExitCode::SUCCESS);
    };
    let mut preloaded = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    // It goes last, beneath any profiling tool. A second copy would take the first for its host.
    if !has_library(&preloaded) {
        preloaded.push(if preloaded.is_empty() { "" } else { ":" });
        preloaded.push(library::unpack()?);
    }
    let cause = Command::new(program).args(arguments).env("LD_PRELOAD", preloaded).exec();
    Err(cause).with_context(|| format!("cannot run {}", program.display()))
}

fn has_library(preloaded: &OsStr) -> bool {
    let mut paths = preloaded.as_bytes().split(library::is_separator).map(OsStr::from_bytes);
    paths.any(|path| Path::new(path).ends_with(library::NAME))
}
