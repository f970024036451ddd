//! Starts the real launcher. Every wait has a deadline, and a launcher never outlives its test.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

pub const RONDEL: &str = env!("CARGO_BIN_EXE_rondel");
/// Keeps a script alive, and lets its traps run at once, for as long as its launcher lives.
pub const IDLE: &str = "while :; do sleep 0.1 & wait; done";
/// Well short of the `sleep 60` of ranks that must be ended from outside.
const DEADLINE: Duration = Duration::from_secs(30);

/// `program` with no input, and its output piped.
pub fn piped(program: &str, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// `rondel run` with `script` as each rank.
pub fn job(ranks: usize, script: &str) -> Command {
    piped(RONDEL, &["run", "-n", &ranks.to_string(), "sh", "-c", script])
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < DEADLINE, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// The state letter that `ps` shows, or `None` if there is no such process.
pub fn state(pid: &str) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

pub fn is_gone(pid: &str) -> bool {
    matches!(state(pid), None | Some('Z'))
}

pub fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// Output that is read only as fast as the test asks for it.
pub struct Stream {
    chunks: Receiver<Vec<u8>>,
    bytes: Vec<u8>,
}

impl Stream {
    pub fn new(reader: Option<impl Read + Send + 'static>) -> Self {
        let (sender, chunks) = mpsc::sync_channel(0);
        thread::spawn(move || -> Option<()> {
            let (mut reader, mut buffer) = (reader?, vec![0; 1 << 16]);
            loop {
                let bytes = reader.read(&mut buffer).ok().filter(|&bytes| bytes > 0)?;
                sender.send(buffer[..bytes].to_vec()).ok()?;
            }
        });
        Self { chunks, bytes: Vec::new() }
    }

    /// Reads until `enough` accepts what has come so far, or the stream ends.
    fn read(&mut self, enough: impl Fn(&[u8]) -> bool) -> &[u8] {
        let deadline = Instant::now() + DEADLINE;
        while !enough(&self.bytes) {
            match self.chunks.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(chunk) => self.bytes.extend(chunk),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => panic!("no more after {:.500}", self.text()),
            }
        }
        &self.bytes
    }

    pub fn read_to_end(&mut self) -> &[u8] {
        self.read(|_| false)
    }

    /// Waits until `text` has come `times` times, and returns all that has come.
    pub fn expect(&mut self, text: &str, times: usize) -> String {
        let enough = |bytes: &[u8]| String::from_utf8_lossy(bytes).matches(text).count() >= times;
        assert!(enough(self.read(enough)), "no {text:?} in {:?}", self.text());
        self.text()
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

pub struct Launcher {
    pub child: Child,
    pub stdout: Stream,
    pub stderr: Stream,
}

#[derive(Debug, PartialEq)]
pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Launcher {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) = (Stream::new(child.stdout.take()), Stream::new(child.stderr.take()));
        Self { child, stdout, stderr }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the exit, and reads no output meanwhile.
    pub fn status(&mut self) -> Option<i32> {
        eventually("the launcher exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    pub fn finish(mut self) -> Finished {
        self.stdout.read_to_end();
        self.stderr.read_to_end();
        Finished { status: self.status(), stdout: self.stdout.text(), stderr: self.stderr.text() }
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn finish(command: &mut Command) -> Finished {
    Launcher::start(command).finish()
}

/// The output of a job that must succeed, and write no errors.
pub fn stdout_of(command: &mut Command) -> String {
    let Finished { status, stdout, stderr } = finish(command);
    assert_eq!((status, &*stderr), (Some(0), ""));
    stdout
}
