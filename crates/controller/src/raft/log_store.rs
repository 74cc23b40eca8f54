//! The Raft log and vote, in sled.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use prost::Message;
use raftsman_codec::{decode, pb};
use raftsman_host::{thread, time};
use tokio::sync::{oneshot, watch};

use super::headroom::Ballast;
use super::proto::RaftProto;
use super::stored::membership_in;
use super::synced::{Synced, SyncedFile};
use super::syncer::{OnSynced, SledFiles, Syncer};
use super::{Entry, LogId, Stored, Types, Vote};

/// sled's directory.
pub(super) const LOG: &str = "log";
/// The size of sled's cache, whose default is 1 GiB. Only the newest entries are ever read twice.
const CACHE_BYTES: u64 = 1 << 20;
/// The most that is sent in one append, unless one entry is larger.
const MAX_APPEND_BYTES: usize = 1 << 20;

// Entries are keyed by their index in big-endian order, so these sort after any that will ever exist.
pub(super) const VOTE: &[u8] = b"\xff/vote";
pub(super) const PURGED: &[u8] = b"\xff/purged";

#[derive(Clone)]
pub(crate) struct LogStore {
    tree: Tree,
    written: Arc<Mutex<Synced>>,
    syncer: mpsc::Sender<OnSynced>,
    ballast: Arc<Ballast>,
    pub(super) newest: NewestEntry,
    pub(super) awaits_refill: watch::Receiver<bool>,
}

/// The index of the entry that was last stored, and when.
pub(crate) type NewestEntry = Arc<Mutex<Option<(u64, Instant)>>>;

impl LogStore {
    /// `stored` is what the directory was found to hold.
    pub(super) fn open(directory: &Path, stored: &Stored) -> io::Result<Self> {
        let (tree, vote) = (Tree::open(&directory.join(LOG))?, stored.vote());
        if let Some(vote) = vote {
            tree.0.insert(VOTE, vote.to_message().encode_to_vec())?;
        }
        let mut sled = SledFiles::new(tree.0.clone(), &directory.join(LOG))?;
        sled.sync()?;
        let synced = Synced { vote, last: stored.last_synced(), has_several_voters: stored.has_several_voters() };
        let file = SyncedFile::create(directory, synced)?;
        let written = Arc::new(Mutex::new(Synced { last: stored.last_usable(), ..synced }));
        let lost = stored.last_synced().filter(|synced| stored.last_usable() < Some(*synced));
        let (refill_news, awaits_refill) = watch::channel(lost.is_some());
        let syncer = Syncer { sled, file, written: written.clone(), lost, awaits_refill: refill_news };
        let (sender, requests) = mpsc::channel();
        thread::spawn("raft-sync", move || syncer.serve(&requests))?;
        let ballast = Arc::new(Ballast::open(&directory.join("ballast"))?);
        Ok(Self { tree, written, syncer: sender, ballast, newest: Arc::default(), awaits_refill })
    }

    fn remove(&self, indexes: impl RangeBounds<u64>, mut batch: sled::Batch) -> io::Result<()> {
        for key in self.tree.range(indexes).keys() {
            batch.remove(key?);
        }
        Ok(self.tree.0.apply_batch(batch)?)
    }

    fn reach(&self, id: LogId) {
        let mut written = self.written.lock();
        written.last = written.last.max(Some(id));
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
    async fn try_get_log_entries<R>(&mut self, indexes: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.tree.entries(indexes).collect()
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for value in self.tree.range(start..end).values() {
            let value = value?;
            bytes += value.len();
            if bytes > MAX_APPEND_BYTES && !entries.is_empty() {
                break;
            }
            entries.push(Entry::from_message(decode(&value)?)?);
        }
        Ok(entries)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        self.tree.vote()
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (last_purged_log_id, last) = (self.tree.purged()?, self.tree.entries(..).next_back().transpose()?);
        Ok(LogState { last_purged_log_id, last_log_id: last.map(|entry| entry.log_id).or(last_purged_log_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.tree.0.insert(VOTE, vote.to_message().encode_to_vec())?;
        self.written.lock().vote = Some(*vote);
        self.sync().await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        for entry in entries {
            self.tree.0.insert(entry.log_id.index.to_be_bytes(), entry.to_message().encode_to_vec())?;
            self.reach(entry.log_id);
            // A log that is being refilled passes through memberships that are long over.
            if let Some(membership) = membership_in(&entry).filter(|_| !*self.awaits_refill.borrow()) {
                self.written.lock().has_several_voters = membership.voter_ids().count() > 1;
            }
            *self.newest.lock() = Some((entry.log_id.index, time::now()));
        }
        self.when_synced(|outcome| flushed.io_completed(outcome))
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        // The last synced id falls first, or a crash in between would look like damage.
        self.written.lock().last = last_kept;
        self.sync().await?;
        self.remove(last_kept.next_index().., sled::Batch::default())?;
        self.sync().await
    }

    async fn purge(&mut self, last_purged: LogId) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        batch.insert(PURGED, last_purged.to_message().encode_to_vec());
        self.remove(..=last_purged.index, batch)?;
        self.reach(last_purged);
        self.sync().await
    }
}

/// sled, read in Raft's terms.
#[derive(Clone)]
pub(super) struct Tree(pub(super) sled::Db);

impl Tree {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?))
    }

    pub(super) fn vote(&self) -> io::Result<Option<Vote>> {
        self.get(VOTE)
    }

    pub(super) fn purged(&self) -> io::Result<Option<LogId>> {
        self.get(PURGED)
    }

    pub(super) fn entries(&self, indexes: impl RangeBounds<u64>) -> impl DoubleEndedIterator<Item = io::Result<Entry>> {
        self.messages(indexes).map(|message| Ok(Entry::from_message(message?)?))
    }

    /// The entries as they are stored.
    pub(super) fn messages(
        &self,
        indexes: impl RangeBounds<u64>,
    ) -> impl DoubleEndedIterator<Item = io::Result<pb::Entry>> {
        self.range(indexes).values().map(|value| Ok(decode(&value?)?))
    }

    fn get<M: Message + Default, T: RaftProto<M>>(&self, key: &[u8]) -> io::Result<Option<T>> {
        Ok(self.0.get(key)?.map(|value| T::from_message(decode(&value)?)).transpose()?)
    }

    fn range(&self, indexes: impl RangeBounds<u64>) -> sled::Iter {
        let end = match indexes.end_bound() {
            Bound::Unbounded => Bound::Excluded(i64::MAX.to_be_bytes()),
            bound => bound.map(|index| index.to_be_bytes()),
        };
        self.0.range((indexes.start_bound().map(|index| index.to_be_bytes()), end))
    }
}
