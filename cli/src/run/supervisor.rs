//! Decides when a job ends, and with what status.
//!
//! The first cause sets the status; if the job keeps going, a rank's end is no cause until the last
//! rank's. From then on the job only moves forward through its phases, each
//! of which has a deadline, so no rank can keep it alive.

use std::io;
use std::ops::ControlFlow;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use signal_hook::low_level::emulate_default_handler;

use super::endings::{Ending, status_of_survivors};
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

// What the user has said of how a job ends. A doc comment would become the help.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Policy {
    /// Let the other ranks run on when one dies or fails. The exit status is then that of the first
    /// rank to exit with an error, or 0; ranks that a signal kills count only if all are killed
    #[arg(long)]
    keep_going: bool,

    /// How long ranks have between a signal that ends the job and being killed, such as 30s
    /// [default: 10s, or 2s if the job ends because of a rank]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    grace: Option<Duration>,
}

/// Returns the job's exit status, once its processes are gone and their output is written.
pub fn supervise(
    processes: Processes,
    forwarding: Forwarding,
    events: &Receiver<Event>,
    policy: Policy,
) -> u8 {
    let mut supervisor = Supervisor {
        processes,
        forwarding,
        phase: Phase::Running,
        status: None,
        interrupted: None,
        policy,
        endings: Vec::new(),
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
    policy: Policy,
    /// Those of the ranks, in order, until there is a status.
    endings: Vec<Ending>,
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
            if let (None, Some(ending)) = (self.status, Ending::of(status)) {
                self.note_ending(rank, ending);
            }
        }
        if !self.processes.any_rank_left() && self.policy.keep_going {
            self.status.get_or_insert(status_of_survivors(&self.endings));
        }
        let over = self.status.is_some() || !self.processes.any_rank_left();
        if over && matches!(self.phase, Phase::Running) {
            self.phase = Phase::Lingering { until: Instant::now() + REPORT_GRACE };
        }
    }

    fn note_ending(&mut self, rank: usize, ending: Ending) {
        self.endings.push(ending);
        if let Some(how) = ending.failure() {
            self.forwarding.say(format_args!("rank {rank} {how}"));
            // The others would wait for a stopped rank for ever.
            if !self.policy.keep_going || matches!(ending, Ending::StoppedForTerminal(_)) {
                self.status = Some(ending.status());
            }
        }
    }

    fn ask_to_end(&mut self, signal: Signal) {
        if !matches!(self.phase, Phase::Ending { .. }) {
            self.processes.signal(signal);
            // A stopped process would not act on it.
            self.processes.signal(Signal::CONT);
            let default = if self.interrupted.is_some() { SIGNAL_GRACE } else { EXIT_GRACE };
            let until = Instant::now().checked_add(self.policy.grace.unwrap_or(default));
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
