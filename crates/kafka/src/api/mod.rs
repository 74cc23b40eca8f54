//! The Kafka APIs. Each handler only translates: the work is done by a replica, a coordinator or the controller.

mod acls;
mod audited;
mod cluster;
mod configs;
mod consumer_groups;
mod coordinators;
mod group_admin;
mod group_members;
mod group_offsets;
mod metadata;
mod offsets;
mod quotas;
mod reassignments;
mod responses;
mod sasl;
mod share_groups;
mod share_offsets;
mod topics;
mod transaction_admin;
mod transactions;
mod users;
mod versions;

use std::time::Instant;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use raftsman_host::time;
use raftsman_wire::{Outbox, Request};

use crate::caller::{Call, Caller};
use crate::guard;
use crate::hangup::Hangup;
use responses::Response;
pub(crate) use versions::versions_for_a_newer_client;

/// Counts a request that `began` to be served then, and queues its response.
pub(crate) fn respond(
    caller: &Caller,
    (request, began): (&Request, Instant),
    mut response: impl Response + Encodable + HeaderVersion,
    outbox: &mut Outbox,
) -> Result<(), Hangup> {
    caller.meters.served(request.key, began);
    response.for_each_error_code(|code| caller.usage.answered(code));
    response.set_throttle_time_ms(caller.quotas.throttle_time_ms());
    Ok(outbox.push_answer(request, &response)?)
}

/// Declares the table of routes. What is routed is what is advertised. Nothing can be routed that has no guard.
macro_rules! routes {
    ($($key:ident => $handler:path,)+) => {
        const SERVED: &[ApiKey] =
            &[ApiKey::Produce, ApiKey::Fetch, ApiKey::ShareFetch, ApiKey::ShareAcknowledge, $(ApiKey::$key),+];

        /// Serves any request but those that move records, which the connection has paths of its own for.
        pub(crate) async fn serve(caller: &Caller, request: Request, outbox: &mut Outbox) -> Result<(), Hangup> {
            let call = Call { caller, version: request.version, client_id: request.client_id.clone() };
            let began = time::now();
            match request.key {
                $(ApiKey::$key => {
                    // Boxed, or every idle connection would be as large as the largest handler.
                    let response = Box::pin(guard::around(&call, request.decode()?, |body| $handler(&call, body))).await;
                    respond(caller, (&request, began), response, outbox)
                })+
                other => Err(Hangup::NotServed(other)),
            }
        }
    };
}

routes! {
    ApiVersions => versions::api_versions,
    SaslHandshake => sasl::handshake,
    SaslAuthenticate => sasl::authenticate,
    Metadata => metadata::metadata,
    DescribeTopicPartitions => metadata::describe_topic_partitions,
    DescribeCluster => cluster::describe_cluster,
    DescribeQuorum => cluster::describe_quorum,
    DescribeLogDirs => cluster::describe_log_dirs,
    UnregisterBroker => cluster::unregister_broker,
    ListOffsets => offsets::list_offsets,
    OffsetForLeaderEpoch => offsets::offset_for_leader_epoch,
    DeleteRecords => audited::delete_records,
    CreateTopics => topics::create_topics,
    CreatePartitions => topics::create_partitions,
    DeleteTopics => topics::delete_topics,
    DescribeConfigs => configs::describe_configs,
    AlterConfigs => configs::alter_configs,
    IncrementalAlterConfigs => configs::incremental_alter_configs,
    ListConfigResources => configs::list_resources,
    ElectLeaders => reassignments::elect_leaders,
    AlterPartitionReassignments => reassignments::alter_reassignments,
    ListPartitionReassignments => reassignments::list_reassignments,
    FindCoordinator => coordinators::find,
    JoinGroup => group_members::join,
    SyncGroup => group_members::sync,
    Heartbeat => group_members::heartbeat,
    LeaveGroup => group_members::leave,
    ConsumerGroupHeartbeat => consumer_groups::heartbeat,
    ConsumerGroupDescribe => consumer_groups::describe,
    OffsetCommit => group_offsets::commit,
    OffsetFetch => group_offsets::fetch,
    OffsetDelete => audited::delete_offsets,
    ListGroups => group_admin::list,
    DescribeGroups => group_admin::describe,
    DeleteGroups => audited::delete_groups,
    ShareGroupHeartbeat => share_groups::heartbeat,
    ShareGroupDescribe => share_groups::describe,
    DescribeShareGroupOffsets => share_offsets::describe,
    AlterShareGroupOffsets => audited::alter_share_offsets,
    DeleteShareGroupOffsets => audited::delete_share_offsets,
    InitProducerId => transactions::init_producer_id,
    AddPartitionsToTxn => transactions::add_partitions,
    AddOffsetsToTxn => transactions::add_offsets,
    TxnOffsetCommit => group_offsets::commit_in_transaction,
    EndTxn => transactions::end,
    ListTransactions => transaction_admin::list,
    DescribeTransactions => transaction_admin::describe,
    DescribeProducers => transaction_admin::describe_producers,
    WriteTxnMarkers => audited::write_markers,
    DescribeAcls => acls::describe,
    CreateAcls => acls::create,
    DeleteAcls => acls::delete,
    DescribeClientQuotas => quotas::describe,
    AlterClientQuotas => quotas::alter,
    DescribeUserScramCredentials => users::describe,
    AlterUserScramCredentials => users::alter,
}
