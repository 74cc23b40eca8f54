//! Why the controller refuses an operation.

use raftsman_ids::{InvalidTopicName, TopicId};
use raftsman_metadata::settings::InvalidSetting;

/// Why a request was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub cause: Cause,
    pub message: String,
}

/// What the Kafka handlers and the gRPC methods each translate into a code of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    InvalidTopic,
    TopicExists,
    UnknownTopic,
    UnknownTopicId,
    InvalidPartitions,
    InvalidReplicationFactor,
    InvalidAssignment,
    InvalidConfig,
    InvalidRequest,
    DeletionDisabled,
    ElectionNotNeeded,
    PreferredLeaderUnavailable,
    NoEligibleLeader,
    NoMoveUnderWay,
    UnknownNode,
    DuplicateNode,
    RetiredNode,
    StaleBrokerEpoch,
    UnknownUser,
    UserExists,
    InvalidCredential,
    UnknownMechanism,
    /// The cluster would be left without enough replicas or voters.
    Unsafe,
    /// No decision was heard of in time. One may still be made.
    Unavailable,
    /// The metadata level is too low for the request, or a node does not support it.
    UnsupportedLevel,
    UnknownMirror,
    MirrorExists,
    /// The client is over its `controller_mutation_rate`. Brokers say so, before they ask the controller.
    Throttled,
}

impl Cause {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { cause: self, message: message.into() }
    }
}

impl Refusal {
    pub fn unknown_topic(name: &str) -> Self {
        Cause::UnknownTopic.because(format!("topic {name:?} does not exist"))
    }

    pub fn unknown_mirror(name: &str) -> Self {
        Cause::UnknownMirror.because(format!("mirror {name:?} does not exist"))
    }

    pub fn unknown_topic_id(id: TopicId) -> Self {
        Cause::UnknownTopicId.because(format!("no topic has the id {id}"))
    }
}

impl From<InvalidSetting> for Refusal {
    fn from(error: InvalidSetting) -> Self {
        Cause::InvalidConfig.because(error.to_string())
    }
}

impl From<InvalidTopicName> for Refusal {
    fn from(error: InvalidTopicName) -> Self {
        Cause::InvalidTopic.because(error.to_string())
    }
}
