//! The map of partitions over brokers: what each replica is to its partition.

use std::collections::BTreeSet;

use maud::{Markup, html};
use raftsman_ids::NodeId;
use raftsman_metadata::{Image, Partition, Topic};
use raftsman_rpc::admin::ProblemKind;
use tonic::Status;

use super::frame::{Tone, badge};
use super::overview::severity;
use crate::admin::Admin;
use crate::{health, members};

/// The image, and which nodes are really up.
pub(super) struct Map {
    pub(super) image: Image,
    up: BTreeSet<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Part {
    Leader,
    InSync,
    Lagging,
    Copying,
    Down,
}

impl Map {
    pub(super) async fn of(admin: &Admin) -> Result<Self, Status> {
        let image = admin.image().await?;
        Ok(Self { up: members::up(&members::describe(&image, &admin.controller.status().await)), image })
    }

    pub(super) fn brokers(&self) -> impl Iterator<Item = NodeId> {
        self.image.brokers().map(|node| node.id)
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

    /// `None` if the node has no replica of it.
    pub(super) fn part(&self, partition: &Partition, node: NodeId) -> Option<Part> {
        partition.replicas.contains(&node).then(|| match () {
            () if !self.is_up(node) => Part::Down,
            () if partition.leader == Some(node) => Part::Leader,
            () if partition.isr.contains(&node) => Part::InSync,
            () if partition.adding().any(|new| new == node) => Part::Copying,
            () => Part::Lagging,
        })
    }

    /// The worst that can be said of any of these partitions, and of how many if they are several.
    pub(super) fn health(&self, topic: &Topic, partitions: &[impl AsRef<Partition>]) -> Markup {
        let ailments = partitions.iter().filter_map(|one| health::ailment(topic, one.as_ref(), &self.up));
        let ailments: Vec<ProblemKind> = ailments.map(|(kind, _)| kind).collect();
        let Some(&worst) = ailments.iter().min() else {
            let is_moving = partitions.iter().any(|one| one.as_ref().reassignment.is_some());
            return if is_moving { badge(Tone::Notice, "moving") } else { badge(Tone::Good, "in sync") };
        };
        let state = match worst {
            ProblemKind::PartitionOffline => "offline",
            ProblemKind::PartitionUnderMinIsr => "below min ISR",
            _ => "under-replicated",
        };
        let affected = ailments.iter().filter(|kind| **kind == worst).count();
        badge(severity(worst), html! { @if partitions.len() > 1 { (affected) " " } (state) })
    }
}

impl Part {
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
        html! { i.tile.(self.name().replace(' ', "-")) title=(title) {} }
    }
}

pub(super) fn legend() -> Markup {
    let parts = [Part::Leader, Part::InSync, Part::Lagging, Part::Copying, Part::Down];
    html! { p.legend { @for part in parts { span { (part.tile(part.name())) (part.name()) } } } }
}

#[cfg(test)]
mod tests {
    use super::Part::*;
    use super::*;
    use crate::fixture::{image, moving};

    #[test]
    fn each_replica_has_its_part() {
        let map = Map { image: image(Vec::new()), up: [1, 2, 3, 4].map(NodeId).into() };
        let partition = moving(&[1, 2, 3, 5], &[4], &[1, 2, 5]);
        let parts = [1, 2, 3, 4, 5, 6].map(|node| map.part(&partition, NodeId(node)));
        assert_eq!(parts, [Some(Leader), Some(InSync), Some(Lagging), Some(Copying), Some(Down), None]);
    }
}
