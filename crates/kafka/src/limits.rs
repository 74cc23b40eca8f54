//! The memory that all clients together may take: for requests that are still arriving, and replies that are unread.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The bytes that a connection may hold without counting them, which keeps small requests and replies off the shared
/// counters.
pub(crate) const UNCOUNTED_BYTES: usize = 64 << 10;
/// The size that clients' requests stay below unless they are configured otherwise.
const ORDINARY_REQUEST_BYTES: usize = 2 << 20;

pub(crate) struct Limits {
    requests: MemoryPool,
    replies: MemoryPool,
}

struct MemoryPool {
    limit: usize,
    used: AtomicUsize,
}

/// One connection's part of a pool, until it is dropped.
struct Share<'a> {
    pool: &'a MemoryPool,
    counted: usize,
}

pub(crate) struct RequestMemory<'a>(Share<'a>);

pub(crate) struct ReplyMemory<'a>(Share<'a>);

impl Limits {
    pub(crate) fn new(max_request_memory: usize, max_reply_memory: usize) -> Self {
        let pool = |limit| MemoryPool { limit, used: AtomicUsize::new(0) };
        Self { requests: pool(max_request_memory), replies: pool(max_reply_memory) }
    }

    pub(crate) fn request_memory(&self) -> RequestMemory<'_> {
        RequestMemory(Share { pool: &self.requests, counted: 0 })
    }

    pub(crate) fn reply_memory(&self) -> ReplyMemory<'_> {
        ReplyMemory(Share { pool: &self.replies, counted: 0 })
    }
}

impl RequestMemory<'_> {
    /// Records what the connection holds, and returns whether it may. Requests that are large, or that have
    /// `stalled`, may use only half of the memory, so that they cannot crowd out the rest.
    pub(crate) fn hold(&mut self, bytes: usize, stalled: bool) -> bool {
        let share = if stalled || bytes > ORDINARY_REQUEST_BYTES { 2 } else { 1 };
        self.0.count(bytes).is_none_or(|total| total <= self.0.pool.limit / share)
    }
}

impl ReplyMemory<'_> {
    /// Records what the connection holds, and returns whether it may. Replies that are `overdue` may use only half of
    /// the memory, so that clients which do not read cannot crowd out those which do. A reply's own size is not held
    /// against it, so that the largest can be sent too.
    pub(crate) fn hold(&mut self, bytes: usize, overdue: bool) -> bool {
        let share = if overdue { 2 } else { 1 };
        let may_hold = self.0.count(bytes).is_none_or(|total| total - self.0.counted <= self.0.pool.limit / share);
        if !may_hold {
            // At once, or others that look at the same moment would be closed for nothing.
            self.0.count(0);
        }
        may_hold
    }
}

impl Share<'_> {
    /// Records what the connection holds. Returns the pool's total, unless all of `bytes` go uncounted.
    fn count(&mut self, bytes: usize) -> Option<usize> {
        let counted = bytes.saturating_sub(UNCOUNTED_BYTES);
        let before = std::mem::replace(&mut self.counted, counted);
        if counted == 0 && before == 0 {
            return None;
        }
        let change = counted.wrapping_sub(before);
        let total = self.pool.used.fetch_add(change, Relaxed).wrapping_add(change);
        (counted > 0).then_some(total)
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.count(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_and_stalled_requests_give_way_to_ordinary_ones() {
        let limits = Limits::new(20 << 20, 0);
        let [mut large, mut ordinary, mut late] = [(); 3].map(|()| limits.request_memory());
        assert!(large.hold(10 << 20, false) && ordinary.hold(1 << 20, false));
        assert!(!late.hold(3 << 20, false) && !ordinary.hold(1 << 20, true));
        drop(large);
        assert!(late.hold(3 << 20, false) && ordinary.hold(1 << 20, true));
    }

    #[test]
    fn overdue_replies_give_way_and_small_ones_are_never_refused() {
        let limits = Limits::new(0, 20 << 20);
        let [mut first, mut second, mut late] = [(); 3].map(|()| limits.reply_memory());
        assert!(first.hold(100 << 20, true), "alone, a reply may have any size");
        assert!(!late.hold(1 << 20, false) && late.hold(UNCOUNTED_BYTES, true));
        assert!(first.hold(15 << 20, false) && second.hold(15 << 20, false));
        assert!(!first.hold(15 << 20, true) && late.hold(1 << 20, false));
    }
}
