//! One member's share session: its partitions, and the wait for their records.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use raftsman_broker::{Acquisition, ShareMember, ShareSubscription, Watcher, WriteError};
use raftsman_host::time;
use raftsman_ids::PartitionId;
use slab::Slab;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep_until;

use super::FINAL_EPOCH;
use super::limits::FetchLimits;
use super::responses::Outcomes;
use crate::caller::Caller;
use crate::guard;

/// How many of the partitions whose turn is next have their leases renewed together. Each costs a stored record.
const LEASES_AT_ONCE: usize = 32;

pub(super) struct Session {
    pub(super) member: ShareMember,
    /// The epoch that the next request must have.
    epoch: i32,
    numbers: BTreeMap<PartitionId, usize>,
    slots: Slab<Slot>,
    /// The slots that may have something to say. Those that have had their turn go to the back.
    ready: VecDeque<usize>,
    watcher: Arc<Watcher>,
    room: Arc<Semaphore>,
}

struct Slot {
    id: PartitionId,
    subscription: Option<ShareSubscription>,
    is_ready: bool,
    _room: OwnedSemaphorePermit,
}

/// What one look at the ready partitions has come to. Each outranks those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pass {
    Idle,
    Pending,
    TryAgain,
    Respond,
}

/// Where a slot stands once it has been looked at.
enum Turn {
    /// The slot stays at the front, and none behind it is served first.
    Kept,
    Back,
    /// The slot has nothing to say until its watcher is told.
    Over,
}

impl Session {
    pub(super) fn new(member: ShareMember, room: Arc<Semaphore>) -> Self {
        let (numbers, slots, ready, watcher) = Default::default();
        Self { member, epoch: 0, numbers, slots, ready, watcher, room }
    }

    pub(super) fn lock_timeout_ms(&self) -> i32 {
        self.member.lock_duration().as_millis() as i32
    }

    pub(super) fn advance(&mut self, epoch: i32) -> Result<(), ResponseError> {
        if epoch != self.epoch && epoch != FINAL_EPOCH {
            return Err(ResponseError::InvalidShareSessionEpoch);
        }
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        Ok(())
    }

    pub(super) fn update(
        &mut self,
        added: impl Iterator<Item = PartitionId>,
        forgotten: impl Iterator<Item = PartitionId>,
    ) -> Result<(), WriteError> {
        for id in added {
            if !self.numbers.contains_key(&id) {
                // A session takes no more than it leaves free, so the largest stop growing first.
                let has_room = self.room.available_permits() > self.slots.len();
                let room = has_room.then(|| self.room.clone().try_acquire_owned().ok()).flatten().ok_or_else(|| {
                    let message = "the broker's sessions fill max.incremental.fetch.session.cache.partitions";
                    WriteError::new(ResponseError::ShareSessionLimitReached, message)
                })?;
                let number = self.slots.insert(Slot { id, subscription: None, is_ready: true, _room: room });
                self.numbers.insert(id, number);
                self.ready.push_back(number);
            }
        }
        let before = self.slots.len();
        forgotten.filter_map(|id| self.numbers.remove(&id)).for_each(|number| drop(self.slots.remove(number)));
        if self.slots.len() < before {
            self.ready.retain(|number| self.slots.contains(*number));
        }
        Ok(())
    }

    /// Begins to renew the leases that a fetch will need, so that they share one commit with each other and with its
    /// acknowledgements.
    pub(super) fn prepare(&mut self, caller: &Caller, arrived: Instant) {
        self.take_news();
        for place in 0..self.ready.len().min(LEASES_AT_ONCE) {
            if let Ok(subscription) = self.subscription(caller, self.ready[place]) {
                subscription.prepare(arrived);
            }
        }
    }

    /// Waits until it has acquired records, or has an error to report, or the time is up.
    pub(super) async fn fetch(
        &mut self,
        caller: &Caller,
        mut limits: FetchLimits,
        outcomes: &mut Outcomes,
        cut_short: &mut Pin<&mut impl Future<Output = ()>>,
    ) {
        loop {
            self.take_news();
            let may_wait = limits.min_bytes > 1 && time::now() < limits.deadline;
            let pass = match may_wait && !self.has_at_least(caller, limits.min_bytes).await {
                true => Pass::Idle,
                false => self.acquire_ready(caller, &mut limits, outcomes).await,
            };
            let deadline = if pass == Pass::Idle { limits.deadline } else { limits.pending_deadline };
            if pass == Pass::Respond || !may_wait && time::now() >= deadline {
                return;
            }
            tokio::select! {
                biased;
                () = &mut *cut_short => return,
                () = tokio::task::yield_now(), if pass == Pass::TryAgain => {}
                () = self.watcher.woken() => {}
                () = sleep_until(deadline.into()) => {}
            }
        }
    }

