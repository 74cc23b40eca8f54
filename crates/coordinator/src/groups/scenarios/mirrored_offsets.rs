//! Offsets that a mirror copies from another cluster.

use raftsman_ids::PartitionId;
use raftsman_metadata::MirroredTopic;

use super::*;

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
