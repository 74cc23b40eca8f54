//! The calls that a broker answers, for the admin API, the controller and other brokers.

mod groups;
mod measurements;
mod records;
mod replicas;
mod shares;
mod transactions;

use std::time::Duration;

use bytes::Bytes;
pub use groups::*;
pub use measurements::*;
use raftsman_ids::{Offset, Timestamp};
pub use records::*;
pub use replicas::*;
pub use shares::*;
pub use transactions::*;

use crate::service;

/// The timeout of a call that is answered from memory.
const QUICK: Duration = Duration::from_secs(2);
/// The timeout of a call that waits for a commit, which is longer than a write waits for its replicas.
pub(crate) const COMMIT: Duration = Duration::from_secs(12);

service! {
    pub trait BrokerService = Broker(BrokerCall in broker_call) {
        DescribeReplicas -> Vec<ReplicaReport> as DescribeReplicasReply { replicas }, QUICK;
        DescribeLogDir -> LogDirHealth as DescribeLogDirReply { health }, QUICK;
        RequestScrub -> () as Done, QUICK;
        CheckLog -> bool as CheckLogReply { is_sound }, Duration::from_hours(6);
        ReadBatches -> Option<Bytes> as ReadBatchesReply { batches }, COMMIT;
        ReadCopiedEnd -> Option<Offset> as ReadCopiedEndReply { end }, QUICK;

        ReadProducerState -> Bytes as ReadProducerStateReply { state }, COMMIT;
        FindRecords -> Vec<FoundRecord> as FindRecordsReply { found }, COMMIT;
        DeleteRecords -> Offset as DeleteRecordsReply { log_start }, COMMIT;


        Measure -> Measurements as MeasureReply { measurements }, QUICK;
        RecentTraffic -> Vec<(i64, Traffic)> as RecentTrafficReply { slots }, QUICK;
        MeasureTopics -> Vec<TopicActivity> as MeasureTopicsReply { topics }, QUICK;

        ListGroups -> Vec<GroupListing> as ListGroupsReply { groups }, COMMIT;
        ListAvailableGroups -> AvailableGroups as ListAvailableGroupsReply { available }, QUICK;
        DescribeGroup -> GroupReport as DescribeGroupReply { group }, COMMIT;
        CommitOffsets -> () as Done, COMMIT;
        DeleteOffsets -> () as Done, COMMIT;
        DeleteGroup -> () as Done, COMMIT;

        ReadShareState -> Vec<Result<StoredShareState, i16>> as ReadShareStateReply { outcomes }, COMMIT;
        WriteShareState -> Vec<bool> as WriteShareStateReply { is_current }, COMMIT;
        ResumeDeadLetters -> () as Done, QUICK;
        AppendDeadLetters -> () as Done, COMMIT;

        ListTransactions -> Vec<TransactionReport> as ListTransactionsReply { transactions }, COMMIT;
        DescribeTransaction -> TransactionReport as DescribeTransactionReply { transaction }, COMMIT;
        AbortTransaction -> () as Done, COMMIT;
        DescribeProducers -> Vec<ProducerReport> as DescribeProducersReply { producers }, COMMIT;
        AbortHangingTransaction -> () as Done, COMMIT;
        VerifyTransaction -> Result<Timestamp, i16> as VerifyTransactionReply { verification }, COMMIT;
        WriteTxnMarkers -> Vec<bool> as WriteTxnMarkersReply { is_committed }, COMMIT;
    }
}
