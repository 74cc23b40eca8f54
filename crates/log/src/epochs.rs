//! Leader epochs: those of the log's batches, and the latest whose start the log has reached.

use raftsman_host::fs::File;
use raftsman_ids::{LeaderEpoch, Offset};
use raftsman_records::Header;
use serde::{Deserialize, Serialize};

use crate::directory::REACHED_EPOCH;
use crate::error::{During, Result};
use crate::{Log, small_file};

impl Log {
    /// The last batch's epoch. It outlasts the batch if retention empties the log.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.0.last().map(|last| last.epoch)
    }

    /// The largest epoch not above `epoch` that has a batch, and the offset where it ends.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let (until, after) = self.epochs.0.split_at(self.epochs.0.partition_point(|entry| entry.epoch <= epoch));
        Some((until.last()?.epoch, after.first().map_or(self.end_offset(), |next| next.start)))
    }

    /// The epoch of the batch that holds `offset`, or else of the last one before it.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(offset)
    }

    /// The latest epoch whose start the log has reached, whether or not the epoch has a batch.
    pub fn reached_epoch(&self) -> Option<LeaderEpoch> {
        self.marks.last().map(|mark| mark.epoch).max(self.last_epoch())
    }

    /// Records that the log has reached `start`, where `epoch` begins. This survives the process at once, and the
    /// machine after the next sync. An epoch that is recorded already, or older, changes nothing.
    pub fn reach_epoch(&mut self, epoch: LeaderEpoch, start: Offset) -> Result<()> {
        self.guarded(|log| {
            if log.marks.last().is_some_and(|mark| mark.epoch >= epoch) {
                return Ok(());
            }
            // A power cut may keep an entry and lose the records before it, so earlier entries stay to fall back on.
            let on_disk = log.marks.iter().rposition(|mark| mark.start <= log.synced_end());
            let mut marks = log.marks[on_disk.unwrap_or(0)..].to_vec();
            if marks.len() == MARK_SLOTS {
                marks.remove(1);
            }
            marks.push(Mark { epoch, start: start.min(log.end_offset()) });
            log.write_marks(marks)
        })
    }

    /// Moves the reached epoch's start down to a log end that has fallen below it.
    pub(crate) fn lower_marks(&mut self, end: Offset) -> Result<()> {
        match self.marks.last() {
            Some(&mark) if mark.start > end => self.store_marks(vec![Mark { start: end, ..mark }]),
            _ => Ok(()),
        }
    }

    pub(crate) fn store_marks(&mut self, marks: Vec<Mark>) -> Result<()> {
        self.write_marks(marks)?;
        small_file::sync_path(&self.dir.named(REACHED_EPOCH))
    }

    /// Writes `reached-epoch` in place and always at the same length, so that a kill leaves the old entries or the new.
    fn write_marks(&mut self, marks: Vec<Mark>) -> Result<()> {
        let path = self.dir.named(REACHED_EPOCH);
        let file = File::open_or_create(&path).opening(&path)?;
        let mut bytes: Vec<u8> = marks.iter().flat_map(|mark| mark.encode()).collect();
        bytes.resize(MARK_SLOTS * Mark::SIZE, 0);
        file.write_all_at(&bytes, 0).writing(&path)?;
        self.durability.mark.touch();
        if std::mem::replace(&mut self.marks, marks).is_empty() {
            self.durability.directory.touch();
        }
        Ok(())
    }
}

/// How many entries `reached-epoch` holds. More elections than this between two syncs are rare, and cost only the
/// precision of the fall-back.
const MARK_SLOTS: usize = 8;

/// A leader epoch and the offset where it begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) epoch: LeaderEpoch,
    pub(crate) start: Offset,
}

impl Mark {
    const SIZE: usize = 16;

    /// Decodes the slots of `reached-epoch` that are in use, which come first.
    pub(crate) fn decode_all(bytes: &[u8]) -> Option<Vec<Self>> {
        let used = bytes.chunks(Self::SIZE).take_while(|slot| *slot != [0; Self::SIZE]);
        used.map(Self::decode).collect::<Option<Vec<_>>>().filter(|marks| marks.len() <= MARK_SLOTS)
    }

    fn encode(self) -> Vec<u8> {
        let mut bytes = [&self.epoch.0.to_be_bytes()[..], &self.start.0.to_be_bytes()].concat();
        bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (epoch, rest) = bytes.split_first_chunk()?;
        let start = Offset(i64::from_be_bytes(*rest.first_chunk()?));
        Some(Self { epoch: LeaderEpoch(i32::from_be_bytes(*epoch)), start }).filter(|mark| mark.encode() == bytes)
    }
}

/// The first offset of each leader epoch that has a batch, rising (KIP-101).
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Epochs(Vec<Mark>);

impl Epochs {
    pub(crate) fn observe(&mut self, batch: &Header) {
        if self.0.last().is_none_or(|last| last.epoch < batch.leader_epoch()) {
            self.0.push(Mark { epoch: batch.leader_epoch(), start: batch.base_offset() });
        }
    }

    pub(crate) fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        Some(self.0[self.index_at(offset)?].epoch)
    }

    pub(crate) fn starts(&self) -> impl Iterator<Item = Offset> {
        self.0.iter().map(|entry| entry.start)
    }

    pub(crate) fn truncate(&mut self, end: Offset) {
        self.0.retain(|entry| entry.start < end);
    }

    /// Forgets the epochs that lie wholly below `start`.
    pub(crate) fn advance(&mut self, start: Offset) {
        self.0.drain(..self.index_at(start).unwrap_or(0));
    }

    fn index_at(&self, offset: Offset) -> Option<usize> {
        self.0.partition_point(|entry| entry.start <= offset).checked_sub(1)
    }
}
