//! Members that restart with either protocol, while their responses are lost and their coordinator changes.

use fastrand::Rng;

use super::classic_consumer::{ClassicConsumer, Next};
use super::consumer_client::Consumer;
use super::*;

const NAMES: [&str; 4] = ["ann", "bob", "cy", "static1"];

#[test]
fn no_partition_has_two_readers_while_members_change_protocol_and_in_the_end_each_has_one() {
    let mut changes = 0;
    for seed in 0..150 {
        let mut run = Run::new(seed);
        let mut protocol = None;
        for _ in 0..600 {
            run.act();
            run.readers();
            let now = run.world.shard.list().value.pop().filter(|group| group.state != GroupState::Empty);
            let now = now.map(|group| group.group_protocol);
            changes += usize::from(std::mem::replace(&mut protocol, now).zip(now).is_some_and(|(old, new)| old != new));
        }
        run.heal();
    }
    assert!(changes > 300, "live groups changed protocol only {changes} times");
}

struct Run {
    seed: u64,
    random: Rng,
    world: World,
    parties: Vec<Party>,
    /// How many batches a response has depended on, which a failover therefore keeps.
    committed: usize,
}

#[derive(Debug)]
enum Party {
    Classic(ClassicConsumer),
    Consumer(Consumer),
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        // Batches are small enough that a change of protocol spans several, between which a log may end.
        let mut world = World::with(|config| {
            (config.max_batch_bytes, config.consumer.has_acls) = (random.usize(800..1200), random.bool());
            config.consumer.migration_policy.may_downgrade = random.u8(..5) > 0;
        });
        NAMES.into_iter().for_each(|name| world.set_access(name, "a", Some(TopicAccess::Read)));
        let parties = NAMES.map(|name| Party::Classic(ClassicConsumer::new(&world, name, random.bool()))).into();
        Self { seed, random, world, parties, committed: 0 }
    }

    fn act(&mut self) {
        let who = self.random.usize(..NAMES.len());
        match self.random.u8(..100) {
            0..85 => self.step(who),
            85..88 => self.commit_with_older_epoch(who),
            88..90 => self.lose_response(who),
            90..94 => {
                self.restart(who);
                if self.random.u8(..4) == 0 {
                    self.lose_response(who);
                    self.fail_over();
                }
            }
            94 => self.fail_over(),
            _ => self.pass(Duration::from_secs(2)),
        }
    }

    fn step(&mut self, who: usize) {
        let world = &mut self.world;
        let has_heard = match &mut self.parties[who] {
            Party::Classic(classic) => {
                let rests_on_log = world.client(classic.name).reply.is_some_and(|reply| reply.wait_for_commit);
                let has_heard = classic.next == Next::Response && rests_on_log;
                classic.step(world);
                has_heard
            }
            Party::Consumer(consumer) => {
                if self.random.bool() {
                    consumer.revoke();
                }
                if world.beat(consumer).is_err() {
                    consumer.stop_reading();
                    consumer.epoch = 0;
                }
                true
            }
        };
        if has_heard {
            self.committed = world.log.len();
        }
    }

    /// Commits as a request that was long delayed would. It must fail for a partition that another member reads.
    fn commit_with_older_epoch(&mut self, who: usize) {
        let Party::Consumer(consumer) = &self.parties[who] else { return };
        let older = Consumer { epoch: consumer.epoch - self.random.i32(1..4), ..consumer.clone() };
        for (partition, reader) in self.readers().into_iter().filter(|_| older.epoch > 0) {
            let outcome = self.world.commit_as(older.requester(), &format!("a-{}", partition.index), 1);
            assert!(outcome.is_err() || reader == who, "seed {}: {partition:?}", self.seed);
        }
    }

    fn lose_response(&mut self, who: usize) {
        match &mut self.parties[who] {
            Party::Classic(classic) if classic.next == Next::Response && !self.world.is_waiting(classic.name) => {
                classic.next = Next::Join;
            }
            Party::Classic(_) => {}
            Party::Consumer(consumer) => {
                _ = self.world.ask(&consumer.request());
                consumer.connected += MOMENT;
            }
        }
    }

    /// Closes or kills a member, and starts it again with any protocol.
    fn restart(&mut self, who: usize) {
        let (name, world) = (NAMES[who], &mut self.world);
        match &self.parties[who] {
            _ if world.is_waiting(name) => return,
            _ if self.random.u8(..5) == 0 => {}
            Party::Classic(_) if instance_of(name).is_some() => {}
            Party::Classic(_) => _ = world.leave(name),
            Party::Consumer(consumer) => {
                let member_epoch = if consumer.instance_id.is_some() { -2 } else { -1 };
                _ = world.ask(&HeartbeatRequest { member_epoch, ..consumer.request() });
            }
        }
        world.clients.remove(name);
        self.parties[who] = match self.random.u8(..4) {
            0 => Party::Consumer(Consumer {
                id: format!("{name}-{}", self.random.u32(..)),
                ..Consumer::new(world, name)
            }),
            _ => Party::Classic(ClassicConsumer::new(world, name, self.random.bool())),
        };
    }

    fn fail_over(&mut self) {
        let world = &mut self.world;
        let (live, replayed) = (world.shard.describe_consumer_group(GROUP), world.replayed());
        assert_eq!(replayed.describe_consumer_group(GROUP).value.is_some(), live.value.is_some(), "seed {}", self.seed);
        world.log.truncate(self.random.usize(self.committed..=world.log.len()));
        world.compact(self.random.usize(..=world.log.len()));
        self.committed = world.log.len();
        world.fail_over();
        world.clients.values_mut().for_each(|client| client.reply = None);
    }

    /// Lets time pass. A client stops reading by its own clock if it times out, and so does a static one that lets a
    /// classic rebalance go on without it. Nothing else excuses a client from the ownership check.
    fn pass(&mut self, span: Duration) {
        let generation = |world: &World| world.shard.describe(GROUP).value.map(|group| group.generation);
        let (before, generation_before) = (self.member_ids(), generation(&self.world));
        self.world.pass(span, &[]);
        let after = self.member_ids();
        let is_completing = self.world.state() == Some(GroupState::CompletingRebalance);
        let has_moved_on = is_completing && generation(&self.world) != generation_before;
        let is_removed = |id: &str| before.iter().any(|one| **one == *id) && !after.iter().any(|one| **one == *id);
        for party in &mut self.parties {
            match party {
                Party::Classic(classic) => {
                    let client = self.world.client(classic.name);
                    if is_removed(&client.id) || (has_moved_on && Some(client.generation) != generation(&self.world)) {
                        classic.stop_reading();
                        classic.next = if self.world.is_waiting(classic.name) { Next::Response } else { Next::Join };
                    }
                }
                Party::Consumer(consumer) if is_removed(&consumer.id) => consumer.stop_reading(),
                Party::Consumer(_) => {}
            }
        }
    }

    fn member_ids(&self) -> Vec<Arc<str>> {
        let members = self.world.shard.describe(GROUP).value.into_iter().flat_map(|group| group.members);
        members.map(|member| member.member_id).collect()
    }

    /// The one reader of each partition that has any.
    fn readers(&self) -> BTreeMap<raftsman_ids::PartitionId, usize> {
        let mut readers = BTreeMap::new();
        for (who, party) in self.parties.iter().enumerate() {
            let owned = match party {
                Party::Classic(classic) => classic.partitions(&self.world),
                Party::Consumer(consumer) => consumer.owned.clone(),
            };
            for partition in owned {
                let other = readers.insert(partition, who);
                assert_eq!(other, None, "seed {}: {partition:?} has two readers: {:#?}", self.seed, self.parties);
            }
        }
        readers
    }

    fn heal(&mut self) {
        for _ in 0..SESSION.as_secs() + 4 {
            for who in (0..4).flat_map(|_| 0..NAMES.len()) {
                self.step(who);
                self.readers();
            }
            self.pass(Duration::from_secs(2));
        }
        let group = (self.world.state(), self.world.members().len(), self.readers().len());
        assert_eq!(group, (Some(GroupState::Stable), NAMES.len(), 4), "seed {}", self.seed);
        let are_classic = self.parties.iter().all(|party| matches!(party, Party::Classic(_)));
        if self.world.config.consumer.migration_policy.may_downgrade {
            let is_classic = self.world.described().summary.group_protocol == GroupProtocol::Classic;
            assert_eq!(is_classic, are_classic, "seed {}", self.seed);
        }
    }
}
