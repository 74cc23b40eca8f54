//! The replies to recent operations. Every node keeps them, so that a new Raft leader which is sent an operation again
//! gives its first reply, and does not refuse it as already done.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use raftsman_codec::structs;
use raftsman_ids::RequestId;

/// A reply is kept well beyond the time for which a node resends an operation.
const KEPT_FOR: Duration = Duration::from_secs(30);

/// What an entry's sender is told, encoded.
#[derive(Clone, Debug)]
pub(crate) struct StoredReply {
    pub(crate) request: RequestId,
    pub(crate) body: Bytes,
}

structs! {
    StoredReply { request, body };
}

#[derive(Default)]
pub(crate) struct Replies {
    bodies: HashMap<RequestId, Bytes>,
    applied_at: VecDeque<(Instant, RequestId)>,
}

impl Replies {
    pub(super) fn insert(&mut self, now: Instant, reply: StoredReply) {
        while let Some((_, expired)) = self.applied_at.pop_front_if(|(at, _)| now - *at > KEPT_FOR) {
            self.bodies.remove(&expired);
        }
        self.applied_at.push_back((now, reply.request));
        self.bodies.insert(reply.request, reply.body);
    }

    pub(crate) fn get(&self, request: RequestId) -> Option<&[u8]> {
        self.bodies.get(&request).map(|body| &body[..])
    }
}
