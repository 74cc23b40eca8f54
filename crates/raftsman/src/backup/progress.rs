//! Shows on a terminal how much a long call has moved, by the brokers' counters.

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use raftsman_rpc::admin::BrokerBucket;
use tokio::time::sleep;

use super::describe;
use crate::admin_client::AdminClient;
use crate::moves::POLL_INTERVAL;

/// Each poll asks every broker.
const COUNT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Up,
    Down,
}

/// Runs `call`. The figure includes what tiered topics move meanwhile, since the brokers keep one count.
pub(super) async fn with_progress<T>(
    admin: &mut AdminClient,
    doing: &'static str,
    direction: Direction,
    call: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let style = ProgressStyle::with_template("{spinner} {msg}: {bytes} in {elapsed}, {bytes_per_sec}")?;
    let bar = ProgressBar::no_length().with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
    if bar.is_hidden() {
        return call.await;
    }
    bar.enable_steady_tick(POLL_INTERVAL);
    let mut counters = Counters { direction, latest: BTreeMap::new() };
    let counting = async {
        loop {
            let bucket = describe(admin).await.ok().and_then(|described| described.bucket);
            bar.inc(counters.advance(&bucket.unwrap_or_default().brokers));
            sleep(COUNT_INTERVAL).await;
        }
    };
    tokio::select! {
        outcome = call => outcome,
        never = counting => never,
    }
}

struct Counters {
    direction: Direction,
    latest: BTreeMap<i32, i64>,
}

impl Counters {
    /// The bytes moved since each broker last answered. One that has restarted counts from zero again.
    fn advance(&mut self, brokers: &[BrokerBucket]) -> u64 {
        let moved = brokers.iter().map(|broker| {
            let count = match self.direction {
                Direction::Up => broker.uploaded_bytes,
                Direction::Down => broker.downloaded_bytes,
            };
            let before = self.latest.insert(broker.node, count).unwrap_or(count);
            (if count < before { count } else { count - before }).unsigned_abs()
        });
        moved.sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_that_is_silent_or_restarts_makes_no_jump() {
        let mut counters = Counters { direction: Direction::Down, latest: BTreeMap::new() };
        let broker = |&(node, downloaded_bytes): &_| BrokerBucket { node, downloaded_bytes, ..Default::default() };
        let polls = [&[(1, 100), (2, 500)][..], &[(1, 110)], &[(1, 3), (2, 520)]];
        assert_eq!(polls.map(|poll| counters.advance(&Vec::from_iter(poll.iter().map(broker)))), [0, 10, 23]);
    }
}
