//! The broker's counters. The data path only adds to them, with relaxed atomics and no lock.

mod errors;
mod histogram;
mod traffic;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use errors::ErrorCounts;
pub use histogram::Histogram;
pub(crate) use traffic::{TopicMeter, TopicMeters};

#[derive(Default)]
pub(crate) struct Meters {
    pub(crate) topics: TopicMeters,
    pub(crate) fsyncs: Histogram,
    /// The time from sending a follower a frame until it answers.
    pub(crate) replica_fetches: Histogram,
    pub(crate) replica_fetch_errors: ErrorCounts,
    pub(crate) cleaner_rounds: Counter,
    pub(crate) compactions: Counter,
}

/// A count that only rises.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
