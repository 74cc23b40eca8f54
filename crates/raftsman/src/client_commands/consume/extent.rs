//! Which offsets of each partition are still to be read.

use std::collections::BTreeMap;
use std::ops::Range;

use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::offset_lookup::OffsetLookup;
use super::selection::Selection;
use crate::output;

/// The end of a partition that is followed for ever.
const NO_END: i64 = i64::MAX;

pub(super) struct Extent {
    /// The partitions that have yet to be read to their end.
    unread: BTreeMap<i32, Unread>,
    /// Whether reading is to stop. If not, a group's member also reads the partitions that are added meanwhile.
    has_end: bool,
}

struct Unread {
    /// Where librdkafka is to go on. It never lies beyond the log's end, from where librdkafka would go back to the start.
    position: Offset,
    offsets: Range<i64>,
    /// Whether all of `offsets` have been written, so that a reader at the log's end has passed them.
    is_written: bool,
}

impl Extent {
    /// Asks for offsets only if it must, so that a plain reader is not held up by a partition that has no leader.
    pub(super) fn find(selection: &Selection, lookup: &OffsetLookup<'_>) -> anyhow::Result<Self> {
        let position = if selection.defaults_to_oldest() { Offset::Beginning } else { Offset::End };
        let everything = |partition| (partition, Unread { position, offsets: 0..NO_END, is_written: false });
        let stops_at_end = selection.stops_at_end();
        let has_end = stops_at_end || selection.until_offset.is_some();
        let mut extent = Self { unread: lookup.partitions.clone().map(everything).collect(), has_end };
        if !has_end && selection.offset.is_none() && selection.since.is_none() {
            return Ok(extent);
        }
        // The ends come first, so that a record which is written meanwhile lies beyond them.
        let ends = lookup.offsets(Offset::End)?;
        let firsts =
            lookup.offsets(selection.since.map_or(Offset::Beginning, |since| Offset::Offset(since.0.max(0))))?;
        if let Some(offset) = selection.offset.filter(|offset| *offset >= 0)
            && let Some((partition, first)) = firsts.iter().find(|(_, first)| offset < **first)
        {
            output::warn(format_args!("partition {partition} starts at offset {first}; what came before is deleted"));
        }
        if let Some((offset, &end)) = selection.offset.zip(ends.values().max()).filter(|(offset, end)| offset > *end) {
            output::warn(format_args!("offset {offset} has not been written; the next to be is {end}"));
        }
        for (partition, unread) in &mut extent.unread {
            let end = ends[partition];
            let first = firsts[partition].min(end);
            let start =
                selection.offset.map_or(first, |offset| first.max(if offset < 0 { end + offset } else { offset }));
            let stop = selection.until_offset.unwrap_or(NO_END).min(if stops_at_end { end } else { NO_END });
            *unread =
                Unread { position: Offset::Offset(start.min(end)), offsets: start..stop, is_written: stop <= end };
        }
        extent.unread.retain(|_, unread| !unread.offsets.is_empty());
        Ok(extent)
    }

    /// Each partition that may have records to read already, with where to start and any end.
    pub(super) fn backlog(&self) -> impl Iterator<Item = (i32, i64, Option<i64>)> {
        let backlog = self.unread.iter().filter(|(_, unread)| unread.position != Offset::End);
        backlog.map(|(&partition, Unread { offsets, .. })| {
            (partition, offsets.start, Some(offsets.end).filter(|end| *end != NO_END))
        })
    }

    pub(super) fn assignment(&self, topic: &str) -> KafkaResult<TopicPartitionList> {
        let mut assignment = TopicPartitionList::new();
        for (&partition, unread) in &self.unread {
            assignment.add_partition_offset(topic, partition, unread.position)?;
        }
        Ok(assignment)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    pub(super) fn is_finished(&self, partition: i32) -> bool {
        self.has_end && !self.unread.contains_key(&partition)
    }

    pub(super) fn has_end(&self) -> bool {
        self.has_end
    }

    pub(super) fn holds(&self, partition: i32, offset: i64) -> bool {
        self.unread.get(&partition).map_or(!self.has_end, |unread| unread.offsets.contains(&offset))
    }

    /// Notes that a partition has been read up to `next`, and returns whether that has finished it.
    pub(super) fn advance(&mut self, partition: i32, next: i64) -> bool {
        self.finish_if(partition, |unread| {
            unread.position = Offset::Offset(next);
            next >= unread.offsets.end
        })
    }

    /// Notes that a partition has been read to the end of its log, and returns whether that has finished it.
    pub(super) fn reach_end(&mut self, partition: i32) -> bool {
        self.finish_if(partition, |unread| unread.is_written)
    }

    fn finish_if(&mut self, partition: i32, is_done: impl FnOnce(&mut Unread) -> bool) -> bool {
        self.unread.get_mut(&partition).is_some_and(is_done) && self.unread.remove(&partition).is_some()
    }

    /// Stops each partition at the present end of its log, unless it stops earlier.
    pub(super) fn stop_at(&mut self, ends: &BTreeMap<i32, i64>) {
        self.has_end = true;
        for (partition, unread) in &mut self.unread {
            (unread.offsets.end, unread.is_written) = (unread.offsets.end.min(ends[partition]), true);
        }
    }
}
