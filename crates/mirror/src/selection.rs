//! Which of the source's topics and groups a mirror copies.

use raftsman_decisions::SourceTopic;
use raftsman_ids::{TopicId, TopicName};
use raftsman_metadata::INTERNAL_TOPICS;
use raftsman_metadata::settings::Layers;
use raftsman_peer::Failure;
use regex_lite::{Regex, RegexBuilder};

use crate::configs::configs_of_copy;
use crate::source::{Source, SourceError, SourceMetadata, TopicMetadata};

/// The most memory for an expression. A list of thousands of names fits.
const MAX_COMPILED_BYTES: usize = 4 << 20;
/// Kafka's own topics that its metadata does not mark as internal.
const UNMARKED_INTERNAL_TOPICS: [&str; 2] = ["__cluster_metadata", "__remote_log_metadata"];

/// A regular expression that must match a whole name.
#[derive(Clone)]
pub(crate) struct Pattern(Regex);

/// A topic as its copy is to be, and its configs that have no counterpart here.
pub(crate) struct Described {
    pub(crate) topic: SourceTopic,
    pub(crate) dropped_configs: Vec<String>,
}

impl Pattern {
    pub(crate) fn new(expression: &str) -> Result<Self, Failure> {
        let compile = |text: &str| RegexBuilder::new(text).size_limit(MAX_COMPILED_BYTES).build();
        // Alone first, or a stray bracket could close the group around it.
        let whole = compile(expression).and_then(|_| compile(&format!("^(?s:{expression})$")));
        whole.map(Self).map_err(|error| Failure::Invalid(format!("{expression:?} is no regular expression: {error}")))
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names() {
        let pattern = Pattern::new("orders|pay.*").unwrap();
        assert_eq!(
            ["orders", "orders2", "payments", "repay"].map(|name| pattern.matches(name)),
            [true, false, true, false]
        );
        assert!(Pattern::new("a)|(b").is_err());
    }
}
