//! Changes to files and directories that survive a power cut.

use std::io;
use std::path::{Path, PathBuf};

use super::{File, create_dir_all, if_present, is_dir, remove_if_present, rename};

/// What [`replace`] adds to a file's name while it writes. A crash may leave such a file behind.
pub const TEMPORARY_EXTENSION: &str = "tmp";
/// How much [`rewrite_from`] holds in memory.
const REWRITE_BYTES: u64 = 1 << 20;

/// Why a change could not be made durable. A caller that needs only the cause converts it to an [`io::Error`].
#[derive(Debug, thiserror::Error)]
pub enum DurableError {
    /// No write or sync has failed, so it is safe to try again.
    #[error("cannot open {path:?}: {cause}")]
    Open { path: PathBuf, cause: io::Error },
    /// A write or a sync failed, so what the disk holds is unknown.
    #[error("cannot write {path:?}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
}

/// Replaces a file's contents atomically and durably: a crash leaves the old contents or the new.
pub fn replace(path: &Path, contents: &[u8]) -> Result<(), DurableError> {
    let temporary = path.with_added_extension(TEMPORARY_EXTENSION);
    let file = File::create(&temporary).map_err(opening(&temporary))?;
    let written = file.write_all_at(contents, 0).and_then(|()| file.sync_data());
    // On a full disk, the part that was written holds the last of the room.
    written.inspect_err(|_| _ = remove_if_present(&temporary)).map_err(writing(&temporary))?;
    rename(&temporary, path).map_err(writing(path))?;
    sync_if_present(parent(path))
}

/// Writes the bytes of a file from `position` on over themselves, unless the file is gone, so that its next sync is
/// sure to store them. After a failed fsync Linux may keep pages that never reached the disk, and count them as clean.
pub fn rewrite_from(path: &Path, mut position: u64) -> Result<(), DurableError> {
    let Some(file) = if_present(File::open_writable(path)).map_err(opening(path))? else { return Ok(()) };
    let end = file.size().map_err(opening(path))?;
    let mut buffer = Vec::new();
    while position < end {
        buffer.resize((end - position).min(REWRITE_BYTES) as usize, 0);
        file.read_exact_at(&mut buffer, position).map_err(opening(path))?;
        file.write_all_at(&buffer, position).map_err(writing(path))?;
        position += buffer.len() as u64;
    }
    Ok(())
}

/// Syncs a directory, which makes durable the creations, renames and removals in it.
pub fn sync_dir(path: &Path) -> Result<(), DurableError> {
    File::open(path).map_err(opening(path))?.sync_all().map_err(writing(path))
}

/// Syncs a file or a directory, unless it is gone.
pub fn sync_if_present(path: &Path) -> Result<(), DurableError> {
    let file = if_present(File::open(path)).map_err(opening(path))?;
    file.map_or(Ok(()), |file| file.sync_all().map_err(writing(path)))
}

/// Syncs the whole file system that holds `path`, which is faster than syncing thousands of files one by one.
pub fn sync_file_system(path: &Path) -> Result<(), DurableError> {
    let file = File::open(path).map_err(opening(path))?;
    file.sync_file_system().map_err(writing(path))
}

/// Makes a directory and its missing ancestors, and syncs the entry of each. `path` must be absolute.
pub fn create_dir_durably(path: &Path) -> Result<(), DurableError> {
    let Some(parent) = path.parent().filter(|_| !is_dir(path)) else { return Ok(()) };
    create_dir_durably(parent)?;
    create_dir_all(path).map_err(writing(path))?;
    sync_dir(parent)
}

/// The directory that holds `path`'s entry, which for a bare name is the current one.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl From<DurableError> for io::Error {
    fn from((DurableError::Open { cause, .. } | DurableError::Write { cause, .. }): DurableError) -> Self {
        cause
    }
}

fn opening(path: &Path) -> impl FnOnce(io::Error) -> DurableError {
    move |cause| DurableError::Open { path: path.into(), cause }
}

fn writing(path: &Path) -> impl FnOnce(io::Error) -> DurableError {
    move |cause| DurableError::Write { path: path.into(), cause }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fs;

    #[test]
    fn a_replacement_takes_over_what_a_crash_left_and_leaves_only_the_file() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("state");
        std::fs::write(root.path().join("state.tmp"), "a longer draft").unwrap();
        replace(&path, b"new").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(Vec::from_iter(fs::read_dir(root.path()).unwrap().flatten()), [path]);
    }

    #[test]
    fn a_failure_says_whether_anything_was_written() {
        let root = tempfile::tempdir().unwrap();
        assert!(matches!(replace(&root.path().join("missing/state"), b""), Err(DurableError::Open { .. })));
        create_dir_durably(&root.path().join("occupied/deep")).unwrap();
        assert!(matches!(replace(&root.path().join("occupied"), b""), Err(DurableError::Write { .. })));
    }
}
