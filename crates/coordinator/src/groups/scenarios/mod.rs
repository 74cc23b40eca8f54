//! Scripted tests of the group coordinator, on a manual clock. `World` plays the shell and the clients, which it knows
//! by name.

mod authorization;
mod budgets;
mod classic_consumer;
mod classic_groups;
mod consumer_client;
mod consumer_groups;
mod migration;
mod mirrored_offsets;
mod offsets;
mod random_classic;
mod random_consumers;
mod random_migration;
mod share_groups;
mod static_members;
mod transactional_offsets;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BufMut;
use raftsman_ids::{Offset, Timestamp, TopicId, TopicPartition};
use raftsman_metadata::{Change, Image, Level, Topic};

use crate::groups::*;
use crate::{Budget, Now, Record, Response};

const GROUP: &str = "mailers";
const SESSION: Duration = Duration::from_secs(10);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const REBALANCE: Duration = Duration::from_secs(60);
const RETENTION: Duration = Duration::from_secs(3600);
const EXPIRY_CHECK: Duration = Duration::from_secs(5);
const MOMENT: Duration = Duration::from_millis(1);
/// A consumer's subscription to the topic `a`.
const SUBSCRIPTION: &[u8] = b"\0\0\0\0\0\x01\0\x01a\xff\xff\xff\xff";

struct World {
    config: Config,
    image: Image,
    shard: Shard,
    now: Now,
    log: Vec<Vec<Record>>,
    clients: BTreeMap<&'static str, Client>,
    /// The requests that have had no response, each with its client's name.
    held: BTreeMap<RequestId, &'static str>,
    counter: u64,
}

/// A classic client. If its name starts with `static`, that word and the next character are its instance id.
#[derive(Clone, Default)]
struct Client {
    id: Arc<str>,
    generation: i32,
    reply: Option<Response<DelayedResponse>>,
}

fn instance_of(name: &str) -> Option<&str> {
    name.get(.."static1".len()).filter(|instance| instance.starts_with("static"))
}

impl Client {
    fn requester<'a>(&'a self, name: &'a str) -> RequestingMember<'a> {
        RequestingMember {
            group: GROUP,
            generation: self.generation,
            member_id: &self.id,
            instance_id: instance_of(name),
        }
    }
}

impl World {
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn with(adjust: impl FnOnce(&mut Config)) -> Self {
        let startup = [
            ("group.consumer.session.timeout.ms", SESSION),
            ("group.consumer.heartbeat.interval.ms", HEARTBEAT_INTERVAL),
        ];
        let mut config = Config {
            min_session_timeout: Duration::from_secs(6),
            max_session_timeout: Duration::from_secs(1800),
            initial_rebalance_delay: Duration::ZERO,
            max_group_size: usize::MAX,
            max_offset_metadata: 4096,
            offsets_retention: RETENTION,
            offsets_retention_check_interval: EXPIRY_CHECK,
            max_batch_bytes: 1 << 20,
            offsets_budget: Budget::new(usize::MAX),
            members_budget: Budget::new(usize::MAX),
            consumer: ConsumerConfig {
                max_group_size: usize::MAX,
                assignors: vec![Assignor::Uniform, Assignor::Range],
                migration_policy: MigrationPolicy::named("bidirectional"),
                has_acls: false,
            },
            startup: Arc::new(startup.map(|(key, span)| (key.to_owned(), span.as_millis().to_string())).into()),
        };
        adjust(&mut config);
        let now = Now { instant: Instant::now(), wall: Timestamp(1_700_000_000_000), may_expire: true };
        let mut image = Image::default();
        image.apply(&Change::SetLevel(Level::LATEST));
        ["a", "b"].into_iter().for_each(|name| set_topic(&mut image, name, 4));
        let shard = Loader::default().finish(config.clone(), image.clone(), now, 0);
        Self { config, image, shard, now, log: Vec::new(), clients: BTreeMap::new(), held: BTreeMap::new(), counter: 0 }
    }

    fn set_topic(&mut self, name: &str, partitions: usize) {
        set_topic(&mut self.image, name, partitions);
        self.shard.handle_image(self.now, &self.image);
        self.settle();
    }

