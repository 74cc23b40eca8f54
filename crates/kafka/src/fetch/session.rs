//! The partitions of a fetch, kept from one request to the next so that the cost follows those with news.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::protocol::StrBytes;
use raftsman_broker::{Isolation, ReadResult, ReadScope, Records, Watcher};
use raftsman_host::time;
use raftsman_host::timer::Timer;
use raftsman_ids::TopicId;
use raftsman_wire::{FetchedTopic, next_session_epoch};
use slab::Slab;

use super::slot::{PartitionKey, Slot};
use crate::caller::Caller;
use crate::guard;
use crate::translate::text;

/// The most partitions in a session. It is as many as a cluster can have, so that only requests for partitions that do
/// not exist can pass it.
const MAX_PARTITIONS: usize = 250_000;

/// The most bytes from the bucket in one response. They are held in memory for as long as the consumer takes to read them.
const MAX_REMOTE_BYTES: usize = 4 << 20;

/// A fetch session (KIP-227). A fetch that asks for none gets one that lasts for one request.
#[derive(Default)]
pub(super) struct Session {
    next_epoch: i32,
    slots: Slab<Slot>,
    numbers: HashMap<PartitionKey, usize>,
    /// The slots that may have something to report, in the order in which they get their share of the bytes.
    queue: Vec<usize>,
    scope: ReadScope,
    watcher: Arc<Watcher>,
    timer: Timer,
    size: usize,
}

pub(super) struct FetchLimits {
    pub(super) min_bytes: usize,
    pub(super) max_bytes: usize,
    pub(super) deadline: Instant,
    /// The deadline while all the records that there are to send are on their way from the bucket.
    pub(super) download_deadline: Instant,
    pub(super) isolation: Isolation,
    pub(super) takes_empty_batch: bool,
    pub(super) knows_zstd: bool,
}

/// What one look at the queue found.
#[derive(Default)]
struct Gathered {
    found: Vec<(usize, Result<ReadResult, ResponseError>)>,
    bytes: usize,
    /// Something must be said at once, however few the bytes.
    is_urgent: bool,
    is_downloading: bool,
}

impl Session {
    pub(super) fn update(&mut self, request: &FetchRequest) -> Result<(), ResponseError> {
        if request.session_epoch.max(0) != self.next_epoch || request.session_epoch < super::FINAL_EPOCH {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        if self.slots.len() > MAX_PARTITIONS {
            return Err(ResponseError::FetchSessionIdNotFound);
        }
        self.next_epoch = next_session_epoch(self.next_epoch);
        if self.slots.is_empty() {
            // Growing by doubling would take up to twice the memory that the session is counted for.
            let named = request.topics.iter().map(|topic| topic.partitions.len()).sum();
            self.slots.reserve_exact(named);
            self.numbers.reserve(named);
            self.size = self.size.max(named);
        }
        for topic in request.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
            // The request's own name is a slice of the connection's buffer.
            let name = if topic.topic.is_empty() { StrBytes::default() } else { text(&topic.topic) };
            for partition in &topic.partitions {
                self.want(
                    PartitionKey { name: name.clone(), id: topic.topic_id, index: partition.partition },
                    partition,
                );
            }
        }
        self.size = self.size.max(self.slots.len());
        for topic in &request.forgotten_topics_data {
            for &index in &topic.partitions {
                let number =
                    self.numbers.remove(&PartitionKey { name: topic.topic.0.clone(), id: topic.topic_id, index });
                drop(number.map(|number| self.slots.remove(number)));
            }
        }
        if !request.forgotten_topics_data.is_empty() {
            self.queue.retain(|number| self.slots.contains(*number));
        }
        Ok(())
    }

    /// Sets the replicas that may serve the session. Any partition may then have another answer, with or without news.
    pub(super) fn set_scope(&mut self, scope: ReadScope) {
        if self.scope != scope {
            self.scope = scope;
            let unqueued = self.slots.iter_mut().filter(|(_, slot)| !slot.is_queued);
            for (number, slot) in unqueued {
                slot.is_queued = true;
                self.queue.push(number);
            }
        }
    }

    /// The most partitions that the session has had at one time. Those that it forgets leave their memory behind.
    pub(super) fn size(&self) -> usize {
        self.size
    }

    fn want(&mut self, key: PartitionKey, asked: &FetchPartition) {
        let slots = &mut self.slots;
        let known = self.numbers.entry(key).and_modify(|number| slots[*number].update(asked));
        let number = *known.or_insert_with_key(|key| slots.insert(Slot::new(key.clone(), asked)));
        enqueue(&mut self.slots, &mut self.queue, number);
    }

