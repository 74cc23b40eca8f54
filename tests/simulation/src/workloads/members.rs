//! A consumer group, of either protocol, whose members come and go and commit offsets for the partitions that they own.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest,
};
use parking_lot::Mutex;
use raftsman_host::simulated::elapsed;

use super::Context;
use crate::chance::{number, percent};
use crate::client::{Client, Key, Membership, Outcome, Partition, check, text, topic_name};
use crate::plan::Topic;
use crate::trace::tally;

pub(super) const GROUP: &str = "members";
const SESSION_TIMEOUT_MS: i32 = 6000;

/// What all the members have been told.
#[derive(Default)]
struct History {
    /// For each partition, the latest epoch in which it was given to a member.
    granted: BTreeMap<i32, i32>,
    /// Every commit. Its place is the offset that it commits.
    commits: Vec<Commit>,
}

struct Commit {
    partition: i32,
    began: Duration,
    acknowledged: Option<Duration>,
}

struct Member<'a> {
    client: Client,
    topic: &'a Topic,
    history: &'a Mutex<History>,
    instance_id: Option<String>,
    membership: Membership,
    owned: Vec<i32>,
    /// The assignment of the consumer protocol, which each heartbeat confirms.
    assignment: Vec<TopicPartitions>,
}

pub(super) async fn run(cx: Context) {
    let (topic, history, is_classic) = (&cx.cluster.plan.topics[0], &Mutex::<History>::default(), percent(50));
    // A group with no offsets is deleted once it is empty, and its epochs then begin again.
    let (mut client, first) = (cx.client(), Partition::new(&topic.name, 0));
    while client.commit(GROUP, &Membership::NONE, &first, 0).await.is_err() {
        client.back_off().await;
    }
    history.lock().commits.push(Commit { partition: 0, began: Duration::ZERO, acknowledged: Some(elapsed()) });
    let members = (0..number(2..=3)).map(|place| {
        let instance_id = percent(30).then(|| format!("instance{place}"));
        let (client, membership) = (cx.client(), Membership::NONE);
        Member { client, topic, history, instance_id, membership, owned: Vec::new(), assignment: Vec::new() }
            .run(&cx, is_classic)
    });
    join_all(members).await;
    for index in 0..topic.partitions {
        let found = cx.committed(GROUP, &Partition::new(&topic.name, index)).await;
        let commits = &history.lock().commits;
        let ended = found.map_or(Some(Duration::ZERO), |offset| commits[offset as usize].acknowledged);
        let is_later = |commit: &Commit| {
            commit.partition == index
                && commit.acknowledged.is_some()
                && ended.is_some_and(|ended| commit.began > ended)
        };
        let lost = commits.iter().position(is_later);
        assert!(lost.is_none(), "partition {index} has the offset {found:?}, though {lost:?} was committed after it");
    }
}

