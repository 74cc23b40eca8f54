//! One cluster copying another, through `raftsman mirror`. A test's mirror is named `m` unless it has several.

mod copying;
mod creating;
mod faults;
mod promoting;

use anyhow::{Context, ensure};
use raftsman_rpc::admin::mirror_service_client::MirrorServiceClient;
use raftsman_rpc::admin::{DescribeMirrorRequest, Mirror};
use raftsman_tests::{Cluster, until, until_eq};

use crate::{running, write};

/// A source and a target of one node each.
fn pair() -> (Cluster, Cluster) {
    (running(1, &[]), running(1, &[]))
}

/// The command that creates a mirror. `words` are its name and any flags.
fn create(source: &Cluster, words: &str) -> String {
    let addresses = Vec::from_iter(source.live().map(|node| node.kafka_address().to_string()));
    format!("mirror create {words} --source {}", addresses.join(","))
}

/// Creates a topic on node 1, and writes to it.
#[track_caller]
fn fill(cluster: &Cluster, topic: &str, letters: &str) {
    cluster.create_topic(topic, "1", &[]);
    write(cluster, topic, letters);
}

/// The log start and the high watermark of each partition. A topic that does not exist has none.
fn bounds(cluster: &Cluster, topic: &str) -> Vec<(i64, i64)> {
    let partitions = cluster.admin().partitions(topic).unwrap_or_default();
    partitions.iter().map(|one| (one.log_start_offset, one.high_watermark)).collect()
}

#[track_caller]
fn wait_until_copied(source: &Cluster, target: &Cluster, topic: &str) {
    let expected = bounds(source, topic);
    assert!(!expected.is_empty(), "the source does not describe {topic}");
    until_eq(|| bounds(target, topic), expected);
}

fn describe(target: &Cluster, name: &str) -> anyhow::Result<Mirror> {
    let request = DescribeMirrorRequest { name: name.into() };
    let described =
        target.admin().call(async |channel| MirrorServiceClient::new(channel).describe_mirror(request).await);
    described?.mirror.context("the reply is empty")
}

/// Waits until the status of `m` has each of the parts.
#[track_caller]
fn wait_for_status(target: &Cluster, parts: &[&str]) {
    // The command is run only once the call shows the parts, since it costs far more.
    until(&format!("the mirror says {parts:?}"), || {
        let mirror = describe(target, "m")?;
        let said = [mirror.all_problems(), mirror.notes].concat().join("\n");
        ensure!(parts.iter().all(|part| said.contains(part)), "it says {said:?}");
        let status = target.run("mirror status m");
        ensure!(parts.iter().all(|part| status.contains(part)), "the command says {status}");
        Ok(())
    });
}
