//! Transactions that write to several partitions and commit an offset. Each must be seen whole or not at all.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{AddOffsetsToTxnRequest, TxnOffsetCommitRequest};
use parking_lot::Mutex;
use raftsman_ids::{ProducerEpoch, ProducerId};
use raftsman_records::Producer;

use super::Context;
use crate::chance::{number, pause, percent, pick};
use crate::client::{
    Acks, Client, Consumer, Isolation, Key, Outcome, Partition, Record, batch_of, check, produce_request, text,
    topic_name,
};
use crate::progress::PROBE_KEY;
use crate::trace::tally;

/// The transactional ids, each of which is also the name of its group.
pub(super) const IDS: [&str; 2] = ["first", "second"];
/// How often a request is sent before the producer gives up its transaction.
const ATTEMPTS: usize = 6;

/// Every transaction. Its place is its number, which is the value of its records and the offset that it commits.
type History = Mutex<Vec<Transaction>>;

struct Transaction {
    id: &'static str,
    keys: BTreeSet<String>,
    fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    CommitNeverAsked,
    CommitAsked,
    Committed,
}

struct Transactor<'a> {
    cx: &'a Context,
    client: Client,
    id: &'static str,
    /// Whether it speaks `transaction.version` 2 (KIP-890).
    is_new_protocol: bool,
    producer: Producer,
    sequences: BTreeMap<i32, i32>,
    partitions: &'a [Partition],
    history: &'a History,
}

/// Repeats a request for as long as a client would, and gives its outcome.
macro_rules! retrying {
    ($client:expr, $attempt:expr) => {{
        let mut attempts = 1..ATTEMPTS;
        loop {
            let outcome: Outcome<_> = async { $attempt }.await;
            match outcome {
                Err(error) if is_passing(error) && attempts.next().is_some() => $client.back_off().await,
                outcome => break outcome,
            }
        }
    }};
}

pub(super) async fn run(cx: Context, partitions: Vec<Partition>) {
    let (history, ids) = (History::default(), &IDS[..number(1..=2)]);
    let writers = join_all(ids.iter().map(|id| transact(&cx, id, &partitions, &history)));
    let (_, seen) = tokio::join!(writers, consume(&cx, &partitions[0], &history));
    let mut records = Vec::new();
    for partition in &partitions {
        records.extend(cx.read_all(partition, Isolation::Committed).await.1);
    }
    records.retain(|record| record.key != PROBE_KEY);
    assert!(seen.iter().all(|record| records.contains(record)), "a committed record that was read is gone");
    let mut keys = BTreeMap::<usize, BTreeSet<String>>::new();
    for record in &records {
        assert!(keys.entry(number_of(record)).or_default().insert(record.key.clone()), "{record:?} was written twice");
    }
    for (number, Transaction { keys: written, fate, .. }) in history.lock().iter().enumerate() {
        let is_right = keys
            .get(&number)
            .map_or(*fate != Fate::Committed, |seen| seen == written && *fate != Fate::CommitNeverAsked);
        assert!(
            is_right,
            "transaction {number} ({fate:?}) wrote {written:?}, and a consumer sees {:?}",
            keys.get(&number)
        );
        tally("transactions checked");
    }
    for id in ids {
        let last = keys.keys().rfind(|number| history.lock()[**number].id == *id).map(|number| *number as i64);
        assert_eq!(cx.committed(id, &partitions[0]).await, last, "the offset of {id}, against its last transaction");
    }
}

async fn transact(cx: &Context, id: &'static str, partitions: &[Partition], history: &History) {
    let (client, producer) = (cx.client(), Producer::unsequenced(ProducerId(-1), ProducerEpoch(-1)));
    let mut transactor = Transactor {
        cx,
        client,
        id,
        is_new_protocol: percent(50),
        producer,
        sequences: BTreeMap::new(),
        partitions,
        history,
    };
    transactor.restart().await;
    while cx.goes_on_after(0..=if cx.is_hurried() { 0 } else { 1200 }).await {
        if transactor.transact().await.is_err() {
            transactor.restart().await;
        }
    }
}

async fn consume(cx: &Context, partition: &Partition, history: &History) -> Vec<Record> {
    let (mut consumer, mut seen) =
        (Consumer::new(cx.client(), partition, Isolation::Committed).in_any_rack(), Vec::new());
    while cx.goes_on_after(0..=1500).await {
        let Ok(records) = consumer.poll().await else {
            consumer.client.back_off().await;
            continue;
        };
        for record in records.into_iter().filter(|record| record.key != PROBE_KEY) {
            let fate = history.lock()[number_of(&record)].fate;
            assert_ne!(
                fate,
                Fate::CommitNeverAsked,
                "{partition}: a consumer of committed records is given {record:?}"
            );
            seen.push(record);
        }
    }
    seen
}

