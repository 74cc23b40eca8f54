use std::time::Instant;

use raftsman_ids::{BrokerEpoch, NodeId, Offset};

/// What a leader knows of one follower.
#[derive(Debug)]
pub(crate) struct Progress {
    pub(crate) node: NodeId,
    /// The run of the follower's process that the rest speaks of.
    pub(crate) broker_epoch: Option<BrokerEpoch>,
    /// Unknown until the follower has reached the start of the leader's epoch and said so.
    pub(crate) end: Option<Offset>,
    /// The last moment whose whole log the follower is known to hold.
    caught_up_at: Instant,
    /// The leader's log end at some moment. Under steady writes a follower is never at the very end, so it is
    /// measured by how late it passes these.
    milestone: (Offset, Instant),
}

impl Progress {
    pub(crate) fn new(node: NodeId, log_end: Offset, now: Instant) -> Self {
        Self { node, broker_epoch: None, end: None, caught_up_at: now, milestone: (log_end, now) }
    }

    pub(crate) fn handle_fetch(&mut self, now: Instant, epoch: BrokerEpoch, end: Option<Offset>, log_end: Offset) {
        if Some(epoch) < self.broker_epoch {
            return;
        }
        // One run of a follower never gives back what a leader agreed with, so a lower end is a late request.
        self.end = if Some(epoch) == self.broker_epoch { self.end.max(end) } else { end };
        self.broker_epoch = Some(epoch);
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

    /// `None` for a follower that holds the whole log: an idle partition needs no timer.
    pub(crate) fn behind_since(&self, log_end: Offset) -> Option<Instant> {
        (self.end < Some(log_end)).then_some(self.caught_up_at)
    }
}
