//! The bound on how many partitions consumers' fetches name at one time.
//!
//! Each takes about 500 bytes for as long as its fetch lasts, which is 30 times what it took in the request.

use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use raftsman_wire::{DecodeError, Request};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::caller::Origin;

/// A fetch that names no more than this needs no turn. So most consumers never wait, whatever the others do.
const UNCOUNTED_PARTITIONS: usize = 128;
/// How long a fetch may wait for records while others wait for their turn. It is the clients' own default.
const TURN: Duration = Duration::from_millis(500);

/// Gives wide fetches their turns, in order of arrival. Followers need none.
pub(crate) struct Admission {
    capacity: usize,
    partitions: Semaphore,
}

/// A fetch's part of the capacity, if it needs one, until it is dropped.
pub(crate) struct Turn<'a>(Option<(&'a Semaphore, SemaphorePermit<'a>)>);

impl Admission {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, partitions: Semaphore::new(capacity) }
    }

    /// Decodes a fetch, and waits for its turn. One that is wider than the capacity takes all of it.
    pub(crate) async fn admit(
        &self,
        origin: &Origin,
        request: Request,
    ) -> Result<(FetchRequest, Turn<'_>), DecodeError> {
        let fetch: FetchRequest = request.decode()?;
        let named: usize = fetch.topics.iter().map(|topic| topic.partitions.len()).sum();
        if named <= UNCOUNTED_PARTITIONS || matches!(origin, Origin::Peer) {
            return Ok((fetch, Turn(None)));
        }
        let wanted = named.min(self.capacity) as u32;
        let (fetch, permit) = match self.partitions.try_acquire_many(wanted) {
            Ok(permit) => (fetch, permit),
            Err(_) => {
                // Only the request's own bytes are kept in the queue.
                drop(fetch);
                let permit = self.partitions.acquire_many(wanted).await.expect("the semaphore is never closed");
                (request.decode()?, permit)
            }
        };
        Ok((fetch, Turn(Some((&self.partitions, permit)))))
    }
}

impl Turn<'_> {
    /// Resolves once the fetch should stop waiting for records, and make way.
    pub(crate) async fn is_over(&self) {
        let Some((partitions, _)) = self.0 else { return std::future::pending().await };
        loop {
            tokio::time::sleep(TURN).await;
            // The first in the queue is given whatever comes free, so there is nothing left while anyone waits.
            if partitions.available_permits() == 0 {
                return;
            }
        }
    }
}
