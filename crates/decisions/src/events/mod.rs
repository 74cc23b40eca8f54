//! What a committed decision did, and why, as people are told of it.

mod edits;
mod history;

use std::collections::BTreeMap;
use std::fmt;

use raftsman_ids::{LeaderEpoch, NodeId, PartitionId, TopicName, TopicPartition};
use raftsman_metadata::acl::Acl;
use raftsman_metadata::quota::QuotaEntity;
use raftsman_metadata::{Action, Change, Image, LastBackup, Level, NodeState, Partition};

use crate::decide::listed;
pub use history::{History, HistoryEntry};

/// A decision that changes more partitions than this is summarised.
const MAX_PARTITION_EVENTS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    RaftLeader {
        node: NodeId,
        term: u64,
    },
    Node {
        node: NodeId,
        state: NodeState,
        draining: bool,
    },
    NodeRemoved(NodeId),
    TopicCreated {
        topic: TopicName,
        partitions: usize,
        replicas: usize,
    },
    TopicGrown {
        topic: TopicName,
        partitions: usize,
    },
    TopicDeleted(TopicName),
    TopicConfigured {
        topic: TopicName,
        edits: Vec<String>,
    },
    BrokersConfigured {
        node: Option<NodeId>,
        edits: Vec<String>,
    },
    GroupConfigured {
        group: String,
        edits: Vec<String>,
    },
    QuotasSet {
        entity: QuotaEntity,
        edits: Vec<String>,
    },
    Action(Action),
    /// Stands for a requested change that no other event tells of, so that the audit trail misses none.
    Other,
    CredentialsSet(String),
    UserDeleted(String),
    AclCreated(Acl),
    AclDeleted(Acl),
    LevelSet(Level),
    MirrorCreated(String),
    MirrorDeleted(String),
    TopicPromoted(TopicName),
    TopicRestored(TopicName),
    BackupTaken(String),
    Partition {
        name: TopicPartition,
        before: LeaderAndIsr,
        after: LeaderAndIsr,
    },
    ManyPartitions {
        changed: usize,
        new_leaders: usize,
        offline: usize,
    },
}

/// What an event tells of a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaderAndIsr {
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    pub isr: Vec<NodeId>,
    pub replicas: Vec<NodeId>,
}

/// The events that `changes` cause in `image`. If someone has asked for them, there is at least one.
pub fn of(image: &Image, changes: &[Change], is_requested: bool) -> Vec<Event> {
    let mut events = described(image, changes);
    events.extend((is_requested && events.is_empty()).then_some(Event::Other));
    events
}

/// The events of partitions come last.
fn described(image: &Image, changes: &[Change]) -> Vec<Event> {
    let mut events = Vec::new();
    for change in changes {
        match (change, events.last_mut()) {
            // They come in a run, for one topic.
            (Change::AddPartition(..), Some(Event::TopicGrown { partitions, .. })) => *partitions += 1,
            _ => events.extend(describe(image, change)),
        }
    }
    let edits: Vec<_> = changed_partitions(image, changes).collect();
    if edits.len() > MAX_PARTITION_EVENTS {
        let new_leaders = edits.iter().filter(|(_, before, after)| before.leader != after.leader).count();
        let offline = edits.iter().filter(|(_, _, after)| after.leader.is_none()).count();
        events.push(Event::ManyPartitions { changed: edits.len(), new_leaders, offline });
        return events;
    }
    events.extend(edits.into_iter().filter_map(|(id, before, after)| {
        let (name, before, after) = (image.topic(id.topic)?.partition_name(id.index), before.into(), after.into());
        (before != after).then_some(Event::Partition { name, before, after })
    }));
    events
}

/// Each changed partition, as it was and as it ends up. One decision may change it in several steps.
pub fn changed_partitions<'a>(
    image: &'a Image,
    changes: &'a [Change],
) -> impl Iterator<Item = (PartitionId, &'a Partition, &'a Partition)> {
    let mut last = BTreeMap::new();
    for change in changes {
        if let Change::PutPartition(id, after) = change {
            last.insert(*id, &**after);
        }
    }
    last.into_iter().filter_map(|(id, after)| Some((id, &**image.partition(id)?, after)))
}

