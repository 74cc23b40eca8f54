//! Static members of classic groups. `static1` and `static1-again` are one instance before and after a restart.

use super::*;
use crate::groups::GroupError::*;
use crate::groups::GroupState::*;

#[test]
fn a_static_member_returns_to_its_partitions_and_fences_its_former_self() {
    let mut world = World::with(|config| config.max_group_size = 2);
    world.form(&["ann", "static1"]);
    world.join_with("static1-again", |join| join.require_member_id = true);
    assert_eq!(world.joined("static1-again").unwrap().generation, world.client("ann").generation);
    assert!(world.waits_for_commit("static1-again"));

    world.fail_over();
    world.sync("static1-again");
    assert_eq!((world.synced("static1-again"), world.heartbeat("ann")), (Ok(assignment(1)), Ok(())));
    world.join("static1");
    assert_eq!(world.joined("static1"), Err(FencedInstanceId));
    assert_eq!(world.heartbeat("static1"), Err(FencedInstanceId));
    assert_eq!(world.commit("static1", "a-1", 5), Err(FencedInstanceId));
    assert_eq!(world.leave("static1"), Err(FencedInstanceId));
}

#[test]
fn a_returning_leader_is_kept_from_assigning() {
    for can_skip in [true, false] {
        let mut world = World::new();
        world.form(&["static1", "ann"]);
        world.join_with("static1-again", |join| join.can_skip_assignment = can_skip);
        let joined = world.joined("static1-again").unwrap();
        let told = (joined.leader == joined.member_id, joined.skip_assignment, !joined.members.is_empty());
        assert_eq!((told, world.state()), ((can_skip, can_skip, can_skip), Some(Stable)));
    }
}

#[test]
fn a_return_that_changes_the_protocol_rebalances() {
    let mut world = World::new();
    world.form(&["static1"]);
    world.join_with("static1-again", |join| join.protocols.insert(0, ("sticky", SUBSCRIPTION)));
    let joined = world.joined("static1-again").unwrap();
    assert_eq!((joined.generation, &*joined.protocol), (2, "sticky"));
}

#[test]
fn a_return_while_the_leader_assigns_rebalances() {
    let mut world = World::new();
    world.form(&["ann"]);
    world.join("static1");
    world.join("ann");
    world.sync("static1");
    world.join("static1-again");
    assert_eq!((world.synced("static1"), world.state()), (Err(FencedInstanceId), Some(PreparingRebalance)));
}

#[test]
fn an_absent_static_member_is_assigned_to_but_does_not_lead() {
    let mut world = World::new();
    world.form(&["static1"]);
    world.join("ann");
    world.pass(REBALANCE, &["static1"]);
    assert_eq!(world.joined("ann").unwrap().members.len(), 2);
    world.sync("ann");
    world.pass(SESSION, &["ann"]);
    assert_eq!(world.members(), ["ann"]);
}

#[test]
fn a_rebalance_that_only_absent_static_members_could_finish_waits_for_them() {
    let mut world = World::new();
    world.form(&["static1", "ann"]);
    world.leave("ann").unwrap();
    world.pass(3 * REBALANCE, &["static1"]);
    assert_eq!(world.state(), Some(PreparingRebalance));
    world.form(&["static1"]);
}

#[test]
fn a_tool_removes_several_by_their_instance_ids() {
    let mut world = World::new();
    world.form(&["static1", "static2"]);
    let members = ["static1", "static9", "static2"].map(|id| LeavingMember {
        member_id: "",
        instance_id: Some(id),
        reason: None,
    });
    let answer = world.shard.handle_leave(world.now, GROUP, &members);
    assert_eq!(answer, Response { value: Ok(vec![Ok(()), Err(UnknownMemberId), Ok(())]), wait_for_commit: true });
    assert_eq!(world.state(), Some(Empty));
}
