//! A writer on a new topic of a compose cluster, and the check that every replica holds what it wrote.

use anyhow::ensure;
use raftsman_rpc::admin::Partition;

use crate::cluster::Cluster;
use crate::writer::Writer;

pub(crate) struct Traffic<'a> {
    cluster: &'a Cluster<'a>,
    topic: &'static str,
    writer: Writer,
}

impl<'a> Traffic<'a> {
    /// Creates a topic with these `options` of `raftsman topic create`, and returns once writes flow.
    pub(crate) fn on_new_topic(cluster: &'a Cluster, topic: &'static str, options: &str) -> anyhow::Result<Self> {
        cluster.raftsman(1, &format!("topic create {topic} {options}"))?;
        let partitions = cluster.admin.wait_until_all(topic, "has a leader", |partition| partition.leader > 0)?;
        let partitions = partitions.iter().map(|partition| partition.index).collect();
        Ok(Self { cluster, topic, writer: Writer::start(cluster.client_config(), topic, partitions)? })
    }

    pub(crate) fn wait_for_progress(&self) -> anyhow::Result<()> {
        self.writer.wait_for_progress()
    }

    pub(crate) fn report(&self, event: &str) {
        self.writer.report(event);
    }

    /// Stops writing, and checks the topic as a consumer reads it and as each replica holds it.
    pub(crate) fn finish(self) -> anyhow::Result<()> {
        let Self { cluster, topic, mut writer } = self;
        let end = i64::try_from(writer.stop()?)?;
        let partitions = cluster.admin.wait_until_all(topic, &format!("ends at {end} everywhere"), |one| {
            let caught_up = one.replica_states.iter().filter(|at| (at.log_end_offset, at.high_watermark) == (end, end));
            one.high_watermark == end && caught_up.count() == one.replicas.len()
        })?;
        writer.finish()?;
        partitions.iter().try_for_each(|partition| compare_files(cluster, topic, partition))?;
        println!("  the replicas are identical");
        Ok(())
    }
}

fn compare_files(cluster: &Cluster, topic: &str, Partition { index, replicas, .. }: &Partition) -> anyhow::Result<()> {
    let first = cluster.dump(replicas[0], topic, *index)?;
    for node in &replicas[1..] {
        let other = cluster.dump(*node, topic, *index)?;
        let difference = first.iter().zip(&other).find(|(ours, theirs)| ours != theirs);
        ensure!(first == other, "nodes {} and {node} differ on partition {index}: {difference:?}", replicas[0]);
    }
    Ok(())
}
