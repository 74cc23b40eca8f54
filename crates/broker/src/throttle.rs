use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Unused time is credited up to this, so that round trips and the other end's throttle do not lower the rate.
const MAX_CREDIT: Duration = Duration::from_millis(250);

/// Paces one direction of a broker's catch-up traffic. Bytes are paid for after they move, with time.
pub(crate) struct Throttle {
    paid_until: Mutex<Instant>,
}

impl Throttle {
    pub(crate) fn new(now: Instant) -> Self {
        Self { paid_until: Mutex::new(now) }
    }

    /// When more may move, if not now.
    pub(crate) fn blocked_until(&self, now: Instant) -> Option<Instant> {
        Some(*self.paid_until.lock()).filter(|until| *until > now)
    }

    pub(crate) fn charge(&self, now: Instant, bytes: usize, bytes_per_second: u64) {
        let mut paid_until = self.paid_until.lock();
        let from = now.checked_sub(MAX_CREDIT).unwrap_or(now).max(*paid_until);
        *paid_until = from + Duration::from_secs_f64(bytes as f64 / bytes_per_second.max(1) as f64);
    }

    /// Forgives the debt, which was run up at rates that may no longer hold.
    pub(crate) fn reset(&self, now: Instant) {
        let mut paid_until = self.paid_until.lock();
        *paid_until = now.min(*paid_until);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_round_trips_do_not_lower_the_rate_and_idleness_earns_no_burst() {
        let start = Instant::now();
        let (throttle, mut now) = (Throttle::new(start), start + Duration::from_secs(100));
        for _ in 0..100 {
            now = throttle.blocked_until(now).unwrap_or(now) + Duration::from_millis(40);
            throttle.charge(now, 100, 1000);
        }
        let took = throttle.blocked_until(now).unwrap() - start - Duration::from_secs(100);
        assert_eq!(took.as_millis(), 10_000 + 40 - MAX_CREDIT.as_millis());
    }
}
