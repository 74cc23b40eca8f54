//! Downloaded objects, in bounded memory. A download outlives the read that began it.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_host::time;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;

use crate::error::Result;

/// How long an object that has not been read to its end is safe from eviction. Without this, more readers than there is
/// room for would evict each other's downloads unread.
const GRACE: Duration = Duration::from_secs(2);
/// How long a failure is given to every reader, before the object is asked for again.
const FAILURE_LIFETIME: Duration = Duration::from_secs(1);
const IDLE_LIFETIME: Duration = Duration::from_secs(30);
/// How often a download that waits for room looks for something to evict.
const EVICTION_POLL: Duration = Duration::from_millis(10);

pub(crate) struct Cache<K, V> {
    entries: Mutex<BTreeMap<K, Entry<V>>>,
    room: ByteBudget,
}

/// A budget of bytes, which is handed out in order of arrival.
pub(crate) struct ByteBudget {
    free: Arc<Semaphore>,
    pub(crate) capacity: usize,
}

struct Entry<V> {
    outcome: watch::Receiver<Option<Result<V>>>,
    /// The object's share of the cache's memory, once it has been downloaded.
    share: Option<OwnedSemaphorePermit>,
    used: Instant,
    /// Whether a reader has reached its end.
    is_read_to_end: bool,
}

impl<K: Ord + Copy + Send + Sync + 'static, V: Clone + Send + Sync + 'static> Cache<K, V> {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { entries: Mutex::default(), room: ByteBudget::new(capacity) })
    }

    pub(crate) fn capacity(&self) -> usize {
        self.room.capacity
    }

    /// Returns an object of about `bytes`, after `download` if need be. One that is here is ready at the first poll.
    pub(crate) async fn get<F>(self: &Arc<Self>, key: K, bytes: usize, download: impl FnOnce() -> F) -> Result<V>
    where
        F: Future<Output = Result<V>> + Send + 'static,
    {
        let mut outcome = {
            let mut entries = self.entries.lock();
            if entries.get(&key).is_some_and(|entry| entry.has_failed() && time::since(entry.used) > FAILURE_LIFETIME) {
                entries.remove(&key);
            }
            let entry = entries.entry(key).or_insert_with(|| self.start(key, bytes, None, download()));
            if let Some(ready) = entry.touch() {
                return ready;
            }
            entry.outcome.clone()
        };
        match outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone()) {
            Some(outcome) => outcome,
            // The runtime is shutting down.
            None => std::future::pending().await,
        }
    }

    /// Begins a download if no reader waits for the room, and returns the object if it is here already.
    pub(crate) fn prefetch<F>(self: &Arc<Self>, key: K, bytes: usize, download: impl FnOnce() -> F) -> Option<V>
    where
        F: Future<Output = Result<V>> + Send + 'static,
    {
        if let Some(entry) = self.entries.lock().get_mut(&key) {
            return entry.touch()?.ok();
        }
        self.evict(bytes, |entry| entry.is_read_to_end);
        let share = self.room.try_take(bytes)?;
        self.entries.lock().entry(key).or_insert_with(|| self.start(key, bytes, Some(share), download()));
        None
    }

    pub(crate) fn mark_read_to_end(&self, key: K) {
        self.entries.lock().entry(key).and_modify(|entry| entry.is_read_to_end = true);
    }

    /// Frees what no one has read for a while.
    pub(crate) fn expire(&self) {
        self.entries
            .lock()
            .retain(|_, entry| entry.outcome.borrow().is_none() || time::since(entry.used) < IDLE_LIFETIME);
    }

    fn start(
        self: &Arc<Self>,
        key: K,
        bytes: usize,
        share: Option<OwnedSemaphorePermit>,
        download: impl Future<Output = Result<V>> + Send + 'static,
    ) -> Entry<V> {
        let (this, (sender, outcome)) = (self.clone(), watch::channel(None));
        tokio::spawn(async move {
            let share = if let Some(share) = share { share } else { this.make_room(bytes).await };
            let outcome = download.await;
            let mut entries = this.entries.lock();
            if let Some(entry) = entries.get_mut(&key) {
                (entry.share, entry.used) = (outcome.is_ok().then_some(share), time::now());
            }
            sender.send_replace(Some(outcome));
        });
        Entry { outcome, share: None, used: time::now(), is_read_to_end: false }
    }

    async fn make_room(&self, bytes: usize) -> OwnedSemaphorePermit {
        let mut share = pin!(self.room.take(bytes));
        loop {
            self.evict(bytes, |entry| entry.is_read_to_end || time::since(entry.used) > GRACE);
            if let Ok(share) = timeout(EVICTION_POLL, &mut share).await {
                return share;
            }
        }
    }

    /// Evicts what `may_go` until `bytes` are free: first what has been read to its end, and then what was used longest ago.
    fn evict(&self, bytes: usize, may_go: impl Fn(&Entry<V>) -> bool) {
        let mut entries = self.entries.lock();
        while !self.room.has(bytes) {
            let candidates = entries.iter().filter(|(_, entry)| entry.share.is_some() && may_go(entry));
            let Some((&key, _)) = candidates.min_by_key(|(_, entry)| (!entry.is_read_to_end, entry.used)) else {
                return;
            };
            entries.remove(&key);
        }
    }
}

impl<V: Clone> Entry<V> {
    fn has_failed(&self) -> bool {
        matches!(*self.outcome.borrow(), Some(Err(_)))
    }

    /// Notes a use, and returns the outcome if the download has ended. A failure ages all the same.
    fn touch(&mut self) -> Option<Result<V>> {
        if !self.has_failed() {
            (self.used, self.is_read_to_end) = (time::now(), false);
        }
        self.outcome.borrow().clone()
    }
}

impl ByteBudget {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(capacity)), capacity }
    }

    pub(crate) async fn take(&self, bytes: usize) -> OwnedSemaphorePermit {
        self.free.clone().acquire_many_owned(self.share_of(bytes)).await.expect("the room is never closed")
    }

    pub(crate) fn try_take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_many_owned(self.share_of(bytes)).ok()
    }

    fn has(&self, bytes: usize) -> bool {
        self.free.available_permits() >= self.share_of(bytes) as usize
    }

    /// What is larger than the room takes all of it.
    fn share_of(&self, bytes: usize) -> u32 {
        bytes.min(self.capacity).try_into().unwrap_or(u32::MAX)
    }
}
