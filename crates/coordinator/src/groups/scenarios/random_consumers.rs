//! Consumers on a network that delays and drops their requests, while topics, ACLs and coordinators change.

use fastrand::Rng;

use super::authorization::{User, set_access};
use super::consumer_client::Consumer;
use super::*;

const NAMES: [&str; 5] = ["ann", "bob", "cy", "static1", "static2"];
const TOPICS: [&str; 3] = ["a", "b", "c"];
const RIGHTS: [Option<TopicAccess>; 4] =
    [None, Some(TopicAccess::Describe), Some(TopicAccess::Read), Some(TopicAccess::Read)];

#[test]
fn no_partition_ever_has_two_readers_and_in_the_end_each_has_one() {
    let mut handovers = 0;
    for seed in 0..100 {
        let mut run = Run::new(seed);
        for ctx in 0..600 {
            run.act();
            run.check_ownership();
            if ctx % 50 == 0 {
                let replayed = run.world.replayed();
                assert_eq!(
                    replayed.describe_consumer_group(GROUP),
                    run.world.shard.describe_consumer_group(GROUP),
                    "seed {seed}"
                );
            }
        }
        handovers += run.handovers;
        run.heal();
    }
    assert!(handovers > 500, "partitions changed hands only {handovers} times");
}

struct Run {
    seed: u64,
    random: Rng,
    world: World,
    clients: Vec<Party>,
    /// Requests in flight: the sender of each, and its state when it sent it.
    network: Vec<(usize, Consumer, Detail)>,
    /// How many batches a response has depended on, which a failover therefore keeps.
    committed: usize,
    last_readers: BTreeMap<raftsman_ids::PartitionId, usize>,
    handovers: usize,
}

struct Party {
    consumer: Consumer,
    is_waiting: bool,
    /// When the consumer was removed from the group.
    outside_since: Option<Instant>,
    /// The response in flight, with the length of the log that it depends on.
    reply: Option<(Result<HeartbeatResponse, GroupError>, usize)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Detail {
    Full,
    Brief,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        // Batches are small enough that one event's records span several, between which a log may end.
        let mut world = World::with(|config| {
            (config.max_batch_bytes, config.consumer.has_acls) = (random.usize(200..600), random.bool());
        });
        for (name, topic) in NAMES.into_iter().flat_map(|name| TOPICS.map(|topic| (name, topic))) {
            world.set_access(name, topic, random.choice(RIGHTS).unwrap());
        }
        let party =
            |name| Party { consumer: Consumer::new(&world, name), is_waiting: false, outside_since: None, reply: None };
        let clients = NAMES.map(party).into();
        Self {
            seed,
            random,
            world,
            clients,
            network: vec![],
            committed: 0,
            last_readers: BTreeMap::new(),
            handovers: 0,
        }
    }

    fn act(&mut self) {
        let who = self.random.usize(..NAMES.len());
        match self.random.u8(..100) {
            0..35 => self.exchange(who),
            35..48 => self.send(who),
            48..60 if !self.network.is_empty() => {
                let which = self.random.usize(..self.network.len());
                self.deliver(which);
            }
            48..70 => self.receive(who),
            70..80 => self.clients[who].consumer.revoke(),
            80 => self.world.set_access(
                NAMES[who],
                self.random.choice(TOPICS).unwrap(),
                self.random.choice(RIGHTS).unwrap(),
            ),
            81..84 => {
                let consumer = &mut self.clients[who].consumer;
                consumer.is_starting &= consumer.told.is_empty();
            }
            84..89 => self.reconnect(who),
            89 => self.network.retain(|(sender, ..)| *sender != who),
            90..92 => self.leave(who),
            92 => self.crash(who),
            93..95 => {
                let (consumer, random) = (&mut self.clients[who].consumer, &mut self.random);
                consumer.topics = TOPICS.into_iter().filter(|_| random.bool()).collect();
                consumer.pattern = random.choice(["", "", "[bc]"]).unwrap().into();
                consumer.assignor = random.choice([None, Some("range"), Some("uniform")]).unwrap();
            }
            95 => self.world.set_topic(self.random.choice(TOPICS).unwrap(), self.random.usize(..7).saturating_sub(1)),
            96 => self.fail_over(),
            _ => {
                let span = Duration::from_secs(self.random.u64(..4));
                self.pass(span);
            }
        }
    }

    /// Sends a request and receives its response, with nothing in between.
    fn exchange(&mut self, who: usize) {
        if !self.clients[who].is_waiting {
            self.send(who);
            self.deliver(self.network.len() - 1);
            self.receive(who);
        }
    }

    fn send(&mut self, who: usize) {
        let party = &mut self.clients[who];
        if !std::mem::replace(&mut party.is_waiting, true) {
            if party.consumer.epoch == 0 {
                party.consumer.is_starting = self.random.bool();
            }
            let is_brief = party.consumer.epoch > 0 && self.random.u8(..4) == 0;
            self.network.push((who, party.consumer.clone(), if is_brief { Detail::Brief } else { Detail::Full }));
        }
    }

    fn deliver(&mut self, which: usize) {
        let (who, then, detail) = self.network.remove(which);
        let outcome = self.world.ask(&if detail == Detail::Brief { then.brief_request() } else { then.request() });
        let party = &mut self.clients[who];
        if then.connected == party.consumer.connected {
            party.reply = Some((outcome, self.world.log.len()));
        }
    }

