//! One entry of the journal, and its bytes.
//!
//! An entry holds its version, a CRC-32C of all that follows, its file's salt, its length, the fields of
//! [`EntryHeader`], and then the batches. Numbers are big-endian.

use std::ops::Range;

use bytes::{Buf, BufMut};
use memchr::memmem;
use raftsman_ids::{LeaderEpoch, Offset, PartitionId, TopicId};

use crate::directory::JournalKey;
use crate::epochs::EpochEntry;

const VERSION: u8 = 1;
/// Where the bytes that the checksum covers begin, with the salt.
const CHECKED_FROM: usize = 5;

pub(crate) struct Entry {
    pub(crate) header: EntryHeader,
    pub(crate) batches: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EntryHeader {
    pub(crate) partition: PartitionId,
    pub(crate) key: JournalKey,
    /// Where the log ended before the batches, and after them.
    pub(crate) offsets: Range<Offset>,
    /// The latest epoch whose start the log had reached.
    pub(crate) reached: Option<EpochEntry>,
}

/// The fields of an entry that come before its batches.
pub(super) struct Envelope {
    /// A random number for each time that a file is written. Neither the entries that are left from the time before nor
    /// a client's records can pass for this time's.
    pub(super) salt: u64,
    /// The length of the whole entry.
    pub(super) size: usize,
    pub(super) header: EntryHeader,
    crc: u32,
}

impl Entry {
    /// The bytes of an entry that come before its batches.
    pub(super) const OVERHEAD: usize = CHECKED_FROM + 68;

    /// Completes an entry whose batches are in place already.
    pub(super) fn encode(salt: u64, header: &EntryHeader, entry: &mut [u8]) {
        let size = entry.len() as u32;
        let (mut envelope, checked) = entry.split_at_mut(CHECKED_FROM);
        let (mut fields, reached) = (&mut *checked, header.reached);
        fields.put_u64(salt);
        fields.put_u32(size);
        fields.put_u128(header.partition.topic.0.as_u128());
        fields.put_i32(header.partition.index);
        fields.put_u64(header.key.0);
        fields.put_i64(header.offsets.start.0);
        fields.put_i64(header.offsets.end.0);
        fields.put_i32(reached.map_or(-1, |reached| reached.epoch.0));
        fields.put_i64(reached.map_or(-1, |reached| reached.start.0));
        envelope.put_u8(VERSION);
        envelope.put_u32(crc32c::crc32c(checked));
    }

    /// Returns `None` unless `bytes` are one whole and sound entry.
    pub(super) fn decode(mut bytes: Vec<u8>) -> Option<Self> {
        let Envelope { header, .. } = Envelope::decode_sound(&bytes).filter(|found| found.size == bytes.len())?;
        Some(Self { header, batches: bytes.split_off(Self::OVERHEAD) })
    }
}

impl Envelope {
    /// The positions of the entries that have this salt, be they sound or not.
    pub(super) fn find_all(file: &[u8], salt: u64) -> Vec<usize> {
        memmem::find_iter(file, &salt.to_be_bytes()).filter_map(|found| found.checked_sub(CHECKED_FROM)).collect()
    }

    /// What an entry has in the place of its salt, unless that is blank.
    pub(super) fn unchecked_salt(entry: &[u8]) -> Option<u64> {
        entry.get(CHECKED_FROM..)?.try_get_u64().ok().filter(|salt| *salt != 0)
    }

    /// Reads the start of an entry, if the whole entry is sound.
    pub(super) fn decode_sound(bytes: &[u8]) -> Option<Self> {
        Self::decode(bytes).filter(|found| bytes.get(CHECKED_FROM..found.size).map(crc32c::crc32c) == Some(found.crc))
    }

    /// Reads the start of an entry, and checks no checksum.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut bytes = bytes.get(..Entry::OVERHEAD)?;
        let (version, crc, salt, size) = (bytes.get_u8(), bytes.get_u32(), bytes.get_u64(), bytes.get_u32() as usize);
        let header = EntryHeader {
            partition: PartitionId { topic: TopicId::from_u128(bytes.get_u128()), index: bytes.get_i32() },
            key: JournalKey(bytes.get_u64()),
            offsets: Offset(bytes.get_i64())..Offset(bytes.get_i64()),
            reached: Some(EpochEntry { epoch: LeaderEpoch(bytes.get_i32()), start: Offset(bytes.get_i64()) })
                .filter(|reached| reached.epoch >= LeaderEpoch(0)),
        };
        (version == VERSION && size >= Entry::OVERHEAD).then_some(Self { salt, size, header, crc })
    }
}
