//! Keeping count of what a log has changed and not yet synced.

use raftsman_ids::Offset;

/// Which of a log's changes are on disk, and so what a power cut would lose.
#[derive(Clone, Copy, Default)]
pub(crate) struct Durability {
    pub(crate) synced_end: Offset,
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
}
