//! When a log is synced though no commit is waiting: for `flush.ms`, for steady writeback, and for checkpoints.

use std::time::{Duration, Instant};

/// A log is synced when this much is new. Writes are held up for less by many small syncs than by a few large ones.
const WRITEBACK_BYTES: u64 = 1 << 20;
/// A log is checkpointed when this much is new, which bounds what a restart scans.
const CHECKPOINT_BYTES: u64 = 32 << 20;
/// Writeback takes a third of the CPU, so it waits for a burst of over this many bytes a second, up to these limits.
const BURST_RATE: f64 = 16e6;
const MAX_BURST_TIME: Duration = Duration::from_secs(3);
const MAX_BURST_BYTES: u64 = 256 << 20;
/// A quiet log is checkpointed after this long, unless it has so little that scanning it costs less.
const CHECKPOINT_AGE: Duration = Duration::from_secs(30);
const NEGLIGIBLE_BYTES: u64 = 64 << 10;

/// How long a log has had work for `flush.ms` and for a checkpoint, counted from the tick that first saw it.
#[derive(Debug, Default)]
pub(crate) struct SyncSchedule {
    unsynced_since: Option<Instant>,
    uncheckpointed_since: Option<Instant>,
}

/// What a log holds that is not yet durable.
#[derive(Clone, Copy, Debug, Default)]
pub struct DirtyBytes {
    /// What is neither in the journal nor synced in the segments.
    pub unsynced: u64,
    /// What a sync of the segments would write.
    pub in_segments: u64,
    /// About how much a restart would have to scan.
    pub uncheckpointed: u64,
    /// Whether the log's directory has yet to be synced, as a new one's has.
    pub awaits_first_sync: bool,
}

/// The work of one sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writeback {
    Sync,
    /// Also moves the recovery point, from which a restart scans the log.
    Checkpoint,
}

impl SyncSchedule {
    pub(crate) fn start_flush_timer(&mut self, now: Instant) {
        self.unsynced_since.get_or_insert(now);
    }

    /// Whether unsynced records have waited for `flush.ms`, which is `limit`.
    pub(crate) fn flush_is_due(&self, now: Instant, limit: Duration) -> bool {
        limit.is_zero() || self.unsynced_since.is_some_and(|since| now.saturating_duration_since(since) >= limit)
    }

    pub(crate) fn poll_writeback(&mut self, now: Instant, dirty: DirtyBytes) -> Option<Writeback> {
        let since = dirty.awaits_checkpoint().then(|| *self.uncheckpointed_since.get_or_insert(now))?;
        due_writeback(dirty.in_segments, dirty.uncheckpointed, now - since)
    }

    pub(crate) fn handle_sync_start(&mut self, work: Writeback) {
        self.unsynced_since = None;
        if work == Writeback::Checkpoint {
            self.uncheckpointed_since = None;
        }
    }
}

impl DirtyBytes {
    pub(crate) fn awaits_checkpoint(&self) -> bool {
        self.uncheckpointed > NEGLIGIBLE_BYTES
    }
}

/// The writeback that is due for a log that has gained `new_bytes` in the `age` since its last checkpoint.
fn due_writeback(unsynced_bytes: u64, new_bytes: u64, age: Duration) -> Option<Writeback> {
    let is_burst = new_bytes as f64 > BURST_RATE * age.as_secs_f64();
    if is_burst && age < MAX_BURST_TIME && new_bytes < MAX_BURST_BYTES {
        None
    } else if new_bytes >= CHECKPOINT_BYTES || age >= CHECKPOINT_AGE {
        Some(Writeback::Checkpoint)
    } else {
        (unsynced_bytes >= WRITEBACK_BYTES).then_some(Writeback::Sync)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_log_is_synced_in_small_steps_and_a_burst_goes_first() {
        for (unsynced_kib, new_mib, millis, expected) in [
            (1023, 20, 3000, None),
            (1024, 20, 3000, Some(Writeback::Sync)),
            (1, 32, 5000, Some(Writeback::Checkpoint)),
            (1, 1, 30_000, Some(Writeback::Checkpoint)),
            (200 << 10, 200, 2900, None),
            (200 << 10, 200, 3000, Some(Writeback::Checkpoint)),
            (256 << 10, 256, 500, Some(Writeback::Checkpoint)),
        ] {
            let due = due_writeback(unsynced_kib << 10, new_mib << 20, Duration::from_millis(millis));
            assert_eq!(due, expected, "{unsynced_kib} KiB of {new_mib} MiB in {millis} ms");
        }
    }
}
