//! Copying the records that a group has given up to its dead-letter topic (KIP-1191).
//!
//! A record stays in flight until its copy is committed. So none is lost while that topic is missing or unavailable, and a
//! failover in between may copy one twice.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use raftsman_coordinator::shares::{ArchiveCause, DeadLetters};
use raftsman_decisions::{Cause, CreateTopic};
use raftsman_ids::{Offset, PartitionId, Timestamp, TopicPartition};
use raftsman_metadata::settings::DeadLetterSettings;
use raftsman_metadata::{Image, Topic};
use raftsman_peer::broker::AppendDeadLetters;
use raftsman_records::{Allowance, BatchBuilder, Codec, Record};
use tokio::time::sleep;
use tracing::warn;

use super::group::LedGroup;
use super::partition::LedPartition;
use crate::replica::{Isolation, PartitionFetch, ShareRead};

/// A batch of dead letters is closed at this size.
const BATCH_BYTES: usize = 256 << 10;
/// A larger batch is compressed, since its record may have fitted its own topic only so.
const UNCOMPRESSED_BYTES: usize = 1 << 20;
const PARTITIONS_AT_ONCE: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// The dead letters of one partition, in order, and where they come from.
struct Origin {
    group: Arc<str>,
    partition: TopicPartition,
    letters: Vec<DeadLetters>,
    now: Timestamp,
}

impl LedGroup {
    pub(super) async fn copy_dead_letters(&self) {
        let mut reported = None;
        loop {
            let copy = |id| async move { self.copy_some_of(id).await.err().map(|problem| (id, problem)) };
            let copies = stream::iter(self.queues.with_dead_letters.take().await).map(copy);
            let failed: Vec<_> = copies.buffer_unordered(PARTITIONS_AT_ONCE).collect().await;
            let (partitions, problems): (Vec<_>, Vec<_>) = failed.into_iter().flatten().unzip();
            let problem = problems.into_iter().min();
            if let Some(problem) = problem.as_ref().filter(|_| problem != reported) {
                warn!("share group {:?} keeps its dead letters in flight, because {problem}", self.id);
            }
            reported = problem;
            if !partitions.is_empty() {
                sleep(RETRY_PAUSE).await;
                partitions.into_iter().for_each(|id| self.queues.with_dead_letters.push(id));
            }
        }
    }

    /// Copies one batch of a partition's dead letters. Giving those up queues the partition again, if it has more.
    async fn copy_some_of(&self, id: PartitionId) -> Result<(), String> {
        let (Some(partition), settings) = (self.find(id), self.settings()) else { return Ok(()) };
        let letters = partition.update(&settings, |machine| Vec::from_iter(machine.dead_letters())).unwrap_or_default();
        // A leader that has been replaced must copy no record that the next one may deliver again.
        if letters.is_empty() || partition.when_stored().await.is_err() {
            return Ok(());
        }
        let mut copied = letters.clone();
        if let Some(target) = &settings.dead_letters {
            let topic = self.dead_letter_topic(target).await?;
            let (group, now) = (self.id.clone(), self.cluster.controller.clock().now());
            let origin = Origin { group, partition: partition.replica.name.clone(), letters, now };
            let (batch, reached) = origin.build_batch(&partition, target.copies_records).await?;
            self.append(&topic, id.index, batch).await?;
            copied.iter_mut().for_each(|letters| letters.offsets.end = letters.offsets.end.min(reached));
        }
        partition.update(&settings, |machine| machine.handle_archived(&copied));
        Ok(())
    }

    /// The group's dead-letter topic, if it may be written to. It is created if the cluster allows that.
    async fn dead_letter_topic(&self, target: &DeadLetterSettings) -> Result<Arc<Topic>, String> {
        let (name, image) = (&target.topic, self.cluster.controller.image());
        let layers = self.cluster.layers(&image);
        if let Some(topic) = target.find_topic(layers, &image)? {
            return Ok(topic.clone());
        }
        let configs = vec![(DeadLetterSettings::enabling_config().into(), "true".into())];
        let created = self.cluster.submit(CreateTopic { configs, ..CreateTopic::named(name) }).await;
        if let Some(refusal) = created.err().filter(|it| it.cause != Cause::TopicExists) {
            return Err(format!("topic {name:?} cannot be created: {}", refusal.message));
        }
        let image = self.cluster.controller.image();
        target.find_topic(layers, &image)?.cloned().ok_or_else(|| format!("topic {name:?} does not exist"))
    }

