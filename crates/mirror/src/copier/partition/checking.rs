//! Comparing a compacted copy with its source, when it may have missed a tombstone.

use std::sync::Arc;

use raftsman_decisions::MarkChecked;
use raftsman_metadata::Image;
use raftsman_peer::mirror::Difference;
use tokio::time::sleep;

use super::{FIRST_PAUSE, LAST_PAUSE, PartitionCopy, Problem};
use crate::compare::Comparer;
use crate::context::Context;

impl PartitionCopy {
    /// Whether the copy may have missed a tombstone, and has caught up so that a comparison can tell.
    pub(in crate::copier) fn is_due_for_check(&self, image: &Image) -> bool {
        let is_past_mark = self.mark(image).is_some_and(|mark| self.extent().is_ok_and(|extent| mark < extent.end));
        let state = self.state.lock();
        is_past_mark && state.is_joined && state.progress.complete_as_of().is_some()
    }

    /// Compares the copy with the source, and then clears its mark or stops it.
    pub(in crate::copier) async fn check(self: Arc<Self>, context: Arc<Context>) {
        let checked = async {
            let until = {
                let _turn = self.turn.lock().await;
                self.state.lock().is_marked = false;
                self.extent().ok()?.end
            };
            while self.extent().ok()?.last_stable_offset < until {
                sleep(FIRST_PAUSE).await;
            }
            let topic = context.cluster().controller.image().mirrored_topic(&self.replica.name.topic)?.clone();
            match Comparer::new(&context, &self.replica, &topic).check_copied().await.ok()?.difference {
                None => {
                    let cleared = context.cluster().submit(MarkChecked { partition: self.replica.id, until }).await;
                    // A mark that was made meanwhile may have been cleared too.
                    let _turn = self.turn.lock().await;
                    self.state.lock().is_marked = false;
                    cleared.ok()
                }
                Some(Difference { offset, description }) => {
                    let cause = format!(
                        "the source dropped a tombstone before it was copied: at offset {offset}, {description}"
                    );
                    self.fail(&mut self.state.lock(), Problem::MissedDeletion(cause));
                    Some(())
                }
            }
        };
        if checked.await.is_none() {
            sleep(LAST_PAUSE).await;
        }
    }
}
