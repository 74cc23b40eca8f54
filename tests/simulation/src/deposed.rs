//! The check that a leader which was replaced takes no more writes (rule 18).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::client::{Acks, Client, Partition, partitions_in, produce_request};
use crate::cluster::{Cluster, Node};
use crate::progress::probe;
use crate::trace::tally;

/// A leader has stopped taking writes this long after its successor took one.
const DEPOSED_TIME: Duration = Duration::from_secs(8);
/// A write is answered, and news of an election gets round, within this.
const PATIENCE: Duration = Duration::from_millis(700);

/// Each partition's latest leader epoch, and its leader.
type Leaders = BTreeMap<Partition, (i32, i32)>;

/// The partitions that others than one node have long been leading.
pub(crate) struct Deposed {
    cluster: Arc<Cluster>,
    node: i32,
    leaders: Leaders,
}

impl Deposed {
    /// Notes who leads, and waits until `node` must have given up.
    pub(crate) async fn await_lease(cluster: &Arc<Cluster>, node: &Node) -> Self {
        let mut leaders = known_to_others(cluster, node.id).await.unwrap_or_default();
        leaders.retain(|_, (_, leader)| node.roles.broker && ![-1, node.id].contains(leader));
        sleep(DEPOSED_TIME).await;
        Self { cluster: cluster.clone(), node: node.id, leaders }
    }

    /// Offers the node a write with `acks=1` for each partition.
    pub(crate) async fn check(&self) {
        let Self { cluster, node, leaders } = self;
        for (partition, leader) in leaders {
            let (mut client, request) = (Client::new(cluster), produce_request(Acks::Leader, [(partition, probe())]));
            if let Ok(Ok(_)) = timeout(PATIENCE, client.produce_to(*node, 11, &request)).await {
                // It may just have been elected again.
                sleep(PATIENCE).await;
                let latest = known_to_others(cluster, *node).await;
                let has_changed = latest.is_none_or(|latest| latest.get(partition) != Some(leader));
                assert!(has_changed, "{partition}: node {node} takes a write long after it was replaced");
            }
            tally("writes offered to a replaced leader");
        }
    }
}

/// The latest that any broker but `node` knows of the first topic's leaders.
async fn known_to_others(cluster: &Arc<Cluster>, node: i32) -> Option<Leaders> {
    let (mut client, mut latest) = (Client::new(cluster), Leaders::new());
    for other in cluster.brokers().iter().filter(|other| other.id != node) {
        let metadata = client.metadata(other.id, Some(&cluster.plan.topics[0].name)).await.ok()?;
        for (partition, state) in partitions_in(&metadata) {
            let known = latest.entry(partition).or_insert((-1, -1));
            *known = (state.leader_epoch, state.leader_id.0).max(*known);
        }
    }
    Some(latest)
}
