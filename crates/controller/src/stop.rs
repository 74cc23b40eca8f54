//! Carries out a controlled shutdown, whose steps [`Shutdown`] chooses.

use std::pin::pin;
use std::sync::atomic::Ordering;

use futures_util::FutureExt;
use futures_util::future::Fuse;
use raftsman_decisions::ControlledShutdown;
use raftsman_decisions::shutdown::{Handover, Shutdown, ShutdownStep};
use raftsman_host::time::now;
use tokio::time::{sleep_until, timeout_at};
use tracing::warn;

use crate::controller::Controller;

impl Controller {
    /// Gives up this node's partitions and Raft leadership. Returns once no other node needs more of it.
    pub async fn hand_over(&self) {
        let Some(&epoch) = self.0.epoch.get() else { return };
        self.0.stopping.store(true, Ordering::Relaxed);
        let mut shutdown = Shutdown::new(self.node_id(), now(), self.0.latency());
        let mut handover = pin!(self.submit(ControlledShutdown(self.node_id(), epoch)).fuse());
        let mut poll = pin!(Fuse::terminated());
        loop {
            let step = tokio::select! {
                outcome = &mut handover => shutdown.handle_handover(now(), outcome.is_ok()),
                nodes = &mut poll => shutdown.handle_poll(now(), &self.cluster_view(&nodes)),
                () = sleep_until(shutdown.deadline().into()) => shutdown.handle_timeout(now()),
            };
            match step {
                None => {}
                Some(ShutdownStep::PollNodes) => poll.set(self.poll_nodes().fuse()),
                Some(ShutdownStep::TransferLead(successor)) => {
                    _ = timeout_at(shutdown.deadline().into(), self.0.transfer_lead(successor)).await
                }
                Some(ShutdownStep::Exit(handover)) => return warn_unless_complete(handover),
            }
        }
    }
}

fn warn_unless_complete(handover: Handover) {
    match handover {
        Handover::Complete => {}
        Handover::Unconfirmed => warn!("stopping before the other nodes have confirmed the handover"),
        Handover::Impossible => warn!("stopping without a handover, since most of the controllers are down"),
    }
}
