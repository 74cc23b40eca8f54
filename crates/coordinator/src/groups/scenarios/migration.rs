//! Live groups that change protocol, and the classic members of consumer groups.

use raftsman_ids::{ProducerEpoch, ProducerId};

use super::classic_consumer::{ClassicConsumer, Next};
use super::consumer_client::Consumer;
use super::*;
use crate::ProducerIdAndEpoch;
use crate::groups::GroupError::*;

impl World {
    fn under_policy(policy: &str) -> Self {
        Self::with(|config| config.consumer.migration_policy = MigrationPolicy::named(policy))
    }

    /// Lets these clients, which must be all of the members, work until the group is stable, and returns how many
    /// partitions each has. No partition may have two readers on the way.
    fn mix(&mut self, classics: &mut [&mut ClassicConsumer], consumers: &mut [&mut Consumer]) -> Vec<usize> {
        let mut shares = Vec::new();
        for turn in (0..classics.len() + consumers.len()).cycle().take(90) {
            if let Some(classic) = classics.get_mut(turn) {
                classic.step(self);
            } else {
                consumers[turn - classics.len()].revoke();
                self.beat(consumers[turn - classics.len()]).unwrap();
            }
            shares = classics.iter().map(|one| one.partitions(self)).collect();
            shares.extend(consumers.iter().map(|one| one.owned.clone()));
            assert_eq!(Partitions::from_iter(shares.iter().flatten().copied()).len(), shares.iter().flatten().count());
        }
        assert_eq!((self.state(), self.members().len()), (Some(GroupState::Stable), shares.len()));
        shares.iter().map(Partitions::len).collect()
    }

    fn classics<const N: usize>(&mut self, names: [&'static str; N], is_cooperative: bool) -> [ClassicConsumer; N] {
        let mut classics = names.map(|name| ClassicConsumer::new(self, name, is_cooperative));
        self.mix(&mut classics.each_mut(), &mut []);
        classics
    }

    /// A stable group of the classic member `ann`, and `bob` with `group.protocol=consumer`.
    fn mixed_pair(&mut self) -> (ClassicConsumer, Consumer) {
        let ([mut ann], mut bob) = (self.classics(["ann"], true), self.consumer("bob"));
        assert_eq!(self.mix(&mut [&mut ann], &mut [&mut bob]), [2, 2]);
        (ann, bob)
    }

    fn protocol(&self) -> GroupProtocol {
        self.described().summary.group_protocol
    }

    fn close(&mut self, consumer: &Consumer) {
        let member_epoch = if consumer.instance_id.is_some() { -2 } else { -1 };
        self.ask(&HeartbeatRequest { member_epoch, ..consumer.request() }).unwrap();
    }

    /// Moves each record from this batch on into a batch of its own, so that the log can end after any.
    fn split_log_from(&mut self, batch: usize) {
        let records = self.log.split_off(batch).into_iter().flatten();
        self.log.extend(records.map(|record| vec![record]));
    }
}

#[test]
fn a_group_goes_over_and_back_one_member_at_a_time() {
    for (is_cooperative, fails_over) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut world = World::new();
        let check = |world: &mut World, protocol| {
            if fails_over {
                world.compact(world.log.len());
                world.fail_over();
            }
            assert_eq!(world.protocol(), protocol);
        };
        let [mut ann, _] = world.classics(["ann", "bob"], is_cooperative);
        world.commit("ann", "a-0", 5).unwrap();
        world.leave("bob").unwrap();
        let mut bob = world.consumer("bob");
        check(&mut world, GroupProtocol::Consumer);
        assert_eq!(world.mix(&mut [&mut ann], &mut [&mut bob]), [2, 2]);
        let members = world.shard.describe_consumer_group(GROUP).value.unwrap().members;
        let kinds = Vec::from_iter(members.iter().map(|one| (one.protocol, one.rack.as_deref())));
        assert_eq!(kinds, [(GroupProtocol::Classic, Some("r")), (GroupProtocol::Consumer, None)]);

        world.leave("ann").unwrap();
        let mut ann = world.consumer("ann");
        check(&mut world, GroupProtocol::Consumer);
        assert_eq!(world.mix(&mut [], &mut [&mut ann, &mut bob]), [2, 2]);

        world.close(&ann);
        let mut ann = ClassicConsumer::new(&world, "ann", is_cooperative);
        assert_eq!(world.mix(&mut [&mut ann], &mut [&mut bob]), [2, 2]);
        world.close(&bob);
        check(&mut world, GroupProtocol::Classic);
        assert_eq!(world.mix(&mut [&mut ann], &mut []), [4]);
        assert_eq!(world.offsets(), ["a-0=5"]);
    }
}

