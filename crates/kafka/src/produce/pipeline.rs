//! One connection's produce requests that have been appended and not yet answered.

use std::collections::VecDeque;
use std::io;

use raftsman_replication::RefusedBatches;
use raftsman_wire::Outbox;

use super::pending::PendingProduce;
use crate::caller::Caller;

/// With this many batches unanswered the connection is not read, which pushes back on the producer.
const MAX_PENDING_BATCHES: usize = 4096;

#[derive(Default)]
pub(crate) struct Pipeline {
    pub(crate) pending: VecDeque<PendingProduce>,
    pub(crate) refusals: RefusedBatches,
    pending_batches: usize,
    /// The image as of which `refusals` has every failure in `pending`.
    swept_at: u64,
}

impl Pipeline {
    pub(crate) fn has_room(&self) -> bool {
        self.pending_batches < MAX_PENDING_BATCHES
    }

    pub(super) fn push(&mut self, produce: PendingProduce) {
        self.pending_batches += produce.batches();
        self.pending.push_back(produce);
    }

    /// Finds the batches that have failed, here and in the request that is being appended, after each new image. A
    /// replica that has lost the lead and won it back may have truncated batches whose replies are still to go.
    pub(super) fn sweep_failures(&mut self, caller: &Caller, current: &mut PendingProduce) {
        let version = caller.cluster.peek_view().image.version();
        if std::mem::replace(&mut self.swept_at, version) != version {
            self.pending.iter_mut().chain([current]).for_each(|produce| produce.sweep(&mut self.refusals));
        }
    }

    /// Moves the replies that are ready, up to the first that is not, to the outbox.
    pub(crate) fn collect_replies(&mut self, caller: &Caller, outbox: &mut Outbox) -> io::Result<()> {
        while let Some(produce) = self.pending.pop_front_if(|first| first.is_settled(&mut self.refusals)) {
            self.pending_batches -= produce.batches();
            produce.reply(caller, outbox)?;
        }
        Ok(())
    }
}