impl Transactor<'_> {
    /// Begins as a new process would, which aborts whatever is open.
    async fn restart(&mut self) {
        self.producer = loop {
            match self.client.init_producer(Some(self.id)).await {
                Ok(producer) => break producer,
                Err(_) => self.client.back_off().await,
            }
        };
        self.sequences.clear();
    }

    async fn transact(&mut self) -> Outcome<()> {
        let this = self.history.lock().len();
        self.history.lock().push(Transaction { id: self.id, keys: BTreeSet::new(), fate: Fate::CommitNeverAsked });
        self.cx.promises.lock().owners.insert(this, self.id);
        for part in 0..number(1..=3) {
            let key = format!("{this}.{part}");
            self.history.lock()[this].keys.insert(key.clone());
            self.write(&pick(self.partitions), &key, this).await?;
        }
        self.commit_offset(this as i64).await?;
        // Now and then it stalls past its timeout.
        if !self.cx.is_hurried() {
            pause(0..=if percent(3) { 9000 } else { 100 }).await;
        }
        if percent(25) {
            return self.end(false).await;
        }
        self.history.lock()[this].fate = Fate::CommitAsked;
        self.end(true).await?;
        self.history.lock()[this].fate = Fate::Committed;
        self.cx.promises.lock().note_transaction(this);
        Ok(())
    }

    async fn write(&mut self, partition: &Partition, key: &str, value: usize) -> Outcome<()> {
        if !self.is_new_protocol {
            let Partition { topic, index } = partition;
            retrying!(self.client, self.client.add_partitions(self.id, self.producer, topic, vec![*index]).await)?;
        }
        let sequence = self.sequences.entry(partition.index).or_default();
        let producer = Producer { base_sequence: std::mem::replace(sequence, *sequence + 1), ..self.producer };
        let batch = batch_of([(key, Some(&*value.to_string()))]).producer(producer).transactional().finish();
        let request =
            produce_request(Acks::All, [(partition, batch)]).with_transactional_id(Some(text(self.id).into()));
        retrying!(self.client, {
            let leader = self.client.leader_of(partition).await?;
            self.client.produce_to(leader, if self.is_new_protocol { 12 } else { 11 }, &request).await.map(drop)
        })
    }

    async fn commit_offset(&mut self, offset: i64) -> Outcome<()> {
        let (id, Producer { id: ProducerId(producer), epoch: ProducerEpoch(epoch), .. }) =
            (text(self.id), self.producer);
        if !self.is_new_protocol {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(id.clone().into())
                .with_group_id(id.clone().into());
            let request = request.with_producer_id(producer.into()).with_producer_epoch(epoch);
            retrying!(
                self.client,
                check(self.client.call_coordinator(Key::Transaction(self.id), 3, &request).await?.error_code)
            )?;
        }
        let commit = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(topic_name(&self.partitions[0].topic))
            .with_partitions(vec![commit]);
        let request =
            TxnOffsetCommitRequest::default().with_transactional_id(id.clone().into()).with_group_id(id.into());
        let request = request.with_producer_id(producer.into()).with_producer_epoch(epoch).with_topics(vec![topic]);
        retrying!(self.client, {
            let version = if self.is_new_protocol { 5 } else { 3 };
            check(
                self.client.call_coordinator(Key::Group(self.id), version, &request).await?.topics[0].partitions[0]
                    .error_code,
            )
        })
    }

    async fn end(&mut self, commits: bool) -> Outcome<()> {
        let version = if self.is_new_protocol { 5 } else { 3 };
        let response =
            retrying!(self.client, self.client.end_transaction(self.id, version, self.producer, commits).await)?;
        if self.is_new_protocol {
            (self.producer.id, self.producer.epoch) =
                (ProducerId(response.producer_id.0), ProducerEpoch(response.producer_epoch));
            self.sequences.clear();
        }
        Ok(())
    }
}

fn is_passing(error: ResponseError) -> bool {
    error.is_retriable() || error == ResponseError::ConcurrentTransactions
}

pub(super) fn number_of(record: &Record) -> usize {
    record.value.as_ref().and_then(|value| value.parse().ok()).expect("each value is a transaction's number")
}
