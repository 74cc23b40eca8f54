//! The memory that clients may make a node's coordinators use.
//!
//! Sizes are estimates of what the state takes on the heap. A budget only ever refuses a request: whatever is in the log
//! is loaded and counted, even beyond the limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A newcomer is admitted only while this many like it would fit, so large ones are refused long before small ones.
const NEWCOMER_MARGIN: usize = 8;

/// A number of bytes that all of a node's shards share. A clone is the same budget.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Pool>);

#[derive(Debug)]
struct Pool {
    limit: usize,
    used: AtomicUsize,
    refusals: AtomicUsize,
}

/// One shard's part of a budget, until the shard is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Pool { limit, used: AtomicUsize::new(0), refusals: AtomicUsize::new(0) }))
    }

    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// How many requests have been refused since the last call, for the shell to log.
    pub fn take_refusals(&self) -> usize {
        self.0.refusals.swap(0, Relaxed)
    }

    /// Whether something may grow to `size`. It may take as much as it leaves free, so the largest stop growing first.
    pub(crate) fn admits_growth_to(&self, size: usize) -> bool {
        self.has_free(size)
    }

    /// Whether something new of `size` may begin. The last quarter is kept for what exists already.
    pub(crate) fn admits_newcomer(&self, size: usize) -> bool {
        self.has_free(self.0.limit / 4 + NEWCOMER_MARGIN * size)
    }

    fn has_free(&self, bytes: usize) -> bool {
        let has_free = bytes <= self.0.limit.saturating_sub(self.used());
        if !has_free {
            self.0.refusals.fetch_add(1, Relaxed);
        }
        has_free
    }

    pub(crate) fn open_charge(&self) -> Charge {
        Charge { budget: self.clone(), bytes: 0 }
    }
}

impl Charge {
    /// Records that something in the shard has changed its size.
    pub(crate) fn resize(&mut self, before: usize, after: usize) {
        if before != after {
            self.bytes = (self.bytes + after).checked_sub(before).expect("only what was charged is given back");
            self.budget.0.used.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(self.bytes, 0);
    }
}
