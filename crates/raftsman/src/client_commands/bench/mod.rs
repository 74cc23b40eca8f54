//! `raftsman bench`: measures any cluster that speaks the Kafka protocol, on a topic that it makes for the purpose.

mod payload;
mod reading;
mod report;
mod topic;
mod writing;

use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::value_parser;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use self::payload::STAMP_BYTES;
use self::reading::Reader;
use self::report::Report;
use self::topic::ScratchTopic;
use self::writing::Writer;
use crate::client_commands::interrupt::Interrupt;
use crate::client_commands::kafka_client::Brokers;
use crate::client_commands::{kafka_client, rate};
use crate::output::{self, Output, counted};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
/// The largest record fills half of the producer's queue.
const MAX_RECORD_BYTES: i64 = 16 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The size of each record's value
    #[arg(short = 's', long, value_name = "BYTES", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u32).range(STAMP_BYTES as i64..=MAX_RECORD_BYTES))]
    record_size: u32,
    /// Write R records a second [default: as fast as the cluster takes them]
    #[arg(long, value_name = "R", value_parser = rate)]
    rate: Option<f64>,
    /// Stop writing after this long [default: 10, unless --count is given]
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<Duration>,
    /// Stop writing after N records
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Write for this long first, and leave that out of the figures
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "0")]
    warm_up: Duration,
    /// How the producer compresses its batches [default: none]
    #[arg(short = 'z', long, value_name = "CODEC", value_parser = ["none", "gzip", "snappy", "lz4", "zstd"])]
    compression: Option<String>,
    /// Write to each partition in turn [default: to one at a time, which makes larger batches]
    #[arg(long)]
    round_robin: bool,
    /// When to read the records
    #[arg(long, value_name = "WHEN", default_value = "live")]
    consume: Consume,
    #[command(flatten)]
    kafka: kafka_client::Args,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    topic: topic::Args,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Consume {
    /// While they are written, which gives the latency from end to end
    Live,
    /// Once all are written, which gives the speed of a consumer that catches up
    After,
    /// Not at all
    Never,
}

/// What the producer and the consumer share.
struct Run<'a> {
    args: &'a Args,
    topic: &'a str,
    interrupt: &'a Interrupt,
    clock: Clock,
    progress: ProgressBar,
    /// How many records were acknowledged, once the producer has finished.
    written: OnceLock<u64>,
}

/// Tells the time since the producer began. Records carry such a time: that at which they were due.
#[derive(Clone, Copy)]
struct Clock {
    start: Instant,
    warm_up: Duration,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let brokers = args.kafka.open()?;
    let interrupt = Interrupt::on_signal()?;
    // The clients come first, so that a bad option is refused before there is a topic.
    let writer = Writer::new(&args, &brokers)?;
    let reader = (args.consume != Consume::Never).then(|| Reader::new(&brokers)).transpose()?;
    let topic = ScratchTopic::create(&args.topic, &brokers, &interrupt)?;
    let report = measure(&args, &brokers, topic.name(), writer, reader, &interrupt)?;

    args.output.result(&report, Report::text)?;
    let failed: u64 = report.failures.values().sum();
    ensure!(failed == 0, "{} failed", counted(failed, "record"));
    Ok(())
}

fn measure(
    args: &Args,
    brokers: &Brokers,
    topic: &str,
    writer: Writer,
    reader: Option<Reader>,
    interrupt: &Interrupt,
) -> anyhow::Result<Report> {
    let partitions = args.topic.partitions;
    writer.connect(brokers, topic, partitions, interrupt)?;
    reader.iter().try_for_each(|reader| reader.connect(brokers, topic, partitions, interrupt))?;
    let live = reader.as_ref().filter(|_| args.consume == Consume::Live);
    live.iter().try_for_each(|reader| reader.assign(topic, partitions))?;
    let style = ProgressStyle::with_template("{prefix}  {bar:30} {percent:>3}%  {wide_msg}")?;
    let progress = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
    let clock = Clock { start: Instant::now(), warm_up: args.warm_up };
    let run = Run { args, topic, interrupt, clock, progress, written: OnceLock::new() };

    let (written, read) = thread::scope(|scope| {
        let live = live.map(|reader| scope.spawn(|| reader.follow(&run).inspect_err(|_| interrupt.raise())));
        let written = writer.write(&run);
        run.written.get_or_init(|| written.as_ref().map_or(0, |written| written.acknowledged));
        (written, live.map(|thread| thread.join().expect("the consumer does not panic")))
    });
    let written = written?;
    let has_outcome = written.meter.records() > 0 || !written.failures.is_empty() || interrupt.is_raised();
    ensure!(has_outcome, "no record was reported as written: check --duration, and any -X on delivery reports");
    let read = read.or_else(|| reader.filter(|_| !interrupt.is_raised()).map(|reader| reader.catch_up(&run)));
    let read = read.transpose()?;

    run.progress.finish_and_clear();
    if interrupt.is_raised() {
        output::note("Interrupted: the figures are of the run so far.");
    }
    Ok(Report::new(&run, written, read))
}

impl Args {
    fn duration(&self) -> Option<Duration> {
        self.duration.or(self.count.is_none().then_some(DEFAULT_DURATION))
    }
}

impl Clock {
    fn now(self) -> Duration {
        self.start.elapsed()
    }
}

fn seconds(text: &str) -> Result<Duration, String> {
    let parsed = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    parsed.ok_or_else(|| "expected seconds, such as 10 or 0.5".into())
}
