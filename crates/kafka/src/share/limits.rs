//! How much a ShareFetch may be given, and how long it may wait.

use std::time::{Duration, Instant};

use kafka_protocol::messages::ShareFetchRequest;
use raftsman_coordinator::shares::Demand;

use crate::caller::Caller;
use crate::translate::millis;

/// `share.acquire.mode=record_limit` (KIP-1206).
const RECORD_LIMIT: i8 = 1;
/// The most records in a response, in bytes, beyond its first batch. They are all in memory until they are sent.
const MAX_RESPONSE_BYTES: usize = 4 << 20;
/// How long a fetch waits for records that are on their way, even if it asked for less. A client that never waits would
/// otherwise never get any.
pub(super) const PENDING_WAIT: Duration = Duration::from_secs(2);

pub(super) struct FetchLimits {
    pub(super) demand: Demand,
    pub(super) min_bytes: usize,
    pub(super) max_bytes: usize,
    pub(super) arrived: Instant,
    pub(super) deadline: Instant,
    /// The deadline while a partition's records are on their way.
    pub(super) pending_deadline: Instant,
}

impl FetchLimits {
    pub(super) fn of(request: &ShareFetchRequest, caller: &Caller, arrived: Instant) -> Self {
        let allowed = caller.quotas.fetch_allowance().map_or(i32::MAX, |allowance| allowance.bytes);
        let max_bytes = usize::try_from(request.max_bytes.min(allowed)).unwrap_or(0);
        let max_bytes = max_bytes.min(caller.settings.max_fetch_bytes).min(MAX_RESPONSE_BYTES);
        let max_wait = millis(request.max_wait_ms).unwrap_or_default();
        Self {
            demand: Demand::new(request.max_records as usize, request.share_acquire_mode == RECORD_LIMIT),
            min_bytes: usize::try_from(request.min_bytes).unwrap_or(0).min(max_bytes),
            max_bytes,
            arrived,
            deadline: arrived + max_wait,
            pending_deadline: arrived + max_wait.max(PENDING_WAIT),
        }
    }

    pub(super) fn is_reached(&self) -> bool {
        self.demand.records() == 0 || self.demand.has_records() && self.max_bytes == 0
    }
}
