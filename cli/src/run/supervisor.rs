//! Decides when a job ends, and with what status.
//!
//! The first cause sets the status. From then on the job only moves forward through its phases, each
//! of which has a deadline, so no rank can keep it alive.

use std::io;
use std::ops::ControlFlow;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use rustix::process::{Signal, WaitStatus};
use signal_hook::low_level::emulate_default_handler;

use super::output::Forwarding;
use super::processes::Processes;
use super::{Event, signals};

/// Time for the survivors of a failure to report their own errors.
const REPORT_GRACE: Duration = Duration::from_millis(1500);
/// Time to save work, between a signal to the launcher and being killed, unless `--grace` says.
const SIGNAL_GRACE: Duration = Duration::from_secs(10);
/// The same for what is left of a job that is over.
const EXIT_GRACE: Duration = Duration::from_secs(2);
/// Time for the last output of an interrupted job to be read.
const FLUSH_GRACE: Duration = Duration::from_millis(500);
/// Signals this close together count as one: `timeout` signals a process, and then its group.
const SAME_SIGNAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// A rank has failed, or all have exited. What is left may end by itself.
    Lingering {
        until: Instant,
    },
    /// Every process has been asked to end. A grace may be too long for the clock to have an end.
    Ending {
        until: Option<Instant>,
    },
}

/// Returns the job's exit status, once its processes are gone and their output is written.
pub fn supervise(
    processes: Processes,
    forwarding: Forwarding,
    events: &Receiver<Event>,
    grace: Option<Duration>,
) -> u8 {
    let mut supervisor = Supervisor {
        processes,
        forwarding,
        phase: Phase::Running,
        status: None,
        interrupted: None,
        grace,
    };
    supervisor.watch(events);
    supervisor.finish(events)
}

struct Supervisor {
    processes: Processes,
    forwarding: Forwarding,
    phase: Phase,
    status: Option<u8>,
    /// When the first signal came that asked the job to end.
    interrupted: Option<Instant>,
    /// What `--grace` says.
    grace: Option<Duration>,
}

impl Supervisor {
    /// Returns when no process is left, or it is time to kill those that are.
    fn watch(&mut self, events: &Receiver<Event>) {
        while self.processes.any_left() {
            let deadline = match self.phase {
                Phase::Running => None,
                Phase::Lingering { until } => Some(until),
                Phase::Ending { until } => until,
            };
            match next(events, deadline) {
                Some(Event::ChildChanged) => self.reap(),
                Some(Event::Interrupt(signal)) => {
                    if self.note_interrupt(signal).is_break() {
                        return;
                    }
                    self.ask_to_end(signal);
                }
                Some(Event::Forward(signal)) => self.processes.signal(signal),
                Some(Event::Suspend) => {
                    self.processes.signal(Signal::TSTP);
                    suspend_launcher();
                    self.processes.signal(Signal::CONT);
                }
                Some(Event::StdoutFailed(error)) => {
                    self.note_stdout_failure(&error);
                    self.ask_to_end(Signal::TERM);
                }
                Some(Event::Forwarded) => self.forwarding.thread_ended(),
                None if matches!(self.phase, Phase::Ending { .. }) => return,
                None => self.ask_to_end(Signal::TERM),
            }
        }
    }

    /// Kills what is left, and waits for the output to be written.
    fn finish(mut self, events: &Receiver<Event>) -> u8 {
        self.processes.kill_all();
        let killed = Instant::now();
        self.forwarding.close_next();
        while !self.forwarding.is_done() {
            // A reader such as a pager may take its time, unless the user wants out.
            let deadline = self.interrupted.map(|at| at.max(killed) + FLUSH_GRACE);
            match next(events, deadline) {
                Some(Event::ChildChanged | Event::Forward(_)) => {}
                Some(Event::Interrupt(signal)) => _ = self.note_interrupt(signal),
                Some(Event::Suspend) => suspend_launcher(),
                Some(Event::StdoutFailed(error)) => self.note_stdout_failure(&error),
                Some(Event::Forwarded) => self.forwarding.thread_ended(),
                None => break,
            }
        }
        self.status.unwrap_or(0)
    }

    fn reap(&mut self) {
        for (rank, status) in self.processes.reap() {
            if let (None, Some((status, how))) = (self.status, failure(status)) {
                self.forwarding.say(format_args!("rank {rank} {how}"));
                self.status = Some(status);
            }
        }
        let over = self.status.is_some() || !self.processes.any_rank_left();
        if over && matches!(self.phase, Phase::Running) {
            self.phase = Phase::Lingering { until: Instant::now() + REPORT_GRACE };
        }
    }

    fn ask_to_end(&mut self, signal: Signal) {
        if !matches!(self.phase, Phase::Ending { .. }) {
            self.processes.signal(signal);
            // A stopped process would not act on it.
            self.processes.signal(Signal::CONT);
            let default = if self.interrupted.is_some() { SIGNAL_GRACE } else { EXIT_GRACE };
            let until = Instant::now().checked_add(self.grace.unwrap_or(default));
            self.phase = Phase::Ending { until };
        }
    }

    /// Breaks on a second Ctrl-C, which cuts the grace short.
    fn note_interrupt(&mut self, signal: Signal) -> ControlFlow<()> {
        self.status.get_or_insert(signals::exit_status(signal.as_raw()));
        let first = *self.interrupted.get_or_insert_with(Instant::now);
        if signal == Signal::INT && first.elapsed() > SAME_SIGNAL {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }

    fn note_stdout_failure(&mut self, error: &io::Error) {
        // A reader that has seen enough, as `head` has, is not worth a message.
        if error.kind() == io::ErrorKind::BrokenPipe {
            self.status.get_or_insert(signals::exit_status(Signal::PIPE.as_raw()));
        } else {
            self.forwarding.say(format_args!("cannot write to standard output: {error}"));
            self.status.get_or_insert(1);
        }
    }
}

/// The next event, or `None` once `deadline` has passed.
fn next(events: &Receiver<Event>, deadline: Option<Instant>) -> Option<Event> {
    match deadline {
        Some(deadline) => {
            events.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok()
        }
        None => events.recv().ok(),
    }
}

/// Returns once the launcher has been continued.
fn suspend_launcher() {
    // This fails only for a signal that it does not know.
    let _ = emulate_default_handler(Signal::TSTP.as_raw());
}

/// The job's exit status and what happened to the rank, if `status` is a failure.
fn failure(status: WaitStatus) -> Option<(u8, String)> {
    if let Some(signal) = status.terminating_signal() {
        let how = format!("was killed by {}", signals::describe(signal));
        return Some((signals::exit_status(signal), how));
    }
    if let Some(signal) = status.stopping_signal() {
        // Nothing would ever continue such a rank, unlike one that a person has stopped.
        let for_terminal = [Signal::TTIN, Signal::TTOU].map(Signal::as_raw).contains(&signal);
        let how =
            "tried to use the terminal, which ranks reach only through their standard streams";
        return for_terminal.then(|| (signals::exit_status(signal), how.into()));
    }
    let code = status.exit_status().filter(|&code| code != 0)?;
    Some((code as u8, format!("exited with status {code}")))
}
