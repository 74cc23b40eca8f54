//! The faults, and how a seed deals them into rounds.

use std::collections::BTreeMap;
use std::iter;

use fastrand::Rng;
use raftsman_tests::Cluster;

use crate::disks::HungDisk;
use crate::network::{self, Source};
use crate::{disks, lost_tail};

/// The most faults that overlap.
const MAX_IN_A_ROUND: usize = 3;

/// A fault, which lasts until the end of its round.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Kill(i32),
    /// A kill and a restart, before the other nodes have noticed.
    Bounce(i32),
    KillAll,
    Stop(i32),
    Freeze(i32),
    /// The node is cut off from the other nodes. Clients still reach it.
    Isolate(i32),
    /// The node is cut off from clients too.
    Unplug(i32),
    /// Two nodes are cut off from each other. Both still reach the rest.
    Separate(i32, i32),
    /// The first node cannot call the second, which can still call it.
    BlockCalls(i32, i32),
    /// What the node sends arrives, and what other nodes send it does not.
    Deafen(i32),
    /// No node can call this one, which can still call them all.
    BlockAllCalls(i32),
    /// Every write to the node's disk waits.
    HangDisk(i32),
    /// The node loses all that it has not synced.
    PowerCut(i32),
    PowerCutAll,
    /// A kill that takes synced records with it.
    LoseTail(i32),
}

/// The faults of each round, without end.
///
/// Every kind of fault opens a round before any opens a second, so that a short run sees them all. The first
/// round opens with a power cut of all nodes, so that even the shortest has one.
///
/// A tail is lost only at the start of a round, when the cluster is whole. Nothing is promised if a second node loses
/// one before the first has caught up.
pub(crate) fn rounds(mut rng: Rng, nodes: i32) -> impl Iterator<Item = Vec<Fault>> {
    let mut openers = vec![Fault::PowerCutAll];
    iter::repeat_with(move || {
        if openers.is_empty() {
            openers = deck(&mut rng, nodes);
        }
        let further = deck(&mut rng, nodes).into_iter().filter(|fault| !matches!(fault, Fault::LoseTail(_)));
        openers.pop().into_iter().chain(further.take(rng.usize(..MAX_IN_A_ROUND))).collect()
    })
}

fn deck(rng: &mut Rng, nodes: i32) -> Vec<Fault> {
    use Fault::*;
    let mut deck = vec![KillAll, PowerCutAll];
    deck.extend(
        [Kill, Bounce, Stop, Freeze, Isolate, Unplug, Deafen, BlockAllCalls, HangDisk, PowerCut, LoseTail]
            .map(|of| of(rng.i32(1..=nodes))),
    );
    deck.extend([Separate, BlockCalls].map(|of| {
        let first = rng.i32(0..nodes);
        of(first + 1, (first + rng.i32(1..nodes)) % nodes + 1)
    }));
    rng.shuffle(&mut deck);
    deck
}

impl Fault {
    /// Applies the fault, unless an earlier one has made it pointless.
    pub(crate) fn inflict(self, cluster: &mut Cluster, nodes: i32, hung: &mut BTreeMap<i32, HungDisk>, rng: Rng) {
        if self.signals_nodes() {
            // A process that waits for a frozen file system can be neither stopped nor killed.
            self.victims(nodes).iter().for_each(|id| drop(hung.remove(id)));
        }
        let live: Vec<i32> = cluster.live().map(|node| node.id).collect();
        match self {
            Self::Kill(id) | Self::Bounce(id) | Self::Stop(id) | Self::Freeze(id) if !live.contains(&id) => {}
            Self::Kill(id) => cluster[id].kill(),
            Self::Bounce(id) => {
                cluster[id].kill();
                cluster[id].spawn();
            }
            Self::KillAll => live.iter().for_each(|id| cluster[*id].kill()),
            Self::Stop(id) => cluster[id].stop(),
            Self::Freeze(id) => cluster[id].freeze(),
            Self::Isolate(id) => network::cut(id, Source::Nodes),
            Self::Unplug(id) => network::cut(id, Source::Everyone),
            Self::Separate(first, second) => network::cut(first, Source::Node(second)),
            Self::BlockCalls(from, to) => network::block_calls(from, to, cluster[to].peer_address().port()),
            Self::Deafen(id) => network::deafen(id, Source::Nodes),
            Self::BlockAllCalls(to) => {
                let port = cluster[to].peer_address().port();
                (1..=nodes).filter(|from| *from != to).for_each(|from| network::block_calls(from, to, port));
            }
            Self::HangDisk(id) => _ = hung.entry(id).or_insert_with(|| HungDisk::new(&cluster[id].directory)),
            Self::PowerCut(id) => disks::cut_power(cluster, &[id]),
            Self::PowerCutAll => disks::cut_power(cluster, &Vec::from_iter(1..=nodes)),
            Self::LoseTail(id) => lost_tail::inflict(cluster, id, rng),
        }
    }

    /// The nodes that are no longer sound, or not connected to each other.
    pub(crate) fn victims(self, nodes: i32) -> Vec<i32> {
        use Fault::*;
        match self {
            KillAll | PowerCutAll => (1..=nodes).collect(),
            Separate(first, second) | BlockCalls(first, second) => vec![first, second],
            Kill(id) | Bounce(id) | Stop(id) | Freeze(id) | Isolate(id) | Unplug(id) | Deafen(id)
            | BlockAllCalls(id) | HangDisk(id) | PowerCut(id) | LoseTail(id) => vec![id],
        }
    }

    /// Whether a client of the victim may get neither an answer nor an error.
    pub(crate) fn leaves_clients_waiting(self) -> bool {
        matches!(self, Self::Freeze(_) | Self::Unplug(_) | Self::HangDisk(_))
    }

    fn signals_nodes(self) -> bool {
        use Fault::*;
        matches!(self, Kill(_) | Bounce(_) | KillAll | Stop(_) | Freeze(_) | PowerCut(_) | PowerCutAll | LoseTail(_))
    }
}
