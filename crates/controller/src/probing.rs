//! Probes each voter again and again, to measure the link to it (rule 19) and to find it at another address if it has moved.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use raftsman_decisions::raft_lead::VoterReport;
use raftsman_host::time;
use raftsman_ids::NodeId;
use raftsman_metadata::Address;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

use crate::controller::Shared;
use crate::raft::ProbeResponse;
use crate::tick::next_tick;

const INTERVAL: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Nothing waits for these probes, so they allow for a first connection over any link.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn run(shared: Arc<Shared>) {
    let mut probers: BTreeMap<NodeId, AbortOnDropHandle<()>> = BTreeMap::new();
    loop {
        let mut nodes: BTreeSet<NodeId> = shared.heartbeat_targets().into_keys().map(|key| key.node).collect();
        // One that has no vote just now is still called at its configured address, until it is found at another.
        let is_wanted = |node: &&NodeId| shared.epoch.get().is_none() || shared.images.borrow().node(**node).is_some();
        nodes.extend(shared.config.voters.keys().filter(is_wanted));
        probers.retain(|node, _| nodes.contains(node));
        for node in nodes {
            probers.entry(node).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(watch(shared.clone(), node))));
        }
        next_tick().await;
    }
}

async fn watch(shared: Arc<Shared>, node: NodeId) {
    loop {
        let is_found = find(&shared, node).await;
        let again = time::now() + if is_found { INTERVAL } else { RETRY_PAUSE };
        while time::now() < again {
            next_tick().await;
        }
    }
}

/// Probes the node's address and, only if that fails, its others. So a copy of a node never draws messages from the original.
async fn find(shared: &Shared, node: NodeId) -> bool {
    let mut addresses = addresses_of(shared, node);
    let Some(usual) = addresses.first().map(|stored| shared.peers.address_of(node, stored)) else { return false };
    if measure(shared, node, &usual).await {
        shared.peers.set_address(node, usual);
        return true;
    }
    shared.links.lock().handle_failed_probe(node);
    addresses.retain(|address| *address != usual);
    let others = BTreeSet::from_iter(addresses).into_iter();
    let mut probes: FuturesUnordered<_> =
        others.map(async |address| measure(shared, node, &address).await.then_some(address)).collect();
    while let Some(answered) = probes.next().await {
        if let Some(address) = answered {
            info!("node {node} answers at {address}, and no longer at {usual}");
            shared.peers.set_address(node, address);
            return true;
        }
    }
    false
}

/// Every address that the node is said to have.
fn addresses_of(shared: &Shared, node: NodeId) -> Vec<Address> {
    let own = &shared.config.node;
    let claimed =
        if node == own.id { Some(own.peer_address.clone()) } else { shared.links.lock().claimed_address(node) };
    let as_member = shared.heartbeat_targets().into_iter().filter(|(key, _)| key.node == node).map(|(_, at)| at);
    let registered = shared.images.borrow().node(node).map(|node| node.peer_address.clone());
    as_member.chain(shared.config.voters.get(&node).cloned()).chain(registered).chain(claimed).collect()
}

/// Returns whether the node answers at this address.
async fn measure(shared: &Shared, node: NodeId, address: &Address) -> bool {
    let began = time::now();
    let is_the_node = |probe: &ProbeResponse| {
        probe.key.node == node && probe.cluster_id.zip(shared.peers.cluster_id()).is_none_or(|(its, own)| its == own)
    };
    let Some(probe) = shared.raft_clients.probe_at(address, TIMEOUT).await.ok().filter(is_the_node) else {
        return false;
    };
    let report = VoterReport { sync: probe.sync, is_fit: probe.is_fit, nodes_heard: probe.nodes_heard };
    let round_trip = shared.links.lock().handle_answer(time::now(), node, time::since(began), report);
    shared.peers.set_round_trip(node, round_trip);
    true
}
