use std::collections::VecDeque;

use raftsman_ids::Offset;
use tokio::sync::oneshot;

/// Resolves once the records are safe. It fails if the replica stops leading first.
pub(crate) type Acknowledgement = oneshot::Receiver<()>;

/// Those who wait for an offset to be passed, in order of offset.
#[derive(Default)]
pub(super) struct Waiters(VecDeque<(Offset, oneshot::Sender<()>)>);

impl Waiters {
    pub(super) fn wait_for(&mut self, end: Offset) -> Acknowledgement {
        let (sender, acknowledgement) = oneshot::channel();
        self.0.insert(self.0.partition_point(|(awaited, _)| *awaited <= end), (end, sender));
        acknowledgement
    }

    pub(super) fn release_up_to(&mut self, reached: Offset) {
        while let Some((_, sender)) = self.0.pop_front_if(|(awaited, _)| *awaited <= reached) {
            let _ = sender.send(());
        }
    }

    pub(super) fn fail_all(&mut self) {
        self.0.clear();
    }

    /// Forgets those who gave up, and returns whether anyone is left.
    pub(super) fn prune(&mut self) -> bool {
        self.0.retain(|(_, sender)| !sender.is_closed());
        !self.0.is_empty()
    }
}
