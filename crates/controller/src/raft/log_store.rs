//! The Raft log and vote, as openraft asks for them.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use prost::Message;
use raftsman_host::task::blocking;
use raftsman_host::{fs, thread, time};
use tokio::sync::{mpsc, oneshot, watch};

use super::headroom::Headroom;
use super::proto::RaftProto;
use super::stored::membership_in;
use super::synced::{Synced, SyncedFile};
use super::syncer::{OnSynced, SyncTimes, Syncer};
use super::tail::Tail;
use super::tree::Tree;
use super::{Entry, LogId, Stored, Types, Vote};
use crate::files::SNAPSHOT;

/// The key-value store's directory.
pub(super) const LOG: &str = "log";
/// An append that holds this much takes no further entry.
const FULL_APPEND_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct LogStore {
    tree: Tree,
    tail: Arc<Mutex<Tail>>,
    syncer: mpsc::UnboundedSender<OnSynced>,
    pub(super) headroom: Arc<Headroom>,
    pub(super) sync_times: Arc<Mutex<SyncTimes>>,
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
        let tail = Arc::new(Mutex::new(Tail::of(&tree, Synced { last: stored.last_usable(), ..synced })?));
        let lost = stored.last_synced().filter(|synced| stored.last_usable() < Some(*synced));
        let (refill_news, awaits_refill) = watch::channel(lost.is_some());
        let headroom = Headroom::new(directory, [directory.join(LOG), SNAPSHOT.path(directory)]);
        let sync_times = Arc::<Mutex<SyncTimes>>::default();
        let syncer = Syncer {
            tree: tree.clone(),
            file,
            headroom: headroom.clone(),
            tail: tail.clone(),
            times: sync_times.clone(),
            lost,
            awaits_refill: refill_news,
        };
        let (sender, requests) = mpsc::unbounded_channel();
        thread::spawn("raft-sync", move || syncer.serve(requests))?;
        Ok(Self { tree, tail, syncer: sender, headroom, sync_times, newest: Arc::default(), awaits_refill })
    }

    /// Reads entries from the first of `indexes`, until they hold `max_bytes`.
    async fn read(&self, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let (older, newer) = self.tail.lock().read(indexes);
        if older.is_empty() {
            return take_up_to(max_bytes, newer.into_iter().map(Ok));
        }
        let tree = self.tree.clone();
        blocking(move || take_up_to(max_bytes, tree.entries(older).chain(newer.into_iter().map(Ok)))).await
    }

    fn when_synced(&self, then: impl FnOnce(io::Result<()>) + Send + 'static) -> io::Result<()> {
        self.syncer.send(Box::new(then)).map_err(|_| io::Error::other("an earlier fsync of the Raft log failed"))
    }

    async fn sync(&self) -> io::Result<()> {
        let (sender, synced) = oneshot::channel();
        self.when_synced(|outcome| drop(sender.send(outcome)))?;
        synced.await.map_err(io::Error::other)?
    }
}

fn take_up_to(max_bytes: usize, entries: impl Iterator<Item = io::Result<Entry>>) -> io::Result<Vec<Entry>> {
    let (mut taken, mut bytes) = (Vec::<Entry>::new(), 0);
    for entry in entries {
        let entry = entry?;
        // Most reads are of one entry, which need not be measured.
        if let Some(previous) = taken.last().filter(|_| max_bytes < usize::MAX) {
            bytes += previous.to_message().encoded_len();
        }
        if bytes >= max_bytes {
            break;
        }
        taken.push(entry);
    }
    Ok(taken)
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, indexes: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match indexes.start_bound() {
            Bound::Included(first) => *first,
            Bound::Excluded(before) => before + 1,
            Bound::Unbounded => 0,
        };
        let end = match indexes.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, FULL_APPEND_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.tail.lock().written.vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let tail = self.tail.lock();
        Ok(LogState { last_purged_log_id: tail.purged, last_log_id: tail.last })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    /// Raft does nothing else meanwhile. So the news that the node's candidate has won, which promises nothing more, is
    /// left to the sync of that leader's first entry. A new leader's heartbeats would otherwise wait for two disks.
    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let is_promised = self.tail.lock().written.vote.is_some_and(|held| held.leader_id == vote.leader_id);
        self.tail.lock().save_vote(*vote);
        if is_promised { Ok(()) } else { self.sync().await }
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        for entry in entries {
            *self.newest.lock() = Some((entry.log_id.index, time::now()));
            let mut tail = self.tail.lock();
            // A log that is being refilled passes through memberships that are long over.
            if let Some(membership) = membership_in(&entry).filter(|_| !*self.awaits_refill.borrow()) {
                tail.written.has_several_voters = membership.voter_ids().count() > 1;
            }
            tail.append(entry);
        }
        self.when_synced(|outcome| flushed.io_completed(outcome))
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        // The last synced id falls first, or a crash in between would look like damage.
        self.tail.lock().written.last = last_kept;
        self.sync().await?;
        self.tail.lock().truncate_after(last_kept);
        self.sync().await
    }

    /// A purge that a crash undoes costs nothing, so a leader does not hold up its heartbeats for one. A purge that passes
    /// the end of the log follows a leader's snapshot, and moves the last synced id (rule 14).
    async fn purge(&mut self, last_purged: LogId) -> io::Result<()> {
        let passes_end = self.tail.lock().last < Some(last_purged);
        self.tail.lock().purge(last_purged);
        if passes_end { self.sync().await } else { self.when_synced(drop) }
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
