//! The partitions that follow one leader, and what that leader's fetch session holds of them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use raftsman_host::time;
use raftsman_ids::{NodeId, PartitionId, TopicId};
use raftsman_replication::FetchPosition;
use tokio::time::timeout;
use tracing::warn;

use super::backoff::{Backoff, Reaction};
use super::disk_work::DiskWork;
use crate::replica::{FetchPlan, Replica};

/// A throttle's rate may be raised, so even a long pause is looked at again after this.
const MAX_THROTTLE_PAUSE: Duration = Duration::from_secs(1);
/// How long the next fetch waits for the disk. A sync that ends after it costs a round trip more to report.
const DISK_WAIT: Duration = Duration::from_millis(3);

pub(super) struct Followed {
    leader: NodeId,
    max_partition_bytes: i32,
    partitions: HashMap<PartitionId, FollowedPartition>,
    /// The partitions whose entry in the session may be out of date. A fetch costs only as much as there are of these.
    stale: BTreeSet<PartitionId>,
    paused: BTreeSet<(Instant, PartitionId)>,
    disk_work: DiskWork,
    /// The partitions that have failed for so long that the leader should check its log for damage.
    pub(super) stuck: Vec<PartitionId>,
}

struct FollowedPartition {
    replica: Arc<Replica>,
    in_session: Option<FetchPosition>,
    paused_until: Option<Instant>,
    backoff: Backoff,
}

impl Followed {
    pub(super) fn new(leader: NodeId, max_partition_bytes: i32) -> Self {
        Self {
            leader,
            max_partition_bytes,
            partitions: HashMap::new(),
            stale: BTreeSet::new(),
            paused: BTreeSet::new(),
            disk_work: DiskWork::default(),
            stuck: Vec::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    pub(super) fn handle_changed(&mut self, replicas: Vec<Arc<Replica>>) {
        for replica in replicas {
            let id = replica.id;
            let in_session = self.partitions.get(&id).and_then(|followed| followed.in_session);
            self.partitions
                .insert(id, FollowedPartition { replica, in_session, paused_until: None, backoff: Backoff::default() });
            self.stale.insert(id);
        }
    }

    pub(super) fn handle_new_session(&mut self) {
        self.partitions.values_mut().for_each(|followed| followed.in_session = None);
        self.stale.extend(self.partitions.keys());
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.paused.first().map(|(until, _)| *until)
    }

    /// Waits until some partition's work on the disk is done, and returns false if there is none. Safe to cancel.
    pub(super) async fn await_disk(&mut self) -> bool {
        self.disk_work.next_done().await.map(|id| self.stale.insert(id)).is_some()
    }

    /// Puts into `request` what has changed since the last request.
    pub(super) fn fill(&mut self, request: &mut FetchRequest, now: Instant) {
        while self.await_disk().now_or_never() == Some(true) {}
        while self.next_deadline().is_some_and(|until| until <= now) {
            self.stale.extend(self.paused.pop_first().map(|(_, id)| id));
        }
        for id in std::mem::take(&mut self.stale) {
            let Some(followed) = self.partitions.get_mut(&id) else { continue };
            if self.disk_work.has_follow_up(id) {
                if followed.in_session.take().is_some() {
                    forget(request, id);
                }
                continue;
            }
            // This comes first, so that a sync which ends in between is not missed.
            self.disk_work.watch_sync(&followed.replica);
            let plan = match followed.paused_until.filter(|until| *until > now) {
                Some(until) => FetchPlan::Throttled(until),
                None => followed.replica.plan_fetch(self.leader, now),
            };
            let position = if let FetchPlan::Fetch(position) = plan { Some(position) } else { None };
            if std::mem::replace(&mut followed.in_session, position) != position {
                match position {
                    Some(position) => add(request, id, position, self.max_partition_bytes),
                    None => forget(request, id),
                }
            }
            match plan {
                FetchPlan::Fetch(_) => {}
                FetchPlan::Throttled(until) => _ = self.paused.insert((until.min(now + MAX_THROTTLE_PAUSE), id)),
                FetchPlan::NotFollowing => _ = self.partitions.remove(&id),
            }
        }
    }

    /// Appends the reply's records. Returns whether there were any.
    pub(super) async fn handle_reply(&mut self, reply: FetchResponse) -> bool {
        let (mut had_records, earlier_work, now) = (false, self.disk_work.len(), time::now());
        for (id, data) in reply.responses.iter().flat_map(partitions_of) {
            // A reply for thousands of partitions takes long enough to starve the thread's other work.
            tokio::task::coop::consume_budget().await;
            let Some(followed) = self.partitions.get_mut(&id) else { continue };
            let Some(asked) = followed.in_session else { continue };
            let has_records = data.records.as_ref().is_some_and(|records| !records.is_empty());
            had_records |= has_records;
            self.stale.insert(id);
            match followed.replica.handle_reply(now, asked, data) {
                Ok(follow_up) => {
                    followed.backoff = Backoff::default();
                    self.disk_work.watch_sync(&followed.replica);
                    if let Some(follow_up) = follow_up {
                        self.disk_work.start_follow_up(&followed.replica, follow_up);
                    }
                }
                Err(reason) => {
                    let Reaction { pause, scrub_leader, warn } = followed.backoff.add(has_records);
                    followed.paused_until = Some(time::now() + pause);
                    self.stuck.extend(scrub_leader.then_some(id));
                    if warn {
                        warn!(
                            "{}: cannot copy from node {}, and will keep trying: {reason}",
                            followed.replica.name, self.leader
                        );
                    }
                }
            }
        }
        if self.disk_work.len() > earlier_work {
            _ = timeout(DISK_WAIT, async { while self.await_disk().await {} }).await;
        }
        had_records
    }
}

fn partitions_of(topic: &FetchableTopicResponse) -> impl Iterator<Item = (PartitionId, &PartitionData)> {
    let id = |index| PartitionId { topic: TopicId(topic.topic_id), index };
    topic.partitions.iter().map(move |data| (id(data.partition_index), data))
}

fn add(request: &mut FetchRequest, id: PartitionId, at: FetchPosition, max_bytes: i32) {
    let mut partition = FetchPartition::default()
        .with_partition(id.index)
        .with_current_leader_epoch(at.leader_epoch.0)
        .with_fetch_offset(at.position.end.0)
        .with_last_fetched_epoch(at.position.last_epoch.map_or(-1, |epoch| epoch.0))
        .with_log_start_offset(at.log_start.0)
        .with_partition_max_bytes(max_bytes);
    if let Some(reached) = at.position.reached_epoch.filter(|reached| Some(*reached) != at.position.last_epoch) {
        raftsman_wire::set_reached_epoch(&mut partition, reached);
    }
    if let Some(end) = at.synced_end {
        raftsman_wire::set_synced_end(&mut partition, end);
    }
    match request.topics.last_mut().filter(|topic| topic.topic_id == id.topic.0) {
        Some(topic) => topic.partitions.push(partition),
        None => request.topics.push(FetchTopic::default().with_topic_id(id.topic.0).with_partitions(vec![partition])),
    }
}

fn forget(request: &mut FetchRequest, id: PartitionId) {
    let topics = &mut request.forgotten_topics_data;
    match topics.last_mut().filter(|topic| topic.topic_id == id.topic.0) {
        Some(topic) => topic.partitions.push(id.index),
        None => topics.push(ForgottenTopic::default().with_topic_id(id.topic.0).with_partitions(vec![id.index])),
    }
}
