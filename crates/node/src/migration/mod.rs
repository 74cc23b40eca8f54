//! The migration of a data directory from format 1, which release 0.1.0 wrote. Nothing else reads that format.
//!
//! Only the Raft state and the mark of a clean stop differ. Each Raft entry is translated under its own id, since the
//! nodes migrate separately and may disagree on what is committed. There are three steps, and a crash in any is harmless:
//!
//! 1. The new Raft state is staged in `raft/format-2/`. The directory is still of format 1, and a retry begins afresh.
//! 2. `meta.properties` is replaced. From here on the directory is of format 2, which 0.1.0 refuses.
//! 3. The staged files take the places of the old. Whoever opens the directory next finishes this step.

mod lost_entries;
mod metadata;
mod old_nodes;
mod raft;

use std::path::{Path, PathBuf};

use anyhow::bail;
use raftsman_controller::RAFT_DIRECTORY;
use raftsman_host::fs;
use tracing::info;

use crate::meta_properties::{FORMAT_VERSION, Meta};
pub(crate) use old_nodes::wait_until_stopped;

/// Where the new state is staged. It lies inside `raft/`, which may be a disk of its own.
const STAGED: &str = "format-2";
/// In format 1 this file held only a broker epoch.
const CLEAN_STOP: &str = "clean-stop";

/// A migration that is staged. Dropping it leaves the directory as it was.
pub(crate) struct Migration {
    data_dir: PathBuf,
    meta: Meta,
    /// What is wrong with the Raft state, of which only the readable part was staged.
    damage: Option<String>,
    is_committing: bool,
}

impl Migration {
    /// Translates the Raft state into `raft/format-2/`. This blocks.
    pub(crate) fn stage(data_dir: &Path, meta: Meta) -> anyhow::Result<Self> {
        let mut migration = Self { data_dir: data_dir.to_owned(), meta, damage: None, is_committing: false };
        let staged = migration.raft_directory();
        fs::remove_tree_if_present(&staged)?;
        // It holds users' credentials.
        fs::create_private_dir(&staged)?;
        let (state, damage) = raft::read(&data_dir.join(RAFT_DIRECTORY), &staged)?;
        let lost_entries = lost_entries::find_sign(data_dir, &state)?;
        migration.damage = damage.or(state.write(&staged)?).or(lost_entries);
        Ok(migration)
    }

    pub(crate) fn raft_directory(&self) -> PathBuf {
        self.data_dir.join(RAFT_DIRECTORY).join(STAGED)
    }

    /// Fails if the state is damaged. Format 1 kept no record of what was synced, so the node could not safely be refilled.
    pub(crate) fn refuse_damage(self) -> anyhow::Result<Self> {
        let Some(damage) = &self.damage else { return Ok(self) };
        bail!(
            "{damage}. If most controllers are sound, move the data directory away and start this node \
             with an empty one. Otherwise restore it from a copy, or go on with what is left by `raftsman cluster recover \
             --data-dir DIR`"
        )
    }

    /// Makes the directory one of format 2, with the staged state. This blocks.
    pub(crate) fn commit(mut self) -> anyhow::Result<()> {
        // Even a write that fails may have taken effect, and then the staged state is the only one that counts.
        self.is_committing = true;
        let meta = Meta { format: FORMAT_VERSION, ..self.meta };
        meta.write(&self.data_dir)?;
        resume(&self.data_dir, meta)
    }
}

impl Drop for Migration {
    fn drop(&mut self) {
        if !self.is_committing {
            let _ = fs::remove_tree_if_present(&self.raft_directory());
        }
    }
}

/// Finishes a migration that has been committed, if there is one. This blocks.
pub(crate) fn resume(data_dir: &Path, meta: Meta) -> anyhow::Result<()> {
    let raft = data_dir.join(RAFT_DIRECTORY);
    let staged = raft.join(STAGED);
    if meta.format < FORMAT_VERSION || !fs::exists(&staged)? {
        return Ok(());
    }
    // The process that replaced `meta.properties` may not have lived to sync it.
    fs::sync_dir(data_dir)?;
    let mark = fs::if_present(fs::read(&data_dir.join(CLEAN_STOP)))?.unwrap_or_default();
    if let Ok(epoch) = String::from_utf8_lossy(&mark).trim().parse() {
        raftsman_broker::mark_clean_stop(data_dir, epoch)?;
    }
    for path in fs::read_dir(&staged)?.collect::<Result<Vec<_>, _>>()? {
        let target = raft.join(path.file_name().unwrap_or_default());
        if fs::is_dir(&target) {
            fs::remove_tree_if_present(&target)?;
        }
        fs::rename(&path, &target)?;
    }
    fs::sync_dir(&raft)?;
    fs::remove_dir(&staged)?;
    fs::sync_dir(&raft)?;
    info!("migrated {} from format 1 to format {FORMAT_VERSION}", data_dir.display());
    Ok(())
}
