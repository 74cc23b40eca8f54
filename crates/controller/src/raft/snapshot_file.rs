//! The latest snapshot: its place in the Raft log, and the image.

use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::Snapshot;
use crate::files;

pub(super) const SNAPSHOT: &str = "snapshot";

/// Every method blocks, but for `current`.
pub(crate) struct SnapshotFile {
    directory: PathBuf,
    writing: Mutex<()>,
    current: Mutex<Option<Snapshot>>,
}

impl SnapshotFile {
    pub(super) fn open(directory: &Path) -> io::Result<Self> {
        let current = Mutex::new(Self::read(directory)?);
        Ok(Self { directory: directory.to_owned(), writing: Mutex::default(), current })
    }

    pub(super) fn read(directory: &Path) -> io::Result<Option<Snapshot>> {
        Ok(files::read(&directory.join(SNAPSHOT))?.map(|(meta, snapshot)| Snapshot { meta, snapshot }))
    }

    pub(crate) fn write(directory: &Path, snapshot: &Snapshot) -> io::Result<()> {
        files::replace(&directory.join(SNAPSHOT), &(&snapshot.meta, &snapshot.snapshot))
    }

    pub(super) fn current(&self) -> Option<Snapshot> {
        self.current.lock().clone()
    }

    pub(super) fn replace(&self, snapshot: Snapshot) -> io::Result<()> {
        let _writing = self.writing.lock();
        // One that the leader sent may have overtaken one that was being built.
        if self.current.lock().as_ref().is_some_and(|current| current.meta.last_log_id > snapshot.meta.last_log_id) {
            return Ok(());
        }
        Self::write(&self.directory, &snapshot)?;
        *self.current.lock() = Some(snapshot);
        Ok(())
    }
}
