//! The arithmetic of one quota. Time is an argument, so that its tests need no clock.

use std::time::{Duration, Instant};

/// The longest delay that `throttle_time_ms` can carry.
const MAX_DELAY: Duration = Duration::from_millis(i32::MAX as u64);

/// How fast a bucket fills, and how much it holds.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub(super) rate: f64,
    /// The bucket holds what the rate gives in this time.
    pub(super) burst: Duration,
}

/// A token bucket that can run into debt, since a request's cost is known only once it has been accepted.
pub(super) struct TokenBucket {
    limit: Limit,
    tokens: f64,
    filled_at: Instant,
}

impl TokenBucket {
    pub(super) fn full(limit: Limit, now: Instant) -> Self {
        Self { limit, tokens: limit.capacity(), filled_at: now }
    }

    /// The tokens that are there, which are negative while the bucket is in debt.
    pub(super) fn tokens(&mut self, now: Instant) -> f64 {
        let gained = self.limit.rate * now.saturating_duration_since(self.filled_at).as_secs_f64();
        (self.tokens, self.filled_at) = ((self.tokens + gained).min(self.limit.capacity()), now.max(self.filled_at));
        self.tokens
    }

    /// Takes tokens, and returns how long it is until the bucket is out of debt.
    pub(super) fn take(&mut self, cost: f64, now: Instant) -> Duration {
        self.tokens = self.tokens(now) - cost;
        self.time_until(0.0)
    }

    /// Takes tokens if they are there, and otherwise says how long it is until they are.
    pub(super) fn try_take(&mut self, cost: f64, now: Instant) -> Result<(), Duration> {
        if self.tokens(now) < cost {
            return Err(self.time_until(cost));
        }
        self.tokens -= cost;
        Ok(())
    }

    /// Forgives whatever debt is beyond the bucket's capacity.
    pub(super) fn cap_debt(&mut self) {
        self.tokens = self.tokens.max(-self.limit.capacity());
    }

    /// A full bucket is as good as a new one, and so need not be kept.
    pub(super) fn is_full(&mut self, now: Instant) -> bool {
        self.tokens(now) >= self.limit.capacity()
    }

    pub(super) fn rate(&self) -> f64 {
        self.limit.rate
    }

    fn time_until(&self, tokens: f64) -> Duration {
        let seconds = (tokens - self.tokens).max(0.0) / self.limit.rate;
        Duration::try_from_secs_f64(seconds).unwrap_or(MAX_DELAY).min(MAX_DELAY)
    }
}

impl Limit {
    fn capacity(self) -> f64 {
        self.rate * self.burst.as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn limit(rate: f64) -> Limit {
        Limit { rate, burst: 10 * SECOND }
    }

    #[test]
    fn clients_that_wait_as_they_are_told_get_the_burst_and_then_the_rate() {
        let mut random = fastrand::Rng::with_seed(1);
        for connections in [1, 3, 40] {
            let start = Instant::now();
            let (mut bucket, mut due, mut taken) =
                (TokenBucket::full(limit(1e6), start), vec![start; connections], 0.0);
            while let Some(next) = due.iter_mut().min().filter(|next| **next < start + 600 * SECOND) {
                let cost = f64::from(random.u32(1..200_000));
                taken += cost;
                *next += bucket.take(cost, *next);
            }
            let in_flight = 200_000.0 * connections as f64;
            assert!((610e6..610e6 + in_flight).contains(&taken), "{connections} connections took {taken}");
        }
    }

    #[test]
    fn a_quiet_time_earns_no_more_than_the_burst() {
        let start = Instant::now();
        let mut bucket = TokenBucket::full(limit(100.0), start);
        assert_eq!(bucket.take(1200.0, start + 3600 * SECOND), 2 * SECOND);
        assert_eq!(bucket.try_take(100.0, start + 3601 * SECOND), Err(2 * SECOND));
        assert_eq!(bucket.try_take(100.0, start + 3603 * SECOND), Ok(()));
    }

    #[test]
    fn no_rate_overflows() {
        let now = Instant::now();
        for (rate, delay) in [(f64::MIN_POSITIVE, MAX_DELAY), (f64::MAX, Duration::ZERO)] {
            assert_eq!(TokenBucket::full(limit(rate), now).take(1e9, now + SECOND), delay);
        }
    }
}
