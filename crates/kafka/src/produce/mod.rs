//! Produce: the appends, made as the request arrives.

mod pending;
mod pipeline;
mod topic_key;
mod validator;
mod verifications;

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_response::{BatchIndexAndErrorMessage, PartitionProduceResponse};
use kafka_protocol::protocol::StrBytes;
use raftsman_broker::{Acknowledgement, LocalTopic, Replica, WriteError};
use raftsman_host::time;
use raftsman_ids::Timestamp;
use raftsman_records::{
    Codec, Header, MAX_RECORD_ERRORS, Producer, RecordError, TimestampType, ValidatedBatch, ValidationError,
};
use raftsman_replication::{Acks, RefusedBatch, RefusedBatches};
use raftsman_wire::Request;

use pending::{PendingProduce, failure};
pub(crate) use pipeline::Pipeline;
use topic_key::TopicKey;
pub(crate) use validator::Validator;

use crate::caller::Caller;
use crate::hangup::Hangup;
pub(crate) use verifications::TxnVerifications;

const FIRST_VERSION_WITH_ZSTD: i16 = 7;

/// Appends a request's batches in order, and adds its response to the pipeline, unless it has `acks=0`.
///
/// It waits only for a costly batch, or to end its turn. No further request is read meanwhile, so none overtakes it.
pub(crate) async fn append(
    caller: &Caller,
    (pipeline, validator): (&mut Pipeline, &mut Validator),
    request: &Request,
    verifications: &TxnVerifications,
) -> Result<(), Hangup> {
    let ProduceRequest { acks, timeout_ms, topic_data, .. } = request.decode()?;
    caller.quotas.pay_for_produce(request.body.len());
    let (mut pending, mut any_failed) =
        (PendingProduce::new(request, timeout_ms, caller.quotas.throttle_time_ms()), false);
    pipeline.sweep_failures(caller, &mut pending);
    // The view may be old after a wait. That is safe, since a replica checks its role as it appends.
    let (view, clock) = (caller.cluster.peek_view(), caller.cluster.controller.clock());
    let (mut now, mut nameable) = (clock.now(), MAX_RECORD_ERRORS);
    for data in topic_data {
        let key = TopicKey::new(request.version, &data.name, data.topic_id);
        let topic = key.to_write(caller, &view);
        pending.push_topic(key, data.partition_data.len());
        let mut appended_bytes = 0;
        for partition in data.partition_data {
            let bytes = partition.records.unwrap_or_default();
            let size = bytes.len();
            let header = Header::parse(&bytes).ok();
            let (producer, codec) = header.map_or((None, Codec::None), |header| (header.producer(), header.codec()));
            let batch = Batch { topic: key, index: partition.index, producer, verifications };
            let validated = match batch.find_target(topic, acks, codec, request.version) {
                Ok(target) => {
                    let rules = &target.topic.settings.rules;
                    let (validation, has_waited) = validator.validate(caller, (bytes, codec), rules, now).await;
                    if has_waited {
                        now = clock.now();
                        pipeline.sweep_failures(caller, &mut pending);
                    }
                    validation
                        .map(|validated| (target, validated))
                        .map_err(|refusal| rejection_of(&refusal, &mut nameable))
                }
                Err(rejection) => Err(rejection),
            };
            let (answer, acknowledgement) = batch.produce(validated, now, &mut pipeline.refusals);
            any_failed |= answer.error_code != 0;
            appended_bytes += if answer.error_code == 0 { size } else { 0 };
            pending.push_answer(answer, producer, acknowledgement);
        }
        if let Ok(topic) = topic {
            caller.usage.produced(topic.topic.id, appended_bytes);
        }
    }
    if acks == 0 && any_failed {
        return Err(Hangup::UnacknowledgedFailure);
    }
    if pipeline.refusals.is_overfull() {
        return Err(Hangup::TooManyRefusals);
    }
    if acks != 0 {
        pipeline.push(pending);
    }
    Ok(())
}

/// What a request holds for one partition.
struct Batch<'a> {
    topic: TopicKey<'a>,
    index: i32,
    producer: Option<Producer>,
    verifications: &'a TxnVerifications,
}

/// Where a batch is to be written, and how.
struct Target<'a> {
    topic: &'a LocalTopic,
    replica: &'a Arc<Replica>,
    acks: Acks,
}

struct Rejection {
    error: WriteError,
    /// The records at fault.
    records: Vec<RecordError>,
}

type PartitionResult = (PartitionProduceResponse, Option<Acknowledgement>);

