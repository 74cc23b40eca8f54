//! What the Raft leader does unasked. Each duty runs by itself, so that a slow one holds up no other.

mod elections_by_log;
mod membership;
mod review;

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::time::timeout;

use crate::controller::Controller;
use crate::tick::next_tick;

/// A round that takes this long is waiting for a quorum, and is better begun again with fresh facts.
const ROUND_TIMEOUT: Duration = Duration::from_secs(10);
/// A round also gets the time of this many decisions: its own, and the other duties' between them.
const ROUND_DECISIONS: u32 = 8;

/// One kind of work. Its state is made anew each time this node becomes the Raft leader.
trait Duty: Default + Send + 'static {
    fn perform(&mut self, controller: &Controller) -> impl Future<Output = ()> + Send;
}

pub(crate) fn spawn(controller: &Controller) {
    tokio::spawn(while_leading::<review::Review>(controller.clone()));
    tokio::spawn(while_leading::<elections_by_log::ElectByLogs>(controller.clone()));
    tokio::spawn(while_leading::<membership::FollowImage>(controller.clone()));
}

async fn while_leading<D: Duty>(controller: Controller) {
    let mut server = controller.0.raft.server_metrics();
    loop {
        let mut duty = D::default();
        while server.borrow_watched().state.is_leader() {
            let limit = ROUND_TIMEOUT + ROUND_DECISIONS * controller.0.latency().decision();
            let _ = timeout(limit, duty.perform(&controller)).await;
            next_tick().await;
        }
        if server.changed().await.is_err() {
            return;
        }
    }
}
