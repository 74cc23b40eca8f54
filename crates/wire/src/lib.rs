//! Kafka's protocol on a socket: framing, bounded decoding, the table of API versions, and a client connection.
//!
//! The messages are those of the `kafka-protocol` crate. This crate does not know what they mean.

pub mod acl_codes;
mod apis;
mod connection;
mod fetch_reply;
mod fetch_session;
mod frame;
mod legacy;
mod outbox;
mod request;
mod responses;
mod shape;

pub use apis::{advertised, served};
pub use connection::{Connection, Sent};
pub use fetch_reply::{
    AbortedTransaction, CurrentLeader, EpochEnd, FetchReply, FetchedPartition, FetchedTopic, NodeEndpoint,
};
pub use fetch_session::next_session_epoch;
pub use frame::{FrameError, FrameReader};
pub use legacy::is_legacy;
pub use outbox::{Outbox, RecordRange, RecordSource};
pub use request::{DecodeError, Request, Unserved};
pub use responses::checked_versions;
pub use shape::ShapeError;
