//! Share groups, in single requests.

mod copies;
mod dead_letters;
mod delivering;
mod failover;
mod many;
mod operating;

use anyhow::ensure;
use raftsman_records::{BatchBuilder, Codec};
use raftsman_tests::requests::{self, GROUP};
use raftsman_tests::shares::{self, Delivery, ShareSession};
use raftsman_tests::{Cluster, until, until_eq};

const SHORT_LOCKS: &[&str] = &["group.share.min.record.lock.duration.ms=1000"];

/// Makes group `g` read topic `t` from its start, with these configs, once every node knows them.
pub(crate) fn create_group(cluster: &Cluster, configs: &[&str]) {
    configure(cluster, configs);
    let altered = cluster.coordinator("g").client().call(&shares::alter_offsets("g", "t", 0));
    assert_eq!((altered.error_code, altered.responses[0].partitions[0].error_code), (0, 0));
}

fn configure(cluster: &Cluster, configs: &[&str]) {
    for node in cluster.live() {
        assert_eq!(node.client().call(&requests::alter_configs(GROUP, "g", configs)).responses[0].error_code, 0);
    }
}

pub(crate) fn session(cluster: &Cluster, member: &str) -> ShareSession {
    let mut client = cluster.leader("t").client();
    let topic = client.topic("t").topic_id;
    ShareSession::new(client, "g", member, topic)
}

/// Appends one batch to `t`.
fn append(cluster: &Cluster, values: &[&str]) {
    let mut batch = BatchBuilder::new(Codec::Lz4);
    for value in values {
        batch.push_with_headers(
            raftsman_ids::Timestamp::now(),
            Some(b"key"),
            Some(value.as_bytes()),
            &[(b"own", None)],
        );
    }
    cluster.leader("t").client().append("t", batch.finish());
}

/// The next records that a member gets, each as its value and its delivery count.
#[track_caller]
pub(crate) fn receive(session: &mut ShareSession) -> Vec<String> {
    receive_whole(session).iter().map(|one| format!("{} {}", String::from_utf8_lossy(&one.value), one.count)).collect()
}

#[track_caller]
fn receive_whole(session: &mut ShareSession) -> Vec<Delivery> {
    until("records", || {
        let deliveries = session.fetch(500)?;
        ensure!(!deliveries.is_empty(), "there are none");
        Ok(deliveries)
    })
}

/// Waits for the start offset and the lag that the group's coordinator has.
#[track_caller]
fn wait_for_position(cluster: &Cluster, expected: (i64, i64)) {
    let observe = || {
        let mut described = cluster.coordinator("g").client().call(&shares::describe_offsets("g"));
        let partition = described.groups.remove(0).topics.pop()?.partitions.remove(0);
        Some((partition.start_offset, partition.lag))
    };
    until_eq(observe, Some(expected));
}
