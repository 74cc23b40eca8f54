//! An idempotent `acks=all` producer that never pauses, and the check that nothing it wrote is lost or doubled.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::wait::{self, POLL_PAUSE, TIMEOUT};

/// Records are sent often enough that requests are in flight whenever a node dies.
const SEND_INTERVAL: Duration = Duration::from_millis(5);
/// How many more records each partition must take to count as making progress.
const PROGRESS: usize = 50;

/// Writes 0, 1, 2 and so on to each partition of a new topic, so every record's value must equal its offset.
pub(crate) struct Writer {
    config: ClientConfig,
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
    /// How many batches were refused for want of in-sync replicas.
    refusals: usize,
}

impl Writer {
    pub(crate) fn spawn(config: ClientConfig, topic: &'static str, partitions: Vec<i32>) -> anyhow::Result<Self> {
        let (ledger, stopping) = (Ledger::default(), Arc::new(AtomicBool::new(false)));
        ledger.entries().acknowledged = partitions.iter().map(|index| (*index, 0)).collect();
        let mut own = config.clone();
        own.set("enable.idempotence", "true").set("acks", "all");
        let producer =
            own.set("debug", "msg").set_log_level(RDKafkaLogLevel::Debug).create_with_context(ledger.clone())?;
        let stop = stopping.clone();
        let sender = Some(thread::spawn(move || send(&producer, topic, &partitions, &stop)));
        Ok(Self { config, topic, ledger, stopping, sender })
    }

    /// As [`Self::spawn`], but it returns once writes flow.
    pub(crate) fn start(config: ClientConfig, topic: &'static str, partitions: Vec<i32>) -> anyhow::Result<Self> {
        let writer = Self::spawn(config, topic, partitions)?;
        writer.wait_for_progress().map(|()| writer)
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

    /// How many batches have been refused for want of in-sync replicas, even if a retry then succeeded.
    pub(crate) fn refusals(&self) -> usize {
        self.ledger.entries().refusals
    }

    /// Waits for the last acknowledgement, and returns how many records each partition has.
    pub(crate) fn stop(&mut self) -> anyhow::Result<usize> {
        self.stopping.store(true, Ordering::Relaxed);
        self.sender.take().map_or(Ok(()), |sender| sender.join().expect("the sender does not panic"))?;
        self.ledger.ensure_no_failure()?;
        Ok(self.ledger.entries().sent)
    }

    /// Stops writing, and checks the topic as a consumer reads it.
    pub(crate) fn finish(mut self) -> anyhow::Result<()> {
        let sent = self.stop()?;
        let partitions = Vec::from_iter(self.ledger.entries().acknowledged.keys().copied());
        for index in &partitions {
            let values = read_all(self.config.clone(), self.topic, *index)?;
            let wrong = values.iter().enumerate().find(|(offset, value)| **value != offset.to_string());
            ensure!(wrong.is_none(), "partition {index} has the offset and value {wrong:?}");
            ensure!(values.len() == sent, "partition {index} gave {} records of {sent}", values.len());
        }
        println!("  read back {} records once and in order", sent * partitions.len());
        Ok(())
    }
}

impl Drop for Writer {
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
pub(crate) fn read_all(mut config: ClientConfig, topic: &str, partition: i32) -> anyhow::Result<Vec<String>> {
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

impl ClientContext for Ledger {
    /// librdkafka retries a refused write in silence, and tells of it only among its debugging lines.
    fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
        if message.contains("encountered error") && message.contains("in-sync replicas") {
            self.entries().refusals += 1;
        }
    }
}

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
