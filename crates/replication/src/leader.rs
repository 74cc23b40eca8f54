//! A replica's state while it leads one epoch: its followers, the high watermark and changes to the ISR.

use std::time::{Duration, Instant};

use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionEpoch};

use crate::divergence::LogMatch;
use crate::follower_state::{FollowerFetch, FollowerState, LastFetch};
use crate::log_view::LogView;

/// The leader of one epoch. A shell only reads it: every event goes through the replica's machine.
#[derive(Debug)]
pub struct Leader {
    config: LeaderConfig,
    epoch: LeaderEpoch,
    epoch_start: Offset,
    elected_at: Instant,
    /// When followers' lag begins to count. A change to many partitions allows them some time first.
    lag_counts_from: Instant,
    assignment: Assignment,
    followers: Vec<FollowerState>,
    /// A proposal stands until the partition epoch moves, since one that seemed lost may yet be committed.
    proposal: Option<IsrProposal>,
    log_end: Offset,
    /// What is on disk. It is unknown until a sync that began in this epoch is done, since the epoch's start counts
    /// too.
    synced_end: Option<Offset>,
    /// How long the last sync took, with its wait for a turn.
    sync_time: Duration,
    high_watermark: Offset,
}

/// The settings of a broker that hold for every partition that it leads.
#[derive(Clone, Copy, Debug)]
pub struct LeaderConfig {
    pub node: NodeId,
    /// `replica.lag.time.max.ms`.
    pub max_lag: Duration,
}

/// The partition's replicas and ISR, as the controller last set them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Assignment {
    pub(crate) epoch: PartitionEpoch,
    pub(crate) replicas: Vec<NodeId>,
    pub(crate) isr: Vec<NodeId>,
    pub(crate) minimum_isr: usize,
    /// A replica counts what it holds in memory, and not only what it has synced (rule 12).
    pub(crate) write_caching: bool,
}

/// A change to the ISR that the leader asks the controller for, as with Kafka's AlterPartition (rule 5).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IsrProposal {
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// Each joining follower, with the broker epoch in which it caught up (KIP-903).
    pub joining: Vec<(NodeId, BrokerEpoch)>,
    pub leaving: Vec<NodeId>,
}

impl Leader {
    pub(crate) fn new(
        now: Instant,
        lag_allowance: Duration,
        config: LeaderConfig,
        epoch: LeaderEpoch,
        assignment: Assignment,
        log_end: Offset,
        high_watermark: Offset,
    ) -> Self {
        let mut leader = Self {
            config,
            epoch,
            epoch_start: log_end,
            elected_at: now,
            lag_counts_from: now + lag_allowance,
            assignment: assignment.clone(),
            followers: Vec::new(),
            proposal: None,
            log_end,
            synced_end: None,
            sync_time: Duration::ZERO,
            high_watermark,
        };
        leader.handle_assignment(now + lag_allowance, assignment);
        leader
    }

    pub(crate) fn handle_assignment(&mut self, now: Instant, assignment: Assignment) {
        self.proposal.take_if(|proposal| proposal.partition_epoch < assignment.epoch);
        self.followers.retain(|follower| assignment.replicas.contains(&follower.node));
        for &node in &assignment.replicas {
            if node != self.config.node && self.follower(node).is_none() {
                self.followers.push(FollowerState::new(node, self.log_end, now));
            }
        }
        self.assignment = assignment;
        self.expect_syncs(now);
        self.advance_high_watermark();
    }

    pub(crate) fn handle_append(&mut self, now: Instant, log_end: Offset) {
        for follower in &mut self.followers {
            follower.handle_append(now, self.log_end);
        }
        self.log_end = log_end;
        self.advance_high_watermark();
    }

    /// A sync that began in this epoch is done, `took` after it was asked for.
    pub(crate) fn handle_sync(&mut self, now: Instant, synced_end: Offset, took: Duration) {
        (self.synced_end, self.sync_time) = (Some(synced_end), took);
        self.expect_syncs(now);
        self.advance_high_watermark();
    }

