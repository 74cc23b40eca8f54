//! What a leader gives to consumers and followers.

use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset, Removals, Timestamp};
use raftsman_log::{AbortedIndex, ConsumerRead, Log, LogError, LookupJob, Read, Slice, TimestampAndOffset};
use raftsman_records::{Batch, Batches, NO_TIMESTAMP, Record};
use raftsman_replication::{Divergence, Position, Verdict};

use super::{Epochs, Isolation, Replica, Role, State};
use crate::blocking;

/// How much of the log is in memory at a time while the broker reads it for itself.
pub(super) const SCAN_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reader {
    Consumer,
    Follower(NodeId, BrokerEpoch),
}

/// One partition of a fetch.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub(crate) leader_epoch: Option<LeaderEpoch>,
    pub(crate) position: Position,
    /// What a follower has on disk.
    pub(crate) synced_end: Option<Offset>,
    /// The follower's own.
    pub(crate) log_start: Offset,
    pub(crate) isolation: Isolation,
    /// Whether a consumer may be sent an empty batch, to move it to the end of a log whose last records are gone.
    pub(crate) takes_empty_batch: bool,
}

pub(crate) struct Reading {
    pub(crate) high_watermark: Offset,
    pub(crate) last_stable_offset: Offset,
    /// For a reader who must skip them, if the log has any.
    pub(crate) aborted: Option<Box<AbortedIndex>>,
    pub(crate) log_start: Offset,
    pub(crate) out_of_range: bool,
    pub(crate) divergence: Option<Divergence>,
    /// For a follower that has yet to say that it reached it.
    pub(crate) epoch_start: Option<Offset>,
    /// For a follower, whose records count only once they are on its disk (rule 12).
    pub(crate) awaits_syncs: bool,
    /// For a follower whose log ends below them (rule 15).
    pub(crate) removals: Option<Removals>,
    pub(crate) records: Option<Slice>,
    /// Whether there are records at the offset, be they in `records` or held back.
    pub(crate) has_records: bool,
    /// The records came from further back than the tail, so more probably follow.
    pub(crate) is_backlog: bool,
    pub(crate) throttled_until: Option<Instant>,
}

