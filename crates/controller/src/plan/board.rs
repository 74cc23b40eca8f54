use std::collections::{BTreeMap, BTreeSet};

use raftsman_ids::{NodeId, PartitionId};
use raftsman_metadata::Image;

use super::{Load, Plan};
use crate::decide::rack_mates;

/// 2^32 over the golden ratio. Its multiples fall evenly over the range, however few are taken.
const GOLDEN_STRIDE: u32 = 0x9E37_79B9;

/// A plan in the making.
pub(super) struct Board<'a> {
    image: &'a Image,
    /// Shuffled, so that any run of them takes a fair share of each topic.
    pieces: Vec<Piece<'a>>,
    /// The brokers that may give and take.
    loads: BTreeMap<NodeId, Load>,
    before: BTreeMap<NodeId, Load>,
}

/// A partition, as it is and as planned so far.
pub(super) struct Piece<'a> {
    id: PartitionId,
    original: &'a [NodeId],
    pub(super) replicas: Vec<NodeId>,
    pub(super) bytes: u64,
    /// It counts, but cannot be changed.
    pub(super) pinned: bool,
}

impl<'a> Piece<'a> {
    pub(super) fn new(id: PartitionId, replicas: &'a [NodeId], bytes: u64) -> Self {
        Self { id, original: replicas, replicas: replicas.to_vec(), bytes, pinned: false }
    }

    pub(super) fn was_on(&self, node: NodeId) -> bool {
        self.original.contains(&node)
    }
}

impl<'a> Board<'a> {
    pub(super) fn new(image: &'a Image, brokers: BTreeSet<NodeId>, pieces: Vec<Piece<'a>>) -> Self {
        let mut numbered: Vec<(u32, Piece<'a>)> = (0..).zip(pieces).collect();
        numbered.sort_by_key(|(number, _)| number.wrapping_mul(GOLDEN_STRIDE));
        let pieces = numbered.into_iter().map(|(_, piece)| piece).collect();
        let loads = brokers.into_iter().map(|node| (node, Load::default())).collect();
        let mut board = Self { image, pieces, loads, before: BTreeMap::new() };
        (0..board.pieces.len()).for_each(|at| board.count(at, 1));
        board.before = board.loads.clone();
        board
    }

    pub(super) fn into_plan(self) -> Plan {
        let changed = self.pieces.into_iter().filter(|piece| piece.replicas != piece.original);
        Plan {
            moves: changed.map(|piece| (piece.id, piece.replicas)).collect(),
            before: self.before,
            after: self.loads,
        }
    }

    pub(super) fn piece(&self, at: usize) -> &Piece<'a> {
        &self.pieces[at]
    }

    /// The places of the pieces that may change.
    pub(super) fn movable(&self) -> Vec<usize> {
        (0..self.pieces.len()).filter(|at| !self.pieces[*at].pinned).collect()
    }

    /// The movable pieces on each broker.
    pub(super) fn holdings(&self) -> BTreeMap<NodeId, Vec<usize>> {
        let mut holdings: BTreeMap<NodeId, Vec<usize>> = self.brokers().map(|node| (node, Vec::new())).collect();
        for at in self.movable() {
            for node in &self.pieces[at].replicas {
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

    /// How many of a piece's other replicas would share a rack with `node`, were it in the place of `replaced`.
    pub(super) fn crowding(&self, at: usize, replaced: NodeId, node: NodeId) -> usize {
        let others = self.pieces[at].replicas.iter().filter(|other| **other != replaced);
        self.image.node(node).map_or(0, |node| rack_mates(node, others.filter_map(|other| self.image.node(*other))))
    }

    /// Whether the replica can move without leaving its partition more exposed to the loss of a rack.
    pub(super) fn can_shift(&self, at: usize, from: NodeId, to: NodeId) -> bool {
        let replicas = &self.pieces[at].replicas;
        replicas.contains(&from)
            && !replicas.contains(&to)
            && self.crowding(at, from, to) <= self.crowding(at, from, from)
    }

    /// The replicas that stay keep their order and come first, so that the lead moves only if it must.
    pub(super) fn shift(&mut self, at: usize, from: NodeId, to: NodeId) {
        self.edit(at, |Piece { original, replicas, .. }| {
            replicas.retain(|node| *node != from);
            replicas.push(to);
            replicas.sort_by_key(|node| original.iter().position(|first| first == node).unwrap_or(usize::MAX));
        });
    }

    pub(super) fn prefer(&mut self, at: usize, leader: NodeId) {
        self.edit(at, |piece| piece.replicas.sort_by_key(|node| *node != leader));
    }

    fn edit(&mut self, at: usize, edit: impl FnOnce(&mut Piece<'a>)) {
        self.count(at, -1);
        edit(&mut self.pieces[at]);
        self.count(at, 1);
    }

    /// Adds a piece to its brokers' loads or, with -1, takes it off.
    fn count(&mut self, at: usize, sign: isize) {
        let piece = &self.pieces[at];
        for (position, node) in piece.replicas.iter().enumerate() {
            let Some(load) = self.loads.get_mut(node) else { continue };
            load.replicas = load.replicas.strict_add_signed(sign);
            load.preferred_leaders = load.preferred_leaders.strict_add_signed(if position == 0 { sign } else { 0 });
            load.bytes = load.bytes.strict_add_signed(piece.bytes.cast_signed() * sign as i64);
        }
    }
}
