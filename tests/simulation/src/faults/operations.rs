//! What an operator does at the worst moment.

use std::convert::Infallible;
use std::sync::Arc;

use kafka_protocol::messages::ElectLeadersRequest;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use raftsman_rpc::admin::{DecommissionNodeRequest, UpgradeClusterRequest};
use tokio::time::sleep;
use tracing::info;

use super::{Fault, Faults};
use crate::chance::{number, percent, pick, shuffled};
use crate::client::admin::{TIMEOUT_MS, answer, cluster_service};
use crate::client::{Client, Partition, topic_name};
use crate::cluster::{Cluster, Node};
use crate::plan::{BOTH, BROKER, Purpose};
use crate::progress::{RECOVERY_TIME, described, within};
use crate::trace::tally;

const MAX_NODES: usize = 5;
const MINIMUM: &str = "min.insync.replicas";

pub(super) async fn perform(cluster: &Arc<Cluster>, fault: Fault, node: &Node) {
    let (mut client, plan) = (Client::new(cluster), &cluster.plan);
    let (topic, elect) = (pick(&plan.topics), ElectLeadersRequest::default().with_timeout_ms(TIMEOUT_MS));
    let outcome = match fault {
        Fault::Move => {
            let to = shuffled(cluster.brokers().iter().map(|broker| broker.id)).into_iter().take(plan.replicas);
            let partition = Partition::new(&topic.name, number(0..=topic.partitions as usize - 1) as i32);
            described(client.reassign(&partition, percent(85).then(|| to.collect())).await)
        }
        Fault::SetMinimum if plan.varies_minimum => {
            described(client.configure(&topic.name, MINIMUM, number(1..=plan.replicas)).await)
        }
        Fault::SetCaching if let Some(topic) = plan.topic(Purpose::Cached) => {
            described(client.configure(&topic.name, "write.caching", percent(50)).await)
        }
        Fault::ElectPreferred => described(client.call_any(2, &elect.with_topic_partitions(None)).await.map(drop)),
        Fault::ElectUncleanly if let Some(topic) = plan.topic(Purpose::Unclean) => {
            let partitions = TopicPartitions::default().with_topic(topic_name(&topic.name)).with_partitions(vec![0]);
            described(
                client
                    .call_any(2, &elect.with_election_type(1).with_topic_partitions(Some(vec![partitions])))
                    .await
                    .map(drop),
            )
        }
        Fault::AddNode if cluster.nodes_ever().len() < MAX_NODES => {
            // A second voter makes a cluster less available, and a wiped one of two could never be replaced.
            cluster.add_node(if cluster.voter_count() >= 3 || plan.doomed_node.is_none() {
                pick(&[BOTH, BROKER])
            } else {
                BROKER
            });
            Ok(())
        }
        Fault::Decommission if can_spare(cluster, node) => {
            node.state.lock().is_leaving = true;
            decommission(cluster, node).await
        }
        Fault::Upgrade => {
            answer(cluster_service(cluster, node.id).upgrade_cluster(UpgradeClusterRequest { dry_run: false }))
                .await
                .map(drop)
        }
        _ => Err("it does not apply".to_owned()),
    };
    info!("{fault:?}: {outcome:?}");
}

fn can_spare(cluster: &Cluster, node: &Node) -> bool {
    let is_first = !cluster.nodes_ever().iter().any(|node| node.state.lock().is_leaving);
    let keeps_replicas = !node.roles.broker || cluster.brokers().len() > cluster.plan.replicas;
    let keeps_voters =
        !node.roles.controller || cluster.voter_count() > if cluster.plan.doomed_node.is_some() { 3 } else { 1 };
    is_first && keeps_replicas && keeps_voters && cluster.plan.doomed_node != Some(node.id)
}

async fn decommission(cluster: &Cluster, node: &Node) -> Result<(), String> {
    let request = DecommissionNodeRequest { node: Some(node.id), throttle: pick(&[0, 20_000]) };
    answer(cluster_service(cluster, pick(&cluster.nodes()).id).decommission_node(request)).await.map(drop)
}

impl Faults {
    /// A partition whose last in-sync replica lost its disk waits for an operator (rule 7). The fullest log then leads,
    /// and must still hold all that was committed.
    pub(crate) async fn elect_what_a_lost_disk_left_offline(&self) -> Infallible {
        loop {
            sleep(RECOVERY_TIME / 2).await;
            if self.cluster.nodes().iter().any(|node| node.state.lock().disk_changes > 0) {
                let request = ElectLeadersRequest::default().with_election_type(1).with_topic_partitions(None);
                let _ = Client::new(&self.cluster).call_any(2, &request.with_timeout_ms(TIMEOUT_MS)).await;
                tally("unclean elections after a lost disk");
            }
        }
    }

    /// Finishes or takes back what the operator has begun, once the cluster is sound again.
    pub(crate) async fn restore_settings(&self) {
        let (cluster, plan) = (&self.cluster, &self.cluster.plan);
        for topic in plan.topics.iter().filter(|_| plan.varies_minimum) {
            let restore =
                || async { described(Client::new(cluster).configure(&topic.name, MINIMUM, plan.minimum_isr).await) };
            within(RECOVERY_TIME, "a change of settings", restore).await;
        }
        for node in cluster.nodes().iter().filter(|node| node.state.lock().is_leaving) {
            let leave = || async {
                if node.state.lock().has_left {
                    Ok(())
                } else {
                    decommission(cluster, node).await.and(Err("it has yet to exit".to_owned()))
                }
            };
            within(RECOVERY_TIME, &format!("node {} to be decommissioned", node.id), leave).await;
        }
    }
}
