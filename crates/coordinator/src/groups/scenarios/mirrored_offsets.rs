//! Offsets that a mirror copies from another cluster.

use raftsman_ids::{LeaderEpoch, PartitionId};
use raftsman_metadata::MirroredTopic;

use super::*;
use crate::groups::{ShareHeartbeatRequest, ShareStateWrite};
use crate::shares::ShareState;

impl World {
    fn with_mirrored_topics() -> Self {
        let mut world = Self::new();
        for topic in world.image.clone().topics() {
            world.image.apply(&Change::PutMirroredTopic(Arc::new(MirroredTopic {
                name: topic.name.clone(),
                id: topic.id,
                mirror: "old".into(),
                source_id: None,
                copied_configs: BTreeMap::new(),
                unchecked: BTreeMap::new(),
                is_promoted: false,
            })));
        }
        world.shard.handle_image(world.now, &world.image);
        world
    }

    /// Copies the source's offset in partition 0 of a topic. Returns whether the group then has it.
    fn copy(&mut self, topic: &str, offset: i64) -> bool {
        let partition = PartitionId { topic: self.image.topic_named(topic).unwrap().id, index: 0 };
        let offsets = [MirroredOffset { partition, offset: Offset(offset), metadata: "" }];
        let response = self.shard.handle_mirrored_offsets(self.now, GROUP, &offsets, self.now.wall);
        self.settle();
        response.value.unwrap()
    }

    /// As [`Self::copy`], for a share group. It also returns the group's start offset afterwards.
    fn copy_start(&mut self, topic: &str, start: i64) -> (bool, Option<i64>) {
        let partition = PartitionId { topic: self.image.topic_named(topic).unwrap().id, index: 0 };
        let states = vec![(partition, ShareState::starting_at(Offset(start)))];
        let has_it = self.shard.handle_mirrored_share_states(self.now, GROUP, states).value.unwrap();
        self.settle();
        let held = self.shard.share_states(GROUP).value.into_iter().find(|(id, _)| *id == partition);
        (has_it, held.and_then(|(_, state)| Some(state?.start_offset().0)))
    }
}

#[test]
fn a_copied_offset_follows_the_source_backwards_too_after_a_failover() {
    let mut world = World::with_mirrored_topics();
    assert!(world.copy("a", 9));
    world.fail_over();
    assert!(world.copy("a", 4));
    assert_eq!(world.offsets(), ["a-0=4"]);
}

#[test]
fn a_group_keeps_its_offsets_only_in_the_topics_that_it_reads_here() {
    let mut world = World::with_mirrored_topics();
    world.form(&["ann"]);
    world.commit("ann", "a-0", 5).unwrap();
    assert_eq!((world.copy("a", 9), world.copy("b", 7)), (false, true));
    assert_eq!(world.offsets(), ["a-0=5", "b-0=7"]);
}

#[test]
fn an_offset_that_was_committed_here_waits_a_minute_and_then_only_moves_forward() {
    let mut world = World::with_mirrored_topics();
    world.form(&["ann"]);
    world.commit("ann", "a-0", 5).unwrap();
    world.leave("ann").unwrap();
    assert!(!world.copy("a", 9));
    world.pass(Duration::from_mins(1), &[]);
    assert_eq!((world.copy("a", 3), world.copy("a", 9)), (false, true));
    assert_eq!(world.offsets(), ["a-0=9"]);
}

#[test]
fn a_share_group_follows_the_source_until_it_reads_here_and_then_only_moves_forward() {
    let mut world = World::with_mirrored_topics();
    assert_eq!([world.copy_start("a", 9), world.copy_start("a", 4)], [(true, Some(9)), (true, Some(4))]);
    let heartbeat = |world: &mut World, member_epoch| {
        let request = ShareHeartbeatRequest {
            group: GROUP,
            member_id: "ann",
            member_epoch,
            rack: None,
            client_id: "ann",
            client_host: "/here",
            topics: Some(vec!["a"]),
        };
        world.shard.handle_share_heartbeat(world.now, &request).value.unwrap();
    };
    heartbeat(&mut world, 0);
    assert_eq!([world.copy_start("a", 9), world.copy_start("b", 7)], [(false, Some(4)), (true, Some(7))]);

    let partition = PartitionId { topic: world.image.topic_named("a").unwrap().id, index: 0 };
    let mut read = world.shard.handle_read_share_state(world.now, GROUP, &[(partition, LeaderEpoch(1))]).value;
    let (state_epoch, mut state) = (read.remove(0).unwrap().state_epoch, ShareState::starting_at(Offset(6)));
    state.leader_epoch = Some(LeaderEpoch(1));
    let write = ShareStateWrite { partition, state_epoch, sequence: 1, state: Some(state) };
    assert_eq!(world.shard.handle_write_share_state(world.now, GROUP, vec![write]).value, [true]);
    heartbeat(&mut world, -1);
    assert_eq!([world.copy_start("a", 5), world.copy_start("a", 9)], [(false, Some(6)), (true, Some(9))]);
}

#[test]
fn a_group_of_another_kind_is_left_alone() {
    let mut world = World::with_mirrored_topics();
    assert!(world.copy("a", 9));
    assert_eq!(world.copy_start("b", 7), (false, None));
    let mut world = World::with_mirrored_topics();
    assert_eq!(world.copy_start("a", 9), (true, Some(9)));
    assert!(!world.copy("b", 7) && world.offsets().is_empty());
}
