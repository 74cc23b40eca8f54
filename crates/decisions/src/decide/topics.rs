//! Creating, growing and deleting topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use raftsman_ids::{NodeId, TopicId, TopicName};
use raftsman_metadata::settings::{
    Configs, DEFAULT_REPLICATION_FACTOR, DELETE_TOPIC_ENABLE, Layers, NUM_PARTITIONS, Scope,
};
use raftsman_metadata::{Change, Feature, INTERNAL_TOPICS, Image, Partition, Topic};

use super::{Cause, Draft, Operation, Refusal, StrayPaths, configs, directories, listed, placement};

/// The most partitions in a cluster. Every node holds them all in memory, and a failover changes them in one Raft entry.
const MAX_PARTITIONS: usize = 200_000;

#[derive(Debug)]
pub struct CreateTopic {
    /// The sender chooses the id, so that a repeated request is told from someone else's.
    pub id: TopicId,
    pub name: String,
    pub layout: Layout,
    pub configs: Vec<(String, String)>,
    pub validate_only: bool,
}

#[derive(Debug)]
pub enum Layout {
    /// The controller places the replicas. A count of `None` takes its default.
    Counts { partitions: Option<i32>, replication_factor: Option<i32> },
    /// The replicas of each partition.
    Assigned(Vec<Vec<NodeId>>),
    /// The topic begins with the records in stray directories, which are listed by partition.
    Adopted { partitions: i32, strays: BTreeMap<i32, StrayPaths> },
}

#[derive(Debug)]
pub struct CreatedTopic {
    pub id: TopicId,
    pub partitions: usize,
    pub replication_factor: usize,
    pub configs: Configs,
    pub warnings: Vec<String>,
}

impl CreateTopic {
    /// A request for a topic with the default partitions, replicas and configs.
    pub fn named(name: impl Into<String>) -> Self {
        let layout = Layout::Counts { partitions: None, replication_factor: None };
        Self { id: TopicId::random(), name: name.into(), layout, configs: Vec::new(), validate_only: false }
    }

    fn replicas(&self, draft: &Draft<'_>) -> Result<Vec<Vec<NodeId>>, Refusal> {
        let (partitions, replication_factor) = match &self.layout {
            Layout::Assigned(assigned) => {
                check_room(draft, assigned.len())?;
                check_assigned(&draft.image, assigned, assigned.first().map_or(0, Vec::len))?;
                return Ok(assigned.clone());
            }
            Layout::Adopted { partitions, strays } => {
                let partitions = usize::try_from(*partitions).unwrap_or(0);
                check_room(draft, partitions)?;
                return directories::replicas_of(draft, partitions, strays);
            }
            Layout::Counts { partitions, replication_factor } => (partitions, replication_factor),
        };
        let settings = draft.settings();
        let count = |given: i32| usize::try_from(given).unwrap_or(0);
        let default_factor = default_replication_factor(&draft.image, settings);
        let partitions = partitions.map_or(settings.size(NUM_PARTITIONS), count);
        check_room(draft, partitions)?;
        placement::place(draft, partitions, replication_factor.map_or(default_factor, count))
    }
}

