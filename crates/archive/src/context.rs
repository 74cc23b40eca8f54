//! What all of a broker's work with the bucket shares.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftsman_broker::{Broker, Cluster, RemoteStorage};
use raftsman_bucket::{Bucket, BucketUrl, Stores};
use raftsman_ids::{BrokerEpoch, NodeId, Timestamp};
use raftsman_metadata::settings::{Layers, REMOTE_LOG_MANAGER_TASK_INTERVAL_MS};
use raftsman_metadata::{Feature, Image};
use raftsman_peer::Peers;
use raftsman_peer::archive::backup_coordinator;
use tokio::sync::Semaphore;
use tracing::{info, warn};

use crate::error::{Error, Result};

/// How many blocks a broker uploads or checks at once, which bounds their memory.
const BLOCKS_AT_ONCE: usize = 16;

pub(crate) struct Context {
    pub(crate) broker: Arc<Broker>,
    pub(crate) stores: Stores,
    /// `remote.log.manager.task.interval.ms`
    pub(crate) interval: Duration,
    pub(crate) blocks: Arc<Semaphore>,
    /// Held while the coordinator claims the bucket.
    pub(crate) claiming: tokio::sync::Mutex<()>,
    /// The brokers that have found the cluster's directory, each with its epoch at the time.
    pub(crate) sharers: Mutex<BTreeSet<(NodeId, BrokerEpoch)>>,
    /// The image version at which each upload that is under way began.
    uploads: Mutex<Vec<u64>>,
    problems: Mutex<BTreeMap<Job, String>>,
}

/// The work that can have a problem.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Job {
    Access,
    Tier,
    Backup,
    Sweep,
}

/// An upload that is under way. No sweep takes its objects until this is dropped.
pub(crate) struct Upload<'a> {
    cx: &'a Context,
    pub(crate) version: u64,
}

impl Context {
    pub(crate) fn new(broker: Arc<Broker>, stores: Stores) -> Self {
        let interval = Layers::new(broker.cluster.controller.settings()).millis(REMOTE_LOG_MANAGER_TASK_INTERVAL_MS);
        let (claiming, sharers, uploads, problems) = Default::default();
        Self {
            broker,
            stores,
            interval,
            blocks: Semaphore::new(BLOCKS_AT_ONCE).into(),
            claiming,
            sharers,
            uploads,
            problems,
        }
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.broker.cluster
    }

    pub(crate) fn peers(&self) -> &Peers {
        self.cluster().controller.peers()
    }

    pub(crate) fn image(&self) -> Image {
        self.cluster().controller.image()
    }

    pub(crate) fn settings(&self) -> Layers<'_> {
        Layers::new(self.cluster().controller.settings())
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.cluster().controller.clock().now()
    }

    /// The time, if it is trusted enough to delete by (rule 16).
    pub(crate) fn expiry_time(&self) -> Option<Timestamp> {
        self.cluster().controller.clock().may_expire().then(|| self.now())
    }

    pub(crate) fn is_coordinator(&self, image: &Image) -> bool {
        backup_coordinator(image) == Some(self.cluster().id)
    }

    pub(crate) fn storage(&self) -> Result<&RemoteStorage> {
        let none = || format!("broker {} has no bucket; set remote.storage.url on every node", self.cluster().id);
        self.broker.remote_storage().map(|storage| &**storage).ok_or_else(|| Error::invalid(none()))
    }

    /// The bucket at a URL that an operator has given.
    pub(crate) fn bucket_at(&self, url: &str) -> Result<Bucket> {
        let url = url.parse::<BucketUrl>().map_err(|error| Error::invalid(error.to_string()))?;
        let own = self.broker.remote_storage().map(|storage| &storage.bucket).filter(|own| *own.url() == url);
        Ok(own.cloned().unwrap_or_else(|| Bucket::new(&self.stores, url)))
    }

    pub(crate) fn begin_upload(&self) -> Upload<'_> {
        let mut uploads = self.uploads.lock();
        let version = self.image().version();
        uploads.push(version);
        Upload { cx: self, version }
    }

    /// No upload that runs here, now or later, began before this image version.
    pub(crate) fn oldest_upload(&self) -> u64 {
        self.uploads.lock().iter().copied().fold(self.image().version(), u64::min)
    }

    /// Sets or clears a job's problem, and logs it when it comes and when it goes.
    pub(crate) fn set_problem(&self, job: Job, problem: Option<String>) {
        let mut problems = self.problems.lock();
        match (problems.remove(&job), &problem) {
            (None, Some(problem)) => warn!("{problem}"),
            (Some(problem), None) => info!("resolved: {problem}"),
            _ => {}
        }
        problems.extend(problem.map(|problem| (job, problem)));
    }

    /// The jobs' problems. A bucket that cannot be reached explains all the rest.
    pub(crate) fn problems(&self) -> Vec<String> {
        let (level, problems) = (self.image().level(), self.problems.lock());
        // A rolling upgrade may bring the URL, and waits for health at each node. Only a scheduled backup is missed so far.
        if level < Feature::BUCKET.level {
            return Vec::from_iter(problems.get(&Job::Backup).cloned());
        }
        problems.get(&Job::Access).map_or_else(|| problems.values().cloned().collect(), |cause| vec![cause.clone()])
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        let mut uploads = self.cx.uploads.lock();
        if let Some(place) = uploads.iter().position(|version| *version == self.version) {
            uploads.swap_remove(place);
        }
    }
}
