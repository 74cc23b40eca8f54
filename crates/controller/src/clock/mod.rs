//! The wall clock, checked against the other nodes' so that one wrong clock deletes nothing (rule 16).

mod majority;
mod watcher;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_host::time;
use raftsman_ids::{NodeId, Timestamp};

use majority::{MAX_SKEW, Readings, skew};
pub(crate) use watcher::{ClusterClocks, Watcher};

/// The majority's time is known only as well as a heartbeat's delay, so within this the node's own clock is better.
const PRECISION: Duration = Duration::from_secs(2);

pub struct Clock {
    origin: Instant,
    /// The majority's time at `origin`. Each reading checks the node's own clock against it, so a step is caught at once.
    time_at_origin: AtomicI64,
    /// A majority of the clocks agree, and the node is in touch with most voters.
    is_confirmed: AtomicBool,
    readings: Mutex<Readings>,
    /// Why the node expires nothing, once that has lasted a moment.
    problem: Mutex<Option<String>>,
}

impl Default for Clock {
    fn default() -> Self {
        Self {
            origin: time::now(),
            time_at_origin: AtomicI64::new(Timestamp::now().0),
            is_confirmed: AtomicBool::new(false),
            readings: Mutex::default(),
            problem: Mutex::default(),
        }
    }
}

impl Clock {
    /// The time to stamp anything with. It is the majority's where this node's clock differs, since what a slow clock
    /// had stamped would expire early by a right one.
    pub fn now(&self) -> Timestamp {
        let (own, agreed) = (Timestamp::now(), self.agreed_at(time::now()));
        if skew(own, agreed) <= PRECISION { own } else { agreed }
    }

    /// Whether anything may be deleted for its age, as [`Self::now`] gives it.
    pub fn may_expire(&self) -> bool {
        self.is_confirmed.load(Relaxed) && skew(Timestamp::now(), self.agreed_at(time::now())) <= MAX_SKEW
    }

    pub(crate) fn handle_heartbeat(&self, node: NodeId, time: Timestamp) {
        self.readings.lock().handle_reading(node, time, time::now());
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        self.is_confirmed.load(Relaxed)
    }

    /// The other nodes' clocks that were heard lately, as they stand now.
    pub(crate) fn recent_readings(&self) -> Vec<(NodeId, Timestamp)> {
        self.readings.lock().recent(time::now()).collect()
    }

    pub(crate) fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    fn agreed_at(&self, at: Instant) -> Timestamp {
        Timestamp(self.time_at_origin.load(Relaxed)) + (at - self.origin)
    }

    fn set(&self, time: Timestamp, at: Instant) {
        self.time_at_origin.store(time.0.saturating_sub((at - self.origin).as_millis() as i64), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_far_from_the_majoritys_stamps_their_time_and_expires_nothing() {
        let (clock, day) = (Clock::default(), Duration::from_hours(24));
        assert!(!clock.may_expire(), "it has been compared with none");
        clock.is_confirmed.store(true, Relaxed);
        assert!(clock.may_expire());
        clock.set(Timestamp::now() + day, Instant::now());
        assert!(!clock.may_expire());
        assert!(skew(clock.now(), Timestamp::now() + day) < MAX_SKEW);
    }
}