#[test]
fn what_a_cooperative_member_is_still_revoking_stays_its_own_through_an_upgrade() {
    let mut world = World::new();
    let ([mut ann], mut bob) = (world.classics(["ann"], true), ClassicConsumer::new(&world, "bob", true));
    while ann.told.len() == 4 {
        [&mut bob, &mut ann].into_iter().for_each(|one| one.step(&mut world));
    }
    world.fail_over();
    let mut cy = world.consumer("cy");
    world.beat(&mut cy).unwrap();
    assert_eq!((ann.owned.len(), cy.told.len(), world.commit("ann", "a-1", 1)), (4, 0, Ok(())));
    assert_eq!(world.mix(&mut [&mut ann, &mut bob], &mut [&mut cy]), [2, 1, 1]);
}

#[test]
fn an_upgrade_sends_those_that_wait_for_a_rebalance_to_join_again() {
    let mut world = World::new();
    world.form(&["ann", "bob"]);
    world.join("ann");
    assert!(world.is_waiting("ann"));
    let cy = world.consumer("cy");
    assert_eq!((world.joined("ann"), world.heartbeat("bob")), (Err(RebalanceInProgress), Err(RebalanceInProgress)));
    world.join("ann");
    let joined = world.joined("ann").unwrap();
    assert_eq!((joined.generation, &*joined.leader, world.waits_for_commit("ann")), (cy.epoch, "", true));
}

#[test]
fn a_log_that_ends_anywhere_in_a_change_of_protocol_gives_a_whole_group() {
    for is_upgrade in [true, false] {
        for kept in 0.. {
            let mut world = World::new();
            let [mut ann, mut bob] = world.classics(["ann", "bob"], true);
            let mut cy = Consumer::new(&world, "cy");
            if !is_upgrade {
                world.mix(&mut [&mut ann, &mut bob], &mut [&mut cy]);
            }
            let before = world.log.len();
            world.ask(&HeartbeatRequest { member_epoch: if is_upgrade { 0 } else { -1 }, ..cy.request() }).unwrap();
            world.split_log_from(before);
            if before + kept > world.log.len() {
                break;
            }
            world.log.truncate(before + kept);
            world.compact(world.log.len());
            world.fail_over();
            for _ in 0..=SESSION.as_secs() {
                world.pass(Duration::from_secs(1), &["ann", "bob"]);
            }
            assert_eq!(world.mix(&mut [&mut ann, &mut bob], &mut []), [2, 2], "{is_upgrade} {kept}");
            assert!(world.replayed().describe_consumer_group(GROUP).value.is_none());
        }
    }
}

#[test]
fn static_members_replace_each_other_across_protocols_with_no_rebalance() {
    let mut world = World::new();
    let [old, mut bob] = world.classics(["static1", "bob"], true);
    let generation = world.described().generation;
    let new = world.consumer("static1-new");
    assert_eq!((&new.told, new.epoch), (&old.partitions(&world), generation));
    assert_eq!((world.heartbeat("static1"), world.heartbeat("bob")), (Err(FencedInstanceId), Ok(())));

    world.close(&new);
    assert_eq!(world.protocol(), GroupProtocol::Consumer);
    let mut again = ClassicConsumer::new(&world, "static1-again", true);
    world.mix(&mut [&mut again, &mut bob], &mut []);
    world.fail_over();
    assert_eq!(
        (again.owned, world.protocol(), world.described().generation),
        (old.owned, GroupProtocol::Classic, generation)
    );
    assert_eq!(world.state(), Some(GroupState::Stable));
}

#[test]
fn a_member_that_lags_at_a_downgrade_commits_and_keeps_its_partitions() {
    let mut world = World::new();
    let (mut ann, bob) = world.mixed_pair();
    let cy = world.consumer("cy");
    [bob, cy].iter().for_each(|one| world.close(one));
    assert_eq!((world.protocol(), world.why()), (GroupProtocol::Classic, "the group changed its protocol".into()));
    assert!(world.client("ann").generation < world.described().generation);
    assert_eq!((world.commit("ann", "a-0", 1), world.heartbeat("ann")), (Ok(()), Err(RebalanceInProgress)));
    assert_eq!(world.mix(&mut [&mut ann], &mut []), [4]);
}

