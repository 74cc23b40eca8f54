//! The reasons for which a connection is closed.

use std::io;

use kafka_protocol::messages::ApiKey;
use raftsman_wire::{DecodeError, FrameError};

/// Why a connection is closed. Nothing else is ever affected.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Hangup {
    #[error("the other end closed it")]
    Closed,
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("{0:?} is not served on this listener")]
    NotServed(ApiKey),
    #[error("it did not log in")]
    NotLoggedIn,
    #[error("its user has been deleted")]
    UserDeleted,
    #[error("its session has expired, and it did not log in again")]
    SessionExpired,
    #[error("a produce with acks=0 failed, and there is no other way to say so")]
    UnacknowledgedFailure,
    #[error("this broker may have been replaced as a leader, and only another can tell the client so")]
    AskElsewhere,
    #[error("too many of its producers have been refused")]
    TooManyRefusals,
    #[error("its unfinished request does not fit in queued.max.request.bytes")]
    OutOfMemory,
    #[error("its unread reply does not fit in queued.max.response.bytes")]
    UnreadReply,
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error(transparent)]
    Io(#[from] io::Error),
}
