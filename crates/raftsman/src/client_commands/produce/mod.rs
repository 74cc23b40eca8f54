//! `raftsman produce`: writes the records of standard input, or numbered ones at a steady rate.

mod decoding;
mod deliveries;
mod errors;
mod failures;
mod record;
mod source;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use clap::value_parser;
use raftsman_ids::{Timestamp, TopicName};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};

use self::deliveries::{Deliveries, Sent};
pub(crate) use self::errors::{ProducerErrors, explain};
use self::record::Record;
use crate::client_commands::interrupt::Interrupt;
use crate::client_commands::kafka_client::{Brokers, CLUSTER_DEFAULT, MissingTopic, TopicAdmin, Warnings};
use crate::client_commands::{kafka_client, rate};
use crate::output::{self, Output};

pub(crate) const DEFAULTS: [(&str, &str); 4] = [
    kafka_client::NO_AUTO_CREATION,
    ("acks", "all"),
    // Thirty seconds are ample for a failover. librdkafka's own five minutes look like a hang.
    ("delivery.timeout.ms", "30000"),
    // This partitioner sends a key to the partition that Java's producer would.
    ("partitioner", "murmur2_random"),
];

/// The topic's own limit decides which records are too large, so that whatever one topic held can be written to its like.
const NO_SIZE_LIMIT: (&str, &str) = ("message.max.bytes", "104857600");

/// The warm-up in [`connect`] takes no longer than the wait that it saves.
const WARM_UP_TIMEOUT: Duration = Duration::from_millis(500);
/// How long records that are on their way get after Ctrl-C.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause between looks at librdkafka's queue, when it is full or draining.
pub(crate) const QUEUE_PAUSE: Duration = Duration::from_millis(5);

type Producer = ThreadedProducer<Deliveries>;

#[derive(clap::Args)]
pub(crate) struct Args {
    topic: TopicName,
    /// Create the topic, with the cluster's defaults, if it does not exist
    #[arg(long)]
    create: bool,
    #[command(flatten)]
    records: record::Args,
    /// Write every record to this partition
    #[arg(short, long, value_name = "P", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Write to each partition in turn, whatever the key
    #[arg(long, conflicts_with = "partition")]
    round_robin: bool,
    /// Place the records of --input json by their keys, whatever partitions they name
    #[arg(long, conflicts_with_all = ["partition", "round_robin"])]
    repartition: bool,
    /// Write the numbers 1 to N in place of standard input, and print each acknowledgement
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// Write R numbered records a second [default: as fast as the cluster takes them]
    #[arg(long, value_name = "R", requires = "count", value_parser = rate)]
    rate: Option<f64>,
    #[command(flatten)]
    kafka: kafka_client::Args,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    args.records.check()?;
    let brokers = args.kafka.open()?;
    let interrupt = Interrupt::on_signal()?;
    let receipts = args.count.map(|_| args.output);
    let config = brokers.config(&[&DEFAULTS[..], &[NO_SIZE_LIMIT]].concat());
    let producer = create(&config, |errors| Deliveries::new(receipts, interrupt.clone(), errors))?;
    if args.create {
        create_if_missing(&brokers, &producer, &args.topic, &interrupt)?;
    }
    let with_advice = |error: anyhow::Error| match error.is::<MissingTopic>() {
        true => anyhow!("{error} Or add --create, for one with the cluster's defaults."),
        false => error,
    };
    let partitions =
        connect(&brokers, producer.client(), &args.topic, args.partition, &interrupt).map_err(with_advice)?;

    let start = Instant::now();
    let sending = send_all(&producer, &args, partitions, &interrupt);
    drain(&producer, &interrupt, || producer.context().any_outstanding());

    let summary = producer.context().summary(start.elapsed());
    if args.count.is_some() || args.output.is_json() {
        output::print(&deliveries::line(args.output, &summary)?)?;
    } else {
        output::note(&summary);
    }
    if let (Err(_), Err(failures)) = (&sending, summary.check()) {
        output::warn(failures);
    }
    sending?;
    producer.context().printing()?;
    summary.check()
}

/// Makes an idempotent producer, unless an option such as `acks=1` rules that out.
pub(crate) fn create<C: ProducerContext>(
    given: &ClientConfig,
    context: impl Fn(ProducerErrors) -> C,
) -> anyhow::Result<ThreadedProducer<C>> {
    let (config, deliveries) = (ProducerErrors::with_broker_log(given), || context(ProducerErrors::of(given)));
    if config.get("enable.idempotence").is_none()
        && let Ok(producer) = config.clone().set("enable.idempotence", "true").create_with_context(deliveries())
    {
        return Ok(producer);
    }
    config.create_with_context(deliveries()).map_err(kafka_client::bad_option)
}

