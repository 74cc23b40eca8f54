//! The map of partitions over brokers, with the state of each replica.

use std::collections::BTreeSet;

use maud::{Markup, html};
use raftsman_ids::NodeId;
use raftsman_metadata::{Image, Partition, Topic};
use raftsman_rpc::admin::ProblemKind;
use tonic::Status;

use super::frame::{Tone, badge};
use super::overview::severity;
use crate::admin::Admin;
use crate::views::{health, nodes};

/// The image, and which nodes are really up.
pub(super) struct ReplicaMap {
    pub(super) image: Image,
    up: BTreeSet<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ReplicaRole {
    Leader,
    InSync,
    Lagging,
    Copying,
    Down,
}

impl ReplicaMap {
    pub(super) async fn of(admin: &Admin) -> Result<Self, Status> {
        let image = admin.image().await?;
        Ok(Self { up: nodes::up(&nodes::describe(&image, &admin.controller.status().await)), image })
    }

    pub(super) fn brokers(&self) -> impl Iterator<Item = NodeId> {
        self.image.brokers().map(|node| node.id)
    }

    pub(super) fn brokers_up(&self) -> Vec<NodeId> {
        self.brokers().filter(|node| self.is_up(*node)).collect()
    }

    pub(super) fn is_up(&self, node: NodeId) -> bool {
        self.up.contains(&node)
    }

    pub(super) fn broker_headings(&self) -> Markup {
        html! {
            @for node in self.brokers() {
                th { "Node " (node.0) @if !self.is_up(node) { " " (badge(Tone::Bad, "down")) } }
            }
        }
    }

    /// The state of a node's replica, or `None` if it has no replica of the partition.
    pub(super) fn role(&self, partition: &Partition, node: NodeId) -> Option<ReplicaRole> {
        partition.replicas.contains(&node).then(|| match () {
            () if !self.is_up(node) => ReplicaRole::Down,
            () if partition.leader == Some(node) => ReplicaRole::Leader,
            () if partition.isr.contains(&node) => ReplicaRole::InSync,
            () if partition.adding().any(|new| new == node) => ReplicaRole::Copying,
            () => ReplicaRole::Lagging,
        })
    }

    /// A badge with the worst problem among these partitions and, if they are several, how many have it.
    pub(super) fn health(&self, topic: &Topic, partitions: &[impl AsRef<Partition>]) -> Markup {
        if topic.restoring_from.is_some() {
            return badge(severity(ProblemKind::RestoreUnfinished), "restoring");
        }
        let problems = partitions.iter().filter_map(|one| health::worst_problem(topic, one.as_ref(), &self.up));
        let problems: Vec<ProblemKind> = problems.map(|(kind, _)| kind).collect();
        let Some(&worst) = problems.iter().min() else {
            let is_moving = partitions.iter().any(|one| one.as_ref().reassignment.is_some());
            return if is_moving { badge(Tone::Notice, "moving") } else { badge(Tone::Good, "in sync") };
        };
        let state = match worst {
            ProblemKind::PartitionOffline => "offline",
            ProblemKind::PartitionUnderMinIsr => "below min ISR",
            _ => "under-replicated",
        };
        let affected = problems.iter().filter(|kind| **kind == worst).count();
        badge(severity(worst), html! { @if partitions.len() > 1 { (affected) " " } (state) })
    }
}

impl ReplicaRole {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Leader => "leader",
            Self::InSync => "in sync",
            Self::Lagging => "lagging",
            Self::Copying => "copying",
            Self::Down => "down",
        }
    }

    pub(super) fn tile(self, title: &str) -> Markup {
        html! { i.tile.(self.name().replace(' ', "-")) role="img" title=(title) {} }
    }
}

pub(super) fn legend() -> Markup {
    let roles =
        [ReplicaRole::Leader, ReplicaRole::InSync, ReplicaRole::Lagging, ReplicaRole::Copying, ReplicaRole::Down];
    html! { p.legend { @for role in roles { span { (role.tile(role.name())) (role.name()) } } } }
}

#[cfg(test)]
mod tests {
    use super::ReplicaRole::*;
    use super::*;
    use crate::fixture::{image, moving, partition};

    #[test]
    fn a_topic_that_is_being_restored_does_not_look_whole() {
        let map = ReplicaMap { image: image(vec![partition(&[1, 2], &[1, 2])]), up: [1, 2].map(NodeId).into() };
        let topic = Topic { restoring_from: Some("b".into()), ..Topic::clone(map.image.topic_named("t").unwrap()) };
        assert!(map.health(&topic, &topic.partitions).into_string().contains("restoring"));
    }

    #[test]
    fn each_replica_has_its_role() {
        let map = ReplicaMap { image: image(Vec::new()), up: [1, 2, 3, 4].map(NodeId).into() };
        let partition = moving(&[1, 2, 3, 5], &[4], &[1, 2, 5]);
        let roles = [1, 2, 3, 4, 5, 6].map(|node| map.role(&partition, NodeId(node)));
        assert_eq!(roles, [Some(Leader), Some(InSync), Some(Lagging), Some(Copying), Some(Down), None]);
    }
}
