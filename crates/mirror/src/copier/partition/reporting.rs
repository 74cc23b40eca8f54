//! What `mirror status` and the metrics are told of one partition's copy.

use std::time::Duration;

use raftsman_host::time;
use raftsman_ids::Timestamp;
use raftsman_metadata::Image;
use raftsman_peer::mirror::{CopyReport, CopyState};

use super::{PartitionCopy, Problem};

/// A transaction at the source is mentioned once it has held the copy back for this long.
const LONG_TRANSACTION: Duration = Duration::from_secs(2);

impl PartitionCopy {
    /// `None` once the replica no longer leads.
    pub(in crate::copier) fn report(&self, image: &Image) -> Option<CopyReport> {
        let (high_watermark, now) = (self.extent().ok()?.high_watermark, time::now());
        let mut state = self.state.lock();
        state.progress.handle_copied(high_watermark);
        let held = state.held_at.filter(|(_, since)| now - *since > LONG_TRANSACTION);
        let (copy_state, problem) = match &state.problem {
            Some(Problem::Diverged(cause) | Problem::MissedDeletion(cause)) => {
                (CopyState::Stopped, Some(cause.clone()))
            }
            Some(Problem::Passing(cause)) => (CopyState::Waiting, Some(cause.clone())),
            None if !state.is_joined => {
                (CopyState::Waiting, Some("it has yet to hear from its leader at the source".into()))
            }
            None if self.mark(image).is_some() => (CopyState::Checking, None),
            None => (
                CopyState::Copying,
                held.map(|(at, _)| format!("a transaction is open at the source, from offset {at}")),
            ),
        };
        let newest = state.newest_timestamp.filter(|timestamp| timestamp.0 >= 0);
        let owed_from = state.owed_from(high_watermark);
        Some(CopyReport {
            partition: self.replica.id,
            state: copy_state,
            problem,
            high_watermark,
            lag: state.progress.lag(owed_from),
            lag_time: state
                .progress
                .lag_time(now, newest.map_or(Duration::ZERO, |newest| Timestamp::now().since(newest))),
            catch_up_rate: state.progress.catch_up_rate(now, owed_from),
        })
    }
}
