//! The trait that every conversion implements, and the step from a message to bytes.

use std::fmt::Display;
use std::io;

use bytes::Bytes;
use prost::Message;

/// A type that is stored or sent as `P`, which is a protobuf message or the type of a field.
pub trait Proto<P>: Sized {
    fn to_proto(&self) -> P;

    fn from_proto(proto: P) -> Result<Self, MalformedProto>;
}

/// Why bytes or a message make no value of our type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct MalformedProto(String);

impl MalformedProto {
    pub fn new(cause: impl Display) -> Self {
        Self(cause.to_string())
    }

    pub fn missing(what: &str) -> Self {
        Self(format!("a required {what} is missing"))
    }

    /// The error for a variant that only a later release can have written.
    pub fn unknown(what: &str) -> Self {
        Self(format!("it has a kind of {what} that release {} does not know", raftsman_metadata::VERSION))
    }
}

impl From<MalformedProto> for io::Error {
    fn from(error: MalformedProto) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

pub fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

pub fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M, MalformedProto> {
    M::decode(bytes).map_err(MalformedProto::new)
}
