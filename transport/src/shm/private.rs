//! Reading a peer's private memory through the kernel, which copies a message once and not twice.
//!
//! That is not always faster, since the kernel first looks up every page, and it is often forbidden.
//! So a reader shows what its reads and its copies out of outboxes have cost, and a lender adds its own.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use super::timings::Timings;

/// A shorter read is not worth its system call and its answer.
const LEAST_BYTES: usize = 64 << 10;

/// Of this many messages, a few in a row go the way that seems slower, in case that has changed. The first
/// of them finds the caches cold. Early trials of reading come sooner, since the first meets page faults too.
const TRIAL_PERIOD: u32 = 1024;
const FIRST_TRIAL_PERIOD: u32 = 64;
const MOST_TRIAL_MESSAGES: usize = 6;
const TRIAL_BYTES: usize = 2 << 20;

/// One copy out of an outbox in this many is timed.
const TIMING_PERIOD: u32 = 16;

/// The cost of a rank whose last read was refused.
const REFUSED: u32 = u32::MAX;

/// What a rank shows of its process. Peers look only once it has sent them a frame, but for the costs.
#[derive(Default)]
pub struct Process {
    id: AtomicU32,
    /// What its reads and its copies out of outboxes take, in picoseconds per byte, or 0 if it is not known.
    cost: AtomicU32,
    copy_cost: AtomicU32,
    /// The namespace in which the id names it.
    namespace: AtomicU64,
    /// A random word, and where it lies in the process. A reader checks it with every read.
    token: AtomicU64,
    address: AtomicU64,
}

impl Process {
    /// Shows this process.
    pub fn show(&self) {
        let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |it| it.ino());
        self.id.store(std::process::id(), Relaxed);
        self.namespace.store(namespace, Relaxed);
        self.token.store(RandomState::new().hash_one(()), Relaxed);
        self.address.store(self.token.as_ptr().addr() as u64, Relaxed);
    }

    /// Copies what lies at `from` in this process to `to`, and says whether it could.
    ///
    /// # Safety
    /// `to` can be written.
    unsafe fn read(&self, from: usize, to: *mut [u8]) -> bool {
        let (address, mut found) = (self.address.load(Relaxed), 0u64);
        let span = |start: *mut u8, iov_len| libc::iovec { iov_base: start.cast(), iov_len };
        let remote = |start: usize, len| span(std::ptr::without_provenance_mut(start), len);
        let here = [span((&raw mut found).cast(), 8), span(to.cast(), to.len())];
        let there = [remote(address as usize, 8), remote(from, to.len())];
        let id = self.id.load(Relaxed) as libc::pid_t;
        // SAFETY: the caller's promise; the kernel checks the peer's addresses.
        let read = unsafe { libc::process_vm_readv(id, here.as_ptr(), 2, there.as_ptr(), 2, 0) };
        // A process that has taken a dead rank's id lacks the word.
        read == (8 + to.len()) as isize && found == self.token.load(Relaxed)
    }
}

/// Whether this process would outlive a read. A seccomp filter may kill it instead of refusing, so under
/// a filter a child tries first.
static SURVIVES_READS: LazyLock<bool> = LazyLock::new(|| {
    let (nothing, mut status) = (std::ptr::null(), 0);
    // SAFETY: the child has a copy of the memory, and makes only system calls. It runs no fork handlers,
    // and its end raises no signal.
    unsafe {
        if libc::prctl(libc::PR_GET_SECCOMP) <= 0 {
            return true;
        }
        let child = libc::syscall(libc::SYS_clone, 0_usize, 0_usize, 0_usize, 0_usize, 0_usize);
        if child == 0 {
            libc::prctl(libc::PR_SET_DUMPABLE, 0_usize);
            libc::signal(libc::SIGSYS, libc::SIG_DFL);
            libc::process_vm_readv(libc::getpid(), nothing, 0, nothing, 0, 0);
            libc::_exit(0);
        }
        child > 0 && libc::waitpid(child as _, &raw mut status, libc::__WALL) > 0 && status == 0
    }
});

/// A message that could be lent.
#[derive(Clone, Copy)]
pub struct Offer {
    pub len: usize,
    /// How many copies through the outbox a loan would save.
    pub saved_copies: u32,
    /// What this rank's copies into its outbox take, in picoseconds per byte, or 0 if it is not known.
    pub write_cost: u32,
    /// If ranks share cores, how much of the outbox one reader may have at once.
    pub crowded_window: Option<usize>,
}

impl Offer {
    /// The cost below which a read beats the outbox, whose reader's copies take `copy_cost`.
    fn break_even(self, copy_cost: u32) -> u32 {
        let fifths = match self.crowded_window {
            // The two ranks' copies overlap, and a loan also waits for its answer, so it must win clearly.
            None => 2 * self.saved_copies,
            // Where ranks share cores, the copies add up.
            Some(window) if self.len < window => 4,
            // The message would take further turns of the scheduler.
            Some(_) => 10,
        };
        (self.write_cost + copy_cost) * fifths / 5
    }
}

