//! Faults of the network.

use std::sync::Arc;
use std::time::Duration;

use raftsman_host::simulated::{Link, LinkState, Machine};
use tracing::info;

use super::{Undo, on_drop};
use crate::chance::{number, percent, pick, shuffled};
use crate::cluster::{Cluster, Node};
use crate::trace::tally;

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

/// Cuts every link between two clusters.
pub(crate) fn part(one: &Cluster, other: &Cluster) -> Undo {
    info!("FAULT the clusters are parted");
    cut(links_between(one, other), LinkState::Down)
}

/// Cuts or slows down some of the links between two clusters.
pub(crate) fn disturb_between(one: &Cluster, other: &Cluster) -> Undo {
    info!("FAULT between the clusters");
    tally("faults: between clusters");
    let (mut links, share) = (links_between(one, other), pick(&[30, 60, 100]));
    links.retain(|_| percent(share));
    if percent(70) {
        return cut(links, pick(&[LinkState::Down, LinkState::Firewalled]));
    }
    let set = move |delay| links.iter().for_each(|(from, to)| from.with_link_to(*to, |link| link.delay = delay));
    set(SLOWEST_LINK);
    on_drop(move || set(Link::default().delay))
}

fn links_between(one: &Cluster, other: &Cluster) -> Vec<(Machine, Machine)> {
    let both_ways = |near| other.nodes().into_iter().flat_map(move |far| [(near, far.machine), (far.machine, near)]);
    one.nodes().iter().map(|node| node.machine).flat_map(both_ways).collect()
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
