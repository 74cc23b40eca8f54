//! The table of share sessions. A session ends with the connection that opened it, and its records are released.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use raftsman_broker::{ShareMember, WriteError};
use raftsman_security::Principal;
use tokio::sync::Semaphore;

use super::session::Session;
use crate::caller::Caller;

pub(super) type SharedSession = Arc<tokio::sync::Mutex<Session>>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SessionKey {
    pub(super) group: Arc<str>,
    pub(super) member: Arc<str>,
}

/// All of a broker's share sessions.
pub(crate) struct ShareSessions {
    max_sessions: usize,
    /// The room for the partitions of all sessions.
    partitions: Arc<Semaphore>,
    open: Mutex<BTreeMap<SessionKey, Entry>>,
}

struct Entry {
    owner: Principal,
    member: ShareMember,
    session: SharedSession,
}

/// The sessions that one connection has opened, and its way to the others.
pub(crate) struct OwnSessions {
    all: Arc<ShareSessions>,
    opened: BTreeMap<SessionKey, std::sync::Weak<tokio::sync::Mutex<Session>>>,
}

impl ShareSessions {
    pub(crate) fn new(max_sessions: usize, max_partitions: usize) -> Self {
        let partitions = Arc::new(Semaphore::new(max_partitions.min(Semaphore::MAX_PERMITS)));
        Self { max_sessions, partitions, open: Mutex::default() }
    }

    fn close(&self, key: &SessionKey, session: &SharedSession) {
        let mut open = self.open.lock();
        let is_current = open.get(key).is_some_and(|entry| Arc::ptr_eq(&entry.session, session));
        let closed = is_current.then(|| open.remove(key)).flatten();
        drop(open);
        closed.into_iter().for_each(|entry| entry.member.depart());
    }
}

impl OwnSessions {
    pub(crate) fn new(all: Arc<ShareSessions>) -> Self {
        Self { all, opened: BTreeMap::new() }
    }

    /// Opens a session, in place of any that the member has. As in Kafka, the member keeps its records.
    pub(super) fn open(&mut self, caller: &Caller, key: &SessionKey) -> Result<SharedSession, WriteError> {
        let (mut open, owner) = (self.all.open.lock(), caller.identity.principal.clone());
        match open.get(key) {
            Some(entry) if entry.owner != owner => {
                return Err(WriteError::new(ResponseError::InvalidRequest, "another user has this member id"));
            }
            None if open.len() >= self.all.max_sessions => {
                let message =
                    format!("the broker has {} sessions, which is group.share.max.share.sessions", open.len());
                return Err(WriteError::new(ResponseError::ShareSessionLimitReached, message));
            }
            _ => {}
        }
        let member = caller.broker.shares.member(&key.group, &key.member);
        let session = Arc::new(Session::new(member.clone(), self.all.partitions.clone()).into());
        let replaced = open.insert(key.clone(), Entry { owner, member, session: Arc::clone(&session) });
        // Leaving its partitions takes their locks.
        drop((open, replaced));
        self.opened.retain(|_, session| session.strong_count() > 0);
        self.opened.insert(key.clone(), Arc::downgrade(&session));
        Ok(session)
    }

    pub(super) fn find(&self, caller: &Caller, key: &SessionKey) -> Result<SharedSession, ResponseError> {
        let open = self.all.open.lock();
        let entry = open.get(key).filter(|entry| entry.owner == caller.identity.principal);
        entry.map(|entry| entry.session.clone()).ok_or(ResponseError::ShareSessionNotFound)
    }

    pub(super) fn close(&self, key: &SessionKey, session: &SharedSession) {
        self.all.close(key, session);
    }
}

impl Drop for OwnSessions {
    fn drop(&mut self) {
        for (key, session) in &self.opened {
            session.upgrade().inspect(|session| self.all.close(key, session));
        }
    }
}
