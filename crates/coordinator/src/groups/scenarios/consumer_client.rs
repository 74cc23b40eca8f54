//! A client with `group.protocol=consumer`.

use super::*;

#[derive(Clone, Debug)]
pub(super) struct Consumer {
    pub(super) id: String,
    pub(super) instance_id: Option<&'static str>,
    pub(super) epoch: i32,
    pub(super) topics: Vec<&'static str>,
    pub(super) pattern: String,
    pub(super) assignor: Option<&'static str>,
    pub(super) connected: Instant,
    pub(super) authorizer: Option<Arc<dyn TopicAuthorizer>>,
    /// Whether the client reports that it owns nothing, as librdkafka does before it has taken up its first partition.
    pub(super) is_starting: bool,
    /// The partitions that the client reads. It gains one as soon as it is told, and revokes one in its own time.
    pub(super) owned: Partitions,
    pub(super) told: Partitions,
}

impl Consumer {
    /// A consumer of the topic `a`. A name that starts with `static` gives it an instance id, as it does a classic
    /// client.
    pub(super) fn new(world: &World, name: &'static str) -> Self {
        Self {
            id: name.into(),
            instance_id: instance_of(name),
            epoch: 0,
            topics: vec!["a"],
            pattern: String::new(),
            assignor: None,
            connected: world.now.instant,
            authorizer: world.authorizer(name),
            is_starting: false,
            owned: Partitions::new(),
            told: Partitions::new(),
        }
    }

    pub(super) fn request(&self) -> HeartbeatRequest<'_> {
        HeartbeatRequest {
            group: GROUP,
            member_id: &self.id,
            member_epoch: self.epoch,
            instance_id: self.instance_id,
            rack: None,
            client_id: "client",
            client_host: "/10.0.0.1",
            connected: self.connected,
            authorizer: self.authorizer.clone(),
            rebalance_timeout: Some(REBALANCE),
            topics: Some(self.topics.clone()),
            pattern: Some(&self.pattern),
            assignor: self.assignor,
            owned: Some(if self.is_starting { Partitions::new() } else { self.owned.clone() }),
        }
    }

    /// A heartbeat with every optional field left out.
    pub(super) fn brief_request(&self) -> HeartbeatRequest<'_> {
        let (instance_id, rebalance_timeout, topics, pattern, assignor, owned) = Default::default();
        HeartbeatRequest { instance_id, rebalance_timeout, topics, pattern, assignor, owned, ..self.request() }
    }

    pub(super) fn hear(&mut self, response: HeartbeatResponse) {
        (self.id, self.epoch) = (response.member_id.to_string(), response.member_epoch);
        if let Some(assignment) = response.assignment {
            self.owned.extend(&assignment);
            self.told = assignment;
        }
        if self.is_starting {
            self.revoke();
        }
    }

    pub(super) fn revoke(&mut self) {
        self.owned.clone_from(&self.told);
    }

    pub(super) fn stop_reading(&mut self) {
        self.told.clear();
        self.revoke();
    }

    pub(super) fn requester(&self) -> RequestingMember<'_> {
        RequestingMember { group: GROUP, generation: self.epoch, member_id: &self.id, instance_id: self.instance_id }
    }
}

impl World {
    pub(super) fn ask(&mut self, request: &HeartbeatRequest) -> Result<HeartbeatResponse, GroupError> {
        let answer = self.shard.handle_consumer_heartbeat(self.now, request);
        assert!(answer.wait_for_commit);
        self.settle();
        answer.value.map_err(|refused| refused.error)
    }

    pub(super) fn beat(&mut self, consumer: &mut Consumer) -> Result<(), GroupError> {
        self.ask(&consumer.request()).map(|response| consumer.hear(response))
    }

    /// Lets these consumers, which must be all of the members, heartbeat and revoke until the group is stable.
    pub(super) fn converge(&mut self, consumers: &mut [&mut Consumer]) {
        for _ in 0..4 {
            for consumer in &mut *consumers {
                self.beat(consumer).unwrap();
                consumer.revoke();
            }
        }
        assert_eq!(self.state(), Some(GroupState::Stable));
    }

    pub(super) fn consumer(&mut self, name: &'static str) -> Consumer {
        let mut consumer = Consumer::new(self, name);
        self.beat(&mut consumer).unwrap();
        consumer
    }

    pub(super) fn commit_as(
        &mut self,
        requester: RequestingMember,
        partition: &str,
        offset: i64,
    ) -> Result<(), GroupError> {
        let request = CommitRequest { requester, retention: None, partitions: vec![commit_of(partition, offset)] };
        let outcome = self.shard.handle_commit(self.now, &request).value[0];
        self.settle();
        outcome
    }

    pub(super) fn why(&self) -> String {
        self.described().last_rebalance.unwrap().cause.to_string()
    }

    /// Formats partitions as in `a0 a1 b0`, with `?` for the name of a topic that is gone.
    pub(super) fn shown(&self, partitions: &Partitions) -> String {
        let name = |id| self.image.topic(id).map_or("?", |topic| &topic.name);
        partitions.iter().map(|one| format!("{}{}", name(one.topic), one.index)).collect::<Vec<_>>().join(" ")
    }
}
