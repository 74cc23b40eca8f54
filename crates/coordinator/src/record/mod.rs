//! The records of a coordinator's topic, and the primitive types that Kafka's schemas build them from.

pub(crate) mod reader;
pub(crate) mod writer;

use std::time::Duration;

use raftsman_ids::{Timestamp, TopicId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: Vec<u8>,
    /// `None` is a tombstone.
    pub value: Option<Vec<u8>>,
    /// Of a committed offset. The value that lag monitors read has no place for it, so it goes in a header.
    pub topic_id: Option<TopicId>,
}

impl Record {
    /// The name of the header that holds [`Record::topic_id`], in 16 bytes.
    pub const TOPIC_ID_HEADER: &[u8] = b"topic";

    pub fn new(key: Vec<u8>, value: Option<Vec<u8>>) -> Self {
        Self { key, value, topic_id: None }
    }
}

/// `None` if negative.
pub(crate) fn millis(count: i32) -> Option<Duration> {
    count.try_into().ok().map(Duration::from_millis)
}

pub(crate) fn known_time(millis: i64) -> Option<Timestamp> {
    (millis >= 0).then_some(Timestamp(millis))
}
