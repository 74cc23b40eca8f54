//! Members with different access to their group's topics.

use raftsman_metadata::acl::{AccessControlEntry, Acl, AclOperation, PatternType, Permission, ResourceType};

use super::consumer_client::Consumer;
use super::*;

/// A principal, with the access that the image's ACLs give to its name.
#[derive(Debug)]
pub(super) struct User(pub(super) &'static str);

impl TopicAuthorizer for User {
    fn access_to(&self, topic: &str, image: &Image) -> Option<TopicAccess> {
        let mut levels = [TopicAccess::Read, TopicAccess::Describe].into_iter();
        levels.find(|access| image.acls().contains(&acl(self.0, topic, *access)))
    }
}

fn acl(user: &str, topic: &str, access: TopicAccess) -> Acl {
    let operation = if access == TopicAccess::Read { AclOperation::Read } else { AclOperation::Describe };
    let entry =
        AccessControlEntry { principal: format!("User:{user}"), host: None, operation, permission: Permission::Allow };
    Acl { resource: ResourceType::Topic, pattern: PatternType::Literal, name: topic.into(), entry }
}

pub(super) fn set_access(image: &mut Image, user: &'static str, topic: &str, access: Option<TopicAccess>) {
    User(user)
        .access_to(topic, image)
        .into_iter()
        .for_each(|old| image.apply(&Change::RemoveAcl(acl(user, topic, old))));
    access.into_iter().for_each(|access| image.apply(&Change::AddAcl(acl(user, topic, access))));
}

impl World {
    fn with_readers(readers: &[(&'static str, &str)]) -> Self {
        let mut world = Self::with(|config| config.consumer.has_acls = true);
        readers.iter().for_each(|(user, topic)| world.set_access(user, topic, Some(TopicAccess::Read)));
        world
    }

    pub(super) fn set_access(&mut self, user: &'static str, topic: &str, access: Option<TopicAccess>) {
        set_access(&mut self.image, user, topic, access);
        self.shard.handle_image(self.now, &self.image);
        self.settle();
    }

    fn by_pattern(&self, name: &'static str) -> Consumer {
        Consumer { topics: vec![], pattern: ".*".into(), ..Consumer::new(self, name) }
    }

    fn shares(&mut self, ann: &mut Consumer, bob: &mut Consumer) -> [String; 2] {
        self.converge(&mut [ann, bob]);
        [ann, bob].map(|one| self.shown(&one.told))
    }
}

#[test]
fn a_pattern_gives_each_member_only_what_it_may_read_as_acls_change() {
    let mut world = World::with_readers(&[("ann", "a"), ("bob", "b")]);
    world.set_access("ann", "b", Some(TopicAccess::Describe));
    let [mut ann, mut bob] = ["ann", "bob"].map(|name| world.by_pattern(name));
    assert_eq!(world.shares(&mut ann, &mut bob), ["a0 a1 a2 a3", "b0 b1 b2 b3"]);
    assert_eq!(world.described().members[0].metadata, SUBSCRIPTION);

    world.set_access("ann", "a", None);
    assert_eq!(world.ask(&ann.brief_request()).unwrap().assignment, Some(Partitions::new()));
    assert_eq!(world.why(), "the members' rights to its topics changed");
    world.set_access("bob", "a", Some(TopicAccess::Read));
    assert_eq!(world.shares(&mut ann, &mut bob), ["", "a0 a1 a2 a3 b0 b1 b2 b3"]);
}

#[test]
fn a_hidden_topic_starts_no_rebalance() {
    let mut world = World::with_readers(&[("ann", "a"), ("ann", "open")]);
    let mut ann = world.by_pattern("ann");
    world.converge(&mut [&mut ann]);
    [1, 2, 0].into_iter().for_each(|partitions| world.set_topic("secret", partitions));
    world.set_access("bob", "b", Some(TopicAccess::Read));
    world.converge(&mut [&mut ann]);
    assert_eq!(ann.epoch, 1);

    world.set_topic("open", 1);
    world.converge(&mut [&mut ann]);
    assert_eq!(world.shown(&ann.told), "a0 a1 a2 a3 open0");
}

#[test]
fn a_new_coordinator_gives_a_member_no_new_topic_until_it_knows_its_access() {
    let mut world = World::with_readers(&[("ann", "a"), ("bob", "b")]);
    let [mut ann, mut bob] = ["ann", "bob"].map(|name| world.by_pattern(name));
    let before = (world.shares(&mut ann, &mut bob), ann.epoch);
    world.fail_over();
    assert_eq!(world.described().members[0].metadata, SUBSCRIPTION);
    assert_eq!((world.shares(&mut ann, &mut bob), ann.epoch), before);

    set_topic(&mut world.image, "c", 2);
    set_access(&mut world.image, "bob", "c", Some(TopicAccess::Read));
    world.fail_over();
    world.ask(&ann.brief_request()).unwrap();
    assert_eq!(world.state(), Some(GroupState::Stable));
    let told = world.ask(&bob.brief_request()).unwrap().assignment.unwrap();
    assert_eq!(world.shown(&told), "b0 b1 b2 b3 c0 c1");
}

#[test]
fn a_named_topic_goes_to_a_member_that_may_not_read_it_only_if_none_may() {
    let mut world = World::with_readers(&[("bob", "a")]);
    world.set_access("ann", "a", Some(TopicAccess::Describe));
    let [mut ann, mut bob] = ["ann", "bob"].map(|name| world.consumer(name));
    assert_eq!(world.shares(&mut ann, &mut bob), ["", "a0 a1 a2 a3"]);
    world.set_access("bob", "a", None);
    assert_eq!(world.shares(&mut ann, &mut bob), ["a0 a1 a2 a3", ""]);
}
