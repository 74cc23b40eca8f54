//! Why a job with the bucket did not get done.

use std::io;

use kafka_protocol::ResponseError;
use raftsman_broker::WriteError;
use raftsman_bucket::BucketError;
use raftsman_decisions::{Cause, Refusal};
use raftsman_peer::Failure;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Bucket(#[from] BucketError),
    /// The leader, the log or the image changed under the job. That is no fault, and the job is planned again.
    #[error("{0}")]
    Overtaken(String),
    #[error("the log cannot be read: {0}")]
    Log(#[from] io::Error),
    #[error(transparent)]
    Other(#[from] Failure),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::Other(Failure::Invalid(message.into()))
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::Other(Failure::Unavailable(message.into()))
    }

    pub(crate) fn is_overtaken(&self) -> bool {
        matches!(self, Self::Overtaken(_))
    }
}

impl From<ResponseError> for Error {
    fn from(error: ResponseError) -> Self {
        Self::Overtaken(error.to_string())
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { cause, message }: Refusal) -> Self {
        match cause {
            Cause::Unsafe | Cause::UnknownTopicId => Self::Overtaken(message),
            Cause::Unavailable => Self::unavailable(message),
            Cause::TopicExists => Self::Other(Failure::InUse(message)),
            _ => Self::invalid(message),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Other(failure) => failure,
            Error::Bucket(BucketError::Unavailable { .. }) | Error::Overtaken(_) | Error::Log(_) => {
                Self::Unavailable(error.to_string())
            }
            Error::Bucket(_) => Self::Invalid(error.to_string()),
        }
    }
}

impl From<WriteError> for Error {
    fn from(WriteError { code, message }: WriteError) -> Self {
        Self::unavailable(message.unwrap_or_else(|| code.to_string()))
    }
}
