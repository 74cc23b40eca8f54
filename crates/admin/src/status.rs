//! Turns the errors of the controller and the brokers into gRPC statuses.

use raftsman_decisions::{Cause, Refusal};
use raftsman_peer::Failure;
use tonic::{Code, Status};

/// The controller's refusal in gRPC's terms.
pub(crate) fn refused(Refusal { cause, message }: Refusal) -> Status {
    let code = match cause {
        Cause::UnknownTopic
        | Cause::UnknownTopicId
        | Cause::UnknownNode
        | Cause::UnknownUser
        | Cause::UnknownMirror => Code::NotFound,
        Cause::TopicExists | Cause::DuplicateNode | Cause::UserExists | Cause::MirrorExists => Code::AlreadyExists,
        Cause::InvalidTopic
        | Cause::InvalidPartitions
        | Cause::InvalidReplicationFactor
        | Cause::InvalidAssignment
        | Cause::InvalidConfig
        | Cause::InvalidCredential
        | Cause::UnknownMechanism
        | Cause::InvalidRequest => Code::InvalidArgument,
        Cause::DeletionDisabled
        | Cause::ElectionNotNeeded
        | Cause::PreferredLeaderUnavailable
        | Cause::NoEligibleLeader
        | Cause::NoMoveUnderWay
        | Cause::RetiredNode
        | Cause::StaleBrokerEpoch
        | Cause::UnsupportedLevel
        | Cause::Unsafe => Code::FailedPrecondition,
        Cause::Throttled => Code::ResourceExhausted,
        Cause::Unavailable => Code::Unavailable,
    };
    Status::new(code, message)
}

/// A broker's failure in gRPC's terms.
pub(crate) fn failed(failure: Failure) -> Status {
    match failure {
        Failure::Unavailable(message) => Status::unavailable(message),
        Failure::NotFound(message) => Status::not_found(message),
        Failure::InUse(message) => Status::failed_precondition(message),
        Failure::Invalid(message) => Status::invalid_argument(message),
        Failure::Unsupported(message) => Status::failed_precondition(message),
    }
}
