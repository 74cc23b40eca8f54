//! Where consumed records go, and when their offsets may be committed.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use super::format::{Record, Style};
use super::{Args, Consumer};
use crate::output::{self, write_error};

/// A reader that is never idle still flushes this often, so that its group's offsets keep up.
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

/// Standard output. A record counts as read by the group only once it has left the buffer.
pub(super) struct Sink<'a> {
    consumer: &'a Consumer,
    args: &'a Args,
    style: Style,
    stdout: BufWriter<StdoutLock<'static>>,
    /// The offset after each partition's last record since the last flush.
    unflushed: BTreeMap<i32, i64>,
    flushed_at: Instant,
    pub(super) printed: u64,
}

impl<'a> Sink<'a> {
    pub(super) fn new(consumer: &'a Consumer, args: &'a Args) -> Self {
        let style = match (args.output.is_json(), io::stdout().is_terminal()) {
            (true, _) => Style::Json,
            (false, true) => Style::Escaped,
            (false, false) => Style::Raw,
        };
        let stdout = BufWriter::new(io::stdout().lock());
        Self { consumer, args, style, stdout, unflushed: BTreeMap::new(), flushed_at: Instant::now(), printed: 0 }
    }

    pub(super) fn write(&mut self, record: &Record<'_>) -> anyhow::Result<()> {
        record.write(&mut self.stdout, &self.args.print, self.style).map_err(write_error)?;
        self.printed += 1;
        self.pass(record)
    }

    /// Counts a record as read by the group, whether or not it was printed.
    pub(super) fn pass(&mut self, record: &Record<'_>) -> anyhow::Result<()> {
        if self.args.group.is_some() {
            self.unflushed.insert(record.partition, record.offset + 1);
        }
        if self.flushed_at.elapsed() < FLUSH_INTERVAL { Ok(()) } else { self.flush() }
    }

    pub(super) fn flush(&mut self) -> anyhow::Result<()> {
        self.stdout.flush().map_err(write_error)?;
        self.flushed_at = Instant::now();
        let mut read = TopicPartitionList::new();
        for (partition, next) in std::mem::take(&mut self.unflushed) {
            read.add_partition_offset(&self.args.topic, partition, Offset::Offset(next))?;
        }
        if read.count() > 0 {
            // This fails for a partition that has just gone to another member, which then reads those records again.
            let _ = self.consumer.store_offsets(&read);
        }
        Ok(())
    }

    /// Flushes, commits, and returns how many records were printed. librdkafka commits when it closes, too, but tells no
    /// one if that fails.
    pub(super) fn close(mut self) -> anyhow::Result<u64> {
        self.flush()?;
        if self.args.group.is_some() {
            match self.consumer.commit_consumer_state(CommitMode::Sync) {
                Ok(()) | Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::NoOffset)) => {}
                Err(error) => output::warn(format_args!("the group may read the last records again: {error}")),
            }
        }
        Ok(self.printed)
    }
}
