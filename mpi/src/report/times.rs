//! Where the time of the served collectives goes, on each rank and over all.
//!
//! Reading the clock takes a third as long as a short call. So the time that a call waits, which the engine
//! has anyway, is added up exactly. The rest of a short call's time, its first yields of a shared core
//! included, is estimated from a sample.

use std::cell::Cell;
use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use rondel_progress::{Description, IdleTimer};
use rondel_schedule::Collective;

use crate::threads::are_concurrent;

/// For how many of a collective's calls and waits the one with this number is timed. The periods are
/// primes, which no loop of a program is likely to keep in step with.
#[inline(always)]
fn weight_of(visit: u64) -> Option<u64> {
    match visit {
        ..64 => Some(1),
        64..512 => visit.is_multiple_of(13).then_some(13),
        _ => visit.is_multiple_of(61).then_some(61),
    }
}

/// A call of this size is always timed.
const LONG_BYTES: usize = 64 << 10;

const COLLECTIVES: usize = Collective::ALL.len();

/// What a rank adds up for each collective. Times are in nanoseconds.
#[derive(Clone, Copy)]
enum Column {
    Calls,
    Bytes,
    MostBytes,
    /// Calls, waits and tests.
    Visits,
    Busy,
    Waiting,
}

use Column::*;

const COLUMNS: usize = Waiting as usize + 1;

/// All that one rank has added up.
pub type Totals = [[u64; COLUMNS]; COLLECTIVES];

static IS_ON: AtomicBool = AtomicBool::new(false);
static TOTALS: [[AtomicU64; COLUMNS]; COLLECTIVES] =
    [const { [const { AtomicU64::new(0) }; _] }; _];

/// How many threads have some `IDLE` time, so that the others need not look.
static IDLERS: AtomicU64 = AtomicU64::new(0);

/// How many threads are in a call that is timed.
static SAMPLERS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// How long this thread has waited in the call that it is in.
    static IDLE: Cell<u64> = const { Cell::new(0) };
    /// The same for its first yields of a shared core, if that call is timed.
    static YIELDED: Cell<u64> = const { Cell::new(0) };
}

#[inline(always)]
pub(super) fn add(total: &AtomicU64, amount: u64) -> u64 {
    if are_concurrent() {
        return total.fetch_add(amount, Relaxed);
    }
    let before = total.load(Relaxed);
    total.store(before.wrapping_add(amount), Relaxed);
    before
}

pub fn begin() {
    IS_ON.store(true, Relaxed);
}

pub const fn idle_timer() -> IdleTimer {
    IdleTimer { note_idle, note_yield, samplers: &SAMPLERS }
}

fn note_yield(time: Duration) {
    YIELDED.set(YIELDED.get() + time.as_nanos() as u64);
}

/// This thread has had nothing to do for so long.
fn note_idle(time: Duration) {
    if IS_ON.load(Relaxed)
        && !time.is_zero()
        && IDLE.replace(IDLE.get() + time.as_nanos() as u64) == 0
    {
        IDLERS.fetch_add(1, Relaxed);
    }
}

/// The same between two tests of a call.
pub fn note_waiting(subject: Subject, time: Duration) {
    if IS_ON.load(Relaxed) {
        add(&TOTALS[subject.collective as usize][Waiting as usize], time.as_nanos() as u64);
    }
}

/// What some time is spent on.
#[derive(Clone, Copy)]
pub struct Subject {
    collective: Collective,
    is_long: bool,
}

impl Subject {
    #[inline(always)]
    pub fn of(description: &Description) -> Self {
        Self { collective: description.collective, is_long: bytes_of(description) >= LONG_BYTES }
    }
}

#[inline(always)]
fn bytes_of(description: &Description) -> usize {
    description.input_bytes.max(description.output_bytes)
}

/// Times the start of a call, a wait or a test, until it is dropped.
pub struct Stopwatch {
    totals: &'static [AtomicU64; COLUMNS],
    /// If it is timed: when it began, and for how many visits it stands.
    sample: Option<(Instant, u64)>,
}

