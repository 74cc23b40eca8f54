//! What a follower does about a partition whose fetches keep failing.

use std::time::Duration;

/// Most errors only mean that the leader has yet to apply the image that this broker has.
const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const MAX_BACKOFF: Duration = Duration::from_millis(500);
/// After this many errors in a row, some seconds' worth, a late image no longer explains them.
const ERRORS_BEFORE_WARNING: u32 = 20;
/// Records that are refused this often were not spoiled on their way.
const REFUSALS_BEFORE_SCRUB: u32 = 4;

/// Consecutive fetch failures of one partition.
#[derive(Default)]
pub(super) struct Backoff {
    all: u32,
    refusals: u32,
}

pub(super) struct Reaction {
    pub(super) pause: Duration,
    /// The leader should check its log for damage.
    pub(super) scrub_leader: bool,
    pub(super) warn: bool,
}

impl Backoff {
    /// Counts a failure. It is a refusal if the leader sent records, and this log would not take them.
    pub(super) fn add(&mut self, is_refusal: bool) -> Reaction {
        let pause = MAX_BACKOFF.min(FIRST_BACKOFF * (1 << self.all.min(10)));
        self.all = self.all.saturating_add(1);
        self.refusals = self.refusals.saturating_add(is_refusal.into());
        // Again, since the request may be lost, but ever more rarely, since the leader reads its whole log for it.
        let scrub_leader = is_refusal && self.refusals >= REFUSALS_BEFORE_SCRUB && self.refusals.is_power_of_two();
        Reaction { pause, scrub_leader, warn: self.all == ERRORS_BEFORE_WARNING }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_make_the_leader_scrub_whatever_errors_came_first() {
        for earlier in 0..30 {
            let mut backoff = Backoff::default();
            assert!((0..earlier).all(|_| !backoff.add(false).scrub_leader));
            assert_eq!((1..=20).filter(|_| backoff.add(true).scrub_leader).collect::<Vec<_>>(), [4, 8, 16]);
        }
    }
}
