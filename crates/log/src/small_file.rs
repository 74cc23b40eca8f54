//! Files that are read and written whole.

use std::path::Path;

use raftsman_host::fs::{self, File, if_present};

use crate::error::{During, Result};

/// Replaces a file durably. A crash leaves the old contents or the new.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    Ok(fs::replace(path, contents)?)
}

/// Writes a file in place and without a sync. A crash may leave it empty or garbled.
pub(crate) fn overwrite(path: &Path, contents: &[u8]) -> Result<()> {
    File::create(path).opening(path)?.write_all_at(contents, 0).writing(path)
}

/// Writes a file over itself, unless it is gone, so that its next sync stores it even if an earlier one failed.
pub(crate) fn rewrite(path: &Path) -> Result<()> {
    Ok(fs::rewrite_from(path, 0)?)
}

/// Syncs a file or a directory, unless it is gone.
pub(crate) fn sync_path(path: &Path) -> Result<()> {
    Ok(fs::sync_if_present(path)?)
}

/// Removes a file, unless it is gone already.
pub(crate) fn remove(path: &Path) -> Result<()> {
    fs::remove_if_present(path).writing(path)
}

/// Reads a whole file, or returns `None` if there is none.
pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(fs::read(path)).reading(path)
}
