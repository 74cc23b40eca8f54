//! What all clients together may take of a broker: connections, and memory for requests that are still arriving.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use raftsman_broker::descriptor_share;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The bytes that a connection may hold without counting them, which keeps small requests off the shared counter.
pub(crate) const UNCOUNTED_BYTES: usize = 64 << 10;
/// The size that clients' requests stay below unless they are configured otherwise.
const ORDINARY_REQUEST_BYTES: usize = 2 << 20;

pub(crate) struct Limits {
    pub(crate) max_connections: usize,
    connections: Arc<Semaphore>,
    max_request_memory: usize,
    request_memory: AtomicUsize,
}

/// One connection's part of the request memory, until it is dropped.
pub(crate) struct RequestMemory<'a> {
    limits: &'a Limits,
    counted: usize,
}

impl Limits {
    pub(crate) fn new(max_connections: usize, max_request_memory: usize) -> Self {
        let max_connections = max_connections.min(descriptor_share());
        let connections = Arc::new(Semaphore::new(max_connections));
        Self { max_connections, connections, max_request_memory, request_memory: AtomicUsize::new(0) }
    }

    pub(crate) fn admit_connection(&self) -> Option<OwnedSemaphorePermit> {
        self.connections.clone().try_acquire_owned().ok()
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.max_connections - self.connections.available_permits()
    }

    pub(crate) fn request_memory(&self) -> RequestMemory<'_> {
        RequestMemory { limits: self, counted: 0 }
    }
}

impl RequestMemory<'_> {
    /// Records what the connection holds, and returns whether it may. Requests that are large, or that have
    /// `stalled`, may use only half of the memory, so that they cannot crowd out the rest.
    pub(crate) fn hold(&mut self, bytes: usize, stalled: bool) -> bool {
        let counted = bytes.saturating_sub(UNCOUNTED_BYTES);
        let before = std::mem::replace(&mut self.counted, counted);
        if counted == 0 && before == 0 {
            return true;
        }
        let change = counted.wrapping_sub(before);
        let total = self.limits.request_memory.fetch_add(change, Relaxed).wrapping_add(change);
        let share = if stalled || bytes > ORDINARY_REQUEST_BYTES { 2 } else { 1 };
        counted == 0 || total <= self.limits.max_request_memory / share
    }
}

impl Drop for RequestMemory<'_> {
    fn drop(&mut self) {
        self.hold(0, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_and_stalled_requests_give_way_to_ordinary_ones() {
        let limits = Limits::new(1, 20 << 20);
        let [mut large, mut ordinary, mut late] = [(); 3].map(|()| limits.request_memory());
        assert!(large.hold(10 << 20, false) && ordinary.hold(1 << 20, false));
        assert!(!late.hold(3 << 20, false) && !ordinary.hold(1 << 20, true));
        drop(large);
        assert!(late.hold(3 << 20, false) && ordinary.hold(1 << 20, true));
    }
}
