//! The directory that holds a node's partitions: listing them, and deleting them.

mod stray;

use std::io;
use std::path::{Path, PathBuf};

use raftsman_host::fs::{self, if_present};
use raftsman_host::random;
use raftsman_ids::{TopicId, TopicPartition};

use crate::directory::{TOPIC_ID, file_name, read_topic_id};
use crate::error::{During, Result};
use crate::garbage::Garbage;
use crate::room::{Claim, Room};
use crate::small_file;
pub use stray::Stray;

/// The directory that holds a node's partitions. Its methods block.
#[derive(Clone, Debug)]
pub struct LogDir {
    root: PathBuf,
}

/// Where deleted partitions wait to be removed. No partition's directory has this name, since it ends in no number.
const TRASH: &str = "trash";

impl LogDir {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    pub fn path_of(&self, partition: &TopicPartition) -> PathBuf {
        self.root.join(partition.to_string())
    }

    /// The partitions on disk. One with no topic id was never synced, and any topic of its name may adopt it.
    pub fn list(&self) -> Result<Vec<(TopicPartition, Option<TopicId>)>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.root).opening(&self.root)? {
            let path = entry.reading(&self.root)?;
            let partition = file_name(&path).and_then(TopicPartition::parse);
            if let Some(partition) = partition.filter(|_| fs::is_dir(&path)) {
                found.push((partition, read_topic_id(&path)?));
            }
        }
        found.sort();
        Ok(found)
    }

    pub fn topic_id_of(&self, partition: &TopicPartition) -> Result<Option<TopicId>> {
        read_topic_id(&self.path_of(partition))
    }

    /// Whether a partition's directory is certain to hold not one byte.
    pub fn is_blank(&self, partition: &TopicPartition) -> bool {
        let is_empty_file = |entry: io::Result<PathBuf>| {
            entry.and_then(|path| fs::metadata(&path)).is_ok_and(|file| file.is_file && file.size == 0)
        };
        if_present(fs::read_dir(&self.path_of(partition)))
            .is_ok_and(|files| files.into_iter().flatten().all(is_empty_file))
    }

    /// Checks that a partition has a directory, or that the disk has room to make one.
    pub fn claim_room_for(&self, partition: &TopicPartition, reserve_bytes: u64, claim: Claim) -> Result<()> {
        match Room::claim(&self.root, reserve_bytes, claim, 0) {
            Err(shortage) if !fs::is_dir(&self.path_of(partition)) => Err(shortage.into()),
            _ => Ok(()),
        }
    }

    /// Moves a partition that is not open into the trash. That is durable after [`Self::sync`].
    pub fn discard(&self, partition: &TopicPartition) -> Result<()> {
        let (path, trash) = (self.path_of(partition), self.root.join(TRASH));
        // A partition's own name may leave no room for a suffix.
        let target = trash.join(format!("{:032x}", random::u128()));
        match fs::create_dir_all(&trash).and_then(|()| if_present(fs::rename(&path, &target))) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => remove_in_place(&path),
            moved => moved.map(drop),
        }
        .writing(&path)
    }

    pub fn sync(&self) -> Result<()> {
        small_file::sync_path(&self.root)
    }

    /// What deleted partitions have left to remove. Call it at start, and after deleting.
    pub fn trash(&self) -> Result<Garbage> {
        let list = |directory: &Path| {
            let entries = if_present(fs::read_dir(directory)).opening(directory)?;
            entries.into_iter().flatten().collect::<io::Result<Vec<_>>>().reading(directory)
        };
        let (directories, mut files) = (list(&self.root.join(TRASH))?, Vec::new());
        for directory in &directories {
            files.extend(list(directory)?.into_iter().filter(|path| !fs::is_dir(path)));
        }
        Ok(Garbage { files, directories })
    }

    /// Syncs every log at once, and whatever else is on their file system.
    pub fn sync_file_system(&self) -> Result<()> {
        Ok(fs::sync_file_system(&self.root)?)
    }
}

/// Removes a partition where it lies, on a disk too full to move it. The topic id goes last, so that after a crash the
/// rest is still known to be deleted.
fn remove_in_place(partition: &Path) -> io::Result<()> {
    for entry in if_present(fs::read_dir(partition))?.into_iter().flatten() {
        let path = entry?;
        if file_name(&path) != Some(TOPIC_ID) {
            fs::remove_if_present(&path)?;
        }
    }
    fs::remove_tree_if_present(partition)
}
