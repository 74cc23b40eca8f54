//! Elections that no node's coming or going sets off.

use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionId};
use raftsman_metadata::settings::UNCLEAN_LEADER_ELECTION_ENABLE;

use super::topics::check_listed;
use super::{Cause, Draft, Operation, PartitionResults, Refusal, Transition, listed};
use crate::health::Severity;

/// Returns the lead to the first replica.
#[derive(Debug)]
pub struct ElectPreferred {
    /// The partitions to elect for, or `None` for each whose first replica does not lead.
    pub partitions: Option<Vec<PartitionId>>,
}

impl Operation for ElectPreferred {
    type Reply = PartitionResults;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<PartitionResults, Refusal> {
        check_listed(self.partitions.as_ref().map_or(0, Vec::len))?;
        let astray = draft.image.partitions().filter(|(_, _, p)| p.leader != p.replicas.first().copied());
        let partitions = self.partitions.clone().unwrap_or_else(|| astray.map(|(_, id, _)| id).collect());
        Ok(partitions.into_iter().map(|id| (id, draft.try_edit(id, elect_preferred))).collect())
    }

    fn reason(&self) -> String {
        "the preferred replica takes the lead".to_owned()
    }
}

fn elect_preferred(partition: &mut Transition<'_>) -> Result<(), Refusal> {
    let preferred = partition.replicas[0];
    if partition.leader == Some(preferred) {
        return Err(Cause::ElectionNotNeeded.because(format!("the preferred replica, node {preferred}, already leads")));
    }
    if !partition.isr.contains(&preferred) || !partition.can_lead(preferred) {
        let message = format!("the preferred replica, node {preferred}, is down or out of sync");
        return Err(Cause::PreferredLeaderUnavailable.because(message));
    }
    // It would only have to give way again, or drop followers (rule 17).
    let health = partition.health();
    let obstacle = health.sickness(preferred).map(|sickness| sickness.to_string()).or_else(|| {
        let follower = partition.isr.iter().find(|node| health.is_cut(**node, preferred, Severity::Slight))?;
        Some(format!("cannot be reached by node {follower}"))
    });
    if let Some(obstacle) = obstacle {
        return Err(
            Cause::PreferredLeaderUnavailable.because(format!("the preferred replica, node {preferred}, {obstacle}"))
        );
    }
    partition.set_leader(Some(preferred));
    Ok(())
}

/// Elects by comparing logs, where no live replica is known to hold everything committed (rule 7).
#[derive(Debug)]
pub struct RecoverLeaders(pub Vec<LeaderRecovery>);

/// One leaderless partition, and what its replicas report of their logs.
#[derive(Clone, Debug)]
pub struct LeaderRecovery {
    pub partition: PartitionId,
    pub reports: Vec<LogReport>,
    pub strategy: ElectionStrategy,
}

/// How far one replica's log reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogReport {
    pub node: NodeId,
    pub broker_epoch: BrokerEpoch,
    /// The epoch that the replica was in. Only in the leaderless one is its log sure to stand still.
    pub leader_epoch: LeaderEpoch,
    pub reached_epoch: Option<LeaderEpoch>,
    pub end: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElectionStrategy {
    /// Every replica must report.
    AllReplicas,
    /// The wait is over, and a report from the last known ELR is enough.
    LastKnownElr,
    /// An operator accepts the loss of acknowledged records.
    Unclean,
}

impl Operation for RecoverLeaders {
    type Reply = PartitionResults;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<PartitionResults, Refusal> {
        check_listed(self.0.len())?;
        let mut warnings = Vec::new();
        let outcomes = self.0.iter().map(|recovery| {
            let outcome = draft.try_edit(recovery.partition, |partition| {
                warnings.extend(recovery.elect(partition)?);
                Ok(())
            });
            (recovery.partition, outcome)
        });
        let outcomes = outcomes.collect();
        draft.warnings = warnings;
        Ok(outcomes)
    }

    fn reason(&self) -> String {
        "no live replica was known to be complete, so the fullest log leads".to_owned()
    }
}

impl LeaderRecovery {
    /// Elects the fullest log, and returns a warning if the choice may lose records.
    fn elect(&self, partition: &mut Transition<'_>) -> Result<Option<String>, Refusal> {
        if let Some(leader) = partition.leader {
            return Err(Cause::ElectionNotNeeded.because(format!("node {leader} already leads")));
        }
        if partition.elr.iter().any(|node| partition.can_lead(*node)) {
            return Ok(None); // `finish` elects it.
        }
        let current = |report: &&LogReport| {
            report.leader_epoch == partition.leader_epoch
                && partition.draft().image.active_epoch(report.node) == Some(report.broker_epoch)
                && partition.can_lead(report.node)
        };
        let report_of = |node: &NodeId| self.reports.iter().filter(current).find(|report| report.node == *node);
        // Of equals `max` keeps the last, so the reversal favours the preferred replica.
        let best = partition.replicas.iter().rev().filter_map(report_of).max_by_key(|r| (r.reached_epoch, r.end));
        let best = best.ok_or_else(|| Cause::NoEligibleLeader.because("no replica is up"))?;
        let (best, latest_epoch) = (best.node, best.reached_epoch);

        let silent: Vec<NodeId> = partition.replicas.iter().copied().filter(|node| report_of(node).is_none()).collect();
        let elr_answered = partition.last_known_elr.iter().any(|node| report_of(node).is_some());
        let (name, missing) = (partition.topic().partition_name(self.partition.index), listed(&silent));
        // Waiting longer would bring no better log. One that was never written is still left to an operator.
        let is_all_that_is_left = partition.recovering && silent.is_empty() && latest_epoch.is_some();
        let is_about_to_answer = |node: &NodeId| partition.can_lead(*node) && !partition.health().has_complaint(*node);
        let wait_is_over = self.strategy == ElectionStrategy::LastKnownElr && !silent.iter().any(is_about_to_answer);
        let warning = if elr_answered && silent.is_empty() {
            None
        } else if elr_answered && wait_is_over {
            Some(format!("{name}: node {best} leads though node {missing} did not return, and may hold later records"))
        } else if is_all_that_is_left || self.allows_unclean(partition, &silent) {
            Some(format!("{name}: unclean election of node {best}; acknowledged records may be lost"))
        } else {
            return Err(Cause::NoEligibleLeader.because("a replica that may hold acknowledged records is down"));
        };
        partition.start_over_from(best);
        partition.begin_epoch_after(latest_epoch.unwrap_or_default());
        Ok(warning)
    }

    fn allows_unclean(&self, partition: &Transition<'_>, silent: &[NodeId]) -> bool {
        let enabled =
            partition.draft().settings().topic(&partition.topic().configs).flag(UNCLEAN_LEADER_ELECTION_ENABLE);
        self.strategy == ElectionStrategy::Unclean || (enabled && !silent.iter().any(|node| partition.can_lead(*node)))
    }
}
