//! Which nodes are alive and yet cannot serve (rule 17).
//!
//! Each node measures its own [`Condition`], and sends it with every heartbeat. Every voter keeps a [`HealthTracker`],
//! which turns those into a [`ClusterHealth`]. None of it is stored, and a new Raft leader starts out knowing.

mod condition;
mod tracker;

use std::collections::BTreeMap;
use std::fmt;

use raftsman_ids::NodeId;
use raftsman_metadata::Image;

pub use condition::{Condition, DiskRoom, HealthTimeouts, StallTimer};
pub use tracker::HealthTracker;

/// What is wrong with the nodes that send heartbeats, and with the links between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterHealth {
    pub symptoms: BTreeMap<(NodeId, Sickness), Severity>,
    /// The links on which the first node's calls get no answer from the second.
    pub cuts: BTreeMap<(NodeId, NodeId), Severity>,
}

/// Why a node cannot serve. A node with several is known by the first, which may well cause the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sickness {
    DiskHung,
    Stalled,
    Unreachable,
    Behind,
    DiskFull,
}

/// How far a symptom has gone. Work moves only from a node on which it is grave to one that does not have it at all,
/// so a fault that comes over all nodes moves nothing, whichever of them notices first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Slight,
    Grave,
}

/// What the Raft leader tells a node of the cluster's health.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HealthNotice {
    pub sick: BTreeMap<NodeId, Sickness>,
    /// The node that is told is sick, and some other broker is free of its sickness.
    pub has_stand_in: bool,
    /// The followers that it should not wait for, since they cannot copy and it can.
    pub sick_followers: Vec<NodeId>,
    /// The links on which the first node's calls have long had no answer from the second.
    pub cuts: Vec<(NodeId, NodeId)>,
}

impl ClusterHealth {
    /// The symptoms that a node has at least to this degree.
    pub fn symptoms_of(&self, node: NodeId, degree: Severity) -> impl Iterator<Item = Sickness> {
        let own = self.symptoms.range((node, Sickness::DiskHung)..=(node, Sickness::DiskFull));
        own.filter(move |(_, severity)| **severity >= degree).map(|((_, sickness), _)| *sickness)
    }

    pub fn sickness(&self, node: NodeId) -> Option<Sickness> {
        self.symptoms_of(node, Severity::Grave).next()
    }

    pub fn is_free_of(&self, node: NodeId, sickness: Sickness) -> bool {
        !self.symptoms.contains_key(&(node, sickness))
    }

    pub fn is_cut(&self, caller: NodeId, callee: NodeId, degree: Severity) -> bool {
        self.cuts.get(&(caller, callee)).is_some_and(|severity| *severity >= degree)
    }

    /// Whether a node is sick, or some node's calls to it fail.
    pub fn has_complaint(&self, node: NodeId) -> bool {
        self.sickness(node).is_some() || self.cuts.keys().any(|(_, callee)| *callee == node)
    }

    /// Whether anything is bad enough for a leader to give way.
    pub fn is_grave(&self) -> bool {
        self.symptoms.values().chain(self.cuts.values()).any(|severity| *severity == Severity::Grave)
    }

    pub fn sick_nodes(&self) -> BTreeMap<NodeId, Sickness> {
        self.symptoms.keys().filter_map(|(node, _)| Some((*node, self.sickness(*node)?))).collect()
    }

    pub fn notice_for(&self, node: NodeId, image: &Image) -> HealthNotice {
        let sick = self.sick_nodes();
        let stands_in =
            |sickness| image.brokers().any(|other| other.is_active() && self.is_free_of(other.id, sickness));
        let is_worse = |other: &NodeId| {
            self.symptoms_of(*other, Severity::Grave).any(|its| its.stops_copying() && self.is_free_of(node, its))
        };
        HealthNotice {
            has_stand_in: self.sickness(node).is_some_and(stands_in),
            sick_followers: sick.keys().copied().filter(is_worse).collect(),
            cuts: self
                .cuts
                .iter()
                .filter(|(_, severity)| **severity == Severity::Grave)
                .map(|(link, _)| *link)
                .collect(),
            sick,
        }
    }
}

impl Sickness {
    pub const ALL: [Self; 5] = [Self::DiskHung, Self::Stalled, Self::Unreachable, Self::Behind, Self::DiskFull];

    /// Whether requests to the broker hang, where others are refused or served.
    pub fn hangs_requests(self) -> bool {
        matches!(self, Self::DiskHung | Self::Stalled)
    }

    /// Whether the node is of no use as a follower either.
    pub fn stops_copying(self) -> bool {
        self.hangs_requests() || self == Self::DiskFull
    }
}

/// Completes a sentence that begins with the node.
impl fmt::Display for Sickness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DiskHung => "has a hung disk",
            Self::Stalled => "has stalled, and answers no requests",
            Self::Unreachable => "cannot be reached by any other broker",
            Self::Behind => "is behind with the cluster's metadata",
            Self::DiskFull => "has a nearly full disk",
        })
    }
}

#[cfg(test)]
mod scenarios;
