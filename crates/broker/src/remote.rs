//! The broker's bucket, from which its leaders read what has left the disks.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_bucket::{Bucket, BucketError, RemoteReader};
use raftsman_host::time;
use raftsman_ids::TopicPartition;
use tracing::warn;

/// How long a lost object is reported after a read last met it.
const LOSS_LIFETIME: Duration = Duration::from_mins(10);

pub struct RemoteStorage {
    pub bucket: Bucket,
    pub reader: RemoteReader,
    last_loss: Mutex<Option<(String, Instant)>>,
}

impl RemoteStorage {
    pub(crate) fn new(bucket: Bucket, cache_bytes: usize) -> Self {
        Self { bucket, reader: RemoteReader::new(cache_bytes), last_loss: Mutex::default() }
    }

    /// The object that a consumer has lately found missing or damaged.
    pub fn recent_loss(&self) -> Option<String> {
        self.last_loss.lock().clone().filter(|(_, at)| time::since(*at) < LOSS_LIFETIME).map(|(problem, _)| problem)
    }

    /// Takes note of a read that failed. A bucket that is away is reported by the uploads.
    pub(crate) fn note_failure(&self, partition: &TopicPartition, error: &BucketError) {
        if !matches!(error, BucketError::Unavailable { .. }) {
            let problem = format!("part of {partition} cannot be read from the bucket: {error}");
            if self.recent_loss().is_none() {
                warn!("{problem}");
            }
            *self.last_loss.lock() = Some((problem, time::now()));
        }
    }
}
