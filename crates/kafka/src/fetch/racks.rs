//! Which replicas a consumer's fetch may be served by, given its version and its rack (KIP-392).

use raftsman_broker::ReadScope;
use raftsman_ids::NodeId;
use raftsman_metadata::Node;
use raftsman_metadata::settings::REPLICA_SELECTOR_CLASS;

use crate::caller::Caller;

/// An older client takes whoever answers it for the leader.
const FIRST_VERSION_WITH_RACK: i16 = 11;
/// The values of `replica.selector.class` that keep consumers at the leader. In Kafka, no class does that too.
const LEADER_SELECTORS: [&str; 2] = ["org.apache.kafka.common.replica.LeaderSelector", ""];

pub(super) fn read_scope(caller: &Caller, version: i16, rack: &str) -> ReadScope {
    let nearer = if rack.is_empty() { Vec::new() } else { nearer_brokers(caller, rack) };
    ReadScope { allows_follower: version >= FIRST_VERSION_WITH_RACK, nearer }
}

/// The brokers in `rack` that the caller can reach, unless this one is in that rack too or gives no hints.
fn nearer_brokers(caller: &Caller, rack: &str) -> Vec<NodeId> {
    let (cluster, is_near) = (&caller.cluster, |node: &Node| node.rack.as_deref() == Some(rack));
    let image = &cluster.peek_view().image;
    let selector = cluster.layers(image).text(REPLICA_SELECTOR_CLASS);
    if LEADER_SELECTORS.contains(&selector) || image.node(cluster.id).is_some_and(is_near) {
        return Vec::new();
    }
    let reachable = image.brokers().filter(|node| is_near(node) && caller.address_of(node).is_some());
    reachable.map(|node| node.id).collect()
}