/// Readies the producer for its first record, and returns the topic's [`Brokers::partition_count`].
pub(crate) fn connect(
    brokers: &Brokers,
    producer: &Client<impl ClientContext>,
    topic: &str,
    wanted: Option<i32>,
    interrupt: &Interrupt,
) -> anyhow::Result<i32> {
    let partitions = brokers.partition_count(producer, topic, wanted, interrupt)?;
    // The first answer came from a bootstrap address. One from a broker proper makes librdkafka ask for its producer
    // id now, and not half a second into the first record's wait.
    let _ = producer.fetch_metadata(Some(topic), WARM_UP_TIMEOUT);
    Ok(partitions)
}

/// Creates the topic with the cluster's defaults, unless it exists. That takes no right to create it if it does.
fn create_if_missing(brokers: &Brokers, producer: &Producer, topic: &str, interrupt: &Interrupt) -> anyhow::Result<()> {
    let metadata = brokers.metadata(producer.client(), Some(topic), interrupt)?;
    if metadata.topics().iter().any(|found| !found.partitions().is_empty()) {
        return Ok(());
    }
    match TopicAdmin::connect(brokers, interrupt)?.create(topic, CLUSTER_DEFAULT, CLUSTER_DEFAULT, &[])? {
        Ok(()) => output::note(format_args!("Created topic {topic}.")),
        Err(RDKafkaErrorCode::TopicAlreadyExists) => {}
        Err(cause) => bail!("cannot create topic {topic}: {cause}\n`raftsman topic create {topic}` says more."),
    }
    Ok(())
}

fn send_all(producer: &Producer, args: &Args, partitions: i32, interrupt: &Interrupt) -> anyhow::Result<()> {
    let lines = match args.count {
        Some(count) => source::numbered(count, args.rate, interrupt),
        None => source::standard_input(args.records.input, interrupt),
    };
    let (mut turns, warnings) = ((0..partitions).cycle(), Warnings::default());
    for (number, line) in (1..).zip(lines) {
        let line = line.context("the rest of the input was not written")?;
        if args.records.skips(&line) {
            continue;
        }
        let sent = producer.context().begin(number);
        let mut record = match args.records.record(line) {
            Ok(record) => record,
            Err(cause) => {
                producer.context().failed(&sent, cause);
                continue;
            }
        };
        record.partition = match record.partition {
            _ if args.round_robin => turns.next(),
            _ if args.repartition || args.partition.is_some() => args.partition,
            Some(missing) if missing >= partitions => {
                warnings.once("the topic lacks some of the records' partitions, so those records go to others");
                // Records with no key stay in order by staying together.
                record.key.is_none().then_some(missing % partitions)
            }
            own => own,
        };
        record.timestamp = record.timestamp.map(|time| checked_time(time, &warnings));
        send(producer, outgoing(&args.topic, &record, sent), interrupt)?;
    }
    Ok(())
}

fn checked_time(time: Timestamp, warnings: &Warnings) -> Timestamp {
    match time.0 {
        0 => warnings.once("a timestamp of 0 is written as 1, since librdkafka takes 0 to mean now"),
        1_000_000_000..10_000_000_000 => {
            warnings.once("timestamps count milliseconds, so ten digits are a time in 1970")
        }
        _ => {}
    }
    time.max(Timestamp(1))
}

fn outgoing<'a>(topic: &'a str, record: &'a Record, sent: Box<Sent>) -> BaseRecord<'a, [u8], [u8], Box<Sent>> {
    let headers = record.headers.iter().map(|(key, value)| Header { key, value: value.as_deref() });
    BaseRecord {
        topic,
        partition: record.partition,
        payload: record.value.as_deref(),
        key: record.key.as_deref(),
        timestamp: record.timestamp.map(|time| time.0),
        headers: (!record.headers.is_empty()).then(|| headers.fold(OwnedHeaders::new(), OwnedHeaders::insert)),
        delivery_opaque: sent,
    }
}

/// Queues a record, waiting for room. Fails only if no later record could succeed either.
fn send(
    producer: &Producer,
    mut record: BaseRecord<'_, [u8], [u8], Box<Sent>>,
    interrupt: &Interrupt,
) -> anyhow::Result<()> {
    while let Err((error, unsent)) = producer.send(record) {
        if error == KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
            if interrupt.is_raised() {
                producer.context().withdraw_last();
                break;
            }
            thread::sleep(QUEUE_PAUSE);
            record = unsent;
            continue;
        }
        producer.context().failed(&unsent.delivery_opaque, explain(&error));
        if let Some((_, reason)) = producer.client().fatal_error() {
            bail!("the producer cannot go on: {reason}");
        }
        break;
    }
    Ok(())
}

/// Returns once every record has been acknowledged or has failed.
pub(crate) fn drain(
    producer: &ThreadedProducer<impl ProducerContext>,
    interrupt: &Interrupt,
    any_outstanding: impl Fn() -> bool,
) {
    let mut interrupted_at = None;
    while any_outstanding() {
        if interrupt.is_raised() && interrupted_at.get_or_insert_with(Instant::now).elapsed() > DRAIN_TIMEOUT {
            producer.purge(PurgeConfig::default().queue().inflight());
        }
        thread::sleep(QUEUE_PAUSE);
    }
}
