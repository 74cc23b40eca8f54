//! `raftsman produce`: writes lines of standard input, or numbered records at a steady rate.

mod deliveries;
mod errors;
mod source;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::value_parser;
use raftsman_ids::TopicName;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};

use self::deliveries::{Deliveries, Sent};
pub(crate) use self::errors::{ProducerErrors, explain};
use crate::client_commands::interrupt::Interrupt;
use crate::client_commands::kafka_client::Brokers;
use crate::client_commands::{kafka_client, rate};
use crate::output::{self, Output, counted};

pub(crate) const DEFAULTS: [(&str, &str); 3] = [
    ("acks", "all"),
    // Thirty seconds are ample for a failover. librdkafka's own five minutes look like a hang.
    ("delivery.timeout.ms", "30000"),
    // This partitioner sends a key to the partition that Java's producer would.
    ("partitioner", "murmur2_random"),
];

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
    /// Split each line at the first S, into a key and a value
    #[arg(short, long, value_name = "S", value_parser = NonEmptyStringValueParser::new(), conflicts_with = "count")]
    key_separator: Option<String>,
    /// Write every record to this partition
    #[arg(short, long, value_name = "P", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Write to each partition in turn, whatever the key
    #[arg(long, conflicts_with = "partition")]
    round_robin: bool,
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
    let brokers = args.kafka.open()?;
    let interrupt = Interrupt::on_signal()?;
    let receipts = args.count.map(|_| args.output);
    let producer = create(&brokers.config(&DEFAULTS), |errors| Deliveries::new(receipts, interrupt.clone(), errors))?;
    let partitions = connect(&brokers, producer.client(), &args.topic, args.partition, &interrupt)?;

    let start = Instant::now();
    let sending = send_all(&producer, &args, partitions, &interrupt);
    drain(&producer, &interrupt, || producer.context().any_outstanding());

    let summary = producer.context().summary(start.elapsed());
    if args.count.is_some() || args.output.is_json() {
        output::print(&deliveries::line(args.output, &summary)?)?;
    } else {
        output::note(&summary);
    }
    sending?;
    producer.context().printing()?;
    ensure!(summary.failed == 0, "{} failed\n{}", counted(summary.failed, "record"), summary.causes());
    Ok(())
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

fn send_all(producer: &Producer, args: &Args, partitions: i32, interrupt: &Interrupt) -> anyhow::Result<()> {
    let lines = match args.count {
        Some(count) => source::numbered(count, args.rate, interrupt),
        None => source::standard_input(interrupt),
    };
    let mut turns = (0..partitions).cycle();
    for line in lines {
        let line = line?;
        let sent = producer.context().begin();
        let Some((key, value)) = source::split(&line, args.key_separator.as_deref()) else {
            producer.context().failed(&sent, "the line has no key separator".into());
            continue;
        };
        let mut record = BaseRecord::with_opaque_to(&args.topic, sent).payload(value);
        record.key = key;
        record.partition = if args.round_robin { turns.next() } else { args.partition };
        send(producer, record, interrupt)?;
    }
    Ok(())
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
