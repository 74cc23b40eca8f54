//! ClassicGroup groups: joining, syncing, leaving and failover.

use super::*;
use crate::groups::GroupError::*;
use crate::groups::GroupState::*;

#[test]
fn a_member_is_given_an_id_then_joins_assigns_and_expires() {
    let mut world = World::new();
    world.join_with("ann", |join| join.require_member_id = true);
    assert_eq!(world.joined("ann"), Err(MemberIdRequired));
    world.join("ann");
    let joined = world.joined("ann").unwrap();
    assert_eq!((joined.generation, &joined.leader, &*joined.protocol), (1, &joined.member_id, "range"));
    assert_eq!(joined.members[0].metadata, SUBSCRIPTION);
    assert_eq!((world.state(), world.log.len()), (Some(CompletingRebalance), 0));

    world.sync("ann");
    assert_eq!(world.synced("ann"), Ok(assignment(0)));
    assert!(world.waits_for_commit("ann"));
    let group = world.described();
    assert_eq!(group.partitions_of(&group.members[0]), [partition("a-0")]);

    world.commit("ann", "a-0", 1).unwrap();
    world.pass(SESSION - MOMENT, &[]);
    assert_eq!(world.state(), Some(Stable));
    world.pass(MOMENT, &[]);
    assert_eq!((world.state(), world.heartbeat("ann")), (Some(Empty), Err(UnknownMemberId)));
    assert_eq!(world.cause(), r#"member "ann" sent no heartbeat within its session timeout"#);
}

#[test]
fn a_newcomer_waits_for_the_others_and_followers_wait_for_the_leader() {
    let mut world = World::new();
    world.form(&["bob"]);
    world.join("ann");
    assert_eq!(world.heartbeat("bob"), Err(RebalanceInProgress));
    world.pass(2 * SESSION, &["bob"]);
    assert!(world.is_waiting("ann"), "her session does not run while she waits");

    world.join("bob");
    assert_eq!(["ann", "bob"].map(|name| world.joined(name).unwrap().members.len()), [0, 2]);
    world.sync("ann");
    assert!(world.is_waiting("ann"));
    assert_eq!(world.heartbeat("bob"), Ok(()));
    world.sync("bob");
    assert_eq!((world.synced("ann"), world.synced("bob")), (Ok(assignment(0)), Ok(assignment(1))));
    assert_eq!(world.cause(), r#"member "ann" joined"#);
}

#[test]
fn a_first_rebalance_waits_while_members_keep_coming_but_not_past_the_timeout() {
    let delay = Duration::from_secs(25);
    for (latecomers, took) in [(&[][..], delay), (&["bob"], 2 * delay), (&["bob", "cy"], REBALANCE)] {
        let mut world = World::with(|config| config.initial_rebalance_delay = delay);
        world.join("ann");
        for name in latecomers {
            world.join(name);
            world.pass(delay, &[]);
        }
        world.pass(took - delay * latecomers.len() as u32 - MOMENT, &[]);
        assert!(world.is_waiting("ann"));
        world.pass(MOMENT, &[]);
        assert_eq!(world.joined("ann").unwrap().members.len(), 1 + latecomers.len());
    }
}

#[test]
fn a_member_that_does_not_rejoin_in_time_is_dropped_even_if_it_leads() {
    let mut world = World::new();
    world.form(&["ann"]);
    world.join("bob");
    world.pass(REBALANCE, &["ann"]);
    assert_eq!(world.joined("bob").unwrap().leader, world.client("bob").id);
    assert_eq!(world.heartbeat("ann"), Err(UnknownMemberId));
}

#[test]
fn a_leader_that_never_assigns_is_dropped() {
    let mut world = World::new();
    world.form(&["ann"]);
    world.join("bob");
    world.join("ann");
    world.sync("bob");
    world.pass(REBALANCE, &["ann"]);
    assert_eq!((world.synced("bob"), world.members()), (Err(RebalanceInProgress), vec!["bob".into()]));
    assert_eq!(world.cause(), r#"member "ann" did not ask for its assignment in time"#);
}

#[test]
fn a_rebalance_waits_for_an_id_that_was_handed_out_until_it_lapses() {
    let mut world = World::new();
    world.form(&["ann"]);
    world.join_with("bob", |join| join.require_member_id = true);
    world.join("ann");
    world.pass(SESSION - MOMENT, &[]);
    assert!(world.is_waiting("ann"));
    world.pass(MOMENT, &[]);
    world.join("bob");
    assert_eq!((world.joined("ann").unwrap().generation, world.joined("bob")), (2, Err(UnknownMemberId)));
}

#[test]
fn a_new_member_does_not_wait_for_ever() {
    let mut world = World::new();
    world.join_with("ann", |join| join.rebalance_timeout_ms = i32::MAX);
    world.sync("ann");
    world.join("bob");
    world.pass(Duration::from_secs(300), &["ann"]);
    assert_eq!(world.joined("bob"), Err(UnknownMemberId));
}

#[test]
fn a_repeated_join_rebalances_only_if_it_is_the_leaders_or_has_changed() {
    for (name, metadata, state) in [
        ("bob", SUBSCRIPTION, Stable),
        ("bob", b"other", PreparingRebalance),
        ("ann", SUBSCRIPTION, PreparingRebalance),
    ] {
        let mut world = World::new();
        world.form(&["ann", "bob"]);
        world.join_with(name, |join| join.protocols[0].1 = metadata);
        assert_eq!((world.state(), world.is_waiting(name)), (Some(state), state != Stable));
    }
}

#[test]
fn a_join_that_is_sent_again_frees_the_first() {
    let mut world = World::new();
    world.form(&["ann", "bob"]);
    world.join("ann");
    world.join("ann");
    assert_eq!((world.joined("ann"), world.held.len()), (Err(RebalanceInProgress), 1));
}

#[test]
fn the_protocol_is_the_favourite_among_those_that_all_support() {
    let mut world = World::with(|config| config.initial_rebalance_delay = MOMENT);
    for (name, wishes) in [
        ("ann", &["range", "sticky", "range"][..]),
        ("bob", &["own", "sticky", "range"]),
        ("cy", &["sticky", "range"]),
        ("di", &["own"]),
    ] {
        world.join_with(name, |join| join.protocols = wishes.iter().map(|wish| (*wish, wish.as_bytes())).collect());
    }
    world.pass(2 * MOMENT, &[]);
    let joined = world.joined("ann").unwrap();
    assert_eq!((&*joined.protocol, &joined.members[0].metadata[..]), ("sticky", &b"sticky"[..]));
    assert_eq!(world.joined("di"), Err(InconsistentGroupProtocol));
}

#[test]
fn a_bad_join_is_refused_and_disturbs_nothing() {
    type Spoil = fn(&mut JoinRequest);
    let cases: [(Spoil, _); 11] = [
        (|join| join.group = "", InvalidGroupId),
        (|join| join.group = overlong(), InvalidGroupId),
        (|join| join.session_timeout_ms = 5999, InvalidSessionTimeout),
        (|join| join.session_timeout_ms = 1_800_001, InvalidSessionTimeout),
        (|join| join.session_timeout_ms = -1, InvalidSessionTimeout),
        (|join| join.member_id = "nobody", UnknownMemberId),
        (|join| join.protocol_type = "connect", InconsistentGroupProtocol),
        (|join| (join.group, join.protocol_type) = ("new", ""), InconsistentGroupProtocol),
        (|join| (join.group, join.protocols) = ("new", Vec::new()), InconsistentGroupProtocol),
        (|join| join.instance_id = Some(overlong()), InvalidRequest),
        (|join| join.protocols.push((overlong(), b"")), InvalidRequest),
    ];
    let mut world = World::new();
    world.form(&["ann"]);
    for (spoil, error) in cases {
        world.join_with("bob", spoil);
        assert_eq!((world.joined("bob"), world.state(), world.shard.list().value.len()), (Err(error), Some(Stable), 1));
    }
}

#[test]
fn the_longest_client_id_still_makes_a_member_that_can_be_stored() {
    let mut world = World::new();
    world.join_with("ann", |join| join.client_id = &overlong()[1..]);
    world.sync("ann");
    world.fail_over();
    assert_eq!(world.heartbeat("ann"), Ok(()));
}

#[test]
fn a_bad_sync_is_refused() {
    type Spoil = fn(&mut SyncRequest);
    let cases: [(Spoil, _); 5] = [
        (|sync| sync.requester.group = "other", UnknownMemberId),
        (|sync| sync.requester.member_id = "nobody", UnknownMemberId),
        (|sync| sync.requester.generation = 99, IllegalGeneration),
        (|sync| sync.protocol = Some("sticky"), InconsistentGroupProtocol),
        (|sync| sync.protocol_type = Some("connect"), InconsistentGroupProtocol),
    ];
    let mut world = World::new();
    world.join("ann");
    for (spoil, error) in cases {
        world.sync_with("ann", spoil);
        assert_eq!((world.synced("ann"), world.state()), (Err(error), Some(CompletingRebalance)));
    }
}

#[test]
fn an_assignment_that_the_log_would_refuse_is_not_written() {
    let mut world = World::with(|config| config.max_batch_bytes = 1000);
    world.join("ann");
    world.sync_with("ann", |sync| sync.assignments[0].1 = &[0; 1000]);
    assert_eq!((world.synced("ann"), world.log.len()), (Err(GroupTooLargeToStore), 0));
    assert_eq!(world.heartbeat("ann"), Err(RebalanceInProgress));
}

#[test]
fn leaving_rebalances_at_once_and_the_last_to_go_empties_the_group() {
    let mut world = World::new();
    world.form(&["ann", "bob"]);
    assert_eq!((world.leave("ann"), world.leave("nobody")), (Ok(()), Err(UnknownMemberId)));
    assert_eq!(world.cause(), r#"member "ann" left: "closing\n""#);
    world.form(&["bob"]);
    world.leave("bob").unwrap();
    world.fail_over();
    assert_eq!((world.state(), world.described().generation), (Some(Empty), 4));
}

#[test]
fn a_full_group_refuses_newcomers_and_shrinks_to_a_lowered_limit() {
    let mut world = World::with(|config| config.max_group_size = 2);
    world.form(&["ann", "bob"]);
    world.join("cy");
    assert_eq!((world.joined("cy"), world.state()), (Err(GroupMaxSizeReached), Some(Stable)));

    world.config.max_group_size = 1;
    world.fail_over();
    world.join("bob");
    world.join("ann");
    assert_eq!((world.joined("ann"), world.joined("bob").unwrap().members.len()), (Err(GroupMaxSizeReached), 1));
}

#[test]
fn members_carry_on_through_a_failover_with_fresh_sessions() {
    let mut world = World::new();
    world.form(&["ann", "bob"]);
    let before = world.described();
    world.pass(SESSION - MOMENT, &[]);
    world.fail_over();
    world.pass(SESSION - MOMENT, &["ann"]);
    assert_eq!(world.described(), GroupDescription { last_rebalance: None, ..before });
    assert_eq!(world.commit("ann", "a-0", 1), Ok(()));
    world.pass(MOMENT, &["ann"]);
    assert_eq!(world.members(), ["ann"]);
}

#[test]
fn a_rebalance_that_a_failover_interrupts_starts_again() {
    let mut world = World::new();
    world.form(&["ann"]);
    world.join("bob");
    world.join("ann");
    world.fail_over();
    world.sync("ann");
    world.join("bob");
    assert_eq!((world.synced("ann"), world.joined("bob")), (Err(IllegalGeneration), Err(UnknownMemberId)));
    world.form(&["bob", "ann"]);
}
