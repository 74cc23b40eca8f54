//! The monotonic clock and the wall clock. Their readings are `std`'s own types, which are plain values.

use std::time::{Duration, Instant, SystemTime};

/// Reads the monotonic clock.
#[inline]
pub fn now() -> Instant {
    if_simulated!(simulated::now());
    Instant::now()
}

/// The time that has passed since `earlier`, or zero if that is still to come.
#[inline]
pub fn since(earlier: Instant) -> Duration {
    now().saturating_duration_since(earlier)
}

/// Reads the wall clock, which may step in either direction.
#[inline]
pub fn wall_clock() -> SystemTime {
    if_simulated!(simulated::wall_clock());
    SystemTime::now()
}
