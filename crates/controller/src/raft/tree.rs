//! The key-value store, read and written in Raft's terms.

use std::io;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::Arc;

use prost::Message;
use raftsman_codec::{decode, pb};

use super::kv::{self, KeyValueStore, Pairs};
use super::proto::RaftProto;
use super::{Entry, LogId, Vote};

// Entries are keyed by their index in big-endian order, so these sort after any that will ever exist.
const VOTE: &[u8] = b"\xff/vote";
const PURGED: &[u8] = b"\xff/purged";

#[derive(Clone)]
pub(super) struct Tree(pub(super) Arc<dyn KeyValueStore>);

impl Tree {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        kv::open(path).map(Self)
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
        self.range(indexes).map(|pair| Ok(decode(&pair?.1)?))
    }

    pub(super) fn put_vote(&self, vote: &pb::RaftVote) -> io::Result<()> {
        self.0.write(vec![(VOTE.into(), Some(vote.encode_to_vec()))])
    }

    pub(super) fn put_entry(&self, entry: &pb::Entry) -> io::Result<()> {
        self.0.write(vec![(index_of(entry).to_be_bytes().into(), Some(entry.encode_to_vec()))])
    }

    /// Removes the entries from index `first` on.
    pub(super) fn truncate(&self, first: u64) -> io::Result<()> {
        self.0.write(self.range(first..).map(|pair| Ok((pair?.0, None))).collect::<io::Result<_>>()?)
    }

    /// Removes the entries up to `last`, and remembers that one.
    pub(super) fn purge(&self, last: &pb::LogId) -> io::Result<()> {
        let removals = self.range(..=last.index).map(|pair| Ok((pair?.0, None)));
        self.0.write(removals.chain([Ok((PURGED.into(), Some(last.encode_to_vec())))]).collect::<io::Result<_>>()?)
    }

    /// Makes all that has been written durable. This blocks.
    pub(super) fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }

    fn get<M: Message + Default, T: RaftProto<M>>(&self, key: &[u8]) -> io::Result<Option<T>> {
        Ok(self.0.get(key)?.map(|value| T::from_message(decode(&value)?)).transpose()?)
    }

    fn range(&self, indexes: impl RangeBounds<u64>) -> Pairs<'_> {
        let key = |index: &u64| index.to_be_bytes().to_vec();
        let end = match indexes.end_bound() {
            Bound::Unbounded => Bound::Excluded(i64::MAX.to_be_bytes().to_vec()),
            bound => bound.map(key),
        };
        self.0.range((indexes.start_bound().map(key), end))
    }
}

pub(super) fn index_of(entry: &pb::Entry) -> u64 {
    entry.id.as_ref().map_or(0, |id| id.index)
}
