//! What is done to a cluster. Each fault is begun, held for a while, and undone.

mod bucket;
mod damage;
mod disks;
mod links;
mod operations;
mod processes;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use raftsman_rpc::admin::DescribeClusterRequest;
use tracing::info;

pub(crate) use self::bucket::disturb_bucket;
pub(crate) use self::links::{disturb_between, part};
use crate::chance::{number, pick};
use crate::client::admin::{answer, cluster_service};
use crate::client::{Client, Partition};
use crate::cluster::{Cluster, Node};
use crate::trace::tally;
use crate::workloads::Context;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Stop,
    Kill,
    PowerCut,
    /// The power fails in the middle of the disk's work.
    PowerCutMidWrite,
    /// Most nodes at once, each by a kill or a power cut.
    Blackout,
    Pause,
    /// The node is started again with a release that supports another metadata level.
    ChangeRelease,
    /// The node is started again with another peer address, of which the others' `--voters` know nothing.
    ChangeAddress,
    WrongClock,

    Isolate,
    /// The node loses some of the others, perhaps in one direction only.
    CutLinks,
    CutClients,
    SlowLinks,
    /// Every link between nodes.
    SlowNetwork,
    ResetConnections,

    SlowDisk,
    /// Every node's disk.
    SlowDisks,
    HungSyncs,
    FrozenDisk,
    FailingDisk,
    FullDisk,

    /// These five need the doomed node.
    Wipe,
    Restore,
    RotSegment,
    RotRaftLog,
    RotOwnFiles,
    /// A directory that the cluster has never heard of appears while the node is down.
    Stray,

    Move,
    SetMinimum,
    SetCaching,
    ElectPreferred,
    ElectUncleanly,
    AddNode,
    Decommission,
    Upgrade,
    Lull,
}

pub(crate) struct Faults {
    cluster: Arc<Cluster>,
    workloads: Context,
    strays: Mutex<Vec<damage::Stray>>,
}

/// Ends a fault as it is dropped.
pub(crate) type Undo = Box<dyn Send>;

struct OnDrop<F: FnMut()>(F);

impl Fault {
    #[rustfmt::skip]
    pub(crate) const SIEGES: &[Self] = &[
        Self::Stop, Self::Kill, Self::PowerCut, Self::Pause, Self::WrongClock, Self::Isolate, Self::CutLinks,
        Self::CutLinks, Self::CutLinks, Self::SlowLinks, Self::SlowNetwork, Self::SlowDisk, Self::SlowDisks,
        Self::HungSyncs, Self::FrozenDisk, Self::FailingDisk, Self::FullDisk, Self::Wipe, Self::Restore, Self::RotRaftLog,
    ];

    #[rustfmt::skip]
    pub(crate) const STORMS: &[Self] = &[
        Self::Stop, Self::Kill, Self::Kill, Self::PowerCut, Self::PowerCut, Self::PowerCutMidWrite, Self::PowerCutMidWrite,
        Self::Blackout, Self::Pause, Self::ChangeRelease, Self::ChangeAddress, Self::WrongClock, Self::Isolate, Self::CutLinks, Self::CutLinks,
        Self::CutClients, Self::SlowLinks, Self::ResetConnections, Self::SlowDisk, Self::HungSyncs, Self::FrozenDisk,
        Self::FailingDisk, Self::FullDisk, Self::Wipe, Self::Restore, Self::RotSegment, Self::RotRaftLog, Self::RotOwnFiles, Self::Stray,
        Self::Move, Self::Move, Self::SetMinimum, Self::SetCaching, Self::ElectPreferred, Self::ElectUncleanly,
        Self::AddNode, Self::Decommission, Self::Upgrade, Self::Lull,
    ];

    pub(crate) const AMBUSHES: &[Self] =
        &[Self::PowerCut, Self::Restore, Self::Restore, Self::RotRaftLog, Self::RotRaftLog];

    /// Whether a majority and enough replicas stay sound and connected, if this is the only fault.
    pub(crate) fn is_masked(self, cluster: &Cluster, node: &Node) -> bool {
        let can_spare_it = (!node.roles.controller || cluster.voter_count() >= 3)
            && (!node.roles.broker || cluster.plan.replicas > cluster.plan.minimum_isr);
        match self {
            Self::WrongClock | Self::SlowLinks | Self::SlowDisk => true,
            _ => can_spare_it || !self.is_of_one_node(),
        }
    }

    fn is_of_one_node(self) -> bool {
        !matches!(self, Self::SlowNetwork | Self::SlowDisks)
    }

    fn needs_doomed_node(self) -> bool {
        matches!(self, Self::Wipe | Self::Restore | Self::RotSegment | Self::RotRaftLog | Self::RotOwnFiles)
    }
}

impl Faults {
    pub(crate) fn new(workloads: Context) -> Arc<Self> {
        Arc::new(Self { cluster: workloads.cluster.clone(), workloads, strays: Mutex::default() })
    }

