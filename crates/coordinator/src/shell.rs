//! What every coordinator exchanges with its shell: the time going in, and responses coming out.

use std::time::Instant;

use raftsman_ids::Timestamp;

/// A coordinator's response to a request, and when the shell may send it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Response<T> {
    pub value: T,
    /// Whether the value depends on records that may not be replicated yet. If so, the shell sends it only once every
    /// batch so far is committed.
    pub wait_for_commit: bool,
}

/// The current time. Timeouts run on the monotonic clock, so that a jump of the wall clock expires no session.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
    /// Whether `wall` is trusted enough to expire offsets and transactional ids (rule 16 of docs/replication.md).
    pub may_expire: bool,
}

impl<T> Response<T> {
    pub(crate) fn at_once(value: T) -> Self {
        Self { value, wait_for_commit: false }
    }

    pub(crate) fn once_committed(value: T) -> Self {
        Self { value, wait_for_commit: true }
    }
}
