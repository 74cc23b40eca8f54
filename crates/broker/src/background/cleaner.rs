//! Retention and compaction.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use raftsman_host::sync::JobLock;
use raftsman_host::task::{block_on, blocking};
use raftsman_ids::{Offset, PartitionId};
use raftsman_metadata::settings::{LOG_CLEANER_BACKOFF_MS, LOG_CLEANER_DEDUPE_BUFFER_SIZE, LOG_CLEANER_THREADS};
use raftsman_peer::broker::ReadCopiedEnd;
use tokio::time::sleep;
use tracing::warn;

use super::Background;
use crate::replica::Replica;
use crate::tasks::Tasks;
use crate::view::View;

/// A higher `log.cleaner.threads` counts as this, which leaves blocking threads for syncs and reads.
const MAX_THREADS: usize = 64;

pub(super) async fn apply_retention(cx: Arc<Background>) {
    loop {
        sleep(cx.settings.retention_check_interval).await;
        let view = cx.cluster.view();
        blocking(move || view.replicas().for_each(|replica| replica.apply_retention())).await;
    }
}

/// Starts the log cleaner, which keeps a round going for each of its threads. A round is never dropped half done, since a
/// stop must store how far it got.
pub(super) fn spawn_compaction(cx: &Arc<Background>) {
    let cleaner = Arc::new(Cleaner { cx: cx.clone(), busy: Mutex::default(), checkpoint: JobLock::default() });
    cx.tasks.spawn_to_completion(async move {
        let (Background { tasks: Tasks { stopping, .. }, cluster, .. }, mut rounds) =
            (&*cleaner.cx, FuturesUnordered::new());
        loop {
            let threads = cleaner.threads();
            while !stopping.is_cancelled() && rounds.len() < threads.max(1) {
                let cleaner = cleaner.clone();
                rounds.push(async move {
                    if !blocking(move || cleaner.round(threads)).await {
                        let backoff = cluster.layers(&cluster.view().image).millis(LOG_CLEANER_BACKOFF_MS);
                        stopping.run_until_cancelled(sleep(backoff)).await;
                    }
                });
            }
            if rounds.next().await.is_none() {
                return;
            }
        }
    });
}

/// How far a pass may remove tombstones and markers (rule 15). Only the leader knows who is still copying, and a
/// follower heeds it too, since it may be the next to lead them. It blocks.
fn copied_end(cx: &Background, replica: &Replica) -> Offset {
    // Tombstones and markers go by age, so none does while the clock is in doubt (rule 16).
    if !cx.services.clock.may_expire() {
        return Offset(0);
    }
    let ask_leader = || {
        let leader = replica.followed_leader().filter(|_| replica.has_expired_tombstones())?;
        let answer = cx
            .tasks
            .stopping
            .run_until_cancelled(cx.cluster.controller.peers().call_while_active(leader, ReadCopiedEnd(replica.id)));
        block_on(answer)?.ok()?
    };
    replica.copied_end().or_else(ask_leader).unwrap_or(Offset(0))
}

struct Cleaner {
    cx: Arc<Background>,
    /// The logs that a thread has taken.
    busy: Mutex<HashSet<PartitionId>>,
    checkpoint: JobLock<Checkpoint>,
}

/// What is known of `cleaner-offset-checkpoint`.
#[derive(Default)]
struct Checkpoint {
    has_been_read: bool,
    cannot_store: bool,
}

impl Cleaner {
    fn threads(&self) -> usize {
        let cluster = &self.cx.cluster;
        let threads = cluster.layers(&cluster.view().image).size(LOG_CLEANER_THREADS).min(MAX_THREADS);
        if self.cx.settings.cleaner_enabled { threads } else { 0 }
    }

    /// Gives one pass to every log that is due and that no other thread has, so that none holds up another. Returns
    /// whether any got further.
    fn round(&self, threads: usize) -> bool {
        let (cx, view) = (&*self.cx, self.cx.cluster.view());
        {
            let mut checkpoint = self.checkpoint.lock();
            checkpoint.heal(cx, &view);
            checkpoint.store(cx);
        }
        let memory = cx.cluster.layers(&view.image).size(LOG_CLEANER_DEDUPE_BUFFER_SIZE);
        // Compaction writes before it frees, and the reserve is not its to use.
        let goes_on =
            |_: &_| threads > 0 && !cx.stop_compaction.load(Ordering::Relaxed) && !cx.services.space.is_full();
        let taken = view.compacted_replicas().take_while(goes_on).filter(|replica| self.busy.lock().insert(replica.id));
        let compacted = taken.filter(|replica| {
            let got_further = replica.compact(copied_end(cx, replica), memory / threads, &cx.stop_compaction);
            self.busy.lock().remove(&replica.id);
            got_further
        });
        let advanced = compacted.inspect(|_| cx.services.meters.compactions.add(1)).count();
        cx.services.meters.cleaner_rounds.add(1);
        if advanced > 0 {
            self.checkpoint.lock().store(cx);
        }
        advanced > 0
    }
}

impl Checkpoint {
    /// At startup, takes the entries that lie within their logs. Later the file is only ever behind memory, so an
    /// entry that differs from what was written has been edited, and nothing vouches for it.
    fn heal(&mut self, cx: &Background, view: &View) {
        let is_startup = !std::mem::replace(&mut self.has_been_read, true);
        let (written, found) = cx.disk.cleaner_offsets.reload();
        let mut faults: Vec<String> = found.garbled.into_iter().filter(|_| is_startup || written.is_some()).collect();
        for replica in view.compacted_replicas() {
            let Some(&offset) = found.offsets.get(&replica.name) else { continue };
            let is_known =
                !is_startup && written.as_ref().is_none_or(|written| written.get(&replica.name) == Some(&offset));
            if !is_known && !replica.resume_compaction(is_startup.then_some(offset)) {
                faults.push(format!("{} was not cleaned up to {offset}", replica.name));
            }
        }
        if let Some(first) = faults.first() {
            let count = faults.len();
            warn!(
                "cleaner-offset-checkpoint had {count} bad entries ({first}); it is rewritten, and no log is the worse"
            );
        }
    }

    fn store(&mut self, cx: &Background) {
        let outcome = cx.disk.store_cleaner_offsets(&cx.cluster.view());
        if let Some(error) = outcome.as_ref().err().filter(|_| !self.cannot_store) {
            warn!("cannot store how far logs are compacted, so a restart will compact them again: {error}");
        }
        self.cannot_store = outcome.is_err();
    }
}
