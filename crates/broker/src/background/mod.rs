//! What a broker does that no request asks for.

mod cleaner;
mod journal;
mod reports;
pub(crate) mod scrubber;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use raftsman_controller::Vitals;
use raftsman_host::task::blocking;
use raftsman_host::time;
use raftsman_host::timer::Timer;
use raftsman_metadata::settings::*;
use raftsman_replication::Writeback;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;
use tracing::warn;

use crate::cluster::Cluster;
use crate::replica::{Queues, Replica, Services};
use crate::storage::Disk;
use crate::tasks::Tasks;

/// How late a follower's lag, `flush.ms` or a checkpoint may be acted on.
const TICK: Duration = Duration::from_millis(50);
/// Background syncs run one after another, since a commit's sync queues behind all that the disk has been given. One
/// that has taken this long is no longer waited for, so that a slow log holds up no other.
const WRITEBACK_PATIENCE: Duration = Duration::from_millis(10);
const MAX_CONCURRENT_WRITEBACKS: usize = 4;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

/// What the background tasks share.
pub(crate) struct Background {
    cluster: Arc<Cluster>,
    disk: Arc<Disk>,
    services: Arc<Services>,
    settings: BackgroundSettings,
    tasks: Tasks,
    /// Ends a compaction pass early, since the broker is stopping.
    stop_compaction: AtomicBool,
}

struct BackgroundSettings {
    high_watermark_checkpoint_interval: Duration,
    retention_check_interval: Duration,
    scrub_interval: Duration,
    cleaner_enabled: bool,
}

impl Background {
    pub(crate) fn start(
        cluster: Arc<Cluster>,
        disk: Arc<Disk>,
        services: Arc<Services>,
        tasks: Tasks,
        queues: Queues,
    ) -> Arc<Self> {
        let settings = BackgroundSettings::new(Layers::new(cluster.controller.settings()));
        let cx = Arc::new(Self { cluster, disk, services, settings, tasks, stop_compaction: AtomicBool::new(false) });
        let (tasks, services, activity) = (&cx.tasks, cx.services.clone(), Arc::new(Notify::new()));
        tasks.spawn(tick(queues.to_tick, activity.clone()));
        tasks.spawn(store_high_watermarks(cx.clone(), activity));
        let filling = Arc::new(Notify::new());
        tasks.spawn(journal::commit(cx.clone(), queues.to_journal, filling.clone()));
        tasks.spawn(journal::release(cx.clone(), filling));
        tasks.spawn(journal::add_spare_files(services.clone()));
        tasks.spawn(write_back(queues.to_write_back));
        tasks.spawn(expire(cx.clone()));
        tasks.spawn(pulse(cx.clone()));
        tasks.spawn(reports::send_proposals(cx.cluster.clone(), queues.proposing));
        tasks.spawn(reports::send_failures(cx.cluster.clone(), queues.failed));
        tasks.spawn(scrubber::scrub_periodically(cx.clone()));
        tasks.spawn(scrubber::repair_on_request(cx.clone(), queues.to_scrub));
        tasks.spawn(cleaner::apply_retention(cx.clone()));
        tasks.spawn(async move { services.meters.topics.keep_history().await });
        cleaner::spawn_compaction(&cx);
        cx
    }

    pub(crate) fn stop_compaction(&self) {
        self.stop_compaction.store(true, Ordering::Relaxed);
    }
}

impl BackgroundSettings {
    fn new(layers: Layers<'_>) -> Self {
        Self {
            high_watermark_checkpoint_interval: layers.millis(REPLICA_HIGH_WATERMARK_CHECKPOINT_INTERVAL_MS),
            retention_check_interval: layers.millis(LOG_RETENTION_CHECK_INTERVAL_MS),
            scrub_interval: layers.millis(LOG_SCRUB_INTERVAL_MS),
            cleaner_enabled: layers.flag(LOG_CLEANER_ENABLE),
        }
    }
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
        let now = time::now();
        ticking.retain(|replica| replica.tick(now));
        activity.notify_one();
    }
}

async fn store_high_watermarks(cx: Arc<Background>, activity: Arc<Notify>) {
    let mut failing = false;
    loop {
        activity.notified().await;
        sleep(cx.settings.high_watermark_checkpoint_interval).await;
        let cx = cx.clone();
        let outcome = blocking(move || cx.disk.store_high_watermarks(&cx.cluster.view())).await;
        if let Some(error) = outcome.as_ref().err().filter(|_| !failing) {
            warn!("cannot store high watermarks, which a restart will then have to learn again: {error}");
        }
        failing = outcome.is_err();
    }
}

async fn write_back(mut due: UnboundedReceiver<(Arc<Replica>, Writeback)>) {
    let (mut running, mut timer, mut next_at) = (FuturesUnordered::new(), Timer::default(), time::now());
    loop {
        let next = async {
            timer.sleep_until(next_at).await;
            due.recv().await
        };
        tokio::select! {
            biased;
            Some(waited_for_until) = running.next() => {
                if waited_for_until == next_at {
                    next_at = time::now();
                }
            }
            Some((replica, work)) = next, if running.len() < MAX_CONCURRENT_WRITEBACKS => {
                next_at = time::now() + WRITEBACK_PATIENCE;
                running.push(async move { replica.write_back(work).map(|()| next_at).await });
            }
            else => return,
        }
    }
}

/// Shows the controller that the broker's threads still run, and how much room the disk has (rule 17).
async fn pulse(cx: Arc<Background>) {
    loop {
        cx.cluster.controller.vitals().handle_pulse(cx.services.space.room());
        sleep(Vitals::PULSE_INTERVAL).await;
    }
}

/// Frees what the logs keep for producers, and the caches for consumers, that have gone away.
async fn expire(cx: Arc<Background>) {
    loop {
        sleep(EXPIRY_INTERVAL).await;
        cx.services.remote.iter().for_each(|remote| remote.reader.expire());
        if cx.services.clock.may_expire() {
            let (view, now) = (cx.cluster.view(), cx.services.clock.now());
            blocking(move || view.replicas().for_each(|replica| replica.expire(now))).await;
        }
    }
}
