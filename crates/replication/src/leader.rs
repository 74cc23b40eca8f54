use std::time::{Duration, Instant};

use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionEpoch};

use crate::progress::Progress;
use crate::{History, Position, Verdict};

/// One replica, for as long as it leads one epoch. Whoever waits on it must give up when it is dropped (rule 2).
#[derive(Debug)]
pub struct Leader {
    config: LeaderConfig,
    epoch: LeaderEpoch,
    epoch_start: Offset,
    assignment: Assignment,
    followers: Vec<Progress>,
    /// Stands until the partition epoch moves, whatever replies say: one that seemed lost may yet be committed.
    proposal: Option<IsrProposal>,
    log_end: Offset,
    /// Unknown until a sync that began in this epoch is done, since the epoch's start must be on disk too.
    synced_end: Option<Offset>,
    high_watermark: Offset,
}

#[derive(Clone, Copy, Debug)]
pub struct LeaderConfig {
    pub node: NodeId,
    /// `replica.lag.time.max.ms`.
    pub max_lag: Duration,
}

/// What the controller last said of the partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub epoch: PartitionEpoch,
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    pub minimum_isr: usize,
    /// `flush.messages=1`.
    pub sync_every_write: bool,
}

/// A change to the ISR, for the controller to make (rule 5).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IsrProposal {
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// Each with the run of its process that caught up.
    pub joining: Vec<(NodeId, BrokerEpoch)>,
    pub leaving: Vec<NodeId>,
}

impl Leader {
    pub fn new(
        now: Instant,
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
            assignment: assignment.clone(),
            followers: Vec::new(),
            proposal: None,
            log_end,
            synced_end: None,
            high_watermark,
        };
        leader.handle_assignment(now, assignment);
        leader
    }

    pub fn handle_assignment(&mut self, now: Instant, assignment: Assignment) {
        self.proposal.take_if(|proposal| proposal.partition_epoch < assignment.epoch);
        self.followers.retain(|follower| assignment.replicas.contains(&follower.node));
        for &node in &assignment.replicas {
            if node != self.config.node && self.follower(node).is_none() {
                self.followers.push(Progress::new(node, self.log_end, now));
            }
        }
        self.assignment = assignment;
        self.advance_high_watermark();
    }

    pub fn handle_append(&mut self, now: Instant, log_end: Offset) {
        for follower in &mut self.followers {
            follower.handle_append(now, self.log_end);
        }
        self.log_end = log_end;
        self.advance_high_watermark();
    }

    /// A sync that began in this epoch is done.
    pub fn handle_sync(&mut self, synced_end: Offset) {
        self.synced_end = Some(synced_end);
        self.advance_high_watermark();
    }

    /// `None` if `node` is not a replica.
    pub fn handle_fetch(
        &mut self,
        now: Instant,
        log: &impl History,
        (node, broker_epoch): (NodeId, BrokerEpoch),
        position: Position,
    ) -> Option<Verdict> {
        let follower = self.followers.iter_mut().find(|follower| follower.node == node)?;
        let verdict = position.judge_replica(log);
        // A follower counts only once it knows that it reached this epoch. Otherwise a record could be committed
        // on its word, and then lose to a stale log of a later epoch when all replicas are compared (rule 7).
        let counts = verdict == Verdict::Agrees && position.reached_epoch == Some(self.epoch);
        follower.handle_fetch(now, broker_epoch, counts.then_some(position.end), self.log_end);
        self.advance_high_watermark();
        Some(verdict)
    }

    /// The ISR change that is due, once. Send it until the partition epoch moves.
    ///
    /// `available` gives the broker epoch of a replica that the controller would let in.
    pub fn poll_proposal(
        &mut self,
        now: Instant,
        available: impl Fn(NodeId) -> Option<BrokerEpoch>,
    ) -> Option<&IsrProposal> {
        if self.proposal.is_some() {
            return None;
        }
        let (mut joining, mut leaving) = (Vec::new(), Vec::new());
        for follower in &self.followers {
            let lags = self.lag_deadline(follower).is_some_and(|deadline| deadline <= now);
            if self.is_in_sync(follower.node) {
                leaving.extend(lags.then_some(follower.node));
            } else if !lags && follower.end >= Some(self.high_watermark.max(self.epoch_start)) {
                let epoch = available(follower.node).filter(|epoch| follower.broker_epoch == Some(*epoch));
                joining.extend(epoch.map(|epoch| (follower.node, epoch)));
            }
        }
        if joining.is_empty() && leaving.is_empty() {
            return None;
        }
        let (leader_epoch, partition_epoch) = (self.epoch, self.assignment.epoch);
        Some(self.proposal.insert(IsrProposal { leader_epoch, partition_epoch, joining, leaving }))
    }

    /// The proposal whose outcome is not yet known.
    pub fn proposal(&self) -> Option<&IsrProposal> {
        self.proposal.as_ref()
    }

    /// When `poll_proposal` will drop a follower, unless it catches up first.
    pub fn next_deadline(&self) -> Option<Instant> {
        let in_sync = self.followers.iter().filter(|follower| self.is_in_sync(follower.node));
        in_sync.filter_map(|follower| self.lag_deadline(follower)).min()
    }

    /// Whether the log must be synced now (rule 8).
    pub fn needs_sync(&self) -> bool {
        self.counts_only_synced() && self.synced_end < Some(self.log_end)
    }

    /// Below the minimum, `acks=all` is refused before the append (rule 2).
    pub fn has_minimum_isr(&self) -> bool {
        self.assignment.isr.len() >= self.assignment.minimum_isr
    }

    pub fn is_in_sync(&self, node: NodeId) -> bool {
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

    /// `None` while an earlier leader may have shown consumers a higher one (rule 3).
    pub fn latest_offset(&self) -> Option<Offset> {
        (self.high_watermark >= self.epoch_start).then_some(self.high_watermark)
    }

    /// Rule 1.
    fn advance_high_watermark(&mut self) {
        if !self.has_minimum_isr() {
            return;
        }
        let proposed = |node| self.proposal.iter().flat_map(|p| &p.joining).any(|(joining, _)| *joining == node);
        let own_end = if self.counts_only_synced() { self.synced_end } else { Some(self.log_end) };
        let counted =
            self.followers.iter().filter(|follower| self.is_in_sync(follower.node) || proposed(follower.node));
        if let Some(lowest) = counted.map(|follower| follower.end).fold(own_end, Option::min) {
            self.high_watermark = self.high_watermark.max(lowest);
        }
    }

    fn counts_only_synced(&self) -> bool {
        let alone = self.assignment.isr.len() == 1 && self.assignment.replicas.len() > 1;
        alone || self.assignment.sync_every_write
    }

    fn lag_deadline(&self, follower: &Progress) -> Option<Instant> {
        follower.behind_since(self.log_end).map(|since| since + self.config.max_lag)
    }

    fn follower(&self, node: NodeId) -> Option<&Progress> {
        self.followers.iter().find(|follower| follower.node == node)
    }
}
