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

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::StrBytes;
use raftsman_metadata::Address;
use raftsman_security::Identity;
use raftsman_wire::{Outbox, Request};

use crate::connection::{Hangup, Origin};
use crate::node::Node;
pub(crate) use hints::LeaderHints;
pub(crate) use translate::{known_epoch, millis, text};

/// Each is fixed at one level.
const FEATURES: &[(&str, i16)] = &[
    // A client may use `group.protocol=consumer` (KIP-848).
    ("group.version", 1),
    // A client may take a new epoch with each transaction (KIP-890).
    ("transaction.version", 2),
];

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
    ApiVersions => api_versions,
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
    DescribeUserScramCredentials => users::describe,
    AlterUserScramCredentials => users::alter,
}

async fn api_versions(_: &Call<'_>, _: ApiVersionsRequest) -> ApiVersionsResponse {
    let supported = FEATURES.iter().map(|&(name, level)| {
        SupportedFeatureKey::default().with_name(text(name)).with_min_version(level).with_max_version(level)
    });
    let finalized = FEATURES.iter().map(|&(name, level)| {
        FinalizedFeatureKey::default().with_name(text(name)).with_min_version_level(level).with_max_version_level(level)
    });
    let response = versions().with_supported_features(supported.collect()).with_finalized_features(finalized.collect());
    response.with_finalized_features_epoch(1)
}

/// To be sent in version 0, which every client can read.
pub(crate) fn versions_for_a_newer_client() -> ApiVersionsResponse {
    versions().with_error_code(ResponseError::UnsupportedVersion.code())
}

fn versions() -> ApiVersionsResponse {
    let advertise = |&key: &ApiKey| {
        let versions = raftsman_wire::advertised(key).expect("every API that is served can be decoded");
        ApiVersion::default()
            .with_api_key(key as i16)
            .with_min_version(*versions.start())
            .with_max_version(*versions.end())
    };
    let mut api_keys: Vec<ApiVersion> = SERVED.iter().map(advertise).collect();
    api_keys.sort_by_key(|api| api.api_key);
    ApiVersionsResponse::default().with_api_keys(api_keys)
}

impl Caller {
    /// Where this caller can reach `node`: on the listener of the name that it came in on.
    pub(crate) fn address_of<'a>(&self, node: &'a raftsman_metadata::Node) -> Option<&'a Address> {
        match &self.origin {
            Origin::Client(entrance) => node.listener(entrance.name()),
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
