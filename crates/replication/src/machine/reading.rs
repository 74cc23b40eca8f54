//! Reading from the nearest replica (KIP-392): what a follower shows to consumers, and where a leader sends them.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use raftsman_ids::{BrokerEpoch, NodeId, Offset};

use super::{ReplicaMachine, Role};
use crate::divergence::LogMatch;
use crate::follower::Follower;
use crate::log_view::{LogPosition, LogView};

/// How long a follower counts as having consumers after their last fetch. It bridges the pauses between fetches.
const CONSUMER_MEMORY: Duration = Duration::from_secs(30);

/// What a consumer's fetch has found in a follower's log.
#[derive(Clone, Copy, Debug)]
pub struct ConsumerFetch {
    pub offset: Offset,
    pub log_match: LogMatch,
    /// Whether the log has records at the offset that the consumer may see.
    pub has_records: bool,
}

impl<W> ReplicaMachine<W> {
    /// Whether this is a follower at which a consumer would get each new record.
    pub fn can_serve_consumers(&self, log: &impl LogView) -> bool {
        self.current_follower(log).is_some_and(|follower| follower.is_fed)
    }

    /// Whether this is a follower that consumers have lately read from.
    pub fn has_consumers(&self) -> bool {
        matches!(&self.role, Role::Follower(follower) if follower.read_at.is_some())
    }

    /// Notes whether the leader's stream reaches this follower's log. A new epoch begins without it.
    pub fn set_fed(&mut self, is_fed: bool) {
        if let Role::Follower(follower) = &mut self.role {
            follower.is_fed = is_fed;
        }
    }

    /// The follower has taken a piece from a leader whose log starts at `leader_start`. `has_waiting_consumer` is asked
    /// only when no consumer has fetched for a while.
    pub fn handle_fed(&mut self, now: Instant, leader_start: Offset, has_waiting_consumer: impl FnOnce() -> bool) {
        let Role::Follower(follower) = &mut self.role else { return };
        (follower.is_fed, follower.leader_log_start) = (true, leader_start);
        if follower.read_at.is_some_and(|at| now.saturating_duration_since(at) >= CONSUMER_MEMORY) {
            follower.read_at = has_waiting_consumer().then_some(now);
        }
    }

    /// Decides whether this follower answers a consumer. On each of the errors, clients turn to the leader.
    pub fn handle_consumer_fetch(
        &mut self,
        now: Instant,
        log: &impl LogView,
        ConsumerFetch { offset, log_match, has_records }: ConsumerFetch,
    ) -> Result<(), ResponseError> {
        let (true, Role::Follower(follower)) = (self.current_follower(log).is_some(), &mut self.role) else {
            return Err(ResponseError::NotLeaderOrFollower);
        };
        match log_match {
            // A consumer may wait here only if the next record is sure to come.
            LogMatch::Matches if has_records || follower.is_fed => {
                follower.read_at = Some(now);
                Ok(())
            }
            LogMatch::BelowStart if offset < follower.leader_log_start => Err(ResponseError::OffsetOutOfRange),
            // Only the leader knows where the log ends, and whether a consumer has read what was later truncated.
            _ if offset > log.end() => Err(ResponseError::OffsetNotAvailable),
            _ => Err(ResponseError::NotLeaderOrFollower),
        }
    }

    /// The follower that a leader sends a consumer at `position` to, if any. `offers` are the followers in the
    /// consumer's rack that serve consumers, each with the broker epoch in which it said so.
    pub fn preferred_read_replica(
        &self,
        position: LogPosition,
        offers: impl Iterator<Item = (NodeId, BrokerEpoch)>,
        active_epoch: impl Fn(NodeId) -> Option<BrokerEpoch>,
    ) -> Option<NodeId> {
        // Compaction may have taken an older epoch from a follower, which would then send the consumer straight back.
        let leader = self.leader(position.last_epoch).ok()?;
        let sound =
            offers.filter(|(node, epoch)| !self.sick_followers.contains(node) && active_epoch(*node) == Some(*epoch));
        let ends = sound.filter_map(|(node, epoch)| Some((leader.readable_end(node, epoch, position.end)?, node)));
        ends.max().map(|(_, node)| node)
    }

    /// This replica as a follower that holds all that is committed, as far as it knows. A high watermark beyond its
    /// log shows that it has left the ISR, even if no image has said so yet.
    fn current_follower(&self, log: &impl LogView) -> Option<&Follower> {
        let Role::Follower(follower) = &self.role else { return None };
        (self.is_in_sync() && follower.leader_high_watermark() <= log.end()).then_some(follower)
    }
}
