//! Choosing the records that a member gets, and locking them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use raftsman_ids::Offset;
use raftsman_metadata::settings::ShareSettings;

use super::partition::SharePartition;
use super::runs::{RecordState, count};

/// The most records in flight even when a batch is finished beyond `share.partition.max.record.locks`. It bounds the
/// stored state, which may need a run for each.
const MAX_IN_FLIGHT: usize = 20_000;

/// What one ShareFetch still has room for. All its partitions draw on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Demand {
    records: usize,
    /// `share.acquire.mode=record_limit` (KIP-1206). Otherwise a batch that is begun is finished.
    is_strict: bool,
    has_records: bool,
}

/// What a read of the log has shown.
#[derive(Clone, Debug)]
pub struct LogRead {
    /// The offsets that the read covers, from [`SharePartition::next_offset`] on.
    pub offsets: Range<Offset>,
    /// Those of them that have a record to deliver, in order. A range ends where its batch does.
    pub records: Vec<Range<Offset>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AcquiredRecords {
    pub offsets: Range<Offset>,
    pub deliveries: i16,
}

impl Demand {
    pub fn new(max_records: usize, is_strict: bool) -> Self {
        Self { records: max_records, is_strict, has_records: false }
    }

    pub fn records(self) -> usize {
        self.records
    }

    pub fn has_records(self) -> bool {
        self.has_records
    }
}

impl SharePartition {
    /// Where the next read of the log begins, or `None` while no more records may be in flight.
    pub fn next_offset(&self, settings: &ShareSettings) -> Option<Offset> {
        let available = self.runs.iter().find(|(_, state)| matches!(state, RecordState::Available { .. }));
        let new = || (self.in_flight() < settings.max_record_locks).then(|| self.runs.end());
        available.map(|(offsets, _)| offsets.start).or_else(new)
    }

    /// Locks the first available records of a read for `member`, and takes them off its demand.
    pub fn acquire(
        &mut self,
        now: Instant,
        member: &Arc<str>,
        read: &LogRead,
        demand: &mut Demand,
        settings: &ShareSettings,
    ) -> Vec<AcquiredRecords> {
        let (end, expires, mut in_flight) = (self.runs.end(), now + settings.lock_duration, self.in_flight());
        let (mut changes, mut acquired) = (Vec::new(), Vec::<AcquiredRecords>::new());
        for (offsets, deliveries) in self.available_in(read) {
            let Some(deliveries) = deliveries else {
                changes.push((offsets, RecordState::Gap));
                continue;
            };
            let (is_new, is_suspect) = (offsets.start >= end, is_suspect(deliveries, settings));
            let room = if is_new { settings.max_record_locks.saturating_sub(in_flight) } else { usize::MAX };
            let allowed = match demand.records.min(room) {
                0 => 0,
                _ if is_suspect => usize::from(!demand.has_records),
                _ if is_new && !demand.is_strict => MAX_IN_FLIGHT.saturating_sub(in_flight),
                allowed => allowed,
            };
            let taken = allowed.min(count(&offsets));
            if taken == 0 {
                break;
            }
            in_flight += if is_new { taken } else { 0 };
            demand.records = if is_suspect { 0 } else { demand.records.saturating_sub(taken) };
            demand.has_records = true;

            let (locked, deliveries) = (offsets.start..offsets.start + taken as i64, deliveries.saturating_add(1));
            changes.push((locked.clone(), RecordState::Acquired { deliveries, member: member.clone(), expires }));
            match acquired.last_mut() {
                Some(last) if (last.offsets.end, last.deliveries) == (locked.start, deliveries) => {
                    last.offsets.end = locked.end
                }
                _ => acquired.push(AcquiredRecords { offsets: locked.clone(), deliveries }),
            }
            if locked != offsets {
                break;
            }
        }
        // Gaps are stored soon only if no acknowledgement will follow, so that the group's lag can reach zero.
        if acquired.is_empty() {
            self.apply(changes)
        } else {
            self.runs.update(changes)
        }
        acquired
    }

    /// The available offsets of a read, in order, each range with its deliveries so far, or with `None` if it is a gap.
    fn available_in(&self, read: &LogRead) -> Vec<(Range<Offset>, Option<i16>)> {
        let old = self.runs.within(read.offsets.clone()).filter_map(|(offsets, state)| match state {
            RecordState::Available { deliveries } => Some((offsets, *deliveries)),
            _ => None,
        });
        let new = (read.offsets.start <= self.runs.end()).then(|| (self.runs.end()..read.offsets.end, 0));
        let mut pieces = Vec::new();
        for (Range { start: mut from, end }, deliveries) in old.chain(new) {
            let first = read.records.partition_point(|records| records.end <= from);
            for records in read.records[first..].iter().take_while(|records| records.start < end) {
                pieces.push((from..records.start, None));
                pieces.push((from.max(records.start)..end.min(records.end), Some(deliveries)));
                from = records.end;
            }
            pieces.push((from..end, None));
        }
        pieces.retain(|(offsets, _)| !offsets.is_empty());
        pieces
    }

    /// The records from the start offset to the end offset, finished or not.
    fn in_flight(&self) -> usize {
        self.runs.iter().filter(|(_, state)| **state != RecordState::Gap).map(|(offsets, _)| count(&offsets)).sum()
    }
}

/// Whether a record has used half of its deliveries. It may be what makes its members fail, so from then on it is the only
/// record in its response, and takes no others down with it.
fn is_suspect(deliveries: i16, settings: &ShareSettings) -> bool {
    deliveries >= (settings.delivery_count_limit + 1) / 2
}
