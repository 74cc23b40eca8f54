//! Damage in a replica's log: finding it, and giving another replica the bytes to repair its own.

use std::ops::Range;
use std::sync::Arc;

use raftsman_ids::Offset;
use raftsman_log::{Damage, LogError};

use super::reading::SCAN_BYTES;
use super::{Replica, State};

/// What is wrong with a replica's log, for `cluster health`.
#[derive(Clone, Default)]
pub(crate) struct LogFaults {
    pub(crate) damage: Option<String>,
    pub(crate) cleaning_error: Option<String>,
    /// Why the replica is offline.
    pub(crate) failure: Option<String>,
}

impl Replica {
    /// Has the log checked now, rather than when its turn comes.
    pub(crate) fn request_scrub(&self) {
        self.queue_scrub(&mut self.state.lock());
    }

    pub(super) fn queue_scrub(&self, state: &mut State) {
        let offer = state.read_offer();
        if !std::mem::replace(&mut state.is_queued_for_scrub, true) {
            let _ = self.services.to_scrub.send(self.id);
            state.announce_offer(offer);
        }
    }

    /// Ends a requested scrub, which found nothing wrong or repaired it all.
    pub(crate) fn finish_scrub(&self) {
        let mut state = self.state.lock();
        let offer = state.read_offer();
        (state.is_queued_for_scrub, state.faults.damage) = (false, None);
        state.announce_offer(offer);
    }

    /// Notes whether the scrubber has withdrawn the replica, so that nothing else has it readmitted meanwhile.
    pub(crate) fn set_withdrawn_for_repair(&self, is_withdrawn: bool) {
        self.state.lock().is_withdrawn_for_repair = is_withdrawn;
    }

    /// Where a replay had to skip damage, if that has yet to be made good.
    pub(crate) fn skipped_damage(&self) -> Option<Range<Offset>> {
        self.state.lock().log.skipped_damage()
    }

    /// Notes damage for `cluster health`, and returns whether it had not been noted before.
    pub(crate) fn record_damage(&self, description: &str) -> bool {
        let mut state = self.state.lock();
        let (offer, earlier) = (state.read_offer(), state.faults.damage.replace(description.to_owned()));
        state.announce_offer(offer);
        earlier.as_deref() != Some(description)
    }

    pub(crate) fn faults(&self) -> LogFaults {
        self.state.lock().faults.clone()
    }

    /// Checks the segments that hold `offsets`. `pace` is told of each batch, and ends the work by returning false.
    /// It blocks.
    pub(crate) fn scrub(
        &self,
        offsets: Range<Offset>,
        mut pace: impl FnMut(usize) -> bool,
    ) -> Result<Vec<Damage>, LogError> {
        let (mut next, end) = (offsets.start, offsets.end.min(self.state.lock().log.end_offset()));
        let (mut found, mut goes_on) = (Vec::new(), true);
        while next < end {
            let Some(job) = self.state.lock().log.plan_scrub(next)? else { break };
            let segment_end = job.end();
            match job.run(|bytes| {
                goes_on = pace(bytes);
                goes_on
            }) {
                Err(LogError::Overtaken) if goes_on => continue,
                outcome => found.extend(outcome?),
            }
            next = segment_end;
        }
        Ok(found)
    }

    /// The batches that hold `offsets`, if this log has them all, they are sound, and they are no larger than
    /// `max_bytes` by more than a batch. It blocks.
    pub(crate) fn sound_batches(&self, offsets: Range<Offset>, max_bytes: usize) -> Option<Vec<u8>> {
        let holds_all =
            |state: &State| state.log.start_offset() <= offsets.start && state.log.end_offset() >= offsets.end;
        if !holds_all(&self.state.lock()) {
            return None;
        }
        let mut batches = Vec::new();
        let scanned = self.scan(offsets.start, offsets.end, SCAN_BYTES, |batch| {
            batches.extend(batch.as_bytes());
            (batches.len() > max_bytes).then_some(())
        });
        scanned.ok().map(|_| batches)
    }

    /// Writes another replica's batches over `damage`, and returns whether they fit. `None` after an error. It blocks.
    pub(crate) fn repair(self: &Arc<Self>, damage: &Damage, batches: &[u8]) -> Option<bool> {
        self.state.lock().log.prepare_repair(damage.offsets.clone(), batches);
        self.in_sync_turn(|| {
            let outcome = damage.repair(batches);
            let state = &mut *self.state.lock();
            state.log.finish_repair(outcome).inspect_err(|error| _ = self.handle_error(state, error)).ok()
        })
    }

    /// Empties the log, to copy it afresh. It does so only while the controller counts on it for nothing, and
    /// returns whether it did. It blocks.
    pub(crate) fn start_over(self: &Arc<Self>) -> bool {
        self.in_sync_turn(|| {
            let state = &mut *self.state.lock();
            let is_withdrawn = state.machine.is_withdrawn();
            if is_withdrawn {
                let outcome = state.log.discard_all(self.services.clock.now());
                self.finish_truncation(state, outcome);
            }
            is_withdrawn
        })
    }
}
