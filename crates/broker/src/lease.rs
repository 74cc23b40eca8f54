//! How long a leader goes on writing with no word from the Raft leader (rule 18).

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_controller::Vitals;
use raftsman_decisions::health::HealthTimeouts;
use raftsman_metadata::settings::{BROKER_SESSION_TIMEOUT_MS, Layers, REPLICA_FETCH_WAIT_MAX_MS};
use tracing::warn;

/// Word from the Raft leader comes twice a second, so after this long some has gone missing.
const DOUBT_AFTER: Duration = Duration::from_millis(1200);
/// For this long after a refusal, the broker takes itself for cut off. Clients send heartbeats more often.
const REFUSAL_MEMORY: Duration = Duration::from_secs(10);

/// A leader's right to write. Word from the Raft leader renews it for every partition, and fetches from the rest of its
/// ISR renew it for one. No acknowledgement with `acks=all` rests on it: it only limits how long a leader that has
/// been replaced keeps its clients.
pub struct Lease {
    vitals: Arc<Vitals>,
    pub(crate) duration: Duration,
    refused_at: Mutex<Option<Instant>>,
}

impl Lease {
    pub(crate) fn new(vitals: Arc<Vitals>, settings: Layers<'_>) -> Self {
        // An idle follower is silent between its leader's empty frames.
        let duration = HealthTimeouts::new(settings.millis(BROKER_SESSION_TIMEOUT_MS)).link
            + settings.millis(REPLICA_FETCH_WAIT_MAX_MS);
        Self { vitals, duration, refused_at: Mutex::default() }
    }

    /// Whether leaders may soon depend on their followers' fetches, even for partitions that have no news.
    pub(crate) fn is_in_doubt(&self, now: Instant) -> bool {
        self.vitals.since_leader_contact(now) >= DOUBT_AFTER
    }

    /// Whether the broker refuses writes because it may have been replaced, so that its metadata may be stale too.
    pub fn is_refusing(&self, now: Instant) -> bool {
        self.needs_fetches(now) && self.refused_lately(now)
    }

    /// Whether the Raft leader's last word is too old, so that a leader holds the lease only if its followers fetch.
    #[inline]
    pub fn needs_fetches(&self, now: Instant) -> bool {
        self.vitals.since_leader_contact(now) >= self.duration
    }

    pub(crate) fn note_refusal(&self, now: Instant) {
        if !self.refused_lately(now) {
            warn!(
                "refusing writes where this node may have been replaced: it hears from neither the Raft leader nor its followers"
            );
        }
        *self.refused_at.lock() = Some(now);
    }

    fn refused_lately(&self, now: Instant) -> bool {
        self.refused_at.lock().is_some_and(|at| now.saturating_duration_since(at) < REFUSAL_MEMORY)
    }
}
