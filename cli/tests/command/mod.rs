//! Runs the commands that start no ranks, with a deadline, in the folder that [`save`] writes to.

use std::fs;
use std::path::Path;
use std::process::Command;

pub fn rondel(args: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args(["120", env!("CARGO_BIN_EXE_rondel")]);
    command.args(args.split_whitespace()).current_dir(env!("CARGO_TARGET_TMPDIR"));
    command
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output_of(args: &str) -> String {
    let output = rondel(args).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "", "rondel {args}");
    assert!(output.status.success(), "rondel {args}: {}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn assert_fails(args: &str, status: i32, phrases: &[&str]) {
    let output = rondel(args).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "rondel {args}: {message}");
    assert!(output.stdout.is_empty(), "rondel {args}");
    for phrase in phrases {
        assert!(message.contains(phrase), "rondel {args} does not say {phrase:?}: {message}");
    }
}

pub fn save(name: &str, contents: impl AsRef<[u8]>) {
    fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name), contents).unwrap();
}
