//! Refusing writes before the disk is full, so that none ever fails for lack of room.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use raftsman_decisions::health::DiskRoom;
use raftsman_host::fs;
use raftsman_ids::Timestamp;
use raftsman_peer::broker::DiskSpace;
use tracing::{info, warn};

/// The disk is looked at again after this many bytes, or this long: others may be filling it too.
const MAX_CREDIT_BYTES: u64 = 4 << 20;
const MAX_CREDIT_MILLIS: u64 = 10;
/// A small disk keeps no more than this share in reserve.
const MAX_RESERVE_SHARE: u64 = 10;

/// Keeps a reserve for the Raft log, indexes, checkpoints and committed offsets.
pub(crate) struct Space {
    directory: PathBuf,
    reserve: u64,
    /// What may be written before the next look.
    credit: AtomicI64,
    looked_at: AtomicI64,
    is_full: AtomicBool,
}

impl Space {
    pub(crate) fn new(directory: PathBuf, reserve: u64) -> Self {
        Self {
            directory,
            reserve,
            credit: AtomicI64::new(0),
            looked_at: AtomicI64::new(0),
            is_full: AtomicBool::new(false),
        }
    }

    /// Whether there is room for records.
    pub(crate) fn admits(&self, bytes: usize, now: Timestamp) -> bool {
        let is_fresh = now.0.abs_diff(self.looked_at.load(Relaxed)) < MAX_CREDIT_MILLIS;
        if is_fresh && self.credit.fetch_sub(bytes as i64, Relaxed) > bytes as i64 {
            return true;
        }
        let Some(DiskSpace { free, reserve, .. }) = self.look() else { return true };
        let room = free.saturating_sub(reserve).checked_sub(bytes as u64).filter(|room| *room > 0);
        // Only real room counts as room again, or the last few bytes would have it flap.
        if room.is_none() && !self.is_full.swap(true, Relaxed) {
            warn!(
                "refusing writes: {free} bytes are free, and {reserve} are kept in reserve; delete records or add room"
            );
        } else if room.is_some_and(|room| room > reserve.min(MAX_CREDIT_BYTES)) && self.is_full.swap(false, Relaxed) {
            info!("taking writes again: {free} bytes are free");
        }
        let room = room.filter(|_| !self.is_full.load(Relaxed));
        self.credit.store(room.unwrap_or(0).min(MAX_CREDIT_BYTES).cast_signed(), Relaxed);
        self.looked_at.store(now.0, Relaxed);
        room.is_some()
    }

    /// Whether there is room for committed offsets. They may use half of the reserve, since consumers must be able to
    /// go on.
    pub(crate) fn admits_offsets(&self, now: Timestamp) -> bool {
        self.admits(0, now) || self.look().is_none_or(|disk| disk.free > disk.reserve / 2)
    }

    pub(crate) fn is_full(&self) -> bool {
        !self.admits(0, Timestamp::now())
    }

    /// Room is low within as much again as the reserve, so that disks which fill together are all low when one is full.
    pub(crate) fn room(&self) -> DiskRoom {
        let is_low = |disk: DiskSpace| disk.free < disk.reserve + disk.reserve.max(2 * MAX_CREDIT_BYTES);
        match self.is_full() {
            true => DiskRoom::Full,
            false if self.look().is_some_and(is_low) => DiskRoom::Low,
            false => DiskRoom::Ample,
        }
    }

    pub(crate) fn look(&self) -> Option<DiskSpace> {
        let disk = fs::capacity(&self.directory).ok().filter(|disk| disk.total > 0)?;
        let (size, free) = (disk.total, disk.available);
        Some(DiskSpace { size, free, reserve: self.reserve.min(size / MAX_RESERVE_SHARE) })
    }
}
