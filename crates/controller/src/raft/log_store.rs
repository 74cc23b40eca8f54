//! The Raft log and vote, as openraft asks for them.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use prost::Message;
use raftsman_host::{fs, thread, time};
use tokio::sync::{mpsc, oneshot, watch};

use super::headroom::Headroom;
use super::proto::RaftProto;
use super::stored::membership_in;
use super::synced::{Synced, SyncedFile};
use super::syncer::{OnSynced, Syncer};
use super::tree::Tree;
use super::{Entry, LogId, Stored, Types, Vote};
use crate::files::SNAPSHOT;

/// The key-value store's directory.
pub(super) const LOG: &str = "log";
/// The most that is sent in one append, unless one entry is larger.
const MAX_APPEND_BYTES: usize = 1 << 20;
/// How many times sled may write an entry: by itself, and again when its page is merged or split.
const WRITE_AMPLIFICATION: u64 = 3;

#[derive(Clone)]
pub(crate) struct LogStore {
    tree: Tree,
    written: Arc<Mutex<Synced>>,
    syncer: mpsc::UnboundedSender<OnSynced>,
    pub(super) headroom: Arc<Headroom>,
    pub(super) newest: NewestEntry,
    pub(super) awaits_refill: watch::Receiver<bool>,
}

/// The index of the entry that was last stored, and when.
pub(crate) type NewestEntry = Arc<Mutex<Option<(u64, Instant)>>>;

impl LogStore {
    /// `stored` is what the directory was found to hold.
    pub(super) fn open(directory: &Path, stored: &Stored) -> io::Result<Self> {
        rewrite_tree(&directory.join(LOG))?;
        Self::over(Tree::open(&directory.join(LOG))?, directory, stored)
    }

    pub(super) fn over(tree: Tree, directory: &Path, stored: &Stored) -> io::Result<Self> {
        let vote = stored.vote();
        vote.iter().try_for_each(|vote| tree.put_vote(&vote.to_message()))?;
        tree.sync()?;
        let synced = Synced { vote, last: stored.last_synced(), has_several_voters: stored.has_several_voters() };
        let file = SyncedFile::create(directory, synced)?;
        let written = Arc::new(Mutex::new(Synced { last: stored.last_usable(), ..synced }));
        let lost = stored.last_synced().filter(|synced| stored.last_usable() < Some(*synced));
        let (refill_news, awaits_refill) = watch::channel(lost.is_some());
        let syncer = Syncer { tree: tree.clone(), file, written: written.clone(), lost, awaits_refill: refill_news };
        let (sender, requests) = mpsc::unbounded_channel();
        thread::spawn("raft-sync", move || syncer.serve(requests))?;
        let headroom = Headroom::new(directory, [directory.join(LOG), SNAPSHOT.path(directory)]);
        Ok(Self { tree, written, syncer: sender, headroom, newest: Arc::default(), awaits_refill })
    }

    fn reach(&self, id: LogId) {
        let mut written = self.written.lock();
        written.last = written.last.max(Some(id));
    }

    fn when_synced(&self, then: impl FnOnce(io::Result<()>) + Send + 'static) -> io::Result<()> {
        let headroom = self.headroom.clone();
        let then = move |outcome| {
            then(outcome);
            headroom.handle_write();
        };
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
        for message in self.tree.messages(start..end) {
            let message = message?;
            bytes += message.encoded_len();
            if bytes > MAX_APPEND_BYTES && !entries.is_empty() {
                break;
            }
            entries.push(Entry::from_message(message)?);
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
        self.headroom.wait_for(0).await?;
        self.tree.put_vote(&vote.to_message())?;
        self.written.lock().vote = Some(*vote);
        self.sync().await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries = Vec::from_iter(entries.into_iter().map(|entry| (entry.to_message(), entry)));
        let bytes: usize = entries.iter().map(|(message, _)| message.encoded_len()).sum();
        self.headroom.wait_for(WRITE_AMPLIFICATION * bytes as u64).await?;
        for (message, entry) in entries {
            self.tree.put_entry(&message)?;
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
        self.headroom.wait_for(0).await?;
        self.tree.truncate(last_kept.next_index())?;
        self.sync().await
    }

    async fn purge(&mut self, last_purged: LogId) -> io::Result<()> {
        self.headroom.wait_for(0).await?;
        self.tree.purge(&last_purged.to_message())?;
        self.reach(last_purged);
        self.sync().await
    }
}

/// Writes the log's files over themselves. If the last run ended on a failed fsync, the page cache may hold entries that
/// the disk lacks, and that no later fsync would store.
fn rewrite_tree(path: &Path) -> io::Result<()> {
    if fs::is_dir(path) {
        return fs::read_dir(path)?.try_for_each(|entry| rewrite_tree(&entry?));
    }
    Ok(fs::rewrite_from(path, 0)?)
}
