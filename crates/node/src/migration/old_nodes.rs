//! Waiting for the voters that still run format 1.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raftsman_controller::{ProbeError, probe_format};
use raftsman_ids::NodeId;
use raftsman_metadata::Address;
use raftsman_security::Connector;
use tokio::time::sleep;
use tracing::warn;

const PROBE_PAUSE: Duration = Duration::from_millis(250);

/// Returns after a round of probes in which no other voter runs format 1. So an operator who tries a rolling restart has
/// changed nothing, and can start the former release again.
pub(crate) async fn wait_until_stopped(connector: &Connector, voters: &BTreeMap<NodeId, Address>, own: NodeId) {
    let mut running = BTreeSet::new();
    loop {
        for (node, address) in voters.iter().filter(|(node, _)| **node != own) {
            match probe_format(connector, address).await {
                Err(ProbeError::OtherFormat) if running.insert(node) => warn!(
                    "waiting for node {node} at {address} to stop, since it runs release 0.1.0 and speaks format 1. The \
                     upgrade to format 2 needs all nodes stopped. Until then this node's data is unchanged"
                ),
                // A node that has fallen silent may only be slow.
                Err(ProbeError::OtherFormat | ProbeError::TimedOut) => {}
                Ok(()) | Err(ProbeError::Unreachable) => _ = running.remove(node),
            }
        }
        if running.is_empty() {
            return;
        }
        sleep(PROBE_PAUSE).await;
    }
}
