//! What replication needs to know about a log.

use raftsman_ids::{LeaderEpoch, Offset};

/// A read-only view of a replica's log. Every method answers from memory.
pub trait LogView {
    fn start(&self) -> Offset;
    fn end(&self) -> Offset;
    fn position(&self) -> LogPosition;
    /// Everything below this offset is on disk.
    fn synced_end(&self) -> Offset;
    /// The largest epoch among the log's batches that is not above `epoch`, and where its batches end.
    fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)>;
    /// Whether compaction may have removed a tombstone or a marker at `offset` or after it (rule 15).
    fn has_removals_from(&self, offset: Offset) -> bool;
}

/// Where a log ends, as a fetch reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogPosition {
    pub end: Offset,
    /// The epoch of the last batch.
    pub last_epoch: Option<LeaderEpoch>,
    /// The latest epoch whose start the log has reached, even an epoch without batches.
    pub reached_epoch: Option<LeaderEpoch>,
}

/// The start of a leader epoch. A log must record that it has reached it, since recovery ranks logs by that (rule 7).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochStart {
    pub epoch: LeaderEpoch,
    pub offset: Offset,
}