impl Stopwatch {
    #[inline(always)]
    pub fn for_call(description: &Description) -> Option<Self> {
        let this = Self::for_wait(Subject::of(description))?;
        let (totals, bytes) = (this.totals, bytes_of(description) as u64);
        add(&totals[Calls as usize], 1);
        add(&totals[Bytes as usize], bytes);
        if bytes > totals[MostBytes as usize].load(Relaxed) {
            totals[MostBytes as usize].fetch_max(bytes, Relaxed);
        }
        Some(this)
    }

    #[inline(always)]
    pub fn for_wait(Subject { collective, is_long }: Subject) -> Option<Self> {
        let totals = IS_ON.load(Relaxed).then(|| &TOTALS[collective as usize])?;
        let visit = add(&totals[Visits as usize], 1);
        let weight = if is_long { Some(1) } else { weight_of(visit) };
        Some(Self { totals, sample: weight.map(Self::begin_sample) })
    }

    #[inline(never)]
    fn begin_sample(weight: u64) -> (Instant, u64) {
        YIELDED.set(0);
        SAMPLERS.fetch_add(1, Relaxed);
        (Instant::now(), weight)
    }

    #[inline(never)]
    fn stop(&self) {
        let idle = IDLE.take();
        if idle > 0 {
            IDLERS.fetch_sub(1, Relaxed);
            add(&self.totals[Waiting as usize], idle);
        }
        if let Some((began, weight)) = self.sample {
            let (time, yielded) = (began.elapsed().as_nanos() as u64, YIELDED.get());
            let busy = time.saturating_sub(idle + yielded);
            SAMPLERS.fetch_sub(1, Relaxed);
            add(&self.totals[Waiting as usize], yielded * weight);
            add(&self.totals[Busy as usize], busy * weight);
        }
    }
}

impl Drop for Stopwatch {
    #[inline(always)]
    fn drop(&mut self) {
        if self.sample.is_some() || IDLERS.load(Relaxed) != 0 {
            self.stop();
        }
    }
}

pub fn totals() -> Totals {
    TOTALS.each_ref().map(|row| row.each_ref().map(|it| it.load(Relaxed)))
}

/// The lines of a table of the collectives that `ranks` have called, the slowest first.
pub fn table(ranks: &[Totals]) -> String {
    let each = |row: usize, column: Column| ranks.iter().map(move |it| it[row][column as usize]);
    let sum = |row, column| each(row, column).map(u128::from).sum::<u128>();
    let most = |row, column| each(row, column).fold(0, u64::max);
    let seconds = |nanoseconds: u128| nanoseconds as f64 / 1e9;
    let time = |row| sum(row, Busy) + sum(row, Waiting);
    let mut rows = Vec::from_iter((0..COLLECTIVES).filter(|&row| most(row, Calls) > 0));
    if rows.is_empty() {
        return String::new();
    }
    rows.sort_by_key(|&row| std::cmp::Reverse(time(row)));
    let mut text = format!(
        "{:20} {:>10} {:>11} {:>11} {:>11} {:>11} {:>12}\n",
        "collective", "calls", "mean bytes", "most bytes", "seconds", "waiting", "most waiting"
    );
    for row in rows {
        let _ = writeln!(
            text,
            "{:20} {:10} {:11} {:11} {:11.6} {:11.6} {:12.6}",
            Collective::ALL[row].name(),
            most(row, Calls),
            sum(row, Bytes) / sum(row, Calls),
            most(row, MostBytes),
            seconds(time(row)) / ranks.len() as f64,
            seconds(sum(row, Waiting)) / ranks.len() as f64,
            seconds(most(row, Waiting).into()),
        );
    }
    let waited =
        |rank: &Totals| rank.iter().map(|it| u128::from(it[Waiting as usize])).sum::<u128>();
    let waits = ranks.iter().map(waited).zip(0..);
    if let (Some(least), Some(most), 2..) = (waits.clone().min(), waits.max(), ranks.len()) {
        let [least, most] = [least, most].map(|(time, rank)| (rank, seconds(time)));
        let _ = writeln!(
            text,
            "rank {} waited least, for {:.6} s in all, and rank {} most, for {:.6} s",
            least.0, least.1, most.0, most.1
        );
    }
    text
}
