//! A plan in the making: each partition's replicas, and the load that they put on each broker.

use std::collections::{BTreeMap, BTreeSet};

use raftsman_ids::{NodeId, PartitionId};
use raftsman_metadata::Image;

use super::{Load, Plan};
use crate::decide::rack_mates;

/// 2^32 over the golden ratio. Its multiples fall evenly over the range, however few are taken.
const GOLDEN_STRIDE: u32 = 0x9E37_79B9;

/// A plan in the making.
pub(super) struct PlanBuilder<'a> {
    image: &'a Image,
    /// Shuffled, so that any run of them takes a fair share of each topic.
    partitions: Vec<PlannedPartition<'a>>,
    /// The brokers that may give and take.
    loads: BTreeMap<NodeId, Load>,
    before: BTreeMap<NodeId, Load>,
}

/// A partition, as it is and as planned so far.
pub(super) struct PlannedPartition<'a> {
    id: PartitionId,
    original: &'a [NodeId],
    pub(super) replicas: Vec<NodeId>,
    pub(super) bytes: u64,
    /// The partition counts towards its brokers' loads, but cannot be changed.
    pub(super) pinned: bool,
}

impl<'a> PlannedPartition<'a> {
    pub(super) fn new(id: PartitionId, replicas: &'a [NodeId], bytes: u64) -> Self {
        Self { id, original: replicas, replicas: replicas.to_vec(), bytes, pinned: false }
    }

    pub(super) fn was_on(&self, node: NodeId) -> bool {
        self.original.contains(&node)
    }
}

impl<'a> PlanBuilder<'a> {
    pub(super) fn new(image: &'a Image, brokers: BTreeSet<NodeId>, partitions: Vec<PlannedPartition<'a>>) -> Self {
        let mut numbered: Vec<(u32, PlannedPartition<'a>)> = (0..).zip(partitions).collect();
        numbered.sort_by_key(|(number, _)| number.wrapping_mul(GOLDEN_STRIDE));
        let partitions = numbered.into_iter().map(|(_, partition)| partition).collect();
        let loads = brokers.into_iter().map(|node| (node, Load::default())).collect();
        let mut plan = Self { image, partitions, loads, before: BTreeMap::new() };
        (0..plan.partitions.len()).for_each(|at| plan.count(at, 1));
        plan.before = plan.loads.clone();
        plan
    }

    pub(super) fn into_plan(self) -> Plan {
        let changed = self.partitions.into_iter().filter(|partition| partition.replicas != partition.original);
        Plan {
            moves: changed.map(|partition| (partition.id, partition.replicas)).collect(),
            before: self.before,
            after: self.loads,
        }
    }

    pub(super) fn partition(&self, at: usize) -> &PlannedPartition<'a> {
        &self.partitions[at]
    }

    /// The places of the partitions that may change.
    pub(super) fn movable(&self) -> Vec<usize> {
        (0..self.partitions.len()).filter(|at| !self.partitions[*at].pinned).collect()
    }

    /// The movable partitions on each broker.
    pub(super) fn holdings(&self) -> BTreeMap<NodeId, Vec<usize>> {
        let mut holdings: BTreeMap<NodeId, Vec<usize>> = self.brokers().map(|node| (node, Vec::new())).collect();
        for at in self.movable() {
            for node in &self.partitions[at].replicas {
                holdings.entry(*node).and_modify(|held| held.push(at));
            }
        }
        holdings
    }

    pub(super) fn brokers(&self) -> impl Iterator<Item = NodeId> {
        self.loads.keys().copied()
    }

    pub(super) fn takes_part(&self, node: NodeId) -> bool {
        self.loads.contains_key(&node)
    }

    pub(super) fn load(&self, node: NodeId) -> Load {
        self.loads[&node]
    }

    /// Every pair of brokers, the heavier first, from the furthest apart inwards.
    pub(super) fn pairs_by<W: Ord, F: Fn(Load) -> W>(
        &self,
        weight: F,
    ) -> impl Iterator<Item = (NodeId, NodeId)> + use<W, F> {
        let mut ranked: Vec<NodeId> = self.brokers().collect();
        ranked.sort_by_cached_key(|node| weight(self.load(*node)));
        let ranks = (0..ranked.len()).rev().flat_map(|heavy| (0..heavy).map(move |light| (heavy, light)));
        ranks.map(move |(heavy, light)| (ranked[heavy], ranked[light]))
    }

    /// How many of a partition's other replicas would share a rack with `node`, were it in the place of `replaced`.
    pub(super) fn crowding(&self, at: usize, replaced: NodeId, node: NodeId) -> usize {
        let others = self.partitions[at].replicas.iter().filter(|other| **other != replaced);
        self.image.node(node).map_or(0, |node| rack_mates(node, others.filter_map(|other| self.image.node(*other))))
    }

    /// Whether the replica can move without leaving its partition more exposed to the loss of a rack.
    pub(super) fn can_shift(&self, at: usize, from: NodeId, to: NodeId) -> bool {
        let replicas = &self.partitions[at].replicas;
        replicas.contains(&from)
            && !replicas.contains(&to)
            && self.crowding(at, from, to) <= self.crowding(at, from, from)
    }

    /// The replicas that stay keep their order and come first, so that the lead moves only if it must.
    pub(super) fn shift(&mut self, at: usize, from: NodeId, to: NodeId) {
        self.edit(at, |PlannedPartition { original, replicas, .. }| {
            replicas.retain(|node| *node != from);
            replicas.push(to);
            replicas.sort_by_key(|node| original.iter().position(|first| first == node).unwrap_or(usize::MAX));
        });
    }

    pub(super) fn prefer(&mut self, at: usize, leader: NodeId) {
        self.edit(at, |partition| partition.replicas.sort_by_key(|node| *node != leader));
    }

    fn edit(&mut self, at: usize, edit: impl FnOnce(&mut PlannedPartition<'a>)) {
        self.count(at, -1);
        edit(&mut self.partitions[at]);
        self.count(at, 1);
    }

    /// Adds a partition to its brokers' loads or, with -1, takes it off.
    fn count(&mut self, at: usize, sign: isize) {
        let partition = &self.partitions[at];
        for (position, node) in partition.replicas.iter().enumerate() {
            let Some(load) = self.loads.get_mut(node) else { continue };
            load.replicas = load.replicas.strict_add_signed(sign);
            load.preferred_leaders = load.preferred_leaders.strict_add_signed(if position == 0 { sign } else { 0 });
            load.bytes = load.bytes.strict_add_signed(partition.bytes.cast_signed() * sign as i64);
        }
    }
}
