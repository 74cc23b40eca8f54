//! A group's committed offsets.

use std::collections::{BTreeMap, BTreeSet};

use raftsman_ids::{LeaderEpoch, Offset, Timestamp, TopicId, TopicName, TopicPartition};
use raftsman_metadata::Image;

/// The memory of a topic in a group's offsets, which is mostly the first node of its map.
const TOPIC_BYTES: usize = 1024;
/// The memory of an offset, in a map whose nodes are half full.
const OFFSET_BYTES: usize = 160;

/// One group's committed offsets, by topic and partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offsets {
    topics: BTreeMap<TopicName, BTreeMap<i32, CommittedOffset>>,
    bytes: usize,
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
    /// A mirror copied the offset, and no client of this cluster committed it.
    pub is_mirrored: bool,
}

impl CommittedOffset {
    /// Whether the offset's topic has been deleted, even if another has taken its name.
    pub(crate) fn is_orphaned(&self, topic: &str, image: &Image) -> bool {
        image.topic_named(topic).is_none_or(|topic| self.topic_id.is_some_and(|id| id != topic.id))
    }
}

impl Offsets {
    pub(crate) const NONE: &Self = &Self { topics: BTreeMap::new(), bytes: 0 };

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

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many more bytes the offsets would take with these, which are grouped by topic.
    pub(crate) fn growth<'a>(&self, commits: impl Iterator<Item = (&'a TopicPartition, &'a str)>) -> usize {
        let (mut more, mut last_topic) = (0, None);
        for (TopicPartition { topic, index }, metadata) in commits {
            let partitions = self.topics.get(topic);
            if partitions.is_none() && last_topic.replace(topic) != Some(topic) {
                more += TOPIC_BYTES;
            }
            more += match partitions.and_then(|partitions| partitions.get(index)) {
                Some(before) => metadata.len().saturating_sub(before.metadata.len()),
                None => OFFSET_BYTES + metadata.len(),
            };
        }
        more
    }

    pub(crate) fn apply(&mut self, partition: TopicPartition, committed: Option<CommittedOffset>) {
        let bytes_of = |committed: &CommittedOffset| OFFSET_BYTES + committed.metadata.len();
        let (topics_before, mut replaced) = (self.topics.len(), None);
        if let Some(committed) = committed {
            self.bytes += bytes_of(&committed);
            replaced = self.topics.entry(partition.topic).or_default().insert(partition.index, committed);
        } else if let Some(partitions) = self.topics.get_mut(&partition.topic) {
            replaced = partitions.remove(&partition.index);
            if partitions.is_empty() {
                self.topics.remove(&partition.topic);
            }
        }
        self.bytes += self.topics.len() * TOPIC_BYTES;
        self.bytes -= topics_before * TOPIC_BYTES + replaced.as_ref().map_or(0, bytes_of);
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
