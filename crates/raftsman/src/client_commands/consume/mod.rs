//! `raftsman consume`: prints a topic's records. Unless it is given a group, it needs no group coordinator.

mod epochs;
mod extent;
mod format;
mod headers;
mod offset_lookup;
mod refetch;
mod search;
mod selection;
mod sink;

use std::io::{self, IsTerminal};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::value_parser;
use raftsman_ids::{Timestamp, TopicName};
use raftsman_records::Matcher;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use self::epochs::Epochs;
use self::extent::Extent;
use self::format::{Field, Record};
use self::headers::{Names, RecordHeader, WholeNames};
use self::offset_lookup::OffsetLookup;
use self::refetch::Refetcher;
use self::selection::Selection;
use self::sink::Sink;
use crate::arguments;
use crate::client_commands::interrupt::{CHECK_INTERVAL, Interrupt};
use crate::client_commands::kafka_client::{self, Brokers, Warnings};
use crate::client_security::NO_RIGHT_HINT;
use crate::output::{self, Output, commas, counted};

/// librdkafka's own pause of a second, each time its queue fills, would set the pace of a long read.
const SHORT_BACKOFF: (&str, &str) = ("fetch.queue.backoff.ms", "10");

/// librdkafka would wait a minute for a broker that has frozen.
const SHORT_TIMEOUT: (&str, &str) = ("socket.timeout.ms", "10000");

pub(crate) const WITHOUT_GROUP: [(&str, &str); 4] = [
    // librdkafka assigns nothing without a group id. The group is never joined, and nothing is committed to it.
    ("group.id", "raftsman-consume"),
    ("enable.auto.commit", "false"),
    // A reader that retention overtakes goes on from the oldest record, not the newest.
    ("auto.offset.reset", "earliest"),
    SHORT_BACKOFF,
];

const ISOLATION: &str = "isolation.level";
const READ_UNCOMMITTED: &str = "read_uncommitted";

/// How many polls it takes to hear of every broker that could not be reached.
const BACKLOG_POLLS: usize = 100;

type Consumer = BaseConsumer<Warnings>;

#[derive(clap::Args)]
pub(crate) struct Args {
    topic: TopicName,
    /// Share the partitions with this group's members, go on from its offsets, and commit what is read
    #[arg(short, long, value_name = "G", conflicts_with = "partition", value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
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
    /// Admin addresses of one or more nodes, through which the brokers apply the filters themselves
    #[arg(long, env = "RAFTSMAN_ADMIN", value_name = "HOST:PORT,...", value_delimiter = ',')]
    #[arg(value_parser = arguments::address)]
    admin: Vec<String>,
    #[command(flatten)]
    kafka: kafka_client::Args,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    selection: Selection,
}

impl Args {
    fn prints_epochs(&self) -> bool {
        self.print.contains(&Field::Epoch)
    }

    fn prints_headers(&self) -> bool {
        self.output.is_json() || self.print.contains(&Field::Headers)
    }
}

/// One run of the command.
struct Reader<'a> {
    args: &'a Args,
    consumer: &'a Consumer,
    interrupt: &'a Interrupt,
    matcher: Matcher,
    extent: Extent,
    sink: Sink<'a>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let matcher = args.selection.criteria().compile()?;
    headers::explain_unreadable_names();
    let brokers = args.kafka.open()?;
    let interrupt = &Interrupt::on_signal()?;
    let config = configure(&brokers, &args);
    let consumer = &kafka_client::consumer(&config)?;
    let count = brokers.partition_count(consumer.client(), &args.topic, args.partition, interrupt);
    // librdkafka tells why it could not connect only when polled, and goes on telling for as long as it is.
    let count = count.inspect_err(|_| (0..BACKLOG_POLLS).for_each(|_| drop(consumer.poll(Duration::ZERO))))?;

    let partitions = args.partition.map_or(0..count, |only| only..only + 1);
    let lookup = OffsetLookup { consumer, topic: &args.topic, partitions, interrupt };
    let extent = Extent::find(&args.selection, &lookup)?;
    if args.selection.stops_at_end() && reads_committed(&config) {
        warn_of_open_transactions(&config, &lookup)?;
    }
    let mut reader = Reader { args: &args, consumer, interrupt, matcher, extent, sink: Sink::new(consumer, &args) };
    let has_backlog = reader.extent.backlog().next().is_some();
    if args.group.is_none() && has_backlog && args.selection.is_search() && reader.wants_more() {
        reader.search(&brokers, &config)?;
    } else if args.group.is_none() && !has_backlog && reader.wants_more() && io::stderr().is_terminal() {
        output::note("Waiting for new records. --from-beginning reads the earlier ones too, and Ctrl-C stops.");
    }
    if reader.wants_more() {
        reader.consume(&brokers, &lookup)?;
    }
    output::note(format_args!("Read {}.", counted(reader.sink.close()?, "record")));
    let is_cut_short = interrupt.is_raised() && reader.extent.has_end() && !reader.extent.is_empty();
    ensure!(!is_cut_short, "interrupted before the end, so there may be more");
    Ok(())
}

