//! A broker's counters and gauges, for the admin API.

use std::sync::Arc;

use raftsman_peer::broker::{Measure, Measurements, RecentTraffic, TopicMeasurements, Traffic};
use raftsman_peer::{Failure, Handler};

use crate::blocking;
use crate::node::Node;
use crate::view::LocalTopic;

impl Handler<Measure> for Node {
    async fn handle(self: Arc<Self>, _: Measure) -> Result<Measurements, Failure> {
        Ok(blocking(move || {
            let meters = &self.services.meters;
            Measurements {
                topics: self.view().topics().filter_map(|topic| measure_topic(topic)).collect(),
                latencies: meters.latencies(),
                errors: meters.errors(),
                connections: self.limits.open_connections(),
                bad_connections: meters.bad_connections.get(),
                fsyncs: meters.fsyncs.read(),
                disk: self.services.space.look(),
                cleaner_rounds: meters.cleaner_rounds.get(),
                compactions: meters.compactions.get(),
            }
        })
        .await)
    }
}

fn measure_topic(topic: &LocalTopic) -> Option<TopicMeasurements> {
    let replicas = || topic.replicas.iter().flatten();
    let (traffic, size_bytes) = (replicas().next()?.meter.read(), replicas().map(|replica| replica.size_bytes()).sum());
    Some(TopicMeasurements { name: topic.topic.name.clone(), traffic, size_bytes })
}

impl Handler<RecentTraffic> for Node {
    async fn handle(self: Arc<Self>, _: RecentTraffic) -> Result<Vec<(i64, Traffic)>, Failure> {
        Ok(self.services.meters.topics.recent())
    }
}
