//! Reading every log now and then to find rot while other replicas still have the bytes, and repairing it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use raftsman_decisions::{RestoreReplica, WithdrawReplica};
use raftsman_host::task::blocking;
use raftsman_host::{thread, time};
use raftsman_ids::{Offset, PartitionId};
use raftsman_log::{Damage, LogError};
use raftsman_peer::broker::{CheckLog, ReadBatches};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;
use tracing::{error, info};

use super::Background;
use crate::replica::Replica;

/// The first round of scrubbing comes no later than this, so that a node which restarts every day is still scrubbed.
const FIRST_ROUND_AFTER: Duration = Duration::from_mins(15);
/// A round is spread over half of its interval, but is never slower than this.
const MIN_BYTES_PER_SECOND: f64 = 8e6;
/// Damage beyond this is not sent in one message. The log is copied afresh.
const MAX_REPAIR_BYTES: usize = 32 << 20;
/// How often damage is taken to the other replicas again, and the least time between checks of one replica.
const RETRY_PAUSE: Duration = Duration::from_secs(5);
const WHOLE_LOG: Range<Offset> = Offset(0)..Offset(i64::MAX);

pub(super) async fn scrub_periodically(cx: Arc<Background>) {
    let interval = cx.settings.scrub_interval;
    sleep(interval.min(FIRST_ROUND_AFTER)).await;
    loop {
        let (began, view) = (time::now(), cx.cluster.view());
        let total: u64 = view
            .replicas()
            .filter_map(|replica| replica.report(cx.cluster.epoch))
            .map(|report| report.size_bytes)
            .sum();
        let rate = MIN_BYTES_PER_SECOND.max(2.0 * total as f64 / interval.as_secs_f64());
        let stopping = cx.tasks.stopping.child_token();
        blocking(move || {
            let mut read = 0;
            let mut pace = |bytes: usize| {
                read += bytes;
                thread::sleep(Duration::from_secs_f64(read as f64 / rate).saturating_sub(time::since(began)));
                !stopping.is_cancelled()
            };
            let damaged = view
                .replicas()
                .filter(|replica| !replica.scrub(WHOLE_LOG, &mut pace).is_ok_and(|found| found.is_empty()));
            damaged.for_each(|replica| replica.request_scrub());
        })
        .await;
        sleep(interval.saturating_sub(time::since(began))).await;
    }
}

/// Checks and repairs the replicas that ask for it. Each has a task of its own, since one whose damage no replica can
/// repair keeps it for good.
pub(super) async fn repair_on_request(cx: Arc<Background>, mut to_scrub: UnboundedReceiver<PartitionId>) {
    while let Some(id) = to_scrub.recv().await {
        // A replica that has just been opened asks before the view shows it.
        cx.cluster.catch_up().await;
        if let Ok(replica) = cx.cluster.view().replica(id) {
            cx.tasks.spawn(Repair { cx: cx.clone(), replica: replica.clone() }.run());
        }
    }
}

/// The checking and repairing of one replica.
struct Repair {
    cx: Arc<Background>,
    replica: Arc<Replica>,
}

/// What came of trying to repair some damage, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RepairOutcome {
    Repaired,
    /// A replica in sync has the records, but in a form that cannot be written over the damage.
    NeedsFreshCopy,
    NoSoundCopy,
}

impl Repair {
    async fn run(self) {
        if self.replica.take_withdrawal() {
            self.withdraw().await;
            self.restore().await;
        }
        let mut span = self.replica.skipped_damage().unwrap_or(WHOLE_LOG);
        let (mut whole_checked_at, mut was_damaged) = (time::now(), false);
        while !self.replica.is_offline() {
            match find(&self.cx, &self.replica, span.clone()).await {
                Ok(damage) if damage.is_empty() => {
                    // The node may have stopped between repairing the damage and reading past it again.
                    if let Some(skipped) = self.replica.skipped_damage() {
                        self.reread_transactions(skipped.start).await;
                    }
                    break;
                }
                Ok(damage) => {
                    span = damage[0].offsets.start..damage[damage.len() - 1].offsets.end;
                    let is_news = self.announce(describe(&damage));
                    was_damaged = true;
                    if self.attempt(damage, is_news).await {
                        continue;
                    }
                }
                Err(LogError::Overtaken | LogError::Closed | LogError::Poisoned) => {}
                Err(error) => _ = self.announce(error.to_string()),
            }
            sleep(RETRY_PAUSE).await;
            if time::since(whole_checked_at) >= self.cx.settings.scrub_interval {
                (span, whole_checked_at) = (WHOLE_LOG, time::now());
            }
        }
        if !was_damaged {
            sleep(RETRY_PAUSE).await;
        } else if !self.replica.is_offline() {
            info!("{}: the damage is repaired", self.replica.name);
        }
        self.replica.finish_scrub();
    }

    /// Logs damage, and returns whether it had not been logged before.
    fn announce(&self, description: String) -> bool {
        let is_news = self.replica.record_damage(&description);
        if is_news {
            error!(
                "{}: the log is damaged ({description}); it is kept, and repaired if another replica can",
                self.replica.name
            );
        }
        is_news
    }

