//! A member of the share group. Until the faults are over it also stalls past its locks, leaves and crashes.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_fetch_response::PartitionData;
use kafka_protocol::messages::{
    ShareAcknowledgeRequest, ShareFetchRequest, ShareGroupHeartbeatRequest, share_acknowledge_request as acknowledge,
    share_fetch_request as fetch,
};
use parking_lot::Mutex;
use raftsman_host::simulated::elapsed;
use raftsman_queue_history::{Acquired, Event, History, Verdict};
use raftsman_records::{Batch, Batches};
use uuid::Uuid;

use super::GROUP;
use crate::chance::{number, pause, percent, pick};
use crate::client::{Client, Key, Outcome, Partition, check, records_of, text, topic_name};
use crate::plan::Topic;
use crate::workloads::Context;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const POISON_INTERVAL: i64 = 50;
const LEAVE_EPOCH: i32 = -1;

/// A topic's id and a partition's index.
type Id = (Uuid, i32);
type Held = BTreeMap<Id, Vec<i64>>;
type Verdicts = BTreeMap<Id, Vec<(i64, Verdict)>>;

pub(super) struct Member<'a> {
    cx: &'a Context,
    topics: &'a [&'a Topic],
    history: &'a Mutex<History>,
    client: Client,
    id: String,
    epoch: i32,
    next_heartbeat: Duration,
    names: BTreeMap<Uuid, &'a str>,
    assigned: Vec<Id>,
    sessions: BTreeMap<i32, Session>,
    turn: usize,
}

/// A share session with one broker.
#[derive(Default)]
struct Session {
    epoch: i32,
    partitions: Vec<Id>,
}

