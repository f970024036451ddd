//! From a rank's clock to the trace's, which is rank 0's and starts with the job. All in nanoseconds.

/// Rank 0's clock showed `theirs` at some time between `asked` and `answered` on this rank's.
#[derive(Clone, Copy)]
pub struct Exchange {
    /// When this rank asked.
    pub asked: u64,
    /// The answer.
    pub theirs: u64,
    /// When it came.
    pub answered: u64,
}

/// What had to be added to this rank's clock, when it showed `at`, to give the trace's.
#[derive(Clone, Copy)]
pub struct Reading {
    at: u64,
    offset: i64,
}

impl Reading {
    /// `origin` is the start of the trace on rank 0's clock.
    pub fn of(exchanges: &[Exchange], origin: u64) -> Self {
        let (mut at, mut least, mut most) = (0, i64::MIN, i64::MAX);
        for &Exchange { asked, theirs, answered } in exchanges {
            least = least.max(theirs as i64 - answered as i64);
            most = most.min(theirs as i64 - asked as i64);
            at = answered;
        }
        // Ranks of one host share a clock, and a guess could only be worse.
        let ahead = if (least..=most).contains(&0) { 0 } else { least.midpoint(most) };
        Self { at, offset: ahead - origin as i64 }
    }
}

/// Takes the drift between two readings to be even.
#[derive(Clone, Copy)]
pub struct Alignment {
    first: Reading,
    drift: f64,
}

impl Alignment {
    /// `first` was taken before `last`.
    pub fn between(first: Reading, last: Reading) -> Self {
        let drift = (last.offset - first.offset) as f64 / (last.at - first.at).max(1) as f64;
        // No clock drifts by more, so the rest is the error of a short job's readings.
        Self { first, drift: drift.clamp(-1e-3, 1e-3) }
    }

    pub(super) fn apply(self, time: u64) -> u64 {
        let drifted = (time as i64 - self.first.at as i64) as f64 * self.drift;
        time.saturating_add_signed(self.first.offset + drifted.round() as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// Two exchanges, of which the second is quick and even.
    fn reading(at: u64, theirs: impl Fn(u64) -> u64) -> Reading {
        let exchanges =
            [(at, 90_000, 1000), (at + 100_000, 2000, 2000)].map(|(asked, out, back)| Exchange {
                asked,
                theirs: theirs(asked + out),
                answered: asked + out + back,
            });
        Reading::of(&exchanges, theirs(5 * SECOND))
    }

    #[test]
    fn a_clock_that_is_off_and_drifts_is_aligned() {
        let theirs = |ours| 7777 * SECOND + ours + ours / 10_000;
        let alignment =
            Alignment::between(reading(6 * SECOND, theirs), reading(99 * SECOND, theirs));
        for ours in [7 * SECOND, 50 * SECOND, 98 * SECOND] {
            assert!(alignment.apply(ours).abs_diff(theirs(ours) - theirs(5 * SECOND)) < 2000);
        }
    }

    #[test]
    fn a_shared_clock_is_taken_exactly() {
        let alignment =
            Alignment::between(reading(6 * SECOND, |it| it), reading(9 * SECOND, |it| it));
        assert_eq!(alignment.apply(7 * SECOND + 1), 2 * SECOND + 1);
    }
}
