//! The epochs of a fetch session (KIP-227).

/// The epoch of a session's next request. It wraps to 1, since 0 and -1 open and close a session.
pub fn next_session_epoch(epoch: i32) -> i32 {
    epoch.checked_add(1).unwrap_or(1)
}
