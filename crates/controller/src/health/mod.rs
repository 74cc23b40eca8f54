//! What a node knows of its own health and of the others' (rule 17). `health_watch` keeps it up to date.

mod vitals;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_decisions::health::{
    ClusterHealth, Condition, HealthNotice, HealthTimeouts, HealthTracker, Sickness, StallTimer,
};
use raftsman_ids::NodeId;
use tokio::sync::watch;

pub use vitals::Vitals;

pub(crate) struct Health {
    pub(crate) timeouts: HealthTimeouts,
    pub(crate) vitals: Arc<Vitals>,
    /// What this node makes of the heartbeats that it gets as a voter.
    pub(crate) tracker: Mutex<HealthTracker>,
    pub(crate) judged: Mutex<ClusterHealth>,
    pub(crate) own: Mutex<Observations>,
    pub(crate) not_ready_reason: watch::Sender<Option<NotReadyReason>>,
}

/// Why a node that runs should be sent no clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotReadyReason {
    #[error("{0}")]
    Sick(Sickness),
    #[error("is fenced, because its heartbeats do not reach the Raft leader")]
    Fenced,
}

/// What this node has measured and been told. Times that are no `Instant` leave out any that the process
/// stood still.
#[derive(Default)]
pub(crate) struct Observations {
    pub(crate) condition: Condition,
    pub(crate) probe_began: Option<Duration>,
    pub(crate) last_probe_took: Duration,
    pub(crate) syncs: StallTimer,
    pub(crate) pulses: StallTimer,
    /// When the first call to each node began that has had no answer, and no answered one after it.
    pub(crate) calling_since: BTreeMap<NodeId, Duration>,
    /// The sicknesses that nodes have told of themselves.
    pub(crate) admitted: BTreeMap<NodeId, Sickness>,
    /// For each node that answered its last check-in, the nodes that it does not reach itself.
    pub(crate) unreached_by: BTreeMap<NodeId, Vec<NodeId>>,
    /// The Raft leader's last notice, and when it was asked for.
    pub(crate) notice: Option<(HealthNotice, Instant)>,
    /// A version that the Raft leader had at some time, and which the broker has yet to apply.
    pub(crate) awaited: Option<(u64, Instant)>,
}

impl Health {
    pub(crate) fn new(session_timeout: Duration) -> Self {
        let timeouts = HealthTimeouts::new(session_timeout);
        Self {
            timeouts,
            vitals: Arc::new(Vitals::new()),
            tracker: Mutex::new(HealthTracker::new(timeouts)),
            judged: Mutex::default(),
            own: Mutex::default(),
            not_ready_reason: watch::Sender::default(),
        }
    }

    /// This node's condition, for its heartbeats.
    pub(crate) fn condition(&self) -> Condition {
        self.own.lock().condition.clone()
    }

    /// The cluster's health by the heartbeats that this node gets, for its decisions as the Raft leader.
    pub(crate) fn judged(&self) -> ClusterHealth {
        self.judged.lock().clone()
    }

    pub(crate) fn evident_sickness(&self) -> Option<Sickness> {
        self.own.lock().condition.evident_sickness(self.timeouts)
    }
}
