//! The cache of consumers' fetch sessions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_host::random;
use raftsman_host::time;
use raftsman_security::Principal;

use super::Session;

/// How long a session must be idle before it is evicted, so that a full cache does not thrash.
const MIN_IDLE_TO_EVICT: Duration = Duration::from_secs(120);

pub(crate) type SharedSession = Arc<CachedSession>;

/// Consumers' fetch sessions, which outlive their connections.
pub(crate) struct SessionCache {
    capacity: usize,
    entries: Mutex<HashMap<i32, SharedSession>>,
}

pub(crate) struct CachedSession {
    pub(super) id: i32,
    /// Who made the session. To anyone else who names its id, it does not exist.
    owner: Principal,
    pub(super) session: tokio::sync::Mutex<Session>,
    /// When the session was last used, or `None` once it is closed.
    last_used: Mutex<Option<Instant>>,
}

impl SessionCache {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, entries: Mutex::default() }
    }

    /// Makes a session. If there is no room, the consumer goes on with full fetches.
    pub(super) fn create(&self, owner: &Principal, now: Instant) -> Option<SharedSession> {
        self.evict_idle_if(now, |count| count >= self.capacity);
        let mut entries = self.entries.lock();
        let id = std::iter::repeat_with(|| random::i32(1..)).find(|id| !entries.contains_key(id))?;
        (entries.len() < self.capacity).then(|| entries.entry(id).or_insert(CachedSession::new(id, owner, now)).clone())
    }

    pub(super) fn find(&self, id: i32, owner: &Principal) -> Option<SharedSession> {
        self.entries.lock().get(&id).filter(|entry| entry.owner == *owner).cloned()
    }

    pub(super) fn remove(&self, id: i32, owner: &Principal) {
        if let Some(entry) = self.find(id, owner) {
            self.entries.lock().remove(&id);
            entry.close();
        }
    }

    /// Evicts idle sessions, since a consumer that vanished leaves a session that still holds its replicas.
    pub(crate) fn evict_idle(&self, now: Instant) {
        self.evict_idle_if(now, |_| true);
    }

    fn evict_idle_if(&self, now: Instant, count_is_too_high: impl Fn(usize) -> bool) {
        let mut entries = self.entries.lock();
        if count_is_too_high(entries.len()) {
            let is_idle = |entry: &CachedSession| entry.last_used.lock().is_none_or(|at| now - at >= MIN_IDLE_TO_EVICT);
            entries.extract_if(|_, entry| is_idle(entry)).for_each(|(_, entry)| entry.close());
        }
    }
}

pub(super) fn uncached(owner: &Principal) -> SharedSession {
    CachedSession::new(1, owner, time::now())
}

impl CachedSession {
    fn new(id: i32, owner: &Principal, now: Instant) -> SharedSession {
        Arc::new(Self {
            id,
            owner: owner.clone(),
            session: tokio::sync::Mutex::default(),
            last_used: Mutex::new(Some(now)),
        })
    }

    pub(super) fn is_open(&self) -> bool {
        self.last_used.lock().is_some()
    }

    pub(super) fn touch(&self, now: Instant) {
        self.last_used.lock().iter_mut().for_each(|at| *at = now);
    }

    fn close(&self) {
        *self.last_used.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_gives_up_only_a_session_that_has_gone_idle() {
        let (cache, start, ann) = (SessionCache::new(2), Instant::now(), &Principal::named("ann"));
        let (idle, busy) = (cache.create(ann, start).unwrap(), cache.create(ann, start).unwrap());
        assert!(cache.create(ann, start + MIN_IDLE_TO_EVICT / 2).is_none());
        busy.touch(start + MIN_IDLE_TO_EVICT / 2);
        assert!(cache.create(ann, start + MIN_IDLE_TO_EVICT).is_some());
        assert_eq!(
            (idle.is_open(), cache.find(idle.id, ann).is_some(), cache.find(busy.id, ann).is_some()),
            (false, false, true)
        );
    }

    #[test]
    fn a_session_is_its_owners_alone() {
        let (cache, [ann, bob]) = (SessionCache::new(1), ["ann", "bob"].map(Principal::named));
        let id = cache.create(&ann, Instant::now()).unwrap().id;
        cache.remove(id, &bob);
        assert_eq!([&ann, &bob].map(|who| cache.find(id, who).is_some()), [true, false]);
    }
}
