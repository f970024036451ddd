//! How the ranks of a node learn of a death, with only a few descriptors each.
//!
//! A rank hears at once when one of the next few ranks ends, and tells all others. On a larger node all
//! of a rank's watchers may be dead or stopped too. So there each rank also holds a lock, which the
//! kernel drops with its process, and now and then one rank tries them all.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::presence::RankSet;
use crate::process::Uninherited;

/// How many ranks a rank hears of at once.
const WATCHED: usize = 7;

/// For every 256 ranks, since a round takes time in the square of their number.
const ROUND_PERIOD: Duration = Duration::from_millis(100);

/// The ranks whose ends `rank` hears of at once.
pub fn watched_by(rank: usize, ranks: usize) -> impl Iterator<Item = usize> {
    (1..ranks.min(WATCHED + 1)).map(move |distance| (rank + distance) % ranks)
}

/// What the ranks of a node share of this. All zeros is its start.
pub struct Vigil {
    /// The ranks that have taken their locks.
    locked: RankSet,
    /// The ranks of whose ends every peer has been told.
    mourned: RankSet,
    /// Counts the times that the locks have been tried.
    rounds: AtomicU32,
}

impl Vigil {
    /// Has `announce` tell all ranks that the process of `rank` has ended, unless they know. A rank that
    /// is stopped half way leaves that to the next.
    pub fn mourn(&self, rank: usize, announce: impl FnOnce()) {
        if !self.mourned.has(rank) {
            announce();
            self.mourned.insert(rank);
        }
    }
}

/// A rank's lock on its own byte of the segment.
pub struct LifeLock {
    /// The lock belongs to this opening of the segment, which no other process has.
    file: Uninherited<OwnedFd>,
    rank: usize,
    ranks: usize,
    /// When it last looked at the count of rounds, and what that was.
    last_look: (Instant, u32),
}

impl LifeLock {
    /// Takes the lock of `rank`, unless it hears of all its peers at once.
    pub fn take(
        segment: &OwnedFd,
        vigil: &Vigil,
        [rank, ranks]: [usize; 2],
    ) -> io::Result<Option<Self>> {
        if ranks <= WATCHED + 1 {
            return Ok(None);
        }
        let path = format!("/proc/self/fd/{}", segment.as_raw_fd());
        let file = Uninherited::open(|| File::options().write(true).open(path).map(OwnedFd::from))?;
        let lock = Self { file, rank, ranks, last_look: (Instant::now(), 0) };
        lock.control(libc::F_OFD_SETLK, rank)?;
        vigil.locked.insert(rank);
        Ok(Some(lock))
    }

    /// Takes or tries the lock of `rank`, and says whether it is free.
    fn control(&self, command: libc::c_int, rank: usize) -> io::Result<bool> {
        // SAFETY: all zeros is a `flock`, and both commands take one.
        unsafe {
            let mut lock: libc::flock = std::mem::zeroed();
            (lock.l_type, lock.l_start, lock.l_len) = (libc::F_WRLCK as _, rank as _, 1);
            match libc::fcntl(self.file.as_raw_fd(), command, &raw mut lock) {
                0 => Ok(lock.l_type == libc::F_UNLCK as libc::c_short),
                _ => Err(io::Error::last_os_error()),
            }
        }
    }

    /// The ranks that have ended unmourned, if it is time to look and no other rank has done so.
    pub fn make_round(&mut self, vigil: &Vigil) -> Vec<usize> {
        let (then, rounds) = self.last_look;
        if then.elapsed() < ROUND_PERIOD * self.ranks.div_ceil(256) as u32 {
            return Vec::new();
        }
        let turn = vigil.rounds.compare_exchange(rounds, rounds.wrapping_add(1), Relaxed, Relaxed);
        self.last_look = (Instant::now(), turn.map_or_else(|now| now, |it| it.wrapping_add(1)));
        let has_ended = |&rank: &usize| {
            rank != self.rank
                && vigil.locked.has(rank)
                && !vigil.mourned.has(rank)
                && self.control(libc::F_OFD_GETLK, rank).is_ok_and(|is_free| is_free)
        };
        (0..if turn.is_ok() { self.ranks } else { 0 }).filter(has_ended).collect()
    }
}