impl Replica {
    /// At most `max_bytes`, or with `at_least_one` a first batch of any size.
    pub(crate) async fn read(
        self: &Arc<Self>,
        reader: Reader,
        wanted: Wanted,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Reading, ResponseError> {
        let mut from = wanted.position.end;
        loop {
            let Some((mut reading, read, rate)) = self.plan_read(reader, wanted, from, max_bytes, at_least_one)? else {
                let replica = self.clone();
                match blocking(move || replica.survey_removals()).await {
                    Ok(()) | Err(LogError::Overtaken) => continue,
                    Err(error) => return Err(self.handle_error(&mut self.state.lock(), &error)),
                }
            };
            reading.is_backlog = matches!(read, Read::Cold(_));
            reading.records = match read {
                Read::Empty => None,
                Read::Ready(slice) => Some(slice),
                Read::Cold(job) => {
                    let run = move || match reader {
                        Reader::Consumer => job.run_for_consumer(wanted.takes_empty_batch),
                        Reader::Follower(..) => job.run().map(ConsumerRead::Done),
                    };
                    match blocking(run).await {
                        Ok(ConsumerRead::Done(slice)) => slice,
                        Ok(ConsumerRead::Skipped(offset)) => {
                            from = offset;
                            continue;
                        }
                        Err(LogError::Overtaken) => continue,
                        Err(error) => return Err(self.handle_error(&mut self.state.lock(), &error)),
                    }
                }
            };
            if let Some((slice, rate)) = reading.records.as_ref().zip(rate) {
                self.services.sending.charge(Instant::now(), slice.len, rate);
            }
            return Ok(reading);
        }
    }

    /// Also returns the rate to charge the bytes at, if they are throttled. `None` if the log must be surveyed first.
    fn plan_read(
        self: &Arc<Self>,
        reader: Reader,
        wanted: Wanted,
        from: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<(Reading, Read, Option<u64>)>, ResponseError> {
        let state = &mut *self.state.lock();
        let leader = state.leader(wanted.leader_epoch)?;
        let unreached = (wanted.position.reached_epoch != Some(leader.epoch())).then_some(leader.epoch_start());
        // Nothing is removed before the survey, so no follower can have missed what this leader wrote.
        if reader != Reader::Consumer && from < leader.epoch_start() && state.log.needs_gap_scan() {
            return Ok(None);
        }
        let (log_start, log_end) = (state.log.start_offset(), state.log.end_offset());
        let last_stable_offset = state.log.last_stable_offset(state.high_watermark);
        let reads_committed = wanted.isolation == Isolation::ReadCommitted;
        let visible = if reads_committed { last_stable_offset } else { state.high_watermark };
        let (verdict, until, epoch_start, rate) = match reader {
            Reader::Follower(node, epoch) => {
                let verdict = self.handle_follower(state, (node, epoch), wanted)?;
                (
                    verdict,
                    log_end,
                    unreached,
                    state.catch_up_rate(node, state.settings.leader_throttle.rate_for(self.id.index)),
                )
            }
            // Rule 3.
            Reader::Consumer => (wanted.position.judge(&Epochs(&state.log)), visible, None, None),
        };
        let divergence = match verdict {
            Verdict::Diverges(divergence) if reader != Reader::Consumer || divergence.epoch.is_some() => {
                Some(divergence)
            }
            _ => None,
        };
        let has_records = verdict == Verdict::Agrees && from < until;
        let throttled_until =
            rate.filter(|_| has_records).and_then(|rate| self.services.sending.blocked_until(Instant::now(), rate));
        let read = match has_records && throttled_until.is_none() {
            true => state
                .log
                .read(from, until, max_bytes, at_least_one)
                .map_err(|error| self.handle_error(state, &error))?,
            false => Read::Empty,
        };
        let reading = Reading {
            high_watermark: state.high_watermark,
            last_stable_offset,
            aborted: (reads_committed && has_records).then(|| state.log.aborted()).flatten().map(Box::new),
            log_start,
            out_of_range: verdict != Verdict::Agrees && divergence.is_none(),
            divergence,
            epoch_start,
            awaits_syncs: reader != Reader::Consumer && !state.settings.write_caching,
            removals: state.log.removals_from(from).filter(|_| reader != Reader::Consumer),
            records: None,
            has_records,
            is_backlog: false,
            throttled_until,
        };
        Ok(Some((reading, read, rate)))
    }

    fn handle_follower(
        self: &Arc<Self>,
        state: &mut State,
        (node, epoch): (NodeId, BrokerEpoch),
        wanted: Wanted,
    ) -> Result<Verdict, ResponseError> {
        let Role::Leader(leader) = &mut state.role else { return Err(ResponseError::NotLeaderOrFollower) };
        let now = Instant::now();
        let verdict = leader.handle_fetch(now, &Epochs(&state.log), (node, epoch), wanted.position, wanted.synced_end);
        let may_join = !leader.is_in_sync(node);
        state.follower_starts.retain(|(follower, _)| *follower != node);
        state.follower_starts.push((node, wanted.log_start));
        state.copying.handle_fetch(node, wanted.position.end, now);
        if may_join {
            self.propose_isr(state, now);
        }
        self.settle(state);
        verdict.ok_or(ResponseError::NotLeaderOrFollower)
    }

    pub(crate) fn earliest(&self, known_epoch: Option<LeaderEpoch>) -> Result<TimestampAndOffset, ResponseError> {
        let state = self.state.lock();
        let (current, offset) = (state.leader(known_epoch)?.epoch(), state.log.start_offset());
        Ok(TimestampAndOffset { offset, timestamp: NO_TIMESTAMP, epoch: state.log.epoch_at(offset).unwrap_or(current) })
    }

    pub(crate) fn latest(
        &self,
        known_epoch: Option<LeaderEpoch>,
        isolation: Isolation,
    ) -> Result<TimestampAndOffset, ResponseError> {
        let state = self.state.lock();
        let leader = state.leader(known_epoch)?;
        let offset = leader.latest_offset().ok_or(ResponseError::OffsetNotAvailable)?;
        let offset = isolation.end(&state.log, offset);
        Ok(TimestampAndOffset { offset, timestamp: NO_TIMESTAMP, epoch: leader.epoch() })
    }

    /// The first committed record at `time` or later or, for `None`, the one with the greatest timestamp.
    pub(crate) async fn find_by_time(
        &self,
        known_epoch: Option<LeaderEpoch>,
        time: Option<Timestamp>,
        isolation: Isolation,
    ) -> Result<Option<TimestampAndOffset>, ResponseError> {
        let plan =
            |log: &Log, until| time.map_or_else(|| log.plan_max_timestamp(until), |time| log.plan_lookup(time, until));
        loop {
            let (job, is_current): (Result<LookupJob, LogError>, bool) = {
                let state = self.state.lock();
                let leader = state.leader(known_epoch)?;
                let until = isolation.end(&state.log, leader.high_watermark());
                (plan(&state.log, until), leader.latest_offset().is_some())
            };
            return match blocking(|| job?.run()).await {
                Err(LogError::Overtaken) => continue,
                Err(error) => Err(self.handle_error(&mut self.state.lock(), &error)),
                // Rule 3: an earlier leader may have shown a record that this one has yet to commit.
                Ok(found) if !is_current && (found.is_none() || time.is_none()) => {
                    Err(ResponseError::OffsetNotAvailable)
                }
                Ok(found) => Ok(found),
            };
        }
    }

    /// The first committed record at `offset` or after it that has not been aborted.
    pub(crate) async fn find_by_offset(
        self: &Arc<Self>,
        offset: Offset,
    ) -> Result<Option<(Offset, Timestamp)>, ResponseError> {
        let (replica, until) = (self.clone(), self.latest(None, Isolation::ReadUncommitted)?.offset);
        let aborted = self.state.lock().log.aborted().unwrap_or_default();
        let first = blocking(move || {
            replica.find_record(offset, until, &aborted, |record| Some((record.offset, record.timestamp)))
        });
        first.await.map_err(|_| ResponseError::KafkaStorageError)
    }

    /// Shows `find` each record that is neither a control record nor among `skipped`, until it finds something. It blocks.
    pub(crate) fn find_record<T>(
        &self,
        from: Offset,
        until: Offset,
        skipped: &AbortedIndex,
        mut find: impl FnMut(Record<'_>) -> Option<T>,
    ) -> std::io::Result<Option<T>> {
        let from = from.max(self.state.lock().log.start_offset());
        self.scan(from, until, 1, |batch| {
            let is_shown = !batch.header().is_control() && !skipped.covers(batch.header());
            let mut records = is_shown.then(|| batch.records())?;
            while let Ok(Some(record)) = records.next_record() {
                if let Some(found) = Some(record).filter(|record| record.offset >= from).and_then(&mut find) {
                    return Some(found);
                }
            }
            None
        })
    }

    /// Builds a state from every batch in the log, and returns it with where the log ended. It blocks.
    pub(crate) fn replay<T: Default>(&self, mut each: impl FnMut(&mut T, Batch<'_>)) -> std::io::Result<(T, Offset)> {
        let last_removal = || self.state.lock().log.removals_from(Offset(0)).map(|removals| removals.id);
        loop {
            let (removal, mut built, mut reached) = (last_removal(), T::default(), Offset(0));
            let end = self.state.lock().log.end_offset();
            self.scan(Offset(0), end, SCAN_BYTES, |batch| {
                reached = batch.header().end_offset();
                each(&mut built, batch);
                None::<()>
            })?;
            if reached.max(self.state.lock().log.start_offset()) < end {
                return Err(std::io::Error::other(format!("the batch after offset {reached} is out of place")));
            }
            // A pass may have removed a tombstone or a marker after this had read what it ends (rule 15).
            if last_removal() == removal {
                return Ok((built, end));
            }
        }
    }

    /// Shows `find` each batch until it finds something. It blocks.
    pub(super) fn scan<T>(
        &self,
        mut from: Offset,
        until: Offset,
        step_bytes: usize,
        mut find: impl FnMut(Batch<'_>) -> Option<T>,
    ) -> std::io::Result<Option<T>> {
        let mut buffer = Vec::new();
        loop {
            let read = self.state.lock().log.read(from, until, step_bytes, true);
            let slice = match read.map_err(std::io::Error::other)? {
                Read::Empty => None,
                Read::Ready(slice) => Some(slice),
                Read::Cold(job) => match job.run() {
                    Err(LogError::Overtaken) => continue,
                    outcome => outcome.map_err(std::io::Error::other)?,
                },
            };
            let Some(slice) = slice else { return Ok(None) };
            buffer.clear();
            slice.read_into(&mut buffer)?;
            for batch in Batches::new(&buffer) {
                let batch = batch.and_then(Batch::checked).map_err(std::io::Error::other)?;
                // No checksum covers the offset, and one that has rotted would make the scan skip or repeat batches.
                let end = batch.header().end_offset();
                if end <= from || end > slice.until {
                    return Err(std::io::Error::other(format!("the batch after offset {from} is out of place")));
                }
                from = end;
                if let Some(found) = find(batch) {
                    return Ok(Some(found));
                }
            }
        }
    }

    /// The largest epoch not above `epoch`, and where it ends. `None` for one that is yet to come.
    pub(crate) fn end_of_epoch(
        &self,
        known_epoch: Option<LeaderEpoch>,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ResponseError> {
        let state = self.state.lock();
        let (current, log) = (state.leader(known_epoch)?.epoch(), &state.log);
        Ok((LeaderEpoch(0)..=current).contains(&epoch).then(|| match epoch == current {
            true => (current, log.end_offset()),
            false => log.end_of_epoch(epoch).unwrap_or((epoch, log.start_offset())),
        }))
    }
}
