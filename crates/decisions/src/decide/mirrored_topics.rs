//! Keeping a mirror's topics in line with those of its source.

use std::sync::Arc;

use raftsman_ids::{LeaderEpoch, NodeId, Offset, PartitionId, TopicId, TopicName};
use raftsman_metadata::settings::{Configs, Scope};
use raftsman_metadata::{Change, MirroredTopic, Partition, Topic};

use super::{Cause, Draft, Operation, Refusal, configs, placement, topics};

/// A topic as a mirror's source has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceTopic {
    pub name: TopicName,
    pub source_id: Option<TopicId>,
    /// The id that its copy gets, if it has none yet.
    pub new_id: TopicId,
    pub partitions: usize,
    pub replication_factor: usize,
    /// The configs that its copy is to have.
    pub configs: Configs,
}

/// Creates, grows and configures a mirror's topics.
#[derive(Debug)]
pub struct SyncMirroredTopics {
    pub mirror: String,
    pub topics: Vec<SourceTopic>,
}

impl Operation for SyncMirroredTopics {
    /// The topics that were refused, each with the reason.
    type Reply = Vec<(String, String)>;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<Self::Reply, Refusal> {
        let topics = if draft.mirror_named(&self.mirror)?.is_promoted { &[][..] } else { &self.topics };
        Ok(SourceTopic::sync_all(draft, &self.mirror, topics))
    }

    fn reason(&self) -> String {
        format!("mirror {} followed its source", self.mirror)
    }
}

impl SourceTopic {
    pub(super) fn sync_all(draft: &mut Draft<'_>, mirror: &str, topics: &[Self]) -> Vec<(String, String)> {
        let refused = |topic: &Self| Some((topic.name.to_string(), topic.sync(draft, mirror).err()?.message));
        topics.iter().filter_map(refused).collect()
    }

    /// Whether the source has deleted the topic that `copy` is of, and made this one in its place.
    pub fn replaces(&self, copy: &MirroredTopic) -> bool {
        copy.source_id.zip(self.source_id).is_some_and(|(copied, now)| copied != now)
    }

    fn sync(&self, draft: &mut Draft<'_>, mirror: &str) -> Result<(), Refusal> {
        let configs = Scope::Topic.validate(self.configs.iter().map(|(key, value)| (&**key, &**value)))?.configs;
        match draft.image.mirrored_topic(&self.name).filter(|copy| copy.mirror == mirror).cloned() {
            None => self.create(draft, mirror, configs),
            Some(copy) if copy.is_promoted || self.replaces(&copy) => Ok(()),
            Some(copy) => self.follow(draft, &copy, configs),
        }
    }

    fn create(&self, draft: &mut Draft<'_>, mirror: &str, configs: Configs) -> Result<(), Refusal> {
        let Self { name, source_id, new_id: id, .. } = self.clone();
        if draft.image.topic_named(&name).is_some() {
            return Err(Cause::TopicExists.because(format!("topic {name} already exists here")));
        }
        topics::check_name_is_free(&draft.image, &name)?;
        let partitions = new_partitions(draft, self.partitions, factor_of_copy(draft, self.replication_factor))?;
        let topic = topics::new_topic(draft, id, name.clone(), configs.clone(), Vec::new());
        draft.push(Change::CreateTopic(Arc::new(Topic { partitions, ..Arc::unwrap_or_clone(topic) })));
        let (mirror, unchecked) = (mirror.to_owned(), Default::default());
        let copy =
            MirroredTopic { name, id, mirror, source_id, copied_configs: configs, unchecked, is_promoted: false };
        draft.push(Change::PutMirroredTopic(Arc::new(copy)));
        Ok(())
    }

    fn follow(&self, draft: &mut Draft<'_>, copy: &MirroredTopic, configs: Configs) -> Result<(), Refusal> {
        let topic = draft.topic_named(&self.name)?;
        if configs != copy.copied_configs {
            let mut merged = topic.configs.clone();
            merged.retain(|key, _| configs.contains_key(key) || !copy.copied_configs.contains_key(key));
            merged
                .extend(configs.clone().into_iter().filter(|(key, value)| copy.copied_configs.get(key) != Some(value)));
            configs::put_topic_configs(draft, &topic, merged);
            draft.push(Change::PutMirroredTopic(Arc::new(MirroredTopic { copied_configs: configs, ..copy.clone() })));
        }
        if self.partitions > topic.partitions.len() {
            for added in new_partitions(draft, self.partitions - topic.partitions.len(), topic.replication_factor())? {
                draft.push(Change::AddPartition(topic.id, added));
            }
        }
        Ok(())
    }
}

/// A copy is no less safe than the original, as far as the brokers go, or than a new topic here.
pub(super) fn factor_of_copy(draft: &Draft<'_>, original: usize) -> usize {
    let as_original = original.min(placement::open_brokers(&draft.image).count());
    as_original.max(topics::default_replication_factor(&draft.image, draft.settings()))
}

/// Partitions that take another cluster's batches.
pub(super) fn new_partitions(
    draft: &Draft<'_>,
    count: usize,
    replication_factor: usize,
) -> Result<Vec<Arc<Partition>>, Refusal> {
    topics::check_room(draft, count)?;
    let mirrored = |replicas: Vec<NodeId>| {
        let placed = Arc::unwrap_or_clone(topics::new_partition(draft, replicas));
        Arc::new(Partition { leader_epoch: LeaderEpoch::FIRST_MIRRORED, ..placed })
    };
    Ok(placement::place(draft, count, replication_factor)?.into_iter().map(mirrored).collect())
}

/// A leader is about to copy past a gap that may hide a tombstone, from this offset on. Whoever leads next must know.
#[derive(Debug)]
pub struct MarkUnchecked {
    pub partition: PartitionId,
    pub from: Offset,
}

impl Operation for MarkUnchecked {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        edit_mark(draft, self.partition, |mark| mark.max(Some(self.from)))
    }

    fn reason(&self) -> String {
        "a mirror met records that its source has compacted".to_owned()
    }
}

/// A leader has found that its copy misses no tombstone below this offset.
#[derive(Debug)]
pub struct MarkChecked {
    pub partition: PartitionId,
    pub until: Offset,
}

impl Operation for MarkChecked {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        edit_mark(draft, self.partition, |mark| mark.filter(|from| *from >= self.until))
    }

    fn reason(&self) -> String {
        "a mirror found that its copy misses no tombstone".to_owned()
    }
}

fn edit_mark(
    draft: &mut Draft<'_>,
    id: PartitionId,
    edit: impl FnOnce(Option<Offset>) -> Option<Offset>,
) -> Result<(), Refusal> {
    let copy = draft.image.topic(id.topic).and_then(|topic| draft.image.mirrored_topic(&topic.name));
    let mut copy = MirroredTopic::clone(copy.ok_or_else(|| Refusal::unknown_topic_id(id.topic))?);
    let mark = edit(copy.unchecked.remove(&id.index));
    copy.unchecked.extend(mark.map(|from| (id.index, from)));
    draft.push(Change::PutMirroredTopic(Arc::new(copy)));
    Ok(())
}
