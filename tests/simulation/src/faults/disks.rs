//! Disks that are slow, hang, fail or fill.

use std::sync::Arc;
use std::time::Duration;

use raftsman_host::simulated::DiskState;
use tracing::info;

use super::{Undo, on_drop};
use crate::chance::{percent, pick};
use crate::cluster::{Cluster, Node};

/// The slowest sync that a cluster must work with.
const SLOWEST_SYNC: Duration = Duration::from_secs(1);

pub(super) fn slow_down(cluster: &Cluster, nodes: Vec<Arc<Node>>) -> Undo {
    let (usual, slow) = (cluster.plan.sync_time, SLOWEST_SYNC / pick(&[1, 1, 2, 4]));
    info!("a sync takes {slow:?}");
    let set = move |time| nodes.iter().for_each(|node| node.machine.with_disk(|disk| disk.sync_time = time));
    set(slow);
    on_drop(move || set(usual))
}

pub(super) fn hang_syncs(node: &Node) -> Undo {
    put_in(node, DiskState::SyncsHang)
}

pub(super) fn freeze(node: &Node) -> Undo {
    put_in(node, DiskState::Frozen)
}

/// Fails the partitions' files, whose directories have a dash in their names, or those of one topic, or the journal, or any file.
pub(super) fn fail(node: &Node) -> Undo {
    let (share, part) = (pick(&[0.02, 0.2, 1.0]), pick(&["-0/", "-0/", "durable-", ".log", "journal", "/"]));
    let mut state = node.state.lock();
    (state.has_lost_data, state.may_exit) = (true, true);
    put_in(node, DiskState::Failing { share, part })
}

/// Something else takes all the bytes or the inodes, or all but a few.
pub(super) fn fill(node: &Node) -> Undo {
    let (machine, takes_bytes, left) = (node.machine, percent(65), pick(&[0, 10, 200]));
    info!("{left} {} are left", if takes_bytes { "blocks" } else { "inodes" });
    node.state.lock().has_lost_data = true;
    machine.with_disk(|disk| match takes_bytes {
        true => disk.foreign_bytes += disk.free_bytes().saturating_sub(left << 12),
        false => disk.foreign_inodes += disk.free_inodes().saturating_sub(left),
    });
    on_drop(move || machine.with_disk(|disk| (disk.foreign_bytes, disk.foreign_inodes) = (0, 0)))
}

fn put_in(node: &Node, state: DiskState) -> Undo {
    let machine = node.machine;
    info!("the disk is {state:?}");
    machine.with_disk(|disk| disk.state = state);
    on_drop(move || machine.with_disk(|disk| disk.state = DiskState::Sound))
}
