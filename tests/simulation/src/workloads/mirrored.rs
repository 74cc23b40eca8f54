//! The clients of a mirror's target, before and after its promotion. They check each copy against its source.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::DescribeProducersRequest;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use raftsman_ids::{ProducerEpoch, ProducerId};
use raftsman_records::Producer;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::members::GROUP;
use super::transactions::IDS;
use super::{Context, Workloads};
use crate::client::{Client, Consumer, Isolation, Membership, Outcome, Partition, Record, batch_of, check, topic_name};
use crate::cluster::Cluster;
use crate::plan::{Purpose, Topic};
use crate::progress::{RECOVERY_TIME, described, within};
use crate::trace::tally;

/// The group that commits what it has read at the source.
const READERS: &str = "readers";
const GROUPS: [&str; 4] = [READERS, GROUP, IDS[0], IDS[1]];
/// How the keys of the records that are written to the target begin.
const OWN_KEY: &str = "own";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Promotion {
    Clean,
    Forced,
}

pub(crate) struct Copies {
    source: Context,
    pub(crate) target: Context,
    /// Ends the attempts to write to a mirrored topic.
    stop_intruding: CancellationToken,
    partitions: Vec<PartitionCopy>,
}

struct PartitionCopy {
    topic: Topic,
    partition: Partition,
    /// Gives all that a consumer of committed records has read at the target.
    watcher: JoinHandle<Vec<Record>>,
    original: Original,
    /// The next sequence of each producer at the target.
    sequences: BTreeMap<ProducerId, i32>,
    written: Vec<(Record, Bytes)>,
}

/// A partition at the source, once its clients have stopped.
#[derive(Default)]
struct Original {
    all: Log,
    committed: Log,
    end: i64,
    offsets: [Option<i64>; GROUPS.len()],
}

#[derive(Default)]
struct Log {
    start: i64,
    records: Vec<Record>,
    is_compacted: bool,
}

impl Workloads {
    pub(crate) fn add_readers(&mut self) {
        for (_, partition) in partitions_of(&self.context.cluster) {
            self.tasks.spawn(read_and_commit(self.context.clone(), partition));
        }
    }
}

impl Copies {
    pub(crate) fn watch(source: &Context, target: &Arc<Cluster>) -> Self {
        let (cx, stop_intruding) = (Context::new(target), CancellationToken::new());
        let partitions = partitions_of(target).map(|(topic, partition)| {
            tokio::spawn(intrude(Context { stop: stop_intruding.clone(), ..cx.clone() }, partition.clone()));
            let watcher = tokio::spawn(watch(cx.clone(), partition.clone()));
            let (original, sequences, written) = Default::default();
            PartitionCopy { topic: topic.clone(), partition, watcher, original, sequences, written }
        });
        Self { source: source.clone(), partitions: partitions.collect(), target: cx, stop_intruding }
    }

    /// The last check before a promotion, on a sound cluster.
    pub(crate) async fn check_writes_are_refused(&self) {
        self.stop_intruding.cancel();
        for PartitionCopy { partition, .. } in &self.partitions {
            let refusal = || async {
                match self.target.client().produce_all(partition, &[intruder()]).await[0] {
                    Ok(offset) => panic!("{partition} is mirrored, and takes a write at offset {offset}"),
                    Err(ResponseError::PolicyViolation) => Ok(()),
                    Err(error) => described(Err(error)),
                }
            };
            within(RECOVERY_TIME, &format!("{partition} to refuse a write"), refusal).await;
        }
    }

    pub(crate) async fn read_source(&mut self) {
        join_all(self.partitions.iter_mut().map(|copy| copy.read_source(&self.source))).await;
    }

    /// Checks where each copy ends and where its groups stand, after the promotion and before any write.
    pub(crate) async fn check_offsets(&self, promotion: Promotion) {
        join_all(self.partitions.iter().map(|copy| copy.check_offsets(&self.target, promotion))).await;
    }

    pub(crate) async fn write(&mut self) {
        let writes = join_all(self.partitions.iter_mut().map(|copy| copy.write(&self.target)));
        timeout(2 * RECOVERY_TIME, writes).await.expect("a promoted topic takes no writes");
    }

    pub(crate) async fn check_records(self, promotion: Promotion) {
        self.target.stop.cancel();
        join_all(self.partitions.into_iter().map(|copy| copy.check_records(&self.target, promotion))).await;
    }
}

