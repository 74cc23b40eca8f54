//! An idempotent `acks=all` producer that never pauses, and the check that nothing it wrote is lost or doubled.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use raftsman_rpc::admin::Partition;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use crate::cluster::Cluster;
use crate::wait::{self, POLL_PAUSE, TIMEOUT};

/// Records are sent often enough that requests are in flight whenever a node dies.
const SEND_INTERVAL: Duration = Duration::from_millis(5);
/// How many more records each partition must take to count as making progress.
const PROGRESS: usize = 50;

/// Writes 0, 1, 2 and so on to each partition of a new topic, so every record's value must equal its offset.
pub(crate) struct Traffic<'a> {
    cluster: &'a Cluster<'a>,
    topic: &'static str,
    ledger: Ledger,
    stopping: Arc<AtomicBool>,
    sender: Option<JoinHandle<anyhow::Result<()>>>,
}

#[derive(Clone, Default)]
struct Ledger(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    /// How many records were sent to each partition.
    sent: usize,
    acknowledged: BTreeMap<i32, usize>,
    longest_wait: Duration,
    first_failure: Option<String>,
}

impl<'a> Traffic<'a> {
    /// Creates a topic with these `options` of `raftsman topic create`, and returns once writes flow.
    pub(crate) fn on_new_topic(cluster: &'a Cluster, topic: &'static str, options: &str) -> anyhow::Result<Self> {
        cluster.raftsman(1, &format!("topic create {topic} {options}"))?;
        let partitions = cluster.admin.wait_until_all(topic, "has a leader", |partition| partition.leader > 0)?;
        let partitions: Vec<i32> = partitions.iter().map(|partition| partition.index).collect();
        let (ledger, stopping) = (Ledger::default(), Arc::new(AtomicBool::new(false)));
        ledger.entries().acknowledged = partitions.iter().map(|index| (*index, 0)).collect();
        let mut config = cluster.client_config();
        let producer =
            config.set("enable.idempotence", "true").set("acks", "all").create_with_context(ledger.clone())?;
        let stop = stopping.clone();
        let sender = Some(thread::spawn(move || send(&producer, topic, &partitions, &stop)));
        let traffic = Self { cluster, topic, ledger, stopping, sender };
        traffic.wait_for_progress()?;
        Ok(traffic)
    }

    /// Returns once every partition has acknowledged records that were sent after this call.
    pub(crate) fn wait_for_progress(&self) -> anyhow::Result<()> {
        let goal = self.ledger.entries().sent + PROGRESS;
        wait::until("every partition takes writes", || {
            let Entries { acknowledged, first_failure, .. } = &*self.ledger.entries();
            let arrived = acknowledged.values().all(|count| *count >= goal);
            ensure!(arrived || first_failure.is_some(), "of {goal}, these are acknowledged: {acknowledged:?}");
            Ok(())
        })?;
        self.ledger.ensure_no_failure()
    }

    /// Prints the longest that a record has waited for its acknowledgement since the last report.
    pub(crate) fn report(&self, event: &str) {
        println!("  {event}: longest produce wait {:.2?}", std::mem::take(&mut self.ledger.entries().longest_wait));
    }

    /// Stops writing, and checks the topic as a consumer reads it and as each replica holds it.
    pub(crate) fn finish(mut self) -> anyhow::Result<()> {
        self.stopping.store(true, Ordering::Relaxed);
        self.sender.take().expect("it is taken only here").join().expect("the sender does not panic")?;
        self.ledger.ensure_no_failure()?;
        let sent = self.ledger.entries().sent;
        let end = i64::try_from(sent)?;
        let partitions =
            self.cluster.admin.wait_until_all(self.topic, &format!("ends at {end} everywhere"), |one| {
                let caught_up =
                    one.replica_states.iter().filter(|at| (at.log_end_offset, at.high_watermark) == (end, end));
                one.high_watermark == end && caught_up.count() == one.replicas.len()
            })?;
        for partition in &partitions {
            let values = read_all(self.cluster, self.topic, partition.index)?;
            let wrong = values.iter().enumerate().find(|(offset, value)| **value != offset.to_string());
            ensure!(wrong.is_none(), "partition {} has the offset and value {wrong:?}", partition.index);
            ensure!(values.len() == sent, "partition {} gave {} records of {sent}", partition.index, values.len());
            self.compare_files(partition)?;
        }
        println!("  read back {} records once and in order; the replicas are identical", sent * partitions.len());
        Ok(())
    }

