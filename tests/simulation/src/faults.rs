//! The faults that a run injects.

use raftsman_decisions::ElectionStrategy;
use raftsman_ids::NodeId;

use crate::broker::Ending;
use crate::message::Request;
use crate::network::{Outage, Site};
use crate::setup::{VOTERS, pick};
use crate::world::World;

/// What is done to a cluster, beside the mishaps that any message may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    End(Ending),
    /// Most nodes at once, each by a kill or a power cut.
    Blackout,
    Pause,
    FailWrite,
    /// One direction of one link.
    CutLink,
    /// All that a node sends, or is sent, or both.
    Isolate,
    /// A node and the controller lose each other, one way or both, while replication goes on.
    CutFromController,
    ChangeController,
    Move,
    SetMinimum,
    ElectPreferred,
    ElectUncleanly,
    DropHead,
    /// No one writes for a while, so that epochs pass without a batch.
    Lull,
}

impl Fault {
    pub(crate) const ALL: [Self; 17] = [
        Self::End(Ending::Stop),
        Self::End(Ending::Kill),
        Self::End(Ending::PowerCut),
        Self::End(Ending::Wipe),
        Self::Blackout,
        Self::Pause,
        Self::FailWrite,
        Self::CutLink,
        Self::Isolate,
        Self::CutFromController,
        Self::ChangeController,
        Self::Move,
        Self::SetMinimum,
        Self::ElectPreferred,
        Self::ElectUncleanly,
        Self::DropHead,
        Self::Lull,
    ];

    /// The chance that it goes ahead when drawn. A run proves less once it has lost a record within the rules.
    fn likelihood(self) -> f64 {
        match self {
            Self::End(Ending::Wipe) | Self::Blackout | Self::FailWrite => 0.3,
            Self::ElectUncleanly => 0.2,
            _ => 1.0,
        }
    }
}

impl World {
    pub(crate) fn inject_fault(&mut self, target: Option<NodeId>) {
        let Self { cx, brokers, quorum, producers } = self;
        let fault = pick(&mut cx.net.rng, &cx.setup.faults);
        if cx.is_calm() || !cx.net.chance(fault.likelihood()) {
            return;
        }
        let (partition, mut nodes) = (cx.partition(), cx.setup.nodes().collect::<Vec<_>>());
        cx.net.rng.shuffle(&mut nodes);
        let node = target.or(partition.leader.filter(|_| cx.net.chance(0.35))).unwrap_or(nodes[0]);
        let (broker, length) = (&mut brokers[node.0 as usize], cx.outage_length());
        let outage = Outage { until: cx.net.now + length, holds: cx.net.rng.bool() };
        trace!(cx.net, "FAULT {fault:?} on node {node} for {length:?}");
        cx.ledger.count("faults");
        match fault {
            Fault::End(Ending::Stop) => {
                broker.process.iter_mut().for_each(|process| process.stop_by = Some(outage.until));
            }
            Fault::End(ending) => broker.end(cx, quorum, ending, length),
            Fault::Blackout => {
                for broker in brokers {
                    if cx.net.chance(0.8) {
                        let (ending, length) =
                            (pick(&mut cx.net.rng, &[Ending::Kill, Ending::PowerCut]), cx.outage_length());
                        broker.end(cx, quorum, ending, length);
                    }
                }
            }
            Fault::Pause => broker.process.iter_mut().for_each(|process| process.pause(outage.until)),
            Fault::FailWrite => broker.fail_write(cx),
            Fault::CutLink => cx.net.cut(Site::Broker(nodes[nodes.len() - 1]), Site::Broker(node), outage),
            Fault::Isolate | Fault::CutFromController => {
                let peers = nodes.into_iter().map(Site::Broker).filter(|_| fault == Fault::Isolate);
                let (outward, inward) = pick(&mut cx.net.rng, &[(true, true), (true, false), (false, true)]);
                for other in peers.chain((0..VOTERS).map(Site::Voter)) {
                    if outward {
                        cx.net.cut(Site::Broker(node), other, outage);
                    }
                    if inward {
                        cx.net.cut(other, Site::Broker(node), outage);
                    }
                }
            }
            Fault::ChangeController => quorum.change_leader(cx, length / 4),
            Fault::Move => {
                let to: Vec<NodeId> = nodes.into_iter().take(pick(&mut cx.net.rng, &[1, 2, 2, 3, 3, 3, 4])).collect();
                let cancels = partition.reassignment.is_some() && cx.net.rng.bool();
                cx.submit(Site::Clients, Request::Move((!cancels).then_some(to)));
            }
            Fault::SetMinimum => {
                let minimum = cx.net.rng.usize(1..=3);
                cx.submit(Site::Clients, Request::SetMinimum(minimum));
            }
            Fault::ElectPreferred => cx.submit(Site::Clients, Request::ElectPreferred),
            Fault::ElectUncleanly => quorum.begin_recovery(cx, ElectionStrategy::Unclean),
            Fault::Lull => producers.iter_mut().for_each(|producer| producer.quiet_until = outage.until + length),
            Fault::DropHead => broker.replica_mut().into_iter().for_each(|replica| replica.drop_head(cx)),
        }
    }
}
