//! Consumer groups: reconciliation, stale connections, static members and changes of protocol.

use raftsman_ids::{ProducerEpoch, ProducerId};

use super::consumer_client::Consumer;
use super::*;
use crate::ProducerIdAndEpoch;
use crate::groups::GroupError::*;

fn pair(world: &mut World, names: [&'static str; 2]) -> [Consumer; 2] {
    let [mut first, mut second] = names.map(|name| world.consumer(name));
    world.converge(&mut [&mut first, &mut second]);
    [first, second]
}

/// Lets time pass, while this consumer sends a heartbeat every second.
fn pass_with(world: &mut World, span: Duration, consumer: &mut Consumer) {
    for _ in 0..span.as_secs() {
        world.beat(consumer).unwrap();
        world.pass(Duration::from_secs(1), &[]);
    }
}

#[test]
fn a_partition_moves_only_once_its_owner_has_let_go_even_across_a_failover() {
    let mut world = World::new();
    let [mut ann, mut bob] = ["ann", "bob"].map(|name| world.consumer(name));
    assert_eq!((world.shown(&ann.told), ann.epoch), ("a0 a1 a2 a3".into(), 1));
    assert_eq!((bob.told.len(), bob.epoch, world.why()), (0, 2, r#"member "bob" joined"#.into()));

    world.beat(&mut ann).unwrap();
    assert_eq!((world.shown(&ann.told), ann.epoch), ("a0 a1".into(), 1));
    world.fail_over();
    world.ask(&ann.brief_request()).unwrap();
    world.beat(&mut ann).unwrap();
    world.beat(&mut bob).unwrap();
    assert_eq!((bob.told.len(), world.state()), (0, Some(GroupState::Reconciling)));
    assert_eq!(world.commit_as(ann.requester(), "a-3", 7), Ok(()), "she commits what she is giving up");

    ann.revoke();
    world.beat(&mut ann).unwrap();
    world.beat(&mut bob).unwrap();
    assert_eq!((world.shown(&bob.told), ann.epoch, world.state()), ("a2 a3".into(), 2, Some(GroupState::Stable)));
    let group = world.described();
    assert_eq!(group.partitions_of(&group.members[1]), ["a-2", "a-3"].map(partition));
}

#[test]
fn what_a_member_has_heard_but_not_yet_taken_up_is_revoked_before_it_moves() {
    let mut world = World::new();
    let [mut ann, mut bob] = ["ann", "bob"].map(|name| world.consumer(name));
    let response = world.ask(&HeartbeatRequest { owned: Some(Partitions::new()), ..ann.request() }).unwrap();
    world.beat(&mut bob).unwrap();
    assert_eq!((world.shown(&ann.owned), bob.told.len()), ("a0 a1 a2 a3".into(), 0));

    ann.hear(response);
    world.converge(&mut [&mut ann, &mut bob]);
    assert_eq!(world.shown(&bob.owned), "a2 a3");
}

#[test]
fn a_member_that_is_still_taking_up_its_partitions_is_told_of_each_further_loss() {
    let mut world = World::new();
    let mut ann = world.consumer("ann");
    let mut others = Vec::new();
    for newcomers in [&["bob"][..], &["cat", "dan"]] {
        others.extend(newcomers.iter().map(|name| world.consumer(name)));
        let heard = ann.told.clone();
        ann.stop_reading();
        world.beat(&mut ann).unwrap();
        for other in &mut others {
            world.beat(other).unwrap();
            assert!(other.told.is_disjoint(&heard), "{} has what ann may be taking up", other.id);
        }
    }

    ann.revoke();
    world.converge(&mut others.iter_mut().chain([&mut ann]).collect::<Vec<_>>());
    assert_eq!(world.shown(&ann.owned), "a0");
}

#[test]
fn a_starting_member_keeps_what_it_may_have_heard_through_failovers() {
    let mut world = World::new();
    let [mut ann, mut bob] = ["ann", "bob"].map(|name| world.consumer(name));
    ann.is_starting = true;
    // The member is told to revoke each time, and the response is lost each time.
    for _ in 0..2 {
        world.fail_over();
        world.ask(&ann.request()).unwrap();
        world.beat(&mut bob).unwrap();
        assert_eq!(world.shown(&bob.told), "");
    }
    world.converge(&mut [&mut ann, &mut bob]);
    assert_eq!([&ann, &bob].map(|one| world.shown(&one.told)), ["a0 a1", "a2 a3"]);
}

#[test]
fn a_starting_member_is_told_again_that_it_has_lost_everything() {
    let mut world = World::new();
    let mut ann = world.consumer("ann");
    (ann.is_starting, ann.topics) = (true, vec![]);
    world.ask(&ann.request()).unwrap();
    ann.connected += MOMENT;
    assert_eq!(world.ask(&ann.brief_request()).unwrap().assignment, Some(Partitions::new()));
}

#[test]
fn a_leave_on_an_older_connection_removes_the_member_and_frees_its_partitions_once_it_can_know() {
    for rejoins in [false, true] {
        let mut world = World::new();
        let [mut ann, mut bob] = pair(&mut world, ["ann", "bob"]);
        let leave = Consumer { epoch: -1, ..ann.clone() };
        ann.connected += MOMENT;
        world.beat(&mut ann).unwrap();
        assert_eq!(world.ask(&leave.request()).map(|response| response.member_epoch), Ok(-1));
        assert_eq!((world.beat(&mut ann), world.why()), (Err(UnknownMemberId), r#"member "ann" left"#.into()));
        world.beat(&mut bob).unwrap();
        assert_eq!(bob.told.len(), 2);

        ann.stop_reading();
        ann.epoch = 0;
        if rejoins {
            world.converge(&mut [&mut ann, &mut bob]);
        }
        pass_with(&mut world, Duration::from_secs(3), &mut bob);
        assert_eq!((ann.told.len(), bob.told.len()), if rejoins { (2, 2) } else { (0, 4) });
        assert_eq!(world.state(), Some(GroupState::Stable));
    }
}

#[test]
fn a_static_member_is_closed_and_then_removed_on_older_connections() {
    let mut world = World::new();
    let [mut old, mut bob] = pair(&mut world, ["static1", "bob"]);
    let oldest = old.connected;
    old.connected += 2 * MOMENT;
    world.beat(&mut old).unwrap();
    world.ask(&HeartbeatRequest { member_epoch: -2, connected: oldest + MOMENT, ..old.request() }).unwrap();
    assert_eq!(world.beat(&mut old), Err(FencedMemberEpoch));
    world.ask(&HeartbeatRequest { member_epoch: -1, connected: oldest, ..old.request() }).unwrap();
    world.beat(&mut bob).unwrap();
    assert_eq!(bob.told.len(), 4);
}

#[test]
fn a_change_on_an_older_connection_takes_effect_once_it_is_sent_again() {
    let mut world = World::new();
    let mut ann = world.consumer("ann");
    let newer = Consumer { connected: ann.connected + MOMENT, ..ann.clone() };
    world.ask(&newer.request()).unwrap();
    assert_eq!(world.beat(&mut ann), Ok(()));

    world.ask(&newer.request()).unwrap();
    ann.topics = vec!["b"];
    assert_eq!((world.beat(&mut ann), world.state()), (Err(CoordinatorLoadInProgress), Some(GroupState::Stable)));
    world.converge(&mut [&mut ann]);
    assert_eq!(world.shown(&ann.told), "b0 b1 b2 b3");
}

#[test]
fn a_member_that_is_not_new_is_believed_at_once_that_it_owns_nothing() {
    let mut world = World::new();
    let [mut ann, mut bob] = pair(&mut world, ["ann", "bob"]);
    world.fail_over();
    // The member has nothing to revoke, so it would never report a revocation.
    ann.stop_reading();
    ann.topics.clear();
    world.beat(&mut ann).unwrap();
    world.beat(&mut bob).unwrap();
    assert_eq!(world.shown(&bob.told), "a0 a1 a2 a3");
}

#[test]
fn the_assignment_is_repeated_until_it_is_reported_and_then_a_heartbeat_writes_nothing() {
    let mut world = World::new();
    let mut ann = world.consumer("ann");
    assert_eq!(world.ask(&ann.brief_request()).unwrap().assignment.as_ref(), Some(&ann.told));
    world.beat(&mut ann).unwrap();
    let batches = world.log.len();
    world.beat(&mut ann).unwrap();
    assert_eq!((world.ask(&ann.brief_request()).unwrap().assignment, world.log.len()), (None, batches));
}

#[test]
fn only_the_current_epoch_fetches_though_the_last_may_heartbeat() {
    let mut world = World::new();
    let [ann, _] = pair(&mut world, ["ann", "bob"]);
    let [behind, ahead] = [1, 3].map(|epoch| Consumer { epoch, ..ann.clone() });
    let stranger = Consumer { id: "cy".into(), ..ann.clone() };
    for (requester, commit, fetch) in [
        (ann.requester(), Ok(()), Ok(())),
        (behind.requester(), Ok(()), Err(StaleMemberEpoch)),
        (ahead.requester(), Err(StaleMemberEpoch), Err(StaleMemberEpoch)),
        (stranger.requester(), Err(UnknownMemberId), Err(UnknownMemberId)),
        (RequestingMember::non_member(GROUP), Err(UnknownMemberId), Ok(())),
    ] {
        assert_eq!(
            (world.commit_as(requester, "a-0", 1), world.shard.validate_offset_fetch(&requester)),
            (commit, fetch)
        );
    }
    let outcomes = [behind.request(), behind.brief_request(), ahead.request(), stranger.request()]
        .map(|request| world.ask(&request).map(|response| response.member_epoch));
    assert_eq!(outcomes, [Ok(2), Err(FencedMemberEpoch), Err(FencedMemberEpoch), Err(UnknownMemberId)]);
}

#[test]
fn an_older_epoch_commits_for_the_partitions_that_the_member_has_had_since() {
    let mut world = World::new();
    let [mut ann, bob] = pair(&mut world, ["ann", "bob"]);
    world.ask(&HeartbeatRequest { member_epoch: -1, ..bob.request() }).unwrap();
    world.converge(&mut [&mut ann]);
    world.consumer("cy");
    world.beat(&mut ann).unwrap();
    assert_eq!((world.shown(&ann.told), ann.owned.len(), ann.epoch), ("a0 a1".into(), 4, 3));
    ann.revoke();
    world.compact(world.log.len());
    world.fail_over();

    let producer = ProducerIdAndEpoch { id: ProducerId(1), epoch: ProducerEpoch(0) };
    let check = |world: &mut World, ann: &Consumer, generation, names: &[&str], is_taken: bool| {
        let partitions = names.iter().map(|name| commit_of(name, 1)).collect();
        let requester = RequestingMember { generation, ..ann.requester() };
        let request = CommitRequest { requester, retention: None, partitions };
        let all = |error| vec![if is_taken { Ok(()) } else { Err(error) }; names.len()];
        assert_eq!(world.shard.handle_commit(world.now, &request).value, all(StaleMemberEpoch), "{names:?}");
        assert_eq!(
            world.shard.handle_transactional_commit(world.now, producer, &request).value,
            all(IllegalGeneration)
        );
    };
    // Partition 3 was bob's in epoch 2, and has been ann's again since epoch 3.
    check(&mut world, &ann, 1, &["a-0", "a-1"], true);
    check(&mut world, &ann, 2, &["a-0", "a-3"], false);
    check(&mut world, &ann, 2, &["b-0"], false);
    check(&mut world, &ann, 3, &["a-3"], true);
    world.beat(&mut ann).unwrap();
    check(&mut world, &ann, 3, &["a-0"], true);
    check(&mut world, &ann, 3, &["a-3"], false);
}

#[test]
fn a_member_that_falls_silent_or_will_not_let_go_is_removed() {
    let mut world = World::new();
    let [mut ann, mut bob] = pair(&mut world, ["ann", "bob"]);
    world.commit_as(ann.requester(), "a-0", 1).unwrap();
    pass_with(&mut world, SESSION, &mut ann);
    assert_eq!(world.why(), r#"member "bob" sent no heartbeat within its session timeout"#);
    assert_eq!((world.state(), world.beat(&mut bob)), (Some(GroupState::Assigning), Err(UnknownMemberId)));

    world.beat(&mut ann).unwrap();
    world.consumer("cy");
    ann.topics = vec!["b"];
    pass_with(&mut world, REBALANCE, &mut ann);
    assert_eq!(world.why(), r#"member "ann" did not give up partitions within its rebalance timeout"#);
    assert_eq!(world.state(), Some(GroupState::Empty));
}

#[test]
fn a_static_member_that_restarts_gets_its_partitions_back_with_no_rebalance() {
    let mut world = World::new();
    let [mut old, mut bob] = pair(&mut world, ["static1", "bob"]);
    let mut new = Consumer::new(&world, "static1-again");
    assert_eq!(world.beat(&mut new), Err(UnreleasedInstanceId));
    world.ask(&HeartbeatRequest { member_epoch: -2, ..old.request() }).unwrap();
    world.fail_over();
    world.beat(&mut bob).unwrap();
    world.beat(&mut new).unwrap();
    assert_eq!((&new.told, new.epoch, bob.told.len()), (&old.told, old.epoch, 2));
    assert_eq!((world.state(), world.beat(&mut old)), (Some(GroupState::Stable), Err(FencedInstanceId)));

    let by_a_tool = LeavingMember { member_id: "", instance_id: new.instance_id, reason: None };
    assert_eq!(world.shard.handle_leave(world.now, GROUP, &[by_a_tool]).value, Ok(vec![Ok(())]));
    world.converge(&mut [&mut bob]);
    assert_eq!(bob.told.len(), 4);
}

#[test]
fn a_lone_static_member_keeps_its_pattern_through_a_restart() {
    let mut world = World::new();
    let [mut old, mut new] = ["static1", "static1-again"].map(|name| Consumer {
        topics: vec![],
        pattern: "[ac]".into(),
        ..Consumer::new(&world, name)
    });
    world.beat(&mut old).unwrap();
    world.ask(&HeartbeatRequest { member_epoch: -2, ..old.request() }).unwrap();
    world.beat(&mut new).unwrap();
    let deleted = world.shard.handle_delete_offsets(world.now, GROUP, &[partition("a-0")]).value;
    assert_eq!(deleted, Ok(vec![Err(GroupSubscribedToTopic)]));

    world.set_topic("c", 1);
    world.converge(&mut [&mut new]);
    assert_eq!(world.shown(&new.told), "a0 a1 a2 a3 c0");
}

#[test]
fn assignments_follow_topics_that_come_grow_and_go() {
    for (topics, pattern) in [(vec!["c"], ""), (vec![], "[c-z]")] {
        let mut world = World::new();
        let mut ann = Consumer { topics, pattern: pattern.into(), ..Consumer::new(&world, "ann") };
        for (partitions, share) in [(0, ""), (1, "c0"), (2, "c0 c1"), (0, ""), (1, "c0")] {
            world.set_topic("c", partitions);
            world.converge(&mut [&mut ann]);
            assert_eq!(world.shown(&ann.told), share);
        }
        assert_eq!(world.why(), "topic c was created, deleted or given partitions");
        world.set_topic("cc", 1);
        assert_eq!(world.state(), Some(GroupState::Stable));

        [0, 1].into_iter().for_each(|partitions| set_topic(&mut world.image, "c", partitions));
        world.fail_over();
        assert_eq!(world.shown(&ann.told), "?0");
        world.converge(&mut [&mut ann]);
        assert_eq!(world.shown(&ann.told), "c0");
    }
}

#[test]
fn the_assignor_is_the_one_that_most_members_name() {
    let mut world = World::new();
    let [mut ann, mut bob] = pair(&mut world, ["ann", "bob"]);
    for (votes, chosen) in [([None, Some("range")], "range"), ([Some("uniform"), Some("range")], "uniform")] {
        [ann.assignor, bob.assignor] = votes;
        world.converge(&mut [&mut ann, &mut bob]);
        assert_eq!(&*world.described().protocol, chosen);
    }
}

#[test]
fn a_large_group_is_assigned_once_for_many_joins_and_holds_a_bounded_number_of_patterns() {
    let mut world = World::new();
    let template = Consumer::new(&world, "");
    for number in 0..300 {
        world.ask(&Consumer { pattern: format!("t{}", number % 100), ..template.clone() }.request()).unwrap();
    }
    let group = world.shard.describe_consumer_group(GROUP).value.unwrap();
    assert_eq!((group.members.len(), group.epoch, group.target_epoch), (300, 300, 100));
    let one_more = Consumer { pattern: "u".into(), ..template.clone() };
    assert_eq!(world.ask(&one_more.request()), Err(InvalidRegularExpression));
    world.pass(Duration::from_secs(1), &[]);
    assert_eq!(world.ask(&template.request()).unwrap().member_epoch, 301);
}

#[test]
fn a_refused_join_leaves_nothing_behind() {
    let mut world = World::with(|config| (config.consumer.max_group_size, config.max_batch_bytes) = (1, 1000));
    let ann = Consumer::new(&world, "ann");
    for (request, error) in [
        (HeartbeatRequest { group: "", ..ann.request() }, InvalidRequest),
        (HeartbeatRequest { member_id: overlong(), ..ann.request() }, InvalidRequest),
        (HeartbeatRequest { rebalance_timeout: None, ..ann.request() }, InvalidRequest),
        (HeartbeatRequest { topics: None, pattern: None, ..ann.request() }, InvalidRequest),
        (HeartbeatRequest { topics: Some(vec![&overlong()[..1000]]), ..ann.request() }, InvalidRequest),
        (HeartbeatRequest { member_epoch: -2, ..ann.request() }, InvalidRequest),
        (HeartbeatRequest { assignor: Some("sticky"), ..ann.request() }, UnsupportedAssignor),
        (HeartbeatRequest { pattern: Some("("), ..ann.request() }, InvalidRegularExpression),
    ] {
        assert_eq!((world.ask(&request), world.log.len(), world.shard.list().value), (Err(error), 0, Vec::new()));
    }
    world.consumer("bob");
    assert_eq!(world.ask(&ann.request()), Err(GroupMaxSizeReached));
}

#[test]
fn an_empty_group_changes_protocol_under_any_policy_and_keeps_its_offsets() {
    let mut world = World::with(|config| config.consumer.migration_policy = MigrationPolicy::named("disabled"));
    world.form(&["ann"]);
    world.commit("ann", "a-0", 5).unwrap();
    let mut bob = Consumer::new(&world, "bob");
    assert_eq!(world.beat(&mut bob), Err(GroupIdNotFound));
    world.leave("ann").unwrap();
    world.beat(&mut bob).unwrap();
    world.fail_over();
    assert_eq!(world.described().summary.group_protocol, GroupProtocol::Consumer);

    world.join("cy");
    assert_eq!(world.joined("cy"), Err(InconsistentGroupProtocol));
    world.ask(&HeartbeatRequest { member_epoch: -1, ..bob.request() }).unwrap();
    world.form(&["dee"]);
    world.fail_over();
    assert_eq!(world.described().summary.group_protocol, GroupProtocol::Classic);
    assert_eq!(world.offsets(), ["a-0=5"]);
}

#[test]
fn offsets_last_while_subscribed_to_and_for_the_retention_after() {
    let mut world = World::new();
    let mut ann = Consumer { topics: vec![], pattern: "a".into(), ..Consumer::new(&world, "ann") };
    world.beat(&mut ann).unwrap();
    ["a-0", "b-0", "b-1"].into_iter().for_each(|name| world.commit_as(ann.requester(), name, 1).unwrap());
    let deleted = world.shard.handle_delete_offsets(world.now, GROUP, &["a-0", "b-0"].map(partition)).value;
    assert_eq!(deleted, Ok(vec![Err(GroupSubscribedToTopic), Ok(())]));
    assert_eq!(world.shard.handle_delete_group(world.now, GROUP).value, Err(NonEmptyGroup));
    pass_with(&mut world, RETENTION, &mut ann);
    assert_eq!(world.offsets(), ["a-0=1"]);

    world.ask(&HeartbeatRequest { member_epoch: -1, ..ann.request() }).unwrap();
    world.fail_over();
    world.pass(RETENTION - MOMENT, &[]);
    assert_eq!(world.offsets(), ["a-0=1"]);
    world.pass(MOMENT, &[]);
    world.compact(world.log.len());
    assert!(world.log.iter().flatten().all(|record| record.value.is_none()));
}