#[test]
fn a_classic_member_is_removed_if_it_does_not_heartbeat_join_or_sync_in_time() {
    for (joins, heartbeats, within, why) in [
        (true, false, 6, "sent no heartbeat within its session timeout"),
        (false, true, 1 + REBALANCE.as_secs(), "did not join again within its rebalance timeout"),
        (true, true, REBALANCE.as_secs(), "did not ask for its assignment in time"),
    ] {
        let mut world = World::new();
        world.form(&["ann"]);
        let mut bob = world.consumer("bob");
        if joins {
            world.join_with("ann", |join| join.session_timeout_ms = 6000);
        }
        for _ in 0..within {
            assert_eq!((world.beat(&mut bob), world.members().len()), (Ok(()), 2));
            world.pass(Duration::from_secs(1), if heartbeats { &["ann"] } else { &[] });
        }
        assert_eq!(world.cause(), format!(r#"member "ann" {why}"#));
        assert_eq!(world.mix(&mut [], &mut [&mut bob]), [4]);
        world.join("ann");
        assert_eq!(world.joined("ann"), Err(UnknownMemberId));
    }
}

#[test]
fn a_join_that_its_client_gave_up_on_frees_nothing() {
    let mut world = World::new();
    let ([mut ann], mut bob) = (world.classics(["ann"], true), world.consumer("bob"));
    let mut stale = ClassicConsumer::new(&world, "ann", true);
    (ann.connected, ann.next) = (ann.connected + MOMENT, Next::Join);
    [&mut ann, &mut stale].into_iter().for_each(|one| one.step(&mut world));
    world.beat(&mut bob).unwrap();
    assert_eq!((world.joined("ann"), bob.told.len()), (Err(CoordinatorLoadInProgress), 0));
}

#[test]
fn the_policy_decides_which_ways_a_live_group_may_go() {
    for (policy, may_upgrade, may_join, may_downgrade) in [
        ("bidirectional", true, true, true),
        ("upgrade", true, true, false),
        ("downgrade", false, true, true),
        ("disabled", false, false, false),
    ] {
        let mut world = World::under_policy(policy);
        world.form(&["ann"]);
        let outcome = world.beat(&mut Consumer::new(&world, "bob"));
        assert_eq!(outcome.err(), (!may_upgrade).then_some(GroupIdNotFound), "{policy}");

        let mut world = World::under_policy(policy);
        let mut bob = world.consumer("bob");
        world.join("ann");
        assert_eq!(world.joined("ann").err(), (!may_join).then_some(InconsistentGroupProtocol), "{policy}");
        if may_join {
            let mut ann = ClassicConsumer::new(&world, "ann", false);
            world.mix(&mut [&mut ann], &mut [&mut bob]);
            world.pass(SESSION, &["ann"]);
            assert_eq!(
                (world.protocol() == GroupProtocol::Classic, world.mix(&mut [&mut ann], &mut [])),
                (may_downgrade, vec![4])
            );
        }
    }
}

#[test]
fn a_group_that_cannot_be_upgraded_is_left_as_it_was() {
    const WITH_USER_DATA: &[u8] = b"\0\0\0\0\0\0\0\0\0\x01x";
    type Adjust = fn(&mut JoinRequest);
    let rows: [(Adjust, &'static [u8], &str, _); 6] = [
        (|join| join.protocol_type = "connect", b"", "", Some("not consumers")),
        (|join| join.protocols[0].1 = b"\0", b"", "", Some("subscription is malformed")),
        (|_| {}, b"\0", "", Some("assignment is malformed")),
        (|_| {}, WITH_USER_DATA, "", Some("user data")),
        (|_| {}, b"", "(", Some("regular expression")),
        (|join| join.protocols[0].0 = "cooperative-sticky", WITH_USER_DATA, "", None),
    ];
    for (adjust, assignment, pattern, refusal) in rows {
        let mut world = World::new();
        world.join_with("ann", adjust);
        world.sync_with("ann", |sync| sync.assignments[0].1 = assignment);
        let (before, bob) = (world.described(), Consumer { pattern: pattern.into(), ..Consumer::new(&world, "bob") });
        let outcome = world.shard.handle_consumer_heartbeat(world.now, &bob.request()).value;
        let Some(refusal) = refusal else {
            outcome.unwrap();
            continue;
        };
        assert!(outcome.as_ref().is_err_and(|refused| refused.message.contains(refusal)), "{outcome:?}");
        let effects = world.shard.take_effects();
        assert_eq!((effects.batches.len(), effects.rebalances.len(), world.described()), (0, 0, before));
    }
}

#[test]
fn a_consumer_group_takes_only_classic_members_that_fit_in() {
    let mut world = World::with(|config| (config.consumer.max_group_size, config.max_group_size) = (3, 1));
    let (_, bob) = world.mixed_pair();
    type Adjust = fn(&mut JoinRequest);
    let rows: [(Adjust, _); 6] = [
        (|join| join.protocol_type = "connect", InconsistentGroupProtocol),
        (|join| join.protocols[0].0 = "sticky", InconsistentGroupProtocol),
        (|join| join.protocols[0].1 = b"\0", InconsistentGroupProtocol),
        (|join| join.protocols.clear(), InconsistentGroupProtocol),
        (|join| join.session_timeout_ms = 1, InvalidSessionTimeout),
        (|join| join.member_id = "bob", UnknownMemberId),
    ];
    for (adjust, error) in rows {
        world.join_with("cy", adjust);
        assert_eq!(world.joined("cy"), Err(error));
    }
    ["cy", "dee"].into_iter().for_each(|name| world.join(name));
    assert_eq!(world.joined("dee"), Err(GroupMaxSizeReached));
    let as_ann = Consumer { id: world.client("ann").id.to_string(), ..bob.clone() };
    assert_eq!(world.ask(&as_ann.request()), Err(UnknownMemberId));

    world.close(&bob);
    assert_eq!(world.protocol(), GroupProtocol::Consumer, "two members are more than group.max.size");
    world.leave("cy").unwrap();
    assert_eq!(world.protocol(), GroupProtocol::Classic);
}

#[test]
fn protocols_do_not_mix_below_metadata_level_2() {
    for is_classic in [true, false] {
        let mut world = World::new();
        world.image.apply(&Change::SetLevel(Level::FIRST));
        world.fail_over();
        if is_classic {
            world.form(&["ann"]);
            assert_eq!(world.beat(&mut Consumer::new(&world, "bob")), Err(GroupIdNotFound));
        } else {
            world.consumer("bob");
            world.join("ann");
            assert_eq!(world.joined("ann"), Err(InconsistentGroupProtocol));
        }
    }
}

#[test]
fn a_classic_member_is_assigned_by_its_own_rights_which_its_heartbeat_brings() {
    let mut world = World::with(|config| config.consumer.has_acls = true);
    world.set_access("bob", "a", Some(TopicAccess::Read));
    let (mut bob, mut ann) = (world.consumer("bob"), ClassicConsumer::new(&world, "ann", true));
    assert_eq!(world.mix(&mut [&mut ann], &mut [&mut bob]), [0, 4]);
    world.fail_over();
    world.set_access("ann", "a", Some(TopicAccess::Read));
    assert_eq!(world.mix(&mut [&mut ann], &mut [&mut bob]), [2, 2]);
}

#[test]
fn a_classic_member_commits_with_an_older_generation_only_for_what_it_has_had_since() {
    let mut world = World::new();
    world.mixed_pair();
    let (ann, producer) = (world.client("ann"), ProducerIdAndEpoch { id: ProducerId(1), epoch: ProducerEpoch(0) });
    for (change, name, outcome) in [
        (0, "a-0", Ok(())),
        (-1, "a-0", Ok(())),
        (-1, "a-3", Err(IllegalGeneration)),
        (1, "a-0", Err(IllegalGeneration)),
    ] {
        let requester = RequestingMember { generation: ann.generation + change, ..ann.requester("ann") };
        let request = CommitRequest { requester, retention: None, partitions: vec![commit_of(name, 1)] };
        assert_eq!(world.shard.handle_commit(world.now, &request).value, [outcome]);
        assert_eq!(world.shard.handle_transactional_commit(world.now, producer, &request).value, [outcome]);
    }
}
