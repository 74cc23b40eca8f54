//! Topic names, and the two ways to name a partition.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::TopicId;

/// A partition as users name it. It is displayed as its directory is named: `orders-0`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicPartition {
    pub topic: TopicName,
    pub index: i32,
}

/// A partition as nodes name it, by topic id. A topic that is created again under the same name has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

/// A legal topic name, which is therefore safe in a path or a log line. Cheap to clone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TopicName(Arc<str>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidTopicName {
    #[error("a topic name cannot be empty, \".\" or \"..\"")]
    Reserved,
    #[error("a topic name has at most {max} characters, and this one has {0}", max = TopicName::MAX_LENGTH)]
    TooLong(usize),
    #[error("topic name {0:?} contains {1:?}: use only ASCII letters, digits, '.', '_' and '-'")]
    IllegalCharacter(String, char),
}

impl TopicName {
    /// The longest name, which leaves room for a partition number within a file name's 255 bytes.
    pub const MAX_LENGTH: usize = 249;
}

impl FromStr for TopicName {
    type Err = InvalidTopicName;

    fn from_str(name: &str) -> Result<Self, InvalidTopicName> {
        if matches!(name, "" | "." | "..") {
            return Err(InvalidTopicName::Reserved);
        }
        if name.len() > Self::MAX_LENGTH {
            return Err(InvalidTopicName::TooLong(name.chars().count()));
        }
        match name.chars().find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '_' | '-')) {
            Some(illegal) => Err(InvalidTopicName::IllegalCharacter(name.to_owned(), illegal)),
            None => Ok(Self(name.into())),
        }
    }
}

impl Deref for TopicName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for TopicName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl TopicPartition {
    /// Parses a partition's directory name, such as `orders-0`.
    pub fn parse(text: &str) -> Option<Self> {
        let (topic, index) = text.rsplit_once('-')?;
        let partition = Self { topic: topic.parse().ok()?, index: index.parse().ok()? };
        (partition.to_string() == text).then_some(partition)
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_escape_a_directory_are_refused() {
        for name in ["", ".", "..", "a/b", "a\nb", "é", &"x".repeat(250)] {
            assert!(name.parse::<TopicName>().is_err(), "{name:?}");
        }
        assert!("x".repeat(249).parse::<TopicName>().is_ok());
    }

    #[test]
    fn a_directory_name_splits_at_its_last_dash() {
        let parsed = TopicPartition::parse("a-1-20").unwrap();
        assert_eq!((&*parsed.topic, parsed.index), ("a-1", 20));
        for other in ["raft", "lost+found", "a-01", "a-+1", "-1"] {
            assert_eq!(TopicPartition::parse(other), None, "{other}");
        }
    }
}
