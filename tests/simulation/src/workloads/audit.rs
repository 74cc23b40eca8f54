//! Every replica that the controller could elect holds all that is committed (rules 1 and 5 to 7). This looks at the
//! disks, so it needs no election to find one that does not.

use kafka_protocol::messages::ListPartitionReassignmentsRequest;
use raftsman_rpc::admin::DescribeTopicRequest;
use raftsman_rpc::admin::topic_service_client::TopicServiceClient;

use super::Context;
use crate::client::admin::{TIMEOUT_MS, answer, channel};
use crate::client::{Partition, Record};
use crate::cluster::Node;
use crate::ledger::Ledger;
use crate::plan::Purpose;
use crate::replicas::{Holding, holding, segments};
use crate::trace::tally;

pub(super) async fn run(cx: &Context, ledger: &Ledger) {
    let needed = match ledger.purpose {
        Purpose::Durable => Holding::Durable,
        Purpose::Cached => Holding::Cached,
        _ => return,
    };
    let audits = cx.cluster.brokers().into_iter().map(async |node| {
        while cx.goes_on_after(100..=400).await {
            if let Some(record) = ledger.last_acknowledged() {
                audit(cx, ledger, &node, &record, needed).await;
            }
        }
    });
    futures_util::future::join_all(audits).await;
}

async fn audit(cx: &Context, ledger: &Ledger, node: &Node, record: &Record, needed: Holding) -> Option<()> {
    let (partition, harm) =
        (&ledger.partition, || (node.machine.with_disk(|disk| disk.power_cuts()), node.state.lock().disk_changes));
    let lacks_it =
        || holding(node, partition, record) < needed && !ledger.may_have_lost() && !node.state.lock().has_rotted;
    let (is_replica, harm_before) = (node.machine.with_disk(|disk| !segments(disk, partition).is_empty()), harm());
    (is_replica && node.machine.is_running() && lacks_it()).then_some(())?;
    tally("replicas audited as they lagged");
    // The partition stood still between two looks, so the look at the disk in between was at an electable replica.
    let before = electable_in(cx, node, partition).await?;
    lacks_it().then_some(())?;
    let is_broken = electable_in(cx, node, partition).await? == before && harm() == harm_before;
    assert!(!is_broken, "{partition}: node {} is in the ISR or the ELR, and lacks {record:?}", node.id);
    None
}

/// The partition's epoch, if the node is in its ISR or its ELR at this moment. The node itself is asked, since it
/// answers only once the controller knows of its restart.
async fn electable_in(cx: &Context, node: &Node, partition: &Partition) -> Option<i32> {
    // This request brings the node's metadata up to date.
    let request =
        ListPartitionReassignmentsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(Some(Vec::new()));
    (cx.client().call(node.id, 0, &request).await.ok()?.error_code == 0).then_some(())?;
    let request = DescribeTopicRequest { name: partition.topic.clone(), ..Default::default() };
    let topic =
        answer(TopicServiceClient::new(channel(&cx.cluster, node.id)).describe_topic(request)).await.ok()?.topic?;
    let state = topic.partitions.get(partition.index as usize)?;
    (state.isr.contains(&node.id) || state.eligible.contains(&node.id)).then_some(state.partition_epoch)
}
