//! Keeping count of what a log has changed and not yet synced.

use raftsman_ids::Offset;

/// Which of a log's changes are on disk, and so what a power cut would lose.
#[derive(Clone, Copy, Default)]
pub(crate) struct Durability {
    /// The segments are synced up to this offset.
    pub(crate) segments_end: Offset,
    /// The journal holds whatever the segments may lose below this offset.
    pub(crate) journaled_end: Offset,
    /// How many of the bytes in `records` lie below `journaled_end`.
    journaled_bytes: u64,
    /// The recovery point's offset. The indexes of segments that end above it may be unsynced.
    pub(crate) checkpoint_end: Offset,
    /// The bytes appended.
    pub(crate) records: ChangeCounter,
    /// Changes since the last checkpoint: the bytes appended, and one for any other change.
    pub(crate) recovery_point: ChangeCounter,
    pub(crate) directory: ChangeCounter,
    pub(crate) reached_epoch: ChangeCounter,
    /// Changes to the topic id, and to the directory's entry in its parent.
    pub(crate) identity: ChangeCounter,
}

/// Counts the changes of one kind that were made and synced. A flag would not do, since more may come while a job runs.
#[derive(Clone, Copy, Default)]
pub(crate) struct ChangeCounter {
    made: u64,
    synced: u64,
}

impl ChangeCounter {
    pub(crate) fn touch(&mut self) {
        self.made += 1;
    }

    pub(crate) fn made(self) -> u64 {
        self.made
    }

    pub(crate) fn unsynced(self) -> u64 {
        self.made - self.synced
    }

    pub(crate) fn is_dirty(self) -> bool {
        self.unsynced() > 0
    }

    pub(crate) fn reach(&mut self, goal: Self) {
        self.synced = self.synced.max(goal.made);
    }
}

impl Durability {
    pub(crate) fn appended(&mut self, bytes: u64) {
        self.records.made += bytes;
        self.recovery_point.made += bytes;
    }

    pub(crate) fn journaled(&mut self, end: Offset, appended_bytes: u64) {
        (self.journaled_end, self.journaled_bytes) = (end, appended_bytes);
    }

    /// The bytes that neither a sync of the segments nor the journal has made durable.
    pub(crate) fn unsynced_bytes(&self) -> u64 {
        self.records.made - self.records.synced.max(self.journaled_bytes)
    }
}
