//! What the tasks of one mirror share on a broker.

use std::sync::Arc;

use raftsman_broker::{Broker, Cluster};
use raftsman_metadata::Mirror;
use tokio::sync::Semaphore;

use crate::source::Source;

pub(crate) struct Context {
    pub(crate) broker: Arc<Broker>,
    /// The mirror as it was when its tasks began. They begin again when its source or its choice of names changes.
    pub(crate) mirror: Arc<Mirror>,
    pub(crate) source: Source,
    /// The turns of all the broker's comparisons, which bound their memory.
    pub(crate) comparisons: Arc<Semaphore>,
}

impl Context {
    pub(crate) fn cluster(&self) -> &Cluster {
        &self.broker.cluster
    }

    pub(crate) fn name(&self) -> &str {
        &self.mirror.name
    }
}
