//! Stray partitions: directories that the cluster neither assigns to this node nor has told it to delete. They are
//! moved to `stray/<time>/`, and only an operator removes or adopts them (rule 13).

use std::path::Path;

use raftsman_host::fs::{self, if_present, parent};
use raftsman_ids::{Timestamp, TopicId, TopicPartition};
use serde::{Deserialize, Serialize};

use super::LogDir;
use crate::directory::{TOPIC_ID, file_name};
use crate::error::{During, Result};
use crate::small_file;

const STRAY: &str = "stray";

/// A partition's directory that has been set aside.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stray {
    pub partition: TopicPartition,
    pub topic_id: Option<TopicId>,
    /// Where it is now, relative to the data directory.
    pub path: String,
}

impl LogDir {
    /// Moves a partition that is not open out of the way, and returns where it now is.
    pub fn set_aside(&self, partition: &TopicPartition, now: Timestamp) -> Result<String> {
        let mut paths = (now.0 / 1000..).map(|seconds| format!("{STRAY}/{seconds}/{partition}"));
        let path =
            paths.find(|path| !fs::exists(&self.root.join(path)).unwrap_or(false)).expect("the names never run out");
        let target = self.root.join(&path);
        fs::create_dir_all(parent(&target)).writing(&target)?;
        // The folder must be durable first, or a power cut could keep the rename and lose where it led.
        target.ancestors().skip(2).take(2).try_for_each(small_file::sync_path)?;
        fs::rename(&self.path_of(partition), &target).writing(&target)?;
        [parent(&target), &self.root].into_iter().try_for_each(small_file::sync_path)?;
        Ok(path)
    }

    /// The stray partitions, in the order in which they were set aside.
    pub fn strays(&self) -> Result<Vec<Stray>> {
        let (root, mut strays) = (self.root.join(STRAY), Vec::new());
        for folder in if_present(fs::read_dir(&root)).opening(&root)?.into_iter().flatten() {
            let folder = folder.reading(&root)?;
            let Some(name) = file_name(&folder).filter(|_| fs::is_dir(&folder)) else { continue };
            strays.extend(Self::new(&folder).list()?.into_iter().map(|(partition, topic_id)| Stray {
                path: format!("{STRAY}/{name}/{partition}"),
                partition,
                topic_id,
            }));
        }
        strays.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(strays)
    }

    /// Moves the stray at `path` into the place of `partition`, without its topic id so that it opens as the new
    /// topic's. Done again, it changes nothing.
    pub fn adopt(&self, path: &str, partition: &TopicPartition, now: Timestamp) -> Result<()> {
        let (stray, target) = (self.root.join(path), self.path_of(partition));
        if !Path::new(path).starts_with(STRAY) || !fs::is_dir(&stray) {
            return Ok(());
        }
        if fs::exists(&target).unwrap_or(false) {
            self.set_aside(partition, now)?;
        }
        small_file::remove(&stray.join(TOPIC_ID))?;
        small_file::sync_path(&stray)?;
        fs::rename(&stray, &target).writing(&stray)?;
        // The folder stays if other strays are in it.
        let _ = fs::remove_dir(parent(&stray));
        self.sync()
    }
}