fn configure(brokers: &Brokers, args: &Args) -> ClientConfig {
    let mut config = match &args.group {
        None => brokers.config(&[&WITHOUT_GROUP[..], &[SHORT_TIMEOUT]].concat()),
        Some(group) => brokers.config(&[
            ("group.id", group),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", if args.selection.defaults_to_oldest() { "earliest" } else { "latest" }),
            SHORT_BACKOFF,
            SHORT_TIMEOUT,
        ]),
    };
    // A partition's last offsets may hold no record to print, so only librdkafka can tell that they have been reached.
    config.set("enable.partition.eof", "true");
    config
}

fn reads_committed(config: &ClientConfig) -> bool {
    !config.get(ISOLATION).is_some_and(|level| level.eq_ignore_ascii_case(READ_UNCOMMITTED))
}

/// Says so if the end at which the command will stop is not that of the log.
fn warn_of_open_transactions(config: &ClientConfig, lookup: &OffsetLookup<'_>) -> anyhow::Result<()> {
    let consumer = &kafka_client::consumer(config.clone().remove("group.id").set(ISOLATION, READ_UNCOMMITTED))?;
    let ends = OffsetLookup { consumer, partitions: lookup.partitions.clone(), ..*lookup }.offsets(Offset::End)?;
    let stable_ends = lookup.offsets(Offset::End)?;
    let held = Vec::from_iter(ends.keys().filter(|partition| stable_ends[partition] < ends[partition]));
    if !held.is_empty() {
        output::warn(format_args!(
            "an open transaction hides the newest records of {} ({}); -X {ISOLATION}={READ_UNCOMMITTED} reads them too",
            counted(held.len(), "partition"),
            commas(held.iter().take(10)),
        ));
    }
    Ok(())
}

