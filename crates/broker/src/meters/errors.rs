//! Counts of the Kafka errors that one API has answered with.

use kafka_protocol::ResponseError;
use raftsman_peer::broker::ErrorCount;

use super::Counter;

/// The size of the table, which lies above the highest error code.
const ERROR_CODES: usize = 160;

/// Counts of errors by code, from -1.
pub struct ErrorCounts([Counter; ERROR_CODES]);

impl ErrorCounts {
    pub fn count(&self, code: i16) {
        if code != 0 {
            self.0.get(code.wrapping_add(1) as usize).into_iter().for_each(|counter| counter.add(1));
        }
    }

    /// The counts that are not zero. The error of every failover is there from the start, so that a rate sees its first
    /// rise.
    pub fn read(&self, api: &str) -> impl Iterator<Item = ErrorCount> {
        (-1..).zip(&self.0).filter_map(move |(code, counter)| {
            let (error, count) = (ResponseError::try_from_code(code)?, counter.get());
            let is_shown = count > 0 || error == ResponseError::NotLeaderOrFollower;
            is_shown.then(|| ErrorCount { api: api.to_owned(), error: format!("{error:?}"), count })
        })
    }
}

impl Default for ErrorCounts {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Counter::default()))
    }
}
