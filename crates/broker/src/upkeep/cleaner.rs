//! Retention and compaction, one replica after another.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use raftsman_ids::Offset;
use raftsman_peer::broker::ReadCopiedEnd;
use tokio::time::sleep;
use tracing::warn;

use crate::blocking;
use crate::node::Node;
use crate::replica::Replica;
use crate::view::View;

pub(super) async fn apply_retention(node: Arc<Node>) {
    loop {
        sleep(node.settings.retention_check_interval).await;
        let view = node.view();
        blocking(move || view.replicas().for_each(|replica| replica.apply_retention())).await;
    }
}

/// A round is never dropped half done, since a stop must store how far it got.
pub(super) fn spawn_compaction(node: &Arc<Node>) {
    let mut cleaner = Cleaner { node: node.clone(), has_read_checkpoint: false, cannot_store: false };
    node.tasks.spawn(async move {
        loop {
            let got_further;
            (got_further, cleaner) = blocking(move || (cleaner.round(), cleaner)).await;
            let Node { stopping, settings, .. } = &*cleaner.node;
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
fn copied_end(node: &Node, replica: &Replica) -> Offset {
    // They go by age, so none does while the clock is in doubt (rule 16).
    if !node.services.clock.may_expire() {
        return Offset(0);
    }
    let ask_leader = || {
        let leader = replica.followed_leader().filter(|_| replica.has_expired_tombstones())?;
        let answer = node
            .stopping
            .run_until_cancelled(node.controller.peers().call_while_active(leader, ReadCopiedEnd(replica.id)));
        node.runtime.block_on(answer)?.ok()?
    };
    replica.copied_end().or_else(ask_leader).unwrap_or(Offset(0))
}

struct Cleaner {
    node: Arc<Node>,
    has_read_checkpoint: bool,
    cannot_store: bool,
}

impl Cleaner {
    /// Gives every log that is due one pass, so that none holds up another. Returns whether any got further.
    fn round(&mut self) -> bool {
        let (node, view) = (self.node.clone(), self.node.view());
        self.heal_checkpoint(&view);
        self.store_checkpoint();
        // Compaction writes before it frees, and the reserve is not its to use.
        let goes_on = |_: &_| {
            node.settings.cleaner_enabled
                && !node.stop_compaction.load(Ordering::Relaxed)
                && !node.services.space.is_full()
        };
        let replicas = view.compacted_replicas().take_while(goes_on);
        let compacted = replicas.filter(|replica| {
            replica.compact(copied_end(&node, replica), node.settings.cleaner_memory, &node.stop_compaction)
        });
        let advanced = compacted.inspect(|_| node.services.meters.compactions.add(1)).count();
        node.services.meters.cleaner_rounds.add(1);
        if advanced > 0 {
            self.store_checkpoint();
        }
        advanced > 0
    }

    /// At startup, takes the entries that lie within their logs. Later the file is only ever behind memory, so an
    /// entry that differs from what was written has been edited, and nothing vouches for it.
    fn heal_checkpoint(&mut self, view: &View) {
        let is_startup = !std::mem::replace(&mut self.has_read_checkpoint, true);
        let (written, found) = self.node.disk.cleaner_offsets.reload();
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
        let outcome = self.node.disk.store_cleaner_offsets(&self.node.view());
        if let Some(error) = outcome.as_ref().err().filter(|_| !self.cannot_store) {
            warn!("cannot store how far logs are compacted, so a restart will compact them again: {error}");
        }
        self.cannot_store = outcome.is_err();
    }
}
