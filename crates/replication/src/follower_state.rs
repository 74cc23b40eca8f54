//! What a leader knows about one follower.

use std::time::Instant;

use raftsman_ids::{BrokerEpoch, NodeId, Offset};

use crate::log_view::LogPosition;

#[derive(Debug)]
pub(crate) struct FollowerState {
    pub(crate) node: NodeId,
    /// The run of the follower's process that `end`, `synced_end` and `log_start` describe.
    pub(crate) broker_epoch: Option<BrokerEpoch>,
    /// The follower's log end. It is unknown until the follower reports that it has reached the leader's epoch.
    pub(crate) end: Option<Offset>,
    /// How much of the follower's log is on its disk, along with the start of the epoch.
    pub(crate) synced_end: Option<Offset>,
    /// The follower's log start, which is unknown for as long as `end` is.
    log_start: Option<Offset>,
    /// The follower's latest fetch in this epoch, whether or not its log matched the leader's.
    pub(crate) last_fetch: Option<LastFetch>,
    /// The follower is outside the ISR and lacks only a sync to join, so the high watermark waits for it. Under steady
    /// writes its syncs could otherwise trail the high watermark for ever.
    pub(crate) is_about_to_join: bool,
    /// The last time at which the leader's log held nothing that the follower still lacks.
    caught_up_at: Instant,
    /// The leader's log end at some moment. Under steady writes a follower is never at the very end, so it is
    /// measured by how late it passes these.
    milestone: (Offset, Instant),
    /// An offset that the leader has synced and the follower has not, and by when it must have.
    sync_due: Option<(Offset, Instant)>,
    last_sync_was_late: bool,
}

/// What a follower's fetch says about its log.
#[derive(Clone, Copy, Debug)]
pub struct FollowerFetch {
    pub node: NodeId,
    pub broker_epoch: BrokerEpoch,
    pub position: LogPosition,
    /// How much of the log is on disk, along with the start of the leader's epoch.
    pub synced_end: Option<Offset>,
    pub log_start: Offset,
    /// The earliest that the follower can have sent the fetch, which a cut link may have held back since (rule 18).
    pub sent_after: Instant,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LastFetch {
    pub(crate) at: Instant,
    pub(crate) sent_after: Instant,
    pub(crate) offset: Offset,
}

impl FollowerState {
    pub(crate) fn new(node: NodeId, log_end: Offset, now: Instant) -> Self {
        Self {
            node,
            broker_epoch: None,
            end: None,
            synced_end: None,
            log_start: None,
            last_fetch: None,
            is_about_to_join: false,
            caught_up_at: now,
            milestone: (log_end, now),
            sync_due: None,
            last_sync_was_late: false,
        }
    }

    /// `end` is that of the follower's log, if the log counts.
    pub(crate) fn handle_fetch(
        &mut self,
        now: Instant,
        &FollowerFetch { broker_epoch: epoch, synced_end, log_start, .. }: &FollowerFetch,
        end: Option<Offset>,
        log_end: Offset,
    ) {
        if Some(epoch) < self.broker_epoch {
            return;
        }
        if self.broker_epoch.replace(epoch) != Some(epoch) {
            (self.end, self.synced_end, self.log_start) = (None, None, None);
        }
        // One run of a follower never gives back what a leader agreed with, so a lower offset is a late report, from a
        // connection that it has left. Nothing would correct it, since a follower reports only what changes.
        self.end = self.end.max(end);
        self.synced_end = self.synced_end.max(synced_end.min(end));
        self.log_start = self.log_start.max(end.and(Some(log_start)));
        if self.end >= Some(self.milestone.0) {
            self.caught_up_at = self.caught_up_at.max(self.milestone.1);
            self.milestone = (log_end, now);
        }
    }

    /// The leader's log, which ended at `old_end`, has grown.
    pub(crate) fn handle_append(&mut self, now: Instant, old_end: Offset) {
        if self.end == Some(old_end) {
            self.caught_up_at = now;
        }
    }

    /// Gives the follower until `deadline` to sync up to `target`, unless it still owes an earlier sync. With no
    /// target it owes none.
    pub(crate) fn expect_sync(&mut self, now: Instant, target: Option<Offset>, deadline: Instant) {
        if let Some((_, due)) = self.sync_due.take_if(|(owed, _)| target.is_none() || self.synced_end >= Some(*owed)) {
            self.last_sync_was_late = now > due;
        }
        if self.sync_due.is_none() && self.synced_end < target {
            self.sync_due = target.map(|target| (target, deadline));
        }
    }

    pub(crate) fn log_start(&self) -> Option<Offset> {
        self.log_start
    }

    pub(crate) fn sync_deadline(&self) -> Option<Instant> {
        self.sync_due.map(|(_, deadline)| deadline)
    }

    pub(crate) fn last_sync_was_late(&self) -> bool {
        self.last_sync_was_late
    }

    /// When the follower fell behind. `None` if it holds the whole log, so an idle partition needs no timer.
    pub(crate) fn behind_since(&self, log_end: Offset) -> Option<Instant> {
        (self.end < Some(log_end)).then_some(self.caught_up_at)
    }
}