    fn take_news(&mut self) {
        self.watcher.take_news(|number| {
            if self.slots.get_mut(number).is_some_and(|slot| !std::mem::replace(&mut slot.is_ready, true)) {
                self.ready.push_back(number);
            }
        });
    }

    /// Whether the ready partitions have so many bytes to give, or an error.
    async fn has_at_least(&mut self, caller: &Caller, mut bytes: usize) -> bool {
        for place in 0..self.ready.len() {
            let available = match self.subscription(caller, self.ready[place]) {
                Ok(subscription) => subscription.available_bytes(bytes).await,
                Err(error) => Err(error),
            };
            bytes = bytes.saturating_sub(available.unwrap_or(bytes));
            if bytes == 0 {
                break;
            }
        }
        bytes == 0
    }

    async fn acquire_ready(&mut self, caller: &Caller, limits: &mut FetchLimits, outcomes: &mut Outcomes) -> Pass {
        let mut pass = Pass::Idle;
        for _ in 0..self.ready.len() {
            let Some(number) = self.ready.pop_front_if(|_| !limits.is_reached()) else { break };
            let (result, turn) = self.acquire(caller, number, limits, outcomes).await;
            pass = pass.max(result);
            match turn {
                Turn::Over => self.slots[number].is_ready = false,
                Turn::Back => self.ready.push_back(number),
                Turn::Kept => {
                    self.ready.push_front(number);
                    if pass != Pass::Respond {
                        self.prepare(caller, limits.arrived);
                    }
                    break;
                }
            }
        }
        pass
    }

    async fn acquire(
        &mut self,
        caller: &Caller,
        number: usize,
        limits: &mut FetchLimits,
        outcomes: &mut Outcomes,
    ) -> (Pass, Turn) {
        let acquisition = match self.subscription(caller, number) {
            Ok(subscription) => subscription.acquire(limits.arrived, &mut limits.demand, limits.max_bytes).await,
            Err(error) => Err(error),
        };
        let slot = &mut self.slots[number];
        match acquisition {
            Ok(Acquisition::Nothing) => (Pass::Idle, Turn::Over),
            Ok(Acquisition::Pending) => (Pass::Pending, Turn::Back),
            // A partition whose acknowledgements renew its own lease would otherwise starve this one.
            Ok(Acquisition::Unleased) => (Pass::Pending, Turn::Kept),
            // Its records did not fit behind the others', so it comes first in the next response.
            Ok(Acquisition::TryAgain) if limits.demand.has_records() => (Pass::Respond, Turn::Kept),
            Ok(Acquisition::TryAgain) => (Pass::TryAgain, Turn::Back),
            Ok(Acquisition::Records { batches, acquired }) => {
                limits.max_bytes = limits.max_bytes.saturating_sub(batches.len());
                outcomes.deliver(slot.id, batches, acquired);
                (Pass::Respond, Turn::Back)
            }
            // Clients ask again at once, so the response waits as if there were no records.
            Err(error @ ResponseError::KafkaStorageError) => {
                slot.subscription.take_if(|subscription| subscription.has_ended());
                outcomes.fail(slot.id, error);
                (Pass::Idle, Turn::Back)
            }
            // The next request looks the partition up afresh.
            Err(error) => {
                slot.subscription = None;
                outcomes.fail(slot.id, error);
                (Pass::Respond, Turn::Back)
            }
        }
    }

    /// A slot's subscription, if the caller may still read the topic.
    fn subscription(&mut self, caller: &Caller, number: usize) -> Result<&ShareSubscription, ResponseError> {
        let Slot { id, subscription, .. } = &mut self.slots[number];
        guard::check_fetch(caller, "", id.topic)?;
        let current = subscription.take().map_or_else(|| self.member.subscribe(*id, &self.watcher, number), Ok)?;
        Ok(subscription.insert(current))
    }
}
