//! Faults of the network.

use std::sync::Arc;
use std::time::Duration;

use raftsman_host::simulated::{LinkState, Machine};
use tracing::info;

use super::{Undo, on_drop};
use crate::chance::{number, pick, shuffled};
use crate::cluster::{Cluster, Node};

/// The longest delay, in each direction, that a cluster must work with.
const SLOWEST_LINK: Duration = Duration::from_millis(300);

pub(super) fn isolate(cluster: &Cluster, node: &Node) -> Undo {
    cut(
        others(cluster, node).flat_map(|other| [(node.machine, other), (other, node.machine)]).collect(),
        LinkState::Down,
    )
}

pub(super) fn cut_some(cluster: &Cluster, node: &Node) -> Undo {
    let (others, own) = (shuffled(others(cluster, node)), node.machine);
    let (directions, state) = (pick(&[0..2, 0..1, 1..2]), pick(&[LinkState::Down, LinkState::Firewalled]));
    let lost = others.iter().take(number(1..=others.len().max(1)));
    cut(lost.flat_map(|&other| [(own, other), (other, own)][directions.clone()].to_vec()).collect(), state)
}

pub(super) fn cut_clients(cluster: &Cluster, node: &Node) -> Undo {
    cut(vec![pick(&[(cluster.clients, node.machine), (node.machine, cluster.clients)])], LinkState::Down)
}

pub(super) fn slow_down(cluster: &Arc<Cluster>, nodes: Vec<Arc<Node>>) -> Undo {
    let (cluster, delay) = (cluster.clone(), SLOWEST_LINK / pick(&[1, 1, 2, 5]));
    info!("the delay is {delay:?}");
    let usual = cluster.plan.link_delay;
    let set = move |delay| {
        nodes
            .iter()
            .for_each(|node| others(&cluster, node).for_each(|other| cluster.set_delay(node.machine, other, delay)));
    };
    set(delay);
    on_drop(move || set(usual))
}

pub(super) fn reset(node: &Node) -> Undo {
    node.machine.reset_connections();
    Box::new(())
}

fn others(cluster: &Cluster, node: &Node) -> impl Iterator<Item = Machine> {
    cluster.nodes().into_iter().filter(|other| other.id != node.id).map(|other| other.machine)
}

fn cut(links: Vec<(Machine, Machine)>, state: LinkState) -> Undo {
    info!(
        "{state:?}: {:?}",
        Vec::from_iter(links.iter().map(|(from, to)| format!("{} to {}", from.name(), to.name())))
    );
    let set = move |state| links.iter().for_each(|(from, to)| from.with_link_to(*to, |link| link.state = state));
    set(state);
    on_drop(move || set(LinkState::Up))
}