fn describe(image: &Image, change: &Change) -> Option<Event> {
    let name = |id| image.topic(id).map(|topic| topic.name.clone());
    Some(match change {
        Change::PutNode(node) => Event::Node { node: node.id, state: node.state, draining: node.draining },
        Change::RemoveNode(node) => Event::NodeRemoved(*node),
        Change::CreateTopic(topic) => Event::TopicCreated {
            topic: topic.name.clone(),
            partitions: topic.partitions.len(),
            replicas: topic.replication_factor(),
        },
        Change::AddPartition(id, _) => {
            Event::TopicGrown { topic: name(*id)?, partitions: image.topic(*id)?.partitions.len() + 1 }
        }
        Change::DeleteTopic(id) => Event::TopicDeleted(name(*id)?),
        Change::ConfigureTopic { topic, configs, .. } => {
            let edits = edits::of_configs(image.topic(*topic).map(|topic| &topic.configs), configs);
            Event::TopicConfigured { topic: name(*topic)?, edits }
        }
        Change::ConfigureBrokers(node, configs) => {
            Event::BrokersConfigured { node: *node, edits: edits::of_configs(image.broker_configs(*node), configs) }
        }
        Change::ConfigureGroup(group, configs) => Event::GroupConfigured {
            group: group.clone(),
            edits: edits::of_configs(Some(image.group_configs(group)), configs),
        },
        Change::PutQuotas(entity, rates) => {
            Event::QuotasSet { entity: entity.clone(), edits: edits::of_quotas(image.quotas().of(entity), rates) }
        }
        Change::NoteAction(action) => Event::Action(action.clone()),
        Change::PutUser(name, _) => Event::CredentialsSet(name.clone()),
        Change::RemoveUser(name) => Event::UserDeleted(name.clone()),
        Change::AddAcl(acl) => Event::AclCreated(acl.clone()),
        Change::RemoveAcl(acl) => Event::AclDeleted(acl.clone()),
        Change::SetLevel(level) => Event::LevelSet(*level),
        Change::PutMirror(mirror) if image.mirror(&mirror.name).is_none() => Event::MirrorCreated(mirror.name.clone()),
        Change::RemoveMirror(name) => Event::MirrorDeleted(name.clone()),
        Change::PutMirroredTopic(topic) if topic.is_promoted && image.is_mirrored(&topic.name) => {
            Event::TopicPromoted(topic.name.clone())
        }
        Change::FinishRestoring(id) => Event::TopicRestored(name(*id)?),
        Change::PutBucketState(state) => {
            let is_newer =
                |new: &&LastBackup| image.bucket().last_backup.as_ref().is_none_or(|old| old.taken_at < new.taken_at);
            Event::BackupTaken(state.last_backup.as_ref().filter(is_newer)?.id.clone())
        }
        Change::PutPartition(..)
        | Change::PutRemoteLog(..)
        | Change::PutMirror(_)
        | Change::PutMirroredTopic(_)
        | Change::AllocateProducerIds { .. }
        | Change::NoteBootstrapUser(_)
        | Change::AdoptStray { .. }
        | Change::FinishDirectoryTasks { .. }
        | Change::RecoverCluster { .. } => return None,
    })
}

