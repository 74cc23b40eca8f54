//! Metrics, lag health, alerts and the console.

mod alerts;
mod console;
mod lag;
mod metrics;
mod warnings;

use std::time::Duration;

use anyhow::ensure;
use raftsman_tests::requests::{self, batch};
use raftsman_tests::{Cluster, until};
use rdkafka::consumer::{BaseConsumer, Consumer};

pub(crate) use self::metrics::values;

pub(crate) const SHORT_WINDOW: &str = "group.lag.window.ms=2000";
/// A name that would do harm if it were taken for anything but text.
const MARKUP: &str = "<img src=x onerror=alert(1)>\"\\\n&id=";

fn append(cluster: &Cluster, topic: &str, records: usize) {
    let mut client = cluster.leader(topic).client();
    (0..records).for_each(|_| _ = client.append(topic, batch("v")));
}

fn commit(cluster: &Cluster, group: &str, topic: &str, offset: i64) {
    until("an offset is committed", || {
        let reply = cluster.coordinator(group).client().call(&requests::offset_commit(group, topic, offset));
        ensure!(reply.topics[0].partitions[0].error_code == 0, "{reply:?}");
        Ok(())
    });
}

/// A member that holds its partitions, and commits nothing.
fn stuck_member(cluster: &Cluster, group: &str, topic: &str) -> BaseConsumer {
    member_from(cluster, group, topic, "earliest")
}

fn member_from(cluster: &Cluster, group: &str, topic: &str, auto_offset_reset: &str) -> BaseConsumer {
    let mut config = cluster.client_config();
    config.set("auto.offset.reset", auto_offset_reset);
    let member: BaseConsumer = config.set("group.id", group).set("enable.auto.commit", "false").create().unwrap();
    member.subscribe(&[topic]).unwrap();
    until("a member is assigned partitions", || {
        member.poll(Duration::from_millis(25));
        ensure!(member.assignment()?.count() > 0, "it has none");
        Ok(())
    });
    member
}