impl Reader<'_> {
    fn wants_more(&self) -> bool {
        !self.extent.is_empty() && self.args.max_messages != Some(self.sink.printed) && !self.interrupt.is_raised()
    }

    /// Reads the rest of the extent through Kafka's protocol.
    fn consume(&mut self, brokers: &Brokers, lookup: &OffsetLookup<'_>) -> anyhow::Result<()> {
        let Args { topic, group, selection, .. } = self.args;
        match group {
            Some(_) => self.consumer.subscribe(&[topic])?,
            None => self.consumer.assign(&self.extent.assignment(topic)?)?,
        }
        let refetcher = || Refetcher::new(brokers, self.consumer, topic, self.interrupt);
        let mut names = WholeNames::new(refetcher());
        let epochs = self.args.prints_epochs().then(|| refetcher().map(Epochs::new));
        let mut epochs = epochs.transpose().context("--print epoch makes connections of its own")?;
        let (mut last_record, mut deadline) = (Instant::now(), selection.until.filter(|_| !selection.to_end));
        while self.wants_more() {
            if deadline.take_if(|until| *until <= Timestamp::now()).is_some() {
                self.extent.stop_at(&lookup.offsets(Offset::End)?);
                // A new assignment makes librdkafka forget the ends that it had reached before.
                self.consumer.assign(&self.extent.assignment(topic)?)?;
            }
            let mut polled = self.consumer.poll(Duration::ZERO);
            if polled.is_none() {
                self.sink.flush()?;
                polled = self.consumer.poll(CHECK_INTERVAL);
            }
            let is_idle = |limit| last_record.elapsed() >= Duration::from_millis(limit);
            match polled {
                Some(Ok(message)) => {
                    self.take(&message, &mut names, epochs.as_mut())?;
                    last_record = Instant::now();
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => self.reach_end(partition)?,
                Some(Err(error)) => fail_if_fatal(error, topic, group.as_deref())?,
                None if self.args.timeout_ms.is_some_and(is_idle) || self.has_read_its_share()? => break,
                None => {}
            }
        }
        Ok(())
    }

    fn take(
        &mut self,
        message: &BorrowedMessage<'_>,
        names: &mut WholeNames<'_>,
        epochs: Option<&mut Epochs<'_>>,
    ) -> anyhow::Result<()> {
        let mut record = Record::bare(message);
        let Record { partition, offset, key, value, .. } = record;
        if self.extent.holds(partition, offset) {
            let filters_headers = !self.matcher.criteria().headers.is_empty();
            let mut unread = Some(names);
            if let Some(names) = unread.take_if(|_| filters_headers) {
                record.headers = self.headers(message, names)?;
            }
            let timestamp = Timestamp(record.timestamp.to_millis().unwrap_or(-1));
            if self.matcher.matches(timestamp, key, value, record.headers.iter().copied()) {
                if let Some(names) = unread.filter(|_| self.args.prints_headers()) {
                    record.headers = self.headers(message, names)?;
                }
                record.epoch =
                    epochs.and_then(|epochs| self.or_warn(epochs.of(partition, offset), "an epoch", partition));
                self.sink.write(&record)?;
            } else {
                self.sink.pass(&record)?;
            }
        }
        if self.extent.advance(partition, offset + 1) { self.pause(partition) } else { Ok(()) }
    }

    fn headers<'m>(
        &self,
        message: &'m BorrowedMessage<'_>,
        whole: &'m mut WholeNames<'_>,
    ) -> anyhow::Result<Vec<RecordHeader<'m>>> {
        let (partition, offset) = (message.partition(), message.offset());
        let (mut headers, names) = headers::of(message);
        match names {
            Names::Whole => {}
            // This is nearly always an ordinary name with no value, which must not end the command in an outage.
            Names::Unknown => {
                self.or_warn(whole.mend(partition, offset, &mut headers), "whether a name holds a NUL", partition);
            }
            Names::Cut => whole.mend(partition, offset, &mut headers).with_context(|| {
                format!("cannot read a header's name that holds a NUL, at offset {offset} of partition {partition}")
            })?,
        }
        Ok(headers)
    }

    fn or_warn<T>(&self, learned: anyhow::Result<T>, what: &str, partition: i32) -> Option<T> {
        let warn =
            |error| self.consumer.context().once(&format!("cannot learn {what} in partition {partition}: {error}"));
        learned.map_err(warn).ok()
    }

    fn reach_end(&mut self, partition: i32) -> anyhow::Result<()> {
        if self.extent.reach_end(partition) { self.pause(partition) } else { Ok(()) }
    }

    fn pause(&self, partition: i32) -> anyhow::Result<()> {
        let mut finished = TopicPartitionList::new();
        finished.add_partition(&self.args.topic, partition);
        Ok(self.consumer.pause(&finished)?)
    }

    /// Whether a member of a group that is to stop has finished all the partitions that it was given.
    fn has_read_its_share(&self) -> anyhow::Result<bool> {
        let is_assigned = self.consumer.context().is_assigned.load(Ordering::Relaxed);
        Ok(is_assigned
            && self.extent.has_end()
            && self.consumer.assignment()?.elements().iter().all(|one| self.extent.is_finished(one.partition())))
    }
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