    /// Notes how far a follower has got. Returns `None` if it is not a replica of the partition.
    pub(crate) fn handle_fetch(&mut self, now: Instant, log: &impl LogView, fetch: FollowerFetch) -> Option<LogMatch> {
        let FollowerFetch { node, position, sent_after, .. } = fetch;
        let follower = self.followers.iter_mut().find(|follower| follower.node == node)?;
        follower.last_fetch = Some(LastFetch { at: now, sent_after, offset: position.end });
        let log_match = position.compare_as_follower(log);
        // A follower counts only once it knows that it reached this epoch. Otherwise a record could be committed
        // on its word, and then lose to a stale log of a later epoch when all replicas are compared (rule 7).
        let counts = log_match == LogMatch::Matches && position.reached_epoch == Some(self.epoch);
        follower.handle_fetch(now, &fetch, counts.then_some(position.end), self.log_end);
        self.expect_syncs(now);
        self.advance_high_watermark();
        Some(log_match)
    }

    /// Returns an ISR change when it first becomes due. The high watermark may move too.
    ///
    /// `available` gives the broker epoch of a replica that the controller would let in. The `sick` are kept out of the
    /// ISR, except for as many as its minimum needs (rule 17).
    pub(crate) fn poll_proposal(
        &mut self,
        now: Instant,
        log_start: Offset,
        available: impl Fn(NodeId) -> Option<BrokerEpoch>,
        sick: &[NodeId],
    ) -> Option<&IsrProposal> {
        let (mut joining, mut leaving) = (Vec::new(), Vec::new());
        let needed = Some(self.high_watermark.max(self.epoch_start));
        for index in 0..self.followers.len() {
            let (follower, mut is_about_to_join) = (&self.followers[index], false);
            let lags = self.lag_deadline(follower).is_some_and(|deadline| deadline <= now);
            let is_wanted = !sick.contains(&follower.node) || !self.has_minimum_isr();
            if self.is_in_sync(follower.node) {
                leaving.extend(lags.then_some(follower.node));
            } else if !lags
                && is_wanted
                && follower.end >= needed
                // A follower that still holds deleted records would bring them back if it were elected.
                && follower.log_start() >= Some(log_start)
                && let Some(epoch) = available(follower.node).filter(|epoch| follower.broker_epoch == Some(*epoch))
            {
                joining.extend((self.counted_end(follower) >= needed).then_some((follower.node, epoch)));
                is_about_to_join = !self.assignment.write_caching && !follower.last_sync_was_late();
            }
            self.followers[index].is_about_to_join = is_about_to_join;
        }
        for &node in sick.iter().filter(|node| **node != self.config.node && self.is_in_sync(**node)) {
            if !leaving.contains(&node) && self.assignment.isr.len() > self.assignment.minimum_isr + leaving.len() {
                leaving.push(node);
            }
        }
        if self.proposal.is_some() || (joining.is_empty() && leaving.is_empty()) {
            self.advance_high_watermark();
            return None;
        }
        let (leader_epoch, partition_epoch) = (self.epoch, self.assignment.epoch);
        self.proposal = Some(IsrProposal { leader_epoch, partition_epoch, joining, leaving });
        self.advance_high_watermark();
        self.proposal.as_ref()
    }

    /// The proposal whose outcome is not yet known.
    pub fn proposal(&self) -> Option<&IsrProposal> {
        self.proposal.as_ref()
    }