impl PartitionCopy {
    async fn read_source(&mut self, cx: &Context) {
        let (partition, mut offsets) = (&self.partition, [None; GROUPS.len()]);
        for (offset, group) in offsets.iter_mut().zip(GROUPS) {
            *offset = cx.committed(group, partition).await;
        }
        let (all, committed) = (self.read(cx, Isolation::Uncommitted).await, self.read(cx, Isolation::Committed).await);
        self.original = Original { all, committed, end: end_of(cx, partition).await, offsets };
        // The target will give out each of these ids sooner or later. Waiting for that would take thousands of producers.
        let producers = || async { described(producers_of(cx.client(), partition).await) };
        let producers = within(RECOVERY_TIME, &format!("the producers of {partition}"), producers).await;
        self.sequences = producers.into_iter().map(|id| (id, 0)).collect();
    }

    async fn check_offsets(&self, cx: &Context, promotion: Promotion) {
        let (Self { partition, original, .. }, is_clean) = (self, promotion == Promotion::Clean);
        // This fails if a transaction of the source's is left open.
        self.read(cx, Isolation::Committed).await;
        let end = end_of(cx, partition).await;
        assert!(!is_clean || end >= original.end, "{partition} ends at {end}, and its source at {}", original.end);
        for (group, theirs) in GROUPS.into_iter().zip(original.offsets) {
            let ours = cx.committed(group, partition).await;
            // Some groups commit numbers that are past the source's end too.
            let [least, most] = [original.end, end].map(|end| theirs.map(|offset| offset.min(end)));
            let is_right = if is_clean { (least..=most).contains(&ours) } else { ours <= Some(end) };
            assert!(
                is_right,
                "{partition} ends at {end}, and {group} is at {ours:?} here and {theirs:?} at the source"
            );
            tally(if ours.is_some() { "copied offsets checked" } else { "copied offsets found absent" });
        }
    }

    /// Repeats each earlier write, which must be known for a retry, and then writes once more as each producer.
    async fn write(&mut self, cx: &Context) {
        let (mut client, partition) = (cx.client(), &self.partition);
        // A producer is remembered no longer than retention keeps its last batch.
        for (record, batch) in self.written.iter().filter(|_| self.topic.purpose != Purpose::Expiring) {
            assert_eq!(produce(&mut client, partition, batch).await, record.offset, "{partition}: a retry's offset");
        }
        self.sequences.entry(client.new_idempotent_producer().await.id).or_default();
        for (&id, sequence) in &mut self.sequences {
            let (key, value) = (format!("{OWN_KEY}{}", self.written.len()), id.0.to_string());
            let producer = Producer { id, epoch: ProducerEpoch(0), base_sequence: *sequence };
            let batch = batch_of([(&*key, Some(&*value))]).producer(producer).finish();
            let offset = produce(&mut client, partition, &batch).await;
            self.written.push((Record::new(offset, key, Some(value)), batch));
            *sequence += 1;
            tally("writes after a promotion");
        }
    }

    async fn check_records(mut self, cx: &Context, promotion: Promotion) {
        let seen = (&mut self.watcher).await.expect("a panic ends the run");
        let (all, committed) = (self.read(cx, Isolation::Uncommitted).await, self.read(cx, Isolation::Committed).await);
        let (Self { partition, original, topic, .. }, is_clean) = (&self, promotion == Promotion::Clean);
        let has_transactions = topic.purpose == Purpose::Transactions;
        let check = |what: &str, record: Option<&Record>| assert!(record.is_none(), "{partition}: {record:?} {what}");

        let mut written = self.written.iter().map(|(record, _)| record);
        check("was acknowledged, and is not stored", written.find(|record| committed.lacks(record)));
        let mut after_own = all.records.iter().skip_while(|record| is_copied(record));
        check("was copied after the promotion", after_own.find(|record| is_copied(record)));
        check("was read, and is gone", seen.iter().find(|record| committed.lacks(record)));
        let mut shown = committed.records.iter().chain(&seen).filter(|record| is_copied(record));
        check("is not committed at the source", shown.find(|record| original.committed.lacks(record)));

        // A forced promotion aborts a transaction whose marker was not copied, but never a part of one.
        let last = all.copied().last().map(|record| record.offset);
        let is_due = |record: &&Record| is_clean || Some(record.offset) <= last && !original.all.outdates(record);
        let transactions = BTreeSet::from_iter(committed.copied().map(|record| &record.value));
        let is_decided = |record: &&Record| is_clean || !has_transactions || transactions.contains(&record.value);
        let mut due = original.committed.records.iter().filter(is_due).filter(is_decided);
        check("is committed at the source, and not here", due.find(|record| committed.lacks(record)));
        // Each side's cleaner removes aborted records in its own time.
        if !(has_transactions && all.is_compacted) {
            check("is not at the source", all.copied().find(|record| original.all.lacks(record)));
            check("was not copied", original.all.records.iter().filter(is_due).find(|record| all.lacks(record)));
        }
        all.copied().for_each(|_| tally("copied records checked"));

        if topic.purpose != Purpose::Expiring {
            let holds_all = |records: &[Record]| {
                let replica = Log { records: records.to_vec(), ..committed };
                committed
                    .records
                    .iter()
                    .find(|record| replica.lacks(record))
                    .map_or(Ok(()), |record| Err(format!("{record:?} is missing")))
            };
            cx.check_replicas(partition, 0, holds_all).await;
        }
    }

