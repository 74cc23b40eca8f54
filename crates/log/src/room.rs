//! The reserve of bytes and of inodes that logs leave on their disk, for Raft, small files and the making of room.

use std::path::Path;

use raftsman_host::fs::{self, Capacity};

/// The inodes in reserve, which are enough for thousands of logs to store a new start or a checkpoint.
const RESERVE_INODES: u64 = 16_384;
/// A small disk keeps no more than a tenth of its bytes, or of its inodes, in reserve.
const MAX_RESERVE_SHARE: u64 = 10;

/// What a disk had free when it was looked at, and its reserve.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub size: u64,
    pub bytes: FreeAndReserved,
    /// `None` if the file system does not count inodes.
    pub inodes: Option<FreeAndReserved>,
}

/// A number of bytes or of inodes.
#[derive(Clone, Copy, Debug)]
pub struct FreeAndReserved {
    pub free: u64,
    pub reserve: u64,
}

/// What room is wanted for, which decides how much must be left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// Preallocation leaves twice the reserve, so that it is never why writes are refused.
    Preallocation,
    /// A new replica leaves twice the reserve of inodes, so that a topic too wide for the disk does not stop the
    /// others. It takes few bytes, and may use a quarter of their reserve.
    NewReplica,
    /// Clients' records, and compaction, leave the reserve.
    Records,
    /// Committed offsets, checkpoints, and the files for records that were admitted may use half of the reserve.
    Internal,
}

/// Why a claim is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    #[error("the disk is nearly full: {free} bytes are free, and {kept} are kept in reserve")]
    Bytes { free: u64, kept: u64 },
    #[error("the disk is nearly out of inodes: {free} are free, and {kept} are kept in reserve")]
    Inodes { free: u64, kept: u64 },
}

impl Room {
    /// Looks at the disk that holds `path`. `None` if it does not tell its size.
    pub fn look(path: &Path, reserve_bytes: u64) -> Option<Self> {
        fs::capacity(path).ok().filter(|disk| disk.total > 0).map(|disk| Self::of(disk, reserve_bytes))
    }

    /// Looks at the disk, and checks one claim. A disk that does not tell its size has room.
    pub fn claim(path: &Path, reserve_bytes: u64, claim: Claim, bytes: u64) -> Result<(), Shortage> {
        Self::look(path, reserve_bytes).map_or(Ok(()), |room| room.spare_after(claim, bytes).map(drop))
    }

    /// The bytes that `claim` could still take after `bytes`. It is also refused if it could make no more files.
    pub fn spare_after(&self, claim: Claim, bytes: u64) -> Result<u64, Shortage> {
        let (quarters_of_bytes, quarters_of_inodes) = match claim {
            Claim::Preallocation => (8, 0),
            Claim::NewReplica => (3, 8),
            Claim::Records => (4, 4),
            Claim::Internal => (2, 2),
        };
        let (free, kept) = (self.bytes.free, self.bytes.reserve * quarters_of_bytes / 4);
        let spare = free.checked_sub(kept + bytes).filter(|spare| *spare > 0).ok_or(Shortage::Bytes { free, kept })?;
        match self.inodes.map(|inodes| (inodes.free, inodes.reserve * quarters_of_inodes / 4)) {
            Some((free, kept)) if free <= kept => Err(Shortage::Inodes { free, kept }),
            _ => Ok(spare),
        }
    }

    fn of(disk: Capacity, reserve_bytes: u64) -> Self {
        let share =
            |free, total: u64, reserve: u64| FreeAndReserved { free, reserve: reserve.min(total / MAX_RESERVE_SHARE) };
        Self {
            size: disk.total,
            bytes: share(disk.available, disk.total, reserve_bytes),
            inodes: disk.inodes.map(|inodes| share(inodes.available, inodes.total, RESERVE_INODES)),
        }
    }
}

#[cfg(test)]
mod tests {
    use raftsman_host::fs::Inodes;

    use super::Claim::*;
    use super::*;

    /// The claims that a disk of 1,000 bytes grants, and if it counts them, of 1,000 inodes.
    fn granted(available: u64, inodes: Option<u64>) -> Vec<Claim> {
        let inodes = inodes.map(|available| Inodes { total: 1000, available });
        let room = Room::of(Capacity { total: 1000, available, inodes }, 1 << 30);
        let claims = [Preallocation, NewReplica, Records, Internal].into_iter();
        claims.filter(|claim| room.spare_after(*claim, 10).is_ok()).collect()
    }

    #[test]
    fn as_bytes_run_out_internal_work_is_the_last_to_be_refused() {
        assert_eq!(granted(211, None), [Preallocation, NewReplica, Records, Internal]);
        assert_eq!(granted(210, None), [NewReplica, Records, Internal]);
        assert_eq!(granted(110, None), [NewReplica, Internal]);
        assert_eq!(granted(85, None), [Internal]);
        assert_eq!(granted(60, None), []);
    }

    #[test]
    fn as_inodes_run_out_new_replicas_are_the_first_to_be_refused() {
        assert_eq!(granted(150, Some(201)), [NewReplica, Records, Internal]);
        assert_eq!(granted(150, Some(200)), [Records, Internal]);
        assert_eq!(granted(150, Some(100)), [Internal]);
        assert_eq!(granted(150, Some(50)), []);
    }
}
