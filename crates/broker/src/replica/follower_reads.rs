//! Reading from the nearest replica (KIP-392): a follower's offer to serve consumers, and the leader's use of it.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use raftsman_host::time;
use raftsman_ids::NodeId;
use raftsman_replication::{ConsumerFetch, LogPosition};

use super::sending::Follower;
use super::{FetchEvent, FetchPlan, LogFacts, Replica, State};
use crate::stream::ReadOffer;

/// How long a follower may be silent beyond its due, and still be sent consumers. It is shorter than the follower's
/// patience with the leader, so that no consumer is sent to where it has just been turned away.
const FOLLOWER_PATIENCE: Duration = Duration::from_secs(1);

/// The replicas that a fetch may be served by. The default is the leader alone.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ReadScope {
    pub allows_follower: bool,
    /// The brokers that the consumer would rather read from than this one.
    pub nearer: Vec<NodeId>,
}

/// A follower's connection, as the replicas that it copies see it.
pub(crate) struct FollowerLink {
    pub(crate) follower: Follower,
    max_silence: Duration,
    heard_at: Mutex<Instant>,
}

impl FollowerLink {
    pub(crate) fn new(follower: Follower, max_silence: Duration) -> Self {
        Self { follower, max_silence, heard_at: Mutex::new(time::now()) }
    }

    pub(crate) fn handle_frame(&self, now: Instant) {
        *self.heard_at.lock() = now;
    }

    fn is_live(&self, now: Instant) -> bool {
        now.saturating_duration_since(*self.heard_at.lock()) < self.max_silence + FOLLOWER_PATIENCE
    }
}

impl Replica {
    /// The follower that this leader sends a consumer to, if any.
    pub(super) fn redirect(&self, state: &State, position: LogPosition, nearer: &[NodeId]) -> Option<NodeId> {
        if nearer.is_empty() {
            return None;
        }
        let now = time::now();
        let links = state.subscribers.offers().filter(|link| nearer.contains(&link.follower.node) && link.is_live(now));
        let offers = links.map(|link| (link.follower.node, link.follower.broker_epoch));
        let preferred = state.machine.preferred_read_replica(position, offers, self.services.active_epoch())?;
        state.subscribers.notify(FetchEvent::Redirected);
        Some(preferred)
    }

    /// Decides whether this follower answers a consumer, and has the leader told of the first that it does.
    pub(super) fn admit_consumer(&self, state: &mut State, fetch: ConsumerFetch) -> Result<(), ResponseError> {
        let offer = state.read_offer();
        match state.machine.handle_consumer_fetch(time::now(), &LogFacts(&state.log), fetch) {
            // The leader may know of an upload that this node has yet to hear of.
            Err(ResponseError::OffsetOutOfRange) if self.uses_bucket(state) && !state.has_manifest() => {
                Err(ResponseError::NotLeaderOrFollower)
            }
            outcome => outcome.map(|()| state.announce_offer(offer)),
        }
    }

    /// Notes whether the leader's stream reaches this follower, if `applies` to it. It is for the follower's end of the
    /// stream, which tells the leader by itself.
    pub(crate) fn set_fed(&self, is_fed: bool, applies: impl FnOnce(&FetchPlan) -> bool) {
        let state = &mut *self.state.lock();
        if state.plan_fetch().as_ref().is_some_and(applies) {
            state.machine.set_fed(is_fed);
            state.subscribers.notify(FetchEvent::ReadsChanged);
        }
    }
}

impl State {
    /// Whether a follower's log is fit for consumers. While it may be damaged, the leader's is the better one.
    pub(super) fn is_whole(&self) -> bool {
        let may_be_damaged =
            self.is_queued_for_scrub || self.faults.damage.is_some() || self.log.skipped_damage().is_some();
        !self.is_restoring && !may_be_damaged
    }

    pub(super) fn read_offer(&self) -> Option<ReadOffer> {
        let can_serve = self.machine.can_serve_consumers(&LogFacts(&self.log)) && self.is_whole();
        can_serve.then(|| ReadOffer { has_consumers: self.machine.has_consumers() })
    }

    /// Tells the leader and the waiting consumers, if the offer is no longer `earlier`.
    pub(super) fn announce_offer(&self, earlier: Option<ReadOffer>) {
        if self.read_offer() != earlier {
            self.subscribers.notify(FetchEvent::OfferChanged);
        }
    }

    fn has_manifest(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.manifest.is_some())
    }
}
