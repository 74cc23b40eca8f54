//! The Kafka APIs. Each handler only translates: the work is done by a replica, a coordinator or the controller.

mod acls;
mod cluster;
mod configs;
mod consumer_groups;
mod coordinators;
mod group_admin;
mod group_members;
mod group_offsets;
pub(crate) mod guard;
mod hints;
mod metadata;
mod moves;
mod offsets;
pub(crate) mod produce;
mod sasl;
mod topics;
mod transaction_admin;
mod transactions;
mod translate;
mod users;
mod versions;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
use raftsman_metadata::Address;
use raftsman_security::Identity;
use raftsman_wire::{Outbox, Request};

use crate::connection::{Hangup, Origin};
use crate::node::Node;
pub(crate) use hints::LeaderHints;
pub(crate) use translate::{known_epoch, millis, text};
pub(crate) use versions::versions_for_a_newer_client;

/// Who is at the other end of a connection.
pub(crate) struct Caller {
    pub(crate) node: Arc<Node>,
    pub(crate) origin: Origin,
    pub(crate) identity: Identity,
    pub(crate) connected: Instant,
}

/// One request's caller and header.
struct Call<'a> {
    caller: &'a Caller,
    version: i16,
    client_id: StrBytes,
}

impl Call<'_> {
    /// As Kafka shows a group's member.
    fn client_host(&self) -> String {
        format!("/{}", self.identity.host)
    }
}

/// What is routed is what is advertised. Nothing can be routed that has no guard.
macro_rules! routes {
    ($($key:ident => $handler:path,)+) => {
        const SERVED: &[ApiKey] = &[ApiKey::Produce, ApiKey::Fetch, $(ApiKey::$key),+];

        /// Serves any request but Produce and Fetch, which the connection has paths of its own for.
        pub(crate) async fn serve(caller: &Caller, request: Request, outbox: &mut Outbox) -> Result<(), Hangup> {
            let call = Call { caller, version: request.version, client_id: request.client_id.clone() };
            let began = Instant::now();
            match request.key {
                $(ApiKey::$key => {
                    // Boxed, or every idle connection would be as large as the largest handler.
                    let response = Box::pin(guard::around(&call, request.decode()?, |body| $handler(&call, body))).await;
                    caller.node.services.meters.served(request.key, began);
                    Ok(outbox.push_response(request.correlation_id, request.version, &response)?)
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
    ListOffsets => offsets::list_offsets,
    OffsetForLeaderEpoch => offsets::offset_for_leader_epoch,
    DeleteRecords => offsets::delete_records,
    CreateTopics => topics::create_topics,
    CreatePartitions => topics::create_partitions,
    DeleteTopics => topics::delete_topics,
    DescribeConfigs => configs::describe_configs,
    AlterConfigs => configs::alter_configs,
    IncrementalAlterConfigs => configs::incremental_alter_configs,
    ElectLeaders => moves::elect_leaders,
    AlterPartitionReassignments => moves::alter_reassignments,
    ListPartitionReassignments => moves::list_reassignments,
    FindCoordinator => coordinators::find,
    JoinGroup => group_members::join,
    SyncGroup => group_members::sync,
    Heartbeat => group_members::heartbeat,
    LeaveGroup => group_members::leave,
    ConsumerGroupHeartbeat => consumer_groups::heartbeat,
    ConsumerGroupDescribe => consumer_groups::describe,
    OffsetCommit => group_offsets::commit,
    OffsetFetch => group_offsets::fetch,
    OffsetDelete => group_offsets::delete,
    ListGroups => group_admin::list,
    DescribeGroups => group_admin::describe,
    DeleteGroups => group_admin::delete,
    InitProducerId => transactions::init_producer_id,
    AddPartitionsToTxn => transactions::add_partitions,
    AddOffsetsToTxn => transactions::add_offsets,
    TxnOffsetCommit => group_offsets::commit_in_transaction,
    EndTxn => transactions::end,
    ListTransactions => transaction_admin::list,
    DescribeTransactions => transaction_admin::describe,
    DescribeProducers => transaction_admin::describe_producers,
    DescribeAcls => acls::describe,
    CreateAcls => acls::create,
    DeleteAcls => acls::delete,
    DescribeClientQuotas => users::describe_quotas,
    DescribeUserScramCredentials => users::describe,
    AlterUserScramCredentials => users::alter,
}

impl Caller {
    /// Where this caller can reach `node`: on the listener of the name that it came in on.
    pub(crate) fn address_of<'a>(&self, node: &'a raftsman_metadata::Node) -> Option<&'a Address> {
        match &self.origin {
            Origin::Client(security) => node.listener(security.name()),
            Origin::Peer => None,
        }
    }
}

impl Deref for Call<'_> {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        self.caller
    }
}
