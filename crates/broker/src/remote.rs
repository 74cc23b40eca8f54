//! The broker's bucket, from which its leaders read what has left the disks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_bucket::{Bucket, BucketError, RemoteReader};
use raftsman_host::time;
use raftsman_ids::{Offset, PartitionId, TopicPartition};
use raftsman_metadata::{Image, RemoteLog};
use tokio::sync::watch;
use tracing::warn;

/// How long a lost object is reported after a read last met it.
const LOSS_LIFETIME: Duration = Duration::from_mins(10);

pub struct RemoteStorage {
    pub bucket: Bucket,
    pub reader: RemoteReader,
    images: watch::Receiver<Image>,
    last_loss: Mutex<Option<Loss>>,
}

/// A read that met a missing or damaged object.
#[derive(Clone)]
struct Loss {
    read: (PartitionId, Offset),
    remote: Arc<RemoteLog>,
    problem: String,
    at: Instant,
}

impl RemoteStorage {
    pub(crate) fn new(bucket: Bucket, cache_bytes: usize, images: watch::Receiver<Image>) -> Self {
        Self { bucket, reader: RemoteReader::new(cache_bytes), images, last_loss: Mutex::default() }
    }

    /// The object that a consumer has lately found missing or damaged.
    pub fn recent_loss(&self) -> Option<String> {
        let loss = self.last_loss.lock().clone()?;
        (time::since(loss.at) < LOSS_LIFETIME && self.is_current(&loss)).then_some(loss.problem)
    }

    /// Takes note of how a read from an offset went. A bucket that is away is reported by the uploads.
    pub(crate) fn note_read(
        &self,
        read: (PartitionId, Offset),
        name: &TopicPartition,
        remote: &Arc<RemoteLog>,
        error: Option<&BucketError>,
    ) {
        match error {
            None => drop(self.last_loss.lock().take_if(|loss| loss.read == read)),
            Some(BucketError::Unavailable { .. }) => {}
            Some(error) => {
                let problem = format!("part of {name} cannot be read from the bucket: {error}");
                let loss = Loss { read, remote: remote.clone(), problem, at: time::now() };
                if self.is_current(&loss) {
                    if self.recent_loss().is_none() {
                        warn!("{}", loss.problem);
                    }
                    *self.last_loss.lock() = Some(loss);
                }
            }
        }
    }

    /// Whether the partition still has the manifest and the log start that the read went by. If not, it may have been
    /// mended, or have moved on from the object.
    fn is_current(&self, Loss { read: (partition, _), remote, .. }: &Loss) -> bool {
        self.images.borrow().partition(*partition).is_some_and(|now| now.remote.as_ref() == Some(remote))
    }
}