impl Member<'_> {
    async fn run(mut self, cx: &Context, is_classic: bool) {
        while cx.goes_on_after(300..=1200).await {
            let outcome = match (self.membership.epoch >= 0 && percent(4), is_classic) {
                (true, _) => self.leave(is_classic).await,
                (false, true) => self.classic_heartbeat().await,
                (false, false) => self.consumer_heartbeat().await,
            };
            match outcome.and(self.commit().await) {
                Ok(()) => {}
                Err(
                    ResponseError::UnknownMemberId | ResponseError::FencedMemberEpoch | ResponseError::FencedInstanceId,
                ) => self.forget(),
                Err(_) => self.client.back_off().await,
            }
        }
    }

    fn forget(&mut self) {
        (self.membership, self.owned, self.assignment) = (Membership::NONE, Vec::new(), Vec::new());
    }

    fn take(&mut self, epoch: i32, owned: Vec<i32>) {
        let granted = &mut self.history.lock().granted;
        owned.iter().for_each(|index| {
            _ = granted.entry(*index).and_modify(|latest| *latest = epoch.max(*latest)).or_insert(epoch)
        });
        (self.membership.epoch, self.owned) = (epoch, owned);
    }

    /// Commits for one partition. That must fail if the partition has been given to another member since.
    async fn commit(&mut self) -> Outcome<()> {
        let Some(&index) = self.owned.get(number(0..=self.owned.len())) else { return Ok(()) };
        let (offset, latest_epoch) = {
            let mut history = self.history.lock();
            history.commits.push(Commit { partition: index, began: elapsed(), acknowledged: None });
            (history.commits.len() - 1, history.granted[&index])
        };
        self.client.commit(GROUP, &self.membership, &Partition::new(&self.topic.name, index), offset as i64).await?;
        let epoch = self.membership.epoch;
        assert!(
            latest_epoch <= epoch,
            "a member of epoch {epoch} commits for partition {index}, which was given out in {latest_epoch}"
        );
        self.history.lock().commits[offset].acknowledged = Some(elapsed());
        tally("commits by members");
        Ok(())
    }

    /// Leaves the group, or only falls silent.
    async fn leave(&mut self, is_classic: bool) -> Outcome<()> {
        let (group, id, instance) =
            (text(GROUP).into(), text(&self.membership.member_id), self.instance_id.as_deref().map(text));
        self.forget();
        if percent(30) {
            Ok(())
        } else if is_classic {
            let member = MemberIdentity::default().with_member_id(id).with_group_instance_id(instance);
            let request = LeaveGroupRequest::default().with_group_id(group).with_members(vec![member]);
            self.client.call_coordinator(Key::Group(GROUP), 5, &request).await.map(drop)
        } else {
            let request = ConsumerGroupHeartbeatRequest::default().with_group_id(group).with_member_id(id);
            let request =
                request.with_member_epoch(if instance.is_some() { -2 } else { -1 }).with_instance_id(instance);
            self.client.call_coordinator(Key::Group(GROUP), 1, &request).await.map(drop)
        }
    }

    async fn consumer_heartbeat(&mut self) -> Outcome<()> {
        if self.membership.member_id.is_empty() {
            self.membership.member_id = format!("member{}", number(0..=1 << 30));
        }
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(GROUP).into())
            .with_member_id(text(&self.membership.member_id))
            .with_member_epoch(self.membership.epoch.max(0))
            .with_instance_id(self.instance_id.as_deref().map(text))
            .with_rebalance_timeout_ms(SESSION_TIMEOUT_MS)
            .with_subscribed_topic_names(Some(vec![topic_name(&self.topic.name)]))
            .with_subscribed_topic_regex(self.instance_id.as_ref().map(|_| text(&format!("{}.*", self.topic.name))))
            .with_server_assignor(self.instance_id.as_ref().map(|_| text("range")))
            .with_topic_partitions(Some(self.assignment.clone()));
        let response = self.client.call_coordinator(Key::Group(GROUP), 1, &request).await?;
        check(response.error_code)?;
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter();
            self.assignment = topics
                .map(|topic| TopicPartitions::default().with_topic_id(topic.topic_id).with_partitions(topic.partitions))
                .collect();
        }
        self.take(response.member_epoch, self.assignment.iter().flat_map(|topic| topic.partitions.clone()).collect());
        Ok(())
    }

    async fn classic_heartbeat(&mut self) -> Outcome<()> {
        if self.membership.epoch >= 0 {
            let request = HeartbeatRequest::default()
                .with_group_id(text(GROUP).into())
                .with_member_id(text(&self.membership.member_id))
                .with_group_instance_id(self.instance_id.as_deref().map(text))
                .with_generation_id(self.membership.epoch);
            match check(self.client.call_coordinator(Key::Group(GROUP), 4, &request).await?.error_code) {
                Err(ResponseError::RebalanceInProgress | ResponseError::IllegalGeneration) => self.take(-1, Vec::new()),
                outcome => return outcome,
            }
        }
        self.join().await
    }

    /// Joins a classic group. An assignment has one byte for each partition.
    async fn join(&mut self) -> Outcome<()> {
        let instance_id = self.instance_id.as_deref().map(text);
        let request = JoinGroupRequest::default()
            .with_group_id(text(GROUP).into())
            .with_member_id(text(&self.membership.member_id))
            .with_group_instance_id(instance_id.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(SESSION_TIMEOUT_MS)
            .with_protocol_type(text("bytes"))
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("deal"))]);
        let joined = self.client.call_coordinator(Key::Group(GROUP), 9, &request).await?;
        if !joined.member_id.is_empty() {
            self.membership.member_id = joined.member_id.to_string();
        }
        check(joined.error_code)?;
        let assignments = joined.members.iter().enumerate().map(|(place, member)| {
            let share = (0..self.topic.partitions as u8).skip(place).step_by(joined.members.len());
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(share.collect())
        });
        let request = SyncGroupRequest::default()
            .with_group_id(text(GROUP).into())
            .with_member_id(joined.member_id.clone())
            .with_group_instance_id(instance_id)
            .with_generation_id(joined.generation_id)
            .with_assignments(assignments.collect());
        let synced = self.client.call_coordinator(Key::Group(GROUP), 4, &request).await?;
        check(synced.error_code)?;
        self.take(joined.generation_id, synced.assignment.iter().map(|index| i32::from(*index)).collect());
        tally("classic generations joined");
        Ok(())
    }
}
