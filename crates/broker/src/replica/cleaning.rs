//! Removing records: by request, by retention and by compaction.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use kafka_protocol::ResponseError;
use raftsman_host::task::blocking;
use raftsman_host::time;
use raftsman_ids::{Offset, Timestamp};
use raftsman_log::{Compaction, LogError, StartJob};
use raftsman_replication::Writeback;
use tracing::{info, warn};

use super::{FetchEvent, LogFacts, Replica, State};

/// How often a deletion looks whether the followers have stored it. It is too rare to be worth a wake-up path.
const FOLLOWER_POLL: Duration = Duration::from_millis(10);
/// The longest that a deletion waits for a backup.
const BACKUP_WAIT: Duration = Duration::from_secs(5);

impl Replica {
    /// Deletes what lies before `offset`, or before the high watermark. Returns the log start once every member of
    /// the ISR has stored it, so that no failover brings the records back. `patience` bounds only the waits for a backup and
    /// for followers.
    pub async fn delete_records(
        self: &Arc<Self>,
        before: Option<Offset>,
        patience: Duration,
    ) -> Result<Offset, ResponseError> {
        let (epoch, start) = {
            let state = self.state.lock();
            let leader = state.machine.leader(None)?;
            if !state.settings.log.delete || state.leads_mirrored() {
                return Err(ResponseError::PolicyViolation);
            }
            (leader.epoch(), state.machine.check_deletion(before)?)
        };
        let began = time::now();
        self.outwait_backup(patience).await?;
        self.advance_start(start).await?;
        loop {
            let lowest = {
                let state = self.state.lock();
                state.machine.low_watermark(&LogFacts(&state.log), epoch)?.map(|local| local.min(state.log_start()))
            };
            match lowest.filter(|lowest| *lowest >= start) {
                Some(lowest) => return Ok(lowest),
                None if time::since(began) >= patience => return Err(ResponseError::RequestTimedOut),
                None => tokio::time::sleep(FOLLOWER_POLL).await,
            }
        }
    }

    /// Waits for a backup to upload the partition. One that takes long has to make its cut again instead.
    async fn outwait_backup(&self, patience: Duration) -> Result<(), ResponseError> {
        let began = time::now();
        while self.state.lock().backup_pins > 0 {
            match time::since(began) {
                waited if waited >= BACKUP_WAIT => break,
                waited if waited >= patience => return Err(ResponseError::RequestTimedOut),
                _ => tokio::time::sleep(FOLLOWER_POLL).await,
            }
        }
        let state = &mut *self.state.lock();
        state.broken_pins += u64::from(state.backup_pins > 0);
        Ok(())
    }

    /// Moves a leader's log start towards `start`, as far as the high watermark.
    pub async fn advance_start(self: &Arc<Self>, start: Offset) -> Result<(), ResponseError> {
        let start = start.min(self.state.lock().machine.high_watermark());
        self.advance_remote_start(start).await?;
        self.advance_local_start(start).await?;
        // The topic may have become tiered meanwhile.
        self.advance_remote_start(start).await
    }

    /// Removes the records below `start` from the disk, as far as the high watermark.
    pub async fn advance_local_start(self: &Arc<Self>, start: Offset) -> Result<(), ResponseError> {
        let (replica, now) = (self.clone(), self.services.clock.now());
        blocking(move || {
            let plan = |state: &mut State| state.log.plan_advance_start(start.min(state.machine.high_watermark()), now);
            let outcome = replica.move_start(plan);
            outcome.map(drop).map_err(|error| replica.handle_error(&mut replica.state.lock(), &error))
        })
        .await
    }

    /// Deletes the segments that have passed their retention. Only a leader does, and its followers take their log
    /// start from it (rule 16). A mirrored leader takes its own from the source, and the `archive` crate sees to a
    /// partition that uses the bucket. It blocks.
    pub(crate) fn apply_retention(self: &Arc<Self>) {
        let clock = &self.services.clock;
        let outcome = self.move_start(|state| match state.machine.leader(None) {
            Ok(leader) if !leader.epoch().is_mirrored() && !self.uses_bucket(state) => {
                state.log.plan_retention(state.machine.high_watermark(), clock.now(), clock.may_expire())
            }
            _ => Ok(None),
        });
        match outcome {
            Ok(Some(start)) => {
                info!("{}: the log starts at {start}, because older segments passed their retention", self.name)
            }
            Ok(None) | Err(LogError::Overtaken | LogError::Closed) => {}
            Err(error) => _ = self.handle_error(&mut self.state.lock(), &error),
        }
    }

