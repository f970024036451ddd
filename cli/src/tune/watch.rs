//! Watching over a run: showing its progress, saving as it goes, and stopping it on a signal.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rondel::Tuning;
use rondel::raw::TuningFiles;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// Some launchers kill their ranks on Ctrl-C, and leave them no time to save.
const SAVE_EVERY: Duration = Duration::from_secs(2);
const SHOW_EVERY: Duration = Duration::from_millis(100);
/// How long a rank that was asked to stop waits for the others.
const STOP_GRACE: Duration = Duration::from_secs(10);

enum Display {
    Nothing,
    Bar(ProgressBar),
    /// A line for each tenth, which suits a log.
    Lines {
        tenths: u64,
    },
}

pub struct Watch<'a> {
    files: Option<&'a TuningFiles>,
    display: Display,
    signal: Arc<OnceLock<u8>>,
    saved: Instant,
    shown: Instant,
}

fn bar() -> ProgressBar {
    // This target draws on a pipe too, which the launcher passes on to its terminal.
    let target = ProgressDrawTarget::term_like(Box::new(console::Term::buffered_stderr()));
    let style = ProgressStyle::with_template("tuning {bar:30} {pos:>3}% {elapsed:>4}  {msg}");
    ProgressBar::with_draw_target(Some(100), target)
        .with_style(style.expect("the template is valid"))
}

impl<'a> Watch<'a> {
    pub fn start(
        files: Option<&'a TuningFiles>,
        is_shown: bool,
        has_bar: bool,
    ) -> anyhow::Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot listen for signals")?;
        let signal = Arc::new(OnceLock::new());
        let noted = signal.clone();
        let listen = move || {
            if let Some(signal) = signals.forever().next() {
                noted.get_or_init(|| signal as u8);
                thread::sleep(STOP_GRACE);
                signal_hook::low_level::exit(128 + signal);
            }
        };
        thread::Builder::new().spawn(listen).context("cannot listen for signals")?;
        let display = match (is_shown, has_bar) {
            (false, _) => Display::Nothing,
            (true, true) => Display::Bar(bar()),
            (true, false) => Display::Lines { tenths: 0 },
        };
        Ok(Self { files, display, signal, saved: Instant::now(), shown: Instant::now() })
    }

    pub fn update(&mut self, tuning: &Tuning) -> ControlFlow<()> {
        let is_stopped = self.signal.get().is_some();
        if let Some(files) = self.files
            && (is_stopped || self.saved.elapsed() >= SAVE_EVERY)
            && tuning.cases().0 > 0
        {
            // The last save reports a failure that lasts.
            let _ = files.save(tuning);
            self.saved = Instant::now();
        }
        if self.shown.elapsed() >= SHOW_EVERY {
            self.show(tuning);
            self.shown = Instant::now();
        }
        if is_stopped { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn show(&mut self, tuning: &Tuning) {
        let ((measured, planned), percent) =
            (tuning.cases(), (100.0 * tuning.fraction_done()) as u64);
        let cases = format!("{measured} of {planned} cases");
        match &mut self.display {
            Display::Bar(bar) => {
                bar.set_position(percent);
                bar.set_message(cases);
            }
            Display::Lines { tenths } if measured > 0 && percent / 10 >= *tenths => {
                *tenths = percent / 10 + 1;
                // A run is worth finishing even if nobody reads of its progress.
                let _ = writeln!(io::stderr(), "tuning: {percent}%, {cases}");
            }
            _ => {}
        }
    }

    /// Gives the signal that stopped the run, if this rank got one.
    pub fn finish(self) -> Option<u8> {
        if let Display::Bar(bar) = self.display {
            bar.finish_and_clear();
        }
        self.signal.get().copied()
    }
}
