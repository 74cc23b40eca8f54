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
    /// The offsets that the read covers, from [`NextRead::from`] on.
    pub offsets: Range<Offset>,
    /// The offsets among them that have a record to deliver, in order. A range ends where its batch does.
    pub records: Vec<Range<Offset>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AcquiredRecords {
    pub offsets: Range<Offset>,
    pub deliveries: i16,
}

/// Where a read of the log begins, and about how many records a member could acquire from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NextRead {
    pub from: Offset,
    pub records: usize,
}

/// Consecutive offsets of a read that no member holds.
enum Piece {
    Gap(Range<Offset>),
    Records { offsets: Range<Offset>, deliveries: i16 },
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

    /// Takes up to `available` records off the demand, and returns how many. A suspect goes alone or not at all.
    fn take(&mut self, available: usize, is_suspect: bool) -> usize {
        let taken = if is_suspect { available.min(usize::from(!self.has_records)) } else { available };
        if taken > 0 {
            self.records = if is_suspect { 0 } else { self.records.saturating_sub(taken) };
            self.has_records = true;
        }
        taken
    }
}

impl SharePartition {
    /// What to read next, or `None` while no more records may be in flight.
    pub fn next_read(&self, settings: &ShareSettings) -> Option<NextRead> {
        let available = self.runs.iter().find_map(|(offsets, state)| match *state {
            RecordState::Available { deliveries } => {
                let records = if is_suspect(deliveries, settings) { 1 } else { settings.max_record_locks };
                Some(NextRead { from: offsets.start, records })
            }
            _ => None,
        });
        available.or_else(|| {
            let room = settings.max_record_locks.saturating_sub(self.in_flight());
            (room > 0).then(|| NextRead { from: self.runs.end(), records: room })
        })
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
        let (mut changes, mut acquired) = (Vec::new(), Vec::new());
        for piece in self.pieces_of(read) {
            let (offsets, deliveries) = match piece {
                Piece::Records { offsets, deliveries } => (offsets, deliveries),
                Piece::Gap(offsets) => {
                    changes.push((offsets, RecordState::Gap));
                    continue;
                }
            };
            let is_new = offsets.start >= end;
            let allowed = if is_new { new_records_allowed(*demand, in_flight, settings) } else { demand.records };
            let taken = demand.take(allowed.min(count(&offsets)), is_suspect(deliveries, settings));
            in_flight += if is_new { taken } else { 0 };
            if taken > 0 {
                let (offsets, deliveries) = (offsets.start..offsets.start + taken as i64, deliveries.saturating_add(1));
                changes.push((offsets.clone(), RecordState::Acquired { deliveries, member: member.clone(), expires }));
                append(&mut acquired, AcquiredRecords { offsets, deliveries });
            }
            if taken < count(&offsets) {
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

    /// The available offsets of a read, in order. A piece ends where its batch does.
    fn pieces_of(&self, read: &LogRead) -> Vec<Piece> {
        let old = self.runs.within(read.offsets.clone()).filter_map(|(offsets, state)| match state {
            RecordState::Available { deliveries } => Some((offsets, *deliveries)),
            _ => None,
        });
        let new = (read.offsets.start <= self.runs.end()).then(|| (self.runs.end()..read.offsets.end, 0));
        let mut pieces = Vec::new();
        for (Range { start: mut from, end }, deliveries) in old.chain(new) {
            let first = read.records.partition_point(|records| records.end <= from);
            for records in read.records[first..].iter().take_while(|records| records.start < end) {
                pieces.push(Piece::Gap(from..records.start));
                pieces.push(Piece::Records { offsets: from.max(records.start)..end.min(records.end), deliveries });
                from = records.end;
            }
            pieces.push(Piece::Gap(from..end));
        }
        pieces.retain(|(Piece::Gap(offsets) | Piece::Records { offsets, .. })| !offsets.is_empty());
        pieces
    }

    /// The records from the start offset to the end offset, finished or not.
    fn in_flight(&self) -> usize {
        self.runs.iter().filter(|(_, state)| **state != RecordState::Gap).map(|(offsets, _)| count(&offsets)).sum()
    }
}

/// How many records of one batch may be delivered for the first time. Unless the demand is strict, all or none.
fn new_records_allowed(demand: Demand, in_flight: usize, settings: &ShareSettings) -> usize {
    match demand.records.min(settings.max_record_locks.saturating_sub(in_flight)) {
        1.. if !demand.is_strict => MAX_IN_FLIGHT.saturating_sub(in_flight),
        allowed => allowed,
    }
}

fn append(acquired: &mut Vec<AcquiredRecords>, next: AcquiredRecords) {
    match acquired.last_mut() {
        Some(last) if (last.offsets.end, last.deliveries) == (next.offsets.start, next.deliveries) => {
            last.offsets.end = next.offsets.end;
        }
        _ => acquired.push(next),
    }
}

/// Whether a record has used half of its deliveries. It may be what makes its members fail, so from then on it is the only
/// record in its response, and takes no others down with it.
fn is_suspect(deliveries: i16, settings: &ShareSettings) -> bool {
    deliveries >= (settings.delivery_count_limit + 1) / 2
}
