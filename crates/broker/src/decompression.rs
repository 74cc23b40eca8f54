//! Where batches are decompressed that cost too much for the thread that met them.

use std::io;
use std::sync::Arc;

use raftsman_host::task::{blocking, in_background};
use raftsman_log::LogError;
use raftsman_records::{Allowance, Malformed, ValidationError};
use tokio::sync::Semaphore;

/// What a read of the log may decompress without a turn in a lane. Hundreds of those may run at once.
const UNQUEUED: Allowance = Allowance(256 << 10);
/// More than a full batch of real data decompresses to.
const LARGE: Allowance = Allowance(8 << 20);

/// Runs jobs that decompress, a few at a time and in order of arrival, which bounds their threads and their memory.
///
/// There are two lanes, so that a producer of large batches never waits behind one of huge batches.
pub struct Decompression {
    lanes: [Lane; 2],
    searches: SearchLanes,
}

/// A pattern may take a thousand times as long as a key, so it has a lane of its own.
struct SearchLanes {
    plain: Lane,
    with_pattern: Lane,
    huge: Lane,
}

struct Lane {
    allowance: Allowance,
    turns: Arc<Semaphore>,
}

/// An error that may mean no more than that an [`Allowance`] was too small.
pub trait AttemptError: Send + 'static {
    fn is_over_allowance(&self) -> bool;
}

impl Decompression {
    /// `threads` is how many threads serve sockets. As many large batches are decompressed at once, and one huge one.
    pub(crate) fn new(threads: usize) -> Self {
        let lane = |allowance, turns| Lane { allowance, turns: Arc::new(Semaphore::new(turns)) };
        let half = threads.div_ceil(2);
        let searches =
            SearchLanes { plain: lane(LARGE, half), with_pattern: lane(LARGE, half), huge: lane(Allowance::FULL, 1) };
        Self { lanes: [lane(LARGE, threads), lane(Allowance::FULL, 1)], searches }
    }

    /// Runs a blocking job in the first lane that allows `expected` bytes, and in the next if that proves too little.
    pub async fn run<T: Send + 'static, E: AttemptError>(
        &self,
        expected: usize,
        mut job: impl FnMut(Allowance) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        let expected = Allowance(expected).min(Allowance::FULL);
        for &Lane { allowance, ref turns } in self.lanes.iter().filter(|lane| lane.allowance >= expected) {
            let turn = turns.clone().acquire_owned().await.expect("a lane is never closed");
            let outcome;
            // The job keeps its turn, since it runs on even if its caller is cancelled.
            (outcome, job) = blocking(move || {
                let _turn = turn;
                (job(allowance), job)
            })
            .await;
            if !outcome.as_ref().is_err_and(E::is_over_allowance) {
                return outcome;
            }
        }
        unreachable!("no batch is over the full allowance")
    }

    /// Runs a blocking job that reads the log. It waits for a lane only if it meets a batch that needs one.
    pub(crate) async fn read<T: Send + 'static, E: AttemptError>(
        &self,
        mut job: impl FnMut(Allowance) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        match blocking(move || (job(UNQUEUED), job)).await {
            (Err(error), job) if error.is_over_allowance() => self.run(0, job).await,
            (outcome, _) => outcome,
        }
    }

    /// Runs a step of a search, in the background and in no producer's lane.
    pub(crate) async fn search<T: Send + 'static>(
        &self,
        has_pattern: bool,
        mut job: impl FnMut(Allowance) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let SearchLanes { plain, with_pattern, huge } = &self.searches;
        for &Lane { allowance, ref turns } in [if has_pattern { with_pattern } else { plain }, huge] {
            let turn = turns.clone().acquire_owned().await.expect("a lane is never closed");
            let outcome;
            (outcome, job) = in_background(move || {
                let _turn = turn;
                (job(allowance), job)
            })
            .await?;
            if !outcome.as_ref().is_err_and(io::Error::is_over_allowance) {
                return outcome;
            }
        }
        unreachable!("no batch is over the full allowance")
    }
}

impl AttemptError for ValidationError {
    fn is_over_allowance(&self) -> bool {
        matches!(self, Self::OverAllowance)
    }
}

impl AttemptError for LogError {
    fn is_over_allowance(&self) -> bool {
        matches!(self, Self::OverAllowance)
    }
}

impl AttemptError for io::Error {
    fn is_over_allowance(&self) -> bool {
        self.get_ref().and_then(|cause| cause.downcast_ref()) == Some(&Malformed::OverAllowance)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    /// A job that succeeds, with its allowance, once that is at least `bytes`.
    fn needing(bytes: usize) -> impl FnMut(Allowance) -> Result<Allowance, LogError> {
        move |allowance| if allowance.0 >= bytes { Ok(allowance) } else { Err(LogError::OverAllowance) }
    }

    #[tokio::test]
    async fn a_job_gets_the_least_that_it_needs_and_waits_only_behind_its_like() {
        let decompression = Decompression::new(1);
        let huge_job_running = decompression.lanes[1].turns.acquire().await.unwrap();
        let mut huge = pin!(decompression.run(usize::MAX, needing(LARGE.0 + 1)));
        assert!(huge.as_mut().now_or_never().is_none());

        assert_eq!(decompression.read(needing(UNQUEUED.0)).await.unwrap(), UNQUEUED);
        assert_eq!(decompression.read(needing(UNQUEUED.0 + 1)).await.unwrap(), LARGE);
        assert!(huge.as_mut().now_or_never().is_none());

        drop(huge_job_running);
        assert_eq!(huge.await.unwrap(), Allowance::FULL);
        assert_eq!(decompression.read(needing(LARGE.0 + 1)).await.unwrap(), Allowance::FULL);
    }
}
