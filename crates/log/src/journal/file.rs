//! One file of the journal. Each write begins at a new block, so that a torn one cannot harm an earlier one.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use raftsman_host::fs::{File, if_present};
use raftsman_host::random;
use raftsman_ids::{Offset, PartitionId};

use super::PendingEntry;
use super::entry::{Entry, EntryHeader, Envelope};
use crate::error::{During, Result};
use crate::small_file;

pub(super) const BLOCK_BYTES: usize = File::DIRECT_ALIGNMENT;
/// A blank file is written in steps of this size, so that a commit seldom queues behind much of it.
const BLANKING_BYTES: usize = 256 << 10;

/// The end offset and the position of each of a file's entries, by partition.
pub(super) type Places = HashMap<PartitionId, Vec<(Offset, u32)>>;

/// The file that is being filled.
pub(super) struct Writer {
    pub(super) number: u64,
    path: PathBuf,
    file: File,
    salt: u64,
    position: usize,
    capacity: usize,
}

/// The next write of a [`Writer`].
pub(super) struct Staged<'a> {
    blocks: &'a [u8],
    /// For each entry that was dealt with, whether it is in `blocks`.
    pub(super) copied: Vec<bool>,
}

/// Memory that is aligned for reads and writes which go past the page cache.
#[derive(Default)]
pub(super) struct Buffer(Vec<u8>);

impl Writer {
    pub(super) fn open(number: u64, path: PathBuf, capacity: usize) -> Result<Self> {
        let file = File::open_direct(&path).opening(&path)?;
        Ok(Self { number, path, file, salt: u64::from_be_bytes(random::secure_bytes()), position: 0, capacity })
    }

    pub(super) fn has_room_for(&self, batch_bytes: usize) -> bool {
        self.position + Entry::OVERHEAD + batch_bytes <= self.capacity
    }

    /// Lays out the first entries in `buffer`, as many as fit. `note` is told the position that each will have.
    pub(super) fn stage<'a>(
        &self,
        entries: &[&mut PendingEntry],
        buffer: &'a mut Buffer,
        mut note: impl FnMut(&EntryHeader, u32),
    ) -> Staged<'a> {
        let room = &mut buffer.aligned(self.capacity)[..self.capacity - self.position];
        let (mut length, mut copied) = (0, Vec::with_capacity(entries.len()));
        for PendingEntry { header, segment, bytes, .. } in entries.iter().map(|entry| &**entry) {
            let Some(entry) = room.get_mut(length..length + Entry::OVERHEAD + bytes.len()) else { break };
            // A log that has been cut or closed gets no entry, and one that cannot be read finds that out by itself.
            let read = segment.open().map(|file| file.read_exact_at(&mut entry[Entry::OVERHEAD..], bytes.start.into()));
            copied.push(matches!(read, Ok(Ok(()))));
            if copied.last() == Some(&true) {
                Entry::encode(self.salt, header, entry);
                note(header, (self.position + length) as u32);
                length += entry.len();
            }
        }
        let blocks = &mut room[..length.next_multiple_of(BLOCK_BYTES)];
        blocks[length..].fill(0);
        Staged { blocks, copied }
    }

    /// Writes and syncs what was last staged.
    pub(super) fn write(&mut self, Staged { blocks, .. }: &Staged<'_>) -> Result<()> {
        if !blocks.is_empty() {
            let written = self.file.write_all_at(blocks, self.position as u64);
            written.and_then(|()| self.file.sync_data()).writing(&self.path)?;
            self.position += blocks.len();
        }
        Ok(())
    }
}

/// Makes a file of zeros, in place of any other. A sync of blocks that were written before takes half as long.
pub(super) fn create_blank(path: &Path, size: usize) -> Result<()> {
    small_file::remove(path)?;
    let (file, mut buffer) = (File::open_direct(path).opening(path)?, Buffer::default());
    for position in (0..size).step_by(BLANKING_BYTES) {
        file.write_all_at(buffer.aligned(BLANKING_BYTES.min(size - position)), position as u64).writing(path)?;
    }
    file.sync_data().writing(path)
}

/// Finds the entries that were written to a file since it was last begun. They may yet prove torn.
pub(super) fn find_entries(path: &Path, buffer: &mut Buffer) -> Result<Places> {
    let file = File::open_direct(path).opening(path)?;
    let size = file.size().reading(path)?.min(u32::MAX.into()) as usize / BLOCK_BYTES * BLOCK_BYTES;
    let bytes = buffer.aligned(size);
    file.read_exact_at(bytes, 0).reading(path)?;
    let mut places = Places::new();
    // Entries are found by their salt, since a damaged length would lead past those of other logs.
    for position in salts_of(bytes).iter().flat_map(|salt| Envelope::find_all(bytes, *salt)) {
        if let Some(Envelope { header, .. }) = Envelope::decode(&bytes[position..]) {
            places.entry(header.partition).or_default().push((header.offsets.end, position as u32));
        }
    }
    Ok(places)
}

/// The salt of a file's first entry or, if that is damaged, all that it may have been. Entries that are left over from
/// an earlier salt do no harm.
fn salts_of(file: &[u8]) -> BTreeSet<u64> {
    let sound_at = |position: usize| Some(Envelope::decode_sound(file.get(position..)?)?.salt);
    if let Some(salt) = sound_at(0) {
        return [salt].into();
    }
    let later = Envelope::decode(file).map(|first| first.size).into_iter().chain((0..file.len()).step_by(BLOCK_BYTES));
    later.filter_map(sound_at).chain(Envelope::unchecked_salt(file)).collect()
}

/// Reads the entry at `position`, if a sound one is there.
pub(super) fn read_entry(path: &Path, position: u32) -> Result<Option<Entry>> {
    let Some(file) = if_present(File::open(path)).opening(path)? else { return Ok(None) };
    let left = file.size().reading(path)?.saturating_sub(position.into()) as usize;
    let read = |length: usize| {
        let mut bytes = vec![0; length.min(left)];
        file.read_exact_at(&mut bytes, position.into()).reading(path).map(|()| bytes)
    };
    let Some(Envelope { size, .. }) = Envelope::decode(&read(Entry::OVERHEAD)?) else { return Ok(None) };
    read(size).map(Entry::decode)
}

impl Buffer {
    fn aligned(&mut self, length: usize) -> &mut [u8] {
        if self.0.len() < length + BLOCK_BYTES {
            // Zeroed pages take no memory until they are written.
            self.0 = vec![0; length + BLOCK_BYTES];
        }
        let start = self.0.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        &mut self.0[start..start + length]
    }
}
