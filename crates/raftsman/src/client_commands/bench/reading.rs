//! The benchmark's consumer. It joins no group and commits nothing.

use std::time::{Duration, Instant};

use anyhow::ensure;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::report::Meter;
use super::{Clock, Run, payload};
use crate::client_commands::consume;
use crate::client_commands::interrupt::{CHECK_INTERVAL, Interrupt};
use crate::client_commands::kafka_client::{self, Brokers, Warnings};
use crate::output::counted;

/// How long the consumer goes without a record, when some are acknowledged and unread, before it gives them up.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How many records are read between updates of the progress bar.
const PROGRESS_RECORDS: u64 = 1000;

pub(super) struct Reader(BaseConsumer<Warnings>);

impl Reader {
    pub(super) fn new(brokers: &Brokers) -> anyhow::Result<Self> {
        kafka_client::consumer(&brokers.config(&consume::WITHOUT_GROUP)).map(Self)
    }

    /// Finds the leaders now, and not in the time that is measured.
    pub(super) fn connect(
        &self,
        brokers: &Brokers,
        topic: &str,
        partitions: i32,
        interrupt: &Interrupt,
    ) -> anyhow::Result<()> {
        brokers.partition_count(self.0.client(), topic, Some(partitions - 1), interrupt).map(drop)
    }

    /// Assigns every partition, which librdkafka begins to fetch at once.
    pub(super) fn assign(&self, topic: &str, partitions: i32) -> anyhow::Result<()> {
        let mut assignment = TopicPartitionList::new();
        // The topic is new, so there is no need to ask where it starts.
        (0..partitions).try_for_each(|index| assignment.add_partition_offset(topic, index, Offset::Offset(0)))?;
        Ok(self.0.assign(&assignment)?)
    }

    /// Reads while the producer writes.
    pub(super) fn follow(&self, run: &Run) -> anyhow::Result<Meter> {
        let mut meter = Meter::default();
        self.read_all(run, |due| meter.arrived(run.clock, due))?;
        Ok(meter)
    }

    /// Reads all that the producer has written, the warm-up too.
    pub(super) fn catch_up(&self, run: &Run) -> anyhow::Result<Meter> {
        let (mut meter, clock) = (Meter::default(), Clock { start: Instant::now(), warm_up: Duration::ZERO });
        run.progress.set_prefix("Reading");
        run.progress.set_length(run.written.get().copied().unwrap_or_default());
        self.assign(run.topic, run.args.topic.partitions)?;
        self.read_all(run, |_| {
            meter.arrived(clock, None);
            if meter.records() % PROGRESS_RECORDS == 1 {
                run.progress.set_position(meter.records());
                run.progress.set_message(meter.summary(run.args.record_size));
            }
        })?;
        Ok(meter)
    }

    /// Tells `arrived` when each record was due, until there have been as many as were acknowledged.
    fn read_all(&self, run: &Run, mut arrived: impl FnMut(Option<Duration>)) -> anyhow::Result<()> {
        let (mut read, mut stalled_since) = (0, None);
        while run.written.get().is_none_or(|written| read < *written) && !run.interrupt.is_raised() {
            match self.0.poll(CHECK_INTERVAL) {
                Some(Ok(record)) => {
                    arrived(payload::due(record.payload()));
                    (read, stalled_since) = (read + 1, None);
                    continue;
                }
                Some(Err(error)) => consume::fail_if_fatal(error, run.topic, None)?,
                None => {}
            }
            if let Some(written) = run.written.get() {
                ensure!(
                    stalled_since.get_or_insert_with(Instant::now).elapsed() < STALL_TIMEOUT,
                    "the consumer got {read} of {}, and then none for {} s\nThe topic's retention, or a failure \
                     with acks below all, may have taken the rest.",
                    counted(written, "acknowledged record"),
                    STALL_TIMEOUT.as_secs()
                );
            }
        }
        Ok(())
    }
}
