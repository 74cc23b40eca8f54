//! Restoring a backup: creating its topics closed, and opening them all at once when they are full.

use std::collections::BTreeMap;
use std::sync::Arc;

use raftsman_ids::{LeaderEpoch, PartitionId, TopicId, TopicName};
use raftsman_metadata::settings::{Configs, REMOTE_STORAGE_ENABLE};
use raftsman_metadata::{Change, Feature, Image, MirroredTopic, Topic};

use super::{Cause, CreateAcls, Draft, Operation, Refusal, configs, group_configs, mirrored_topics, topics};

/// How many names a message lists.
const NAMES_SHOWN: usize = 10;

/// A topic as a backup has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackedUpTopic {
    pub name: TopicName,
    /// The id that it gets here.
    pub new_id: TopicId,
    pub partitions: usize,
    pub replication_factor: usize,
    pub configs: Configs,
}

/// Creates the topics of a restore, or none. One that an earlier try left is kept, if that was from the same backup.
#[derive(Debug)]
pub struct BeginRestore {
    pub backup: String,
    pub topics: Vec<BackedUpTopic>,
}

impl Operation for BeginRestore {
    const AWAITS_VOTERS: bool = true;

    /// The reply says what differs from the backup.
    type Reply = Vec<String>;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<Vec<String>, Refusal> {
        let is_taken = |name: &&TopicName| draft.image.topic_named(name).is_some_and(|it| it.restoring_from.is_none());
        if let Some(taken) = first_names(self.topics.iter().map(|topic| &topic.name).filter(is_taken)) {
            let advice = "delete them, or choose other topics with --topics";
            return Err(Cause::TopicExists.because(format!("these topics already exist here: {taken}; {advice}")));
        }
        let mut untiered = Vec::new();
        for BackedUpTopic { name, new_id, partitions, replication_factor, configs } in &self.topics {
            let mut configs = configs.clone();
            if draft.settings().topic(&configs).flag(REMOTE_STORAGE_ENABLE) && !configs::has_bucket(draft) {
                configs.retain(|key, _| Some(&**key) != REMOTE_STORAGE_ENABLE.topic_name());
                untiered.push(name);
            }
            match draft.image.topic_named(name).cloned() {
                Some(begun) if begun.restoring_from.as_ref() == Some(&self.backup) => continue,
                Some(abandoned) => draft.push(Change::DeleteTopic(abandoned.id)),
                None => topics::check_name_is_free(&draft.image, name)?,
            }
            let factor = mirrored_topics::factor_of_copy(draft, *replication_factor);
            let partitions = mirrored_topics::new_partitions(draft, *partitions, factor)?;
            let topic = Arc::unwrap_or_clone(topics::new_topic(draft, *new_id, name.clone(), configs, Vec::new()));
            let restoring_from = Some(self.backup.clone());
            draft.push(Change::CreateTopic(Arc::new(Topic { partitions, restoring_from, ..topic })));
        }
        let note = |topics| format!("this cluster has no bucket, so these topics are whole on its disks: {topics}");
        Ok(Vec::from_iter(first_names(untiered).map(note)))
    }

    fn reason(&self) -> String {
        format!("a restore of backup {} began", self.backup)
    }

    fn feature(&self) -> Option<Feature> {
        Some(Feature::BUCKET)
    }
}

/// Opens the topics of a restore to clients. They open together, so that no reader sees part of a transaction.
#[derive(Debug)]
pub struct FinishRestore {
    pub backup: String,
    /// Each partition, with the leader epoch in which it was found full.
    pub filled: BTreeMap<PartitionId, LeaderEpoch>,
    /// The backup's image, if all the rest of it is restored too.
    pub cluster: Option<Image>,
}

impl Operation for FinishRestore {
    /// The reply says what differs from the backup.
    type Reply = Vec<String>;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<Vec<String>, Refusal> {
        let mut topics = BTreeMap::new();
        for id in self.filled.keys().filter(|id| id.index == 0) {
            let topic = draft.image.topic(id.topic).filter(|it| it.restoring_from.as_ref() == Some(&self.backup));
            let topic = topic.ok_or_else(|| Cause::UnknownTopicId.because("a topic was deleted during the restore"))?;
            // An unclean election may have cost a partition its end.
            if topic.partitions().any(|(id, partition)| self.filled.get(&id) != Some(&partition.leader_epoch)) {
                return Err(Cause::Unsafe.because(format!("topic {} changed leaders at the last moment", topic.name)));
            }
            topics.insert(topic.id, topic.name.clone());
        }
        let mut notes = Vec::new();
        if let Some(cluster) = &self.cluster {
            restore_access(draft, cluster, &mut notes)?;
            restore_settings(draft, cluster, &mut notes);
            restore_quotas(draft, cluster);
            restore_group_configs(draft, cluster, &mut notes);
            restore_mirrors(draft, cluster, &mut notes);
        }
        topics.keys().for_each(|id| draft.push(Change::FinishRestoring(*id)));
        // Any transition takes such a partition out of the mirrored epochs.
        draft.edit_where(|topic, _| topics.contains_key(&topic.id), |_| {});
        Ok(notes)
    }

