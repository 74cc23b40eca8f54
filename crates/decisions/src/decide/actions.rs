//! Adding to the audit trail what brokers have done on request.

use raftsman_metadata::{Action, Change, Feature};

use super::{Draft, Operation, Refusal};

#[derive(Debug)]
pub struct NoteActions(pub Vec<Action>);

impl Operation for NoteActions {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        self.0.iter().for_each(|action| draft.push(Change::NoteAction(action.clone())));
        Ok(())
    }

    fn reason(&self) -> String {
        "it was asked for".to_owned()
    }

    fn feature(&self) -> Option<Feature> {
        Some(Feature::AUDIT_TRAIL)
    }
}