impl<'a> Member<'a> {
    pub(super) fn new(cx: &'a Context, topics: &'a [&'a Topic], history: &'a Mutex<History>) -> Self {
        let (client, id) = (cx.client(), format!("worker{}", number(0..=1 << 40)));
        let (epoch, next_heartbeat, names, assigned, sessions, turn) = Default::default();
        Self { cx, topics, history, client, id, epoch, next_heartbeat, names, assigned, sessions, turn }
    }

    pub(super) async fn run(mut self) {
        loop {
            self.cx.goes_on_after(0..=300).await;
            if self.misbehaves(1) {
                if percent(50) {
                    self.epoch = LEAVE_EPOCH;
                    let _ = self.heartbeat().await;
                }
                self = Self::new(self.cx, self.topics, self.history);
            }
            // A member whose coordinator is away goes on with the partitions that it has.
            let stayed = if elapsed() < self.next_heartbeat { Ok(()) } else { self.heartbeat().await };
            if self.work().await.and(stayed).is_err() || percent(3) {
                self.client.back_off().await;
            }
        }
    }

    fn misbehaves(&self, chance: u8) -> bool {
        !self.cx.stop.is_cancelled() && percent(chance)
    }

    async fn heartbeat(&mut self) -> Outcome<()> {
        let topics = (self.epoch == 0).then(|| self.topics.iter().map(|topic| topic_name(&topic.name)).collect());
        let request = ShareGroupHeartbeatRequest::default()
            .with_group_id(text(GROUP).into())
            .with_member_id(text(&self.id))
            .with_member_epoch(self.epoch)
            .with_subscribed_topic_names(topics);
        let response = self.client.call_coordinator(Key::Group(GROUP), 1, &request).await;
        self.next_heartbeat = elapsed() + HEARTBEAT_INTERVAL;
        let response = response?;
        if let Err(ResponseError::UnknownMemberId | ResponseError::FencedMemberEpoch) = check(response.error_code) {
            self.epoch = 0;
        }
        check(response.error_code)?;
        self.epoch = response.member_epoch;
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.iter();
            self.assigned =
                topics.flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic_id, *index))).collect();
        }
        Ok(())
    }

    /// Fetches from the next of its brokers, and acknowledges what it gets. After an error it forgets what it holds.
    async fn work(&mut self) -> Outcome<()> {
        let (node, partitions) = self.next_broker().await?;
        let mut held = self.fetch(node, &partitions, &Verdicts::new()).await?;
        while !held.is_empty() {
            let longest_work = if self.misbehaves(4) {
                4000
            } else if self.misbehaves(50) {
                100
            } else {
                0
            };
            pause(0..=longest_work).await;
            if self.misbehaves(10) {
                self.acknowledge(node, &judge(&held, |_| Verdict::Renew)).await?;
                pause(0..=900).await;
            }
            let verdicts = judge(&held, |offset| Verdict::choose(offset, POISON_INTERVAL, number(0..=99) as u8));
            if elapsed() >= self.next_heartbeat || self.misbehaves(50) {
                return self.acknowledge(node, &verdicts).await;
            }
            held = self.fetch(node, &partitions, &verdicts).await?;
        }
        Ok(())
    }

    async fn next_broker(&mut self) -> Outcome<(i32, Vec<Id>)> {
        if self.names.len() < self.topics.len() {
            for topic in self.topics {
                let found = self.client.metadata(self.client.any_broker(), Some(&topic.name)).await?.topics.remove(0);
                check(found.error_code)?;
                self.names.insert(found.topic_id, &topic.name);
            }
        }
        let mut by_leader = BTreeMap::<i32, Vec<Id>>::new();
        for id in self.assigned.clone() {
            if let Ok(leader) = self.client.leader_of(&self.partition(id)).await {
                by_leader.entry(leader).or_default().push(id);
            }
        }
        self.turn += 1;
        let place = self.turn % by_leader.len().max(1);
        by_leader.into_iter().nth(place).ok_or(ResponseError::LeaderNotAvailable)
    }

    async fn fetch(&mut self, node: i32, partitions: &[Id], verdicts: &Verdicts) -> Outcome<Held> {
        let session = self.sessions.remove(&node).unwrap_or_default();
        let wanted = partitions.iter().map(|id| {
            let batches =
                verdicts.get(id).into_iter().flat_map(|verdicts| runs(verdicts)).map(|(first, last, types)| {
                    let batch = fetch::AcknowledgementBatch::default().with_acknowledge_types(types);
                    batch.with_first_offset(first).with_last_offset(last)
                });
            let partition = fetch::FetchPartition::default().with_partition_index(id.1);
            let partitions = vec![partition.with_acknowledgement_batches(batches.collect())];
            fetch::FetchTopic::default().with_topic_id(id.0).with_partitions(partitions)
        });
        let forgotten = session.partitions.iter().filter(|id| !partitions.contains(id));
        let forgotten =
            forgotten.map(|id| fetch::ForgottenTopic::default().with_topic_id(id.0).with_partitions(vec![id.1]));
        let max_records = if self.misbehaves(40) { pick(&[2, 10]) } else { 500 };
        let request = ShareFetchRequest::default()
            .with_group_id(Some(text(GROUP).into()))
            .with_member_id(Some(text(&self.id)))
            .with_share_session_epoch(session.epoch)
            .with_max_wait_ms(if verdicts.is_empty() { 300 } else { 0 })
            .with_min_bytes(pick(&[1, 1, 1, 200]))
            .with_max_bytes(if self.misbehaves(10) { 300 } else { 1 << 20 })
            .with_max_records(max_records)
            .with_batch_size(max_records)
            .with_share_acquire_mode(percent(30).into())
            .with_topics(wanted.collect())
            .with_forgotten_topics_data(forgotten.collect());
        self.note_acknowledging(verdicts);
        self.note(Event::Fetching);
        let response = self.client.call(node, 2, &request).await?;
        let topics = response.responses.iter();
        let answers =
            topics.flat_map(|topic| topic.partitions.iter().map(|one| ((topic.topic_id, one.partition_index), one)));
        let answers = BTreeMap::from_iter(answers);
        self.note_answers(verdicts, response.error_code, |id| answers[id].acknowledge_error_code)?;
        self.sessions.insert(node, Session { epoch: session.epoch + 1, partitions: partitions.to_vec() });
        let mut held = Held::new();
        for (id, data) in answers.iter().filter(|(_, data)| !data.acquired_records.is_empty()) {
            let records = acquired(data)?;
            held.insert(*id, records.iter().map(|record| record.offset).collect());
            self.note(Event::Fetched { partition: self.partition(*id).to_string(), records });
        }
        answers.values().filter(|_| held.is_empty()).try_for_each(|data| check(data.error_code))?;
        Ok(held)
    }

    async fn acknowledge(&mut self, node: i32, verdicts: &Verdicts) -> Outcome<()> {
        let session = self.sessions.remove(&node).expect("it has fetched");
        let topics = verdicts.iter().map(|(id, verdicts)| {
            let batches = runs(verdicts).map(|(first, last, types)| {
                let batch = acknowledge::AcknowledgementBatch::default().with_acknowledge_types(types);
                batch.with_first_offset(first).with_last_offset(last)
            });
            let partition = acknowledge::AcknowledgePartition::default().with_partition_index(id.1);
            let partitions = vec![partition.with_acknowledgement_batches(batches.collect())];
            acknowledge::AcknowledgeTopic::default().with_topic_id(id.0).with_partitions(partitions)
        });
        let request = ShareAcknowledgeRequest::default()
            .with_group_id(Some(text(GROUP).into()))
            .with_member_id(Some(text(&self.id)))
            .with_share_session_epoch(session.epoch)
            .with_is_renew_ack(verdicts.values().flatten().any(|(_, verdict)| *verdict == Verdict::Renew))
            .with_topics(topics.collect());
        self.note_acknowledging(verdicts);
        let response = self.client.call(node, 2, &request).await?;
        let topics = response.responses.iter();
        let codes = topics.flat_map(|topic| {
            topic.partitions.iter().map(|one| ((topic.topic_id, one.partition_index), one.error_code))
        });
        let codes = BTreeMap::from_iter(codes);
        self.note_answers(verdicts, response.error_code, |id| codes[id])?;
        self.sessions.insert(node, Session { epoch: session.epoch + 1, ..session });
        Ok(())
    }

    fn note_acknowledging(&self, verdicts: &Verdicts) {
        for (id, verdicts) in verdicts {
            self.note(Event::Acknowledging { partition: self.partition(*id).to_string(), verdicts: verdicts.clone() });
        }
    }

    /// An error of the whole request is each partition's too, and ends the session.
    fn note_answers(&self, verdicts: &Verdicts, error_code: i16, code_of: impl Fn(&Id) -> i16) -> Outcome<()> {
        for id in verdicts.keys() {
            let code = if error_code == 0 { code_of(id) } else { error_code };
            self.note(Event::Answered { partition: self.partition(*id).to_string(), code });
        }
        check(error_code)
    }

    fn note(&self, event: Event) {
        tracing::debug!("{} {event:?}", self.id);
        self.history.lock().note(&self.id, event);
    }

    fn partition(&self, (topic, index): Id) -> Partition {
        Partition::new(self.names[&topic], index)
    }
}