/// One rank's reads of private memory, and its choice of whether to lend its own.
pub struct Private {
    survives_reads: bool,
    /// Counts the messages that could have been lent.
    offers: u32,
    copies: u32,
    read_timings: Timings,
    copy_timings: Timings,
}

impl Default for Private {
    fn default() -> Self {
        let (offers, copies, read_timings, copy_timings) = Default::default();
        Self { survives_reads: *SURVIVES_READS, offers, copies, read_timings, copy_timings }
    }
}

impl Private {
    pub fn should_lend(&mut self, reader: &Process, offer: Offer) -> bool {
        if offer.saved_copies == 0 || offer.len < LEAST_BYTES {
            return false;
        }
        let place =
            self.offers % (1 << (self.offers | 1).ilog2()).clamp(FIRST_TRIAL_PERIOD, TRIAL_PERIOD);
        let is_trial = (place as usize) < TRIAL_BYTES.div_ceil(offer.len).min(MOST_TRIAL_MESSAGES);
        let is_first_trial = is_trial && self.offers == place;
        self.offers = self.offers.wrapping_add(1);
        match (reader.cost.load(Relaxed), offer.write_cost, reader.copy_cost.load(Relaxed)) {
            (REFUSED, ..) => place == 0,
            (0, ..) => true,
            (_, 0, _) | (_, _, 0) => is_first_trial,
            (cost, _, copy_cost) if cost < offer.break_even(copy_cost) => {
                !is_trial || self.offers < TRIAL_PERIOD
            }
            _ => is_trial,
        }
    }

    /// Whether the next copy out of an outbox is to be timed.
    pub fn times_copy(&mut self) -> bool {
        self.copies = self.copies.wrapping_add(1);
        self.copies.is_multiple_of(TIMING_PERIOD)
    }

    pub fn note_copy(&mut self, own: &Process, time: Duration, bytes: usize) {
        self.copy_timings.record(time, bytes);
        own.copy_cost.store(self.copy_timings.cost(), Relaxed);
    }

    /// Has the rank that shows `own` read `to` at `from` in `lender`, and says whether it could.
    ///
    /// # Safety
    /// `to` can be written.
    pub unsafe fn read(
        &mut self,
        own: &Process,
        lender: &Process,
        from: usize,
        to: *mut [u8],
    ) -> bool {
        let (began, namespace) = (Instant::now(), own.namespace.load(Relaxed));
        let has_its_id = namespace != 0 && namespace == lender.namespace.load(Relaxed);
        // SAFETY: the caller's promise.
        let has_read = self.survives_reads && has_its_id && unsafe { lender.read(from, to) };
        if !has_read {
            own.cost.store(REFUSED, Relaxed);
        } else if to.len() >= LEAST_BYTES || self.read_timings.cost() == 0 {
            self.read_timings.record(began.elapsed(), to.len());
            own.cost.store(self.read_timings.cost(), Relaxed);
        }
        has_read
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader_at(cost: u32) -> Process {
        Process { cost: cost.into(), copy_cost: 30.into(), ..Process::default() }
    }

    #[test]
    fn the_faster_way_takes_all_messages_but_the_trials() {
        let lent = |cost, write_cost| {
            let (mut private, reader) = (Private::default(), reader_at(cost));
            let offer =
                Offer { len: LEAST_BYTES, saved_copies: 2, write_cost, crowded_window: None };
            private.offers = TRIAL_PERIOD;
            (0..TRIAL_PERIOD).filter(|_| private.should_lend(&reader, offer)).count() as u32
        };
        assert_eq!(lent(0, 0), TRIAL_PERIOD);
        assert_eq!(lent(50, 0), 0);
        assert_eq!(lent(50, 50), TRIAL_PERIOD - MOST_TRIAL_MESSAGES as u32);
        assert_eq!(lent(90, 50), MOST_TRIAL_MESSAGES as u32);
        assert_eq!(lent(REFUSED, 50), 1);
    }

    #[test]
    fn only_the_process_that_showed_itself_is_read() {
        let (own, lender, mut private) =
            (Process::default(), Process::default(), Private::default());
        let (from, mut to) = ([7u8; 100], [0u8; 100]);
        own.show();
        lender.show();
        // SAFETY: `to` can be written.
        let mut read = || unsafe { private.read(&own, &lender, from.as_ptr().addr(), &raw mut to) };
        assert!(read());
        // As if another process had the id, and other bytes there.
        lender.address.store(from.as_ptr().addr() as u64, Relaxed);
        assert!(!read());
        lender.show();
        lender.namespace.fetch_add(1, Relaxed);
        assert!(!read());
        assert_eq!((to, own.cost.load(Relaxed)), (from, REFUSED));
    }
}