impl Operation for CreateTopic {
    // The default replication factor counts the registered brokers, and a topic keeps it.
    const AWAITS_VOTERS: bool = true;
    type Reply = CreatedTopic;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<CreatedTopic, Refusal> {
        let name: TopicName = self.name.parse()?;
        let validated = Scope::Topic.validate(self.configs.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        let existing = draft.image.topic_named(&name).cloned();
        if existing.as_ref().is_some_and(|topic| topic.id != self.id) {
            return Err(Cause::TopicExists.because(format!("topic {name} already exists")));
        }
        check_name_is_free(&draft.image, &name)?;
        let validated = validated?;
        configs::check_consistent(draft, &validated.configs)?;
        let topic = match existing {
            Some(repeated) => repeated,
            None => {
                let topic = new_topic(draft, self.id, name, validated.configs, self.replicas(draft)?);
                match &self.layout {
                    _ if self.validate_only => {}
                    Layout::Adopted { strays, .. } => directories::create_from_strays(draft, &topic, strays),
                    _ => draft.push(Change::CreateTopic(topic.clone())),
                }
                topic
            }
        };
        draft.warnings = configs::warnings(&topic, &validated.ignored);
        Ok(CreatedTopic {
            id: topic.id,
            partitions: topic.partitions.len(),
            replication_factor: topic.replication_factor(),
            configs: topic.configs.clone(),
            warnings: draft.warnings.clone(),
        })
    }

    fn reason(&self) -> String {
        "a topic was created".to_owned()
    }

    fn feature(&self) -> Option<Feature> {
        Feature::of_topic_name(&self.name)
    }
}

#[derive(Debug)]
pub struct AddPartitions {
    pub topic: String,
    /// The count afterwards.
    pub total: i32,
    /// The replicas of each new partition.
    pub assigned: Option<Vec<Vec<NodeId>>>,
    pub validate_only: bool,
}

impl Operation for AddPartitions {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        let topic = draft.topic_named(&self.topic)?;
        check_not_internal(&topic)?;
        if draft.image.is_mirrored(&topic.name) {
            let message = format!("topic {} is mirrored, and has the partitions that its source has", topic.name);
            return Err(Cause::InvalidRequest.because(message));
        }
        if topic.restoring_from.is_some() {
            return Err(Cause::InvalidRequest.because(format!("topic {} is still being restored", topic.name)));
        }
        let (name, has, total) = (&topic.name, topic.partitions.len(), self.total);
        let added = usize::try_from(total).unwrap_or(0).saturating_sub(has);
        if added == 0 {
            let message =
                format!("topic {name} has {has} partitions, and {total} is not more; the count can only rise");
            return Err(Cause::InvalidPartitions.because(message));
        }
        check_room(draft, added)?;
        let replicas = match &self.assigned {
            Some(assigned) if assigned.len() != added => {
                let message = format!("{added} partitions are added, but {} are assigned", assigned.len());
                return Err(Cause::InvalidAssignment.because(message));
            }
            Some(assigned) => {
                check_assigned(&draft.image, assigned, topic.replication_factor())?;
                assigned.clone()
            }
            None => placement::place(draft, added, topic.replication_factor())?,
        };
        for replicas in replicas.into_iter().filter(|_| !self.validate_only) {
            draft.push(Change::AddPartition(topic.id, new_partition(draft, replicas)));
        }
        Ok(())
    }

    fn reason(&self) -> String {
        "partitions were added".to_owned()
    }
}

/// Deletes a topic by its id, so that a repeated request cannot take a newer topic of the same name.
#[derive(Debug)]
pub struct DeleteTopic(pub TopicId);

impl Operation for DeleteTopic {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        if !draft.settings().flag(DELETE_TOPIC_ENABLE) {
            return Err(Cause::DeletionDisabled.because("topics cannot be deleted: delete.topic.enable is false"));
        }
        if let Some(topic) = draft.image.topic(self.0) {
            check_not_internal(topic)?;
            draft.push(Change::DeleteTopic(self.0));
        }
        Ok(())
    }

    fn reason(&self) -> String {
        "a topic was deleted".to_owned()
    }
}

/// The replication factor of a topic that names none. Unless someone chose it, it is capped at the broker count.
pub fn default_replication_factor(image: &Image, settings: Layers<'_>) -> usize {
    let cap =
        if settings.is_set(DEFAULT_REPLICATION_FACTOR) { usize::MAX } else { placement::open_brokers(image).count() };
    settings.size(DEFAULT_REPLICATION_FACTOR).min(cap).max(1)
}

pub(super) fn new_topic(
    draft: &Draft<'_>,
    id: TopicId,
    name: TopicName,
    configs: Configs,
    replicas: Vec<Vec<NodeId>>,
) -> Arc<Topic> {
    let partitions = replicas.into_iter().map(|replicas| new_partition(draft, replicas)).collect();
    Arc::new(Topic {
        id,
        name,
        min_insync_replicas: configs::min_insync_replicas(draft, &configs),
        configs,
        partitions,
        restoring_from: None,
    })
}

pub(super) fn new_partition(draft: &Draft<'_>, replicas: Vec<NodeId>) -> Arc<Partition> {
    let isr: Vec<NodeId> = replicas.iter().copied().filter(|node| draft.image.active_epoch(*node).is_some()).collect();
    let leader = isr.iter().copied().min_by_key(|node| (!draft.is_well(*node), !draft.is_live(*node)));
    Arc::new(Partition { replicas, leader, isr, ..Partition::default() })
}

