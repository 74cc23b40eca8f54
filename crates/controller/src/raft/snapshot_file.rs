//! The latest snapshot: its place in the Raft log, and the image.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;
use raftsman_host::sync::JobLock;

use super::Snapshot;
use super::headroom::Headroom;
use super::proto::RaftProto;
use crate::files::SNAPSHOT;

/// The snapshot, on disk and in memory. Every method but `current` blocks.
pub(crate) struct SnapshotFile {
    directory: PathBuf,
    headroom: Arc<Headroom>,
    writing: JobLock<()>,
    current: Mutex<Option<Snapshot>>,
}

impl SnapshotFile {
    pub(super) fn open(directory: &Path, headroom: Arc<Headroom>) -> io::Result<Self> {
        let current = Mutex::new(Option::from_message(SNAPSHOT.read(directory)?)?);
        Ok(Self { directory: directory.to_owned(), headroom, writing: JobLock::default(), current })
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
        let message = snapshot.to_message();
        self.headroom.make_room(message.encoded_len() as u64)?;
        SNAPSHOT.replace(&self.directory, &message)?;
        self.headroom.handle_write();
        *self.current.lock() = Some(snapshot);
        Ok(())
    }
}
