//! Serving Fetch to consumers. Followers have a stream of their own, so a replica id counts for nothing here.

mod admission;
mod cache;
mod interruption;
mod racks;
mod session;
mod slot;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use raftsman_broker::Isolation;
use raftsman_host::time;
use raftsman_ids::TopicName;
use raftsman_wire::{CurrentLeader, FetchReply, FetchedPartition, FetchedTopic, NodeEndpoint};

pub(crate) use admission::Admission;
pub(crate) use cache::{SessionCache, SharedSession};
pub(crate) use interruption::interruption;
use session::{FetchLimits, Session};

use crate::caller::Caller;
use crate::hangup::Hangup;
use crate::leader_hints::LeaderHints;
use crate::translate::millis;
use crate::workarounds;

const FIRST_VERSION_WITH_ZSTD: i16 = 10;
/// The session epoch that asks for a new session (KIP-227).
const INITIAL_EPOCH: i32 = 0;
/// The session epoch that asks for no session.
const FINAL_EPOCH: i32 = -1;
/// The most partitions in a consumer's session that do not exist, or that it may not read. A client takes it that they
/// stay in its session, so one that has more loses the whole session, and goes on with full fetches.
const MAX_UNKNOWN_PARTITIONS: usize = 100;

/// Answers a fetch. `last_used` is the connection's latest session, which spares it a look in the cache. The wait ends
/// early with `cut_short`.
pub(crate) async fn serve(
    caller: &Caller,
    cache: &SessionCache,
    last_used: &mut Option<SharedSession>,
    (mut request, version): (FetchRequest, i16),
    cut_short: impl Future<Output = ()>,
) -> Result<FetchReply, Hangup> {
    let (may_send_away, mut waits_in_vain) = (workarounds::may_send_elsewhere(caller), false);
    let served = async {
        let shared = find_session(caller, cache, last_used, &request)?;
        let mut guard = match &shared {
            // A second fetch in a session that is still serving one cannot have the right epoch.
            Some(shared) => Some(shared.session.try_lock().map_err(|_| ResponseError::InvalidFetchSessionEpoch)?),
            None => None,
        };
        let mut own = None;
        let session: &mut Session = guard.as_deref_mut().unwrap_or_else(|| own.insert(Session::default()));
        let misnamed = take_misnamed(&mut request);
        session.update(&request)?;
        session.set_scope(racks::read_scope(caller, version, &request.rack_id));
        let (now, max_wait) = (time::now(), millis(request.max_wait_ms).unwrap_or_default());
        let limits = FetchLimits {
            min_bytes: usize::try_from(request.min_bytes).ok().filter(|_| misnamed.is_empty()).unwrap_or(0),
            max_bytes: usize::try_from(request.max_bytes).unwrap_or(0).min(caller.settings.max_fetch_bytes),
            deadline: now + max_wait,
            download_deadline: now + max_wait.max(caller.settings.remote_fetch_wait),
            isolation: Isolation::of_level(request.isolation_level),
            takes_empty_batch: workarounds::takes_empty_batch(version),
            knows_zstd: version >= FIRST_VERSION_WITH_ZSTD,
        };
        let is_new = request.session_epoch == INITIAL_EPOCH;
        // The request holds slices of the connection's buffer, and the wait may be long.
        drop(request);
        let mut topics = session.fetch(caller, limits, cut_short).await;
        waits_in_vain = may_send_away && !has_records(&topics) && session.has_doubtful_leader();
        let (size, is_sound) =
            (session.size(), misnamed.is_empty() && count_unknown(&topics) <= MAX_UNKNOWN_PARTITIONS);
        drop(guard);
        topics.extend(misnamed);
        let mut session_id = shared.as_ref().map_or(0, |shared| shared.id);
        if let Some(shared) = shared.filter(|shared| !(is_sound && cache.resize(shared, size))) {
            cache.evict(&shared);
            // A client that has the session already learns of this with its next fetch, as it does of any eviction.
            if is_new {
                session_id = 0;
            }
        }
        Ok(FetchReply { session_id, topics, ..FetchReply::default() })
    };
    let mut reply = served.await.unwrap_or_else(|error| FetchReply { error: Some(error), ..FetchReply::default() });
    add_leader_hints(caller, &mut reply);
    if waits_in_vain { Err(Hangup::AskElsewhere) } else { Ok(reply) }
}

fn has_records(topics: &[FetchedTopic]) -> bool {
    topics.iter().flat_map(|topic| &topic.partitions).any(|partition| !partition.records.is_empty())
}

/// Takes the topics out of a request whose names are longer than any topic's can be, and answers for them. In a session
/// such a name would be kept, and hashed again for each of its partitions.
fn take_misnamed(request: &mut FetchRequest) -> Vec<FetchedTopic> {
    let is_misnamed = |name: &str| name.len() > TopicName::MAX_LENGTH;
    let unknown = |index| FetchedPartition {
        error: Some(ResponseError::UnknownTopicOrPartition),
        ..FetchedPartition::new(index)
    };
    request.forgotten_topics_data.retain(|topic| !is_misnamed(&topic.topic));
    let misnamed = request.topics.extract_if(.., |topic| is_misnamed(&topic.topic)).map(|topic| FetchedTopic {
        partitions: topic.partitions.iter().map(|asked| unknown(asked.partition)).collect(),
        name: topic.topic.0,
        id: topic.topic_id,
    });
    misnamed.collect()
}

/// Counts the partitions that do not exist or are denied. Every reply of a session has all of them.
fn count_unknown(topics: &[FetchedTopic]) -> usize {
    use ResponseError::{TopicAuthorizationFailed, UnknownTopicId, UnknownTopicOrPartition};
    let errors = topics.iter().flat_map(|topic| &topic.partitions).filter_map(|partition| partition.error);
    errors.filter(|error| matches!(error, UnknownTopicOrPartition | UnknownTopicId | TopicAuthorizationFailed)).count()
}

fn find_session(
    caller: &Caller,
    cache: &SessionCache,
    last_used: &mut Option<SharedSession>,
    request: &FetchRequest,
) -> Result<Option<SharedSession>, ResponseError> {
    let (id, owner) = (request.session_id, &caller.identity.principal);
    if matches!(request.session_epoch, INITIAL_EPOCH | FINAL_EPOCH) {
        if id != 0 {
            cache.remove(id, owner);
        }
        *last_used = if request.session_epoch == FINAL_EPOCH { None } else { cache.create(owner, time::now()) };
        return Ok(last_used.clone());
    }
    if !last_used.as_ref().is_some_and(|session| session.id == id && session.is_open()) {
        *last_used = cache.find(id, owner);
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
