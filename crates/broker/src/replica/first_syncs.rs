//! Lets new logs wait for one sync of their whole file system, where each would otherwise take five fsyncs of its own.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// A sync of the file system also writes what other programs have left unsynced, so a log waits for it only this long.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// Counts the syncs of the file system that are under way.
#[derive(Default)]
pub(crate) struct FirstSyncs(watch::Sender<usize>);

/// One such sync, until it is dropped.
pub(crate) struct FirstSyncGuard(watch::Sender<usize>);

impl FirstSyncs {
    pub(crate) fn begin(&self) -> FirstSyncGuard {
        self.0.send_modify(|count| *count += 1);
        FirstSyncGuard(self.0.clone())
    }

    /// Waits until none is under way.
    pub(super) async fn wait(&self) {
        let _ = timeout(MAX_WAIT, self.0.subscribe().wait_for(|count| *count == 0)).await;
    }
}

impl Drop for FirstSyncGuard {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
