//! A group's committed offsets.

use std::collections::{BTreeMap, BTreeSet};

use raftsman_ids::{LeaderEpoch, Offset, Timestamp, TopicId, TopicName, TopicPartition};
use raftsman_metadata::Image;

/// One group's committed offsets, by topic and partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offsets {
    topics: BTreeMap<TopicName, BTreeMap<i32, CommittedOffset>>,
}

/// Kafka's `OffsetAndMetadata`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommittedOffset {
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: Box<str>,
    pub at: Timestamp,
    /// When the offset expires, if the client chose a retention of its own.
    pub expires: Option<Timestamp>,
    /// The topic's id, which tells it from a later topic of the same name. `None` if the record has no such header.
    pub topic_id: Option<TopicId>,
}

impl CommittedOffset {
    /// Whether the offset's topic has been deleted, even if another has taken its name.
    pub(crate) fn is_orphaned(&self, topic: &str, image: &Image) -> bool {
        image.topic_named(topic).is_none_or(|topic| self.topic_id.is_some_and(|id| id != topic.id))
    }
}

impl Offsets {
    pub(crate) const NONE: &Self = &Self { topics: BTreeMap::new() };

    pub fn get(&self, topic: &str, index: i32) -> Option<&CommittedOffset> {
        self.topics.get(topic)?.get(&index)
    }

    /// The topics in order of name, each with at least one partition.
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

/// The topics whose offsets a group's members may still want.
pub(crate) enum SubscribedTopics<'a> {
    Topics(BTreeSet<&'a str>),
    /// The members are not consumers, or their subscriptions cannot be read.
    Unknown,
}

impl SubscribedTopics<'_> {
    pub(crate) fn may_include(&self, topic: &str) -> bool {
        match self {
            Self::Topics(topics) => topics.contains(topic),
            Self::Unknown => true,
        }
    }
}
