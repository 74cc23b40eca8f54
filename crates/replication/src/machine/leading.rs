//! The machine as a leader: writes, followers' fetches, the ISR, and deleting records.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset};
use raftsman_metadata::Partition;

use super::{FetchPosition, ReplicaMachine, Role, Wait};
use crate::divergence::LogMatch;
use crate::follower_state::FollowerFetch;
use crate::leader::Leader;
use crate::log_view::LogView;

/// Compaction stops waiting for a follower that has not fetched for this long. A silent connection is closed sooner.
const MAX_FOLLOWER_SILENCE: Duration = Duration::from_secs(15);

/// A produce request's `acks`. With `acks=0` a write is handled as with `acks=1`, and is not answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader,
    All,
}

/// The terms on which a leader sends its records to a follower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchGrant {
    /// The start of the leader's epoch, until the follower reports that it has reached it (rule 7).
    pub epoch_start: Option<Offset>,
    /// Whether the follower's records count only once they are on its disk (rule 12).
    pub awaits_syncs: bool,
    /// The bytes a second at which the follower may be sent records, if that is limited.
    pub throttle: Option<u64>,
}

impl<W> ReplicaMachine<W> {
    /// The leader's state, if this replica leads, and does so in `known_epoch` if the caller names one (KIP-320).
    pub fn leader(&self, known_epoch: Option<LeaderEpoch>) -> Result<&Leader, ResponseError> {
        match (&self.role, known_epoch) {
            (_, Some(known)) if known < self.partition.leader_epoch => Err(ResponseError::FencedLeaderEpoch),
            (_, Some(known)) if known > self.partition.leader_epoch => Err(ResponseError::UnknownLeaderEpoch),
            (Role::Leader(leader), _) => Ok(leader),
            _ => Err(ResponseError::NotLeaderOrFollower),
        }
    }

    /// Whether a producer's batch may be appended. Below the minimum ISR, `acks=all` is refused (rule 2).
    pub fn check_write(&self, acks: Acks) -> Result<(), ResponseError> {
        match self.leader(None)?.has_minimum_isr() || acks == Acks::Leader {
            true => Ok(()),
            false => Err(ResponseError::NotEnoughReplicas),
        }
    }

    /// The broker has had no word from the Raft leader for `lease`. Returns whether another replica may lead by now, so
    /// that this one must refuse writes. If so, those that wait are rejected too (rule 18).
    ///
    /// `latest` is the partition as the node last heard of it, which a broker that hangs has yet to take up.
    pub fn handle_lost_contact(&mut self, now: Instant, lease: Duration, latest: Option<&Partition>) -> bool {
        let is_replaced = latest.is_some_and(|latest| latest.leader != Some(self.config.node));
        let may_be_replaced =
            self.leader(None).is_ok_and(|leader| is_replaced || leader.has_silent_follower(now, lease));
        if may_be_replaced {
            self.commit_waiters.fail_all();
            self.sync_waiters.fail_all();
        }
        may_be_replaced
    }

    /// Sets the nodes that a leader does not wait for (rule 17). [`Self::review_isr`] acts on that.
    pub fn set_sick_followers(&mut self, nodes: &[NodeId]) {
        nodes.clone_into(&mut self.sick_followers);
    }

    /// The leader has appended a batch, and its log now ends at `end`.
    pub fn handle_append(&mut self, now: Instant, end: Offset) {
        let Role::Leader(leader) = &mut self.role else { panic!("only a leader appends batches of its own") };
        leader.handle_append(now, end);
        self.pending.appended = true;
        self.settle();
        self.start_ticking();
    }

    /// What the reply to a write that ends at `end` must wait for, if anything. A retry waits as its original does.
    pub fn wait_for_write(&self, log: &impl LogView, end: Offset, acks: Acks) -> Option<Wait> {
        match acks {
            Acks::All => (end > self.high_watermark).then_some(Wait::Commit(end)),
            Acks::Leader => {
                (self.settings.flush_messages == Some(1) && end > log.synced_end()).then_some(Wait::Sync(end))
            }
        }
    }

    /// What a coordinator must wait for until everything before `end` is committed in `epoch`, if anything (rule 10).
    pub fn wait_for_commit(&self, end: Offset, epoch: LeaderEpoch) -> Result<Option<Wait>, ResponseError> {
        let has_minimum = self.leader(Some(epoch))?.has_minimum_isr();
        match end > self.high_watermark {
            true if !has_minimum => Err(ResponseError::NotEnoughReplicas),
            waits => Ok(waits.then_some(Wait::Commit(end))),
        }
    }

