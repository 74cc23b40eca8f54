//! Leader epochs: where each begins in a log, and the entries of the `reached-epoch` file.

use std::path::Path;

use raftsman_ids::{LeaderEpoch, Offset};
use raftsman_records::Header;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::format::Format;

/// The first offset of each leader epoch that has a batch, rising (KIP-101).
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LeaderEpochCache(Vec<EpochEntry>);

impl LeaderEpochCache {
    pub(crate) fn observe(&mut self, batch: &Header) {
        if self.0.last().is_none_or(|last| last.epoch < batch.leader_epoch()) {
            self.0.push(EpochEntry { epoch: batch.leader_epoch(), start: batch.base_offset() });
        }
    }

    pub(crate) fn last(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|last| last.epoch)
    }

    /// The largest epoch not above `epoch` that has a batch, and the offset where it ends.
    pub(crate) fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        let (until, after) = self.0.split_at(self.0.partition_point(|entry| entry.epoch <= epoch));
        Some((until.last()?.epoch, after.first().map_or(log_end, |next| next.start)))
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

/// How many entries `reached-epoch` holds. More elections than this between two syncs are rare, and cost only the
/// precision of the fall-back.
pub(crate) const REACHED_SLOTS: usize = 8;

/// A leader epoch and the offset where it begins.
///
/// Version 1 of `reached-epoch` is a fixed number of slots, each empty or an entry with a CRC-32C of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EpochEntry {
    pub(crate) epoch: LeaderEpoch,
    pub(crate) start: Offset,
}

impl EpochEntry {
    const SIZE: usize = 16;

    /// Decodes the contents of `reached-epoch`, whose slots in use come first. Returns `None` if they are garbled.
    pub(crate) fn decode_all(path: &Path, bytes: &[u8]) -> Result<Option<Vec<Self>>> {
        let used = bytes.chunks(Self::SIZE).take_while(|slot| *slot != [0; Self::SIZE]);
        let entries = used.map(Self::decode).collect::<Option<Vec<_>>>();
        match entries.filter(|entries| entries.len() <= REACHED_SLOTS) {
            Some(entries) => Ok(Some(entries)),
            None => Format::REACHED_EPOCH.refuse_newer(path, bytes).map(|()| None),
        }
    }

    /// Encodes the whole of `reached-epoch`, with zeros in the slots that are not in use.
    pub(crate) fn encode_all(entries: &[Self]) -> Vec<u8> {
        let mut bytes: Vec<u8> = entries.iter().flat_map(|entry| entry.encode()).collect();
        bytes.resize(REACHED_SLOTS * Self::SIZE, 0);
        bytes
    }

    fn encode(self) -> Vec<u8> {
        let mut bytes = [&self.epoch.0.to_be_bytes()[..], &self.start.0.to_be_bytes()].concat();
        bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (epoch, rest) = bytes.split_first_chunk()?;
        let start = Offset(i64::from_be_bytes(*rest.first_chunk()?));
        Some(Self { epoch: LeaderEpoch(i32::from_be_bytes(*epoch)), start }).filter(|entry| entry.encode() == bytes)
    }
}
