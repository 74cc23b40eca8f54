//! `raftsman consume`: prints a topic's records. Unless it is given a group, it needs no group coordinator.

mod epochs;
mod format;
mod sink;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::bail;
use clap::builder::NonEmptyStringValueParser;
use clap::value_parser;
use raftsman_ids::TopicName;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset, TopicPartitionList};

use self::epochs::Epochs;
use self::format::{Field, Style};
use self::sink::Sink;
use crate::client_commands::interrupt::{CHECK_INTERVAL, Interrupt};
use crate::client_commands::kafka_client::{self, Brokers, Warnings};
use crate::client_security::NO_RIGHT_HINT;
use crate::output::{self, Output, counted};

/// librdkafka's own pause of a second, each time its queue fills, would set the pace of a long read.
const SHORT_BACKOFF: (&str, &str) = ("fetch.queue.backoff.ms", "10");

pub(crate) const WITHOUT_GROUP: [(&str, &str); 4] = [
    // librdkafka assigns nothing without a group id. The group is never joined, and nothing is committed to it.
    ("group.id", "raftsman-consume"),
    ("enable.auto.commit", "false"),
    // A reader that retention overtakes goes on from the oldest record, not the newest.
    ("auto.offset.reset", "earliest"),
    SHORT_BACKOFF,
];

/// How many polls it takes to hear of every broker that could not be reached.
const BACKLOG_POLLS: usize = 100;

type Consumer = BaseConsumer<Warnings>;

#[derive(clap::Args)]
pub(crate) struct Args {
    topic: TopicName,
    /// Share the partitions with this group's members, go on from its offsets, and commit what is printed
    #[arg(short, long, value_name = "G", conflicts_with = "partition", value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Start at the oldest record, where the group has no offset [default: only those written from now on]
    #[arg(long)]
    from_beginning: bool,
    /// Read only this partition
    #[arg(short, long, value_name = "P", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Stop after N records
    #[arg(short = 'n', long, value_name = "N")]
    max_messages: Option<u64>,
    /// Stop once no record has come for this long
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u64>,
    /// Print these before each value, with tabs between
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',')]
    print: Vec<Field>,
    #[command(flatten)]
    kafka: kafka_client::Args,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let brokers = args.kafka.open()?;
    let interrupt = Interrupt::on_signal()?;
    let config = match &args.group {
        None => brokers.config(&WITHOUT_GROUP),
        Some(group) => brokers.config(&[
            ("group.id", group),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", if args.from_beginning { "earliest" } else { "latest" }),
            SHORT_BACKOFF,
        ]),
    };
    let consumer = kafka_client::consumer(&config)?;
    let count = brokers.partition_count(consumer.client(), &args.topic, args.partition, &interrupt);
    // librdkafka tells why it could not connect only when polled, and goes on telling for as long as it is.
    let count = count.inspect_err(|_| (0..BACKLOG_POLLS).for_each(|_| drop(consumer.poll(Duration::ZERO))))?;

    if args.group.is_some() {
        consumer.subscribe(&[&args.topic])?;
    } else {
        assign(&consumer, &args, count)?;
    }

    let printed = print_records(&brokers, &consumer, &args, &interrupt)?;
    output::note(format_args!("Read {}.", counted(printed, "record")));
    Ok(())
}

fn assign(consumer: &Consumer, args: &Args, partition_count: i32) -> anyhow::Result<()> {
    let start = if args.from_beginning { Offset::Beginning } else { Offset::End };
    let mut assignment = TopicPartitionList::new();
    for partition in args.partition.map_or(0..partition_count, |only| only..only + 1) {
        assignment.add_partition_offset(&args.topic, partition, start)?;
    }
    if !args.from_beginning && io::stderr().is_terminal() {
        output::note("Waiting for new records. --from-beginning reads the earlier ones too, and Ctrl-C stops.");
    }
    Ok(consumer.assign(&assignment)?)
}

fn print_records(brokers: &Brokers, consumer: &Consumer, args: &Args, interrupt: &Interrupt) -> anyhow::Result<u64> {
    let style = match (args.output.is_json(), io::stdout().is_terminal()) {
        (true, _) => Style::Json,
        (false, true) => Style::Escaped,
        (false, false) => Style::Raw,
    };
    let mut epochs =
        args.print.contains(&Field::Epoch).then(|| Epochs::new(brokers, consumer, &args.topic)).transpose()?;
    let mut sink = Sink::new(consumer, args, style);
    let mut printed = 0;
    let mut last_record = Instant::now();
    while args.max_messages != Some(printed) && !interrupt.is_raised() {
        let mut polled = consumer.poll(Duration::ZERO);
        if polled.is_none() {
            sink.flush()?;
            polled = consumer.poll(CHECK_INTERVAL);
        }
        match polled {
            Some(Ok(message)) => {
                let epoch = epochs.as_mut().map(|epochs| epochs.of(message.partition(), message.offset(), interrupt));
                sink.write(&message, epoch.flatten())?;
                printed += 1;
                last_record = Instant::now();
            }
            Some(Err(error)) => fail_if_fatal(error, &args.topic, args.group.as_deref())?,
            None if args.timeout_ms.is_some_and(|limit| last_record.elapsed() >= Duration::from_millis(limit)) => break,
            None => {}
        }
    }
    sink.close()?;
    Ok(printed)
}

/// Fails on an error that ends a consumer. librdkafka recovers from the others, and `Warnings` has printed them.
pub(crate) fn fail_if_fatal(error: KafkaError, topic: &str, group: Option<&str>) -> anyhow::Result<()> {
    use RDKafkaErrorCode::*;
    match error {
        KafkaError::MessageConsumption(UnknownTopicOrPartition | UnknownTopic | UnknownPartition) => {
            bail!("topic {topic} no longer exists")
        }
        KafkaError::MessageConsumption(TopicAuthorizationFailed) => {
            bail!("no ACL allows reading topic {topic}\n{NO_RIGHT_HINT}")
        }
        // librdkafka also looks for the coordinator of a group that it will never join.
        KafkaError::MessageConsumption(GroupAuthorizationFailed) => {
            group.map_or(Ok(()), |group| bail!("no ACL allows joining group {group}\n{NO_RIGHT_HINT}"))
        }
        KafkaError::MessageConsumptionFatal(cause)
        | KafkaError::MessageConsumption(cause @ (AutoOffsetReset | BadMessage | BadCompression | NotImplemented)) => {
            bail!("cannot read on in topic {topic}: {cause}")
        }
        KafkaError::MessageConsumption(
            cause @ (InvalidGroupId | InconsistentGroupProtocol | InvalidSessionTimeout | GroupMaxSizeReached),
        ) => bail!("cannot join the group: {cause}"),
        _ => Ok(()),
    }
}