    /// When `poll_proposal` will give up on a follower, unless it catches up first.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.followers
            .iter()
            .filter(|follower| self.is_in_sync(follower.node) || follower.is_about_to_join)
            .filter_map(|follower| self.lag_deadline(follower))
            .min()
    }

    /// Whether a log that is on disk up to `synced_end` must be synced now (rules 8 and 12).
    pub(crate) fn needs_sync(&self, synced_end: Offset) -> bool {
        // The start of the epoch alone can wait, or a failover would queue thousands of idle logs before the busy ones.
        let is_idle = !self.assignment.write_caching && self.high_watermark.min(synced_end) >= self.log_end;
        self.counts_only_synced() && self.synced_end < Some(self.log_end) && !is_idle
    }

    /// Whether the ISR is large enough to commit records (rules 1 and 2).
    pub fn has_minimum_isr(&self) -> bool {
        self.assignment.isr.len() >= self.assignment.minimum_isr
    }

    /// Whether a member of the ISR has not fetched in this epoch for `limit`. Any one of them could be the new leader.
    pub(crate) fn has_silent_follower(&self, now: Instant, limit: Duration) -> bool {
        let heard_at =
            |follower: &FollowerState| follower.last_fetch.map_or(self.lag_counts_from, |fetch| fetch.sent_after);
        let mut in_sync = self.followers.iter().filter(|follower| self.is_in_sync(follower.node));
        in_sync.any(|follower| now.saturating_duration_since(heard_at(follower)) >= limit)
    }

    pub(crate) fn is_in_sync(&self, node: NodeId) -> bool {
        self.assignment.isr.contains(&node)
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// The latest offset for ListOffsets. `None` while an earlier leader may have given a higher one (KIP-207; rule 3).
    pub fn latest_offset(&self) -> Option<Offset> {
        (self.high_watermark >= self.epoch_start).then_some(self.high_watermark)
    }

    /// The lowest log start among the replicas that could be elected, once each has reported its own. Below the minimum
    /// ISR it is unknown, since the ELR could be elected and does not fetch.
    pub(crate) fn lowest_log_start(&self, own_start: Offset) -> Option<Offset> {
        let electable = self.followers.iter().filter(|one| self.is_in_sync(one.node) || self.is_proposed(one.node));
        electable.map(FollowerState::log_start).fold(self.has_minimum_isr().then_some(own_start), Option::min)
    }

    /// Each follower outside the ISR, with the offset and time of its last fetch. One that has yet to fetch may hold
    /// nothing.
    pub(crate) fn out_of_sync_fetches(&self) -> impl Iterator<Item = (NodeId, Offset, Instant)> {
        self.followers.iter().filter(|one| !self.is_in_sync(one.node)).map(|one| match one.last_fetch {
            Some(LastFetch { offset, at, .. }) => (one.node, offset, at),
            None => (one.node, Offset(0), self.elected_at),
        })
    }

    /// The log end of a follower that a consumer at `offset` may be sent to: one that stays in the ISR, and whose log
    /// holds that offset in this run of its process.
    pub(crate) fn readable_end(&self, node: NodeId, broker_epoch: BrokerEpoch, offset: Offset) -> Option<Offset> {
        let stays = self.is_in_sync(node) && !self.proposal.iter().any(|proposal| proposal.leaving.contains(&node));
        let follower = self.follower(node).filter(|follower| stays && follower.broker_epoch == Some(broker_epoch))?;
        let (start, end) = (follower.log_start()?, follower.end?);
        (start..=end).contains(&offset).then_some(end)
    }

    fn is_proposed(&self, node: NodeId) -> bool {
        self.proposal.iter().flat_map(|proposal| &proposal.joining).any(|(joining, _)| *joining == node)
    }

    /// Moves the high watermark to the lowest end among the replicas that count (rule 1).
    fn advance_high_watermark(&mut self) {
        if !self.has_minimum_isr() {
            return;
        }
        let own_end = if self.counts_only_synced() { self.synced_end } else { Some(self.log_end) };
        if let Some(lowest) =
            self.counted_followers().map(|follower| self.counted_end(follower)).fold(own_end, Option::min)
        {
            self.high_watermark = self.high_watermark.max(lowest);
        }
    }

    /// The followers that the high watermark waits for.
    fn counted_followers(&self) -> impl Iterator<Item = &FollowerState> {
        self.followers
            .iter()
            .filter(move |one| self.is_in_sync(one.node) || one.is_about_to_join || self.is_proposed(one.node))
    }

    /// How much of a follower's log counts towards the high watermark (rule 12).
    fn counted_end(&self, follower: &FollowerState) -> Option<Offset> {
        if self.assignment.write_caching { follower.end } else { follower.synced_end }
    }

    /// Followers' syncs are timed from the leader's own, and are allowed longer when that was slow. To drop a
    /// follower whose disk is no worse than the leader's would make no commit faster.
    fn expect_syncs(&mut self, now: Instant) {
        let target = self.synced_end.filter(|_| !self.assignment.write_caching);
        let deadline = now.max(self.lag_counts_from) + self.config.max_lag + 2 * self.sync_time;
        for follower in &mut self.followers {
            let is_waited_for = target > Some(self.high_watermark) || !self.assignment.isr.contains(&follower.node);
            follower.expect_sync(now, target.filter(|_| is_waited_for), deadline);
        }
    }

    /// Whether the leader commits only what it has synced (rules 8 and 12).
    fn counts_only_synced(&self) -> bool {
        let alone = self.assignment.isr.len() == 1 && self.assignment.replicas.len() > 1;
        alone || !self.assignment.write_caching
    }

    fn lag_deadline(&self, follower: &FollowerState) -> Option<Instant> {
        let to_copy = follower.behind_since(self.log_end).map(|since| since + self.config.max_lag);
        to_copy.into_iter().chain(follower.sync_deadline()).min()
    }

    fn follower(&self, node: NodeId) -> Option<&FollowerState> {
        self.followers.iter().find(|follower| follower.node == node)
    }
}
