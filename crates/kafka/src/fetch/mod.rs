//! Serving Fetch, to consumers and to followers.

mod cache;
mod interruption;
mod session;
mod slot;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use raftsman_broker::{Isolation, Reader};
use raftsman_host::time;
use raftsman_ids::{BrokerEpoch, NodeId};
use raftsman_wire::{CurrentLeader, FetchReply, NodeEndpoint};

pub(crate) use cache::{SessionCache, SharedSession};
pub(crate) use interruption::interruption;
use session::{FetchLimits, Session};

use crate::caller::{Caller, Origin};
use crate::leader_hints::LeaderHints;
use crate::translate::millis;
use crate::workarounds;

const FIRST_VERSION_WITH_ZSTD: i16 = 10;
/// The session epoch that asks for a new session (KIP-227).
const INITIAL_EPOCH: i32 = 0;
/// The session epoch that asks for no session.
const FINAL_EPOCH: i32 = -1;

/// Answers a fetch. `last_used` is the connection's latest session, which spares it a look in the cache. The wait ends
/// early with `cut_short`.
pub(crate) async fn serve(
    caller: &Caller,
    cache: &SessionCache,
    last_used: &mut Option<SharedSession>,
    (request, version): (FetchRequest, i16),
    cut_short: impl Future<Output = ()>,
) -> FetchReply {
    let served = async {
        let reader = identify(caller, &request)?;
        let shared = find_session(caller, cache, last_used, &request)?;
        let mut guard = match &shared {
            // A second fetch in a session that is still serving one cannot have the right epoch.
            Some(shared) => Some(shared.session.try_lock().map_err(|_| ResponseError::InvalidFetchSessionEpoch)?),
            None => None,
        };
        let mut own = None;
        let session: &mut Session = guard.as_deref_mut().unwrap_or_else(|| own.insert(Session::default()));
        session.update(&request)?;
        let limits = FetchLimits {
            min_bytes: usize::try_from(request.min_bytes).unwrap_or(0),
            max_bytes: usize::try_from(request.max_bytes).unwrap_or(0).min(caller.settings.max_fetch_bytes),
            deadline: time::now() + millis(request.max_wait_ms).unwrap_or_default(),
            isolation: Isolation::of_level(request.isolation_level),
            takes_empty_batch: workarounds::takes_empty_batch(version),
            knows_zstd: version >= FIRST_VERSION_WITH_ZSTD,
        };
        // The request holds slices of the connection's buffer, and the wait may be long.
        drop(request);
        let topics = session.fetch(caller, reader, limits, cut_short).await;
        Ok(FetchReply { session_id: shared.as_ref().map_or(0, |shared| shared.id), topics, ..FetchReply::default() })
    };
    let mut reply = served.await.unwrap_or_else(|error| FetchReply { error: Some(error), ..FetchReply::default() });
    add_leader_hints(caller, &mut reply);
    reply
}

/// Tells a follower from a consumer. Only the peer listener believes a replica id.
fn identify(caller: &Caller, request: &FetchRequest) -> Result<Reader, ResponseError> {
    match caller.origin {
        Origin::Client(_) => Ok(Reader::Consumer),
        Origin::Peer if request.cluster_id.as_deref() != Some(caller.cluster.cluster_id.as_str()) => {
            Err(ResponseError::InconsistentClusterId)
        }
        Origin::Peer => {
            let replica = &request.replica_state;
            Ok(Reader::Follower(NodeId(replica.replica_id.0), BrokerEpoch(replica.replica_epoch)))
        }
    }
}

fn find_session(
    caller: &Caller,
    cache: &SessionCache,
    last_used: &mut Option<SharedSession>,
    request: &FetchRequest,
) -> Result<Option<SharedSession>, ResponseError> {
    let (id, owner) = (request.session_id, &caller.identity.principal);
    let is_peer = matches!(caller.origin, Origin::Peer);
    if matches!(request.session_epoch, INITIAL_EPOCH | FINAL_EPOCH) {
        if id != 0 && !is_peer {
            cache.remove(id, owner);
        }
        *last_used = match (request.session_epoch, is_peer) {
            (FINAL_EPOCH, _) => None,
            // A follower's session lives and dies with its connection, so no crowd of consumers can take a follower's
            // place.
            (_, true) => Some(cache::uncached(owner)),
            (_, false) => cache.create(owner, time::now()),
        };
        return Ok(last_used.clone());
    }
    if !last_used.as_ref().is_some_and(|session| session.id == id && session.is_open()) {
        *last_used = cache.find(id, owner).filter(|_| !is_peer);
    }
    let session = last_used.clone().ok_or(ResponseError::FetchSessionIdNotFound)?;
    session.touch(time::now());
    Ok(Some(session))
}

fn add_leader_hints(caller: &Caller, reply: &mut FetchReply) {
    let mut hints = LeaderHints::new(caller);
    for topic in &mut reply.topics {
        for partition in &mut topic.partitions {
            let leader = partition.error.and_then(|error| hints.find(error, &topic.name, topic.id, partition.index));
            partition.current_leader = leader.map(|(id, epoch)| CurrentLeader { id, epoch });
        }
    }
    let endpoint = |(node, address): (&raftsman_metadata::Node, &raftsman_metadata::Address)| NodeEndpoint {
        id: node.id,
        host: address.host.clone(),
        port: address.port,
        rack: node.rack.clone(),
    };
    reply.node_endpoints = hints.endpoints().map(endpoint).collect();
}