impl From<&Partition> for LeaderAndIsr {
    fn from(Partition { leader, leader_epoch, isr, replicas, .. }: &Partition) -> Self {
        Self { leader: *leader, leader_epoch: *leader_epoch, isr: isr.clone(), replicas: replicas.clone() }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RaftLeader { node, term } => write!(f, "node {node} leads the Raft group in term {term}"),
            Self::Node { node, state, draining } => {
                let state = match state {
                    NodeState::Active if *draining => "being drained",
                    NodeState::Active => "up",
                    NodeState::Fenced => "fenced",
                    NodeState::Stopped => "handing over",
                };
                write!(f, "node {node} is {state}")
            }
            Self::NodeRemoved(node) => write!(f, "node {node} holds nothing and is removed"),
            Self::TopicCreated { topic, partitions, replicas } => {
                let [many, copied] = [partitions, replicas].map(|count| if *count == 1 { "" } else { "s" });
                write!(f, "topic {topic} has {partitions} partition{many} of {replicas} replica{copied}")
            }
            Self::TopicGrown { topic, partitions } => write!(f, "topic {topic} has {partitions} partitions"),
            Self::TopicDeleted(topic) => write!(f, "topic {topic} is gone"),
            Self::TopicConfigured { topic, edits } => write!(f, "topic {topic} has {}", new_settings(edits)),
            Self::BrokersConfigured { node: Some(node), edits } => write!(f, "node {node} has {}", new_settings(edits)),
            Self::BrokersConfigured { node: None, edits } => write!(f, "all nodes have {}", new_settings(edits)),
            Self::GroupConfigured { group, edits } => write!(f, "group {group:?} has {}", new_settings(edits)),
            Self::QuotasSet { entity, edits } => write!(f, "{entity} has {}", edits.join(", ")),
            Self::Action(action) => action.fmt(f),
            Self::Other => write!(f, "the metadata has changed"),
            Self::CredentialsSet(user) => write!(f, "user {user:?} has changed credentials"),
            Self::UserDeleted(user) => write!(f, "user {user:?} is gone"),
            Self::AclCreated(acl) => write!(f, "an ACL is new: {acl}"),
            Self::AclDeleted(acl) => write!(f, "an ACL is gone: {acl}"),
            Self::LevelSet(level) => write!(f, "the metadata level is {level}"),
            Self::MirrorCreated(name) => write!(f, "mirror {name} is copying"),
            Self::MirrorDeleted(name) => write!(f, "mirror {name} is gone"),
            Self::TopicPromoted(topic) => write!(f, "topic {topic} is no longer mirrored, and takes writes"),
            Self::TopicRestored(topic) => write!(f, "topic {topic} is restored, and serves"),
            Self::BackupTaken(id) => write!(f, "backup {id} is in the bucket"),
            Self::Partition { name, before, after } => write!(f, "{name}: {}", differences(before, after).join(", ")),
            Self::ManyPartitions { changed, new_leaders, offline } => {
                write!(f, "{changed} partitions changed, {new_leaders} of them their leader, and {offline} have none")
            }
        }
    }
}

fn new_settings(edits: &[String]) -> String {
    if edits.is_empty() { "no new settings of its own".to_owned() } else { edits.join(", ") }
}

fn differences(before: &LeaderAndIsr, after: &LeaderAndIsr) -> Vec<String> {
    let mut parts = Vec::new();
    if before.leader_epoch != after.leader_epoch {
        let [old, new] = [before, after].map(|one| one.leader.map_or("none".to_owned(), |node| node.to_string()));
        parts.push(format!("leader {old} -> {new} in epoch {}", after.leader_epoch));
    }
    for (what, old, new) in [("ISR", &before.isr, &after.isr), ("replicas", &before.replicas, &after.replicas)] {
        if old != new {
            parts.push(format!("{what} [{}] -> [{}]", listed(old), listed(new)));
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use raftsman_ids::TopicId;
    use raftsman_metadata::Topic;

    use super::*;

    const TOPIC: TopicId = TopicId::from_u128(1);

    fn led_by(isr: &[i32], epoch: i32) -> Arc<Partition> {
        let isr: Vec<NodeId> = isr.iter().copied().map(NodeId).collect();
        Arc::new(Partition {
            leader: isr.first().copied(),
            leader_epoch: LeaderEpoch(epoch),
            isr,
            ..Default::default()
        })
    }

    fn put(index: usize, partition: Arc<Partition>) -> Change {
        Change::PutPartition(PartitionId { topic: TOPIC, index: index as i32 }, partition)
    }

    fn told(partitions: usize, changes: &[Change]) -> Vec<String> {
        let (name, partitions) = ("t".parse().unwrap(), vec![led_by(&[1, 2, 3], 0); partitions]);
        let topic = Topic {
            id: TOPIC,
            name,
            configs: Default::default(),
            min_insync_replicas: 1,
            partitions,
            restoring_from: None,
        };
        let mut image = Image::default();
        image.apply(&Change::CreateTopic(Arc::new(topic)));
        of(&image, changes, false).iter().map(Event::to_string).collect()
    }

    #[test]
    fn a_partition_is_told_of_once_and_only_if_it_shows_a_change() {
        let changes = [put(0, led_by(&[2, 3], 1)), put(1, led_by(&[1, 2, 3], 0)), put(0, led_by(&[3], 2))];
        assert_eq!(told(2, &changes), ["t-0: leader 1 -> 3 in epoch 2, ISR [1,2,3] -> [3]"]);
    }

    #[test]
    fn many_changes_are_one_event() {
        let failover: Vec<_> = (0..300).map(|index| put(index, led_by(&[1, 2][index % 3..], 1))).collect();
        assert_eq!(told(300, &failover), ["300 partitions changed, 200 of them their leader, and 100 have none"]);
        assert_eq!(told(2, &vec![Change::AddPartition(TOPIC, Arc::default()); 3]), ["topic t has 5 partitions"]);
    }
}
