//! A consumer with `group.protocol=classic` that keeps track of what it reads, and assigns when it leads.

use std::collections::BTreeSet;

use raftsman_ids::PartitionId;

use super::authorization::User;
use super::*;

/// A consumer of the topic `a`. An eager one stops reading whenever it joins. A cooperative one reads on, reports what
/// it owns, and joins again after it has revoked anything.
#[derive(Clone, Debug)]
pub(super) struct ClassicConsumer {
    pub(super) name: &'static str,
    pub(super) is_cooperative: bool,
    pub(super) next: Next,
    pub(super) owned: BTreeSet<i32>,
    /// What the last assignment left it. It revokes the rest just before it joins again.
    pub(super) told: BTreeSet<i32>,
    pub(super) connected: Instant,
    /// The assignments that it has made as the leader.
    plan: Vec<(Arc<str>, Vec<u8>)>,
    protocol: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Next {
    Join,
    Sync,
    Heartbeat,
    Response,
}

impl ClassicConsumer {
    pub(super) fn new(world: &World, name: &'static str, is_cooperative: bool) -> Self {
        let (owned, told, plan, protocol) = Default::default();
        Self { name, is_cooperative, next: Next::Join, owned, told, connected: world.now.instant, plan, protocol }
    }

    /// Sends the next request, or takes the response that has come.
    pub(super) fn step(&mut self, world: &mut World) {
        match self.next {
            Next::Join => self.join(world),
            Next::Sync => self.sync(world),
            Next::Heartbeat => world.heartbeat(self.name).unwrap_or_else(|error| self.recover(world, error)),
            Next::Response if world.is_waiting(self.name) => {}
            Next::Response => match world.client(self.name).reply.map(|reply| reply.value) {
                Some(DelayedResponse::Join(Ok(joined))) => {
                    (self.plan, self.protocol, self.next) = (assign(&joined.members), joined.protocol, Next::Sync);
                }
                Some(DelayedResponse::Sync(Ok(synced))) => {
                    let assigned = consumer_protocol::assigned_partitions(&synced.assignment).unwrap_or_default();
                    self.told = assigned.iter().map(|partition| partition.index).collect();
                    self.owned.extend(&self.told);
                    self.next = if self.owned == self.told { Next::Heartbeat } else { Next::Join };
                }
                Some(DelayedResponse::Join(Err(JoinError { error, .. })) | DelayedResponse::Sync(Err(error))) => {
                    self.recover(world, error);
                }
                None => self.next = Next::Join,
            },
        }
    }

    fn join(&mut self, world: &mut World) {
        if !self.is_cooperative {
            self.told.clear();
        }
        self.owned.clone_from(&self.told);
        let (metadata, (client, request_id)) = (subscription(&self.owned), world.send(self.name));
        let request = JoinRequest {
            protocols: vec![("range", &metadata)],
            connected: self.connected,
            require_member_id: true,
            ..world.join_request(self.name, &client)
        };
        world.shard.handle_join(world.now, request_id, &request);
        world.settle();
        self.next = Next::Response;
    }

    fn sync(&mut self, world: &mut World) {
        let (client, request_id) = world.send(self.name);
        let assignments = self.plan.iter().map(|(id, share)| (&**id, &share[..])).collect();
        let (protocol_type, protocol) = (Some("consumer"), Some(&*self.protocol));
        let request = SyncRequest { requester: client.requester(self.name), protocol_type, protocol, assignments };
        world.shard.handle_sync(world.now, request_id, &request);
        world.settle();
        self.next = Next::Response;
    }

    fn recover(&mut self, world: &mut World, error: GroupError) {
        use GroupError::*;
        self.next = Next::Join;
        match error {
            RebalanceInProgress | MemberIdRequired | CoordinatorLoadInProgress => return,
            UnknownMemberId | FencedInstanceId => _ = world.clients.remove(self.name),
            IllegalGeneration => {}
            fatal => panic!("{} got {fatal:?}", self.name),
        }
        self.stop_reading();
    }

    pub(super) fn stop_reading(&mut self) {
        (self.owned, self.told) = Default::default();
    }

    pub(super) fn partitions(&self, world: &World) -> Partitions {
        let topic = world.image.topic_named("a").unwrap().id;
        self.owned.iter().map(|&index| PartitionId { topic, index }).collect()
    }
}

impl World {
    pub(super) fn authorizer(&self, name: &'static str) -> Option<Arc<dyn TopicAuthorizer>> {
        self.config.consumer.has_acls.then(|| Arc::new(User(name)) as _)
    }
}

/// A subscription to `a` in version 3, from the rack `r`.
fn subscription(owned: &BTreeSet<i32>) -> Vec<u8> {
    let mut bytes = b"\0\x03\0\0\0\x01\0\x01a\xff\xff\xff\xff\0\0\0\x01\0\x01a".to_vec();
    bytes.put_i32(owned.len() as i32);
    owned.iter().for_each(|index| bytes.put_i32(*index));
    bytes.put_slice(b"\xff\xff\xff\xff\0\x01r");
    bytes
}

/// Deals out the four partitions of `a`. One that another member still owns goes to nobody in this round.
fn assign(members: &[JoinResponseMember]) -> Vec<(Arc<str>, Vec<u8>)> {
    let owns = |member: &JoinResponseMember, index: &i32| {
        consumer_protocol::decode_subscription(&member.metadata).unwrap().owned[0].1.contains(index)
    };
    let share = |(place, member): (usize, &JoinResponseMember)| {
        let is_free = |index: &i32| members.iter().all(|other| other == member || !owns(other, index));
        let indexes = (0..4).skip(place).step_by(members.len()).filter(is_free).collect();
        (member.member_id.clone(), consumer_protocol::assignment(&[("a", indexes)].into()).into())
    };
    members.iter().enumerate().map(share).collect()
}
