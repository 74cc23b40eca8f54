//! Subscriptions by regular expression. Matching takes time in proportion to the name, whatever the expression.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use raftsman_ids::TopicName;
use raftsman_metadata::Image;
use raftsman_pattern::{InvalidPattern, NamePattern};

use crate::groups::GroupError::InvalidRegularExpression;
use crate::groups::GroupRefusal;

/// The most regular expressions in a group. With [`MAX_COMPILED_BYTES`], it bounds the group's memory and the cost of
/// matching a new topic.
const MAX_PATTERNS: usize = 100;
const MAX_COMPILED_BYTES: usize = 64 << 10;
/// The memory of a topic in a set of matches.
const MATCH_BYTES: usize = 32;

/// The regular expressions of one group's members, each with the topics that it matches.
#[derive(Debug, Default)]
pub(super) struct Patterns(BTreeMap<Arc<str>, Pattern>);

#[derive(Debug)]
struct Pattern {
    regex: NamePattern,
    topics: BTreeSet<TopicName>,
}

impl Patterns {
    pub(super) fn bytes(&self) -> usize {
        self.0.values().map(|pattern| pattern.regex.bytes() + pattern.topics.len() * MATCH_BYTES).sum()
    }

    /// How many more bytes an expression would take, before its matches.
    pub(super) fn growth(&self, source: &str) -> usize {
        if self.0.contains_key(source) {
            0
        } else {
            NamePattern::new(source, MAX_COMPILED_BYTES).map_or(0, |regex| regex.bytes())
        }
    }

    /// Adds a member's expression, if it is valid and there is room beside those that others have `in_use`.
    pub(super) fn admit<'a>(
        &mut self,
        source: &Arc<str>,
        in_use: impl Iterator<Item = &'a Arc<str>>,
        image: &Image,
    ) -> Result<(), GroupRefusal> {
        if self.0.contains_key(source) {
            return Ok(());
        }
        let in_use: BTreeSet<_> = in_use.collect();
        if in_use.len() >= MAX_PATTERNS {
            let message = format!("the group already has {MAX_PATTERNS} different regular expressions");
            return Err(InvalidRegularExpression.because(message));
        }
        self.compile(source, image).map_err(|error| {
            InvalidRegularExpression.because(format!("the regular expression cannot be used: {error}"))
        })?;
        self.0.retain(|kept, _| kept == source || in_use.contains(kept));
        Ok(())
    }

    pub(super) fn compile(&mut self, source: &Arc<str>, image: &Image) -> Result<(), InvalidPattern> {
        if !self.0.contains_key(source) {
            let regex = NamePattern::new(source, MAX_COMPILED_BYTES)?;
            let topics = image.topics().map(|topic| &topic.name).filter(|name| regex.matches(name)).cloned().collect();
            self.0.insert(source.clone(), Pattern { regex, topics });
        }
        Ok(())
    }

    pub(super) fn update(&mut self, changed: &[TopicName], image: &Image) {
        for Pattern { regex, topics } in self.0.values_mut() {
            for name in changed {
                if image.topic_named(name).is_none() {
                    topics.remove(name);
                } else if regex.matches(name) {
                    topics.insert(name.clone());
                }
            }
        }
    }

    pub(super) fn includes(&self, source: &str, topic: &str) -> bool {
        self.0.get(source).is_some_and(|pattern| pattern.topics.contains(topic))
    }

    pub(super) fn topics(&self, source: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.0.get(source).into_iter().flat_map(|pattern| pattern.topics.iter().map(|name| &**name))
    }
}
