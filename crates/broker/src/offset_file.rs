//! The checkpoint files of high watermarks and of the log cleaner.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use raftsman_host::sync::JobLock;
use raftsman_ids::{Offset, TopicPartition};
use raftsman_log::OffsetCheckpoint;

type Offsets = BTreeMap<TopicPartition, Offset>;

/// A checkpoint file with an offset for each partition, which is written only when it would change. Every method
/// blocks.
pub(crate) struct OffsetFile {
    path: PathBuf,
    /// What the file was last seen or made to hold. `None` if it is garbled.
    held: JobLock<Option<Offsets>>,
}

impl OffsetFile {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, held: JobLock::default() }
    }

    pub(crate) fn load(&self) -> OffsetCheckpoint {
        self.reload().1
    }

    /// Reads the file again, and returns what it was thought to hold and what it does.
    pub(crate) fn reload(&self) -> (Option<Offsets>, OffsetCheckpoint) {
        let mut held = self.held.lock();
        let found = OffsetCheckpoint::read(&self.path);
        (std::mem::replace(&mut held, found.garbled.is_none().then(|| found.offsets.clone())), found)
    }

    pub(crate) fn get(&self, partition: &TopicPartition) -> Option<Offset> {
        self.held.lock().as_ref()?.get(partition).copied()
    }

    /// Replaces the contents. `offsets` is run through under the file's lock, so it cannot bring back what
    /// [`Self::forget`] has removed.
    pub(crate) fn store<'a>(&self, offsets: impl Iterator<Item = (&'a TopicPartition, Offset)>) -> io::Result<()> {
        let mut held = self.held.lock();
        self.write(&mut held, offsets.map(|(partition, offset)| (partition.clone(), offset)).collect())
    }

    /// Drops the entries of deleted replicas. Entries go by name, so these must go before the names are used again.
    pub(crate) fn forget(&self, deleted: &BTreeSet<TopicPartition>) -> io::Result<()> {
        let mut held = self.held.lock();
        let mut offsets = held.clone().unwrap_or_else(|| OffsetCheckpoint::read(&self.path).offsets);
        let before = offsets.len();
        offsets.retain(|partition, _| !deleted.contains(partition));
        if offsets.len() == before { Ok(()) } else { self.write(&mut held, offsets) }
    }

    fn write(&self, held: &mut Option<Offsets>, offsets: Offsets) -> io::Result<()> {
        if held.as_ref() != Some(&offsets) {
            OffsetCheckpoint::write(&self.path, offsets.iter().map(|(partition, offset)| (partition, *offset)))?;
            *held = Some(offsets);
        }
        Ok(())
    }
}
