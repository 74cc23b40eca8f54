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
/// The limits that an expression is compiled under in turn, since nothing else tells its size.
const SIZE_CLASSES: [usize; 3] = [2 << 10, 8 << 10, MAX_COMPILED_BYTES];
/// The memory of a topic in a set of matches.
const MATCH_BYTES: usize = 32;

/// The regular expressions of one group's members, each with the topics that it matches.
#[derive(Debug, Default)]
pub(super) struct Patterns(BTreeMap<Arc<str>, Pattern>);

#[derive(Debug)]
struct Pattern {
    regex: Regex,
    regex_bytes: usize,
    topics: BTreeSet<TopicName>,
}

impl Patterns {
    pub(super) fn bytes(&self) -> usize {
        self.0.values().map(|pattern| pattern.regex_bytes + pattern.topics.len() * MATCH_BYTES).sum()
    }

    /// How many more bytes an expression would take, before its matches.
    pub(super) fn growth(&self, source: &str) -> usize {
        if self.0.contains_key(source) { 0 } else { for_whole_names(source).map_or(0, |(_, bytes)| bytes) }
    }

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
            let (regex, regex_bytes) = for_whole_names(source)?;
            let topics = image.topics().map(|topic| &topic.name).filter(|name| regex.is_match(name)).cloned().collect();
            self.0.insert(source.clone(), Pattern { regex, regex_bytes, topics });
        }
        Ok(())
    }

    pub(super) fn update(&mut self, changed: &[TopicName], image: &Image) {
        for Pattern { regex, topics, .. } in self.0.values_mut() {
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

/// Compiles an expression, and returns it with the memory that it takes once it has been used.
fn for_whole_names(source: &str) -> Result<(Regex, usize), regex_lite::Error> {
    let build = |source: &str, limit| RegexBuilder::new(source).size_limit(limit).build();
    let source = without_quotes(source);
    // The expression is compiled alone first, or `a)|(b` would pass.
    build(&source, MAX_COMPILED_BYTES)?;
    let whole = format!("^(?:{source})$");
    // Matching keeps a table with a slot for each capture group in each state, which can reach tens of megabytes.
    let sized = |limit| build(&whole, limit).map(|regex| (whole.len() + limit * (1 + regex.captures_len()), regex));
    let [small, medium, large] = SIZE_CLASSES;
    sized(small).or_else(|_| sized(medium)).or_else(|_| sized(large)).map(|(bytes, regex)| (regex, bytes))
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
            let (regex, _) = for_whole_names(source).unwrap();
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
