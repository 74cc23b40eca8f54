//! The cache of consumers' fetch sessions.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_host::random;
use raftsman_security::Principal;

use super::Session;

/// How long a session must be idle before it is evicted, so that a full cache does not thrash.
const MIN_IDLE_TO_EVICT: Duration = Duration::from_secs(120);

pub(crate) type SharedSession = Arc<CachedSession>;

/// Consumers' fetch sessions, which outlive their connections.
pub(crate) struct SessionCache {
    capacity: usize,
    max_partitions: usize,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    by_id: HashMap<i32, SharedSession>,
    /// The sum of the sessions' sizes.
    partitions: usize,
}

pub(crate) struct CachedSession {
    pub(super) id: i32,
    /// Who made the session. To anyone else who names its id, it does not exist.
    owner: Principal,
    pub(super) session: tokio::sync::Mutex<Session>,
    /// When the session was last used, or `None` once it is closed.
    last_used: Mutex<Option<Instant>>,
    /// The partitions that the cache counts for the session. It changes only under the cache's lock.
    size: AtomicUsize,
}

impl SessionCache {
    pub(crate) fn new(capacity: usize, max_partitions: usize) -> Self {
        Self { capacity, max_partitions, entries: Mutex::default() }
    }

    /// Makes a session. If there is no room, the consumer goes on with full fetches.
    pub(super) fn create(&self, owner: &Principal, now: Instant) -> Option<SharedSession> {
        if self.entries.lock().by_id.len() >= self.capacity {
            self.evict_idle(now);
        }
        let by_id = &mut self.entries.lock().by_id;
        let id = std::iter::repeat_with(|| random::i32(1..)).find(|id| !by_id.contains_key(id))?;
        (by_id.len() < self.capacity).then(|| by_id.entry(id).or_insert(CachedSession::new(id, owner, now)).clone())
    }

    pub(super) fn find(&self, id: i32, owner: &Principal) -> Option<SharedSession> {
        self.entries.lock().by_id.get(&id).filter(|entry| entry.owner == *owner).cloned()
    }

    /// Records a session's size after a fetch. Returns false if it does not fit, or has been evicted meanwhile.
    pub(super) fn resize(&self, session: &SharedSession, size: usize) -> bool {
        if session.size.load(Relaxed) == size {
            return session.is_open();
        }
        let mut entries = self.entries.lock();
        if !entries.holds(session) {
            return false;
        }
        let partitions = entries.partitions - session.size.load(Relaxed) + size;
        let fits = partitions <= self.max_partitions;
        if fits {
            entries.partitions = partitions;
            session.size.store(size, Relaxed);
        }
        fits
    }

    pub(super) fn remove(&self, id: i32, owner: &Principal) {
        self.find(id, owner).iter().for_each(|session| self.evict(session));
    }

    pub(super) fn evict(&self, session: &SharedSession) {
        let mut entries = self.entries.lock();
        if entries.holds(session) {
            entries.by_id.remove(&session.id);
            entries.partitions -= session.size.load(Relaxed);
        }
        drop(entries);
        session.close();
    }

    /// Evicts idle sessions, since a consumer that vanished leaves a session that still holds its replicas.
    pub(crate) fn evict_idle(&self, now: Instant) {
        let is_idle = |entry: &&SharedSession| entry.last_used.lock().is_none_or(|at| now - at >= MIN_IDLE_TO_EVICT);
        let idle: Vec<_> = self.entries.lock().by_id.values().filter(is_idle).cloned().collect();
        idle.iter().for_each(|session| self.evict(session));
    }
}

impl Entries {
    fn holds(&self, session: &SharedSession) -> bool {
        self.by_id.get(&session.id).is_some_and(|held| Arc::ptr_eq(held, session))
    }
}

impl CachedSession {
    fn new(id: i32, owner: &Principal, now: Instant) -> SharedSession {
        Arc::new(Self {
            id,
            owner: owner.clone(),
            session: tokio::sync::Mutex::default(),
            last_used: Mutex::new(Some(now)),
            size: AtomicUsize::new(0),
        })
    }

    pub(super) fn is_open(&self) -> bool {
        self.last_used.lock().is_some()
    }

    pub(super) fn touch(&self, now: Instant) {
        self.last_used.lock().iter_mut().for_each(|at| *at = now);
    }

    /// Frees the session's partitions, which an idle connection would otherwise keep. If a fetch is using them, that
    /// fetch closes the session again as it ends.
    fn close(&self) {
        *self.last_used.lock() = None;
        if let Ok(mut session) = self.session.try_lock() {
            *session = Session::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use raftsman_host::time;

    use super::*;

    #[test]
    fn a_full_cache_gives_up_only_a_session_that_has_gone_idle() {
        let (cache, start, ann) = (SessionCache::new(2, 100), Instant::now(), &Principal::named("ann"));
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
    fn sessions_share_a_number_of_partitions() {
        let (cache, ann) = (SessionCache::new(10, 100), &Principal::named("ann"));
        let [wide, narrow] = [(); 2].map(|()| cache.create(ann, time::now()).unwrap());
        assert!(cache.resize(&wide, 90) && cache.resize(&narrow, 10));
        assert!(!cache.resize(&narrow, 11) && cache.resize(&wide, 90));
        cache.evict(&wide);
        cache.evict(&wide);
        assert!(!cache.resize(&wide, 90) && cache.resize(&narrow, 100) && !cache.resize(&narrow, 101));
    }

    #[test]
    fn a_session_is_its_owners_alone() {
        let (cache, [ann, bob]) = (SessionCache::new(1, 100), ["ann", "bob"].map(Principal::named));
        let id = cache.create(&ann, Instant::now()).unwrap().id;
        cache.remove(id, &bob);
        assert_eq!([&ann, &bob].map(|who| cache.find(id, who).is_some()), [true, false]);
    }
}
