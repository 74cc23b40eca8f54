//! Serving ShareFetch and ShareAcknowledge (KIP-932), which belong to a member's share session.

mod acknowledgements;
mod limits;
mod responses;
mod session;
mod sessions;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    GroupId, ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareFetchRequest, ShareFetchResponse,
};
use kafka_protocol::protocol::StrBytes;
use raftsman_broker::WriteError;
use raftsman_host::time;
use raftsman_ids::{PartitionId, TopicId};
use uuid::Uuid;

use self::acknowledgements::SentBatch;
use self::limits::{FetchLimits, PENDING_WAIT};
use self::responses::Outcomes;
use self::sessions::SessionKey;
pub(crate) use self::sessions::{OwnSessions, ShareSessions};
use crate::caller::{Call, Caller};
use crate::translate::{millis, text};

/// The session epoch that opens a session.
const INITIAL_EPOCH: i32 = 0;
/// The session epoch that closes a session.
const FINAL_EPOCH: i32 = -1;
const FIRST_VERSION_WITH_RENEWAL: i16 = 2;
/// The length of a UUID, which is Kafka's limit too.
const MAX_MEMBER_ID_BYTES: usize = 36;

/// Takes a request's acknowledgements, and then waits for records. That wait ends early with `cut_short`.
pub(crate) async fn fetch(
    caller: &Caller,
    sessions: &mut OwnSessions,
    request: ShareFetchRequest,
    is_within_quota: bool,
    cut_short: impl Future<Output = ()>,
) -> ShareFetchResponse {
    let (arrived, max_wait) = (time::now(), millis(request.max_wait_ms).unwrap_or_default());
    let (epoch, mut cut_short) = (request.share_session_epoch, std::pin::pin!(cut_short));
    let served = async {
        let key = session_key(&request.group_id, &request.member_id)?;
        validate(&request)?;
        let shared = if epoch == INITIAL_EPOCH { sessions.open(caller, &key)? } else { sessions.find(caller, &key)? };
        let session = &mut *shared.lock().await;
        session.advance(epoch)?;
        let asked = || {
            let topics = request.topics.iter();
            topics.flat_map(|topic| topic.partitions.iter().map(|one| (id(topic.topic_id, one.partition_index), one)))
        };
        let forgotten = request.forgotten_topics_data.iter();
        let forgotten = forgotten.flat_map(|topic| topic.partitions.iter().map(|index| id(topic.topic_id, *index)));
        session.update(asked().map(|(id, _)| id), forgotten).inspect_err(|_| sessions.close(&key, &shared))?;

        let sent = asked().filter(|(_, one)| !one.acknowledgement_batches.is_empty());
        let sent = sent.map(|(id, one)| (id, one.acknowledgement_batches.iter().map(SentBatch::from)));
        let taken = acknowledgements::take(caller, &session.member, sent, request.is_renew_ack);
        let wants_records = epoch != FINAL_EPOCH && request.max_records > 0;
        if wants_records && is_within_quota {
            session.prepare(caller, arrived);
        }
        let mut outcomes = Outcomes::new(acknowledgements::confirm(taken).await);
        match epoch {
            FINAL_EPOCH => sessions.close(&key, &shared),
            INITIAL_EPOCH => asked().for_each(|(id, _)| outcomes.mention(id)),
            _ => {}
        }
        // A member is muted only while it holds no records, or their locks could run out before it is heard again.
        if wants_records && is_within_quota {
            session.fetch(caller, FetchLimits::of(&request, caller, arrived), &mut outcomes, &mut cut_short).await;
            caller.quotas.owe_for_fetch(outcomes.bytes());
        } else if wants_records {
            caller.quotas.pay_for_fetch(0);
        }
        Ok(outcomes.into_fetch_response(caller).with_acquisition_lock_timeout_ms(session.lock_timeout_ms()))
    };
    let WriteError { code, message } = match served.await {
        Ok(response) => return response,
        Err(error) => error,
    };
    // As in Kafka, or the client would ask again at once.
    if code == ResponseError::ShareSessionLimitReached {
        let _ = tokio::time::timeout(max_wait.min(PENDING_WAIT), cut_short).await;
    }
    ShareFetchResponse::default().with_error_code(code.code()).with_error_message(message.as_deref().map(text))
}

pub(crate) async fn acknowledge(
    caller: &Call<'_>,
    sessions: &OwnSessions,
    request: ShareAcknowledgeRequest,
) -> ShareAcknowledgeResponse {
    let served = async {
        let (key, epoch) = (session_key(&request.group_id, &request.member_id)?, request.share_session_epoch);
        if epoch == INITIAL_EPOCH {
            return Err(WriteError::new(ResponseError::InvalidShareSessionEpoch, "only ShareFetch opens a session"));
        }
        let shared = sessions.find(caller, &key)?;
        let session = &mut *shared.lock().await;
        session.advance(epoch)?;
        let sent = request.topics.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions.map(|one| {
                (id(topic.topic_id, one.partition_index), one.acknowledgement_batches.iter().map(SentBatch::from))
            })
        });
        let taken = acknowledgements::take(caller, &session.member, sent, request.is_renew_ack);
        let outcomes = Outcomes::new(acknowledgements::confirm(taken).await);
        if epoch == FINAL_EPOCH {
            sessions.close(&key, &shared);
        }
        let lock_timeout_ms = if caller.version >= FIRST_VERSION_WITH_RENEWAL { session.lock_timeout_ms() } else { 0 };
        Ok(outcomes.into_acknowledge_response(caller).with_acquisition_lock_timeout_ms(lock_timeout_ms))
    };
    served.await.unwrap_or_else(|WriteError { code, message }| {
        ShareAcknowledgeResponse::default()
            .with_error_code(code.code())
            .with_error_message(message.as_deref().map(text))
    })
}

fn session_key(group: &Option<GroupId>, member: &Option<StrBytes>) -> Result<SessionKey, WriteError> {
    let invalid = |fault| WriteError::new(ResponseError::InvalidRequest, fault);
    let group = group.as_ref().filter(|id| (1..=i16::MAX as usize).contains(&id.len()));
    let member = member.as_ref().filter(|id| (1..=MAX_MEMBER_ID_BYTES).contains(&id.len()));
    Ok(SessionKey {
        group: group.ok_or_else(|| invalid("the group id is empty or too long"))?.as_str().into(),
        member: member.ok_or_else(|| invalid("the member id is empty, or longer than 36 bytes"))?.as_str().into(),
    })
}

fn validate(request: &ShareFetchRequest) -> Result<(), WriteError> {
    let mut partitions = request.topics.iter().flat_map(|topic| &topic.partitions);
    let limits = [request.max_bytes, request.min_bytes, request.max_records, request.max_wait_ms];
    let fault = if request.is_renew_ack && limits != [0; 4] {
        "a request that renews locks must ask for no records, no bytes and no wait"
    } else if request.share_session_epoch == INITIAL_EPOCH
        && partitions.any(|one| !one.acknowledgement_batches.is_empty())
    {
        "a request that opens a session cannot acknowledge records"
    } else {
        return Ok(());
    };
    Err(WriteError::new(ResponseError::InvalidRequest, fault))
}

fn id(topic: Uuid, index: i32) -> PartitionId {
    PartitionId { topic: TopicId(topic), index }
}
