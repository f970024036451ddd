//! How the helper keeps out of callers' way in `auto` mode.
//!
//! A look takes the core from a caller for some tens of microseconds. Where ranks share cores, the looks of
//! all their helpers add up.

use std::time::Duration;

use super::bell::PARKED_PERIOD;
use super::pace::Progress;

const INTRUSIONS_TO_SLOW_DOWN: u32 = 16;
const SLOWING: u32 = 4;

/// After so many looks at a call that does not end, it is cheaper to sleep until a frame comes.
const MOST_LOOKS_STANDING_BY: u32 = 8;

pub struct Backoff {
    progress: Progress,
    /// Rises with each look that finds the lock taken, and falls with each other one.
    intrusions: u32,
    ranks_per_core: u32,
    /// How many calls had ended when it last stood by, and how often it has since that changed.
    stood_by: (u64, u32),
}

impl Backoff {
    pub fn new(progress: Progress) -> Self {
        Self { progress, intrusions: 0, ranks_per_core: 1, stood_by: (0, 0) }
    }

    pub fn set_ranks_per_core(&mut self, ranks: u32) {
        self.ranks_per_core = ranks;
    }

    /// How long to stay away from a caller, if longer than usual: until all ranks on its core have had a turn.
    pub fn pause(&self) -> Option<Duration> {
        (self.progress == Progress::Auto && self.ranks_per_core > 1)
            .then(|| PARKED_PERIOD.min(self.progress.period() * self.ranks_per_core))
    }

    /// Whether to leave calls that only listen to the next look, now that so many have `ended`.
    pub fn may_stand_by(&mut self, ended: u64) -> bool {
        let looks = if self.stood_by.0 == ended { self.stood_by.1.saturating_add(1) } else { 1 };
        self.stood_by = (ended, looks);
        self.progress == Progress::Auto && looks <= MOST_LOOKS_STANDING_BY
    }

    /// Gives the time to the next look and the period after it, if they are to change. While most looks find
    /// the lock taken, there are fewer.
    pub fn note_look(&mut self, found_lock_taken: bool) -> Option<(Duration, Duration)> {
        let old_period = self.period();
        self.intrusions = match found_lock_taken {
            true => (self.intrusions + 1).min(INTRUSIONS_TO_SLOW_DOWN + 3),
            false => self.intrusions.saturating_sub(1),
        };
        let (period, pause) = (self.period(), self.pause().filter(|_| found_lock_taken));
        (pause.is_some() || period != old_period)
            .then(|| (period.max(pause.unwrap_or(period)), period))
    }

    fn period(&self) -> Duration {
        let is_slow = self.progress == Progress::Auto && self.intrusions >= INTRUSIONS_TO_SLOW_DOWN;
        self.progress.period() * if is_slow { SLOWING } else { 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(backoff: &mut Backoff, looks: usize, found_lock_taken: bool) -> Vec<[u128; 2]> {
        let times = (0..looks).filter_map(|_| backoff.note_look(found_lock_taken));
        times.map(|(next, period)| [next.as_millis(), period.as_millis()]).collect()
    }

    #[test]
    fn a_helper_slows_down_beside_a_busy_caller_and_soon_recovers() {
        let mut backoff = Backoff::new(Progress::Auto);
        assert_eq!(changes(&mut backoff, 1000, true), [[4, 4]]);
        assert_eq!(changes(&mut backoff, 4, false), [[1, 1]]);
        assert_eq!(backoff.pause(), None);
    }

    #[test]
    fn on_a_shared_core_it_waits_a_turn_of_each_rank_but_no_longer_than_when_parked() {
        let mut backoff = Backoff::new(Progress::Auto);
        backoff.set_ranks_per_core(16);
        assert_eq!(changes(&mut backoff, 1, true), [[16, 1]]);
        assert!(changes(&mut backoff, 1, false).is_empty());
        backoff.set_ranks_per_core(512);
        assert_eq!(backoff.pause(), Some(PARKED_PERIOD));
    }

    #[test]
    fn it_stands_by_only_while_calls_keep_ending() {
        let mut backoff = Backoff::new(Progress::Auto);
        assert!((0..100).all(|look| backoff.may_stand_by(look / 2)));
        assert_eq!((0..100).filter(|_| backoff.may_stand_by(77)).count(), 8);
        assert!(!Backoff::new(Progress::Thread).may_stand_by(0));
    }

    #[test]
    fn a_dedicated_thread_keeps_its_period() {
        let mut backoff = Backoff::new(Progress::Thread);
        backoff.set_ranks_per_core(16);
        assert!(changes(&mut backoff, 1000, true).is_empty());
        assert_eq!(backoff.pause(), None);
    }
}
