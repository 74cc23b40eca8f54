//! A node's journal, by which one fsync makes small appends to many logs durable.
//!
//! An entry is a copy of the batches that a log has in its segments and has yet to sync there. After a power cut the log
//! appends again whatever it has lost. Entries do not depend on each other or on their order, and one that is no longer
//! needed does no harm, so a file is simply written over once its logs have synced their segments.

mod entry;
mod file;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use raftsman_host::fs::{self, if_present};
use raftsman_host::sync::JobLock;
use raftsman_ids::{Offset, PartitionId};

pub(crate) use self::entry::{Entry, EntryHeader};
use self::file::{BLOCK_BYTES, Buffer, Places, Writer};
use crate::directory::file_name;
use crate::error::{During, Result};
use crate::file_cache::CachedFile;
use crate::room::{Claim, Room};
use crate::small_file;

/// The journal's directory. No partition's has this name, since it ends in no number.
const JOURNAL: &str = "journal";
/// The most files. Logs are asked to sync when half of them are needed, which leaves the rest for the meantime.
const MAX_FILES: usize = 32;
/// The files that are kept ready. To make one takes several syncs, which no commit should wait for.
const SPARE_FILES: usize = 2;
/// The journal takes no more than one part in this many of its disk.
const MAX_DISK_SHARE: u64 = 32;
/// The most bytes of batches in an entry. To write more than this twice costs more than to sync their segment.
const MAX_ENTRY_BYTES: usize = 256 << 10;

/// The files in which a node's logs share their syncs. Its methods block.
pub struct Journal {
    path: PathBuf,
    file_bytes: usize,
    reserve_bytes: u64,
    /// Held through each write and its sync. It is taken before `state`.
    writing: JobLock<Writing>,
    /// Never held through a sync, since every log that is opened looks here.
    state: JobLock<Files>,
    /// Held while files are made or removed. Commits go on meanwhile.
    directory_turn: JobLock<()>,
}

#[derive(Default)]
struct Files {
    by_number: BTreeMap<u64, JournalFile>,
    /// The file that is being filled.
    filling: Option<u64>,
}

#[derive(Default)]
struct Writing {
    writer: Option<Writer>,
    buffer: Buffer,
}

struct JournalFile {
    places: Places,
    /// The partitions whose segments may still lack what the file holds.
    needed_by: BTreeSet<PartitionId>,
    state: FileState,
}

#[derive(Clone, Copy, PartialEq)]
enum FileState {
    /// The file holds only zeros, and is durable.
    Blank,
    Used,
    /// The file takes no entries, since it may not be durable, a write to it has failed, or it is being removed.
    Retired,
}

/// What must be done for the journal to go on taking entries.
#[derive(Clone, Copy, Default)]
pub struct JournalNeeds {
    /// It is time to call [`Journal::add_spare_file`].
    pub spare_file: bool,
    /// It is time to [seal](Journal::seal) and [release](Journal::release) files.
    pub release: bool,
}

/// An entry whose batches are yet to be copied from their segment.
pub(crate) struct PendingEntry {
    pub(crate) header: EntryHeader,
    pub(crate) segment: Arc<CachedFile>,
    pub(crate) bytes: Range<u32>,
    pub(crate) is_durable: bool,
}

/// The files that take no more entries, and can be used again once their partitions have synced their segments.
#[must_use = "give it to Journal::release"]
pub struct SealedFiles {
    numbers: Vec<u64>,
    pub partitions: BTreeSet<PartitionId>,
}

impl Journal {
    /// Opens the journal in a data directory, and finds the entries that an unclean stop left. It grows to `max_bytes`.
    pub fn open(data_dir: &Path, max_bytes: u64, reserve_bytes: u64) -> Result<Self> {
        let (path, mut files, mut buffer) = (data_dir.join(JOURNAL), Files::default(), Buffer::default());
        for found in if_present(fs::read_dir(&path)).opening(&path)?.into_iter().flatten() {
            let found = found.reading(&path)?;
            let Some(number) = file_name(&found).and_then(|name| name.parse().ok()) else { continue };
            let places = file::find_entries(&found, &mut buffer)?;
            let needed_by = places.keys().copied().collect();
            let state = if places.is_empty() { FileState::Retired } else { FileState::Used };
            files.by_number.insert(number, JournalFile { places, needed_by, state });
        }
        let share = Room::look(data_dir, reserve_bytes).map_or(u64::MAX, |room| room.size / MAX_DISK_SHARE);
        let file_bytes = max_bytes.min(share).min(u32::MAX.into()) as usize / MAX_FILES / BLOCK_BYTES * BLOCK_BYTES;
        let (writing, directory_turn) = Default::default();
        Ok(Self { path, file_bytes, reserve_bytes, writing, state: JobLock::new(files), directory_turn })
    }

