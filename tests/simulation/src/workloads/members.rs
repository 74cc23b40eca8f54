//! A consumer group whose members come and go and commit offsets for the partitions that they own. It uses one protocol,
//! or each member chooses one whenever it starts.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerProtocolAssignment, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest,
    SyncGroupRequest,
};
use kafka_protocol::protocol::Decodable;
use parking_lot::Mutex;
use raftsman_host::simulated::elapsed;

use super::Context;
use crate::chance::{number, percent};
use crate::client::{Client, Key, Membership, Outcome, Partition, check, text, topic_name};
use crate::plan::Topic;
use crate::trace::tally;

pub(super) const GROUP: &str = "members";
const SESSION_TIMEOUT_MS: i32 = 6000;
const NO_USER_DATA: i32 = -1;

/// What all the members have been told.
#[derive(Default)]
struct History {
    /// For each partition, the latest epoch in which it was given to a member.
    granted: BTreeMap<i32, i32>,
    /// For each partition, the epoch in which it was last given to a member, and when that member asked.
    last_granted: BTreeMap<i32, (i32, Duration)>,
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
    is_classic: bool,
    changes_protocol: bool,
    membership: Membership,
    owned: Vec<i32>,
    /// When the member was told what it owns.
    told_at: Duration,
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
    let changes_protocol = percent(40);
    let members = (0..number(2..=3)).map(|place| {
        let instance_id = percent(30).then(|| format!("instance{place}"));
        let (client, membership) = (cx.client(), Membership::NONE);
        let (owned, told_at, assignment) = Default::default();
        Member {
            client,
            topic,
            history,
            instance_id,
            is_classic,
            changes_protocol,
            membership,
            owned,
            told_at,
            assignment,
        }
        .run(&cx)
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
    async fn run(mut self, cx: &Context) {
        while cx.goes_on_after(300..=1200).await {
            let outcome = match (self.membership.epoch >= 0 && percent(4), self.is_classic) {
                (true, _) => self.leave().await,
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
        if self.changes_protocol {
            self.is_classic = percent(50);
        }
    }

    fn take(&mut self, epoch: i32, owned: Vec<i32>, asked_at: Duration) {
        let History { granted, last_granted, .. } = &mut *self.history.lock();
        last_granted.extend(owned.iter().map(|index| (*index, (epoch, asked_at))));
        owned.iter().for_each(|index| {
            _ = granted.entry(*index).and_modify(|latest| *latest = epoch.max(*latest)).or_insert(epoch)
        });
        (self.membership.epoch, self.owned, self.told_at) = (epoch, owned, elapsed());
    }

    /// Commits for one partition. That must fail if the partition has been given to another member since.
    async fn commit(&mut self) -> Outcome<()> {
        let Some(&index) = self.owned.get(number(0..=self.owned.len())) else { return Ok(()) };
        let (offset, latest_epoch) = {
            let mut history = self.history.lock();
            history.commits.push(Commit { partition: index, began: elapsed(), acknowledged: None });
            // Epochs begin again when an empty group changes protocol, so there only a grant that came later counts.
            let (last_epoch, asked_at) = history.last_granted[&index];
            let later_epoch = if asked_at > self.told_at { last_epoch } else { 0 };
            (history.commits.len() - 1, if self.changes_protocol { later_epoch } else { history.granted[&index] })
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
    async fn leave(&mut self) -> Outcome<()> {
        let is_classic = self.is_classic;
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
        let asked_at = elapsed();
        let response = self.client.call_coordinator(Key::Group(GROUP), 1, &request).await?;
        check(response.error_code)?;
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter();
            self.assignment = topics
                .map(|topic| TopicPartitions::default().with_topic_id(topic.topic_id).with_partitions(topic.partitions))
                .collect();
        }
        self.take(
            response.member_epoch,
            self.assignment.iter().flat_map(|topic| topic.partitions.clone()).collect(),
            asked_at,
        );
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
                Err(ResponseError::RebalanceInProgress | ResponseError::IllegalGeneration) => {
                    self.take(-1, Vec::new(), elapsed())
                }
                outcome => return outcome,
            }
        }
        self.join().await
    }

    /// Joins with the classic protocol, as an eager consumer.
    async fn join(&mut self) -> Outcome<()> {
        let instance_id = self.instance_id.as_deref().map(text);
        let protocol = JoinGroupRequestProtocol::default().with_name(text("deal")).with_metadata(self.embedded(None));
        let request = JoinGroupRequest::default()
            .with_group_id(text(GROUP).into())
            .with_member_id(text(&self.membership.member_id))
            .with_group_instance_id(instance_id.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(SESSION_TIMEOUT_MS)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol]);
        let joined = self.client.call_coordinator(Key::Group(GROUP), 9, &request).await?;
        if !joined.member_id.is_empty() {
            self.membership.member_id = joined.member_id.to_string();
        }
        check(joined.error_code)?;
        let assignments = joined.members.iter().enumerate().map(|(place, member)| {
            let share = (0..self.topic.partitions).skip(place).step_by(joined.members.len());
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(self.embedded(Some(share.collect())))
        });
        let request = SyncGroupRequest::default()
            .with_group_id(text(GROUP).into())
            .with_member_id(joined.member_id.clone())
            .with_group_instance_id(instance_id)
            .with_generation_id(joined.generation_id)
            .with_assignments(assignments.collect());
        let asked_at = elapsed();
        let synced = self.client.call_coordinator(Key::Group(GROUP), 4, &request).await?;
        check(synced.error_code)?;
        let owned = match synced.assignment.get(size_of::<i16>()..).filter(|topics| !topics.is_empty()) {
            Some(mut topics) => ConsumerProtocolAssignment::decode(&mut topics, 0).unwrap().assigned_partitions,
            None => Vec::new(),
        };
        self.take(joined.generation_id, owned.into_iter().flat_map(|topic| topic.partitions).collect(), asked_at);
        tally(if joined.leader.is_empty() {
            "classic joins of a consumer group"
        } else {
            "classic generations joined"
        });
        Ok(())
    }

    /// An assignment of these partitions or, with none, a subscription, in version 0 of Kafka's `ConsumerProtocol`.
    fn embedded(&self, partitions: Option<Vec<i32>>) -> Bytes {
        let mut out = b"\0\0\0\0\0\x01".to_vec();
        out.put_i16(self.topic.name.len() as i16);
        out.put_slice(self.topic.name.as_bytes());
        if let Some(partitions) = partitions {
            [partitions.len() as i32].into_iter().chain(partitions).for_each(|number| out.put_i32(number));
        }
        out.put_i32(NO_USER_DATA);
        out.into()
    }
}