fn judge(held: &Held, verdict: impl Fn(i64) -> Verdict) -> Verdicts {
    held.iter().map(|(id, offsets)| (*id, offsets.iter().map(|offset| (*offset, verdict(*offset))).collect())).collect()
}

/// The first offset, the last offset and the types of each run of consecutive offsets.
fn runs(verdicts: &[(i64, Verdict)]) -> impl Iterator<Item = (i64, i64, Vec<i8>)> {
    let runs = verdicts.chunk_by(|one, next| one.0 + 1 == next.0);
    runs.map(|run| (run[0].0, run[run.len() - 1].0, run.iter().map(|(_, verdict)| *verdict as i8).collect()))
}

/// The records that a response has locked. An offset that compaction has emptied within a batch counts as an empty one.
fn acquired(data: &PartitionData) -> Outcome<Vec<Acquired>> {
    let mut values = BTreeMap::new();
    for batch in Batches::new(data.records.as_deref().unwrap_or_default()) {
        let batch = batch.and_then(Batch::checked).map_err(|_| ResponseError::CorruptMessage)?;
        values.extend(records_of(&batch).into_iter().map(|record| (record.offset, record.value.unwrap_or_default())));
    }
    let ranges = data.acquired_records.iter();
    let offsets =
        ranges.flat_map(|range| (range.first_offset..=range.last_offset).map(|at| (at, range.delivery_count)));
    Ok(offsets
        .map(|(offset, count)| Acquired { offset, count, value: values.remove(&offset).unwrap_or_default() })
        .collect())
}
