//! Finding offsets, times and epochs in a leader's log, on its disk or in the bucket.

use std::cmp::Reverse;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use raftsman_bucket::CachedBlock;
use raftsman_ids::{LeaderEpoch, Offset, Timestamp};
use raftsman_log::{Log, LogError, TimestampAndOffset};
use raftsman_records::{Batches, NO_TIMESTAMP, Record};
use tokio::time::timeout;

use super::record_lookup::visit_records;
use super::remote_reading::RemoteLogReader;
use super::{Isolation, Replica};

/// How long the end of an old epoch waits for a manifest. Without one, the answer is only less exact.
const EPOCH_PATIENCE: Duration = Duration::from_secs(1);
const UNKNOWN_EPOCH: LeaderEpoch = LeaderEpoch(-1);

impl Replica {
    /// The log start, for ListOffsets. It never waits for the bucket.
    pub fn earliest(self: &Arc<Self>, known_epoch: Option<LeaderEpoch>) -> Result<TimestampAndOffset, ResponseError> {
        let state = self.state.lock();
        let (current, offset) = (state.serving_leader(known_epoch)?.epoch(), state.log_start());
        Ok(match self.remote_reader(&state) {
            Some(reader) => untimed(offset, reader.remote.first_epoch.unwrap_or(UNKNOWN_EPOCH)),
            None => untimed(offset, state.log.epoch_at(offset).unwrap_or(current)),
        })
    }

    /// The first offset on the leader's disk, for ListOffsets (KIP-405).
    pub fn earliest_local(&self, known_epoch: Option<LeaderEpoch>) -> Result<TimestampAndOffset, ResponseError> {
        let state = self.state.lock();
        let (current, offset) = (state.serving_leader(known_epoch)?.epoch(), state.log.start_offset());
        Ok(untimed(offset, state.log.epoch_at(offset).unwrap_or(current)))
    }

    /// The last offset in the bucket, for ListOffsets (KIP-1005).
    pub fn latest_tiered(&self, known_epoch: Option<LeaderEpoch>) -> Result<Option<TimestampAndOffset>, ResponseError> {
        let state = self.state.lock();
        state.serving_leader(known_epoch)?;
        let remote = state.remote.as_deref().filter(|remote| remote.manifest.is_some());
        Ok(remote.map(|remote| untimed(remote.end - 1, remote.last_epoch.unwrap_or(UNKNOWN_EPOCH))))
    }

    /// The first offset that is not in the bucket yet, for ListOffsets (KIP-1023).
    pub fn earliest_pending_upload(
        &self,
        known_epoch: Option<LeaderEpoch>,
    ) -> Result<TimestampAndOffset, ResponseError> {
        let state = self.state.lock();
        let (current, start) = (state.serving_leader(known_epoch)?.epoch(), state.log.start_offset());
        let remote = state.remote.as_deref().filter(|remote| remote.manifest.is_some());
        let offset = remote.map_or(start, |remote| remote.end.max(start));
        Ok(untimed(offset, state.log.epoch_at(offset).unwrap_or(current)))
    }

    /// The offset at which a consumer must stop, for ListOffsets.
    pub fn latest(
        &self,
        known_epoch: Option<LeaderEpoch>,
        isolation: Isolation,
    ) -> Result<TimestampAndOffset, ResponseError> {
        let state = self.state.lock();
        let leader = state.serving_leader(known_epoch)?;
        let offset = leader.latest_offset().ok_or(ResponseError::OffsetNotAvailable)?;
        Ok(untimed(isolation.end(&state.log, offset), leader.epoch()))
    }

    /// The first committed record at `time` or later or, for `None`, the one with the greatest timestamp.
    pub async fn find_by_time(
        self: &Arc<Self>,
        known_epoch: Option<LeaderEpoch>,
        time: Option<Timestamp>,
        isolation: Isolation,
    ) -> Result<Option<TimestampAndOffset>, ResponseError> {
        let plan =
            |log: &Log, until| time.map_or_else(|| log.plan_max_timestamp(until), |time| log.plan_lookup(time, until));
        loop {
            let (job, reader, is_current) = {
                let state = self.state.lock();
                let leader = state.serving_leader(known_epoch)?;
                let until = isolation.end(&state.log, leader.high_watermark());
                (plan(&state.log, until), self.remote_reader(&state), leader.latest_offset().is_some())
            };
            let local = match job {
                Ok(mut job) => self.services.decompression.read(move |allowance| job.run_within(allowance)).await,
                Err(error) => Err(error),
            };
            let local = match local {
                Err(LogError::Overtaken) => continue,
                local => local.map_err(|error| self.handle_error(&mut self.state.lock(), &error))?,
            };
            let least = time.or(local.map(|local| local.timestamp)).unwrap_or(Timestamp(0));
            let found = match reader.filter(|reader| reader.remote.latest >= least) {
                Some(reader) if time.is_some() => self.first_in(&reader, reader.offsets.start, least).await?,
                Some(reader) => self.greatest_in(&reader, least).await?,
                None => None,
            };
            return match found.or(local) {
                // An earlier leader may have shown a record that this one has yet to commit (rule 3).
                found if !is_current && (found.is_none() || time.is_none()) => Err(ResponseError::OffsetNotAvailable),
                found => Ok(found),
            };
        }
    }

