//! Measured round trips and sync times, which the control plane's timeouts follow (rule 19).

use std::time::Duration;

/// The most that a measurement counts for. A node that takes longer is sick, and no timeout should wait for it.
const MAX_MEASUREMENT: Duration = Duration::from_secs(5);

/// How slow a node is, or the slowest of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    pub round_trip: Duration,
    /// How long a sync of its Raft log takes.
    pub sync: Duration,
}

impl Latency {
    /// How long a decision takes: a round trip to confirm the lead, and another with a sync to commit.
    pub fn decision(self) -> Duration {
        2 * self.round_trip + self.sync
    }

    pub fn slowest(self, other: Self) -> Self {
        Self { round_trip: self.round_trip.max(other.round_trip), sync: self.sync.max(other.sync) }
    }
}

/// The last two measurements of one thing. The estimate is the shorter, so that one hiccup lengthens no timeout.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate([Option<Duration>; 2]);

impl Estimate {
    pub fn record(&mut self, measured: Duration) {
        self.0 = [Some(measured.min(MAX_MEASUREMENT)), self.0[0]];
    }

    pub fn get(&self) -> Option<Duration> {
        self.0.into_iter().flatten().min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_rises_after_two_measurements_and_falls_after_one() {
        let mut estimate = Estimate::default();
        let estimates = [1, 900, 1, 600, 600, 60_000, 60_000, 2].map(|millis| {
            estimate.record(Duration::from_millis(millis));
            estimate.get().unwrap().as_millis()
        });
        assert_eq!(estimates, [1, 1, 1, 1, 600, 600, 5000, 2]);
    }
}
