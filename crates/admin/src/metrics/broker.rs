//! This broker's own traffic, requests and disk.

use std::fmt;

use raftsman_peer::broker::{
    DescribeLogDir, ErrorCount, LogDirHealth, Measure, Measurements, TopicMeasurements, Traffic,
};

use super::page::Label::Text;
use super::page::{Labels, Page, UNLABELLED};
use crate::admin::Admin;

type Counter = (&'static str, &'static str, fn(&Traffic) -> u64);

const TRAFFIC: [Counter; 4] = [
    ("raftsman_topic_records_in", "Records that this broker appended as a leader.", |traffic| traffic.records_in),
    ("raftsman_topic_in_bytes", "Their size, as stored.", |traffic| traffic.bytes_in),
    ("raftsman_topic_out_bytes", "Records sent to consumers.", |traffic| traffic.bytes_out),
    ("raftsman_topic_replication_out_bytes", "Records sent to followers.", |traffic| traffic.replication_bytes_out),
];

pub(super) struct BrokerMetrics(Measurements, LogDirHealth);

impl BrokerMetrics {
    /// Gathers the broker's figures, or returns `None` if this node is not a broker or has not started.
    pub(super) async fn gather(admin: &Admin) -> Option<Self> {
        Some(Self(admin.call_own_broker(Measure).await.ok()?, admin.call_own_broker(DescribeLogDir).await.ok()?))
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let Self(measured, log_dir) = self;
        for (name, help, figure) in TRAFFIC {
            page.counters(name, help, measured.topics.iter().map(|topic| (of_topic(topic), figure(&topic.traffic))))?;
        }
        let sizes = measured.topics.iter().map(|topic| (of_topic(topic), topic.size_bytes));
        page.gauges("raftsman_topic_size_bytes", "The size of a topic's replicas on this broker.", sizes)?;

        let latencies = measured.latencies.iter().map(|(api, durations)| ([("api", Text(api))], durations));
        page.histograms("raftsman_request_duration_seconds", "From a request until its reply is ready.", latencies)?;
        let errors = measured.errors.iter();
        let errors =
            errors.map(|ErrorCount { api, error, count }| ([("api", Text(api)), ("error", Text(error))], *count));
        page.counters("raftsman_request_errors", "Errors in replies, one for each partition.", errors)?;
        page.histograms("raftsman_fsync_duration_seconds", "Syncs of a log.", [(UNLABELLED, &measured.fsyncs)])?;

        for (name, help, count) in [
            ("raftsman_connections_rejected", "Connections closed for what they sent.", measured.bad_connections),
            ("raftsman_cleaner_rounds", "Times that the cleaner has been through every log.", measured.cleaner_rounds),
            ("raftsman_cleaner_compactions", "Passes that compacted a log further.", measured.compactions),
        ] {
            page.counter(name, help, count)?;
        }
        for (name, help, value) in [
            ("raftsman_connections", "Open connections of clients.", measured.connections),
            ("raftsman_cleaner_uncleanable_replicas", "Replicas whose compaction fails.", log_dir.uncleanable.len()),
            ("raftsman_damaged_replicas", "Replicas with damage that is not yet mended.", log_dir.damaged.len()),
            ("raftsman_disk_full", "1 while writes are refused for lack of room.", log_dir.disk_is_full.into()),
        ] {
            page.gauge(name, help, value)?;
        }
        measured.disk.iter().try_for_each(|disk| {
            page.gauge("raftsman_disk_size_bytes", "The size of the data directory's file system.", disk.size)?;
            page.gauge("raftsman_disk_free_bytes", "What is free of it.", disk.free)?;
            page.gauge("raftsman_disk_reserve_bytes", "The free space below which writes are refused.", disk.reserve)
        })
    }
}

fn of_topic(topic: &TopicMeasurements) -> Labels<'_, 1> {
    [("topic", Text(&topic.name))]
}
