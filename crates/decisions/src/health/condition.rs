//! What a node measures of itself, and how much of each delay is too much.

use std::collections::BTreeMap;
use std::time::Duration;

use raftsman_ids::NodeId;

use super::{Severity, Sickness};

/// A node's report on itself. Its times leave out any that the whole process stood still.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    /// The version of the image that the node's Raft log has given it.
    pub logged_version: u64,
    /// The version of the image that the broker's replicas show.
    pub applied_version: u64,
    /// How long the disk takes over a sync, or has left one unfinished.
    pub disk_wait: Duration,
    pub disk_room: DiskRoom,
    /// How long the broker's threads have left a timer unserved.
    pub broker_wait: Duration,
    /// How long each of these nodes has answered no call.
    pub unanswered: BTreeMap<NodeId, Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DiskRoom {
    #[default]
    Ample,
    /// The disk takes writes, and would soon be full if it took a full node's as well.
    Low,
    Full,
}

/// The delays at which symptoms are grave. They are slight from half as much.
#[derive(Clone, Copy, Debug)]
pub struct HealthTimeouts {
    /// For a sync. It is five times what a very slow disk takes.
    pub disk: Duration,
    /// For a call. It is five round trips of a very slow link, and ends before a leader gives up on its followers.
    pub link: Duration,
    /// For the broker's threads, which a great load can keep busy for seconds.
    pub broker: Duration,
    /// For a broker to take up an image, which may mean creating or deleting tens of thousands of logs.
    pub apply: Duration,
}

/// Times how long a counter has stood still while it had reason to move.
#[derive(Debug, Default)]
pub struct StallTimer {
    count: u64,
    since: Option<Duration>,
}

impl Condition {
    /// The symptoms that need no comparison with other nodes.
    pub(super) fn delays(&self, timeouts: HealthTimeouts) -> [(Sickness, Option<Severity>); 2] {
        [
            (Sickness::DiskHung, Severity::of(self.disk_wait, timeouts.disk)),
            (Sickness::Stalled, Severity::of(self.broker_wait, timeouts.broker)),
        ]
    }

    /// The nodes whose silence is a symptom.
    pub fn unreached(&self, timeouts: HealthTimeouts) -> Vec<NodeId> {
        let silent = self.unanswered.iter().filter(|(_, silence)| Severity::of(**silence, timeouts.link).is_some());
        silent.map(|(node, _)| *node).collect()
    }

    /// The sickness that a node can tell by itself, and so also without a quorum.
    pub fn evident_sickness(&self, timeouts: HealthTimeouts) -> Option<Sickness> {
        let is_grave = |(_, severity): &(Sickness, _)| *severity == Some(Severity::Grave);
        self.delays(timeouts).into_iter().find(is_grave).map(|(sickness, _)| sickness)
    }
}

impl HealthTimeouts {
    /// A sick node gets no less time than a silent one, which has `broker.session.timeout.ms`.
    pub fn new(session_timeout: Duration) -> Self {
        let seconds = |least| Duration::from_secs(least).max(session_timeout);
        Self { disk: seconds(5), link: seconds(3), broker: seconds(10), apply: seconds(30) }
    }
}

impl Severity {
    pub(super) fn of(delay: Duration, timeout: Duration) -> Option<Self> {
        if delay >= timeout { Some(Self::Grave) } else { (delay >= timeout / 2).then_some(Self::Slight) }
    }
}

impl StallTimer {
    /// Takes a reading at `now`, by any clock, and returns how long the stall has lasted.
    pub fn observe(&mut self, now: Duration, count: u64, should_move: bool) -> Duration {
        if std::mem::replace(&mut self.count, count) != count || !should_move {
            self.since = None;
        }
        if should_move { now - *self.since.get_or_insert(now) } else { Duration::ZERO }
    }
}
