//! Gives standard input to rank 0.
//!
//! Ranks run outside the terminal's foreground process group, where reading the terminal would stop
//! them, so the launcher reads it for them. It must not while it is in the background itself.

use std::io::{self, IsTerminal, PipeWriter, Write};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{read, retry_on_intr};
use rustix::process::getpid;
use rustix::termios::tcgetpgrp;

use super::children::group_of;

/// Nothing tells a running process that it has come to the foreground, so it looks this often.
const FOREGROUND_CHECK: Duration = Duration::from_millis(100);

/// A file or pipe is handed over as it is, and a terminal is relayed.
pub fn for_first_rank() -> io::Result<Stdio> {
    if !io::stdin().is_terminal() {
        return Ok(Stdio::inherit());
    }
    let (reader, writer) = io::pipe()?;
    thread::Builder::new().name("stdin".into()).spawn(move || relay(writer))?;
    Ok(reader.into())
}

/// Runs until either side closes. On an error, too, the rank just sees its input end.
fn relay(mut rank: PipeWriter) -> io::Result<()> {
    let terminal = io::stdin();
    let mut buffer = [0; 4096];
    loop {
        let mut fds =
            [PollFd::new(&terminal, PollFlags::IN), PollFd::new(&rank, PollFlags::empty())];
        retry_on_intr(|| poll(&mut fds, None))?;
        if !fds[1].revents().is_empty() {
            return Ok(());
        }
        if tcgetpgrp(&terminal).is_ok_and(|foreground| Some(foreground) != group_of(getpid())) {
            thread::sleep(FOREGROUND_CHECK);
            continue;
        }
        match retry_on_intr(|| read(&terminal, &mut buffer))? {
            0 => return Ok(()),
            bytes => rank.write_all(&buffer[..bytes])?,
        }
    }
}
