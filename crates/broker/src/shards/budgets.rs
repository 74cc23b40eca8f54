//! The budgets of memory that all of a broker's shards share.

use std::time::Duration;

use raftsman_coordinator::Budget;
use raftsman_metadata::settings::{
    GROUP_MEMBERS_MAX_BYTES, GROUP_OFFSETS_MAX_BYTES, Layers, TRANSACTIONAL_IDS_MAX_BYTES,
};
use tracing::warn;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Budgets {
    pub(crate) offsets: Budget,
    pub(crate) members: Budget,
    pub(crate) transactional_ids: Budget,
    pub(crate) transactions: Budget,
}

impl Budgets {
    pub(crate) fn new(settings: Layers<'_>) -> Self {
        let transactional = settings.size(TRANSACTIONAL_IDS_MAX_BYTES);
        Self {
            offsets: Budget::new(settings.size(GROUP_OFFSETS_MAX_BYTES)),
            members: Budget::new(settings.size(GROUP_MEMBERS_MAX_BYTES)),
            transactional_ids: Budget::new(transactional - transactional / 4),
            transactions: Budget::new(transactional / 4),
        }
    }

    /// Names in the log the setting behind each refusal, which Kafka's error codes cannot.
    pub(crate) async fn warn_of_refusals(self) {
        let budgets = [
            (self.offsets, "groups and their offsets", "group.offsets.max.bytes"),
            (self.members, "the members of groups", "group.members.max.bytes"),
            (self.transactional_ids, "transactional ids", "transactional.ids.max.bytes"),
            (self.transactions, "open transactions", "transactional.ids.max.bytes"),
        ];
        loop {
            tokio::time::sleep(WARNING_INTERVAL).await;
            for (budget, what, setting) in &budgets {
                if let refusals @ 1.. = budget.take_refusals() {
                    warn!(
                        "refused {refusals} requests that do not fit in {setting}: {what} take {} bytes",
                        budget.used()
                    );
                }
            }
        }
    }
}
