//! The latencies and errors of requests. Serving one only adds to them, with relaxed atomics and no lock.

use std::time::Instant;

use kafka_protocol::messages::{ApiKey, ProduceResponse};
use raftsman_broker::{Counter, ErrorCounts, Histogram};
use raftsman_host::time;
use raftsman_peer::broker::{Distribution, ErrorCount};
use raftsman_wire::FetchReply;

use crate::clients::ClientMeter;

/// The size of the table of latencies, which lies above the highest API key.
const API_KEYS: usize = 96;

pub(crate) struct RequestMeters {
    /// Latencies by API key.
    requests: [Histogram; API_KEYS],
    produce_errors: ErrorCounts,
    fetch_errors: ErrorCounts,
    pub(crate) bad_connections: Counter,
}

impl RequestMeters {
    /// A request that arrived at `began` has been answered.
    pub(crate) fn served(&self, key: ApiKey, began: Instant) {
        self.requests.get(key as usize).into_iter().for_each(|latency| latency.observe(time::since(began)));
    }

    pub(crate) fn produced(&self, response: &ProduceResponse, began: Instant) {
        self.served(ApiKey::Produce, began);
        let partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        partitions.for_each(|partition| self.produce_errors.count(partition.error_code));
    }

    pub(crate) fn fetched(&self, reply: &FetchReply, began: Instant, usage: &ClientMeter) {
        self.served(ApiKey::Fetch, began);
        let of_partitions = reply.topics.iter().flat_map(|topic| &topic.partitions).filter_map(|one| one.error);
        for error in of_partitions.chain(reply.error) {
            self.fetch_errors.count(error.code());
            usage.answered(error.code());
        }
    }

    /// The latencies of Produce and Fetch, and of each other API that has been used.
    pub(crate) fn latencies(&self) -> Vec<(String, Distribution)> {
        let by_key = (0..).zip(&self.requests).filter_map(|(key, latency): (i16, _)| {
            let (key, latency) = (ApiKey::try_from(key).ok()?, latency.read());
            let is_shown = latency.count() > 0 || matches!(key, ApiKey::Produce | ApiKey::Fetch);
            is_shown.then(|| (format!("{key:?}"), latency))
        });
        by_key.collect()
    }

    pub(crate) fn errors(&self) -> Vec<ErrorCount> {
        self.produce_errors.read("Produce").chain(self.fetch_errors.read("Fetch")).collect()
    }
}

impl Default for RequestMeters {
    fn default() -> Self {
        Self {
            requests: std::array::from_fn(|_| Histogram::default()),
            produce_errors: ErrorCounts::default(),
            fetch_errors: ErrorCounts::default(),
            bad_connections: Counter::default(),
        }
    }
}
