//! Finding a record by its timestamp, for ListOffsets.

use std::cmp::Reverse;
use std::ops::Range;

use raftsman_ids::{LeaderEpoch, Offset, Timestamp};
use raftsman_records::Allowance;

use crate::Log;
use crate::error::Result;
use crate::segment::Segment;

/// A search by timestamp, among the records from the log start up to a bound.
pub struct LookupJob {
    segments: Vec<Segment>,
    offsets: Range<Offset>,
    /// The timestamp to look for, or `None` for the greatest.
    target: Option<Timestamp>,
    allowance: Allowance,
}

/// The record that a search found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimestampAndOffset {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

impl Log {
    /// Plans a search for the first record below `until` whose timestamp is `target` or later.
    pub fn plan_lookup(&self, target: Timestamp, until: Offset) -> Result<LookupJob> {
        self.plan_search(Some(target), until)
    }

    /// Plans a search for the first record with the greatest timestamp below `until`.
    pub fn plan_max_timestamp(&self, until: Offset) -> Result<LookupJob> {
        self.plan_search(None, until)
    }

    fn plan_search(&self, target: Option<Timestamp>, until: Offset) -> Result<LookupJob> {
        self.check_open()?;
        let segments = self.segments_from(self.start).iter().take_while(|segment| segment.summary.base < until);
        let segments = segments.filter(|segment| segment.summary.max_timestamp >= target.unwrap_or(Timestamp(0)));
        Ok(LookupJob {
            segments: segments.cloned().collect(),
            offsets: self.start..until,
            target,
            allowance: Allowance::FULL,
        })
    }
}

impl LookupJob {
    /// Runs the search. After [`LogError::Overtaken`](crate::LogError::Overtaken), plan again.
    pub fn run(mut self) -> Result<Option<TimestampAndOffset>> {
        self.run_within(Allowance::FULL)
    }

    /// As [`Self::run`], but it gives up at a batch that needs more than `allowance`.
    pub fn run_within(&mut self, allowance: Allowance) -> Result<Option<TimestampAndOffset>> {
        self.allowance = allowance;
        if let Some(target) = self.target {
            let mut found = self.segments.iter().map(|segment| segment.unless_retired(self.first(segment, target)));
            return found.find_map(Result::transpose).transpose();
        }
        let rank = |found: &TimestampAndOffset| (found.timestamp, Reverse(found.offset));
        self.segments.sort_by_key(|segment| Reverse(segment.summary.max_timestamp));
        let mut best: Option<TimestampAndOffset> = None;
        for segment in &self.segments {
            if best.as_ref().map(rank) < Some((segment.summary.max_timestamp, Reverse(segment.summary.base))) {
                best = best.into_iter().chain(segment.unless_retired(self.greatest(segment))?).max_by_key(rank);
            }
        }
        Ok(best)
    }

    fn first(&self, segment: &Segment, target: Timestamp) -> Result<Option<TimestampAndOffset>> {
        let floor = segment.time_floor(|timestamp, _| timestamp < target)?;
        self.scan_for_greatest(segment, floor.map(|(_, offset)| offset), target..target)
    }

    fn greatest(&self, segment: &Segment) -> Result<Option<TimestampAndOffset>> {
        let max = segment.summary.max_timestamp;
        if let Some((timestamp, offset)) = segment.time_floor(|_, offset| offset < self.offsets.end)?
            && let Some(found) = self.scan_for_greatest(segment, Some(offset), timestamp..max)?
        {
            return Ok(Some(found));
        }
        // The record that the index names may be below the log start, or compacted away.
        self.scan_for_greatest(segment, None, Timestamp(0)..max)
    }

    /// Scans for the first record with the greatest timestamp that is at least `wanted.start`. It stops early at any
    /// that reaches `wanted.end`.
    fn scan_for_greatest(
        &self,
        segment: &Segment,
        from: Option<Offset>,
        mut wanted: Range<Timestamp>,
    ) -> Result<Option<TimestampAndOffset>> {
        let mut scan = segment.scan_from(from.unwrap_or_default().max(self.offsets.start))?;
        let mut best = None;
        while let Some(header) = scan.next()?.filter(|header| header.base_offset() < self.offsets.end) {
            if header.max_timestamp() < wanted.start {
                continue;
            }
            let done = scan.inspect(|batch| {
                let mut records = batch.records_within(self.allowance);
                while let Some(record) = records.next_record()? {
                    if record.timestamp >= wanted.start && self.offsets.contains(&record.offset) {
                        best = Some(TimestampAndOffset {
                            offset: record.offset,
                            timestamp: record.timestamp,
                            epoch: header.leader_epoch(),
                        });
                        if record.timestamp >= wanted.end {
                            return Ok(true);
                        }
                        wanted.start = Timestamp(record.timestamp.0 + 1);
                    }
                }
                Ok(false)
            })?;
            if done {
                break;
            }
        }
        Ok(best)
    }
}
