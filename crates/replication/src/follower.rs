//! A replica's state while it follows one leader in one epoch.

use std::time::Instant;

use raftsman_ids::{LeaderEpoch, NodeId, Offset};

use crate::divergence::DivergingEpoch;
use crate::log_view::{EpochStart, LogPosition, LogView};

#[derive(Debug)]
pub(crate) struct Follower {
    leader: NodeId,
    epoch: LeaderEpoch,
    high_watermark: Offset,
    /// The leader's high watermark, which under a new leader may be lower than the follower's.
    leader_high_watermark: Offset,
    synced_end: Option<Offset>,
    /// The start of the leader's log, as it last gave it.
    pub(crate) leader_log_start: Offset,
    /// Whether the leader's stream reaches the log, so that a consumer which waits here will get the next record.
    pub(crate) is_fed: bool,
    /// When a consumer last fetched here, unless that is long ago.
    pub(crate) read_at: Option<Instant>,
}

/// How a follower must truncate its log before it fetches again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Truncation {
    pub to: Offset,
    /// The log must be emptied and forget its epochs, and begin again at `to`.
    pub starts_over: bool,
    /// The cut is below the high watermark. Only an unclean election or a broken promise leads here.
    pub loses_committed: bool,
    /// The log's last epoch is one that the metadata has lost track of. Its records may be committed too, since the
    /// stored high watermark can be behind.
    pub loses_untracked: bool,
}

impl Truncation {
    /// Whether the records that are cut must be copied aside first.
    pub fn keeps_copy(&self) -> bool {
        self.loses_committed || self.loses_untracked
    }
}

impl Follower {
    /// A new follower truncates nothing. What lies above `high_watermark` may well be committed, and only the leader
    /// can say (rule 4).
    pub(crate) fn new(leader: NodeId, epoch: LeaderEpoch, high_watermark: Offset) -> Self {
        Self {
            leader,
            epoch,
            high_watermark,
            leader_high_watermark: Offset(0),
            synced_end: None,
            leader_log_start: Offset(0),
            is_fed: false,
            read_at: None,
        }
    }

    pub(crate) fn leader(&self) -> NodeId {
        self.leader
    }

    pub(crate) fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    pub(crate) fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    pub(crate) fn leader_high_watermark(&self) -> Offset {
        self.leader_high_watermark
    }

    /// The offset that fetches report to be on disk. It is unknown until the start of the epoch is there too (rule 7).
    pub(crate) fn synced_end(&self) -> Option<Offset> {
        self.synced_end
    }

    /// Whether a log at `position`, which is on disk up to `synced_end`, must be synced now (rule 12).
    pub(crate) fn needs_sync(&self, position: LogPosition, synced_end: Offset, is_in_sync: bool) -> bool {
        let is_idle = is_in_sync && self.leader_high_watermark.min(synced_end) >= position.end;
        position.reached_epoch == Some(self.epoch) && self.synced_end < Some(position.end) && !is_idle
    }

    /// A sync has finished. When it began, the log had reached `reached_epoch`.
    pub(crate) fn handle_sync(&mut self, reached_epoch: Option<LeaderEpoch>, synced_end: Offset) {
        if reached_epoch == Some(self.epoch) {
            self.synced_end = Some(synced_end);
        }
    }

    /// The leader's records have been appended. The leader sends `epoch_start` until the follower reports that it has
    /// reached it. Returns that start once the log must record it (rule 7).
    pub(crate) fn handle_copied(
        &mut self,
        log: &impl LogView,
        high_watermark: Offset,
        epoch_start: Option<Offset>,
    ) -> Option<EpochStart> {
        self.leader_high_watermark = high_watermark;
        self.high_watermark = self.high_watermark.max(high_watermark.min(log.end()));
        epoch_start.filter(|start| log.end() >= *start).map(|offset| EpochStart { epoch: self.epoch, offset })
    }

    /// Says where to truncate before fetching again. Each cut shortens the log or empties it, so the two come to agree.
    pub(crate) fn handle_divergence(&mut self, log: &impl LogView, divergence: DivergingEpoch) -> Truncation {
        let own_limit = divergence.epoch.map(|epoch| log.end_of_epoch(epoch).map_or(log.start(), |(_, end)| end));
        let to = own_limit.map_or(divergence.end, |limit| limit.min(divergence.end));
        // Where the leader cannot place the epoch, only what is below the high watermark is sure, and the leader has
        // deleted that. To stop there on the way would leave an in-sync replica short of committed offsets.
        // And a log that retention has emptied has nothing to cut, yet remembers the epoch that is in dispute.
        let starts_over = own_limit.is_none() || to >= log.end();
        let loses_committed = to < self.high_watermark;
        let is_untracked = |last: LeaderEpoch| last > self.epoch || last.predates_recovery(self.epoch);
        let loses_untracked = log.position().last_epoch.is_some_and(is_untracked);
        self.high_watermark = self.high_watermark.min(to);
        Truncation { to, starts_over, loses_committed, loses_untracked }
    }

    /// The log was truncated or emptied. It may end elsewhere than was asked, since batches are cut whole.
    pub(crate) fn handle_truncated(&mut self, log: &impl LogView) {
        self.high_watermark = self.high_watermark.clamp(log.start(), log.end());
        self.synced_end = self.synced_end.min(Some(log.end()));
    }
}
