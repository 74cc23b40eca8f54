//! Subscriptions by regular expression. Matching takes time in proportion to the name, whatever the expression.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use raftsman_ids::TopicName;
use raftsman_metadata::Image;
use regex_lite::{Regex, RegexBuilder};

use super::HeartbeatError;
use crate::groups::GroupError::InvalidRegularExpression;

/// The most regular expressions in a group. With [`MAX_COMPILED_BYTES`], it bounds the group's memory and the cost of
/// matching a new topic.
const MAX_PATTERNS: usize = 100;
const MAX_COMPILED_BYTES: usize = 64 << 10;

/// The regular expressions of one group's members, each with the topics that it matches.
#[derive(Debug, Default)]
pub(super) struct Patterns(BTreeMap<Arc<str>, Pattern>);

#[derive(Debug)]
struct Pattern {
    regex: Regex,
    topics: BTreeSet<TopicName>,
}

impl Patterns {
    /// Adds a member's expression, if it is valid and there is room beside those that others have `in_use`.
    pub(super) fn admit<'a>(
        &mut self,
        source: &Arc<str>,
        in_use: impl Iterator<Item = &'a Arc<str>>,
        image: &Image,
    ) -> Result<(), HeartbeatError> {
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

    pub(super) fn compile(&mut self, source: &Arc<str>, image: &Image) -> Result<(), regex_lite::Error> {
        if !self.0.contains_key(source) {
            let regex = for_whole_names(source)?;
            let topics = image.topics().map(|topic| &topic.name).filter(|name| regex.is_match(name)).cloned().collect();
            self.0.insert(source.clone(), Pattern { regex, topics });
        }
        Ok(())
    }

    pub(super) fn update(&mut self, changed: &[TopicName], image: &Image) {
        for Pattern { regex, topics } in self.0.values_mut() {
            for name in changed {
                if image.topic_named(name).is_none() {
                    topics.remove(name);
                } else if regex.is_match(name) {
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

fn for_whole_names(source: &str) -> Result<Regex, regex_lite::Error> {
    let build = |source: &str| RegexBuilder::new(source).size_limit(MAX_COMPILED_BYTES).build();
    let source = without_quotes(source);
    // The expression is compiled alone first, or `a)|(b` would pass.
    build(&source)?;
    build(&format!("^(?:{source})$"))
}

/// Expands RE2's `\Q...\E`, which Java's `Pattern.quote` writes and `regex_lite` does not support.
fn without_quotes(mut source: &str) -> String {
    let mut plain = String::new();
    while let Some(first) = source.chars().next() {
        if let Some(quoted) = source.strip_prefix(r"\Q") {
            let (literal, rest) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            plain.push_str(&regex_lite::escape(literal));
            source = rest;
        } else {
            let (token, rest) = source.split_at(if source.starts_with(r"\\") { 2 } else { first.len_utf8() });
            plain.push_str(token);
            source = rest;
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_matches_whole_names_in_re2s_syntax() {
        for (source, matched, unmatched) in [
            ("orders", "orders", "orders-eu"),
            ("a|b", "b", "ab"),
            (r"(^eu\..*)|(^us-\d+)", "us-12", "us-12a"),
            (r"(?i)[[:alpha:]]{2}", "Ab", "A1"),
            (r"\Qa.b\E.*", "a.b-1", "axb-1"),
            (r"\\Q|\Qa.", "a.", "ab"),
        ] {
            let regex = for_whole_names(source).unwrap();
            assert_eq!((regex.is_match(matched), regex.is_match(unmatched)), (true, false), "{source}");
        }
    }

    #[test]
    fn what_is_malformed_or_unbounded_is_refused() {
        for source in ["(", "a)|(b", r"(a)\1", "(?=a)", "(a{1000}){1000}", &"(".repeat(30_000)] {
            assert!(for_whole_names(source).is_err(), "{source}");
        }
    }
}