    async fn read(&self, cx: &Context, isolation: Isolation) -> Log {
        let (start, records) = cx.read_all(&self.partition, isolation).await;
        let start = if self.topic.purpose == Purpose::Expiring { start } else { 0 };
        Log { start, records, is_compacted: self.topic.is_compacted() }
    }
}

impl Log {
    fn copied(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| is_copied(record))
    }

    /// Whether the record is not at its offset, and neither retention nor compaction explains that.
    fn lacks(&self, record: &Record) -> bool {
        match self.records.binary_search_by_key(&record.offset, |held| held.offset) {
            Ok(place) => self.records[place] != *record,
            Err(_) => record.offset >= self.start && !self.outdates(record),
        }
    }

    fn outdates(&self, record: &Record) -> bool {
        self.is_compacted && self.records.iter().any(|later| later.key == record.key && later.offset > record.offset)
    }
}

async fn read_and_commit(cx: Context, partition: Partition) {
    let mut consumer = Consumer::new(cx.client(), &partition, Isolation::Committed);
    while cx.goes_on_after(0..=1500).await {
        poll(&mut consumer).await;
        if consumer.client.commit(READERS, &Membership::NONE, &partition, consumer.position).await.is_err() {
            consumer.client.back_off().await;
        }
    }
}

async fn watch(cx: Context, partition: Partition) -> Vec<Record> {
    let (mut consumer, mut seen) =
        (Consumer::new(cx.client(), &partition, Isolation::Committed).in_any_rack(), Vec::new());
    while cx.goes_on_after(0..=1500).await {
        seen.extend(poll(&mut consumer).await);
    }
    seen
}

pub(super) async fn poll(consumer: &mut Consumer) -> Vec<Record> {
    match consumer.poll().await {
        Ok(records) => return records,
        Err(ResponseError::OffsetOutOfRange) if let Ok(start) = consumer.earliest().await => consumer.position = start,
        Err(_) => consumer.client.back_off().await,
    }
    Vec::new()
}

/// Tries to write to a mirrored topic. A write that is held up until the promotion may be taken.
async fn intrude(cx: Context, partition: Partition) {
    let mut client = cx.client();
    while cx.goes_on_after(0..=3000).await {
        match client.produce_all(&partition, &[intruder()]).await[0] {
            _ if cx.stop.is_cancelled() => {}
            Err(ResponseError::PolicyViolation) => tally("writes refused by a mirrored topic"),
            Err(error) if error.is_retriable() => client.back_off().await,
            outcome => panic!("{partition} is mirrored, and a write gets {outcome:?}"),
        }
    }
}

pub(super) async fn produce(client: &mut Client, partition: &Partition, batch: &Bytes) -> i64 {
    loop {
        match client.produce_all(partition, std::slice::from_ref(batch)).await[0] {
            Ok(offset) => return offset,
            Err(error) => assert!(error.is_retriable(), "{partition} is promoted, and a write gets {error:?}"),
        }
        client.back_off().await;
    }
}

pub(super) async fn end_of(cx: &Context, partition: &Partition) -> i64 {
    let end = || async { described(Consumer::new(cx.client(), partition, Isolation::Uncommitted).latest().await) };
    within(RECOVERY_TIME, &format!("the end of {partition}"), end).await
}

pub(super) async fn producers_of(mut client: Client, partition: &Partition) -> Outcome<Vec<ProducerId>> {
    let topic = TopicRequest::default().with_name(topic_name(&partition.topic));
    let request =
        DescribeProducersRequest::default().with_topics(vec![topic.with_partition_indexes(vec![partition.index])]);
    let leader = client.leader_of(partition).await?;
    let found = &client.call(leader, 0, &request).await?.topics[0].partitions[0];
    check(found.error_code)?;
    Ok(found.active_producers.iter().map(|producer| ProducerId(producer.producer_id.0)).collect())
}

pub(super) fn partitions_of(cluster: &Cluster) -> impl Iterator<Item = (&Topic, Partition)> {
    let topics = cluster.plan.topics.iter();
    topics.flat_map(|topic| (0..topic.partitions).map(move |index| (topic, Partition::new(&topic.name, index))))
}

fn intruder() -> Bytes {
    batch_of([(OWN_KEY, Some(OWN_KEY))]).finish()
}

fn is_copied(record: &Record) -> bool {
    !record.key.starts_with(OWN_KEY)
}
