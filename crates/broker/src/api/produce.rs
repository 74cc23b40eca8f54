//! Produce, in two halves: the appends as the request arrives, and the reply once they are safe.

use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::StrBytes;
use raftsman_ids::Timestamp;
use raftsman_records::{Codec, Header, Refusal, TimestampType, admit};
use raftsman_wire::{Outbox, Request};
use tokio::sync::oneshot::error::TryRecvError;
use uuid::Uuid;

use super::refusals::{Refusals, Refused};
use super::translate::{broker_id, text, topic_name};
use super::{Call, Caller, LeaderHints};
use crate::connection::Hangup;
use crate::replica::{Acknowledgement, Acks, Replica, WriteError};
use crate::view::LocalTopic;

const FIRST_VERSION_WITH_ZSTD: i16 = 7;

/// A request whose batches are in their logs.
pub(crate) struct PendingProduce {
    pub(crate) deadline: Instant,
    correlation_id: i32,
    version: i16,
    batches: usize,
    response: ProduceResponse,
    /// With the topic's and the partition's place in the response.
    awaited: Vec<(usize, usize, Acknowledgement)>,
}

/// `None` for `acks=0`, which is never answered.
pub(crate) fn begin(
    caller: &Caller,
    refusals: &mut Refusals,
    request: &Request,
) -> Result<Option<PendingProduce>, Hangup> {
    let ProduceRequest { acks, timeout_ms, topic_data, .. } = request.decode()?;
    let (view, now) = (caller.node.peek_view(), Timestamp::now());
    let mut pending = PendingProduce {
        deadline: Instant::now() + Duration::from_millis(timeout_ms.try_into().unwrap_or(0)),
        correlation_id: request.correlation_id,
        version: request.version,
        batches: 1,
        response: ProduceResponse::default(),
        awaited: Vec::new(),
    };
    let mut any_failed = false;
    for (topic_place, data) in topic_data.into_iter().enumerate() {
        let topic = view.topic_named(&data.name).map(|topic| &**topic);
        let mut answers = Vec::with_capacity(data.partition_data.len());
        for partition in data.partition_data {
            let batch = Batch {
                topic: &data.name,
                index: partition.index,
                bytes: partition.records.unwrap_or_default(),
                version: request.version,
            };
            let (answer, acknowledgement) = batch.produce(topic, acks, now, refusals);
            any_failed |= answer.error_code != 0;
            pending.awaited.extend(acknowledgement.map(|awaited| (topic_place, answers.len(), awaited)));
            answers.push(answer);
        }
        pending.batches += answers.len();
        // The request's own name is a slice of the connection's buffer, which must be free for the next.
        let answer =
            TopicProduceResponse::default().with_name(topic_name(&data.name)).with_partition_responses(answers);
        pending.response.responses.push(answer);
    }
    if acks == 0 && any_failed {
        return Err(Hangup::UnacknowledgedFailure);
    }
    if refusals.is_overfull() {
        return Err(Hangup::TooManyRefusals);
    }
    Ok((acks != 0).then_some(pending))
}

/// What a request holds for one partition.
struct Batch<'a> {
    topic: &'a str,
    index: i32,
    bytes: Bytes,
    version: i16,
}

struct Rejection {
    error: WriteError,
    /// The record at fault.
    record: Option<i32>,
}

type Answer = (PartitionProduceResponse, Option<Acknowledgement>);

impl Batch<'_> {
    fn produce(
        self,
        topic: Result<&LocalTopic, ResponseError>,
        acks: i16,
        now: Timestamp,
        refusals: &mut Refusals,
    ) -> Answer {
        let (name, index) = (self.topic, self.index);
        let producer = Header::parse(&self.bytes).ok().and_then(|header| header.producer());
        let overtaken = producer.and_then(|batch| refusals.take_overtaken(name, index, batch));
        self.write(topic, acks, now, overtaken).unwrap_or_else(|Rejection { error, record }| {
            if let Some(first) = overtaken.or(producer.map(|batch| Refused::new(batch, error.code))) {
                refusals.note(name, index, first);
            }
            let message = error.message.map(StrBytes::from_string);
            let at_fault = |record| {
                BatchIndexAndErrorMessage::default()
                    .with_batch_index(record)
                    .with_batch_index_error_message(message.clone())
            };
            let answer = failure(index, error.code).with_record_errors(record.map(at_fault).into_iter().collect());
            (answer.with_error_message(message), None)
        })
    }

    fn write(
        self,
        topic: Result<&LocalTopic, ResponseError>,
        acks: i16,
        now: Timestamp,
        overtaken: Option<Refused>,
    ) -> Result<Answer, Rejection> {
        let acks = match acks {
            -1 => Acks::All,
            0 | 1 => Acks::Leader,
            other => {
                return Err(reject(
                    ResponseError::InvalidRequiredAcks,
                    format!("acks is {other}, and must be 0, 1 or all"),
                ));
            }
        };
        let topic = topic?;
        if topic.topic.is_internal() {
            return Err(reject(ResponseError::InvalidTopicException, format!("only brokers write to {}", self.topic)));
        }
        let (replica, rules) = (topic.replica(self.index)?, &topic.settings.rules);
        if self.version < FIRST_VERSION_WITH_ZSTD
            && Header::parse(&self.bytes).is_ok_and(|sent| sent.codec() == Codec::Zstd)
        {
            return Err(ResponseError::UnsupportedCompressionType.into());
        }
        let batch = admit(self.bytes, rules, now).map_err(|refusal| rejection_of(&refusal))?;
        let (size, segment_bytes) = (batch.header().size(), topic.settings.log.segment_bytes);
        if size > segment_bytes as usize {
            return Err(reject(
                ResponseError::RecordListTooLarge,
                format!("the batch has {size} bytes, and segment.bytes is {segment_bytes}"),
            ));
        }
        if batch.header().is_transactional() {
            return Err(reject(ResponseError::InvalidTxnState, "transactions are not supported"));
        }
        if let Some(refused) = overtaken {
            check_overtaking(replica, refused, now)?;
        }
        let written = replica.write(&batch, acks, now).map_err(|error| {
            let is_gap = error.code == ResponseError::OutOfOrderSequenceNumber;
            overtaken.and_then(|refused| refused.cause_of_gap()).filter(|_| is_gap).map_or(error, WriteError::from)
        })?;
        let append_time =
            (rules.timestamp_type == TimestampType::LogAppendTime).then_some(written.appended.max_timestamp);
        let answer = PartitionProduceResponse::default()
            .with_index(self.index)
            .with_base_offset(written.appended.base_offset.0)
            .with_log_append_time_ms(append_time.map_or(-1, |time| time.0))
            .with_log_start_offset(written.log_start.0);
        Ok((answer, written.acknowledgement))
    }
}