    /// Brings these clients, and no others, into a stable group. The first leads, if none does yet.
    fn form(&mut self, names: &[&'static str]) {
        let (new, old): (Vec<&str>, Vec<_>) = names.iter().partition(|name| !self.clients.contains_key(**name));
        new.iter().chain(&old).for_each(|name| self.join(name));
        for name in names {
            if self.heartbeat(name) == Err(GroupError::RebalanceInProgress) {
                self.join(name);
            }
        }
        names.iter().for_each(|name| self.sync(name));
        assert_eq!((self.state(), self.members().len()), (Some(GroupState::Stable), names.len()));
    }

    fn join(&mut self, name: &'static str) {
        self.join_with(name, |_| {});
    }

    fn join_with(&mut self, name: &'static str, adjust: impl FnOnce(&mut JoinRequest)) {
        let (client, request_id) = self.send(name);
        let mut request = self.join_request(name, &client);
        adjust(&mut request);
        self.shard.handle_join(self.now, request_id, &request);
        self.settle();
    }

    fn join_request<'a>(&self, name: &'static str, client: &'a Client) -> JoinRequest<'a> {
        JoinRequest {
            group: GROUP,
            member_id: &client.id,
            instance_id: instance_of(name),
            client_id: name,
            client_host: "/10.0.0.1",
            connected: self.now.instant,
            authorizer: self.authorizer(name),
            session_timeout_ms: SESSION.as_millis() as i32,
            rebalance_timeout_ms: REBALANCE.as_millis() as i32,
            protocol_type: "consumer",
            protocols: vec![("range", SUBSCRIPTION)],
            reason: None,
            require_member_id: false,
            can_skip_assignment: true,
        }
    }

    /// Sends SyncGroup. A leader gives the nth member, in order of id, partition n of `a`.
    fn sync(&mut self, name: &'static str) {
        self.sync_with(name, |_| {});
    }

    fn sync_with(&mut self, name: &'static str, adjust: impl FnOnce(&mut SyncRequest)) {
        let (client, request_id) = self.send(name);
        let members = self.shard.describe(GROUP).value.map(|group| group.members).unwrap_or_default();
        let shares: Vec<_> = (0..members.len()).map(assignment).collect();
        let assignments = members.iter().zip(&shares).map(|(member, share)| (&*member.member_id, &share[..])).collect();
        let mut request =
            SyncRequest { requester: client.requester(name), protocol_type: None, protocol: None, assignments };
        adjust(&mut request);
        self.shard.handle_sync(self.now, request_id, &request);
        self.settle();
    }

    fn heartbeat(&mut self, name: &'static str) -> Result<(), GroupError> {
        let (client, authorizer) = (self.client(name), self.authorizer(name));
        let answer = self.shard.handle_heartbeat(self.now, &client.requester(name), authorizer.as_ref());
        self.settle();
        assert!(!answer.wait_for_commit);
        answer.value
    }

    fn leave(&mut self, name: &'static str) -> Result<(), GroupError> {
        let id = self.clients.remove(name).unwrap_or_default().id;
        let leaving = LeavingMember { member_id: &id, instance_id: instance_of(name), reason: Some("closing\n") };
        let answer = self.shard.handle_leave(self.now, GROUP, &[leaving]);
        self.settle();
        answer.value?[0]
    }

    /// Commits an offset. A client that has not joined commits as a non-member.
    fn commit(&mut self, name: &'static str, partition: &str, offset: i64) -> Result<(), GroupError> {
        self.commit_with(name, vec![commit_of(partition, offset)], None)[0]
    }

    fn commit_with(
        &mut self,
        name: &'static str,
        partitions: Vec<PartitionCommit>,
        retention: Option<Duration>,
    ) -> Vec<Result<(), GroupError>> {
        let requester =
            self.clients.get(name).map_or(RequestingMember::non_member(GROUP), |client| client.requester(name));
        let answer = self.shard.handle_commit(self.now, &CommitRequest { requester, retention, partitions });
        let batches = self.log.len();
        self.settle();
        assert_eq!(self.log.len() - batches, usize::from(answer.wait_for_commit));
        answer.value
    }

    /// Lets time pass, while these clients send a heartbeat every second.
    fn pass(&mut self, span: Duration, alive: &[&'static str]) {
        let end = self.now.instant + span;
        while self.now.instant < end {
            let next =
                self.shard.next_deadline().unwrap_or(end).min(end).min(self.now.instant + Duration::from_secs(1));
            self.now = Now { instant: next, wall: self.now.wall + (next - self.now.instant), ..self.now };
            for name in alive {
                let _ = self.heartbeat(name);
            }
            self.shard.handle_timeout(self.now);
            assert!(self.shard.next_deadline().is_none_or(|deadline| deadline > next), "a deadline was left due");
            self.settle();
        }
    }

    fn replayed(&mut self) -> Shard {
        let mut loader = Loader::default();
        self.log
            .iter()
            .flatten()
            .for_each(|record| loader.replay(&record.key, record.value.as_deref(), record.topic_id).unwrap());
        self.counter += 1;
        loader.finish(self.config.clone(), self.image.clone(), self.now, u128::from(self.counter) * (1 << 64 | 1 << 32))
    }

    /// Compacts the first `batches` of the log, keeping each key's last record.
    fn compact(&mut self, batches: usize) {
        let mut seen = std::collections::BTreeSet::new();
        for batch in self.log[..batches].iter_mut().rev() {
            batch.reverse();
            batch.retain(|record| seen.insert(record.key.clone()));
            batch.reverse();
        }
    }

    fn fail_over(&mut self) {
        self.shard = self.replayed();
        self.held.clear();
        self.settle();
    }

    fn send(&mut self, name: &'static str) -> (Client, RequestId) {
        self.counter += 1;
        self.held.insert(RequestId(self.counter), name);
        self.clients.entry(name).or_default().reply = None;
        (self.client(name), RequestId(self.counter))
    }

    fn settle(&mut self) {
        let effects = self.shard.take_effects();
        self.log.extend(effects.batches);
        for (request_id, answer) in effects.responses {
            let name = self.held.remove(&request_id).expect("a ticket is answered once");
            let Some(client) = self.clients.get_mut(name) else { continue };
            match &answer.value {
                DelayedResponse::Join(Ok(joined)) => {
                    (client.id, client.generation) = (joined.member_id.clone(), joined.generation)
                }
                DelayedResponse::Join(Err(JoinError { error: GroupError::MemberIdRequired, member_id })) => {
                    client.id = member_id.clone();
                }
                DelayedResponse::Join(Err(JoinError { error: GroupError::UnknownMemberId, .. })) => {
                    client.id = "".into()
                }
                _ => {}
            }
            client.reply = Some(answer);
        }
    }

    fn client(&self, name: &str) -> Client {
        self.clients.get(name).cloned().unwrap_or_default()
    }

    fn is_waiting(&self, name: &str) -> bool {
        self.held.values().any(|holder| *holder == name)
    }

    fn joined(&self, name: &str) -> Result<JoinResponse, GroupError> {
        match self.client(name).reply.map(|answer| answer.value) {
            Some(DelayedResponse::Join(joined)) => joined.map_err(|refused| refused.error),
            other => panic!("{name} has no reply to a join, but {other:?}"),
        }
    }

    fn synced(&self, name: &str) -> Result<Vec<u8>, GroupError> {
        match self.client(name).reply.map(|answer| answer.value) {
            Some(DelayedResponse::Sync(synced)) => synced.map(|synced| synced.assignment.into()),
            other => panic!("{name} has no reply to a sync, but {other:?}"),
        }
    }

    fn waits_for_commit(&self, name: &str) -> bool {
        self.client(name).reply.unwrap().wait_for_commit
    }

    fn described(&self) -> GroupDescription {
        self.shard.describe(GROUP).value.unwrap()
    }

    fn state(&self) -> Option<GroupState> {
        self.shard.describe(GROUP).value.map(|group| group.summary.state)
    }

    fn members(&self) -> Vec<String> {
        self.described().members.iter().map(|member| member.client_id.to_string()).collect()
    }

    /// Why the group last rebalanced, with the UUID cut from the member's id.
    fn cause(&self) -> String {
        let cause = self.described().last_rebalance.unwrap().cause.to_string();
        cause.find('-').map_or(cause.clone(), |at| [&cause[..at], &cause[at + 37..]].concat())
    }

    fn offsets(&self) -> Vec<String> {
        let offsets = self.shard.offsets(GROUP).value.iter();
        offsets.map(|(partition, committed)| format!("{partition}={}", committed.offset)).collect()
    }
}

/// Creates or grows a topic or, with no partitions, deletes it.
fn set_topic(image: &mut Image, name: &str, partitions: usize) {
    match image.topic_named(name).cloned() {
        Some(topic) if partitions == 0 => image.apply(&Change::DeleteTopic(topic.id)),
        Some(topic) => (topic.partitions.len()..partitions)
            .for_each(|_| image.apply(&Change::AddPartition(topic.id, Arc::default()))),
        None if partitions == 0 => {}
        None => image.apply(&Change::CreateTopic(Arc::new(Topic {
            id: TopicId::from_u128(image.version().into()),
            name: name.parse().unwrap(),
            configs: Default::default(),
            min_insync_replicas: 1,
            partitions: vec![Arc::default(); partitions],
            restoring_from: None,
        }))),
    }
}

/// A consumer's assignment of one partition of `a`.
fn assignment(index: usize) -> Vec<u8> {
    let mut bytes = b"\0\0\0\0\0\x01\0\x01a\0\0\0\x01".to_vec();
    bytes.put_i32(index as i32);
    bytes.put_i32(-1);
    bytes
}

fn partition(name: &str) -> TopicPartition {
    TopicPartition::parse(name).unwrap()
}

fn commit_of(name: &str, offset: i64) -> PartitionCommit<'static> {
    PartitionCommit { partition: partition(name), offset: Offset(offset), leader_epoch: None, metadata: "" }
}

/// A string one byte longer than a record can hold.
fn overlong() -> &'static str {
    str::from_utf8(&[b'x'; 1 << 15]).unwrap()
}
