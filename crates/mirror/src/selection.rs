//! Which of the source's topics and groups a mirror copies.

use raftsman_decisions::SourceTopic;
use raftsman_ids::{TopicId, TopicName};
use raftsman_metadata::INTERNAL_TOPICS;
use raftsman_metadata::settings::Layers;

use crate::configs::configs_of_copy;
use crate::source::{Source, SourceError, SourceMetadata, TopicMetadata};

/// Kafka's own topics that its metadata does not mark as internal.
const UNMARKED_INTERNAL_TOPICS: [&str; 2] = ["__cluster_metadata", "__remote_log_metadata"];

/// A topic as its copy is to be, and its configs that have no counterpart here.
pub(crate) struct Described {
    pub(crate) topic: SourceTopic,
    pub(crate) dropped_configs: Vec<String>,
}

/// Describes each of the source's topics that is `wanted` and not internal. `defaults` are this cluster's.
pub(crate) async fn describe_topics(
    source: &Source,
    metadata: &SourceMetadata,
    wanted: impl Fn(&TopicName) -> bool,
    defaults: Layers<'_>,
) -> Result<Vec<(TopicName, Result<Described, SourceError>)>, SourceError> {
    let is_internal = |name: &str, topic: Option<&TopicMetadata>| {
        topic.is_some_and(|topic| topic.is_internal)
            || INTERNAL_TOPICS.contains(&name)
            || UNMARKED_INTERNAL_TOPICS.contains(&name)
    };
    let chosen = Vec::from_iter(
        metadata.topics.iter().filter(|(name, topic)| wanted(name) && !is_internal(name, topic.as_ref().ok())),
    );
    let mut configs = source.configs(&Vec::from_iter(chosen.iter().map(|(name, _)| *name))).await?;
    let mut describe = |name: &TopicName, topic: &Result<TopicMetadata, _>| {
        let topic = topic.as_ref().map_err(|error| SourceError::refusal(*error, "Describe on it"))?;
        let configs = configs.remove(&**name).unwrap_or_else(|| Err(SourceError::new("the source gave no configs")))?;
        let (configs, dropped_configs) = configs_of_copy(configs, defaults);
        let (partitions, replication_factor) = (topic.leaders.len(), topic.replication_factor);
        let topic = SourceTopic {
            name: name.clone(),
            source_id: topic.id,
            new_id: TopicId::random(),
            partitions,
            replication_factor,
            configs,
        };
        Ok(Described { topic, dropped_configs })
    };
    Ok(chosen.into_iter().map(|(name, topic)| (name.clone(), describe(name, topic))).collect())
}
