use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use raftsman_ids::{TopicId, TopicPartition};

use crate::directory::read_topic_id;
use crate::error::{During, Result, if_present};
use crate::small_file::parent;

/// The directory that holds a node's partitions. Its methods block.
#[derive(Clone, Debug)]
pub struct LogDir {
    root: PathBuf,
}

/// No partition's directory has this name, since it ends in no number.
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
            let entry = entry.reading(&self.root)?;
            let partition = entry.file_name().to_str().and_then(TopicPartition::parse);
            if let Some(partition) = partition.filter(|_| entry.path().is_dir()) {
                found.push((partition, read_topic_id(&entry.path())?));
            }
        }
        found.sort();
        Ok(found)
    }

    /// Moves a partition that is not open into the trash. For an open one there is [`Log::delete`](crate::Log::delete).
    pub fn discard(&self, partition: &TopicPartition) -> Result<()> {
        move_to_trash(&self.path_of(partition))
    }

    /// Frees the space of deleted partitions. Call it at start, and after deleting.
    pub fn empty_trash(&self) -> Result<()> {
        let trash = self.root.join(TRASH);
        for entry in if_present(fs::read_dir(&trash)).opening(&trash)?.into_iter().flatten() {
            let path = entry.reading(&trash)?.path();
            if_present(fs::remove_dir_all(&path)).writing(&path)?;
        }
        Ok(())
    }

    pub(crate) fn sync_file_system(&self) -> Result<()> {
        let root = File::open(&self.root).opening(&self.root)?;
        rustix::fs::syncfs(root).map_err(io::Error::from).writing(&self.root)
    }
}

/// Needs no fsync: a directory that a crash brings back still has its topic id, and is deleted again.
pub(crate) fn move_to_trash(partition: &Path) -> Result<()> {
    let trash = parent(partition).join(TRASH);
    fs::create_dir_all(&trash).writing(&trash)?;
    // A partition's own name may leave no room for a suffix.
    let target = trash.join(format!("{:032x}", fastrand::u128(..)));
    if_present(fs::rename(partition, target)).map(drop).writing(partition)
}