    fn compare_files(&self, Partition { index, replicas, .. }: &Partition) -> anyhow::Result<()> {
        let first = self.cluster.dump(replicas[0], self.topic, *index)?;
        for node in &replicas[1..] {
            let other = self.cluster.dump(*node, self.topic, *index)?;
            let difference = first.iter().zip(&other).find(|(ours, theirs)| ours != theirs);
            ensure!(first == other, "nodes {} and {node} differ on partition {index}: {difference:?}", replicas[0]);
        }
        Ok(())
    }
}

impl Drop for Traffic<'_> {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
    }
}

fn send(producer: &ThreadedProducer<Ledger>, topic: &str, partitions: &[i32], stop: &AtomicBool) -> anyhow::Result<()> {
    for number in (0..).take_while(|_| !stop.load(Ordering::Relaxed)) {
        let value = number.to_string();
        for partition in partitions {
            let record = BaseRecord::<(), _, _>::with_opaque_to(topic, Box::new(Instant::now()));
            producer.send(record.partition(*partition).payload(&value)).map_err(|(error, _)| error)?;
        }
        producer.context().entries().sent = number + 1;
        thread::sleep(SEND_INTERVAL);
    }
    producer.flush(TIMEOUT).context("records are still unacknowledged")
}

/// The values that a consumer gets from a partition, up to its high watermark.
pub(crate) fn read_all(cluster: &Cluster, topic: &str, partition: i32) -> anyhow::Result<Vec<String>> {
    let mut config = cluster.client_config();
    config.set("group.id", "reader").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
    let consumer: BaseConsumer = config.set("check.crcs", "true").create()?;
    let mut start = TopicPartitionList::new();
    start.add_partition_offset(topic, partition, Offset::Beginning)?;
    consumer.assign(&start)?;

    let mut values = Vec::new();
    wait::until("a consumer reaches the end", || {
        loop {
            match consumer.poll(POLL_PAUSE).context("it gets nothing")? {
                Ok(record) => values.push(value_of(&record)),
                Err(KafkaError::PartitionEOF(_)) => return Ok(()),
                Err(error) => bail!(error),
            }
        }
    })?;
    Ok(values)
}

fn value_of(record: &impl Message) -> String {
    String::from_utf8_lossy(record.payload().unwrap_or_default()).into_owned()
}

impl Ledger {
    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().expect("no holder panics")
    }

    fn ensure_no_failure(&self) -> anyhow::Result<()> {
        self.entries().first_failure.as_ref().map_or(Ok(()), |failure| bail!("the producer reports {failure}"))
    }
}

impl ClientContext for Ledger {}

impl ProducerContext for Ledger {
    type DeliveryOpaque = Box<Instant>;

    fn delivery(&self, result: &DeliveryResult, sent_at: Box<Instant>) {
        let mut entries = self.entries();
        entries.longest_wait = entries.longest_wait.max(sent_at.elapsed());
        match result {
            Ok(record) if value_of(record) == record.offset().to_string() => {
                *entries.acknowledged.entry(record.partition()).or_default() += 1;
            }
            Ok(record) => {
                let (value, offset, partition) = (value_of(record), record.offset(), record.partition());
                entries.first_failure.get_or_insert(format!("record {value} at {offset} of partition {partition}"));
            }
            Err((error, _)) => {
                entries.first_failure.get_or_insert(error.to_string());
            }
        }
    }
}
