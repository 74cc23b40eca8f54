//! A segment's offset index and time index.

use std::sync::Arc;

use raftsman_host::fs::{self, if_present};
use serde::{Deserialize, Serialize};

use crate::error::{During, Result};
use crate::file_cache::CachedFile;
use crate::small_file;

/// A sorted file of entries in Kafka's format: a key of `KEY_BYTES`, then a value of four bytes.
///
/// Only the newest entries wait in memory, and the file is made when the first of them are written.
#[derive(Clone)]
pub(crate) struct Index<const KEY_BYTES: usize> {
    file: Arc<CachedFile>,
    written: u32,
    waiting: Vec<IndexEntry>,
    last: Option<IndexEntry>,
}

/// The `.index` file, which maps a batch's last offset, relative to the segment's base, to its position.
pub(crate) type OffsetIndex = Index<4>;

/// The `.timeindex` file, which maps the greatest timestamp so far to the relative last offset of the first batch that
/// has it.
pub(crate) type TimeIndex = Index<8>;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IndexEntry {
    pub(crate) key: i64,
    pub(crate) value: u32,
}

/// An index's length and last entry, which are enough to recognise its file without reading it through.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct IndexExtent {
    entries: u32,
    last: Option<IndexEntry>,
}

/// Entries are written this many at a time. Each job that searches the index copies the ones that wait.
const MAX_WAITING: usize = 128;

impl<const KEY_BYTES: usize> Index<KEY_BYTES> {
    const ENTRY_BYTES: usize = KEY_BYTES + 4;

    pub(crate) fn new(file: Arc<CachedFile>) -> Self {
        Self { file, written: 0, waiting: Vec::new(), last: None }
    }

    pub(crate) fn moved_to(&self, file: &Arc<CachedFile>) -> Self {
        Self { file: file.clone(), ..self.clone() }
    }

    pub(crate) fn size(&self) -> u64 {
        Self::position(self.len())
    }

    pub(crate) fn file(&self) -> &Arc<CachedFile> {
        &self.file
    }

    pub(crate) fn last(&self) -> Option<IndexEntry> {
        self.last
    }

    pub(crate) fn extent(&self) -> IndexExtent {
        IndexExtent { entries: self.len(), last: self.last }
    }

    pub(crate) fn is_full(&self, max_bytes: u32) -> bool {
        Self::position(self.len() + 1) > max_bytes.into()
    }

    pub(crate) fn push(&mut self, entry: IndexEntry) {
        self.waiting.push(entry);
        self.last = Some(entry);
    }

    pub(crate) fn write_if_due(&mut self) -> Result<()> {
        if self.waiting.len() >= MAX_WAITING { self.write() } else { Ok(()) }
    }

    pub(crate) fn write(&mut self) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let mut bytes = Vec::with_capacity(self.waiting.len() * Self::ENTRY_BYTES);
        for entry in &self.waiting {
            bytes.extend_from_slice(&entry.key.to_be_bytes()[8 - KEY_BYTES..]);
            bytes.extend_from_slice(&entry.value.to_be_bytes());
        }
        let file = if self.written == 0 { self.file.create() } else { self.file.open() }?;
        file.write_all_at(&bytes, Self::position(self.written)).writing(self.file.path())?;
        self.written = self.len();
        self.waiting = Vec::new();
        Ok(())
    }

    /// The index's file, if any entry has been written.
    pub(crate) fn written_file(&self) -> Option<Arc<CachedFile>> {
        (self.written > 0).then(|| self.file.clone())
    }

    /// The last entry that is `before` the target, and how many entries are.
    pub(crate) fn search(&self, before: impl Fn(IndexEntry) -> bool) -> Result<Option<(IndexEntry, u32)>> {
        match self.last {
            None => return Ok(None),
            Some(last) if before(last) => return Ok(Some((last, self.len()))),
            Some(_) => {}
        }
        let (mut low, mut high, mut found) = (0, self.len() - 1, None);
        while low < high {
            let middle = low.midpoint(high);
            let entry = self.get(middle)?;
            if before(entry) {
                low = middle + 1;
                found = Some((entry, low));
            } else {
                high = middle;
            }
        }
        Ok(found)
    }

    /// The last of the first `entries` and the one after it, as far as they exist.
    pub(crate) fn around(&self, entries: u32) -> Result<Vec<IndexEntry>> {
        (entries.saturating_sub(1)..self.len().min(entries + 1)).map(|index| self.get(index)).collect()
    }

    /// Keeps the first `entries`.
    pub(crate) fn cut(&mut self, entries: u32) -> Result<()> {
        self.last = entries.checked_sub(1).map(|index| self.get(index)).transpose()?;
        self.waiting.truncate(entries.saturating_sub(self.written) as usize);
        self.written = self.written.min(entries);
        self.file.renew();
        match self.written {
            0 => small_file::remove(self.file.path()),
            written => self.file.open()?.set_len(Self::position(written)).writing(self.file.path()),
        }
    }

    /// Goes on from the file as it was at `extent`. Returns false if the file does not hold that.
    pub(crate) fn restore(&mut self, extent: IndexExtent) -> Result<bool> {
        let path = self.file.path();
        let size = if_present(fs::metadata(path)).reading(path)?.map_or(0, |metadata| metadata.size);
        if size < Self::position(extent.entries) {
            return Ok(false);
        }
        self.written = extent.entries;
        if size > Self::position(extent.entries) {
            self.cut(extent.entries)?;
        }
        self.last = extent.entries.checked_sub(1).map(|index| self.get(index)).transpose()?;
        Ok(self.last == extent.last)
    }

    fn len(&self) -> u32 {
        self.written + self.waiting.len() as u32
    }

    fn position(index: u32) -> u64 {
        u64::from(index) * Self::ENTRY_BYTES as u64
    }

    fn get(&self, index: u32) -> Result<IndexEntry> {
        if let Some(waiting) = index.checked_sub(self.written) {
            return Ok(self.waiting[waiting as usize]);
        }
        let mut bytes = [0; 12];
        let read = self.file.open()?.read_exact_at(&mut bytes[8 - KEY_BYTES..], Self::position(index));
        read.reading(self.file.path())?;
        let [key @ .., a, b, c, d] = bytes;
        Ok(IndexEntry { key: i64::from_be_bytes(key), value: u32::from_be_bytes([a, b, c, d]) })
    }
}
