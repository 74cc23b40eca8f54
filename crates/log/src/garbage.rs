//! Files that wait to be removed. There may be tens of thousands, so the caller removes them in steps, at its own pace.

use std::path::PathBuf;

use raftsman_host::fs;

use crate::error::{During, Result};
use crate::small_file;

/// The files that one step renames or removes. A sync of another log may have to wait for as many.
pub(crate) const FILES_PER_STEP: usize = 128;

/// Files and directories that nothing uses any more. If they are never removed, the next start finds them.
#[derive(Default)]
#[must_use = "remove the files"]
pub struct Garbage {
    pub(crate) files: Vec<PathBuf>,
    /// These go after the files, with whatever they still hold.
    pub(crate) directories: Vec<PathBuf>,
}

impl Garbage {
    /// Removes some of it, and returns whether any is left. Blocks on the disk.
    pub fn remove_some(&mut self) -> Result<bool> {
        for _ in 0..FILES_PER_STEP {
            if let Some(file) = self.files.pop() {
                small_file::remove(&file)?;
            } else if let Some(directory) = self.directories.pop() {
                fs::remove_tree_if_present(&directory).writing(&directory)?;
            }
        }
        Ok(!self.files.is_empty() || !self.directories.is_empty())
    }
}
