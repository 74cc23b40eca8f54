//! The partitions of a fetch, kept from one request to the next so that the cost follows those with news.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::protocol::StrBytes;
use raftsman_ids::{LeaderEpoch, Offset, TopicId};
use raftsman_records::Codec;
use raftsman_replication::Position;
use raftsman_wire::{AbortedTransaction, EpochEnd, FetchedPartition, FetchedTopic, FileRange};
use slab::Slab;
use uuid::Uuid;

use super::next_session_epoch;
use crate::api::{Caller, guard, known_epoch, text};
use crate::node::Node;
use crate::replica::{Isolation, Reader, Reading, Subscription, Wanted, Watcher};
use crate::timer::Timer;

/// As many as a cluster can have, so that only requests for partitions that do not exist can pass it.
const MAX_PARTITIONS: usize = 250_000;

/// A fetch without a session is one of these that lasts for one request.
#[derive(Default)]
pub(super) struct Session {
    next_epoch: i32,
    slots: Slab<Slot>,
    numbers: HashMap<Key, usize>,
    /// The slots that may have something to report, in the order in which they get their share of the bytes.
    queue: Vec<usize>,
    watcher: Arc<Watcher>,
    timer: Timer,
}

/// A topic goes by name up to version 12, and by id after it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    name: StrBytes,
    id: Uuid,
    index: i32,
}

struct Slot {
    key: Key,
    wanted: Wanted,
    max_bytes: usize,
    subscription: Option<Subscription>,
    is_queued: bool,
    /// The high watermark and log start that the fetcher was last told.
    reported: Option<(Offset, Offset)>,
}

pub(super) struct Limits {
    pub(super) min_bytes: usize,
    pub(super) max_bytes: usize,
    pub(super) deadline: Instant,
    pub(super) isolation: Isolation,
    pub(super) knows_zstd: bool,
}

