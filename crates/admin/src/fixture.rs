//! Images for the tests.

use std::sync::Arc;

use raftsman_ids::{NodeId, TopicId};
use raftsman_metadata::settings::Configs;
use raftsman_metadata::{Change, Image, Node, Partition, Reassignment, Roles, Topic};

use crate::views::nodes::node_ids;

/// Nodes 1 to 3 with both roles, and the topic `t`, which needs two replicas in sync.
pub(crate) fn image(partitions: Vec<Partition>) -> Image {
    let mut image = Image::default();
    for id in [1, 2, 3].map(NodeId) {
        image.apply(&Change::PutNode(Node { id, roles: Roles { broker: true, controller: true }, ..Node::default() }));
    }
    image.apply(&Change::CreateTopic(Arc::new(Topic {
        id: TopicId::from_u128(1),
        name: "t".parse().unwrap(),
        configs: Configs::new(),
        min_insync_replicas: 2,
        partitions: partitions.into_iter().map(Arc::new).collect(),
        restoring_from: None,
    })));
    image
}

/// A partition led by the first replica of its ISR.
pub(crate) fn partition(replicas: &[i32], isr: &[i32]) -> Partition {
    let isr = node_ids(isr);
    Partition { replicas: node_ids(replicas), leader: isr.first().copied(), isr, ..Partition::default() }
}

pub(crate) fn moving(from: &[i32], to: &[i32], isr: &[i32]) -> Partition {
    let replicas: Vec<i32> = to.iter().chain(from.iter().filter(|node| !to.contains(node))).copied().collect();
    let reassignment = Some(Reassignment { from: node_ids(from), to: node_ids(to), throttle: None });
    Partition { reassignment, ..partition(&replicas, isr) }
}