    /// Waits until there is enough to say or the time is up.
    pub(super) async fn fetch(
        &mut self,
        caller: &Caller,
        limits: FetchLimits,
        cut_short: impl Future<Output = ()>,
    ) -> Vec<FetchedTopic> {
        let mut cut_short = pin!(cut_short);
        let mut is_last_look = self.slots.is_empty();
        loop {
            let gathered = self.gather(caller, &limits).await;
            let awaits_bucket = gathered.is_downloading && gathered.bytes == 0;
            let deadline = if awaits_bucket { limits.download_deadline } else { limits.deadline };
            if is_last_look || gathered.is_urgent || gathered.bytes >= limits.min_bytes.max(awaits_bucket.into()) {
                return self.report(gathered);
            }
            drop(gathered);
            is_last_look = tokio::select! {
                biased;
                () = self.watcher.woken() => time::now() >= deadline,
                () = &mut cut_short => true,
                () = self.timer.sleep_until(deadline) => true,
            };
        }
    }

    /// Whether any partition's leader may have been replaced, so that its new records never come here (rule 18).
    pub(super) fn has_doubtful_leader(&self) -> bool {
        self.slots
            .iter()
            .filter_map(|(_, slot)| slot.subscription.as_ref())
            .any(|one| one.replica.enforce_lease().is_err())
    }

    /// Reads each queued slot, and drops from the queue those with nothing to report.
    async fn gather(&mut self, caller: &Caller, limits: &FetchLimits) -> Gathered {
        let (cluster, mut budget, mut remote_budget) = (&*caller.cluster, limits.max_bytes, MAX_REMOTE_BYTES);
        self.watcher.take_news(|number| enqueue(&mut self.slots, &mut self.queue, number));
        let mut gathered = Gathered { found: Vec::with_capacity(self.queue.len()), ..Gathered::default() };
        for &number in &self.queue {
            // Thousands of partitions with news take long enough to starve the thread's other work.
            tokio::task::coop::consume_budget().await;
            let slot = &mut self.slots[number];
            (slot.wanted.isolation, slot.wanted.takes_empty_batch) = (limits.isolation, limits.takes_empty_batch);
            slot.wanted.max_remote_bytes = remote_budget;
            let outcome = match guard::check_fetch(caller, &slot.key.name, TopicId(slot.key.id)) {
                Err(denied) => Err(denied),
                Ok(()) if !limits.knows_zstd && slot.is_stored_as_zstd(cluster) => {
                    Err(ResponseError::UnsupportedCompressionType)
                }
                Ok(()) => slot.read(cluster, (&self.watcher, number), &self.scope, budget, gathered.bytes == 0).await,
            };
            let Ok(reading) = &outcome else {
                gathered.is_urgent = true;
                gathered.found.push((number, outcome));
                continue;
            };
            match &reading.records {
                Some(records) => {
                    gathered.bytes += records.size();
                    budget = budget.saturating_sub(records.size());
                    if matches!(records, Records::Remote(_)) {
                        remote_budget = remote_budget.saturating_sub(records.size());
                    }
                }
                // What is left holds no batch, so spare the rest a search.
                None if reading.has_records && budget < slot.max_bytes => budget = 0,
                None => {}
            }
            let is_urgent = reading.is_urgent();
            gathered.is_urgent |= is_urgent;
            gathered.is_downloading |= reading.is_downloading;
            let has_news = slot.reported != Some((reading.high_watermark, reading.log_start));
            slot.is_queued = is_urgent || has_news || reading.has_records || reading.is_downloading;
            if is_urgent || has_news || reading.records.is_some() {
                gathered.found.push((number, outcome));
            }
        }
        self.queue.retain(|number| self.slots[*number].is_queued);
        gathered
    }

    fn report(&mut self, gathered: Gathered) -> Vec<FetchedTopic> {
        let (mut topics, mut served): (Vec<FetchedTopic>, _) = (Vec::new(), Vec::new());
        for (number, outcome) in gathered.found {
            let slot = &mut self.slots[number];
            slot.reported = outcome.as_ref().ok().map(|reading| (reading.high_watermark, reading.log_start));
            if let Ok(ReadResult { records: Some(records), .. }) = &outcome {
                slot.subscription.iter().for_each(|one| one.replica.count_consumed(records.size()));
                slot.is_queued = false;
                served.push(number);
            }
            let (PartitionKey { name, id, .. }, partition) = (&slot.key, slot.describe(outcome));
            match topics.last_mut().filter(|topic| (&topic.name, &topic.id) == (name, id)) {
                Some(topic) => topic.partitions.push(partition),
                None => topics.push(FetchedTopic { name: name.clone(), id: *id, partitions: vec![partition] }),
            }
        }
        // Those that got records go to the back, so that a busy partition cannot starve the others.
        self.queue.retain(|number| self.slots[*number].is_queued);
        served.into_iter().for_each(|number| enqueue(&mut self.slots, &mut self.queue, number));
        topics
    }
}

fn enqueue(slots: &mut Slab<Slot>, queue: &mut Vec<usize>, number: usize) {
    if slots.get_mut(number).is_some_and(|slot| !std::mem::replace(&mut slot.is_queued, true)) {
        queue.push(number);
    }
}
