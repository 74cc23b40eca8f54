//! The group coordinator's errors.

/// Why a request was refused. Each has the name and the code of Kafka's error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[repr(i16)]
pub enum GroupError {
    /// Sent as UNKNOWN_SERVER_ERROR, since Kafka has no code for this case.
    #[error("the group's subscriptions and assignments do not fit in one record batch")]
    GroupTooLargeToStore = -1,
    #[error("the topic does not exist")]
    UnknownTopicOrPartition = 3,
    #[error("the offset's metadata is longer than offset.metadata.max.bytes")]
    OffsetMetadataTooLarge = 12,
    /// Asks for a retry. It is the one error on which a member sends a full heartbeat to the same coordinator.
    #[error("the request must be sent again")]
    CoordinatorLoadInProgress = 14,
    #[error("the generation is not the group's current one")]
    IllegalGeneration = 22,
    #[error("the member has no protocol in common with the group")]
    InconsistentGroupProtocol = 23,
    #[error("the group id is empty or too long")]
    InvalidGroupId = 24,
    #[error("the group has no such member")]
    UnknownMemberId = 25,
    #[error("the session timeout is outside group.min.session.timeout.ms and group.max.session.timeout.ms")]
    InvalidSessionTimeout = 26,
    #[error("the group is rebalancing")]
    RebalanceInProgress = 27,
    #[error("the offsets do not fit in one record batch, or in group.offsets.max.bytes")]
    InvalidCommitOffsetSize = 28,
    #[error("the cluster's metadata level is too low")]
    UnsupportedVersion = 35,
    #[error("part of the request is too large to store")]
    InvalidRequest = 42,
    #[error("the group has members")]
    NonEmptyGroup = 68,
    #[error("the group does not exist")]
    GroupIdNotFound = 69,
    #[error("a later leader has read the partition's state")]
    FencedLeaderEpoch = 74,
    #[error("the member must join again with the id that it has been given")]
    MemberIdRequired = 79,
    #[error("the group already has as many members as it may")]
    GroupMaxSizeReached = 81,
    #[error("another member has taken over this group.instance.id")]
    FencedInstanceId = 82,
    #[error("the group is subscribed to the topic")]
    GroupSubscribedToTopic = 86,
    #[error("the member's epoch is not its current one: it must give up its partitions and join again")]
    FencedMemberEpoch = 110,
    #[error("a member with this group.instance.id has not left")]
    UnreleasedInstanceId = 111,
    #[error("the assignor is not among group.consumer.assignors")]
    UnsupportedAssignor = 112,
    #[error("the member's epoch is not its current one")]
    StaleMemberEpoch = 113,
    #[error("the regular expression cannot be used")]
    InvalidRegularExpression = 128,
}

impl GroupError {
    pub fn code(self) -> i16 {
        self as i16
    }

    pub(crate) fn because(self, message: impl Into<String>) -> GroupRefusal {
        GroupRefusal { error: self, message: message.into() }
    }
}

/// An error with its cause in words, for the responses that carry a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupRefusal {
    pub error: GroupError,
    pub message: String,
}

impl From<GroupError> for GroupRefusal {
    fn from(error: GroupError) -> Self {
        error.because(error.to_string())
    }
}
