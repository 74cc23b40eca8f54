//! Writing one record for the admin API, under the rules of a Produce with `acks=all`.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use raftsman_ids::Timestamp;
use raftsman_peer::Failure;
use raftsman_peer::records::{WriteOutcome, WriteRecord};
use raftsman_records::{BatchBuilder, Codec, validate_within};
use raftsman_replication::Acks;

use crate::broker::Broker;
use crate::replica::WriteError;

impl Broker {
    pub async fn write_record(&self, record: &WriteRecord) -> Result<WriteOutcome, Failure> {
        let (view, node) = (self.cluster.view(), self.cluster.controller.node_id());
        let (Ok(topic), Ok(replica)) = (view.topic(record.partition.topic), view.replica(record.partition)) else {
            return Ok(WriteOutcome::NotAppended(format!("broker {node} does not hold the partition")));
        };
        if topic.topic.is_internal() {
            return Err(Failure::Invalid(format!("only brokers write to {}", topic.topic.name)));
        }
        let (rules, now) = (topic.settings.rules.clone(), self.services.clock.now());
        let batch = batch_of(record, now);
        let validated =
            self.services.decompression.read(move |allowance| validate_within(batch.clone(), &rules, now, allowance));
        let batch = validated.await.map_err(|error| Failure::Invalid(error.to_string()))?;
        let (size, segment_bytes) = (batch.header().size(), topic.settings.log.segment_bytes);
        if size > segment_bytes as usize {
            return Err(Failure::Invalid(format!("the batch has {size} bytes, and segment.bytes is {segment_bytes}")));
        }
        let written = match replica.write(&batch, None, Acks::All, now) {
            Ok(written) => written,
            Err(WriteError { code, message }) => {
                let cause = message.unwrap_or_else(|| format!("broker {node} answered {code:?}"));
                return match code {
                    ResponseError::PolicyViolation => Err(Failure::Invalid(cause)),
                    // A log that has failed in the middle of an append may yet turn out to hold the batch.
                    _ if replica.faults().failure.is_some() => Err(Failure::Unavailable(cause)),
                    _ => Ok(WriteOutcome::NotAppended(cause)),
                };
            }
        };
        if let Some(acknowledgement) = written.acknowledgement {
            acknowledgement.await.map_err(|_| Failure::Unavailable(format!("{} could not commit it", replica.name)))?;
        }
        Ok(WriteOutcome::Committed(written.appended.base_offset))
    }
}

fn batch_of(WriteRecord { key, value, headers, .. }: &WriteRecord, now: Timestamp) -> Bytes {
    let headers = Vec::from_iter(headers.iter().map(|header| (header.name.as_bytes(), header.value.as_deref())));
    let mut batch = BatchBuilder::new(Codec::None);
    batch.push_with_headers(now, key.as_deref(), value.as_deref(), &headers);
    batch.finish()
}