    /// Whether one entry can hold this many bytes of batches.
    pub(crate) fn takes(&self, bytes: u64) -> bool {
        bytes <= MAX_ENTRY_BYTES as u64 && bytes as usize + Entry::OVERHEAD <= self.file_bytes
    }

    /// Writes and syncs as many of the entries as there is room for, and marks those as durable.
    pub(crate) fn write(&self, mut entries: &mut [&mut PendingEntry]) -> Result<JournalNeeds> {
        let Writing { writer, buffer } = &mut *self.writing.lock();
        let mut needs = JournalNeeds::default();
        while let Some(first) = entries.first() {
            let mut files = self.state.lock();
            if !writer.as_ref().is_some_and(|writer| writer.has_room_for(first.bytes.len())) {
                (*writer, files.filling) = (None, None);
                *writer = self.next_file(&mut files)?;
                let needed = files.by_number.values().filter(|file| !file.needed_by.is_empty());
                let release = writer.is_none() || needed.count() >= MAX_FILES / 2;
                needs = JournalNeeds { spare_file: true, release };
            }
            let Some(open) = writer else { break };
            let file = files.by_number.get_mut(&open.number).expect("the writer's file is listed");
            let staged = open.stage(entries, buffer, |header, position| {
                file.places.entry(header.partition).or_default().push((header.offsets.end, position));
                file.needed_by.insert(header.partition);
            });
            drop(files);
            if let Err(error) = open.write(&staged) {
                self.state.lock().retire_filling();
                *writer = None;
                return Err(error);
            }
            entries.iter_mut().zip(&staged.copied).for_each(|(entry, is_copied)| entry.is_durable = *is_copied);
            entries = &mut entries[staged.copied.len()..];
        }
        Ok(needs)
    }

    /// Begins a file that no log needs, if there is one. The blank ones are kept for last.
    fn next_file(&self, files: &mut Files) -> Result<Option<Writer>> {
        let free = files.by_number.iter_mut().filter(|(_, file)| file.is_free());
        let Some((&number, file)) = free.min_by_key(|(_, file)| file.state == FileState::Blank) else {
            return Ok(None);
        };
        let writer = Writer::open(number, self.path_of(number), self.file_bytes);
        *file = JournalFile::empty(if writer.is_ok() { FileState::Used } else { FileState::Retired });
        files.filling = writer.is_ok().then_some(number);
        writer.map(Some)
    }

    /// Makes a blank file if the journal is short of spare ones, and it and the disk have room. Returns whether it did.
    pub fn add_spare_file(&self) -> Result<bool> {
        let (_turn, data_dir) = (self.directory_turn.lock(), fs::parent(&self.path));
        let Some(number) = self.state.lock().number_for_spare().filter(|_| self.takes(0)) else { return Ok(false) };
        if Room::claim(data_dir, self.reserve_bytes, Claim::Records, self.file_bytes as u64).is_err() {
            return Ok(false);
        }
        self.state.lock().by_number.insert(number, JournalFile::empty(FileState::Retired));
        fs::create_dir_all(&self.path).writing(&self.path)?;
        file::create_blank(&self.path_of(number), self.file_bytes)?;
        [&self.path, data_dir].into_iter().try_for_each(small_file::sync_path)?;
        self.state.lock().by_number.insert(number, JournalFile::empty(FileState::Blank));
        Ok(true)
    }

    /// Whether any file is known to hold an entry of the partition.
    pub fn holds(&self, partition: PartitionId) -> bool {
        self.state.lock().by_number.values().any(|file| file.places.contains_key(&partition))
    }