/// What one look at the queue found.
#[derive(Default)]
struct Gathered {
    found: Vec<(usize, Result<Reading, ResponseError>)>,
    bytes: usize,
    /// Something must be said at once, however few the bytes.
    is_urgent: bool,
    throttled_until: Option<Instant>,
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
        for topic in &request.topics {
            // The request's own is a slice of the connection's buffer.
            let name = if topic.topic.is_empty() { StrBytes::default() } else { text(&topic.topic) };
            for partition in &topic.partitions {
                self.want(Key { name: name.clone(), id: topic.topic_id, index: partition.partition }, partition);
            }
        }
        for topic in &request.forgotten_topics_data {
            for &index in &topic.partitions {
                let number = self.numbers.remove(&Key { name: topic.topic.0.clone(), id: topic.topic_id, index });
                drop(number.map(|number| self.slots.remove(number)));
            }
        }
        if !request.forgotten_topics_data.is_empty() {
            self.queue.retain(|number| self.slots.contains(*number));
        }
        Ok(())
    }

    fn want(&mut self, key: Key, asked: &FetchPartition) {
        let last_epoch = known_epoch(asked.last_fetched_epoch);
        let wanted = Wanted {
            leader_epoch: known_epoch(asked.current_leader_epoch),
            position: Position {
                end: Offset(asked.fetch_offset),
                last_epoch,
                reached_epoch: raftsman_wire::reached_epoch(asked).or(last_epoch),
            },
            log_start: Offset(asked.log_start_offset),
            isolation: Isolation::ReadUncommitted,
        };
        let max_bytes = usize::try_from(asked.partition_max_bytes).unwrap_or(0);
        let number = *self.numbers.entry(key).or_insert_with_key(|key| {
            self.slots.insert(Slot {
                key: key.clone(),
                wanted,
                max_bytes,
                subscription: None,
                is_queued: false,
                reported: None,
            })
        });
        let slot = &mut self.slots[number];
        if slot.wanted.leader_epoch != wanted.leader_epoch {
            slot.reported = None;
        }
        (slot.wanted, slot.max_bytes) = (wanted, max_bytes);
        enqueue(&mut self.slots, &mut self.queue, number);
    }

    /// Waits until there is enough to say or the time is up.
    pub(super) async fn fetch(
        &mut self,
        caller: &Caller,
        reader: Reader,
        limits: Limits,
        cut_short: impl Future<Output = ()>,
    ) -> Vec<FetchedTopic> {
        let mut cut_short = pin!(cut_short);
        let mut is_last_look = self.slots.is_empty() && reader == Reader::Consumer;
        loop {
            let gathered = self.gather(caller, reader, &limits).await;
            if is_last_look || gathered.is_urgent || gathered.bytes >= limits.min_bytes {
                return self.report(gathered, reader);
            }
            let wake_at = gathered.throttled_until.map_or(limits.deadline, |until| until.min(limits.deadline));
            drop(gathered);
            is_last_look = tokio::select! {
                biased;
                () = self.watcher.woken() => Instant::now() >= limits.deadline,
                () = &mut cut_short => true,
                () = self.timer.sleep_until(wake_at) => wake_at == limits.deadline,
            };
        }
    }

    /// Reads each queued slot, and drops from the queue those with nothing to report.
    async fn gather(&mut self, caller: &Caller, reader: Reader, limits: &Limits) -> Gathered {
        let (node, mut budget) = (&*caller.node, limits.max_bytes);
        self.watcher.take_news(|number| enqueue(&mut self.slots, &mut self.queue, number));
        let mut gathered = Gathered::default();
        for &number in &self.queue {
            // Thousands of partitions with news take long enough to starve the thread's other work.
            tokio::task::coop::consume_budget().await;
            let slot = &mut self.slots[number];
            slot.wanted.isolation = limits.isolation;
            let outcome = match guard::check_fetch(caller, &slot.key.name, TopicId(slot.key.id)) {
                Err(denied) => Err(denied),
                Ok(()) if !limits.knows_zstd && slot.is_stored_as_zstd(node) => {
                    Err(ResponseError::UnsupportedCompressionType)
                }
                Ok(()) => slot.read(node, (&self.watcher, number), reader, budget, gathered.bytes == 0).await,
            };
            let Ok(reading) = &outcome else {
                gathered.is_urgent = true;
                gathered.found.push((number, outcome));
                continue;
            };
            match &reading.records {
                Some(records) => {
                    gathered.bytes += records.len;
                    budget = budget.saturating_sub(records.len);
                }
                // What is left holds no batch, so spare the rest a search.
                None if reading.has_records && reading.throttled_until.is_none() && budget < slot.max_bytes => {
                    budget = 0
                }
                None => {}
            }
            gathered.throttled_until = gathered.throttled_until.or(reading.throttled_until);
            let is_urgent = slot.is_urgent(reader, reading);
            gathered.is_urgent |= is_urgent;
            let has_news = slot.reported != Some((reading.high_watermark, reading.log_start));
            slot.is_queued = is_urgent || has_news || reading.has_records;
            if is_urgent || has_news || reading.records.is_some() {
                gathered.found.push((number, outcome));
            }
        }
        self.queue.retain(|number| self.slots[*number].is_queued);
        gathered
    }

    fn report(&mut self, gathered: Gathered, reader: Reader) -> Vec<FetchedTopic> {
        let (mut topics, mut served): (Vec<FetchedTopic>, _) = (Vec::new(), Vec::new());
        for (number, outcome) in gathered.found {
            let slot = &mut self.slots[number];
            slot.reported = outcome.as_ref().ok().map(|reading| (reading.high_watermark, reading.log_start));
            if let Ok(Reading { records: Some(records), .. }) = &outcome {
                slot.subscription.iter().for_each(|one| one.replica.meter.sent(reader, records.len));
                slot.is_queued = false;
                served.push(number);
            }
            let Key { name, id, index } = &slot.key;
            let partition = describe(*index, outcome, &slot.wanted);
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

impl Slot {
    async fn read(
        &mut self,
        node: &Node,
        (watcher, number): (&Arc<Watcher>, usize),
        reader: Reader,
        budget: usize,
        at_least_one: bool,
    ) -> Result<Reading, ResponseError> {
        // After an error it is looked up afresh, since the replica may have been deleted and made again.
        let subscription = match self.subscription.take() {
            Some(subscription) => subscription,
            None => {
                let (view, Key { name, id, index }) = (node.peek_view(), &self.key);
                let topic = if name.is_empty() { view.topic(TopicId(*id)) } else { view.topic_named(name) };
                topic?.replica(*index)?.subscribe(watcher, number, reader != Reader::Consumer)
            }
        };
        let reading = subscription.replica.read(reader, self.wanted, self.max_bytes.min(budget), at_least_one).await?;
        self.subscription = Some(subscription);
        Ok(reading)
    }

    fn is_stored_as_zstd(&self, node: &Node) -> bool {
        node.peek_view().topic_named(&self.key.name).is_ok_and(|topic| topic.settings.rules.codec == Some(Codec::Zstd))
    }

    fn is_urgent(&self, reader: Reader, reading: &Reading) -> bool {
        let wanted = &self.wanted;
        // Commits wait for the follower to hear of the epoch's start, and DeleteRecords of the log's.
        let follower_must_hear = reading.epoch_start.is_some_and(|start| start <= wanted.position.end)
            || (reading.log_start > wanted.log_start
                && self.reported.is_none_or(|(_, start)| start != reading.log_start));
        reading.out_of_range
            || reading.divergence.is_some()
            || (reading.is_backlog && reading.records.is_some())
            || (reader != Reader::Consumer && follower_must_hear)
    }
}

fn describe(index: i32, outcome: Result<Reading, ResponseError>, wanted: &Wanted) -> FetchedPartition {
    let blank = FetchedPartition::new(index);
    let reading = match outcome {
        Ok(reading) => reading,
        Err(error) => return FetchedPartition { error: Some(error), ..blank },
    };
    FetchedPartition {
        error: reading.out_of_range.then_some(ResponseError::OffsetOutOfRange),
        high_watermark: reading.high_watermark,
        last_stable_offset: reading.last_stable_offset,
        log_start_offset: reading.log_start,
        aborted_transactions: (wanted.isolation == Isolation::ReadCommitted)
            .then(|| aborted_among(&reading, wanted.position.end)),
        diverging_epoch: (reading.divergence).map(|divergence| EpochEnd {
            epoch: divergence.epoch.unwrap_or(LeaderEpoch(-1)),
            end_offset: divergence.end,
        }),
        epoch_start: reading.epoch_start,
        records: reading.records.map(|slice| FileRange {
            file: slice.file,
            position: slice.position,
            length: slice.len,
        }),
        ..blank
    }
}

fn aborted_among(reading: &Reading, from: Offset) -> Vec<AbortedTransaction> {
    let Some((index, records)) = reading.aborted.as_ref().zip(reading.records.as_ref()) else { return Vec::new() };
    let aborted = index.overlapping(from..records.until).into_iter();
    aborted.map(|one| AbortedTransaction { producer: one.producer, first_offset: one.first_offset }).collect()
}
