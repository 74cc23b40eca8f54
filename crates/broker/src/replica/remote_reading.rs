//! Reading the part of a partition that only the bucket has.

use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use raftsman_bucket::{BucketError, CachedBlock, Manifest, PartitionDir, RemoteRead};
use raftsman_ids::{Offset, Timestamp};
use raftsman_metadata::RemoteLog;
use tokio::time::timeout;

use super::{FetchEvent, Replica, State};
use crate::remote::RemoteStorage;

/// How long a request other than a fetch waits for one object. The download goes on, for the client's next try.
const PATIENCE: Duration = Duration::from_secs(5);
/// The most offsets of one partition for which downloads are awaited. Any further fetch is served when one of them ends.
const MAX_AWAITED: usize = 64;

/// The records below a replica's local start, as they were at one moment.
#[derive(Clone)]
pub(super) struct RemoteLogReader {
    replica: Arc<Replica>,
    pub(super) remote: Arc<RemoteLog>,
    pub(super) offsets: Range<Offset>,
}

impl Replica {
    pub(super) fn remote_reader(self: &Arc<Self>, state: &State) -> Option<RemoteLogReader> {
        let offsets = Some(state.log_start()..state.log.start_offset()).filter(|offsets| !offsets.is_empty())?;
        Some(RemoteLogReader { replica: self.clone(), remote: state.remote.clone()?, offsets })
    }
}

impl RemoteLogReader {
    /// Reads from the cache, and returns `None` if no record from `from` on is in the bucket. Otherwise it never waits:
    /// the replica's watchers are told when the download has ended.
    pub(super) fn poll_read(
        &self,
        from: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Poll<Option<RemoteRead>>, ResponseError> {
        let (storage, dir) = self.locate()?;
        let read = storage.reader.read(&dir, &self.remote, from..self.offsets.end, max_bytes, at_least_one);
        match read.now_or_never() {
            Some(read) => self.check(&storage, from, read).and_then(|read| self.check_gap(read)).map(Poll::Ready),
            None => {
                if self.await_download(from) {
                    tokio::spawn(self.clone().announce_download(from));
                }
                Ok(Poll::Pending)
            }
        }
    }

    /// Waits until [`Self::poll_read`] would be ready.
    pub(super) async fn download(&self, from: Offset) {
        if let Ok((storage, dir)) = self.locate() {
            let _ = storage.reader.prepare(&dir, &self.remote, from..self.offsets.end).await;
        }
    }

    pub(super) async fn manifest(&self) -> Result<Arc<Manifest>, ResponseError> {
        let (storage, dir) = self.locate()?;
        self.wait(&storage, self.remote.end, storage.reader.manifest(&dir, &self.remote)).await
    }

    /// The first block with a record at `from` or after it, and of `time` or later if one is given.
    pub(super) async fn find_block(
        &self,
        from: Offset,
        time: Option<Timestamp>,
    ) -> Result<Option<CachedBlock>, ResponseError> {
        let ((storage, dir), manifest) = (self.locate()?, self.manifest().await?);
        self.check_gap(
            self.wait(&storage, from, storage.reader.find_block(&dir, &manifest, from..self.offsets.end, time)).await?,
        )
    }

    fn await_download(&self, from: Offset) -> bool {
        let awaited = &mut self.replica.state.lock().awaited_downloads;
        awaited.len() < MAX_AWAITED && awaited.insert(from)
    }

    async fn announce_download(self, from: Offset) {
        self.download(from).await;
        let mut state = self.replica.state.lock();
        state.awaited_downloads.remove(&from);
        state.subscribers.notify(FetchEvent::Changed);
    }

    fn locate(&self) -> Result<(Arc<RemoteStorage>, PartitionDir), ResponseError> {
        self.replica.services.remote_dir(self.replica.id).ok_or(ResponseError::KafkaStorageError)
    }

    async fn wait<T>(
        &self,
        storage: &RemoteStorage,
        from: Offset,
        read: impl Future<Output = Result<T, BucketError>>,
    ) -> Result<T, ResponseError> {
        self.check(storage, from, timeout(PATIENCE, read).await.map_err(|_| ResponseError::KafkaStorageError)?)
    }

    /// Turns the bucket's error into one after which clients try again. They never skip what could not be read.
    fn check<T>(
        &self,
        storage: &RemoteStorage,
        from: Offset,
        outcome: Result<T, BucketError>,
    ) -> Result<T, ResponseError> {
        storage.note_read((self.replica.id, from), &self.replica.name, &self.remote, outcome.as_ref().err());
        outcome.map_err(|_| ResponseError::KafkaStorageError)
    }

    /// Refuses to find nothing while the manifest ends short of the local log, as after `cluster recover`. The leader has
    /// yet to look for the segments between.
    fn check_gap<T>(&self, found: Option<T>) -> Result<Option<T>, ResponseError> {
        if found.is_none() && self.remote.end < self.offsets.end {
            Err(ResponseError::KafkaStorageError)
        } else {
            Ok(found)
        }
    }
}
