//! Replication quotas (KIP-73).

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Unused time is credited up to this, so that round trips and the other end's throttle do not lower the rate.
const MAX_CREDIT: Duration = Duration::from_millis(250);

/// Paces one direction of a broker's catch-up traffic. Bytes are paid for after they move, with time.
pub struct Throttle {
    debt: Mutex<Debt>,
}

struct Debt {
    paid_until: Instant,
    bytes_per_second: u64,
}

impl Throttle {
    pub fn new(now: Instant) -> Self {
        Self { debt: Mutex::new(Debt { paid_until: now, bytes_per_second: 1 }) }
    }

    /// When more bytes may move, if not now.
    pub fn blocked_until(&self, now: Instant, bytes_per_second: u64) -> Option<Instant> {
        let mut debt = self.debt.lock();
        debt.pay_at(now, bytes_per_second);
        Some(debt.paid_until).filter(|until| *until > now)
    }

    pub fn charge(&self, now: Instant, bytes: usize, bytes_per_second: u64) {
        let mut debt = self.debt.lock();
        debt.pay_at(now, bytes_per_second);
        let from = now.checked_sub(MAX_CREDIT).unwrap_or(now).max(debt.paid_until);
        debt.paid_until = from + Duration::from_secs_f64(bytes as f64 / debt.bytes_per_second as f64);
    }
}

impl Debt {
    /// Changes the rate. What is owed is bytes, so a rate that no longer holds delays nothing.
    fn pay_at(&mut self, now: Instant, bytes_per_second: u64) {
        let before = std::mem::replace(&mut self.bytes_per_second, bytes_per_second.max(1));
        if before != self.bytes_per_second && self.paid_until > now {
            self.paid_until = now + (self.paid_until - now).mul_f64(before as f64 / self.bytes_per_second as f64);
        }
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
            now = throttle.blocked_until(now, 1000).unwrap_or(now) + Duration::from_millis(40);
            throttle.charge(now, 100, 1000);
        }
        let took = throttle.blocked_until(now, 1000).unwrap() - start - Duration::from_secs(100);
        assert_eq!(took.as_millis(), 10_000 + 40 - MAX_CREDIT.as_millis());
    }

    #[test]
    fn a_debt_run_up_at_a_low_rate_is_paid_at_the_present_one() {
        let now = Instant::now();
        let throttle = Throttle::new(now);
        throttle.charge(now, 1024, 1);
        assert_eq!(throttle.blocked_until(now, 1024), Some(now + Duration::from_secs(1)));
        assert_eq!(throttle.blocked_until(now + Duration::from_secs(1), 1024), None);
    }
}
