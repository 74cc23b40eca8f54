//! The records of a coordinator's topic, and the primitive types that Kafka's schemas build them from.

pub(crate) mod reader;
pub(crate) mod value;
pub(crate) mod writer;

use std::time::Duration;

use raftsman_ids::{Timestamp, TopicId};

/// A record for the shell to append to `__consumer_offsets` or `__transaction_state`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: Vec<u8>,
    /// The value, or `None` for a tombstone.
    pub value: Option<Vec<u8>>,
    /// The topic id of a committed offset. It goes in a header, since the value that lag monitors read has no field for
    /// it.
    pub topic_id: Option<TopicId>,
}

impl Record {
    /// The name of the header that holds [`Record::topic_id`], in 16 bytes.
    pub const TOPIC_ID_HEADER: &[u8] = b"topic";

    pub fn new(key: Vec<u8>, value: Option<Vec<u8>>) -> Self {
        Self { key, value, topic_id: None }
    }
}

/// A duration in milliseconds, or `None` if the count is negative.
pub(crate) fn millis(count: i32) -> Option<Duration> {
    count.try_into().ok().map(Duration::from_millis)
}

/// A timestamp, or `None` for Kafka's -1.
pub(crate) fn known_time(millis: i64) -> Option<Timestamp> {
    (millis >= 0).then_some(Timestamp(millis))
}

/// Decodes hexadecimal digits, ignoring spaces.
#[cfg(test)]
pub(crate) fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}
