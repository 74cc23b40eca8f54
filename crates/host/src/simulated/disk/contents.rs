//! A file's bytes, in the page cache and on the disk.

use std::time::SystemTime;

/// A disk writes a sector whole or not at all.
const SECTOR_BYTES: usize = 512;
/// Room is taken in blocks of this size.
pub(super) const BLOCK_BYTES: u64 = 4096;

#[derive(Clone, Default)]
pub(in crate::simulated) struct Contents {
    pub(in crate::simulated) cached: Sparse,
    pub(super) durable: Sparse,
    /// The writes that only the cache has, each with its number in the disk's order.
    dirty: Vec<(u64, Write)>,
    /// The room that was taken without making the file longer.
    pub(super) preallocated: u64,
    pub(in crate::simulated) modified: Option<SystemTime>,
}

/// Bytes, and then zeros up to `size`, which take no memory.
#[derive(Clone, Default)]
pub(in crate::simulated) struct Sparse {
    bytes: Vec<u8>,
    pub(in crate::simulated) size: u64,
}

#[derive(Clone)]
pub(in crate::simulated) enum Write {
    Bytes { position: usize, bytes: Vec<u8> },
    Resize(u64),
}

impl Contents {
    pub(super) fn blocks(&self) -> u64 {
        self.cached.size.max(self.preallocated).div_ceil(BLOCK_BYTES)
    }

    pub(super) fn write(&mut self, number: u64, write: Write) {
        if matches!(write, Write::Resize(_)) {
            self.preallocated = 0;
        }
        self.cached.apply(&write);
        self.dirty.push((number, write));
    }

    /// Ends a sync of the writes up to `number`. If it failed, Linux takes them for clean all the same, so a later
    /// sync succeeds without them.
    pub(super) fn finish_sync(&mut self, number: u64, has_succeeded: bool) {
        for (_, write) in self.dirty.drain(..self.dirty.partition_point(|(made, _)| *made <= number)) {
            if has_succeeded || matches!(write, Write::Resize(_)) {
                self.durable.apply(&write);
            }
        }
    }

    /// Keeps none of the dirty writes, or those up to some point. Of those, some sectors may be missing too.
    pub(super) fn lose_power(&mut self, chance: &mut fastrand::Rng) {
        if !self.dirty.is_empty() {
            let (kept, is_torn) = (if chance.bool() { chance.usize(..=self.dirty.len()) } else { 0 }, chance.bool());
            for (_, write) in self.dirty.drain(..).take(kept) {
                for sector in write.by_sector().iter().filter(|part| !is_torn || part.is_resize() || chance.u8(..4) > 0)
                {
                    self.durable.apply(sector);
                }
            }
        }
        self.cached = self.durable.clone();
    }

    pub(super) fn flip_bit(&mut self, position: usize, bit: u8) {
        for copy in [&mut self.cached, &mut self.durable] {
            copy.bytes.get_mut(position).into_iter().for_each(|byte| *byte ^= 1 << bit);
        }
    }
}

impl Sparse {
    pub(in crate::simulated) fn read_at(&self, buffer: &mut [u8], position: u64) -> usize {
        let length = buffer.len().min(self.size.saturating_sub(position) as usize);
        let held = self.bytes.get(position as usize..).unwrap_or_default();
        let (copied, zeros) = buffer[..length].split_at_mut(length.min(held.len()));
        copied.copy_from_slice(&held[..copied.len()]);
        zeros.fill(0);
        length
    }

    pub(in crate::simulated) fn to_vec(&self) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        bytes.resize(self.size as usize, 0);
        bytes
    }

    fn apply(&mut self, write: &Write) {
        self.size = write.size_after(self.size);
        match write {
            Write::Resize(size) => self.bytes.truncate(*size as usize),
            Write::Bytes { position, bytes } => {
                self.bytes.resize(self.bytes.len().max(position + bytes.len()), 0);
                self.bytes[*position..][..bytes.len()].copy_from_slice(bytes);
            }
        }
    }
}

impl Write {
    pub(super) fn size_after(&self, size: u64) -> u64 {
        match self {
            Self::Resize(size) => *size,
            Self::Bytes { position, bytes } => size.max((position + bytes.len()) as u64),
        }
    }

    fn is_resize(&self) -> bool {
        matches!(self, Self::Resize(_))
    }

    fn by_sector(self) -> Vec<Self> {
        let Self::Bytes { mut position, bytes } = self else { return vec![self] };
        let (first, rest) = bytes.split_at(bytes.len().min(SECTOR_BYTES - position % SECTOR_BYTES));
        let sectors = [first].into_iter().chain(rest.chunks(SECTOR_BYTES)).map(|bytes| {
            position += bytes.len();
            Self::Bytes { position: position - bytes.len(), bytes: bytes.to_vec() }
        });
        sectors.collect()
    }
}
