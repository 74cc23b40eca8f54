//! The records of the source's partitions, and where they begin and end.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};
use raftsman_ids::{Offset, ProducerId, TopicId, TopicPartition};
use raftsman_wire::AbortedTransaction;

use super::{Leader, Result, Session, Source, SourceError, check, text};

const FIRST_FETCH_WITH_IDS: i16 = 13;
const READ_COMMITTED: i8 = 1;
const CONSUMER: i32 = -1;
/// No real log reaches this offset, and one that did would leave too little room to add to it without overflow.
const MAX_OFFSET: i64 = 1 << 62;

/// What a fetch asks of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Wanted {
    pub(crate) partition: TopicPartition,
    /// With this, a source that can refuses to answer from a later topic of the same name.
    pub(crate) topic_id: Option<TopicId>,
    pub(crate) leader: Leader,
    pub(crate) offset: Offset,
}

#[derive(Clone, Copy)]
pub(crate) struct FetchLimits {
    pub(crate) min_bytes: usize,
    pub(crate) max_bytes: usize,
    pub(crate) max_wait: Duration,
}

/// What a partition has from an offset on, up to its last stable offset. Aborted batches and markers are among it.
#[derive(Default)]
pub(crate) struct Fetched {
    pub(crate) records: Bytes,
    pub(crate) aborted: Vec<AbortedTransaction>,
    pub(crate) log_start: Offset,
    pub(crate) last_stable_offset: Offset,
    pub(crate) high_watermark: Offset,
}

/// Which end of a partition to look up, as ListOffsets names it.
#[derive(Clone, Copy)]
pub(crate) enum Bound {
    LogStart = -2,
    HighWatermark = -1,
}

impl Session {
    /// Fetches from partitions that this broker leads. An outcome is `None` if the broker left it out, as it does when a
    /// quota holds the mirror back.
    pub(crate) async fn fetch(
        &mut self,
        wanted: &[&Wanted],
        FetchLimits { min_bytes, max_bytes, max_wait }: FetchLimits,
    ) -> Result<Vec<Option<Result<Fetched, ResponseError>>>> {
        let by_id =
            self.serves::<FetchRequest>(FIRST_FETCH_WITH_IDS) && wanted.iter().all(|one| one.topic_id.is_some());
        let version = if by_id {
            FIRST_FETCH_WITH_IDS
        } else {
            self.version::<FetchRequest>().map_err(|error| self.failure(&error))?
        };
        let key = |one: &Wanted| match one.topic_id.filter(|_| by_id) {
            Some(id) => (text(""), id.0),
            None => (text(&one.partition.topic), Default::default()),
        };
        let topics = wanted.chunk_by(|one, next| one.partition.topic == next.partition.topic).map(|of_topic| {
            let partitions = of_topic.iter().map(|one| {
                let partition =
                    FetchPartition::default().with_partition(one.partition.index).with_fetch_offset(one.offset.0);
                partition.with_current_leader_epoch(one.leader.epoch).with_partition_max_bytes(max_bytes as i32)
            });
            let (name, id) = key(of_topic[0]);
            FetchTopic::default().with_topic(name.into()).with_topic_id(id).with_partitions(partitions.collect())
        });
        let request = FetchRequest::default()
            .with_isolation_level(READ_COMMITTED)
            .with_session_epoch(-1)
            .with_min_bytes(min_bytes as i32)
            .with_max_bytes(max_bytes as i32)
            .with_max_wait_ms(max_wait.as_millis() as i32)
            .with_topics(topics.collect());
        let response = self.exchange(version, &[request]).await?.remove(0);
        check(response.error_code).map_err(|error| SourceError::refusal(error, "to fetch"))?;
        let mut answers = BTreeMap::new();
        for topic in response.responses {
            let key = (topic.topic.0, topic.topic_id);
            answers.extend(topic.partitions.into_iter().map(|data| ((key.clone(), data.partition_index), data)));
        }
        Ok(wanted.iter().map(|one| answers.remove(&(key(one), one.partition.index)).map(fetched)).collect())
    }
}

impl Source {
    /// Fetches from one partition, without waiting for records to come.
    pub(crate) async fn fetch(&self, wanted: &Wanted, max_bytes: usize) -> Result<Result<Fetched, ResponseError>> {
        let idle = self.state.lock().idle.get_mut(&wanted.leader.address).and_then(Vec::pop);
        let mut session = match idle {
            Some(session) => session,
            None => self.connect(&wanted.leader.address).await?,
        };
        let answer =
            session.fetch(&[wanted], FetchLimits { min_bytes: 0, max_bytes, max_wait: Duration::ZERO }).await?.pop();
        self.keep(session);
        Ok(answer.flatten().unwrap_or(Err(ResponseError::ThrottlingQuotaExceeded)))
    }

    /// Looks up one end of each partition at its leader. The outcomes are in the same order.
    pub(crate) async fn bounds(&self, partitions: &[(TopicPartition, Leader)], bound: Bound) -> Vec<Result<Offset>> {
        let mut requests = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (TopicPartition { topic, index }, Leader { address, epoch }) in partitions {
            let asked = ListOffsetsPartition::default().with_partition_index(*index).with_current_leader_epoch(*epoch);
            requests.entry(address).or_default().entry(topic).or_default().push(asked.with_timestamp(bound as i64));
        }
        let calls = requests.into_iter().map(|(broker, topics)| async move {
            let topics = topics.into_iter().map(|(name, partitions)| {
                ListOffsetsTopic::default().with_name(text(name).into()).with_partitions(partitions)
            });
            let request = ListOffsetsRequest::default().with_replica_id(CONSUMER.into()).with_topics(topics.collect());
            let found = self.call(broker, &request).await.map(|response| {
                let answers = response.topics.into_iter().flat_map(|topic| {
                    topic
                        .partitions
                        .into_iter()
                        .map(move |found| ((topic.name.to_string(), found.partition_index), found))
                });
                BTreeMap::from_iter(answers)
            });
            (broker, found)
        });
        let answers = BTreeMap::from_iter(join_all(Vec::from_iter(calls)).await);
        let outcomes = partitions.iter().map(|(TopicPartition { topic, index }, leader)| {
            let found = answers[&leader.address].as_ref().map_err(Clone::clone)?.get(&(topic.to_string(), *index));
            let found = found.ok_or(ResponseError::UnknownTopicOrPartition);
            let offset = found.and_then(|found| check(found.error_code).and(in_range(found.offset)));
            offset.map_err(|error| SourceError::refusal(error, format_args!("Describe on topic {topic}")))
        });
        outcomes.collect()
    }
}

fn fetched(data: PartitionData) -> Result<Fetched, ResponseError> {
    check(data.error_code)?;
    let aborted = data.aborted_transactions.iter().flatten();
    let aborted = aborted.map(|one| AbortedTransaction {
        producer: ProducerId(one.producer_id.0),
        first_offset: Offset(one.first_offset),
    });
    let high_watermark = in_range(data.high_watermark)?;
    Ok(Fetched {
        aborted: aborted.collect(),
        records: data.records.unwrap_or_default(),
        log_start: in_range(data.log_start_offset)?.min(high_watermark),
        last_stable_offset: in_range(data.last_stable_offset)?.min(high_watermark),
        high_watermark,
    })
}

fn in_range(offset: i64) -> Result<Offset, ResponseError> {
    (0..MAX_OFFSET).contains(&offset).then_some(Offset(offset)).ok_or(ResponseError::OffsetNotAvailable)
}