    /// A fault of one of these kinds, and a node for it. Leaders are chosen more often than others.
    pub(crate) async fn choose(&self, kinds: &[Fault]) -> (Fault, Arc<Node>) {
        let (fault, cluster) = (pick(kinds), &self.cluster);
        let doomed = cluster.plan.doomed_node.map(|id| cluster.node(id)).filter(|node| !node.state.lock().is_leaving);
        if fault.needs_doomed_node() {
            let can_lose = |node: &Arc<Node>| !node.roles.controller || cluster.voter_count() >= 3;
            return match doomed.filter(can_lose) {
                // A restored voter can take the metadata back, unless the others are all there to outvote it (rule 14).
                Some(node) if fault == Fault::Restore && node.roles.controller && kinds != Fault::SIEGES => {
                    (Fault::Wipe, node)
                }
                Some(node) => (fault, node),
                None => (Fault::PowerCut, pick(&cluster.nodes())),
            };
        }
        let leader = async {
            match number(0..=3) {
                0 => Client::new(cluster).leader_of(&Partition::new(&pick(&cluster.plan.topics).name, 0)).await.ok(),
                1 => {
                    let mut admin = cluster_service(cluster, pick(&cluster.nodes()).id);
                    answer(admin.describe_cluster(DescribeClusterRequest {}))
                        .await
                        .ok()
                        .map(|described| described.raft_leader)
                }
                _ => None,
            }
        };
        let leader = tokio::time::timeout(Duration::from_millis(300), leader).await.ok().flatten();
        let nodes = cluster.nodes();
        (fault, nodes.iter().find(|node| Some(node.id) == leader).cloned().unwrap_or_else(|| pick(&nodes)))
    }

    /// Keeps a fault up for as long as `meanwhile` takes.
    pub(crate) async fn hold(&self, fault: Fault, node: &Arc<Node>, meanwhile: impl Future<Output = ()>) {
        let _fault = self.begin(fault, node).await;
        meanwhile.await;
    }

    pub(crate) async fn begin(&self, fault: Fault, node: &Arc<Node>) -> Undo {
        let id = node.id;
        info!("FAULT {fault:?} on node {id}");
        tally(&format!("faults: {fault:?}"));
        Box::new((self.inflict(fault, node).await, on_drop(move || info!("END of {fault:?} on node {id}"))))
    }

    /// Takes every node down, each in one of these ways.
    pub(crate) async fn take_all_down(&self, kinds: &[Fault]) -> Undo {
        let nodes = self.cluster.nodes();
        Box::new(join_all(nodes.iter().map(|node| self.begin(pick(kinds), node))).await)
    }

    async fn inflict(&self, fault: Fault, node: &Arc<Node>) -> Undo {
        let cluster = &self.cluster;
        match fault {
            Fault::Stop => Box::new(processes::stop(node).await),
            Fault::Kill => Box::new(processes::kill(node)),
            Fault::PowerCut => Box::new(processes::cut_power(node)),
            Fault::PowerCutMidWrite => processes::cut_power_mid_write(node),
            Fault::Blackout => processes::black_out(cluster),
            Fault::Pause => processes::pause(node),
            Fault::ChangeRelease => Box::new(processes::change_release(cluster, node).await),
            Fault::ChangeAddress => processes::change_address(cluster).await,
            Fault::WrongClock => processes::set_clock_wrong(cluster),
            Fault::Isolate => links::isolate(cluster, node),
            Fault::CutLinks => links::cut_some(cluster, node),
            Fault::CutClients => links::cut_clients(cluster, node),
            Fault::SlowLinks => links::slow_down(cluster, vec![node.clone()]),
            Fault::SlowNetwork => links::slow_down(cluster, cluster.nodes()),
            Fault::ResetConnections => links::reset(node),
            Fault::SlowDisk => disks::slow_down(cluster, vec![node.clone()]),
            Fault::SlowDisks => disks::slow_down(cluster, cluster.nodes()),
            Fault::HungSyncs => disks::hang_syncs(node),
            Fault::FrozenDisk => disks::freeze(node),
            Fault::FailingDisk => disks::fail(node),
            Fault::FullDisk => disks::fill(node),
            Fault::Wipe => damage::wipe(node),
            Fault::Restore => damage::restore(node),
            Fault::RotSegment => damage::rot_segment(cluster, node),
            Fault::RotRaftLog => damage::rot_file(node, "raft/log/"),
            Fault::RotOwnFiles => damage::rot_file(node, pick(damage::OWN_FILES)),
            Fault::Stray => self.plant_stray(node).await,
            Fault::Lull => {
                self.workloads.keep_quiet(crate::chance::millis(2000..=8000));
                Box::new(())
            }
            _ => {
                operations::perform(cluster, fault, node).await;
                Box::new(())
            }
        }
    }
}

fn on_drop(undo: impl FnMut() + Send + 'static) -> Undo {
    Box::new(OnDrop(undo))
}

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
