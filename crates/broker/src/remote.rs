//! The broker's bucket, from which its leaders read what has left the disks.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_bucket::{Bucket, BucketError, RemoteReader};
use raftsman_host::time;
use raftsman_ids::TopicPartition;
use raftsman_metadata::ObjectId;
use tracing::warn;

/// How long a lost object is reported after a read last met it.
const LOSS_LIFETIME: Duration = Duration::from_mins(10);

pub struct RemoteStorage {
    pub bucket: Bucket,
    pub reader: RemoteReader,
    last_loss: Mutex<Option<Loss>>,
    /// The manifests that were lost, and have been made again under other ids.
    rebuilt: Mutex<BTreeSet<ObjectId>>,
}

#[derive(Clone)]
struct Loss {
    problem: String,
    at: Instant,
    /// The manifest that the read went by.
    manifest: Option<ObjectId>,
}

impl RemoteStorage {
    pub(crate) fn new(bucket: Bucket, cache_bytes: usize) -> Self {
        Self { bucket, reader: RemoteReader::new(cache_bytes), last_loss: Mutex::default(), rebuilt: Mutex::default() }
    }

    /// The object that a consumer has lately found missing or damaged.
    pub fn recent_loss(&self) -> Option<String> {
        let Loss { problem, at, manifest } = self.last_loss.lock().clone()?;
        let is_mended = manifest.is_some_and(|manifest| self.rebuilt.lock().contains(&manifest));
        (time::since(at) < LOSS_LIFETIME && !is_mended).then_some(problem)
    }

    /// Takes note that a manifest has been made again, so that its loss is no longer reported.
    pub fn note_rebuilt(&self, manifest: ObjectId) {
        self.rebuilt.lock().insert(manifest);
    }

    /// Takes note of a read that failed. A bucket that is away is reported by the uploads.
    pub(crate) fn note_failure(&self, partition: &TopicPartition, manifest: Option<ObjectId>, error: &BucketError) {
        if !matches!(error, BucketError::Unavailable { .. }) {
            let problem = format!("part of {partition} cannot be read from the bucket: {error}");
            if self.recent_loss().is_none() {
                warn!("{problem}");
            }
            *self.last_loss.lock() = Some(Loss { problem, at: time::now(), manifest });
        }
    }
}
