//! Turns the launcher's signals into events, and names signals for people.

use std::sync::mpsc::Sender;
use std::{fs, io, thread};

use rustix::process::Signal;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use signal_hook::low_level::signal_name;

use super::Event;

/// These ask the job to end.
const ENDING: [Signal; 4] = [Signal::INT, Signal::QUIT, Signal::TERM, Signal::HUP];

/// The signals whose meaning is up to the program, such as a scheduler's warning to save its work.
fn forwarded() -> impl Iterator<Item = i32> {
    use libc::{SIGALRM, SIGPWR, SIGURG, SIGUSR1, SIGUSR2, SIGWINCH, SIGXCPU};
    let named = [SIGUSR1, SIGUSR2, SIGALRM, SIGURG, SIGWINCH, SIGXCPU, SIGPWR];
    named.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

/// Call this before the first rank starts, so that no exit goes unnoticed.
pub fn listen(events: Sender<Event>) -> io::Result<()> {
    let mut signals = Signals::new([SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
    // Under `nohup` and the like, a handler would undo the protection for the ranks too.
    for signal in forwarded().chain([SIGHUP]).filter(|&signal| !is_ignored(signal)) {
        // valgrind and qemu keep some for themselves.
        let _ = signals.add_signal(signal);
    }
    thread::Builder::new().name("signals".into()).spawn(move || {
        signals.forever().try_for_each(|signal| {
            // SAFETY: it is one of those above, none of which the C library keeps for itself.
            events.send(match unsafe { Signal::from_raw_unchecked(signal) } {
                Signal::CHILD => Event::ChildChanged,
                Signal::TSTP => Event::Suspend,
                signal if ENDING.contains(&signal) => Event::Interrupt(signal),
                signal => Event::Forward(signal),
            })
        })
    })?;
    Ok(())
}

fn is_ignored(signal: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
}

/// For example `signal 11 (SIGSEGV)`.
pub fn describe(signal: i32) -> String {
    match signal_name(signal) {
        Some(name) => format!("signal {signal} ({name})"),
        None => format!("signal {signal}"),
    }
}

/// The exit status by which shells report a signal.
pub fn exit_status(signal: i32) -> u8 {
    128 + signal as u8
}
