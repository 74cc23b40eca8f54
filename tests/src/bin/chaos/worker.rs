//! One worker of the pipeline, in a process of its own so that it can be killed. At any error it exits, and its
//! successor starts from the committed offsets.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::mem::ManuallyDrop;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::Context;
use parking_lot::Mutex;
use raftsman_tests::client_config;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use crate::pipeline::{INPUT, OUTPUT};

/// The first argument that makes `chaos` a worker.
pub(crate) const COMMAND: &str = "--pipeline-worker";
/// The value of the records that a worker writes in order to abort them.
pub(crate) const DOOMED: &str = "doomed";
const GROUP: &str = "pipeline";
const GATHER_TIME: Duration = Duration::from_millis(100);
/// The timeout of each call, and of a transaction. A worker that waits in a call holds up its group's rebalance, and
/// so the other worker.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn transform((partition, offset): (i32, i64), value: &str) -> String {
    format!("{partition}@{offset} {value}")
}

/// What has been read for the next transaction.
#[derive(Default)]
struct Gathered(Mutex<BTreeMap<(i32, i64), String>>);

impl ClientContext for Gathered {}

impl ConsumerContext for Gathered {
    /// Forgets what was gathered, since whoever gets the partitions reads it again.
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, _: &Rebalance) {
        self.0.lock().clear();
    }
}

pub(crate) fn run(servers: &str, id: &str) -> anyhow::Result<Infallible> {
    let doing = watchdog(id);
    let mut config = client_config(servers);
    config.set("transactional.id", id).set("transaction.timeout.ms", TIMEOUT.as_millis().to_string());
    let producer: ThreadedProducer<DefaultProducerContext> = config.create()?;
    producer.init_transactions(TIMEOUT)?;
    let mut config = client_config(servers);
    config.set("group.id", GROUP).set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
    config
        .set("isolation.level", "read_committed")
        .set("heartbeat.interval.ms", "200")
        .set("session.timeout.ms", "6000");
    // A worker that hangs in a call still sends heartbeats, and would hold up a rebalance for five minutes.
    config.set("max.poll.interval.ms", "15000");
    let consumer: BaseConsumer<_> = config.create_with_context(Gathered::default())?;
    consumer.subscribe(&[INPUT])?;
    // Dropping the clients would wait for a cluster that may be down.
    let (producer, consumer) = (ManuallyDrop::new(producer), ManuallyDrop::new(consumer));
    let send =
        |value: &str| producer.send(BaseRecord::to(OUTPUT).key(value).payload(value)).map_err(|(error, _)| error);
    // The first abort comes before any fault, so every run has an aborted record to hide.
    let mut aborts_one = true;
    loop {
        doing("reading");
        let started = Instant::now();
        while started.elapsed() < GATHER_TIME {
            if let Some(Ok(record)) = consumer.poll(GATHER_TIME) {
                let value = String::from_utf8_lossy(record.payload().unwrap_or_default()).into_owned();
                consumer.context().0.lock().insert((record.partition(), record.offset()), value);
            }
        }
        let gathered = std::mem::take(&mut *consumer.context().0.lock());
        // A member that has lost its partitions may also have forgotten who it was, and then could not be fenced.
        let member = consumer.group_metadata().context("it has no group")?;
        if gathered.is_empty() || consumer.assignment_lost() {
            continue;
        }
        if std::mem::replace(&mut aborts_one, fastrand::u8(..5) == 0) {
            doing("aborting");
            producer.begin_transaction()?;
            send(DOOMED)?;
            producer.flush(TIMEOUT)?;
            producer.abort_transaction(TIMEOUT)?;
        }
        producer.begin_transaction()?;
        gathered.iter().try_for_each(|(place, value)| send(&transform(*place, value)))?;
        let mut offsets = TopicPartitionList::new();
        for (partition, last) in BTreeMap::from_iter(gathered.into_keys()) {
            offsets.add_partition_offset(INPUT, partition, Offset::Offset(last + 1))?;
        }
        doing("sending offsets");
        producer.send_offsets_to_transaction(&offsets, &member, TIMEOUT)?;
        doing("committing");
        producer.commit_transaction(TIMEOUT)?;
    }
}

/// Ends the process if librdkafka overstays its timeouts. The result is to be told of each step.
fn watchdog(id: &str) -> impl Fn(&'static str) {
    let (id, (steps, taken)) = (id.to_owned(), mpsc::channel());
    thread::spawn(move || {
        let mut last = "starting";
        loop {
            match taken.recv_timeout(TIMEOUT * 5 / 2) {
                Ok(step) => last = step,
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
        eprintln!("{id} hangs while {last}");
        process::exit(1)
    });
    move |step| steps.send(step).unwrap()
}
