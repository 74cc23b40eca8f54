//! How a Produce request refers to a topic.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use raftsman_broker::{LocalTopic, View};
use raftsman_ids::TopicId;
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use crate::caller::Caller;
use crate::guard;

const FIRST_VERSION_WITH_IDS: i16 = 13;

/// A topic's name or, from version 13, its id (KIP-516).
#[derive(Clone, Copy)]
pub(super) enum TopicKey<'a> {
    Name(&'a str),
    Id(Uuid),
}

impl<'a> TopicKey<'a> {
    pub(super) fn new(version: i16, name: &'a TopicName, id: Uuid) -> Self {
        if version >= FIRST_VERSION_WITH_IDS { Self::Id(id) } else { Self::Name(name) }
    }

    /// The topic, if it exists and the caller may write to it.
    pub(super) fn to_write<'v>(self, caller: &Caller, view: &'v View) -> Result<&'v LocalTopic, ResponseError> {
        match self {
            Self::Name(name) => guard::topic_to_write(caller, view, name),
            Self::Id(id) => guard::topic_to_write_by_id(caller, view, TopicId(id)),
        }
    }

    /// Lends the text under which the topic's refused batches are remembered. An id stands for itself, since a batch
    /// that was refused before this broker knew the topic's name must not be overtaken either (rule 9).
    pub(super) fn with_text<T>(self, borrow: impl FnOnce(&str) -> T) -> T {
        match self {
            Self::Name(name) => borrow(name),
            Self::Id(id) => borrow(id.hyphenated().encode_lower(&mut [0; Hyphenated::LENGTH])),
        }
    }
}
