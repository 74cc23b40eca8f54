//! An idempotent producer and a consumer on one partition.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use raftsman_host::simulated::elapsed;

use super::{Context, audit, single_writes};
use crate::chance::{number, percent, pick};
use crate::client::admin::TIMEOUT_MS;
use crate::client::{Consumer, Isolation, Record, batch_of, check, topic_name};
use crate::ledger::Ledger;
use crate::plan::Purpose;
use crate::progress::PROBE_KEY;
use crate::trace::tally;

const KEY: &str = "key";
/// A follower that lacks what its leader shows has sent its consumers back within this.
const MAX_STALL: Duration = Duration::from_secs(12);

/// A batch that has yet to be acknowledged.
struct InFlight {
    values: Vec<String>,
    bytes: Bytes,
    /// How often each disk had been replaced or damaged when it was made.
    disk_changes: Vec<u32>,
}

pub(super) async fn run(cx: Context, ledger: Arc<Ledger>) {
    let (.., refused) = tokio::join!(
        produce(&cx, &ledger),
        consume(&cx, &ledger),
        delete_records(&cx, &ledger),
        audit::run(&cx, &ledger),
        single_writes::run(&cx, &ledger)
    );
    let (start, log) = cx.read_all(&ledger.partition, Isolation::Uncommitted).await;
    ledger.check_log(start, &log);
    single_writes::check(&ledger, &log, refused);
    let agrees = |replica: &[Record]| {
        // A probe that was given up on may have arrived since.
        let is_late = |record: &&Record| record.key == PROBE_KEY && record.offset >= start + log.len() as i64;
        let replica = &replica[..replica.len() - replica.iter().rev().take_while(is_late).count()];
        // Retention goes on meanwhile, and a tiered replica has only the tail.
        let is_trimmed = matches!(ledger.purpose, Purpose::Expiring | Purpose::Tiered);
        let kept = if is_trimmed { &log[log.len().saturating_sub(replica.len())..] } else { &log };
        match (0..kept.len().max(replica.len())).find(|place| kept.get(*place) != replica.get(*place)) {
            Some(place) => Err(format!("{:?} stands for the leader's {:?}", replica.get(place), kept.get(place))),
            None => Ok(()),
        }
    };
    cx.check_replicas(&ledger.partition, start, agrees).await;
}

async fn produce(cx: &Context, ledger: &Ledger) {
    let (mut client, mut in_flight) = (cx.client(), VecDeque::<InFlight>::new());
    let (mut producer, longest_pause) = (client.new_idempotent_producer().await, pick(&[150, 500, 1000]));
    let disk_changes = || Vec::from_iter(cx.cluster.nodes_ever().iter().map(|node| node.state.lock().disk_changes));
    while cx.goes_on_after(0..=longest_pause).await {
        for _ in in_flight.len()..pick(&[1, 1, 1, 3, 5]) {
            let values = Vec::from_iter((0..number(1..=3)).map(|_| ledger.next_value()));
            let bytes = batch_of(values.iter().map(|value| (KEY, Some(&**value)))).producer(producer).finish();
            producer.base_sequence += values.len() as i32;
            in_flight.push_back(InFlight { values, bytes, disk_changes: disk_changes() });
        }
        let batches = Vec::from_iter(in_flight.iter().map(|batch| batch.bytes.clone()));
        let outcomes = client.produce_all(&ledger.partition, &batches).await;
        for (batch, base) in in_flight.iter().zip(&outcomes).filter_map(|(batch, outcome)| Some((batch, outcome.ok()?)))
        {
            let record = |(value, offset): (&String, i64)| Record::new(offset, KEY.to_owned(), Some(value.clone()));
            let harmed = disk_changes().iter().zip(&batch.disk_changes).filter(|(now, then)| now != then).count();
            ledger.check_copies(&record((&batch.values[0], base)), harmed);
            for record in batch.values.iter().zip(base..).map(record) {
                cx.promises.lock().note_record(&ledger.partition, record.clone());
                ledger.note_committed(record);
            }
            tally("batches acknowledged");
        }
        let acknowledged = outcomes.iter().take_while(|outcome| outcome.is_ok()).count();
        in_flight.drain(..acknowledged);
        match outcomes.get(acknowledged) {
            None => {}
            Some(Err(error)) if error.is_retriable() => client.back_off().await,
            Some(outcome) => {
                let is_excused = *outcome == Err(ResponseError::OutOfOrderSequenceNumber) && ledger.may_have_lost();
                assert!(is_excused, "{}: the producer's oldest batch gets {outcome:?}", ledger.partition);
                (producer, in_flight) = (client.new_idempotent_producer().await, VecDeque::new());
            }
        }
    }
}

async fn consume(cx: &Context, ledger: &Ledger) {
    let mut consumer = Consumer::new(cx.client(), &ledger.partition, Isolation::Uncommitted).in_any_rack();
    let mut stalled_since = None;
    while cx.goes_on_after(0..=1500).await {
        if percent(if ledger.purpose == Purpose::Tiered { 30 } else { 5 }) {
            consumer.position = number(0..=consumer.position as usize) as i64;
        }
        let position = consumer.position;
        let outcome = consumer.poll().await;
        let answered_at = elapsed();
        let is_stalled = outcome.is_ok()
            && consumer.preferred.is_some()
            && consumer.position == position
            && ledger.last_committed() >= Some(position)
            && consumer.latest().await.is_ok_and(|end| end > position);
        stalled_since = is_stalled.then(|| stalled_since.unwrap_or_else(elapsed));
        assert!(
            stalled_since.is_none_or(|since| answered_at.saturating_sub(since) < MAX_STALL),
            "{}: node {:?} keeps a consumer waiting at {position}",
            ledger.partition,
            consumer.preferred
        );
        match outcome {
            Ok(records) => {
                let offsets = records.iter().map(|record| record.offset);
                assert!(
                    offsets.eq(position..consumer.position),
                    "{}: a fetch from {position} gives {records:?}",
                    ledger.partition
                );
                records
                    .iter()
                    .filter(|record| record.offset == consumer.last_batch)
                    .for_each(|first| ledger.check_shown(first));
                records.into_iter().for_each(|record| ledger.note_committed(record));
            }
            Err(ResponseError::OffsetOutOfRange) => {
                if consumer.is_below_follower {
                    ledger.check_start(position + 1);
                }
                let Ok(start) = consumer.earliest().await else { continue };
                ledger.check_start(start);
                consumer.position = start;
            }
            Err(_) => consumer.client.back_off().await,
        }
    }
}

async fn delete_records(cx: &Context, ledger: &Ledger) {
    let (mut client, partition) = (cx.client(), &ledger.partition);
    let is_tiered = ledger.purpose == Purpose::Tiered;
    let deletes = ledger.purpose == Purpose::Expiring || is_tiered && percent(40);
    while deletes && cx.goes_on_after(2000..=12_000).await {
        let Some(last) = ledger.last_committed() else { continue };
        let before = if is_tiered { number(0..=last as usize) as i64 } else { last };
        cx.promises.lock().note_deletion(partition, before);
        let wanted = DeleteRecordsPartition::default().with_partition_index(partition.index).with_offset(before);
        let topic = DeleteRecordsTopic::default().with_name(topic_name(&partition.topic)).with_partitions(vec![wanted]);
        let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        ledger.note_deletion(before, false);
        let deletion = async {
            let leader = client.leader_of(partition).await?;
            check(client.call(leader, 2, &request).await?.topics[0].partitions[0].error_code)
        };
        match deletion.await {
            Ok(()) => ledger.note_deletion(before, true),
            Err(_) => client.back_off().await,
        }
    }
}