    async fn append(&self, topic: &Topic, source_index: i32, batch: Bytes) -> Result<(), String> {
        let partition = PartitionId { topic: topic.id, index: source_index % topic.partitions.len() as i32 };
        let (controller, name) = (&self.cluster.controller, topic.partition_name(partition.index));
        let find = |image: &Image| image.partition(partition)?.leader;
        let leader = find(&controller.image()).ok_or_else(|| format!("{name} has no leader"))?;
        let request = AppendDeadLetters { partition, batch };
        let appended =
            controller.peers().call_while_leading(leader, request, |image| find(image) == Some(leader)).await;
        appended.map_err(|failure| format!("{name} does not take them: {failure}"))
    }
}

impl Origin {
    /// Builds a batch of the first dead letters, and returns it with the offset that they reach.
    async fn build_batch(self, partition: &LedPartition, copies_records: bool) -> Result<(Bytes, Offset), String> {
        let (replica, from) = (&partition.replica, self.letters[0].offsets.start);
        let unreadable = |cause: &dyn std::fmt::Display| format!("{} cannot be read: {cause}", replica.name);
        let (mut read, mut until) = (None, Offset(i64::MAX));
        if copies_records {
            let wanted =
                PartitionFetch::for_share_group(from, partition.epoch, Isolation::ReadUncommitted, BATCH_BYTES);
            let reading = replica.read_patiently(wanted, BATCH_BYTES).await.map_err(|error| unreadable(&error))?;
            read = replica.load_for_share_group(wanted, &reading).await.map_err(|error| unreadable(&error))?;
            until = read.as_ref().map_or(reading.log_start, |read| read.found.offsets.end);
            if until <= from {
                return Err(unreadable(&format!("offset {from} is not committed")));
            }
        }
        let built = replica.decompress(move |allowance| self.fill_batch(read.as_ref(), until, allowance)).await;
        built.map_err(|error| unreadable(&error))
    }

    /// As [`Self::build_batch`], for those below `until`. A record that has been deleted gets only the headers.
    fn fill_batch(&self, read: Option<&ShareRead>, until: Offset, allowance: Allowance) -> io::Result<(Bytes, Offset)> {
        let each =
            self.letters.iter().flat_map(|run| (run.offsets.start.0..run.offsets.end.0).map(move |at| (at, run)));
        let mut waiting = each.map(|(at, run)| (Offset(at), run)).take_while(|(offset, _)| *offset < until).peekable();
        let mut batch = BatchBuilder::new(Codec::None);
        // Adds the letters up to a record, or all that are left, and returns whether the batch is full.
        let mut add_up_to = |record: Option<Record<'_>>| {
            let last = record.as_ref().map_or(until, |record| record.offset);
            while let Some((offset, run)) = waiting.next_if(|(offset, _)| *offset <= last && batch.size() < BATCH_BYTES)
            {
                self.add(&mut batch, offset, run, record.as_ref().filter(|record| record.offset == offset));
            }
            batch.size() >= BATCH_BYTES
        };
        read.map(|read| read.visit(allowance, |record| add_up_to(Some(record)))).transpose()?;
        add_up_to(None);
        let codec = if batch.size() > UNCOMPRESSED_BYTES { Codec::Zstd } else { Codec::None };
        Ok((batch.codec(codec).finish(), waiting.next().map_or(until, |(offset, _)| offset)))
    }

    fn add(&self, batch: &mut BatchBuilder, offset: Offset, run: &DeadLetters, record: Option<&Record<'_>>) {
        let message = match run.cause {
            ArchiveCause::Rejected => "Offset rejected by client.",
            ArchiveCause::OutOfDeliveries => "Offset delivery count exceeded the threshold.",
        };
        let context = [
            ("__dlq.errors.topic", self.partition.topic.to_string()),
            ("__dlq.errors.partition", self.partition.index.to_string()),
            ("__dlq.errors.offset", offset.to_string()),
            ("__dlq.errors.group", self.group.to_string()),
            ("__dlq.errors.delivery.count", run.deliveries.to_string()),
            ("__dlq.errors.message", message.to_owned()),
        ];
        let own = record.into_iter().flat_map(|record| record.headers.clone());
        let headers =
            Vec::from_iter(own.chain(context.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())))));
        let (key, value) = record.map_or((None, None), |record| (record.key, record.value));
        batch.push_with_headers(self.now, key, value, &headers);
    }
}
