//! What a broker does that no request asks for.

mod cleaner;
mod reports;
pub(crate) mod scrubber;

use std::sync::Arc;
use std::time::{Duration, Instant};

use raftsman_replication::Writeback;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;
use tracing::warn;

use crate::blocking;
use crate::node::Node;
use crate::replica::{Queues, Replica};

/// How late a follower's lag, `flush.ms` or a checkpoint may be acted on.
const TICK: Duration = Duration::from_millis(50);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) fn spawn(node: &Arc<Node>, queues: Queues) {
    let activity = Arc::new(Notify::new());
    node.spawn(tick(queues.to_tick, activity.clone()));
    node.spawn(store_high_watermarks(node.clone(), activity));
    node.spawn(write_back(queues.to_write_back));
    node.spawn(expire(node.clone()));
    node.spawn(reports::send_proposals(node.clone(), queues.proposing));
    node.spawn(reports::send_failures(node.clone(), queues.failed));
    node.spawn(scrubber::patrol(node.clone()));
    node.spawn(scrubber::attend(node.clone(), queues.to_scrub));
    node.spawn(cleaner::apply_retention(node.clone()));
    let services = node.services.clone();
    node.spawn(async move { services.meters.topics.keep_history().await });
    cleaner::spawn_compaction(node);
}

/// Runs the timers of the replicas that have any. With none, it sleeps.
async fn tick(mut arrivals: UnboundedReceiver<Arc<Replica>>, activity: Arc<Notify>) {
    let mut ticking = Vec::new();
    loop {
        if ticking.is_empty() {
            ticking.extend(arrivals.recv().await);
        }
        sleep(TICK).await;
        ticking.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
        let now = Instant::now();
        ticking.retain(|replica| replica.tick(now));
        activity.notify_one();
    }
}

async fn store_high_watermarks(node: Arc<Node>, activity: Arc<Notify>) {
    let mut failing = false;
    loop {
        activity.notified().await;
        sleep(node.settings.high_watermark_checkpoint_interval).await;
        let node = node.clone();
        let outcome = blocking(move || node.disk.store_high_watermarks(&node.view())).await;
        if let Some(error) = outcome.as_ref().err().filter(|_| !failing) {
            warn!("cannot store high watermarks, which a restart will then have to learn again: {error}");
        }
        failing = outcome.is_err();
    }
}

/// One log at a time, so that writeback is steady and leaves the disk to syncs that someone waits for.
async fn write_back(mut due: UnboundedReceiver<(Arc<Replica>, Writeback)>) {
    while let Some((replica, work)) = due.recv().await {
        replica.write_back(work).await;
    }
}

async fn expire(node: Arc<Node>) {
    loop {
        sleep(EXPIRY_INTERVAL).await;
        node.sessions.evict_idle(Instant::now());
        if node.services.clock.may_expire() {
            let (view, now) = (node.view(), node.services.clock.now());
            blocking(move || view.replicas().for_each(|replica| replica.expire(now))).await;
        }
    }
}
