//! What requests are served from: an image, and the replicas that match it.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use raftsman_ids::{PartitionId, TopicId, TopicName, TopicPartition};
use raftsman_metadata::{Image, Topic};

use crate::advertised_brokers::AdvertisedBrokers;
use crate::replica::Replica;
use crate::settings::TopicSettings;

/// An image, and the replicas that have been brought into line with it. Requests are served from one of these,
/// so a broker names no partition that it has yet to create.
#[derive(Clone, Default)]
pub struct View {
    pub image: Image,
    pub advertised: AdvertisedBrokers,
    /// The replicas that are assigned here and whose logs would not open, each with the cause.
    pub(crate) unopened: imbl::OrdMap<PartitionId, Arc<str>>,
    by_id: imbl::HashMap<TopicId, Arc<LocalTopic>>,
    by_name: imbl::HashMap<TopicName, Arc<LocalTopic>>,
}

/// A topic, and the replicas of it that this broker holds.
pub struct LocalTopic {
    pub topic: Arc<Topic>,
    pub settings: Arc<TopicSettings>,
    /// The replicas by partition index, with `None` where this broker holds none.
    pub replicas: Vec<Option<Arc<Replica>>>,
}

impl View {
    pub fn topic(&self, id: TopicId) -> Result<&Arc<LocalTopic>, ResponseError> {
        self.by_id.get(&id).ok_or(ResponseError::UnknownTopicId)
    }

    pub fn topic_named(&self, name: &str) -> Result<&Arc<LocalTopic>, ResponseError> {
        self.by_name.get(name).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub fn replica(&self, id: PartitionId) -> Result<&Arc<Replica>, ResponseError> {
        self.topic(id.topic)?.replica(id.index)
    }

    pub fn replica_named(&self, topic: &str, index: i32) -> Result<&Arc<Replica>, ResponseError> {
        self.topic_named(topic)?.replica(index)
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<LocalTopic>> {
        self.by_id.values()
    }

    pub fn replicas(&self) -> impl Iterator<Item = &Arc<Replica>> {
        self.topics().flat_map(|topic| topic.replicas.iter().flatten())
    }

    /// The id and the name of each replica that would not open, and the cause.
    pub(crate) fn unopened(&self) -> impl Iterator<Item = (PartitionId, TopicPartition, &str)> {
        let name = |id: PartitionId| Some(self.image.topic(id.topic)?.partition_name(id.index));
        self.unopened.iter().filter_map(move |(id, cause)| Some((*id, name(*id)?, &**cause)))
    }

    /// The replicas of compacted topics.
    pub(crate) fn compacted_replicas(&self) -> impl Iterator<Item = &Arc<Replica>> {
        self.topics().filter(|topic| topic.settings.log.compact).flat_map(|topic| topic.replicas.iter().flatten())
    }

    pub(crate) fn insert(&mut self, topic: LocalTopic) {
        let topic = Arc::new(topic);
        self.by_name.insert(topic.topic.name.clone(), topic.clone());
        self.by_id.insert(topic.topic.id, topic);
    }

    /// Puts a replica in the place of the one that has failed.
    pub(crate) fn replace(&mut self, replica: Arc<Replica>) {
        let LocalTopic { topic, settings, replicas } = &*self.by_id[&replica.id.topic];
        let (index, mut replicas) = (replica.id.index as usize, replicas.clone());
        replicas[index] = Some(replica);
        self.insert(LocalTopic { topic: topic.clone(), settings: settings.clone(), replicas });
    }

    pub(crate) fn remove(&mut self, id: TopicId) {
        if let Some(removed) = self.by_id.remove(&id) {
            self.by_name.remove(&removed.topic.name);
        }
    }
}

impl LocalTopic {
    pub fn replica(&self, index: i32) -> Result<&Arc<Replica>, ResponseError> {
        let slot = usize::try_from(index).ok().and_then(|index| self.replicas.get(index));
        slot.ok_or(ResponseError::UnknownTopicOrPartition)?.as_ref().ok_or(ResponseError::NotLeaderOrFollower)
    }
}
