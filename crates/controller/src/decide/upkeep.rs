use std::collections::BTreeSet;

use raftsman_ids::{NodeId, TopicId};
use raftsman_metadata::settings::{
    Configs, OFFSETS_TOPIC_NUM_PARTITIONS, OFFSETS_TOPIC_REPLICATION_FACTOR, OFFSETS_TOPIC_SEGMENT_BYTES,
};
use raftsman_metadata::{Change, OFFSETS_TOPIC};
use serde::{Deserialize, Serialize};

use super::{Draft, Operation, Refusal, configs, placement, topics};

/// What the controller does unasked, whenever the image or the set of live nodes has changed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Upkeep {
    /// The id for the offsets topic, should it need creating. `None` while more brokers are about to arrive.
    pub offsets_topic: Option<TopicId>,
}

impl Operation for Upkeep {
    const NAME: &str = "Upkeep";
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        // Elections and moves that were waiting for a heartbeat.
        draft.edit_where(|_, partition| partition.leader.is_none() || partition.reassignment.is_some(), |_| {});
        configs::follow_default_minimum(draft);
        remove_drained_nodes(draft);
        if let Some(id) = self.offsets_topic {
            // This is refused while every broker is down, and tried again when one is back.
            let _ = provide_offsets_topic(draft, id);
        }
        Ok(())
    }

    fn reason(&self) -> String {
        "the set of live nodes changed".to_owned()
    }
}

fn remove_drained_nodes(draft: &mut Draft<'_>) {
    let mut drained: BTreeSet<NodeId> = draft.image.nodes().filter(|node| node.draining).map(|node| node.id).collect();
    if drained.is_empty() {
        return;
    }
    for node in draft.image.partitions().flat_map(|(_, _, partition)| &partition.replicas) {
        drained.remove(node);
    }
    drained.into_iter().for_each(|node| draft.push(Change::RemoveNode(node)));
}

/// It exists before anyone asks, since groups must work when there is no quorum to create it. It gains replicas
/// as brokers join.
fn provide_offsets_topic(draft: &mut Draft<'_>, id: TopicId) -> Result<(), Refusal> {
    let settings = draft.settings();
    let factor = settings.size(OFFSETS_TOPIC_REPLICATION_FACTOR).min(placement::open_brokers(&draft.image).count());
    let Some(topic) = draft.image.topic_named(OFFSETS_TOPIC).cloned() else {
        let replicas = placement::place(draft, settings.size(OFFSETS_TOPIC_NUM_PARTITIONS), factor)?;
        let configs = [
            ("cleanup.policy", "compact"),
            ("compression.type", "producer"),
            ("segment.bytes", settings.text(OFFSETS_TOPIC_SEGMENT_BYTES)),
        ];
        let configs: Configs = configs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        draft.push(Change::CreateTopic(topics::new_topic(draft, id, OFFSETS_TOPIC.parse()?, configs, replicas)));
        return Ok(());
    };
    if topic.replication_factor() < factor {
        for ((id, _), to) in topic.partitions().zip(placement::place(draft, topic.partitions.len(), factor)?) {
            draft.try_edit(id, |partition| {
                partition.move_to(to, None);
                Ok(())
            })?;
        }
    }
    Ok(())
}
