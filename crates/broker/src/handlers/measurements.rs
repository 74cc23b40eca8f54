//! A broker's counters and gauges, for the admin API.

use std::sync::Arc;

use raftsman_host::task::blocking;
use raftsman_log::Room;
use raftsman_peer::broker::{
    DiskSpace, Measure, MeasureTopics, Measurements, RecentTraffic, TopicActivity, TopicMeasurements, Traffic,
};
use raftsman_peer::{Failure, Handler};

use crate::broker::Broker;
use crate::view::LocalTopic;

/// What the metrics call the replication stream, among the Kafka APIs.
const REPLICA_FETCH: &str = "ReplicaFetch";

impl Handler<Measure> for Broker {
    async fn handle(self: Arc<Self>, _: Measure) -> Result<Measurements, Failure> {
        Ok(blocking(move || {
            let meters = &self.services.meters;
            let mut measurements = Measurements {
                topics: self.cluster.view().topics().filter_map(|topic| measure_topic(topic)).collect(),
                latencies: vec![(REPLICA_FETCH.to_owned(), meters.replica_fetches.read())],
                errors: meters.replica_fetch_errors.read(REPLICA_FETCH).collect(),
                connections: 0,
                bad_connections: 0,
                fsyncs: meters.fsyncs.read(),
                disk: (self.services.space.look()).map(|Room { size, bytes, .. }| DiskSpace {
                    size,
                    free: bytes.free,
                    reserve: bytes.reserve,
                }),
                cleaner_rounds: meters.cleaner_rounds.get(),
                compactions: meters.compactions.get(),
            };
            if let Some(measure_requests) = self.measure_requests.get() {
                measure_requests(&mut measurements);
            }
            measurements
        })
        .await)
    }
}

fn measure_topic(topic: &LocalTopic) -> Option<TopicMeasurements> {
    let replicas = || topic.replicas.iter().flatten();
    let (traffic, size_bytes) = (replicas().next()?.meter.read(), replicas().map(|replica| replica.size_bytes()).sum());
    Some(TopicMeasurements { name: topic.topic.name.clone(), traffic, size_bytes })
}

impl Handler<RecentTraffic> for Broker {
    async fn handle(self: Arc<Self>, _: RecentTraffic) -> Result<Vec<(i64, Traffic)>, Failure> {
        Ok(self.services.meters.topics.recent())
    }
}

impl Handler<MeasureTopics> for Broker {
    async fn handle(
        self: Arc<Self>,
        MeasureTopics { only, first_slot }: MeasureTopics,
    ) -> Result<Vec<TopicActivity>, Failure> {
        Ok(blocking(move || {
            let activity = |local: &Arc<LocalTopic>| {
                let led = local.replicas.iter().flatten().filter(|replica| replica.led_epoch().is_some());
                let sizes = Vec::from_iter(led.map(|replica| replica.size_bytes()));
                let traffic = self.services.meters.topics.recent_of(local.topic.id, first_slot);
                let (topic, led_partitions, led_bytes) = (local.topic.id, sizes.len(), sizes.iter().sum());
                (led_partitions + traffic.len() > 0).then_some(TopicActivity {
                    topic,
                    led_partitions,
                    led_bytes,
                    traffic,
                })
            };
            let view = self.cluster.view();
            view.topics().filter(|local| only.is_none_or(|id| id == local.topic.id)).filter_map(activity).collect()
        })
        .await)
    }
}
