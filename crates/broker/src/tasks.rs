//! The broker's long-lived tasks, which a stop ends and waits for.

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone)]
pub(crate) struct Tasks {
    pub(crate) runtime: Handle,
    pub(crate) stopping: CancellationToken,
    tracker: TaskTracker,
}

impl Tasks {
    pub(crate) fn new() -> Self {
        Self { runtime: Handle::current(), stopping: CancellationToken::new(), tracker: TaskTracker::new() }
    }

    /// Runs `task` until the broker stops.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stopping.child_token().run_until_cancelled_owned(task));
    }

    /// Runs a task that must not be dropped half done. It has to watch `stopping` itself.
    pub(crate) fn spawn_to_completion(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(task);
    }

    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}
