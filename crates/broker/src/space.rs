//! Refusing writes before the disk is full, so that none ever fails for lack of room.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use raftsman_decisions::health::DiskRoom;
use raftsman_ids::Timestamp;
use raftsman_log::{Claim, Room, Shortage};
use tracing::{info, warn};

/// The disk is looked at again after this many bytes, or this long: others may be filling it too.
const MAX_CREDIT_BYTES: u64 = 4 << 20;
const MAX_CREDIT_MILLIS: u64 = 10;
/// A disk that was short of inodes takes writes again once it has this many to spare, or a tenth of its reserve.
const RESUME_INODES: u64 = 256;

/// Keeps records out of the reserve of bytes and of inodes, which [`Room`] defines.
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
        let Some(room) = self.look() else { return true };
        let spare = room.spare_after(Claim::Records, bytes as u64);
        // Only real room counts as room again, or the last few bytes would have it flap.
        let has_inodes = room.inodes.is_none_or(|own| own.free > own.reserve + RESUME_INODES.min(own.reserve / 10));
        match spare {
            Err(shortage) if !self.is_full.swap(true, Relaxed) => {
                warn!("refusing writes, because {shortage}; delete records or topics, or add room");
            }
            Ok(spare)
                if spare > room.bytes.reserve.min(MAX_CREDIT_BYTES)
                    && has_inodes
                    && self.is_full.swap(false, Relaxed) =>
            {
                info!("taking writes again: {} bytes are free", room.bytes.free);
            }
            _ => {}
        }
        let spare = spare.ok().filter(|_| !self.is_full.load(Relaxed));
        self.credit.store(spare.unwrap_or(0).min(MAX_CREDIT_BYTES).cast_signed(), Relaxed);
        self.looked_at.store(now.0, Relaxed);
        spare.is_some()
    }

    /// Whether there is room for committed offsets. They may use half of the reserve, since consumers must be able to
    /// go on.
    pub(crate) fn admits_offsets(&self, now: Timestamp) -> bool {
        self.admits(0, now) || Room::claim(&self.directory, self.reserve, Claim::Internal, 0).is_ok()
    }

    /// Whether records are refused, for lack of bytes or of inodes.
    pub(crate) fn is_full(&self) -> bool {
        !self.admits(0, Timestamp::now())
    }

    /// Room is low within as much again as the reserve, so that disks which fill together are all low when one is full.
    pub(crate) fn room(&self) -> DiskRoom {
        let is_low = |Room { bytes, inodes, .. }| {
            bytes.free < bytes.reserve + bytes.reserve.max(2 * MAX_CREDIT_BYTES)
                || inodes.is_some_and(|inodes| inodes.free < 2 * inodes.reserve)
        };
        match self.is_full() {
            true => DiskRoom::Full,
            false if self.look().is_some_and(is_low) => DiskRoom::Low,
            false => DiskRoom::Ample,
        }
    }

    /// Whether the disk is too short of inodes to take a new replica.
    pub(crate) fn lacks_inodes(&self) -> bool {
        matches!(Room::claim(&self.directory, self.reserve, Claim::NewReplica, 0), Err(Shortage::Inodes { .. }))
    }

    pub(crate) fn look(&self) -> Option<Room> {
        Room::look(&self.directory, self.reserve)
    }
}
