//! How a waiting fetch, or either end of the replication stream, learns which of its partitions have news, without looking at the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{FollowerLink, Replica};
use crate::stream::ReadOffer;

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

/// Gives a watcher news of one of its partitions that does not come from the replica.
pub(crate) struct Signal {
    watcher: Arc<Watcher>,
    flag: Arc<Flag>,
}

#[derive(Default)]
pub(super) struct Subscribers(Vec<Subscriber>);

struct Subscriber {
    watcher: Arc<Watcher>,
    flag: Arc<Flag>,
    interest: Interest,
    /// What the follower at the other end of a sender offers. It ends with the fetch, as the subscription does.
    offer: Option<(ReadOffer, Arc<FollowerLink>)>,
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
    /// A consumer's fetch may get another answer, though the log is as it was.
    ReadsChanged,
    /// A follower has more to tell its leader, as well as its consumers.
    OfferChanged,
    /// A leader has sent a consumer to a follower, which should know the high watermark before the consumer arrives.
    Redirected,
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

    #[inline]
    fn raise(&self, flag: &Arc<Flag>) {
        if !flag.is_raised.swap(true, Ordering::SeqCst) {
            self.flagged.lock().push(flag.clone());
        }
    }
}

impl Signal {
    pub(crate) fn new(watcher: &Arc<Watcher>, subscription: &Subscription) -> Self {
        Self { watcher: watcher.clone(), flag: subscription.flag.clone() }
    }

    pub(crate) fn is_for(&self, subscription: &Subscription) -> bool {
        Arc::ptr_eq(&self.flag, &subscription.flag)
    }

    pub(crate) fn send(&self) {
        self.watcher.raise(&self.flag);
        self.watcher.wake.notify_one();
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
        let subscriber = Subscriber { watcher: watcher.clone(), flag: flag.clone(), interest, offer: None };
        self.state.lock().subscribers.0.push(subscriber);
        Subscription { replica: self.clone(), flag }
    }
}

impl Subscription {
    /// Notes what the follower that this sender feeds has to offer to consumers.
    pub(crate) fn set_offer(&self, offer: Option<ReadOffer>, link: &Arc<FollowerLink>) {
        let subscribers = &mut self.replica.state.lock().subscribers;
        if let Some(own) = subscribers.0.iter_mut().find(|subscriber| Arc::ptr_eq(&subscriber.flag, &self.flag)) {
            own.offer = offer.map(|offer| (offer, link.clone()));
        }
        subscribers.notify(FetchEvent::ReadsChanged);
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.replica.state.lock().subscribers.0.retain(|subscriber| !Arc::ptr_eq(&subscriber.flag, &self.flag));
    }
}

impl Subscribers {
    pub(super) fn has_consumer(&self) -> bool {
        self.0.iter().any(|subscriber| matches!(subscriber.interest, Interest::Consumer))
    }

    /// The connections of the followers that offer to serve consumers.
    pub(super) fn offers(&self) -> impl Iterator<Item = &FollowerLink> {
        self.0.iter().filter_map(|subscriber| subscriber.offer.as_ref()).map(|(_, link)| &**link)
    }

    pub(super) fn notify(&self, event: FetchEvent) {
        for Subscriber { watcher, flag, interest, offer } in &self.0 {
            let wake = match (event, interest) {
                (FetchEvent::Changed, _)
                | (FetchEvent::Committed | FetchEvent::ReadsChanged | FetchEvent::OfferChanged, Interest::Consumer)
                | (FetchEvent::Appended | FetchEvent::Redirected, Interest::Sender)
                | (FetchEvent::Synced | FetchEvent::OfferChanged, Interest::Fetcher) => true,
                // A follower without consumers hears of the high watermark with its next records, which saves a frame.
                (FetchEvent::Committed, Interest::Sender) => {
                    offer.as_ref().is_some_and(|(offer, _)| offer.has_consumers)
                }
                _ => continue,
            };
            watcher.raise(flag);
            if wake {
                watcher.wake.notify_one();
            }
        }
    }
}
