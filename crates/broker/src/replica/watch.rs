//! How a waiting fetch, or either end of the replication stream, learns which of its partitions have news, without looking at the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Replica;

/// Collects the news for one fetch session or one stream, which knows each of its partitions by a number of its own choosing.
#[derive(Default)]
pub struct Watcher {
    flagged: Mutex<Vec<Arc<Flag>>>,
    wake: Notify,
}

struct Flag {
    slot: usize,
    /// Set while the flag is in `flagged`, which therefore holds each partition once.
    is_raised: AtomicBool,
}

/// A watcher's interest in one replica, until it is dropped.
pub struct Subscription {
    pub replica: Arc<Replica>,
    flag: Arc<Flag>,
}

#[derive(Default)]
pub(super) struct Subscribers(Vec<Subscriber>);

struct Subscriber {
    watcher: Arc<Watcher>,
    flag: Arc<Flag>,
    interest: Interest,
}

/// Who is watching, which decides what is news.
#[derive(Clone, Copy)]
pub(crate) enum Interest {
    Consumer,
    /// The leader's end of the replication stream.
    Sender,
    /// The follower's end.
    Fetcher,
}

#[derive(Clone, Copy)]
pub(super) enum FetchEvent {
    Appended,
    Committed,
    Synced,
    /// The role, the settings, the log start or the transactions changed, or the log was truncated.
    Changed,
}

impl Watcher {
    pub fn take_news(&self, mut each: impl FnMut(usize)) {
        for flag in self.flagged.lock().drain(..) {
            flag.is_raised.store(false, Ordering::SeqCst);
            each(flag.slot);
        }
    }

    pub async fn woken(&self) {
        self.wake.notified().await;
    }
}

impl Replica {
    /// Tells `watcher` of what a consumer would want to know.
    pub fn subscribe(self: &Arc<Self>, watcher: &Arc<Watcher>, slot: usize) -> Subscription {
        self.subscribe_as(Interest::Consumer, watcher, slot)
    }

    pub(crate) fn subscribe_as(
        self: &Arc<Self>,
        interest: Interest,
        watcher: &Arc<Watcher>,
        slot: usize,
    ) -> Subscription {
        let flag = Arc::new(Flag { slot, is_raised: AtomicBool::new(false) });
        self.state.lock().subscribers.0.push(Subscriber { watcher: watcher.clone(), flag: flag.clone(), interest });
        Subscription { replica: self.clone(), flag }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.replica.state.lock().subscribers.0.retain(|subscriber| !Arc::ptr_eq(&subscriber.flag, &self.flag));
    }
}

impl Subscribers {
    pub(super) fn notify(&self, event: FetchEvent) {
        for Subscriber { watcher, flag, interest } in &self.0 {
            let wake = match (event, interest) {
                (FetchEvent::Changed, _)
                | (FetchEvent::Committed, Interest::Consumer)
                | (FetchEvent::Appended, Interest::Sender)
                | (FetchEvent::Synced, Interest::Fetcher) => true,
                // A follower hears of the high watermark with its next records, which saves a frame.
                (FetchEvent::Committed, Interest::Sender) => false,
                _ => continue,
            };
            if !flag.is_raised.swap(true, Ordering::SeqCst) {
                watcher.flagged.lock().push(flag.clone());
            }
            if wake {
                watcher.wake.notify_one();
            }
        }
    }
}
