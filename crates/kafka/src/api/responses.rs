//! The fields that the connection needs of any response: its throttle time, and its error codes.

use kafka_protocol::messages::*;

pub(crate) trait Response {
    fn set_throttle_time_ms(&mut self, millis: i32);

    fn for_each_error_code(&self, visit: impl FnMut(i16));
}

/// Each row is a response and the paths to its error codes. `untimed` marks one that has no throttle time.
macro_rules! responses {
    ($($response:ident $(($untimed:ident))?: $($($field:ident).+),+;)+) => {$(
        impl Response for $response {
            fn set_throttle_time_ms(&mut self, millis: i32) {
                responses!(@throttle self millis $($untimed)?)
            }

            fn for_each_error_code(&self, mut visit: impl FnMut(i16)) {
                $(responses!(@visit visit self $($field)+);)+
            }
        }
    )+};
    (@throttle $response:ident $millis:ident) => { $response.throttle_time_ms = $millis };
    (@throttle $response:ident $millis:ident untimed) => { _ = $millis };
    (@visit $visit:ident $item:ident $code:ident) => { $visit($item.$code) };
    (@visit $visit:ident $item:ident $list:ident $($rest:ident)+) => {
        for item in &$item.$list {
            responses!(@visit $visit item $($rest)+)
        }
    };
}

responses! {
    ApiVersionsResponse: error_code;
    SaslHandshakeResponse(untimed): error_code;
    SaslAuthenticateResponse(untimed): error_code;
    MetadataResponse: topics.error_code;
    DescribeTopicPartitionsResponse: topics.error_code;
    DescribeClusterResponse: error_code;
    DescribeQuorumResponse(untimed): error_code;
    DescribeLogDirsResponse: error_code;
    UnregisterBrokerResponse: error_code;
    ListOffsetsResponse: topics.partitions.error_code;
    OffsetForLeaderEpochResponse: topics.partitions.error_code;
    DeleteRecordsResponse: topics.partitions.error_code;
    CreateTopicsResponse: topics.error_code;
    CreatePartitionsResponse: results.error_code;
    DeleteTopicsResponse: responses.error_code;
    DescribeConfigsResponse: results.error_code;
    AlterConfigsResponse: responses.error_code;
    IncrementalAlterConfigsResponse: responses.error_code;
    ListConfigResourcesResponse: error_code;
    ElectLeadersResponse: error_code, replica_election_results.partition_result.error_code;
    AlterPartitionReassignmentsResponse: error_code, responses.partitions.error_code;
    ListPartitionReassignmentsResponse: error_code;
    FindCoordinatorResponse: error_code, coordinators.error_code;
    JoinGroupResponse: error_code;
    SyncGroupResponse: error_code;
    HeartbeatResponse: error_code;
    LeaveGroupResponse: error_code, members.error_code;
    ConsumerGroupHeartbeatResponse: error_code;
    ConsumerGroupDescribeResponse: groups.error_code;
    OffsetCommitResponse: topics.partitions.error_code;
    OffsetFetchResponse: error_code, topics.partitions.error_code, groups.error_code, groups.topics.partitions.error_code;
    OffsetDeleteResponse: error_code, topics.partitions.error_code;
    ListGroupsResponse: error_code;
    DescribeGroupsResponse: groups.error_code;
    DeleteGroupsResponse: results.error_code;
    ShareGroupHeartbeatResponse: error_code;
    ShareGroupDescribeResponse: groups.error_code;
    ShareFetchResponse: error_code, responses.partitions.error_code, responses.partitions.acknowledge_error_code;
    ShareAcknowledgeResponse: error_code, responses.partitions.error_code;
    DescribeShareGroupOffsetsResponse: groups.error_code, groups.topics.partitions.error_code;
    AlterShareGroupOffsetsResponse: error_code, responses.partitions.error_code;
    DeleteShareGroupOffsetsResponse: error_code, responses.error_code;
    InitProducerIdResponse: error_code;
    AddPartitionsToTxnResponse: results_by_topic_v3_and_below.results_by_partition.partition_error_code;
    AddOffsetsToTxnResponse: error_code;
    TxnOffsetCommitResponse: topics.partitions.error_code;
    EndTxnResponse: error_code;
    ListTransactionsResponse: error_code;
    DescribeTransactionsResponse: transaction_states.error_code;
    DescribeProducersResponse: topics.partitions.error_code;
    WriteTxnMarkersResponse(untimed): markers.topics.partitions.error_code;
    DescribeAclsResponse: error_code;
    CreateAclsResponse: results.error_code;
    DeleteAclsResponse: filter_results.error_code;
    DescribeClientQuotasResponse: error_code;
    AlterClientQuotasResponse: entries.error_code;
    DescribeUserScramCredentialsResponse: error_code, results.error_code;
    AlterUserScramCredentialsResponse: results.error_code;
}
