//! Committing through the journal, and freeing its files by syncing the segments that they stand in for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use raftsman_host::task::blocking;
use raftsman_host::time;
use raftsman_ids::PartitionId;
use raftsman_log::JournalJob;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::coop::consume_budget;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout_at};
use tracing::warn;

use super::Background;
use crate::replica::{Journaling, Replica, Services};
use crate::view::View;

/// After the journal has failed, logs sync their own files for this long.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);
/// The pause after a release that a failed log has held back.
const RELEASE_PAUSE: Duration = Duration::from_millis(100);
/// A release syncs one log at a time for each of this many that it has to sync, within these bounds. So a few busy logs
/// leave the disk to commits, and thousands are done before the journal is full.
const LOGS_FOR_EACH_SYNC: usize = 32;
const CONCURRENT_SYNCS: (usize, usize) = (1, 32);

/// Makes every replica that is waiting durable with one sync, again and again.
pub(super) async fn commit(
    cx: Arc<Background>,
    mut due: UnboundedReceiver<(Arc<Replica>, Instant)>,
    filling: Arc<Notify>,
) {
    let (mut waiting, mut group, mut failed_at) = (Vec::new(), Vec::<Journaling>::new(), None);
    while due.recv_many(&mut waiting, usize::MAX).await > 0 {
        // Whatever else has arrived is appended first, and shares the sync.
        yield_now().await;
        waiting.extend(std::iter::from_fn(|| due.try_recv().ok()));
        for (replica, asked_at) in waiting.drain(..) {
            group.extend(replica.plan_journal(asked_at));
            consume_budget().await;
        }
        if !group.is_empty() && failed_at.is_none_or(|at| time::since(at) >= FAILURE_PAUSE) {
            let services = cx.services.clone();
            let write = blocking(move || {
                let jobs = group.iter_mut().map(|one| &mut one.job);
                (services.meters.fsyncs.time(|| JournalJob::run_all(&services.journal, jobs)), group)
            });
            let outcome;
            (outcome, group) = cx.services.vitals.watch_sync(write).await;
            if let Some(error) = outcome.as_ref().err().filter(|_| failed_at.is_none()) {
                warn!("logs sync their own files while the journal fails: {error}");
            }
            if outcome.as_ref().is_ok_and(|needs| needs.spare_file) {
                cx.services.want_journal_file();
            }
            if outcome.as_ref().is_ok_and(|needs| needs.release) {
                filling.notify_one();
            }
            failed_at = outcome.err().map(|_| time::now());
        }
        let now = time::now();
        for journaling in group.drain(..) {
            journaling.finish(now);
            consume_budget().await;
        }
    }
}

/// Makes the journal's files before commits need them.
pub(super) async fn add_spare_files(services: Arc<Services>) {
    let mut is_failing = false;
    loop {
        let journal = services.journal.clone();
        services.journal_wants_file.notified().await;
        let outcome = blocking(move || journal.add_spare_file()).await;
        match &outcome {
            Ok(true) => services.want_journal_file(),
            Ok(false) => {}
            Err(error) => {
                if !is_failing {
                    warn!("logs sync their own files while the journal cannot grow: {error}");
                }
                sleep(FAILURE_PAUSE).await;
            }
        }
        is_failing = outcome.is_err();
    }
}

/// Frees the journal's files when it is filling. At each retention check it also removes those that were used, so
/// that no record lives on there for long after it is deleted.
pub(super) async fn release(cx: Arc<Background>, filling: Arc<Notify>) {
    let mut sweep_at = time::now() + cx.settings.retention_check_interval;
    loop {
        let is_sweep = timeout_at(sweep_at.into(), filling.notified()).await.is_err() || time::now() >= sweep_at;
        let journal = cx.services.journal.clone();
        let (mut sealed, journal) = blocking(move || (journal.seal(is_sweep), journal)).await;
        cx.cluster.catch_up().await;
        let (view, count) = (cx.cluster.view(), sealed.partitions.len());
        let syncs = stream::iter(std::mem::take(&mut sealed.partitions)).map(|id| sync_segments(&view, id));
        let at_once = (count / LOGS_FOR_EACH_SYNC).clamp(CONCURRENT_SYNCS.0, CONCURRENT_SYNCS.1);
        sealed.partitions = syncs.buffer_unordered(at_once).filter_map(std::future::ready).collect().await;
        let is_held_back = sealed.partitions.len() < count;
        let removal = blocking(move || {
            journal.release(sealed);
            is_sweep.then(|| journal.remove_unneeded())
        });
        if let Some(outcome) = removal.await {
            outcome.unwrap_or_else(|error| warn!("cannot remove the journal's files: {error}"));
            sweep_at = time::now() + cx.settings.retention_check_interval;
            cx.services.want_journal_file();
        }
        if is_held_back {
            sleep(RELEASE_PAUSE).await;
        }
    }
}

/// Returns the partition once it can do without its entries. A log that has failed or would not open needs them until it
/// has been opened again. One that has left the broker was deleted, or was synced as it was set aside.
async fn sync_segments(view: &View, id: PartitionId) -> Option<PartitionId> {
    match view.replica(id) {
        Ok(replica) => replica.sync_segments().await,
        Err(_) => !view.unopened.contains_key(&id),
    }
    .then_some(id)
}
