//! `TopicService.WriteRecord`.

use raftsman_host::random;
use raftsman_ids::{NodeId, PartitionId};
use raftsman_metadata::{ActionKind, Topic};
use raftsman_peer::Failure;
use raftsman_peer::records::{WriteOutcome, WriteRecord, WrittenHeader};
use raftsman_rpc::admin::{WriteRecordRequest, WriteRecordResponse};
use tonic::Status;

use crate::admin::{Admin, RetryDeadline};
use crate::lookup::partition_of;
use crate::status::failed;

/// The client id under which quotas and the list of clients know these writes.
const CLIENT_ID: &str = "raftsman-admin";

pub(super) async fn write(admin: &Admin, request: WriteRecordRequest) -> Result<WriteRecordResponse, Status> {
    let WriteRecordRequest { name, partition, key, value, headers } = request;
    let topic = admin.topic(&name).await?;
    let index = partition.unwrap_or_else(|| choose_partition(&topic, key.as_deref()));
    let headers = headers.into_iter().map(|header| WrittenHeader { name: header.name, value: header.value }).collect();
    let record = WriteRecord {
        requester: admin.requester(CLIENT_ID)?,
        partition: partition_of(&topic, index)?.0,
        key,
        value,
        headers,
    };
    let audit = async |outcome: &str| {
        admin.audit([ActionKind::WriteRecord.on(&name).with_detail(&format!("partition {index}, {outcome}"))]).await;
    };
    match write_once(admin, record).await {
        Ok(WriteOutcome::Committed(offset)) => {
            audit(&format!("offset {offset}")).await;
            Ok(WriteRecordResponse { partition: index, offset: offset.0 })
        }
        Ok(WriteOutcome::NotAppended(cause)) => {
            Err(Status::unavailable(format!("the record was not written: {cause}")))
        }
        Err(Failure::Unavailable(cause)) => {
            audit("unconfirmed").await;
            Err(Status::unavailable(format!(
                "the record may have been written, so look at partition {index} before you try again: {cause}"
            )))
        }
        Err(failure) => Err(failed(failure)),
    }
}

/// Waits out a failover, but sends the record again only to a leader that is known not to have appended it.
async fn write_once(admin: &Admin, record: WriteRecord) -> Result<WriteOutcome, Failure> {
    let retry = RetryDeadline::new();
    loop {
        let outcome = match answering_leader(admin, record.partition).await {
            Some(leader) => admin.call_broker(leader, record.clone()).await?,
            None => WriteOutcome::NotAppended("its partition has no leader that answers".into()),
        };
        if matches!(outcome, WriteOutcome::Committed(_)) || !retry.pause().await {
            return Ok(outcome);
        }
    }
}

/// A call to a dead leader would leave the record in doubt, so the leader is first asked something harmless.
async fn answering_leader(admin: &Admin, partition: PartitionId) -> Option<NodeId> {
    let reports = admin.leader_reports(&admin.controller.image(), vec![partition]).await;
    reports.get(&partition).map(|report| report.node)
}

/// The partition that Kafka's Java client gives a key or, with no key, any that has a leader.
fn choose_partition(topic: &Topic, key: Option<&[u8]>) -> i32 {
    if let Some(key) = key {
        return (murmur2(key) & i32::MAX) % topic.partitions.len() as i32;
    }
    let led = Vec::from_iter(topic.partitions().filter(|(_, partition)| partition.leader.is_some()));
    led.get(random::u64() as usize % led.len().max(1)).map_or(0, |(id, _)| id.index)
}

/// MurmurHash2, with Kafka's seed.
fn murmur2(bytes: &[u8]) -> i32 {
    const SEED: u32 = 0x9747_b28c;
    const FACTOR: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(SEED ^ bytes.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(FACTOR);
        hash.wrapping_mul(FACTOR) ^ (word ^ word >> 24).wrapping_mul(FACTOR)
    });
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte))).wrapping_mul(FACTOR);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(FACTOR);
    (hash ^ hash >> 15).cast_signed()
}
