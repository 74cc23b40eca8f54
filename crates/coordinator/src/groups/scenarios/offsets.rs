//! Committing, deleting and expiring offsets.

use super::*;
use crate::groups::GroupError::*;

#[test]
fn only_the_current_generation_commits_for_a_live_group() {
    let mut world = World::new();
    assert_eq!(world.commit("outsider", "a-0", 1), Ok(()));
    world.form(&["ann"]);
    assert_eq!(world.commit("outsider", "a-0", 2), Err(UnknownMemberId));

    world.join("bob");
    assert_eq!(world.commit("ann", "a-0", 3), Ok(()), "she commits what she is about to give up");
    world.join("ann");
    assert_eq!(world.commit("ann", "a-0", 4), Err(RebalanceInProgress));
    world.sync("ann");
    world.clients.get_mut("ann").unwrap().generation -= 1;
    assert_eq!(world.commit("ann", "a-0", 5), Err(IllegalGeneration));
    world.fail_over();
    assert_eq!(world.offsets(), ["a-0=3"]);
}

#[test]
fn a_commit_counts_as_a_heartbeat() {
    let mut world = World::new();
    world.form(&["ann"]);
    for offset in 0..3 {
        world.pass(SESSION - MOMENT, &[]);
        assert_eq!(world.commit("ann", "a-0", offset), Ok(()));
    }
}

#[test]
fn a_refused_commit_makes_no_group() {
    let mut world = World::new();
    let stale = RequestingMember { generation: 3, ..RequestingMember::non_member(GROUP) };
    for (requester, error) in [(stale, IllegalGeneration), (RequestingMember::non_member(overlong()), InvalidGroupId)] {
        let request = CommitRequest { requester, retention: None, partitions: vec![commit_of("a-0", 1)] };
        assert_eq!(world.shard.handle_commit(world.now, &request).value, [Err(error)]);
    }
    assert_eq!((world.shard.list().value, world.shard.next_deadline()), (Vec::new(), None));
}

#[test]
fn long_metadata_fails_its_own_partition_and_a_large_commit_fails_whole() {
    for (limit, metadata) in [(4, "12345"), (usize::MAX, overlong())] {
        let mut world = World::with(|config| (config.max_offset_metadata, config.max_batch_bytes) = (limit, 1000));
        let commits = vec![PartitionCommit { metadata, ..commit_of("a-0", 1) }, commit_of("a-1", 1)];
        assert_eq!(world.commit_with("outsider", commits, None), [Err(OffsetMetadataTooLarge), Ok(())]);
        assert_eq!(
            world.commit_with("outsider", vec![commit_of("a-1", 2); 20], None),
            [Err(InvalidCommitOffsetSize); 20]
        );
        assert_eq!(world.offsets(), ["a-1=1"]);
    }
}

#[test]
fn no_offset_expires_while_the_clock_is_in_doubt() {
    let mut world = World::new();
    world.commit("outsider", "a-0", 1).unwrap();
    world.now.may_expire = false;
    world.pass(RETENTION * 2, &[]);
    assert_eq!(world.offsets(), ["a-0=1"]);
    world.now.may_expire = true;
    world.pass(EXPIRY_CHECK, &[]);
    assert!(world.offsets().is_empty());
}

#[test]
fn a_non_members_offsets_expire_one_by_one_and_the_group_with_the_last() {
    let mut world = World::new();
    world.commit("outsider", "a-0", 1).unwrap();
    world.commit_with("outsider", vec![commit_of("a-2", 1)], Some(EXPIRY_CHECK))[0].unwrap();
    world.fail_over();
    world.pass(RETENTION / 2, &[]);
    world.commit("outsider", "a-1", 1).unwrap();
    assert_eq!(world.offsets(), ["a-0=1", "a-1=1"]);
    world.pass(RETENTION / 2, &[]);
    assert_eq!(world.offsets(), ["a-1=1"]);
    world.pass(RETENTION / 2, &[]);
    assert_eq!((world.state(), world.shard.next_deadline()), (None, None));
}

