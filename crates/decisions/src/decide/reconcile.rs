//! The decisions that no request sets off.

use raftsman_ids::TopicId;

use super::{Draft, Operation, Refusal, configs, internal};

/// What the controller does unasked, whenever the image or the set of live nodes has changed.
#[derive(Debug)]
pub struct Reconcile {
    /// The id for the offsets topic, should it need creating. `None` while more brokers are about to arrive.
    pub offsets_topic: Option<TopicId>,
}

impl Operation for Reconcile {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        // Elections and moves that were waiting for a heartbeat.
        draft.edit_where(|_, partition| partition.leader.is_none() || partition.reassignment.is_some(), |_| {});
        configs::follow_default_minimum(draft);
        if let Some(id) = self.offsets_topic {
            // This is refused while every broker is down, and tried again when one is back.
            let _ = internal::OFFSETS.create(draft, id);
            let _ = internal::OFFSETS.grow(draft).and(internal::TRANSACTIONS.grow(draft));
        }
        Ok(())
    }

    fn reason(&self) -> String {
        "the set of live nodes changed".to_owned()
    }
}
