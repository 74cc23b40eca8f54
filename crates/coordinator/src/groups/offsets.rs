use std::collections::BTreeMap;

use raftsman_ids::{LeaderEpoch, Offset, Timestamp, TopicId, TopicName, TopicPartition};
use raftsman_metadata::Image;

/// One group's committed offsets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offsets {
    topics: BTreeMap<TopicName, BTreeMap<i32, CommittedOffset>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommittedOffset {
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: Box<str>,
    pub at: Timestamp,
    /// Set if the client chose a retention of its own.
    pub expires: Option<Timestamp>,
    /// Tells its topic from a later one of the same name. `None` in a record that does not say.
    pub topic_id: Option<TopicId>,
}

impl CommittedOffset {
    /// Its topic has been deleted, whether or not another has taken the name.
    pub(crate) fn is_orphaned(&self, topic: &str, image: &Image) -> bool {
        image.topic_named(topic).is_none_or(|topic| self.topic_id.is_some_and(|id| id != topic.id))
    }
}

impl Offsets {
    pub(crate) const NONE: &Self = &Self { topics: BTreeMap::new() };

    pub fn get(&self, topic: &str, index: i32) -> Option<&CommittedOffset> {
        self.topics.get(topic)?.get(&index)
    }

    /// In order of name, each with at least one partition.
    pub fn topics(&self) -> impl Iterator<Item = (&TopicName, &BTreeMap<i32, CommittedOffset>)> {
        self.topics.iter()
    }

    pub fn iter(&self) -> impl Iterator<Item = (TopicPartition, &CommittedOffset)> {
        self.topics().flat_map(|(topic, partitions)| {
            partitions.iter().map(|(&index, committed)| (TopicPartition { topic: topic.clone(), index }, committed))
        })
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub(crate) fn apply(&mut self, partition: TopicPartition, committed: Option<CommittedOffset>) {
        if let Some(committed) = committed {
            self.topics.entry(partition.topic).or_default().insert(partition.index, committed);
        } else if let Some(partitions) = self.topics.get_mut(&partition.topic) {
            partitions.remove(&partition.index);
            if partitions.is_empty() {
                self.topics.remove(&partition.topic);
            }
        }
    }
}