    /// Reads those of a partition's entries that end at `offset` or after it, in order of their ends. One that is torn,
    /// or has been written over, is `None`.
    pub(crate) fn read(
        &self,
        partition: PartitionId,
        offset: Offset,
    ) -> impl Iterator<Item = Result<(Offset, Option<Entry>)>> {
        // An entry is listed before it is written.
        let (_turn, mut found) = (self.holds(partition).then(|| self.writing.lock()), Vec::new());
        for (number, file) in &self.state.lock().by_number {
            let places = file.places.get(&partition).into_iter().flatten().filter(|(end, _)| *end >= offset);
            found.extend(places.map(|(end, position)| (*end, *number, *position)));
        }
        found.sort_unstable();
        found.into_iter().map(|(end, number, position)| Ok((end, file::read_entry(&self.path_of(number), position)?)))
    }

    /// Lists the files that are full. With `all`, the one that is being filled takes no more entries either.
    pub fn seal(&self, all: bool) -> SealedFiles {
        let writing = all.then(|| self.writing.lock());
        let files = &mut *self.state.lock();
        if let Some(mut writing) = writing {
            (*writing, files.filling) = Default::default();
        }
        let sealed = files.closed().filter(|(_, file)| !file.needed_by.is_empty());
        SealedFiles {
            numbers: sealed.clone().map(|(number, _)| number).collect(),
            partitions: sealed.flat_map(|(_, file)| &file.needed_by).copied().collect(),
        }
    }

    /// Notes that the partitions which `sealed` still names have synced their segments since it was made, or are gone.
    pub fn release(&self, sealed: SealedFiles) {
        let files = &mut *self.state.lock();
        for (_, file) in files.by_number.iter_mut().filter(|(number, _)| sealed.numbers.contains(number)) {
            file.needed_by.retain(|partition| !sealed.partitions.contains(partition));
        }
    }

    /// Removes the files that were used and that no log needs, so that deleted records do not live on in them.
    pub fn remove_unneeded(&self) -> Result<()> {
        self.remove(|file| file.state != FileState::Blank)
    }

    /// Removes every file. All logs must have been closed.
    pub fn remove_all(&self) -> Result<()> {
        self.release(self.seal(true));
        self.remove(|_| true)
    }

    fn remove(&self, is_chosen: impl Fn(&JournalFile) -> bool) -> Result<()> {
        let _turn = self.directory_turn.lock();
        let numbers = {
            let files = &mut *self.state.lock();
            let chosen = files.closed().filter(|(_, file)| file.needed_by.is_empty() && is_chosen(file));
            let numbers = Vec::from_iter(chosen.map(|(number, _)| number));
            files.by_number.extend(numbers.iter().map(|number| (*number, JournalFile::empty(FileState::Retired))));
            numbers
        };
        if !numbers.is_empty() {
            numbers.iter().try_for_each(|number| small_file::remove(&self.path_of(*number)))?;
            small_file::sync_path(&self.path)?;
            self.state.lock().by_number.retain(|number, _| !numbers.contains(number));
        }
        Ok(())
    }

    fn path_of(&self, number: u64) -> PathBuf {
        self.path.join(number.to_string())
    }
}

impl Files {
    /// The files, but for the one that is being filled.
    fn closed(&self) -> impl Iterator<Item = (u64, &JournalFile)> + Clone {
        self.by_number.iter().map(|(number, file)| (*number, file)).filter(|(number, _)| Some(*number) != self.filling)
    }

    fn retire_filling(&mut self) {
        if let Some(file) = self.filling.take().and_then(|number| self.by_number.get_mut(&number)) {
            file.state = FileState::Retired;
        }
    }

    /// The number under which to make a spare file, if one is wanted. It may replace a retired file.
    fn number_for_spare(&self) -> Option<u64> {
        if self.closed().filter(|(_, file)| file.is_free()).count() >= SPARE_FILES {
            return None;
        }
        let is_replaceable = |file: &JournalFile| file.state == FileState::Retired && file.needed_by.is_empty();
        (0..MAX_FILES as u64).find(|number| self.by_number.get(number).is_none_or(is_replaceable))
    }
}

impl JournalFile {
    fn empty(state: FileState) -> Self {
        Self { places: Places::new(), needed_by: BTreeSet::new(), state }
    }

    fn is_free(&self) -> bool {
        self.state != FileState::Retired && self.needed_by.is_empty()
    }
}
