//! Finds the leader epoch of a record. rdkafka's safe API does not give it, so the batch headers are fetched again.

use std::collections::{HashMap, VecDeque};

use anyhow::Context;
use raftsman_ids::LeaderEpoch;
use raftsman_records::Batches;

use super::refetch::Refetcher;

pub(super) struct Epochs<'a> {
    refetcher: Refetcher<'a>,
    /// By partition, the batches ahead of the reader. A committed record's epoch never changes.
    ahead: HashMap<i32, VecDeque<BatchEpoch>>,
}

struct BatchEpoch {
    last_offset: i64,
    epoch: LeaderEpoch,
}

impl<'a> Epochs<'a> {
    pub(super) fn new(refetcher: Refetcher<'a>) -> Self {
        Self { refetcher, ahead: HashMap::new() }
    }

    /// A record's leader epoch. Offsets within a partition must not go back.
    pub(super) fn of(&mut self, partition: i32, offset: i64) -> anyhow::Result<LeaderEpoch> {
        let ahead = self.ahead.entry(partition).or_default();
        while ahead.pop_front_if(|batch| batch.last_offset < offset).is_some() {}
        if ahead.is_empty() {
            *ahead = batch_epochs(&self.refetcher.fetch(partition, offset)?);
        }
        Ok(ahead.front().context("its leader returned no whole batch")?.epoch)
    }
}

/// The epoch of each whole batch. A fetch may end within a batch, which the next one starts with.
fn batch_epochs(records: &[u8]) -> VecDeque<BatchEpoch> {
    let headers = Batches::new(records).map_while(Result::ok).map(|batch| *batch.header());
    headers.map(|header| BatchEpoch { last_offset: header.last_offset().0, epoch: header.leader_epoch() }).collect()
}
