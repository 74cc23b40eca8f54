//! What a leader gives to the uploads of its log, for its tier and for backups.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use raftsman_bucket::AbortedRange;
use raftsman_host::task::blocking;
use raftsman_ids::{LeaderEpoch, Offset, Removals};
use raftsman_log::{AbortedTxn, LocalSegment};
use raftsman_metadata::RemoteLog;

use super::Replica;
use crate::settings::TopicSettings;

/// A leader's log at one moment.
pub struct LeaderLog {
    pub epoch: LeaderEpoch,
    pub start: Offset,
    pub local_start: Offset,
    pub last_stable_offset: Offset,
    pub high_watermark: Offset,
    pub segments: Vec<LocalSegment>,
    pub remote: Option<Arc<RemoteLog>>,
    pub settings: Arc<TopicSettings>,
}

/// Keeps a partition's records as they were at a backup's cut, until it is dropped. Compaction would replace them with
/// later ones, and DeleteRecords would take what a group in the backup has yet to read. Retention goes on, since it is
/// what keeps the disk from filling.
pub struct BackupPin {
    replica: Arc<Replica>,
    broken_before: u64,
}

impl Replica {
    pub fn leader_log(&self, known_epoch: Option<LeaderEpoch>) -> Result<LeaderLog, ResponseError> {
        let state = self.state.lock();
        let leader = state.machine.leader(known_epoch)?;
        Ok(LeaderLog {
            epoch: leader.epoch(),
            start: state.log_start(),
            local_start: state.log.start_offset(),
            last_stable_offset: state.log.last_stable_offset(leader.high_watermark()),
            high_watermark: leader.high_watermark(),
            segments: state.log.local_segments(),
            remote: state.remote.clone(),
            settings: state.settings.clone(),
        })
    }

    /// Reads and checks the first batches of `offsets`, up to `max_bytes` but at least one. Returns `None` if those have
    /// left the disk, or this replica no longer leads `epoch`.
    pub async fn read_batches(
        self: &Arc<Self>,
        epoch: LeaderEpoch,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> io::Result<Option<Vec<u8>>> {
        // The allocator would keep freed buffers apart for each blocking thread that made one.
        let (replica, mut batches) = (self.clone(), Vec::with_capacity(max_bytes));
        blocking(move || {
            let read = replica.read_checked(offsets.clone(), max_bytes, &mut batches);
            let is_current = {
                let state = replica.state.lock();
                state.machine.leader(Some(epoch)).is_ok() && state.log.start_offset() <= offsets.start
            };
            if !is_current {
                return Ok(None);
            }
            Ok(read.inspect_err(|_| replica.request_scrub())?.map(|_| batches))
        })
        .await
    }

    /// The aborted transactions that have records among `offsets`.
    pub fn aborted_in(&self, offsets: Range<Offset>) -> Vec<AbortedRange> {
        let aborted = self.state.lock().log.aborted().unwrap_or_default().overlapping(offsets).into_iter();
        aborted
            .map(|AbortedTxn { producer, first_offset, marker, .. }| AbortedRange { producer, first_offset, marker })
            .collect()
    }

    /// The leader epoch at a local offset.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.lock().log.epoch_at(offset)
    }

    /// Which tombstones and markers compaction has removed, if any (rule 15).
    pub async fn removals(self: &Arc<Self>) -> io::Result<Option<Removals>> {
        let replica = self.clone();
        blocking(move || replica.scan_for_gaps()).await.map_err(io::Error::other)?;
        Ok(self.state.lock().log.removals_from(Offset(0)))
    }

    /// Closes the active segment, so that it can be uploaded.
    pub fn close_segment(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        if let Err(error) = state.log.close_segment(self.services.clock.now()) {
            self.handle_error(state, &error);
        }
    }

    pub fn pin_for_backup(self: &Arc<Self>) -> BackupPin {
        let state = &mut *self.state.lock();
        state.backup_pins += 1;
        BackupPin { replica: self.clone(), broken_before: state.broken_pins }
    }
}

impl BackupPin {
    /// Whether DeleteRecords has stopped waiting for the pin.
    pub fn is_broken(&self) -> bool {
        self.replica.state.lock().broken_pins != self.broken_before
    }
}

impl Drop for BackupPin {
    fn drop(&mut self) {
        self.replica.state.lock().backup_pins -= 1;
    }
}