/// Refuses an internal topic's name, and one that collides. Metrics systems write `.` and `_` alike, so as in Kafka two
/// topics may not differ in that alone.
pub(super) fn check_name_is_free(image: &Image, name: &str) -> Result<(), Refusal> {
    if INTERNAL_TOPICS.contains(&name) {
        return Err(Cause::TopicExists.because(format!("topic {name} is one that the cluster creates for itself")));
    }
    // Only prefixes that some topic has are followed, so the cost does not grow with the number of topics.
    let mut prefixes = vec![String::new()];
    for (position, part) in name.split(['.', '_']).enumerate() {
        let joints: &[&str] = if position == 0 { &[""] } else { &[".", "_"] };
        let longer =
            prefixes.iter().flat_map(|prefix| joints.iter().map(move |joint| format!("{prefix}{joint}{part}")));
        prefixes = longer
            .filter(|prefix| image.topics_from(prefix).next().is_some_and(|topic| topic.name.starts_with(prefix)))
            .collect();
    }
    match prefixes.iter().find(|other| *other != name && image.topic_named(other).is_some()) {
        Some(other) => {
            Err(Cause::InvalidTopic
                .because(format!("topic {name} collides with {other}: they differ only in '.' and '_'")))
        }
        None => Ok(()),
    }
}

fn check_not_internal(topic: &Topic) -> Result<(), Refusal> {
    if topic.is_internal() {
        let message = format!("{} holds the coordinators' state, and cannot be deleted or repartitioned", topic.name);
        return Err(Cause::InvalidRequest.because(message));
    }
    Ok(())
}

/// Refuses a list of partitions that is longer than any cluster's, and so only repeats them or names none.
pub(super) fn check_listed(partitions: usize) -> Result<(), Refusal> {
    if partitions > MAX_PARTITIONS {
        return Err(Cause::InvalidRequest.because(format!("a request names at most {MAX_PARTITIONS} partitions")));
    }
    Ok(())
}

pub(super) fn check_room(draft: &Draft<'_>, partitions: usize) -> Result<(), Refusal> {
    let existing = draft.image.partition_count();
    if partitions == 0 {
        return Err(Cause::InvalidPartitions.because("a topic needs at least one partition"));
    }
    if partitions > MAX_PARTITIONS.saturating_sub(existing) {
        let message =
            format!("{partitions} more partitions pass the cluster's limit of {MAX_PARTITIONS}; it has {existing}");
        return Err(Cause::InvalidPartitions.because(message));
    }
    Ok(())
}

fn check_assigned(image: &Image, assigned: &[Vec<NodeId>], replication_factor: usize) -> Result<(), Refusal> {
    for replicas in assigned {
        check_replicas(image, replicas, &[])?;
        let nodes = || listed(replicas);
        if replicas.len() != replication_factor {
            let message = format!("each partition needs {replication_factor} replicas, but one has [{}]", nodes());
            return Err(Cause::InvalidAssignment.because(message));
        }
        if replicas.iter().all(|node| image.active_epoch(*node).is_none()) {
            return Err(Cause::InvalidAssignment.because(format!("every one of the replicas [{}] is down", nodes())));
        }
    }
    Ok(())
}

/// A node that is being decommissioned may stay among `current` replicas, but not join them.
pub(crate) fn check_replicas(image: &Image, replicas: &[NodeId], current: &[NodeId]) -> Result<(), Refusal> {
    let refuse = |message: String| Err(Cause::InvalidAssignment.because(message));
    if replicas.is_empty() {
        return refuse("a partition needs at least one replica".to_owned());
    }
    for (position, id) in replicas.iter().enumerate() {
        match image.node(*id).filter(|node| node.roles.broker) {
            None => {
                let brokers: Vec<NodeId> = image.brokers().map(|node| node.id).collect();
                return refuse(format!("{id} is not a broker; the brokers are {}", listed(&brokers)));
            }
            Some(node) if node.draining && !current.contains(id) => {
                return refuse(format!("broker {id} is being decommissioned"));
            }
            Some(_) if replicas[..position].contains(id) => return refuse(format!("broker {id} is listed twice")),
            Some(_) => {}
        }
    }
    Ok(())
}
