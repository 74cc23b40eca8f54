//! The latencies and errors of requests. Serving one only adds to them, with relaxed atomics and no lock.

use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ProduceResponse};
use raftsman_broker::{Counter, Histogram};
use raftsman_host::time;
use raftsman_peer::broker::{Distribution, ErrorCount};
use raftsman_wire::FetchReply;

/// The sizes of the tables, which lie above the highest API key and the highest error code.
const API_KEYS: usize = 96;
const ERROR_CODES: usize = 160;

pub(crate) struct RequestMeters {
    /// Latencies by API key.
    requests: [Histogram; API_KEYS],
    replica_fetches: Histogram,
    produce_errors: Errors,
    fetch_errors: Errors,
    replica_fetch_errors: Errors,
    pub(crate) bad_connections: Counter,
}

/// Counts of errors by code, from -1.
struct Errors([Counter; ERROR_CODES]);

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

    pub(crate) fn fetched(&self, is_follower: bool, reply: &FetchReply, began: Instant) {
        let (latency, errors) = match is_follower {
            false => (&self.requests[ApiKey::Fetch as usize], &self.fetch_errors),
            true => (&self.replica_fetches, &self.replica_fetch_errors),
        };
        latency.observe(time::since(began));
        let of_partitions = reply.topics.iter().flat_map(|topic| &topic.partitions).filter_map(|one| one.error);
        of_partitions.chain(reply.error).for_each(|error| errors.count(error.code()));
    }

    /// The latencies of Produce, Fetch and ReplicaFetch, and of each other API that has been used.
    pub(crate) fn latencies(&self) -> Vec<(String, Distribution)> {
        let by_key = (0..).zip(&self.requests).filter_map(|(key, latency): (i16, _)| {
            let (key, latency) = (ApiKey::try_from(key).ok()?, latency.read());
            let is_shown = latency.count() > 0 || matches!(key, ApiKey::Produce | ApiKey::Fetch);
            is_shown.then(|| (format!("{key:?}"), latency))
        });
        by_key.chain([("ReplicaFetch".to_owned(), self.replica_fetches.read())]).collect()
    }

    pub(crate) fn errors(&self) -> Vec<ErrorCount> {
        let apis = [
            ("Produce", &self.produce_errors),
            ("Fetch", &self.fetch_errors),
            ("ReplicaFetch", &self.replica_fetch_errors),
        ];
        apis.into_iter().flat_map(|(api, errors)| errors.read(api)).collect()
    }
}

impl Default for RequestMeters {
    fn default() -> Self {
        let errors = || Errors(std::array::from_fn(|_| Counter::default()));
        Self {
            requests: std::array::from_fn(|_| Histogram::default()),
            replica_fetches: Histogram::default(),
            produce_errors: errors(),
            fetch_errors: errors(),
            replica_fetch_errors: errors(),
            bad_connections: Counter::default(),
        }
    }
}

impl Errors {
    fn count(&self, code: i16) {
        if code != 0 {
            self.0.get(code.wrapping_add(1) as usize).into_iter().for_each(|counter| counter.add(1));
        }
    }

    /// The counts that are not zero. The error of every failover is there from the start, so that a rate sees its first
    /// rise.
    fn read(&self, api: &str) -> impl Iterator<Item = ErrorCount> {
        (-1..).zip(&self.0).filter_map(move |(code, counter)| {
            let (error, count) = (ResponseError::try_from_code(code)?, counter.get());
            let is_shown = count > 0 || error == ResponseError::NotLeaderOrFollower;
            is_shown.then(|| ErrorCount { api: api.to_owned(), error: format!("{error:?}"), count })
        })
    }
}