    fn receive(&mut self, who: usize) {
        let party = &mut self.clients[who];
        let Some((outcome, rests_on)) = party.reply.take() else { return };
        self.committed = self.committed.max(rests_on);
        party.is_waiting = false;
        match outcome {
            Ok(response) if response.member_epoch > 0 => party.consumer.hear(response),
            _ => {
                party.consumer.stop_reading();
                party.consumer.epoch = 0;
            }
        }
    }

    /// Gives up on a request, which may still arrive.
    fn reconnect(&mut self, who: usize) {
        let party = &mut self.clients[who];
        party.consumer.connected += MOMENT;
        (party.is_waiting, party.reply) = (false, None);
        party.consumer.epoch = party.consumer.epoch.max(0);
    }

    /// Makes a consumer leave. It then joins again, under the same id.
    fn leave(&mut self, who: usize) {
        self.reconnect(who);
        let consumer = &mut self.clients[who].consumer;
        consumer.stop_reading();
        consumer.epoch = if consumer.instance_id.is_some() { -2 } else { -1 };
        self.send(who);
    }

    fn crash(&mut self, who: usize) {
        if self.random.bool() {
            self.leave(who);
        }
        self.reconnect(who);
        let consumer = &mut self.clients[who].consumer;
        consumer.stop_reading();
        (consumer.id, consumer.epoch) = (format!("{}-{}", NAMES[who], self.random.u32(..)), 0);
    }

    fn fail_over(&mut self) {
        self.world.log.truncate(self.random.usize(self.committed..=self.world.log.len()));
        self.world.compact(self.random.usize(..=self.world.log.len()));
        self.committed = self.world.log.len();
        if self.random.bool() {
            set_topic(&mut self.world.image, self.random.choice(TOPICS).unwrap(), self.random.usize(..3));
        }
        if self.random.bool() {
            let (name, topic) = (self.random.choice(NAMES).unwrap(), self.random.choice(TOPICS).unwrap());
            set_access(&mut self.world.image, name, topic, self.random.choice(RIGHTS).unwrap());
        }
        self.world.fail_over();
        self.network.clear();
        (0..NAMES.len()).for_each(|who| self.reconnect(who));
    }

    /// Lets time pass. A client stops reading by its own clock if it times out, or is out of the group and goes two
    /// heartbeats without finding out. Nothing else excuses it from the ownership check.
    fn pass(&mut self, span: Duration) {
        let members = |world: &World| -> Vec<_> {
            let group = world.shard.describe_consumer_group(GROUP).value;
            group.into_iter().flat_map(|group| group.members).map(|member| member.member_id.to_string()).collect()
        };
        let (before, began) = (members(&self.world), self.world.now.instant);
        self.world.pass(span, &[]);
        let (after, max_wait) = (members(&self.world), 2 * HEARTBEAT_INTERVAL);
        for who in 0..NAMES.len() {
            let Party { consumer, outside_since, .. } = &mut self.clients[who];
            let is_outside = !after.contains(&consumer.id);
            *outside_since = outside_since.or(Some(began)).filter(|_| is_outside);
            let is_overdue = outside_since.is_some_and(|since| self.world.now.instant - since >= max_wait);
            if is_outside && (before.contains(&consumer.id) || is_overdue) {
                consumer.stop_reading();
                self.reconnect(who);
            }
        }
    }

    fn check_ownership(&mut self) {
        let mut readers = BTreeMap::new();
        for (who, party) in self.clients.iter().enumerate() {
            for partition in &party.consumer.owned {
                assert_eq!(readers.insert(partition, who), None, "seed {}: {partition:?} has two readers", self.seed);
                self.handovers +=
                    usize::from(self.last_readers.insert(*partition, who).is_some_and(|last| last != who));
            }
        }
    }

    fn heal(&mut self) {
        (0..NAMES.len()).for_each(|who| self.reconnect(who));
        for _ in 0..SESSION.as_secs() + 6 {
            for who in 0..NAMES.len() {
                self.network = vec![(who, self.clients[who].consumer.clone(), Detail::Full)];
                self.deliver(0);
                self.receive(who);
                self.check_ownership();
                self.clients[who].consumer.revoke();
            }
            self.pass(Duration::from_secs(1));
        }
        let consumers = || self.clients.iter().map(|party| &party.consumer);
        for (topic, id, _) in self.world.image.partitions() {
            let access = |(name, consumer): (_, &Consumer)| {
                let access = consumer
                    .authorizer
                    .as_ref()
                    .map_or(Some(TopicAccess::Read), |_| User(name).access_to(&topic.name, &self.world.image));
                let is_matched = consumer.pattern.contains(&*topic.name) && access == Some(TopicAccess::Read);
                access.filter(|_| is_matched || consumer.topics.contains(&&*topic.name))
            };
            let members = || NAMES.into_iter().zip(consumers());
            let of_owner = members().find(|(_, consumer)| consumer.owned.contains(&id)).map(access);
            assert_eq!(of_owner, members().filter_map(access).max().map(Some), "seed {}: {id:?}", self.seed);
        }
        let group = (self.world.state(), self.world.members().len());
        assert_eq!(group, (Some(GroupState::Stable), NAMES.len()), "seed {}", self.seed);
    }
}
