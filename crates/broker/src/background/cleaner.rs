//! Retention and compaction, one replica after another.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use raftsman_host::task::{block_on, blocking};
use raftsman_ids::Offset;
use raftsman_peer::broker::ReadCopiedEnd;
use tokio::time::sleep;
use tracing::warn;

use super::Background;
use crate::replica::Replica;
use crate::tasks::Tasks;
use crate::view::View;

pub(super) async fn apply_retention(cx: Arc<Background>) {
    loop {
        sleep(cx.settings.retention_check_interval).await;
        let view = cx.cluster.view();
        blocking(move || view.replicas().for_each(|replica| replica.apply_retention())).await;
    }
}

/// Starts the log cleaner. A round is never dropped half done, since a stop must store how far it got.
pub(super) fn spawn_compaction(cx: &Arc<Background>) {
    let mut cleaner = Cleaner { cx: cx.clone(), has_read_checkpoint: false, cannot_store: false };
    cx.tasks.spawn_to_completion(async move {
        loop {
            let got_further;
            (got_further, cleaner) = blocking(move || (cleaner.round(), cleaner)).await;
            let Background { tasks: Tasks { stopping, .. }, settings, .. } = &*cleaner.cx;
            if stopping.is_cancelled()
                || (!got_further && stopping.run_until_cancelled(sleep(settings.cleaner_backoff)).await.is_none())
            {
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
    has_read_checkpoint: bool,
    cannot_store: bool,
}

impl Cleaner {
    /// Gives every log that is due one pass, so that none holds up another. Returns whether any got further.
    fn round(&mut self) -> bool {
        let (cx, view) = (self.cx.clone(), self.cx.cluster.view());
        self.heal_checkpoint(&view);
        self.store_checkpoint();
        // Compaction writes before it frees, and the reserve is not its to use.
        let goes_on = |_: &_| {
            cx.settings.cleaner_enabled && !cx.stop_compaction.load(Ordering::Relaxed) && !cx.services.space.is_full()
        };
        let replicas = view.compacted_replicas().take_while(goes_on);
        let compacted = replicas.filter(|replica| {
            replica.compact(copied_end(&cx, replica), cx.settings.cleaner_memory, &cx.stop_compaction)
        });
        let advanced = compacted.inspect(|_| cx.services.meters.compactions.add(1)).count();
        cx.services.meters.cleaner_rounds.add(1);
        if advanced > 0 {
            self.store_checkpoint();
        }
        advanced > 0
    }

    /// At startup, takes the entries that lie within their logs. Later the file is only ever behind memory, so an
    /// entry that differs from what was written has been edited, and nothing vouches for it.
    fn heal_checkpoint(&mut self, view: &View) {
        let is_startup = !std::mem::replace(&mut self.has_read_checkpoint, true);
        let (written, found) = self.cx.disk.cleaner_offsets.reload();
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

    fn store_checkpoint(&mut self) {
        let outcome = self.cx.disk.store_cleaner_offsets(&self.cx.cluster.view());
        if let Some(error) = outcome.as_ref().err().filter(|_| !self.cannot_store) {
            warn!("cannot store how far logs are compacted, so a restart will compact them again: {error}");
        }
        self.cannot_store = outcome.is_err();
    }
}