    /// A follower has said where it is, naming `known_epoch` as its leader's. That may move the high watermark and the ISR.
    pub fn handle_follower_fetch(
        &mut self,
        now: Instant,
        log: &impl LogView,
        known_epoch: LeaderEpoch,
        fetch: FollowerFetch,
        active_epoch: impl Fn(NodeId) -> Option<BrokerEpoch>,
    ) -> Result<LogMatch, ResponseError> {
        self.leader(Some(known_epoch))?;
        let Role::Leader(leader) = &mut self.role else { return Err(ResponseError::NotLeaderOrFollower) };
        let log_match = leader.handle_fetch(now, log, fetch).ok_or(ResponseError::NotLeaderOrFollower)?;
        if leader.is_in_sync(fetch.node) {
            self.settle();
        } else {
            self.review_isr(now, log, active_epoch);
        }
        Ok(log_match)
    }

    /// The terms for a follower that last said it was `at`, if it is still a replica and this one still its leader.
    pub fn grant_fetch(&self, follower: NodeId, at: FetchPosition) -> Result<FetchGrant, ResponseError> {
        let leader = self.leader(Some(at.leader_epoch))?;
        if !self.partition.replicas.contains(&follower) {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        Ok(FetchGrant {
            epoch_start: (at.position.reached_epoch != Some(leader.epoch())).then_some(leader.epoch_start()),
            awaits_syncs: !self.settings.write_caching,
            throttle: self.throttle_of(follower, self.settings.leader_throttle),
        })
    }

    /// Proposes any ISR change that is due (rule 5). Fetches and ticks do so by themselves. Call it when a follower may
    /// have become fit to join without fetching, as by being unfenced.
    pub fn review_isr(
        &mut self,
        now: Instant,
        log: &impl LogView,
        active_epoch: impl Fn(NodeId) -> Option<BrokerEpoch>,
    ) {
        if let Role::Leader(leader) = &mut self.role {
            let available = |node| active_epoch(node).filter(|_| !self.partition.failed.contains(&node));
            self.pending.isr_proposal |=
                leader.poll_proposal(now, log.start(), available, &self.sick_followers).is_some();
        }
        self.settle();
    }

    /// Where DeleteRecords moves the log start to: `before`, or the high watermark for `None`.
    pub fn check_deletion(&self, before: Option<Offset>) -> Result<Offset, ResponseError> {
        let leader = self.leader(None)?;
        let latest = leader.latest_offset().ok_or(ResponseError::LeaderNotAvailable);
        let start = before.filter(|before| *before <= self.high_watermark).map_or(latest, Ok)?;
        match before.is_some_and(|before| before != start || before < Offset(0)) {
            true => Err(ResponseError::OffsetOutOfRange),
            false => Ok(start),
        }
    }

    /// The lowest log start among the replicas that could be elected, once it is known (KIP-107). No failover can
    /// bring back a record below it.
    pub fn low_watermark(&self, log: &impl LogView, epoch: LeaderEpoch) -> Result<Option<Offset>, ResponseError> {
        let leader = self.leader(Some(epoch)).map_err(|_| ResponseError::NotLeaderOrFollower)?;
        Ok(leader.lowest_log_start(log.start()))
    }

    /// The offset below which any replica may remove tombstones and markers, since every follower that is still
    /// fetching has copied them (rule 15). `None` unless this replica leads.
    pub fn copied_end(
        &self,
        now: Instant,
        log: &impl LogView,
        active_epoch: impl Fn(NodeId) -> Option<BrokerEpoch>,
    ) -> Option<Offset> {
        let is_fetching = |&(node, _, at): &(NodeId, Offset, Instant)| {
            // A throttled follower is silent for as long as it takes to pay for its last fetch.
            let is_throttled = self.throttle_of(node, self.settings.follower_throttle).is_some()
                && !self.partition.failed.contains(&node);
            active_epoch(node).is_some() && (is_throttled || now - at < MAX_FOLLOWER_SILENCE)
        };
        // The members of the ISR hold all that is committed.
        let fetching = self.leader(None).ok()?.out_of_sync_fetches().filter(is_fetching);
        let lowest = fetching.map(|(_, offset, _)| offset).fold(self.high_watermark, Offset::min);
        // Any new removal would make a follower doubt what it has copied from below an earlier one.
        Some(if log.has_removals_from(lowest) { Offset(0) } else { lowest })
    }
}
