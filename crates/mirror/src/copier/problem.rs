//! The reasons for which a partition's copy waits or stops.

use kafka_protocol::ResponseError;
use raftsman_broker::WriteError;
use raftsman_ids::Offset;
use raftsman_records::Malformed;

use crate::source::SourceError;

/// Why a copy does not go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Problem {
    Passing(String),
    /// The source no longer has what was copied. It is looked at again, since a stale leader can seem so too.
    Diverged(String),
    /// The copy holds a record that the source has deleted. Nothing that the source does can mend that.
    MissedDeletion(String),
}

pub(super) fn unreadable(offset: Offset, error: Malformed) -> Problem {
    match error {
        Malformed::Magic(_) => Problem::Diverged(format!(
            "the records from offset {offset} are in the format of Kafka 0.10 or before; delete them at the source, or let them expire"
        )),
        error => Problem::Passing(format!("the source's batch for offset {offset} is refused: {error}")),
    }
}

impl From<SourceError> for Problem {
    fn from(SourceError(cause): SourceError) -> Self {
        Self::Passing(cause)
    }
}

impl From<WriteError> for Problem {
    fn from(WriteError { code, message }: WriteError) -> Self {
        Self::Passing(message.unwrap_or_else(|| format!("the replica here answered {code:?}")))
    }
}

impl From<ResponseError> for Problem {
    fn from(code: ResponseError) -> Self {
        WriteError::from(code).into()
    }
}
