//! What an image says has changed, against a comparison of everything.

use fastrand::Rng;
use raftsman_ids::LeaderEpoch;

use super::*;

fn on_nodes(replicas: &[i32], leader_epoch: i32) -> Arc<Partition> {
    let replicas = replicas.iter().copied().map(NodeId).collect();
    Arc::new(Partition { replicas, leader_epoch: LeaderEpoch(leader_epoch), ..Partition::default() })
}

fn create(id: TopicId) -> Change {
    let (name, partitions) = (format!("t{}", id.0).parse().unwrap(), vec![on_nodes(&[1, 2], 0)]);
    Change::CreateTopic(Arc::new(Topic {
        id,
        name,
        configs: Configs::new(),
        min_insync_replicas: 1,
        partitions,
        restoring_from: None,
    }))
}

fn any_change(random: &mut Rng, image: &Image) -> Change {
    let Some(&topic) = image.topics.keys().nth(random.usize(..=image.topics.len())) else {
        return create(TopicId::from_u128(random.u128(..)));
    };
    let (node, configs) = (NodeId(random.i32(1..4)), Configs::from([("key".into(), random.u8(..3).to_string())]));
    match random.u8(..8) {
        0 => create(TopicId::from_u128(random.u128(..))),
        1 => Change::DeleteTopic(topic),
        2 => Change::AddPartition(topic, on_nodes(&[1], 0)),
        3 => Change::ConfigureTopic { topic, configs, min_insync_replicas: 1 },
        4 => Change::PutNode(Node { id: node, draining: random.bool(), ..Node::default() }),
        5 => Change::ConfigureBrokers(random.bool().then_some(node), configs),
        _ => Change::PutPartition(PartitionId { topic, index: 0 }, on_nodes(&[node.0], random.i32(..3))),
    }
}

/// Looks at everything, and takes no advantage of what the images share.
fn assert_shortcuts_are_exact(earlier: &Image, later: &Image) {
    let ids: BTreeSet<TopicId> = earlier.topics().chain(later.topics()).map(|topic| topic.id).collect();
    let changed = ids.into_iter().filter(|id| earlier.topic(*id) != later.topic(*id));
    assert_eq!(later.topics_changed_since(earlier), Vec::from_iter(changed));
    assert_eq!(later.nodes_changed_since(earlier), !earlier.nodes().eq(later.nodes()));
    let mut targets = (1..4).map(|id| Some(NodeId(id))).chain([None]);
    let configs_changed = targets.any(|target| earlier.broker_configs(target) != later.broker_configs(target));
    assert_eq!(later.broker_configs_changed_since(earlier), configs_changed);
}

#[test]
fn what_changed_is_what_a_full_comparison_finds() {
    for (seed, topics) in (0..).zip([0, 10, 64, 65, 130, 300, 700, 4500]) {
        let (mut random, mut image) = (Rng::with_seed(seed), Image::default());
        (0..topics).for_each(|_| image.apply(&create(TopicId::from_u128(random.u128(..)))));
        let mut history = vec![Image::default()];
        for _ in 0..(60_000 / (topics + 1)).min(400) {
            history.push(image.clone());
            for _ in 0..[1, 1, 1, 3, 40][random.usize(..5)] {
                image.apply(&any_change(&mut random, &image));
            }
            assert_shortcuts_are_exact(&history[history.len() - 1], &image);
            assert_shortcuts_are_exact(&history[random.usize(..history.len())], &image);
        }
        // An image from a snapshot shares nothing with the one that it replaces.
        let copies = image.topics.iter().map(|(id, topic)| (*id, Arc::new(Topic::clone(topic))));
        let installed = Image { topics: copies.collect(), ..image.clone() };
        assert_shortcuts_are_exact(&history[history.len() / 2], &installed);
    }
}

#[test]
fn a_change_to_any_one_of_hundreds_of_topics_is_found() {
    let mut image = Image::default();
    let ids = Vec::from_iter((0..500).map(TopicId::from_u128));
    ids.iter().for_each(|id| image.apply(&create(*id)));
    for id in ids {
        let earlier = image.clone();
        image.apply(&Change::AddPartition(id, Arc::default()));
        assert_eq!(image.topics_changed_since(&earlier), [id]);
        assert_eq!(earlier.topic(id).unwrap().partitions.len(), 1);
    }
}

#[test]
fn rule_13_a_deletion_is_kept_until_its_broker_has_applied_it() {
    let (mut image, topic) = (Image::default(), TopicId::from_u128(1));
    let id = PartitionId { topic, index: 0 };
    let tasks = |image: &Image| [1, 2, 3].map(|node| image.directory_tasks().get(NodeId(node), id).cloned());
    let removed = Some(DirectoryTask::DeleteIfOlder { epoch: LeaderEpoch(4) });

    image.apply(&create(topic));
    image.apply(&Change::PutPartition(id, on_nodes(&[2, 3], 4)));
    assert_eq!(tasks(&image), [removed.clone(), None, None]);

    let before_the_deletion = image.version();
    image.apply(&Change::DeleteTopic(topic));
    image.apply(&Change::FinishDirectoryTasks { node: NodeId(2), through: before_the_deletion });
    image.apply(&Change::FinishDirectoryTasks { node: NodeId(3), through: image.version() });
    assert_eq!(tasks(&image), [removed, Some(DirectoryTask::Delete), None]);
}

#[test]
fn rule_13_a_removal_spares_a_log_that_is_newer_than_itself() {
    let removal = DirectoryTask::DeleteIfOlder { epoch: LeaderEpoch(4) };
    assert_eq!([None, Some(3), Some(4)].map(|epoch| removal.deletes(epoch.map(LeaderEpoch))), [true, true, false]);
}
