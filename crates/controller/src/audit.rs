//! The way into the audit trail for the changes that the controller does not decide.

use std::time::Duration;

use raftsman_decisions::{NoteActions, check_feature};
use raftsman_metadata::{Action, ActionKind, Author, Feature};
use tokio::time::timeout;

use crate::controller::Controller;
use crate::decision_log::log_requested;

/// How long a request that has been carried out waits for its event. It needs no quorum for anything else.
const PATIENCE: Duration = Duration::from_secs(2);
/// The most events for one request, which could otherwise push all others out of the history.
const MAX_EVENTS: usize = 200;

impl Controller {
    /// Adds what a broker has done for someone to the audit trail. Whatever cannot become an event, which the Raft leader
    /// then logs, is logged by this node.
    pub async fn audit(&self, author: &Author, mut actions: Vec<Action>) {
        let mut noted = Vec::from_iter(actions.extract_if(.., |action| !is_routine(action)).take(MAX_EVENTS));
        if !noted.is_empty() && check_feature(&self.image(), Some(Feature::AUDIT_TRAIL)).is_ok() {
            let submission = self.submit_for(Some(author.clone()), NoteActions(noted.clone()));
            if let Ok(Ok(())) = timeout(PATIENCE, submission).await {
                noted.clear();
            }
        }
        noted.iter().chain(&actions).for_each(|action| log_requested(author, action));
    }
}

/// Kafka Streams trims its repartition topics twice a minute.
fn is_routine(action: &Action) -> bool {
    action.kind == ActionKind::DeleteRecords && action.subject.ends_with("-repartition")
}
