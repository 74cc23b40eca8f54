//! `raftsman consume`: prints a topic's records. It assigns itself the partitions, and needs no group coordinator.

mod epochs;
mod format;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::bail;
use clap::value_parser;
use raftsman_ids::TopicName;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset, TopicPartitionList};

use self::epochs::Epochs;
use self::format::{Field, Record, Style};
use crate::interrupt::{CHECK_INTERVAL, Interrupt};
use crate::kafka_client::{self, Warnings};
use crate::output::{self, Output, counted, write_error};

const DEFAULTS: [(&str, &str); 4] = [
    // librdkafka assigns nothing without a group id. The group is never joined, and nothing is committed to it.
    ("group.id", "raftsman-consume"),
    ("enable.auto.commit", "false"),
    // A reader that retention overtakes goes on from the oldest record, not the newest.
    ("auto.offset.reset", "earliest"),
    // librdkafka's own pause of a second, each time its queue fills, would set the pace of a long read.
    ("fetch.queue.backoff.ms", "10"),
];

/// Enough to hear of every broker that could not be reached.
const BACKLOG_POLLS: usize = 100;

type Consumer = BaseConsumer<Warnings>;

#[derive(clap::Args)]
pub(crate) struct Args {
    topic: TopicName,
    /// Start at the oldest record [default: only those written from now on]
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
    let interrupt = Interrupt::on_signal()?;
    let config = args.kafka.config(&DEFAULTS);
    let consumer: Consumer = config.create_with_context(Warnings::default()).map_err(kafka_client::bad_option)?;
    let count = kafka_client::partition_count(consumer.client(), &args.topic, args.partition, &interrupt);
    // librdkafka tells why it could not connect only when polled, and goes on telling for as long as it is.
    let count = count.inspect_err(|_| (0..BACKLOG_POLLS).for_each(|_| drop(consumer.poll(Duration::ZERO))))?;

    let start = if args.from_beginning { Offset::Beginning } else { Offset::End };
    let mut assignment = TopicPartitionList::new();
    for partition in args.partition.map_or(0..count, |only| only..only + 1) {
        assignment.add_partition_offset(&args.topic, partition, start)?;
    }
    consumer.assign(&assignment)?;
    if !args.from_beginning && io::stderr().is_terminal() {
        output::note("Waiting for new records. --from-beginning reads the earlier ones too, and Ctrl-C stops.");
    }

    let printed = print_records(&consumer, &args, &interrupt)?;
    output::note(format_args!("Read {}.", counted(printed, "record")));
    Ok(())
}

fn print_records(consumer: &Consumer, args: &Args, interrupt: &Interrupt) -> anyhow::Result<u64> {
    let style = match (args.output.is_json(), io::stdout().is_terminal()) {
        (true, _) => Style::Json,
        (false, true) => Style::Escaped,
        (false, false) => Style::Raw,
    };
    let mut epochs = args.print.contains(&Field::Epoch).then(|| Epochs::new(consumer, &args.topic)).transpose()?;
    let mut stdout = BufWriter::new(io::stdout().lock());
    let mut printed = 0;
    let mut last_record = Instant::now();
    while args.max_messages != Some(printed) && !interrupt.is_raised() {
        let mut polled = consumer.poll(Duration::ZERO);
        if polled.is_none() {
            stdout.flush().map_err(write_error)?;
            polled = consumer.poll(CHECK_INTERVAL);
        }
        match polled {
            Some(Ok(message)) => {
                let epoch = epochs.as_mut().map(|epochs| epochs.of(message.partition(), message.offset(), interrupt));
                let record = Record { message: &message, epoch: epoch.flatten() };
                record.write(&mut stdout, &args.print, style).map_err(write_error)?;
                printed += 1;
                last_record = Instant::now();
            }
            Some(Err(error)) => survive(error, &args.topic)?,
            None if args.timeout_ms.is_some_and(|limit| last_record.elapsed() >= Duration::from_millis(limit)) => break,
            None => {}
        }
    }
    stdout.flush().map_err(write_error)?;
    Ok(printed)
}

/// librdkafka recovers from most errors by itself, and `Warnings` has told of them.
fn survive(error: KafkaError, topic: &str) -> anyhow::Result<()> {
    use RDKafkaErrorCode::*;
    match error {
        KafkaError::MessageConsumption(UnknownTopicOrPartition | UnknownTopic | UnknownPartition) => {
            bail!("topic {topic} no longer exists")
        }
        KafkaError::MessageConsumptionFatal(cause)
        | KafkaError::MessageConsumption(
            cause @ (TopicAuthorizationFailed | AutoOffsetReset | BadMessage | BadCompression | NotImplemented),
        ) => bail!("cannot read on in topic {topic}: {cause}"),
        _ => Ok(()),
    }
}
