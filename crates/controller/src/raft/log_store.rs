//! The Raft log and vote, in sled.

use std::collections::HashSet;
use std::fmt::Debug;
use std::fs::{self, File};
use std::io;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::Types;
use super::headroom::{Ballast, outlasting_descriptor_shortage};
use crate::codec::{decode, encode};

/// sled's default is 1 GiB. Only the newest entries are ever read twice.
const CACHE_BYTES: u64 = 1 << 20;
/// The most that is sent in one append, unless one entry is larger.
const MAX_APPEND_BYTES: usize = 1 << 20;

// Entries are keyed by their index in big-endian order, so these sort after any that will ever exist.
const VOTE: &[u8] = b"\xff/vote";
const PURGED: &[u8] = b"\xff/purged";

type OnSynced = Box<dyn FnOnce(io::Result<()>) + Send>;

#[derive(Clone)]
pub(crate) struct LogStore {
    db: sled::Db,
    /// Fsync has a thread of its own, so that a slow disk does not hold up Raft's heartbeats.
    syncer: mpsc::Sender<OnSynced>,
    ballast: Arc<Ballast>,
    pub(super) newest: NewestEntry,
}

/// The index of the entry that was last stored, and when.
pub(crate) type NewestEntry = Arc<Mutex<Option<(u64, Instant)>>>;

impl LogStore {
    pub(super) fn open(directory: &Path) -> io::Result<Self> {
        let db = sled::Config::new().path(directory).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        let syncer = Syncer::new(db.clone(), directory)?;
        let (sender, requests) = mpsc::channel();
        std::thread::Builder::new().name("raft-sync".to_owned()).spawn(move || syncer.serve(&requests))?;
        let ballast = Arc::new(Ballast::open(&directory.with_file_name("ballast"))?);
        Ok(Self { db, syncer: sender, ballast, newest: Arc::default() })
    }

    fn get<T: DeserializeOwned>(&self, key: &[u8]) -> io::Result<Option<T>> {
        self.db.get(key)?.map(|value| decode(&value)).transpose()
    }

    fn entries(&self, indexes: impl RangeBounds<u64>) -> sled::Iter {
        let end = match indexes.end_bound() {
            std::ops::Bound::Unbounded => std::ops::Bound::Excluded(i64::MAX.to_be_bytes()),
            bound => bound.map(|index| index.to_be_bytes()),
        };
        self.db.range((indexes.start_bound().map(|index| index.to_be_bytes()), end))
    }

    async fn remove(&self, indexes: impl RangeBounds<u64>, mut batch: sled::Batch) -> io::Result<()> {
        for key in self.entries(indexes).keys() {
            batch.remove(key?);
        }
        self.db.apply_batch(batch)?;
        self.sync().await
    }

    fn when_synced(&self, then: impl FnOnce(io::Result<()>) + Send + 'static) -> io::Result<()> {
        self.ballast.adjust();
        self.syncer.send(Box::new(then)).map_err(|_| io::Error::other("an earlier fsync of the Raft log failed"))
    }

    async fn sync(&self) -> io::Result<()> {
        let (sender, synced) = oneshot::channel();
        self.when_synced(|outcome| drop(sender.send(outcome)))?;
        synced.await.map_err(io::Error::other)?
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, indexes: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.entries(indexes).values().map(|value| decode(&value?)).collect()
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for value in self.entries(start..end).values() {
            let value = value?;
            bytes += value.len();
            if bytes > MAX_APPEND_BYTES && !entries.is_empty() {
                break;
            }
            entries.push(decode(&value)?);
        }
        Ok(entries)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        self.get(VOTE)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.get(PURGED)?;
        let last = self.entries(..).values().next_back().transpose()?;
        let last: Option<EntryOf<Types>> = last.map(|value| decode(&value)).transpose()?;
        Ok(LogState { last_purged_log_id, last_log_id: last.map(|entry| entry.log_id).or(last_purged_log_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.db.insert(VOTE, encode(vote))?;
        self.sync().await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        for entry in entries {
            self.db.insert(entry.log_id.index.to_be_bytes(), encode(&entry))?;
            *self.newest.lock() = Some((entry.log_id.index, Instant::now()));
        }
        self.when_synced(|outcome| flushed.io_completed(outcome))
    }

    async fn truncate_after(&mut self, last_kept: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.remove(last_kept.map_or(0, |kept| kept.index + 1).., sled::Batch::default()).await
    }

    async fn purge(&mut self, last_purged: LogIdOf<Types>) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        batch.insert(PURGED, encode(&last_purged));
        self.remove(..=last_purged.index, batch).await
    }
}

/// Does what sled's `flush` does not. On Linux that is `sync_file_range`, which leaves the disk's cache and the
/// file's size alone, and it never syncs the files in `blobs/` that hold large pages.
struct Syncer {
    db: sled::Db,
    main_file: File,
    blobs: PathBuf,
    /// With their sizes, since one may have been seen while it was still being written.
    synced_blobs: HashSet<(PathBuf, u64)>,
}

impl Syncer {
    fn new(db: sled::Db, directory: &Path) -> io::Result<Self> {
        let files = fs::read_dir(directory)?.map(|entry| entry.map(|entry| entry.path()));
        for path in files.chain(directory.ancestors().take(2).map(|path| Ok(path.to_owned()))) {
            sync_if_present(&path?)?;
        }
        let main_file = File::open(directory.join("db"))?;
        Ok(Self { db, main_file, blobs: directory.join("blobs"), synced_blobs: HashSet::new() })
    }

    /// One fsync answers all who were waiting when it began. After a failure nothing is answered with success.
    fn serve(mut self, requests: &mpsc::Receiver<OnSynced>) {
        while let Ok(first) = requests.recv() {
            let waiting: Vec<OnSynced> = std::iter::once(first).chain(requests.try_iter()).collect();
            if let Err(error) = outlasting_descriptor_shortage(|| self.sync()) {
                return waiting.into_iter().for_each(|then| then(Err(io::Error::new(error.kind(), error.to_string()))));
            }
            waiting.into_iter().for_each(|then| then(Ok(())));
        }
    }

    fn sync(&mut self) -> io::Result<()> {
        self.db.flush()?;
        let blobs =
            fs::read_dir(&self.blobs)?.flatten().filter_map(|blob| Some((blob.path(), blob.metadata().ok()?.len())));
        let blobs: HashSet<(PathBuf, u64)> = blobs.collect();
        if !blobs.is_subset(&self.synced_blobs) {
            let fresh = blobs.difference(&self.synced_blobs).map(|(path, _)| path);
            fresh.chain([&self.blobs]).try_for_each(|path| sync_if_present(path))?;
        }
        self.synced_blobs = blobs;
        self.main_file.sync_data()
    }
}

/// sled removes files that it no longer needs at any time.
fn sync_if_present(path: &Path) -> io::Result<()> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        file => file?.sync_all(),
    }
}
