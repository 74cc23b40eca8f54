//! The thread that syncs the Raft log, so that a slow disk does not hold up Raft's heartbeats.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use raftsman_host::fs::{self, File};
use tokio::sync::watch;

use super::LogId;
use super::headroom::outlasting_descriptor_shortage;
use super::synced::{Synced, SyncedFile};

pub(super) type OnSynced = Box<dyn FnOnce(io::Result<()>) + Send>;

pub(super) struct Syncer {
    pub(super) sled: SledFiles,
    pub(super) file: SyncedFile,
    /// What sled has been given, and so what the next sync makes durable.
    pub(super) written: Arc<Mutex<Synced>>,
    /// The last entry that the log had before it was damaged, until it has as much again.
    pub(super) lost: Option<LogId>,
    pub(super) awaits_refill: watch::Sender<bool>,
}

impl Syncer {
    /// Serves requests to sync. One sync answers all who were waiting when it began, and after a failure none succeeds.
    pub(super) fn serve(mut self, requests: &mpsc::Receiver<OnSynced>) {
        while let Ok(first) = requests.recv() {
            let waiting: Vec<OnSynced> = std::iter::once(first).chain(requests.try_iter()).collect();
            if let Err(error) = outlasting_descriptor_shortage(|| self.sync()) {
                return waiting.into_iter().for_each(|then| then(Err(io::Error::new(error.kind(), error.to_string()))));
            }
            waiting.into_iter().for_each(|then| then(Ok(())));
        }
    }

    fn sync(&mut self) -> io::Result<()> {
        let written = *self.written.lock();
        self.sled.sync()?;
        self.file.store(Synced { last: written.last.max(self.lost), ..written })?;
        if self.lost.take_if(|lost| written.last >= Some(*lost)).is_some() {
            self.awaits_refill.send_replace(false);
        }
        Ok(())
    }
}

/// Does what sled's `flush` does not. On Linux that is `sync_file_range`, which leaves the disk's cache and the
/// file's size alone, and it never syncs the files in `blobs/` that hold large pages.
pub(super) struct SledFiles {
    db: sled::Db,
    main_file: File,
    blobs: PathBuf,
    /// The blobs that are synced, with their sizes, since one may have been seen while it was still being written.
    synced_blobs: HashSet<(PathBuf, u64)>,
}

impl SledFiles {
    pub(super) fn new(db: sled::Db, directory: &Path) -> io::Result<Self> {
        let files = fs::read_dir(directory)?;
        for path in files.chain(directory.ancestors().take(2).map(|path| Ok(path.to_owned()))) {
            fs::sync_if_present(&path?)?;
        }
        let main_file = File::open(&directory.join("db"))?;
        Ok(Self { db, main_file, blobs: directory.join("blobs"), synced_blobs: HashSet::new() })
    }

    pub(super) fn sync(&mut self) -> io::Result<()> {
        self.db.flush()?;
        let blobs = fs::read_dir(&self.blobs)?
            .flatten()
            .filter_map(|blob| fs::metadata(&blob).ok().map(|found| (blob, found.size)));
        let blobs: HashSet<(PathBuf, u64)> = blobs.collect();
        if !blobs.is_subset(&self.synced_blobs) {
            // sled removes blobs that it no longer needs at any time.
            let fresh = blobs.difference(&self.synced_blobs).map(|(path, _)| path);
            fresh.chain([&self.blobs]).try_for_each(|path| fs::sync_if_present(path))?;
        }
        self.synced_blobs = blobs;
        self.main_file.sync_data()
    }
}
