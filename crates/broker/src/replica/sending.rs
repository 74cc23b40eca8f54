//! What a leader makes of a follower's position, and what it sends that follower next.

use std::sync::Arc;
use std::time::Instant;

use raftsman_host::time;
use raftsman_ids::{BrokerEpoch, NodeId, Offset};
use raftsman_log::{LogError, Read, Slice};
use raftsman_replication::{FetchGrant, FetchPosition, FollowerFetch, LogMatch};

use super::{LogFacts, Replica};
use crate::stream::{FetchEndCause, FetchId, FetchPiece};

/// One run of a follower's process.
#[derive(Clone, Copy)]
pub(crate) struct Follower {
    pub(crate) node: NodeId,
    pub(crate) broker_epoch: BrokerEpoch,
}

/// How far a fetch has got.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    pub(crate) fetch: FetchId,
    pub(crate) node: NodeId,
    pub(crate) reported: FetchPosition,
    /// Where the follower's log will end once it has all that was sent.
    pub(crate) next: Offset,
    pub(crate) max_bytes: usize,
}

/// The next piece of a fetch.
pub(crate) struct FollowerRead {
    pub(crate) piece: FetchPiece,
    pub(crate) records: Option<Slice>,
    /// Whether the log goes on after the records.
    pub(crate) has_more: bool,
    pub(crate) throttled_until: Option<Instant>,
}

/// The part of a read that holds the lock.
struct ReadPlan {
    piece: FetchPiece,
    log_end: Offset,
    /// The rate to charge the bytes at, if they are throttled.
    rate: Option<u64>,
    throttled_until: Option<Instant>,
}

impl Replica {
    /// Notes where a follower is, which it said no earlier than `sent_after`. It fails if the follower cannot go on from
    /// there.
    pub(crate) fn handle_fetch(
        self: &Arc<Self>,
        Follower { node, broker_epoch }: Follower,
        FetchPosition { leader_epoch, position, synced_end, log_start }: FetchPosition,
        sent_after: Instant,
    ) -> Result<(), FetchEndCause> {
        let (state, now, active) = (&mut *self.state.lock(), time::now(), self.services.active_epoch());
        let fetch = FollowerFetch { node, broker_epoch, position, synced_end, log_start, sent_after };
        let log_match = state.machine.handle_follower_fetch(now, &LogFacts(&state.log), leader_epoch, fetch, active);
        self.run_effects(state, now);
        match log_match? {
            LogMatch::Matches => Ok(()),
            LogMatch::Diverges(divergence) => Err(FetchEndCause::Diverged { divergence }),
            LogMatch::BelowStart => Err(FetchEndCause::BelowStart { log_start: state.log.start_offset() }),
        }
    }

    /// Reads the next piece, unless that would wait for the disk.
    pub(crate) fn read_tail_for(self: &Arc<Self>, cursor: Cursor) -> Result<Option<FollowerRead>, FetchEndCause> {
        Ok(match self.plan_piece(cursor)? {
            Some((plan, Read::Empty)) => Some(self.finish_piece(plan, None)),
            Some((plan, Read::Ready(slice))) => Some(self.finish_piece(plan, Some(slice))),
            Some((_, Read::Cold(_))) | None => None,
        })
    }

    /// Reads the next piece. It blocks.
    pub(crate) fn read_for(self: &Arc<Self>, cursor: Cursor) -> Result<FollowerRead, FetchEndCause> {
        loop {
            let outcome = match self.plan_piece(cursor)? {
                Some((plan, Read::Empty)) => Ok(Some((plan, None))),
                Some((plan, Read::Ready(slice))) => Ok(Some((plan, Some(slice)))),
                Some((plan, Read::Cold(job))) => job.run_for_follower().map(|records| Some((plan, records))),
                None => self.scan_for_gaps().map(|()| None),
            };
            match outcome {
                Ok(Some((plan, records))) => return Ok(self.finish_piece(plan, records)),
                Ok(None) | Err(LogError::Overtaken) => {}
                Err(error) => return Err(self.handle_error(&mut self.state.lock(), &error).into()),
            }
        }
    }

    /// Returns `None` if the log's removals must be found first.
    fn plan_piece(self: &Arc<Self>, cursor: Cursor) -> Result<Option<(ReadPlan, Read)>, FetchEndCause> {
        let Cursor { fetch, node, reported, next, max_bytes } = cursor;
        let state = &mut *self.state.lock();
        let FetchGrant { epoch_start, awaits_syncs, throttle: rate } = state.machine.grant_fetch(node, reported)?;
        let (log_start, log_end) = (state.log.start_offset(), state.log.end_offset());
        if next < log_start {
            return Err(FetchEndCause::Overtaken);
        }
        // Nothing is removed until the earlier removals are known, so no follower can have missed what this leader
        // wrote.
        if state.log.needs_gap_scan() && next < state.machine.leader(None)?.epoch_start() {
            return Ok(None);
        }
        let throttled_until =
            rate.filter(|_| next < log_end).and_then(|rate| self.services.sending.blocked_until(time::now(), rate));
        let until = if throttled_until.is_some() { next } else { log_end };
        let read = state.log.read(next, until, max_bytes, true).map_err(|error| self.handle_error(state, &error))?;
        let (high_watermark, removals) = (state.machine.high_watermark(), state.log.removals_from(next));
        let piece = FetchPiece {
            fetch,
            record_bytes: 0,
            end: next,
            high_watermark,
            log_start,
            epoch_start,
            awaits_syncs,
            removals,
        };
        Ok(Some((ReadPlan { piece, log_end, rate, throttled_until }, read)))
    }

    fn finish_piece(&self, plan: ReadPlan, records: Option<Slice>) -> FollowerRead {
        let ReadPlan { mut piece, log_end, rate, throttled_until } = plan;
        if let Some(slice) = &records {
            (piece.record_bytes, piece.end) = (slice.len, slice.until);
            self.meter.sent_to_follower(slice.len);
            rate.into_iter().for_each(|rate| self.services.sending.charge(time::now(), slice.len, rate));
        }
        FollowerRead { has_more: records.is_some() && piece.end < log_end, piece, records, throttled_until }
    }
}