    /// Moves the log start as `plan` says, and returns the new start if it moved.
    fn move_start(
        self: &Arc<Self>,
        plan: impl FnOnce(&mut State) -> Result<Option<StartJob>, LogError>,
    ) -> Result<Option<Offset>, LogError> {
        let Some(job) = plan(&mut self.state.lock())? else { return Ok(None) };
        if job.awaits_checkpoint() {
            self.in_sync_turn(|| self.run_sync(Writeback::Checkpoint, time::now()))?;
        }
        let outcome = job.run();
        let mut state = self.state.lock();
        let mut deleted = state.log.finish_start(outcome)?;
        state.subscribers.notify(FetchEvent::Changed);
        let start = state.log.start_offset();
        drop(state);
        if !deleted.is_empty() {
            // One step is enough for all but a mass deletion. The deleter meets any lasting error again, and logs it.
            let _ = deleted.rename_some();
            let services = self.services.clone();
            self.services.runtime.spawn(async move { services.deleter.delete_segments(deleted).await });
        }
        Ok(Some(start))
    }

    /// Runs one compaction pass if one is due, and returns whether it got further. Tombstones and markers from
    /// `copied_end` on stay. It blocks.
    pub(crate) fn compact(self: &Arc<Self>, copied_end: Offset, memory: usize, stop: &AtomicBool) -> bool {
        let outcome = self.run_compaction(copied_end, memory, stop);
        let state = &mut *self.state.lock();
        match outcome {
            Ok(first_dirty) => {
                state.faults.cleaning_error = None;
                first_dirty.is_some_and(|next| std::mem::replace(&mut state.first_dirty, next) < next)
            }
            Err(LogError::Overtaken | LogError::Closed) => false,
            Err(error) => {
                self.handle_error(state, &error);
                if state.faults.cleaning_error.replace(error.to_string()).is_none() {
                    warn!("{}: cannot be compacted, and will be tried again: {error}", self.name);
                }
                false
            }
        }
    }

    fn run_compaction(
        self: &Arc<Self>,
        copied_end: Offset,
        memory: usize,
        stop: &AtomicBool,
    ) -> Result<Option<Offset>, LogError> {
        self.scan_for_gaps()?;
        if self.state.lock().log.compaction_awaits_sync() {
            self.in_sync_turn(|| self.run_sync(Writeback::Sync, time::now()))?;
        }
        let planned = {
            let state = &mut *self.state.lock();
            // Only a clock that is not in doubt can tell that a record is old enough to go (rule 16).
            if !state.settings.log.min_compaction_lag.is_zero() && !self.services.clock.may_expire() {
                return Ok(None);
            }
            // A tombstone cannot reach the values in the bucket.
            if state.backup_pins > 0 || state.log_start() < state.log.start_offset() {
                return Ok(None);
            }
            // The checkpoint may date from before the log started over.
            state.first_dirty = state.first_dirty.min(state.log.compacted_end());
            state.log.plan_compaction(
                state.first_dirty,
                state.machine.high_watermark(),
                copied_end,
                memory,
                self.services.clock.now(),
            )?
        };
        let Some(mut job) = planned else { return Ok(None) };
        loop {
            let outcome = job.run(stop);
            match self.state.lock().log.finish_compaction(outcome)? {
                Compaction::Continue(next) => job = next,
                Compaction::Done { first_dirty } => return Ok(Some(first_dirty)),
            }
        }
    }

    /// Where the next compaction begins.
    pub(crate) fn first_dirty(&self) -> Option<Offset> {
        let state = self.state.lock();
        (!state.machine.is_offline()).then(|| state.first_dirty.max(state.log.start_offset()))
    }

    /// Makes compaction go on from `offset` if that lies in the log, and returns whether it does. If not, or for
    /// `None`, compaction begins again at the log start, which is always safe.
    pub(crate) fn resume_compaction(&self, offset: Option<Offset>) -> bool {
        let mut state = self.state.lock();
        let offset = offset.filter(|offset| (state.log.start_offset()..=state.log.end_offset()).contains(offset));
        state.first_dirty = offset.unwrap_or(state.log.start_offset());
        offset.is_some()
    }

    /// Frees what the log keeps for producers and readers that have gone away.
    pub(crate) fn expire(&self, now: Timestamp) {
        self.state.lock().log.expire(now);
    }
}
