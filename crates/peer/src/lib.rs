//! Typed calls between nodes, on connections and a thread of their own, so that none of them can hold up Raft.
//!
//! A [`PeerRequest`] belongs to a service, which [`service!`] declares. Whoever provides a service implements a
//! [`Handler`] for each of its requests, or does not compile. A node calls itself as it calls any other.

pub mod archive;
pub mod broker;
pub mod clients;
pub mod controller;
mod failure;
pub mod mirror;
pub mod operations;
mod pattern;
mod peers;
pub mod records;
mod request;
mod service;
pub mod settings;
pub mod transport;

pub use failure::Failure;
pub use pattern::Pattern;
pub use peers::{Peers, PeersConfig};
pub use request::{Handler, PeerRequest};

/// What the expansions of [`service!`] need in other crates.
#[doc(hidden)]
pub mod expansion {
    pub use bytes::Bytes;
    pub use raftsman_codec::{MalformedProto, Proto, decode, encode, pb};

    pub use crate::peers::ServiceKind;
}
