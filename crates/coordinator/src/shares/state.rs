//! What is stored of a share partition, and its format.
//!
//! Each write is the whole state, so it can be repeated, and compaction needs to keep only the last.

use std::ops::Range;

use bytes::BufMut;
use raftsman_ids::{LeaderEpoch, Offset};

use super::runs::{ArchiveCause, RecordState, Runs, count};
use crate::record::reader::{MalformedRecord, Reader};
use crate::record::writer::put_compact_length;

const VERSION: i16 = 0;
const NO_EPOCH: i32 = -1;

const AVAILABLE: i8 = 0;
const COMPLETE: i8 = 1;
const GAP: i8 = 2;
const REJECTED: i8 = 3;
const OUT_OF_DELIVERIES: i8 = 4;

/// A share partition's start offset, and the states of the records after it. It has no locks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShareState {
    /// The epoch of the leader whose log these offsets are in. `None` if they came from elsewhere, such as an operator.
    pub leader_epoch: Option<LeaderEpoch>,
    pub(super) runs: Runs,
}

impl ShareState {
    pub fn starting_at(start: Offset) -> Self {
        Self { leader_epoch: None, runs: Runs::starting_at(start) }
    }

    /// The first offset that is not finished: Kafka's share-partition start offset.
    pub fn start_offset(&self) -> Offset {
        self.runs.start()
    }

    /// How many of the log's `offsets` the group has yet to finish (KIP-1226).
    pub fn lag(&self, offsets: Range<Offset>) -> usize {
        let ahead = offsets.start.max(self.runs.start())..offsets.end;
        let finished = self.runs.within(ahead.clone()).filter(|(_, state)| is_finished(state));
        count(&ahead) - finished.map(|(offsets, _)| count(&offsets)).sum::<usize>()
    }

    /// How many records wait to be copied to the dead-letter topic.
    pub fn dead_letter_count(&self) -> usize {
        let waiting = self.runs.iter().filter(|(_, state)| matches!(state, RecordState::Archiving { .. }));
        waiting.map(|(offsets, _)| count(&offsets)).sum()
    }

    /// The state for a copy of the log that ends at `end`, and whose leader epochs are its own.
    pub fn for_copy(mut self, end: Offset) -> Self {
        self.runs.truncate(end);
        Self { leader_epoch: None, ..self }
    }

    /// An estimate of what the state takes on the heap.
    pub(crate) fn bytes(&self) -> usize {
        self.runs.iter().count() * size_of::<(Offset, RecordState)>()
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = VERSION.to_be_bytes().to_vec();
        out.put_i32(self.leader_epoch.map_or(NO_EPOCH, |epoch| epoch.0));
        out.put_i64(self.runs.start().0);
        put_compact_length(&mut out, self.runs.iter().count());
        for (offsets, state) in self.runs.iter() {
            let (code, deliveries) = match *state {
                RecordState::Available { deliveries } => (AVAILABLE, deliveries),
                RecordState::Complete => (COMPLETE, 0),
                RecordState::Gap => (GAP, 0),
                RecordState::Archiving { deliveries, cause: ArchiveCause::Rejected } => (REJECTED, deliveries),
                RecordState::Archiving { deliveries, .. } => (OUT_OF_DELIVERIES, deliveries),
                RecordState::Acquired { .. } => unreachable!("no lock is stored"),
            };
            out.put_i64(offsets.end.0);
            out.put_i8(code);
            out.put_i16(deliveries);
        }
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, MalformedRecord> {
        let (_, mut value) = Reader::versioned(bytes, VERSION)?;
        let leader_epoch = Some(LeaderEpoch(value.i32()?)).filter(|epoch| epoch.0 >= 0);
        let start = Some(Offset(value.i64()?)).filter(|start| start.0 >= 0);
        let mut runs = Runs::starting_at(start.ok_or(MalformedRecord::Invalid("start offset"))?);
        for (end, code, deliveries) in value.array(|run| Ok((Offset(run.i64()?), run.i8()?, run.i16()?)))? {
            let state = match code {
                _ if end <= runs.end() || deliveries < 0 => return Err(MalformedRecord::Invalid("run of offsets")),
                AVAILABLE => RecordState::Available { deliveries },
                COMPLETE => RecordState::Complete,
                GAP => RecordState::Gap,
                REJECTED => RecordState::Archiving { deliveries, cause: ArchiveCause::Rejected },
                OUT_OF_DELIVERIES => RecordState::Archiving { deliveries, cause: ArchiveCause::OutOfDeliveries },
                _ => return Err(MalformedRecord::Invalid("record state")),
            };
            runs.push(end, state);
        }
        Ok(Self { leader_epoch, runs })
    }
}

fn is_finished(state: &RecordState) -> bool {
    matches!(state, RecordState::Complete | RecordState::Gap)
}