/// Rule 9. The log would take an unknown producer at any sequence, and the refused batch could then never follow.
fn check_overtaking(replica: &Replica, refused: Refused, now: Timestamp) -> Result<(), Rejection> {
    replica.led_epoch().ok_or(ResponseError::NotLeaderOrFollower)?;
    let is_known = replica.knows_producer(refused.batch.id, now);
    let error = if is_known { refused.error_to_repeat() } else { Some(ResponseError::OutOfOrderSequenceNumber) };
    let sequence = refused.batch.base_sequence;
    error.map_or(Ok(()), |error| {
        Err(reject(error, format!("the batch at sequence {sequence} was refused, and must come first")))
    })
}

impl PendingProduce {
    /// Its weight in the connection's pipeline.
    pub(crate) fn batches(&self) -> usize {
        self.batches
    }

    pub(crate) fn is_settled(&mut self) -> bool {
        while let Some((_, _, acknowledgement)) = self.awaited.last_mut() {
            match acknowledgement.try_recv() {
                Err(TryRecvError::Empty) => return false,
                outcome => self.settle_last(outcome.map_err(|_| ResponseError::NotLeaderOrFollower)),
            }
        }
        true
    }

    /// Safe to cancel.
    pub(crate) async fn settled(&mut self) {
        while let Some((_, _, acknowledgement)) = self.awaited.last_mut() {
            let outcome = acknowledgement.await;
            self.settle_last(outcome.map_err(|_| ResponseError::NotLeaderOrFollower));
        }
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        while now >= self.deadline && !self.is_settled() {
            self.settle_last(Err(ResponseError::RequestTimedOut));
        }
    }

    fn settle_last(&mut self, outcome: Result<(), ResponseError>) {
        if let (Some((topic, partition, _)), Err(error)) = (self.awaited.pop(), outcome) {
            let answer = &mut self.response.responses[topic].partition_responses[partition];
            *answer = failure(answer.index, error);
        }
    }

    pub(crate) fn reply(mut self, caller: &Caller, outbox: &mut Outbox) -> io::Result<()> {
        let mut hints = LeaderHints::new(caller);
        for topic in &mut self.response.responses {
            for answer in &mut topic.partition_responses {
                let error = ResponseError::try_from_code(answer.error_code);
                if let Some((leader, epoch)) =
                    error.and_then(|error| hints.find(error, &topic.name, Uuid::nil(), answer.index))
                {
                    answer.current_leader =
                        LeaderIdAndEpoch::default().with_leader_id(broker_id(Some(leader))).with_leader_epoch(epoch.0);
                }
            }
        }
        self.response.node_endpoints.extend(hints.endpoints().map(|(node, address)| {
            NodeEndpoint::default()
                .with_node_id(broker_id(Some(node.id)))
                .with_host(text(&address.host))
                .with_port(address.port.into())
                .with_rack(node.rack.as_deref().map(text))
        }));
        outbox.push_response(self.correlation_id, self.version, &self.response)
    }
}

fn failure(index: i32, error: ResponseError) -> PartitionProduceResponse {
    PartitionProduceResponse::default().with_index(index).with_error_code(error.code()).with_base_offset(-1)
}

fn reject(code: ResponseError, message: impl Into<String>) -> Rejection {
    WriteError { code, message: Some(message.into()) }.into()
}

impl<E: Into<WriteError>> From<E> for Rejection {
    fn from(error: E) -> Self {
        Self { error: error.into(), record: None }
    }
}

fn rejection_of(refusal: &Refusal) -> Rejection {
    let code = match refusal {
        Refusal::CorruptMessage(_) => ResponseError::CorruptMessage,
        Refusal::InvalidRecord { .. } => ResponseError::InvalidRecord,
        Refusal::MessageTooLarge { .. } => ResponseError::MessageTooLarge,
        Refusal::InvalidTimestamp { .. } => ResponseError::InvalidTimestamp,
    };
    Rejection { record: refusal.record(), ..reject(code, refusal.to_string()) }
}

pub(super) async fn init_producer_id(call: &Call<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let id = match request.transactional_id {
        Some(_) => Err(ResponseError::InvalidRequest),
        None => call.node.producer_ids.next().await.ok_or(ResponseError::CoordinatorLoadInProgress),
    };
    match id {
        Ok(id) => InitProducerIdResponse::default().with_producer_id(id.0.into()),
        Err(error) => InitProducerIdResponse::default().with_error_code(error.code()).with_producer_epoch(-1),
    }
}
