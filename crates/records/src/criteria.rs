//! What a search asks of each record. The brokers and the command line judge by the same code.

use raftsman_ids::Timestamp;
use regex::bytes::{Regex, RegexBuilder};

/// The most bytes of a key and headers together. They travel with every step of a search.
const MAX_CRITERIA_BYTES: usize = 64 << 10;
/// The longest pattern. A pattern is expanded before its size is known, and `\w` alone grows to kilobytes.
const MAX_PATTERN_BYTES: usize = 1024;
/// The most memory for a compiled pattern, which also bounds the time that it takes for each byte.
const MAX_COMPILED_BYTES: usize = 2 << 20;

/// The conditions that a record must all meet. The default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Criteria {
    /// The whole key.
    pub key: Option<Vec<u8>>,
    /// Each header's name, and its whole value unless any will do.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    /// A regular expression that matches somewhere in the value.
    pub pattern: Option<String>,
    /// The least timestamp.
    pub since: Option<Timestamp>,
    /// The first timestamp that is too late.
    pub until: Option<Timestamp>,
}

/// [`Criteria`] that are ready for use.
pub struct Matcher {
    criteria: Criteria,
    pattern: Option<Regex>,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidCriteria {
    #[error("the key and the headers are longer than {MAX_CRITERIA_BYTES} bytes together")]
    TooLong,
    #[error("the pattern is longer than {MAX_PATTERN_BYTES} bytes")]
    PatternTooLong,
    #[error(r"the pattern is too large; [a-z0-9] takes far less room than \w, which covers all of Unicode")]
    TooLarge,
    #[error("the pattern is no regular expression: {0}")]
    Malformed(String),
    #[error("the time at which to stop is not after the time at which to start")]
    NoTime,
}

impl Criteria {
    /// It may take as long as a second, for a pattern that is made to.
    pub fn compile(self) -> Result<Matcher, InvalidCriteria> {
        let headers = self.headers.iter().map(|(name, value)| 1 + name.len() + value.as_ref().map_or(0, Vec::len));
        if headers.sum::<usize>() + self.key.as_ref().map_or(0, Vec::len) > MAX_CRITERIA_BYTES {
            return Err(InvalidCriteria::TooLong);
        }
        if self.pattern.as_ref().is_some_and(|pattern| pattern.len() > MAX_PATTERN_BYTES) {
            return Err(InvalidCriteria::PatternTooLong);
        }
        if self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            return Err(InvalidCriteria::NoTime);
        }
        let compile = |pattern: &String| RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build();
        let pattern = self.pattern.as_ref().map(compile).transpose().map_err(|error| match error {
            // The lines before the last repeat the pattern, and point into it.
            regex::Error::Syntax(lines) => {
                InvalidCriteria::Malformed(lines.rsplit("error: ").next().unwrap_or_default().to_owned())
            }
            _ => InvalidCriteria::TooLarge,
        })?;
        Ok(Matcher { criteria: self, pattern })
    }
}

impl Matcher {
    pub fn criteria(&self) -> &Criteria {
        &self.criteria
    }

    /// Whether a record meets the criteria. The cheapest checks come first.
    #[inline]
    pub fn matches<'a>(
        &self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
    ) -> bool {
        let wanted = &self.criteria;
        let has_header = |(name, value): &(String, Option<Vec<u8>>)| {
            headers.clone().any(|own| own.0 == name.as_bytes() && (value.is_none() || own.1 == value.as_deref()))
        };
        wanted.since.is_none_or(|since| since <= timestamp)
            && wanted.until.is_none_or(|until| timestamp < until)
            && (wanted.key.is_none() || key == wanted.key.as_deref())
            && wanted.headers.iter().all(has_header)
            && self.pattern.as_ref().is_none_or(|pattern| value.is_some_and(|value| pattern.is_match(value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_must_meet_every_criterion() {
        let any = Criteria::default;
        let header = |name: &str, value: Option<&str>| (name.to_owned(), value.map(Vec::from));
        let headers = [(&b"a"[..], Some(&b"1"[..])), (b"a", Some(b"2")), (b"null", None)];
        let matches = |criteria: Criteria, key, value| {
            criteria.compile().unwrap().matches(Timestamp(5), key, value, headers.into_iter())
        };
        for (criteria, expected) in [
            (any(), true),
            (Criteria { key: Some("key".into()), ..any() }, true),
            (Criteria { key: Some("ke".into()), ..any() }, false),
            (Criteria { headers: vec![header("a", Some("2")), header("null", None)], ..any() }, true),
            (Criteria { headers: vec![header("a", None), header("null", Some(""))], ..any() }, false),
            (Criteria { pattern: Some("(?i)MÜLLER$".into()), ..any() }, true),
            (Criteria { pattern: Some(r"^(?-u:\xff)".into()), ..any() }, true),
            (Criteria { pattern: Some("key".into()), ..any() }, false),
            (Criteria { since: Some(Timestamp(5)), until: Some(Timestamp(6)), ..any() }, true),
            (Criteria { since: Some(Timestamp(6)), ..any() }, false),
            (Criteria { until: Some(Timestamp(5)), ..any() }, false),
        ] {
            assert_eq!(matches(criteria.clone(), Some(b"key"), Some(b"\xff m\xc3\xbcller")), expected, "{criteria:?}");
        }
        assert!(!matches(Criteria { key: Some("".into()), ..any() }, None, None), "null is not empty");
        assert!(!matches(Criteria { pattern: Some("".into()), ..any() }, None, None), "a tombstone has no value");
    }

    #[test]
    fn a_refusal_is_one_line_that_names_the_cause() {
        for (pattern, cause) in
            [("a(", "expression: unclosed group"), (r"\w{1000}", "too large"), (&"a".repeat(1025), "longer than")]
        {
            let refusal = Criteria { pattern: Some(pattern.into()), ..Criteria::default() }.compile().err().unwrap();
            assert!(refusal.to_string().contains(cause), "{refusal}");
        }
    }
}
