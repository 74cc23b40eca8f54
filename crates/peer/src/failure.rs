//! Why a call has no result.

use raftsman_codec::{MalformedProto, oneofs};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The node did not answer, or does not lead or coordinate what was asked for. Look that up again, and retry.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    NotFound(String),
    /// The group or transaction is in a state that forbids the request.
    #[error("{0}")]
    InUse(String),
    #[error("{0}")]
    Invalid(String),
    /// The node runs a release that cannot read the request. A retry does not help.
    #[error("{0}")]
    Unsupported(String),
}

oneofs! {
    Failure in failure { Unavailable(message), NotFound(message), InUse(message), Invalid(message), Unsupported(message) }
}

impl From<MalformedProto> for Failure {
    fn from(error: MalformedProto) -> Self {
        Self::Unavailable(format!("a message between nodes cannot be read: {error}"))
    }
}
