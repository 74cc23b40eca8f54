//! Tells the log what was committed, and why.

use raftsman_ids::{NodeId, PartitionId};
use raftsman_metadata::{Change, Image, NodeState, Partition};
use tracing::{info, warn};

use crate::decide::listed;
use crate::raft::Proposal;

/// An entry that changes more partitions, or draws more warnings, is summarised.
const MAX_LINES: usize = 200;

pub(crate) fn record(before: &Image, proposal: &Proposal, warnings: &[String]) {
    let reason = &proposal.reason;
    let mut partitions = Vec::new();
    for change in &proposal.changes {
        match change {
            Change::PutPartition(id, after) => partitions.push((*id, &**after)),
            other => describe(before, other).into_iter().for_each(|event| info!("{event}, because {reason}")),
        }
    }
    if partitions.len() <= MAX_LINES {
        let events = partitions.iter().filter_map(|(id, after)| describe_partition(before, *id, after));
        events.for_each(|event| info!("{event}, because {reason}"));
    } else {
        let led =
            |(id, after): &&(PartitionId, &Partition)| before.partition(*id).is_some_and(|p| p.leader != after.leader);
        let (changed, leaders) = (partitions.len(), partitions.iter().filter(led).count());
        let offline = partitions.iter().filter(|(_, after)| after.leader.is_none()).count();
        info!(
            "{changed} partitions changed, {leaders} of them their leader, and {offline} have none, because {reason}"
        );
    }
    warnings.iter().take(MAX_LINES).for_each(|warning| warn!("{warning}"));
    if warnings.len() > MAX_LINES {
        warn!("and {} more of the same", warnings.len() - MAX_LINES);
    }
}

fn describe(before: &Image, change: &Change) -> Option<String> {
    Some(match change {
        Change::PutNode(node) => {
            let state = match node.state {
                NodeState::Active if node.draining => "being drained",
                NodeState::Active => "up",
                NodeState::Fenced => "fenced",
                NodeState::Stopped => "handing over",
            };
            format!("node {} is {state}", node.id)
        }
        Change::RemoveNode(node) => format!("node {node} holds nothing and is removed"),
        Change::CreateTopic(topic) => {
            let (partitions, replicas) = (topic.partitions.len(), topic.replication_factor());
            format!("topic {} has {partitions} partitions of {replicas} replicas", topic.name)
        }
        Change::DeleteTopic(id) => format!("topic {} is gone", before.topic(*id)?.name),
        Change::ConfigureTopic { topic, configs, .. } => {
            format!("topic {} has {configs:?}", before.topic(*topic)?.name)
        }
        Change::ConfigureBrokers(Some(node), configs) => format!("broker {node} has {configs:?}"),
        Change::ConfigureBrokers(None, configs) => format!("all brokers have {configs:?}"),
        Change::AddPartition(..) | Change::PutPartition(..) | Change::ReserveProducerIds { .. } => return None,
    })
}

fn describe_partition(image: &Image, id: PartitionId, after: &Partition) -> Option<String> {
    let (name, before) = (image.topic(id.topic)?.partition_name(id.index), image.partition(id)?);
    let mut parts = Vec::new();
    if before.leader_epoch != after.leader_epoch {
        let leader = |leader: Option<NodeId>| leader.map_or("none".to_owned(), |node| node.to_string());
        parts.push(format!(
            "leader {} -> {} in epoch {}",
            leader(before.leader),
            leader(after.leader),
            after.leader_epoch
        ));
    }
    for (what, old, new) in [("ISR", &before.isr, &after.isr), ("replicas", &before.replicas, &after.replicas)] {
        if old != new {
            parts.push(format!("{what} [{}] -> [{}]", listed(old), listed(new)));
        }
    }
    (!parts.is_empty()).then(|| format!("{name}: {}", parts.join(", ")))
}
