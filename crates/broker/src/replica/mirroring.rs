//! A leader that copies another cluster's partition, and what becomes of that cluster's transactions at promotion.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use raftsman_host::task::blocking;
use raftsman_host::time;
use raftsman_ids::{LeaderEpoch, Offset};
use raftsman_log::{AppendError, ReplicateError};
use raftsman_records::{Batches, Header};
use raftsman_replication::Acks;

use super::{Acknowledgement, LogFacts, Replica, State, WriteError};

/// How far a leader's copy of a source's partition reaches.
#[derive(Clone, Copy, Debug)]
pub struct CopyExtent {
    pub start: Offset,
    /// Where the source's batches end. Until a promotion, that is the log end.
    pub end: Offset,
    pub high_watermark: Offset,
    pub last_stable_offset: Offset,
    /// The offset from which compaction has removed no tombstone here.
    pub removals_end: Offset,
}

impl Replica {
    pub fn copy_extent(&self, known_epoch: Option<LeaderEpoch>) -> Result<CopyExtent, ResponseError> {
        let state @ State { machine, log, .. } = &*self.state.lock();
        let high_watermark = machine.leader(known_epoch)?.high_watermark();
        Ok(CopyExtent {
            start: state.log_start(),
            end: log.mirrored_end(),
            high_watermark,
            last_stable_offset: log.last_stable_offset(high_watermark),
            removals_end: log.removals_from(Offset(0)).map_or(Offset(0), |removals| removals.end),
        })
    }

    /// Appends a run of the source's batches, as the leader of a mirrored `epoch`. Returns the new log end, and what
    /// resolves once that is committed.
    pub fn append_mirrored(
        self: &Arc<Self>,
        run: &[u8],
        epoch: LeaderEpoch,
    ) -> Result<(Offset, Option<Acknowledgement>), WriteError> {
        let (state, now) = (&mut *self.state.lock(), self.services.clock.now());
        state.machine.leader(Some(epoch))?;
        self.check_writable(state, Acks::All, run.len(), now)?;
        let outcome = state.log.append_mirrored(run, epoch, now);
        let end = state.log.end_offset();
        let headers = Batches::new(run).flatten().map(|batch| *batch.header());
        headers.take_while(|header| header.end_offset() <= end).for_each(|header| self.meter.appended(&header));
        state.machine.handle_append(time::now(), end);
        self.run_effects(state, time::now());
        match outcome {
            Ok(()) => {
                let wait = state.machine.wait_for_write(&LogFacts(&state.log), end, Acks::All);
                Ok((end, wait.map(|wait| state.wait_for(wait))))
            }
            Err(ReplicateError::Log(error)) => {
                Err(WriteError::new(self.handle_error(state, &error), error.to_string()))
            }
            Err(ReplicateError::BadBatch { offset, reason }) => Err(WriteError::new(
                ResponseError::CorruptMessage,
                format!("the source's batch for offset {offset} is refused: {reason}"),
            )),
        }
    }

    /// The header of the batch that holds `offset`, or else of the next.
    pub async fn header_at(self: &Arc<Self>, offset: Offset) -> std::io::Result<Option<Header>> {
        let reader = self.remote_reader(&self.state.lock()).filter(|reader| reader.offsets.contains(&offset));
        if let Some(reader) = reader {
            let block = reader.find_block(offset, None).await.map_err(std::io::Error::other)?;
            let mut headers =
                block.iter().flat_map(|block| Batches::new(&block.bytes).flatten().map(|batch| *batch.header()));
            return Ok(headers.find(|header| header.end_offset() > offset));
        }
        let replica = self.clone();
        blocking(move || replica.scan(offset, Offset(i64::MAX), 1, |batch| Some(*batch.header()))).await
    }

    /// Whether a transaction of the source's has no marker here yet.
    pub fn has_open_mirrored_transaction(&self) -> bool {
        !self.state.lock().log.aborts_of_mirrored_transactions(self.services.clock.now()).is_empty()
    }

    /// Aborts the source's open transactions, if this replica leads a promoted partition. No coordinator here would ever
    /// end them. It runs under the lock that began the epoch, so no producer's batch comes before the markers.
    pub(super) fn abort_mirrored_transactions(self: &Arc<Self>, state: &mut State) {
        let leading = state.machine.leader(None).map(|leader| leader.epoch());
        let Some(epoch) = leading.ok().filter(|epoch| *epoch > LeaderEpoch::LAST_MIRRORED) else { return };
        let now = self.services.clock.now();
        for marker in state.log.aborts_of_mirrored_transactions(now) {
            match state.log.append_marker(marker, epoch, now) {
                Ok(appended) => state.machine.handle_append(time::now(), appended.end_offset),
                Err(AppendError::Log(error)) => return self.go_offline(state, &error),
                Err(AppendError::Sequence(error)) => unreachable!("a marker has no sequence: {error}"),
            }
        }
    }
}

impl State {
    /// Whether this replica leads a partition whose log only a mirror may change.
    pub(super) fn leads_mirrored(&self) -> bool {
        self.machine.leader(None).is_ok_and(|leader| leader.epoch().is_mirrored())
    }
}
