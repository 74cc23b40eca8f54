//! Faults of a node's process, its power and its clock.

use std::sync::Arc;
use std::time::Duration;

use super::{Undo, on_drop};
use crate::chance::{number, percent, pick};
use crate::cluster::{Cluster, Hold, Node};

/// How long a service manager waits for a stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);
const DAY: i64 = 86_400;

pub(super) async fn stop(node: &Arc<Node>) -> Hold {
    let hold = node.hold();
    node.stop(STOP_TIMEOUT).await;
    hold
}

pub(super) fn kill(node: &Arc<Node>) -> Hold {
    node.machine.kill();
    node.hold()
}

pub(super) fn cut_power(node: &Arc<Node>) -> Hold {
    node.machine.cut_power();
    node.hold()
}

/// The node starts again at once, so that a second cut may meet its recovery.
pub(super) fn cut_power_mid_write(node: &Node) -> Undo {
    let (machine, changes) = (node.machine, number(0..=pick(&[5, 30, 100])) as u32);
    machine.with_disk(|disk| disk.power_fails_after = Some(changes));
    on_drop(move || machine.with_disk(|disk| disk.power_fails_after = None))
}

pub(super) fn black_out(cluster: &Cluster) -> Undo {
    let struck = cluster.nodes().into_iter().filter(|_| percent(80));
    Box::new(Vec::from_iter(struck.map(|node| if percent(60) { cut_power(&node) } else { kill(&node) })))
}

pub(super) fn pause(node: &Node) -> Undo {
    let machine = node.machine;
    machine.set_paused(true);
    on_drop(move || machine.set_paused(false))
}

pub(super) async fn change_release(cluster: &Cluster, node: &Arc<Node>) -> Hold {
    let hold = stop(node).await;
    node.state.lock().supports_next_level = cluster.plan.has_mixed_levels && percent(80);
    hold
}

/// Only the last founder ever moves. Were all to move unknown to each other, none could find another.
pub(super) async fn change_address(cluster: &Cluster) -> Undo {
    let node = cluster.node(cluster.plan.founders.len() as i32);
    let _hold = stop(&node).await;
    // A node that has yet to join, and was given only this address, could never find the cluster.
    if cluster.plan.founders.len() > 1 || cluster.nodes().len() == 1 {
        node.state.lock().peer_port += 1;
    }
    Box::new(())
}

/// Only the first node's clock is ever wrong, and never a lone node's: the rules bear one wrong clock (rule 16).
pub(super) fn set_clock_wrong(cluster: &Cluster) -> Undo {
    let machine = cluster.node(1).machine;
    if cluster.plan.founders.len() > 1 {
        machine.set_clock_error(pick(&[400 * DAY, 30 * DAY, 30 * DAY, 3600, -3600, -30 * DAY]));
    }
    on_drop(move || machine.set_clock_error(0))
}