    fn reason(&self) -> String {
        format!("backup {} was restored", self.backup)
    }
}

/// Adds the users and the ACLs. A user who exists here keeps that password, since the operator may be logged in with it.
fn restore_access(draft: &mut Draft<'_>, cluster: &Image, notes: &mut Vec<String>) -> Result<(), Refusal> {
    let mut kept = Vec::new();
    for (name, credentials) in cluster.users() {
        match draft.image.user(name) {
            None => draft.push(Change::PutUser(name.clone(), credentials.clone())),
            Some(own) => kept.extend((own != credentials).then(|| format!("{name:?}"))),
        }
    }
    notes.extend(first_names(kept).map(|users| format!("these users exist here, and keep their passwords: {users}")));
    cluster.acls().iter().try_for_each(|acl| CreateAcls(vec![acl]).decide(draft))
}

/// Adds the defaults for all brokers. One broker's own settings are about its machine, and stay behind.
fn restore_settings(draft: &mut Draft<'_>, cluster: &Image, notes: &mut Vec<String>) {
    let own = draft.image.broker_configs(None).cloned().unwrap_or_default();
    let mut merged = cluster.broker_configs(None).cloned().unwrap_or_default();
    merged.extend(own.clone());
    if merged != own {
        draft.push(Change::ConfigureBrokers(None, merged));
        configs::follow_default_minimum(draft);
    }
    let configured =
        cluster.nodes().filter(|node| cluster.broker_configs(Some(node.id)).is_some_and(|it| !it.is_empty()));
    let note = |nodes| format!("settings that were given to single brokers are not restored: those of {nodes}");
    notes.extend(first_names(configured.map(|node| node.id)).map(note));
}

/// Adds the quotas. One that is set here keeps its rate.
fn restore_quotas(draft: &mut Draft<'_>, cluster: &Image) {
    for (entity, rates) in cluster.quotas().iter() {
        let (own, mut merged) = (draft.image.quotas().of(entity).cloned().unwrap_or_default(), rates.clone());
        merged.extend(&own);
        if merged != own {
            draft.push(Change::PutQuotas(entity.clone(), merged));
        }
    }
}

/// Adds the groups' configs. One that is set here keeps its value.
fn restore_group_configs(draft: &mut Draft<'_>, cluster: &Image, notes: &mut Vec<String>) {
    let mut left_out = Vec::new();
    for (group, configs) in cluster.configured_groups() {
        let mut merged = configs.clone();
        merged.extend(draft.image.group_configs(group).clone());
        left_out.extend(group_configs::put(draft, group, merged).is_err().then(|| format!("{group:?}")));
    }
    let note = |groups| format!("too many groups have configs here, so these get none: {groups}");
    notes.extend(first_names(left_out).map(note));
}

/// Adds the mirrors. Each goes on from where the backup ends, since its topics stay in the mirrored epochs.
fn restore_mirrors(draft: &mut Draft<'_>, cluster: &Image, notes: &mut Vec<String>) {
    for mirror in cluster.mirrors() {
        if draft.image.mirror(&mirror.name).is_some() {
            notes.push(format!("mirror {} exists here, so the backup's is left out", mirror.name));
            continue;
        }
        draft.push(Change::PutMirror(mirror.clone()));
        for copy in cluster.topics_of_mirror(&mirror.name) {
            let restored = draft.image.topic_named(&copy.name).filter(|topic| topic.restoring_from.is_some());
            if let Some(id) = restored.map(|topic| topic.id).or(copy.is_promoted.then_some(copy.id)) {
                draft.push(Change::PutMirroredTopic(Arc::new(MirroredTopic { id, ..MirroredTopic::clone(copy) })));
            }
        }
    }
}

/// The first few names and how many more there are, or `None` if there is none.
pub fn first_names(all: impl IntoIterator<Item: ToString>) -> Option<String> {
    let mut all = all.into_iter();
    let shown = Vec::from_iter(all.by_ref().take(NAMES_SHOWN).map(|name| name.to_string())).join(", ");
    match all.count() {
        0 => Some(shown).filter(|shown| !shown.is_empty()),
        more => Some(format!("{shown} and {more} more")),
    }
}
