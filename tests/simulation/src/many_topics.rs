//! A change to one topic among hundreds reaches its replicas. A failover changes them all at once, which hides a miss.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use crate::client::{Client, Partition, batch_of};
use crate::cluster::Cluster;
use crate::plan::Purpose;
use crate::progress::{PROBE_KEY, PROGRESS_TIME, described, within};
use crate::trace::tally;

/// Gives each idle topic a limit that no batch meets, and sees a write refused.
pub(crate) async fn check_each_takes_a_change(cluster: &Arc<Cluster>) {
    for topic in cluster.plan.all_topics().iter().filter(|topic| topic.purpose == Purpose::Idle) {
        let change = || async {
            let (mut client, batch) = (Client::new(cluster), batch_of([(PROBE_KEY, None)]).finish());
            described(client.configure(&topic.name, "max.message.bytes", 1).await)?;
            match client.produce_all(&Partition::new(&topic.name, 0), &[batch]).await[0] {
                Err(ResponseError::MessageTooLarge) => Ok(()),
                outcome => Err(format!("a write gets {outcome:?}")),
            }
        };
        within(PROGRESS_TIME, &format!("a setting of {} to take effect", topic.name), change).await;
        tally("changes to one topic among many");
    }
}
