//! The latest snapshot: its place in the Raft log, and the image.

use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use raftsman_host::sync::JobLock;

use super::Snapshot;
use super::proto::RaftProto;
use crate::files::SNAPSHOT;

/// The snapshot, on disk and in memory. Every method but `current` blocks.
pub(crate) struct SnapshotFile {
    directory: PathBuf,
    writing: JobLock<()>,
    current: Mutex<Option<Snapshot>>,
}

impl SnapshotFile {
    pub(super) fn open(directory: &Path) -> io::Result<Self> {
        let current = Mutex::new(Option::from_message(SNAPSHOT.read(directory)?)?);
        Ok(Self { directory: directory.to_owned(), writing: JobLock::default(), current })
    }

    pub(crate) fn write(directory: &Path, snapshot: &Snapshot) -> io::Result<()> {
        SNAPSHOT.replace(directory, &snapshot.to_message())
    }

    pub(super) fn current(&self) -> Option<Snapshot> {
        self.current.lock().clone()
    }

    pub(super) fn replace(&self, snapshot: Snapshot) -> io::Result<()> {
        let _writing = self.writing.lock();
        // A snapshot that the leader sent may have overtaken one that was being built.
        if self.current.lock().as_ref().is_some_and(|current| current.meta.last_log_id > snapshot.meta.last_log_id) {
            return Ok(());
        }
        Self::write(&self.directory, &snapshot)?;
        *self.current.lock() = Some(snapshot);
        Ok(())
    }
}
