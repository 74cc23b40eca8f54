//! Converts between our types and the protobuf messages of `proto/raftsman/internal`.
//!
//! A conversion is one row of [`structs!`], [`oneofs!`] or [`enums!`]. Each names every field or variant of both sides,
//! so one that is added to only one side does not compile.

mod containers;
mod health;
mod macros;
mod metadata;
mod operations;
mod proto;
mod records;
mod replication;
mod scalars;

pub use proto::{MalformedProto, Proto, decode, encode};
pub use raftsman_rpc::internal as pb;
