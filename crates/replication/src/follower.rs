use raftsman_ids::{LeaderEpoch, NodeId, Offset};

use crate::{Divergence, History, Position};

/// One replica, for as long as it follows one leader in one epoch.
#[derive(Debug)]
pub struct Follower {
    leader: NodeId,
    epoch: LeaderEpoch,
    high_watermark: Offset,
    /// A new leader's may be lower than the follower's own.
    leader_high_watermark: Offset,
    synced_end: Option<Offset>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Truncation {
    pub to: Offset,
    /// The log must be emptied and forget its epochs, and begin again at `to`.
    pub starts_over: bool,
    /// The cut is below the high watermark. Only an unclean election or a broken promise leads here.
    pub loses_committed: bool,
}

impl Follower {
    /// Nothing is truncated here. What lies above `high_watermark` may well be committed, and only the leader
    /// can say (rule 4).
    pub fn new(leader: NodeId, epoch: LeaderEpoch, high_watermark: Offset) -> Self {
        Self { leader, epoch, high_watermark, leader_high_watermark: Offset(0), synced_end: None }
    }

    pub fn leader(&self) -> NodeId {
        self.leader
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// What a fetch reports to be on disk. It is unknown until the start of the epoch is there too (rule 7).
    pub fn synced_end(&self) -> Option<Offset> {
        self.synced_end
    }

    /// Whether a log at `position`, which is on disk up to `synced_end`, must be synced now (rule 12).
    pub fn needs_sync(&self, position: Position, synced_end: Offset, is_in_sync: bool) -> bool {
        let is_idle = is_in_sync && self.leader_high_watermark.min(synced_end) >= position.end;
        position.reached_epoch == Some(self.epoch) && self.synced_end < Some(position.end) && !is_idle
    }

    /// A sync is done that began when the log had reached `reached_epoch`.
    pub fn handle_sync(&mut self, reached_epoch: Option<LeaderEpoch>, synced_end: Offset) {
        if reached_epoch == Some(self.epoch) {
            self.synced_end = Some(synced_end);
        }
    }

    /// The leader agreed with the log, and its records are appended. It gives `epoch_start` until the follower
    /// says that it has reached it. Returns that offset when the log must record so (rule 7).
    pub fn handle_agreement(
        &mut self,
        log: &impl History,
        high_watermark: Offset,
        epoch_start: Option<Offset>,
    ) -> Option<Offset> {
        self.leader_high_watermark = high_watermark;
        self.high_watermark = self.high_watermark.max(high_watermark.min(log.end()));
        epoch_start.filter(|start| log.end() >= *start)
    }

    /// Says where to cut before asking again. Each cut shortens the log or empties it, so the two come to agree.
    pub fn handle_divergence(&mut self, log: &impl History, divergence: Divergence) -> Truncation {
        let own_limit = divergence.epoch.map(|epoch| log.end_of_epoch(epoch).map_or(log.start(), |(_, end)| end));
        let to = own_limit.map_or(divergence.end, |limit| limit.min(divergence.end));
        // Where the leader cannot place the epoch, only what is below the high watermark is sure, and the leader has
        // deleted that. To stop there on the way would leave an in-sync replica short of committed offsets.
        // And a log that retention has emptied has nothing to cut, yet remembers the epoch that is in dispute.
        let starts_over = own_limit.is_none() || to >= log.end();
        let loses_committed = to < self.high_watermark;
        self.high_watermark = self.high_watermark.min(to);
        Truncation { to, starts_over, loses_committed }
    }

    /// The log was cut, or started again, and may end elsewhere than was asked: batches are cut whole.
    pub fn handle_rewind(&mut self, log: &impl History) {
        self.high_watermark = self.high_watermark.clamp(log.start(), log.end());
        self.synced_end = self.synced_end.min(Some(log.end()));
    }
}