#[test]
fn offsets_last_while_subscribed_to_and_for_the_retention_after() {
    let mut world = World::new();
    world.form(&["ann"]);
    world.commit_with("ann", vec![commit_of("a-0", 1), commit_of("b-0", 1)], None);
    world.pass(2 * RETENTION, &["ann"]);
    assert_eq!(world.offsets(), ["a-0=1"]);

    world.leave("ann").unwrap();
    world.pass(RETENTION / 2, &[]);
    world.fail_over();
    world.pass(RETENTION / 2 - MOMENT, &[]);
    assert_eq!(world.offsets(), ["a-0=1"]);
    world.pass(MOMENT, &[]);
    world.fail_over();
    assert_eq!(world.state(), None);
}

#[test]
fn offsets_are_neither_deleted_nor_expired_while_a_member_may_want_them() {
    for (protocol_type, metadata, outcome, left) in [
        ("consumer", SUBSCRIPTION, Ok(vec![Err(GroupSubscribedToTopic), Ok(())]), 1),
        ("consumer", b"garbled", Ok(vec![Err(GroupSubscribedToTopic); 2]), 2),
        ("connect", SUBSCRIPTION, Err(NonEmptyGroup), 2),
    ] {
        let mut world = World::new();
        world.commit_with("outsider", vec![commit_of("a-0", 1), commit_of("b-0", 1)], None);
        world.join_with("ann", |join| (join.protocol_type, join.protocols[0].1) = (protocol_type, metadata));
        world.sync("ann");
        assert_eq!(world.shard.handle_delete_offsets(world.now, GROUP, &["a-0", "b-0"].map(partition)).value, outcome);
        assert_eq!(world.offsets().len(), left);
        world.pass(RETENTION, &["ann"]);
        assert_eq!(world.offsets().len(), left);
    }
}

#[test]
fn an_empty_group_is_deleted_with_its_offsets_in_batches_that_the_log_takes() {
    let mut world = World::with(|config| config.max_batch_bytes = 1000);
    assert_eq!(world.shard.handle_delete_group(world.now, GROUP).value, Err(GroupIdNotFound));
    world.form(&["ann"]);
    (0..30).for_each(|index| world.commit("ann", &format!("a-{index}"), 1).unwrap());
    assert_eq!(world.shard.handle_delete_group(world.now, GROUP).value, Err(NonEmptyGroup));

    world.leave("ann").unwrap();
    let batches = world.log.len();
    assert_eq!(world.shard.handle_delete_group(world.now, GROUP), Response { value: Ok(()), wait_for_commit: true });
    world.settle();
    assert_eq!((world.state(), world.log.len() - batches), (None, 2));
    world.fail_over();
    assert_eq!((world.state(), world.offsets().len()), (None, 0));
}

#[test]
fn a_deleted_topic_takes_its_offsets_even_from_subscribers() {
    let mut world = World::new();
    world.form(&["ann"]);
    world.commit_with("ann", vec![commit_of("a-0", 1), commit_of("a-1", 1), commit_of("b-0", 1)], None);
    world.set_topic("a", 0);
    assert_eq!(world.commit("ann", "a-0", 2), Err(UnknownTopicOrPartition));
    assert_eq!(world.offsets(), ["b-0=1"]);
    world.fail_over();
    assert_eq!(world.offsets(), ["b-0=1"]);
}

#[test]
fn a_topic_that_is_made_again_while_no_coordinator_looks_has_no_offsets() {
    let mut world = World::new();
    world.commit_with("outsider", vec![commit_of("a-0", 1), commit_of("b-0", 1)], None);
    [0, 4].into_iter().for_each(|partitions| set_topic(&mut world.image, "a", partitions));
    world.fail_over();
    assert_eq!(world.offsets(), ["b-0=1"]);
}
