//! The bound on how many partitions consumers' fetches name at one time.
//!
//! Each takes about 500 bytes for as long as its fetch lasts, which is 30 times what it took in the request.

use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use raftsman_wire::{DecodeError, Request};
use tokio::sync::{Semaphore, SemaphorePermit};

/// A fetch that names no more than this needs no turn. So most consumers never wait, whatever the others do.
const UNCOUNTED_PARTITIONS: usize = 128;
/// A fetch that names more than this share of the capacity is among the widest, which get half of it between them.
const WIDEST_SHARE: usize = 20;
/// How long a fetch may wait for records while others wait for their turn. It is the clients' own default.
const TURN: Duration = Duration::from_millis(500);

/// Gives wide fetches their turns, in order of arrival.
pub(crate) struct Admission {
    capacity: usize,
    partitions: Semaphore,
    /// The widest fetches queue here first, so that the others wait behind few of them.
    widest: Semaphore,
}

/// A fetch's part of the capacity, if it needs one, until it is dropped.
pub(crate) struct Turn<'a>(Vec<(&'a Semaphore, SemaphorePermit<'a>)>);

impl Admission {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, partitions: Semaphore::new(capacity), widest: Semaphore::new(capacity.div_ceil(2)) }
    }

    /// Decodes a fetch, and waits for its turn. One that is wider than half the capacity takes that half.
    pub(crate) async fn admit(&self, request: Request) -> Result<(FetchRequest, Turn<'_>), DecodeError> {
        let fetch: FetchRequest = request.decode()?;
        let named: usize = fetch.topics.iter().map(|topic| topic.partitions.len()).sum();
        if named <= UNCOUNTED_PARTITIONS {
            return Ok((fetch, Turn(Vec::new())));
        }
        let (wanted, mut fetch, mut held) = (named.min(self.capacity.div_ceil(2)) as u32, Some(fetch), Vec::new());
        for queue in
            (named > self.capacity / WIDEST_SHARE).then_some(&self.widest).into_iter().chain([&self.partitions])
        {
            let permit = match queue.try_acquire_many(wanted) {
                Ok(permit) => permit,
                Err(_) => {
                    // Only the request's own bytes are kept in the queue.
                    fetch = None;
                    queue.acquire_many(wanted).await.expect("the semaphore is never closed")
                }
            };
            held.push((queue, permit));
        }
        Ok((fetch.map_or_else(|| request.decode(), Ok)?, Turn(held)))
    }
}

impl Turn<'_> {
    /// Resolves once the fetch should stop waiting for records, and make way.
    pub(crate) async fn is_over(&self) {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(TURN).await;
            // The first in the queue is given whatever comes free, so there is nothing left while anyone waits.
            if self.0.iter().any(|(queue, _)| queue.available_permits() == 0) {
                return;
            }
        }
    }
}
