//! Counts a connection's calls that may say nothing for hours, so that it is not closed as idle meanwhile.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

#[derive(Default)]
pub(crate) struct LongCalls {
    running: AtomicUsize,
    /// The response of one that has just ended is yet to be written.
    has_ended: AtomicBool,
}

/// Counts as running until it is dropped.
pub(crate) struct LongCall(Arc<LongCalls>);

impl LongCalls {
    pub(crate) fn begin(self: &Arc<Self>) -> LongCall {
        self.running.fetch_add(1, SeqCst);
        LongCall(self.clone())
    }

    /// Whether any has run since this was last asked.
    pub(crate) fn any_lately(&self) -> bool {
        self.running.load(SeqCst) > 0 || self.has_ended.swap(false, SeqCst)
    }
}

impl Drop for LongCall {
    fn drop(&mut self) {
        self.0.has_ended.store(true, SeqCst);
        self.0.running.fetch_sub(1, SeqCst);
    }
}
