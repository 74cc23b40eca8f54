//! Brokers' partition directories (rule 13).

use std::collections::BTreeMap;
use std::sync::Arc;

use raftsman_ids::{BrokerEpoch, NodeId, PartitionId};
use raftsman_metadata::{Change, Partition, Topic};

use super::topics::check_replicas;
use super::{Draft, Operation, Refusal, placement};

/// A broker has durably done all that the image of version `through` asked of its directories.
#[derive(Debug)]
pub struct FinishDirectoryTasks {
    pub node: NodeId,
    pub broker_epoch: BrokerEpoch,
    pub through: u64,
}

impl Operation for FinishDirectoryTasks {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        draft.check_sender(self.node, self.broker_epoch)?;
        draft.push(Change::FinishDirectoryTasks { node: self.node, through: self.through });
        Ok(())
    }

    fn reason(&self) -> String {
        format!("node {} has deleted or adopted directories", self.node)
    }
}

/// The stray directories that become one partition's replicas, each with the broker that has it.
pub type StrayPaths = Vec<(NodeId, String)>;

/// The brokers that have each partition's directories. A partition with none is placed as a new one is.
pub(super) fn replicas_of(
    draft: &Draft<'_>,
    partitions: usize,
    strays: &BTreeMap<i32, StrayPaths>,
) -> Result<Vec<Vec<NodeId>>, Refusal> {
    let factor = strays.values().map(Vec::len).max().unwrap_or(0);
    let mut placed = placement::place(draft, partitions, factor)?;
    for (index, replicas) in (0..).zip(&mut placed) {
        if let Some(strays) = strays.get(&index) {
            *replicas = strays.iter().map(|(node, _)| *node).collect();
            check_replicas(&draft.image, replicas, &[])?;
        }
    }
    Ok(placed)
}

/// Creates `topic` on its stray directories. They may differ, so no replica leads until their logs are compared (rule 7).
pub(super) fn create_from_strays(draft: &mut Draft<'_>, topic: &Topic, strays: &BTreeMap<i32, StrayPaths>) {
    let leaderless = |placed: &Arc<Partition>| {
        let replicas = placed.replicas.clone();
        Arc::new(Partition { last_known_elr: replicas.clone(), replicas, ..Partition::default() })
    };
    let created = Topic { partitions: topic.partitions.iter().map(leaderless).collect(), ..topic.clone() };
    draft.push(Change::CreateTopic(Arc::new(created)));
    for (&index, strays) in strays {
        for (node, path) in strays.iter().cloned() {
            draft.push(Change::AdoptStray { node, partition: PartitionId { topic: topic.id, index }, path });
        }
    }
}