    /// Tries to repair the damage, and returns whether all is put right. The replica stands aside only for the length of
    /// an attempt: if every copy has the same damage, keeping them out of the ISR would stop writes and save nothing.
    async fn attempt(&self, damage: Vec<Damage>, is_news: bool) -> bool {
        let mut may_be_withdrawn = is_news && self.withdraw().await != Some(false);
        let (mut worst, mut first_mended) = (RepairOutcome::Repaired, None);
        for damage in damage {
            let (start, outcome) = (damage.offsets.start, self.repair(damage).await);
            first_mended = first_mended.or((outcome == RepairOutcome::Repaired).then_some(start));
            worst = worst.max(outcome);
        }
        if let Some(offset) = first_mended {
            self.reread_transactions(offset).await;
        }
        if worst == RepairOutcome::NeedsFreshCopy {
            may_be_withdrawn = true;
            let replica = self.replica.clone();
            if self.withdraw().await == Some(true)
                && self.leader_is_sound().await
                && blocking(move || replica.start_over()).await
            {
                worst = RepairOutcome::Repaired;
            }
        }
        if may_be_withdrawn {
            self.restore().await;
        }
        worst == RepairOutcome::Repaired
    }

    /// Has the controller take the replica out of the ISR, and returns whether another stands in. `None` if the
    /// controller did not say.
    async fn withdraw(&self) -> Option<bool> {
        let (node, broker_epoch, partition) = (self.cx.cluster.id, self.cx.cluster.epoch, self.replica.id);
        self.replica.set_withdrawn_for_repair(true);
        let has_stand_in = self.cx.cluster.submit(WithdrawReplica { node, broker_epoch, partition }).await.ok();
        self.replica.set_withdrawn_for_repair(has_stand_in != Some(false));
        has_stand_in
    }

    async fn restore(&self) {
        let (node, broker_epoch, partition) = (self.cx.cluster.id, self.cx.cluster.epoch, self.replica.id);
        while !self.replica.is_offline()
            && self.cx.cluster.submit(RestoreReplica { node, broker_epoch, partition }).await.is_err()
        {
            sleep(RETRY_PAUSE).await;
        }
        self.replica.set_withdrawn_for_repair(false);
    }

    async fn reread_transactions(&self, offset: Offset) {
        let replica = self.replica.clone();
        blocking(move || replica.reread_transactions(offset)).await;
    }

    async fn repair(&self, damage: Damage) -> RepairOutcome {
        let (image, damage) = (self.cx.cluster.controller.image(), Arc::new(damage));
        let Some(partition) = image.partition(self.replica.id) else { return RepairOutcome::NoSoundCopy };
        let mut outcome = RepairOutcome::NoSoundCopy;
        for &peer in partition
            .replicas
            .iter()
            .filter(|peer| **peer != self.cx.cluster.id && image.active_epoch(**peer).is_some())
        {
            let (offsets, max_bytes) = (damage.offsets.clone(), damage.size().min(MAX_REPAIR_BYTES));
            let request = ReadBatches { partition: self.replica.id, offsets, max_bytes };
            let Ok(Some(batches)) = self.cx.cluster.controller.peers().call(peer, request).await else { continue };
            let (replica, damage) = (self.replica.clone(), damage.clone());
            match blocking(move || replica.repair(&damage, &batches)).await {
                Some(true) => return RepairOutcome::Repaired,
                Some(false) if partition.isr.contains(&peer) => outcome = RepairOutcome::NeedsFreshCopy,
                Some(false) | None => {}
            }
        }
        outcome
    }

    /// Has the leader check its log, since this one may hold the last sound copy of something that the leader does not
    /// know it has lost.
    async fn leader_is_sound(&self) -> bool {
        let Some(leader) = self.replica.followed_leader() else { return false };
        self.cx.cluster.controller.peers().call(leader, CheckLog(self.replica.id)).await == Ok(true)
    }
}

/// Whether the whole log is sound. It is checked at full speed.
pub(crate) async fn is_sound(cx: &Background, replica: &Arc<Replica>) -> bool {
    let is_sound = find(cx, replica, WHOLE_LOG).await.is_ok_and(|damage| damage.is_empty());
    if !is_sound {
        replica.request_scrub();
    }
    is_sound
}

async fn find(cx: &Background, replica: &Arc<Replica>, offsets: Range<Offset>) -> Result<Vec<Damage>, LogError> {
    let (replica, stopping) = (replica.clone(), cx.tasks.stopping.child_token());
    blocking(move || replica.scrub(offsets, |_| !stopping.is_cancelled())).await
}

fn describe(damage: &[Damage]) -> String {
    let Damage { offsets, reason, .. } = &damage[0];
    let more = if damage.len() > 1 { format!(", and in {} more places", damage.len() - 1) } else { String::new() };
    format!("offsets {} to {}: {reason}{more}", offsets.start, offsets.end - 1)
}
