//! Counting what one connection does. It only adds to its client's tally, which the table of clients collects.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI16, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use raftsman_ids::TopicId;
use raftsman_peer::clients::ClientUsage;

/// Clients choose their ids and the names of their software, so those are cut at this length.
const MAX_NAME_BYTES: usize = 200;

/// One connection's way into the table of clients. It counts nothing until it has been given a tally.
#[derive(Default)]
pub(crate) struct ClientMeter {
    tally: Option<Arc<Tally>>,
    /// A client names its software before it logs in, and so before it is known who it is.
    software: OnceLock<String>,
}

/// What a client's connections have done since the table last collected it.
#[derive(Default)]
pub(crate) struct Tally {
    requests: AtomicU64,
    bytes_in: AtomicU64,
    bytes_out: AtomicU64,
    errors: AtomicU64,
    throttled_ms: AtomicU64,
    last_error: AtomicI16,
    pub(super) software: Mutex<String>,
    /// The bytes that were appended to each topic.
    pub(super) produced: Mutex<BTreeMap<TopicId, u64>>,
}

impl ClientMeter {
    pub(crate) fn count_in(&mut self, tally: Arc<Tally>) {
        self.tally = Some(tally);
        self.show_software();
    }

    /// Notes what ApiVersions says of the client's library (KIP-511).
    pub(crate) fn runs(&self, name: &str, version: &str) {
        if !name.is_empty() {
            self.software.get_or_init(|| format!("{} {}", clipped(name), clipped(version)));
            self.show_software();
        }
    }

    fn show_software(&self) {
        if let Some((tally, software)) = self.tally.as_ref().zip(self.software.get()) {
            tally.software.lock().clone_from(software);
        }
    }

    pub(crate) fn received(&self, bytes: usize) {
        self.add(|tally| &tally.requests, 1);
        self.add(|tally| &tally.bytes_in, bytes as u64);
    }

    pub(crate) fn sent(&self, bytes: usize) {
        self.add(|tally| &tally.bytes_out, bytes as u64);
    }

    pub(crate) fn produced(&self, topic: TopicId, bytes: usize) {
        if let Some(tally) = self.tally.as_ref().filter(|_| bytes > 0) {
            *tally.produced.lock().entry(topic).or_default() += bytes as u64;
        }
    }

    /// Counts an error code of a response, unless it is 0.
    pub(crate) fn answered(&self, code: i16) {
        if let Some(tally) = self.tally.as_ref().filter(|_| code != 0) {
            tally.errors.fetch_add(1, Relaxed);
            tally.last_error.store(code, Relaxed);
        }
    }

    pub(crate) fn throttled(&self, delay: Duration) {
        self.add(|tally| &tally.throttled_ms, delay.as_millis() as u64);
    }

    fn add(&self, counter: impl FnOnce(&Tally) -> &AtomicU64, amount: u64) {
        if let Some(tally) = &self.tally {
            counter(tally).fetch_add(amount, Relaxed);
        }
    }
}

impl Tally {
    pub(super) fn last_error(&self) -> Option<ResponseError> {
        ResponseError::try_from_code(self.last_error.load(Relaxed))
    }

    pub(super) fn collect(&self) -> ClientUsage {
        let counters = [&self.requests, &self.bytes_in, &self.bytes_out, &self.errors, &self.throttled_ms];
        counters.map(|counter| counter.swap(0, Relaxed)).into()
    }
}

pub(super) fn clipped(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}
