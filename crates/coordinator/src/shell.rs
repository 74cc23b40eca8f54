//! What every coordinator exchanges with its shell: the time going in, and responses coming out.

use std::time::Instant;

use raftsman_ids::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Response<T> {
    pub value: T,
    /// The value rests on records that may not be replicated yet. Send it once every batch so far is committed.
    pub wait_for_commit: bool,
}

/// Timeouts run on the monotonic clock, so that a step of the wall clock expires no session.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
    /// Whether `wall` is sure enough to delete offsets and transactional ids by (rule 16).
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
