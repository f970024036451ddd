//! `rondel exec`, with shells for programs. `mpi/tests` runs MPI programs through it.

#[allow(dead_code, reason = "these tests need only some of it")]
mod command;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use command::{assert_fails, rondel};
use tempfile::TempDir;

/// A machine with a cache and a temporary folder of its own.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn exec(&self, args: &[&str]) -> Command {
        let mut command = rondel("exec");
        command.args(args).env_remove("LD_PRELOAD").env("TMPDIR", self.0.path());
        command.env("XDG_CACHE_HOME", self.path("cache"));
        command
    }

    fn library(&self) -> String {
        line_of(&mut self.exec(&["--print-library"]))
    }
}

#[track_caller]
fn line_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

#[test]
fn the_program_has_the_library_and_keeps_its_arguments_and_status() {
    let machine = Machine::new();
    let script = r#"grep -q librondel_mpi.so /proc/$$/maps && printf '%s|' "$@"; exit 7"#;
    let args = ["sh", "-c", script, "sh", "--help", "--", "a b", "--print-library"];
    let output = machine.exec(&args).output().unwrap();
    assert_eq!(output.stdout, b"--help|--|a b|--print-library|", "{output:?}");
    assert_eq!(output.status.code(), Some(7));
    assert_eq!(
        line_of(&mut machine.exec(&["echo", "--print-library", "-h"])),
        "--print-library -h"
    );
}

#[test]
fn it_goes_after_what_is_preloaded_and_only_once() {
    let machine = Machine::new();
    let twice = [env!("CARGO_BIN_EXE_rondel"), "exec", "printenv", "LD_PRELOAD"];
    let preloaded = line_of(machine.exec(&twice).env("LD_PRELOAD", "libm.so.6"));
    assert_eq!(preloaded, format!("libm.so.6:{}", machine.library()));
}

#[test]
fn ranks_that_start_at_once_leave_one_whole_file() {
    let machine = Machine::new();
    let start = |_| {
        let mut rank = machine.exec(&["grep", "-q", "librondel_mpi.so", "/proc/self/maps"]);
        rank.stderr(Stdio::piped()).spawn().unwrap()
    };
    for rank in Vec::from_iter((0..16).map(start)) {
        let output = rank.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
    assert_eq!(fs::read_dir(Path::new(&machine.library()).parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn a_damaged_copy_is_replaced() {
    let machine = Machine::new();
    let whole = fs::read(machine.library()).unwrap();
    fs::write(machine.library(), &whole[..100]).unwrap();
    assert!(fs::read(machine.library()).unwrap() == whole);
}

#[test]
fn a_folder_that_is_unfit_is_passed_over_and_named() {
    let machine = Machine::new();
    fs::write(machine.path("file"), "").unwrap();
    let with_cache = |name| {
        let mut command = machine.exec(&["--print-library"]);
        command.env("XDG_CACHE_HOME", machine.path(name));
        command
    };
    let temporary = machine.path(&format!("rondel-{}", rustix::process::geteuid().as_raw()));
    for cache in ["file", "my cache"] {
        assert!(Path::new(&line_of(&mut with_cache(cache))).starts_with(&temporary));
    }
    fs::set_permissions(temporary, Permissions::from_mode(0o777)).unwrap();
    let output = with_cache("my cache").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2));
    assert!(message.contains("a space or a colon") && message.contains("other users"), "{message}");
}

#[test]
fn a_missing_program_is_named() {
    assert_fails("exec", 2, &["PROGRAM"]);
    let output = Machine::new().exec(&["./nowhere"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot run ./nowhere: No such file"));
}