    /// The first record in the bucket, at `from` or after it, of `time` or later.
    async fn first_in(
        &self,
        reader: &RemoteLogReader,
        mut from: Offset,
        time: Timestamp,
    ) -> Result<Option<TimestampAndOffset>, ResponseError> {
        while let Some(CachedBlock { block, bytes, .. }) = reader.find_block(from, Some(time)).await? {
            if let Some(found) = self.search_block(bytes, from..reader.offsets.end, time..time).await? {
                return Ok(Some(found));
            }
            from = block.end;
        }
        Ok(None)
    }

    /// The first record in the bucket with the greatest timestamp, if that is at least `least`.
    async fn greatest_in(
        &self,
        reader: &RemoteLogReader,
        least: Timestamp,
    ) -> Result<Option<TimestampAndOffset>, ResponseError> {
        let Some(CachedBlock { block, index, bytes, .. }) = reader.find_block(reader.offsets.start, None).await? else {
            return Ok(None);
        };
        // Only the first block can owe its greatest timestamp to a deleted record.
        let in_first = self.search_block(bytes, reader.offsets.clone(), least..block.max_timestamp).await?;
        let (manifest, segment_end) =
            (reader.manifest().await?, index.blocks.last().map_or(block.end, |last| last.end));
        let later_blocks = index.blocks.iter().filter(|later| later.base >= block.end).map(|later| later.max_timestamp);
        let later =
            later_blocks.chain(manifest.segments_from(segment_end).iter().map(|later| later.max_timestamp)).max();
        let in_later = match later.filter(|later| *later >= least) {
            Some(greatest) => self.first_in(reader, block.end, greatest).await?,
            None => None,
        };
        Ok(in_first.into_iter().chain(in_later).max_by_key(|it| (it.timestamp, Reverse(it.offset))))
    }

    /// The first record among `offsets` with the greatest timestamp that is at least `times.start`. The search ends early
    /// at any that reaches `times.end`.
    async fn search_block(
        &self,
        batches: Bytes,
        offsets: Range<Offset>,
        times: Range<Timestamp>,
    ) -> Result<Option<TimestampAndOffset>, ResponseError> {
        let search = self.services.decompression.read(move |allowance| {
            let mut best: Option<TimestampAndOffset> = None;
            for batch in Batches::new(&batches).flatten().filter(|batch| batch.header().max_timestamp() >= times.start)
            {
                let is_done = visit_records(batch, allowance, |Record { offset, timestamp, .. }| {
                    let is_better = timestamp >= times.start && best.is_none_or(|best| best.timestamp < timestamp);
                    if is_better && offsets.contains(&offset) {
                        best = Some(TimestampAndOffset { offset, timestamp, epoch: batch.header().leader_epoch() });
                    }
                    best.is_some_and(|best| best.timestamp >= times.end)
                });
                if is_done? {
                    break;
                }
            }
            io::Result::Ok(best)
        });
        search.await.map_err(|_| ResponseError::KafkaStorageError)
    }

    /// The largest epoch not above `epoch`, and where it ends. `None` for one that is yet to come.
    pub async fn end_of_epoch(
        self: &Arc<Self>,
        known_epoch: Option<LeaderEpoch>,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ResponseError> {
        let (local_start, reader) = {
            let state = self.state.lock();
            let (current, log) = (state.serving_leader(known_epoch)?.epoch(), &state.log);
            let local = match epoch {
                _ if !(LeaderEpoch(0)..=current).contains(&epoch) => return Ok(None),
                _ if epoch == current => Some((current, log.end_offset())),
                // A consumer that has moved here from a mirror's source may ask about one of that cluster's epochs.
                _ if epoch < LeaderEpoch::FIRST_MIRRORED && current >= LeaderEpoch::FIRST_MIRRORED => {
                    Some((epoch, log.mirrored_end()))
                }
                _ => log.end_of_epoch(epoch),
            };
            if local.is_some() {
                return Ok(local);
            }
            (log.start_offset(), self.remote_reader(&state))
        };
        // No record in the bucket is ever truncated, so the local start sends no consumer back.
        let Some(reader) = reader else { return Ok(Some((epoch, local_start))) };
        let Ok(Ok(manifest)) = timeout(EPOCH_PATIENCE, reader.manifest()).await else {
            return Ok(Some((epoch, local_start)));
        };
        let (epoch, end) = manifest.end_of_epoch(epoch).unwrap_or((epoch, Some(reader.offsets.start)));
        Ok(Some((epoch, end.unwrap_or(local_start))))
    }
}

fn untimed(offset: Offset, epoch: LeaderEpoch) -> TimestampAndOffset {
    TimestampAndOffset { offset, timestamp: NO_TIMESTAMP, epoch }
}