impl Batch<'_> {
    fn produce(
        &self,
        validated: Result<(Target<'_>, ValidatedBatch), Rejection>,
        now: Timestamp,
        refusals: &mut RefusedBatches,
    ) -> PartitionResult {
        let (topic, index, producer) = (self.topic, self.index, self.producer);
        let overtaken = producer.and_then(|batch| topic.with_text(|key| refusals.take_overtaken(key, index, batch)));
        let written = validated.and_then(|(target, batch)| self.write(target, &batch, now, overtaken));
        written.unwrap_or_else(|Rejection { error, records }| {
            if let Some(first) = overtaken.or(producer.map(|batch| RefusedBatch::new(time::now(), batch, error.code))) {
                topic.with_text(|key| refusals.note(key, index, first));
            }
            let message = error.message.map(StrBytes::from_string);
            let at_fault = |RecordError { index, reason }| {
                BatchIndexAndErrorMessage::default()
                    .with_batch_index(index)
                    .with_batch_index_error_message(Some(StrBytes::from_static_str(reason)))
            };
            let answer = failure(index, error.code).with_record_errors(records.into_iter().map(at_fault).collect());
            (answer.with_error_message(message), None)
        })
    }

    /// Makes the checks that come before the batch is worth decompressing.
    fn find_target<'a>(
        &self,
        topic: Result<&'a LocalTopic, ResponseError>,
        acks: i16,
        codec: Codec,
        version: i16,
    ) -> Result<Target<'a>, Rejection> {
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
            let message = format!("only brokers write to {}", topic.topic.name);
            return Err(reject(ResponseError::InvalidTopicException, message));
        }
        let replica = topic.replica(self.index)?;
        if version < FIRST_VERSION_WITH_ZSTD && codec == Codec::Zstd {
            return Err(ResponseError::UnsupportedCompressionType.into());
        }
        Ok(Target { topic, replica, acks })
    }

    fn write(
        &self,
        Target { topic, replica, acks }: Target<'_>,
        batch: &ValidatedBatch,
        now: Timestamp,
        overtaken: Option<RefusedBatch>,
    ) -> Result<PartitionResult, Rejection> {
        let (size, segment_bytes) = (batch.header().size(), topic.settings.log.segment_bytes);
        if size > segment_bytes as usize {
            return Err(reject(
                ResponseError::RecordListTooLarge,
                format!("the batch has {size} bytes, and segment.bytes is {segment_bytes}"),
            ));
        }
        let verification = self.verifications.of(replica, batch.header())?;
        if let Some(refused) = overtaken {
            check_overtaking(replica, refused, now)?;
        }
        let written = replica.write(batch, verification, acks, now).map_err(|error| {
            let is_gap = error.code == ResponseError::OutOfOrderSequenceNumber;
            overtaken.and_then(|refused| refused.cause_of_gap()).filter(|_| is_gap).map_or(error, WriteError::from)
        })?;
        let append_time = (topic.settings.rules.timestamp_type == TimestampType::LogAppendTime)
            .then_some(written.appended.max_timestamp);
        let answer = PartitionProduceResponse::default()
            .with_index(self.index)
            .with_base_offset(written.appended.base_offset.0)
            .with_log_append_time_ms(append_time.map_or(-1, |time| time.0))
            .with_log_start_offset(written.log_start.0);
        Ok((answer, written.acknowledgement))
    }
}

/// Refuses a batch that must not be appended ahead of one that was refused (rule 9).
fn check_overtaking(replica: &Replica, refused: RefusedBatch, now: Timestamp) -> Result<(), Rejection> {
    replica.led_epoch().ok_or(ResponseError::NotLeaderOrFollower)?;
    let error = refused.error_for_overtaker(time::now(), replica.knows_producer(refused.batch.id, now));
    let sequence = refused.batch.base_sequence;
    error.map_or(Ok(()), |error| {
        Err(reject(error, format!("the batch at sequence {sequence} was refused, and must come first")))
    })
}

fn reject(code: ResponseError, message: impl Into<String>) -> Rejection {
    WriteError::new(code, message).into()
}

impl<E: Into<WriteError>> From<E> for Rejection {
    fn from(error: E) -> Self {
        Self { error: error.into(), records: Vec::new() }
    }
}

/// `nameable` is how many more records the response may name.
fn rejection_of(refusal: &ValidationError, nameable: &mut usize) -> Rejection {
    let code = match refusal {
        ValidationError::CorruptMessage(_) => ResponseError::CorruptMessage,
        ValidationError::InvalidRecord { .. } => ResponseError::InvalidRecord,
        ValidationError::MessageTooLarge { .. } | ValidationError::OverAllowance => ResponseError::MessageTooLarge,
        ValidationError::InvalidTimestamp { .. } => ResponseError::InvalidTimestamp,
    };
    let records = Vec::from_iter(refusal.records().iter().copied().take(*nameable));
    *nameable -= records.len();
    Rejection { records, ..reject(code, refusal.to_string()) }
}
