//! The map from each key to its latest offset, which Kafka calls the offset map.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::atomic::AtomicBool;

use raftsman_ids::Offset;

use super::transactions::CleanedTxns;
use super::{StepError, walk};
use crate::segment::Segment;

/// The latest offset of each key in a stretch of the log, in a table of fixed size.
///
/// A key is known by 128 bits of SipHash under a secret of this map's own, so nobody can choose keys that collide.
pub(super) struct OffsetMap {
    secret: RandomState,
    slots: Vec<Slot>,
    /// How many more keys fit.
    room: usize,
    /// The first offset that was put in. Slots count from it.
    base: Option<Offset>,
    end: Offset,
}

/// One key: four words of digest, then the offset counted from one. A free slot is all zeros, so the table is allocated
/// untouched, and takes memory only as it is used.
type Slot = [u32; 5];

/// Probing slows sharply in a table that is fuller than this.
const MAX_LOAD_PERCENT: usize = 80;

impl OffsetMap {
    /// Maps the records that were not aborted, from `from` on, until they end or the table is full.
    pub(super) fn build<'a>(
        segments: impl Iterator<Item = &'a Segment> + Clone,
        from: Offset,
        txns: &CleanedTxns,
        max_bytes: usize,
        stop: &AtomicBool,
    ) -> Result<Self, StepError> {
        let max_keys = (max_bytes / size_of::<Slot>() * MAX_LOAD_PERCENT / 100).max(1);
        let mut records = 0;
        for segment in segments.clone() {
            walk(segment, from, stop, |_, batch| {
                records += usize::try_from(batch.record_count()).unwrap_or(0);
                Ok(records < max_keys)
            })?;
        }
        let room = records.clamp(1, max_keys);
        let slots = vec![[0; 5]; (room * 100).div_ceil(MAX_LOAD_PERCENT)];
        let mut map = Self { secret: RandomState::new(), slots, room, base: None, end: from };
        for segment in segments {
            let whole = walk(segment, from, stop, |scan, header| {
                let counts = !header.is_control() && !txns.is_aborted(header);
                scan.inspect(|batch| {
                    let mut records = batch.records();
                    while let Some(record) = records.next_record()? {
                        let key = record.key.filter(|_| record.offset >= from && counts);
                        if key.is_some_and(|key| !map.put(key, record.offset)) {
                            map.end = record.offset;
                            return Ok(false);
                        }
                    }
                    map.end = header.end_offset();
                    Ok(true)
                })
            })?;
            if !whole {
                break;
            }
        }
        Ok(map)
    }

    /// Where the mapped stretch ends.
    pub(super) fn end(&self) -> Offset {
        self.end
    }

    pub(super) fn latest(&self, key: &[u8]) -> Option<Offset> {
        let base = self.base?;
        let [.., counted] = self.slots[self.find(self.digest(key))];
        Some(base + counted.checked_sub(1)?.into())
    }

    /// Records a key's latest offset. Returns false if there is no room.
    fn put(&mut self, key: &[u8], offset: Offset) -> bool {
        let Ok(counted) = u32::try_from(offset - *self.base.get_or_insert(offset) + 1) else { return false };
        let digest @ [a, b, c, d] = self.digest(key);
        let index = self.find(digest);
        if let [.., 0] = self.slots[index] {
            let Some(room) = self.room.checked_sub(1) else { return false };
            self.room = room;
        }
        self.slots[index] = [a, b, c, d, counted];
        true
    }

    /// The slot that has the digest, or else the free one where it belongs.
    fn find(&self, digest: [u32; 4]) -> usize {
        let bits = u128::from(digest[0]) << 32 | u128::from(digest[1]);
        let mut index = ((bits * self.slots.len() as u128) >> 64) as usize;
        loop {
            let [held @ .., counted] = self.slots[index];
            if counted == 0 || held == digest {
                return index;
            }
            index = if index + 1 == self.slots.len() { 0 } else { index + 1 };
        }
    }

    fn digest(&self, key: &[u8]) -> [u32; 4] {
        let mut hasher = self.secret.build_hasher();
        key.hash(&mut hasher);
        let first = hasher.finish();
        hasher.write_u8(0);
        let second = hasher.finish();
        [(first >> 32) as u32, first as u32, (second >> 32) as u32, second as u32]
    }
}
