//! What a call is, to its caller and to whoever answers it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raftsman_codec::{MalformedProto, pb};

use crate::failure::Failure;

/// A request that one node can make of another.
pub trait PeerRequest: Send + Sync + 'static {
    type Reply: Send + 'static;
    /// How long a caller waits, beyond what the link is measured to need.
    const TIMEOUT: Duration;

    fn encode(&self) -> pb::peer_call::Service;

    fn decode_reply(reply: Bytes) -> Result<Self::Reply, MalformedProto>;
}

pub trait Handler<R: PeerRequest> {
    /// The future is dropped if the caller gives up.
    fn handle(self: Arc<Self>, request: R) -> impl Future<Output = Result<R::Reply, Failure>> + Send;
}
