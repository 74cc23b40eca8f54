//! The one timer of the controller's periodic work.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use raftsman_decisions::liveness::TICK;
use raftsman_host::time;
use tokio::time::sleep;

/// Sleeps until the next [`TICK`]. All who wait for it wake together, since waking is most of what an idle node costs.
pub(crate) async fn next_tick() {
    static FIRST: LazyLock<Instant> = LazyLock::new(time::now);
    sleep(TICK - Duration::from_nanos_u128(time::since(*FIRST).as_nanos() % TICK.as_nanos())).await;
}
