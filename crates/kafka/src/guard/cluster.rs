//! What needs a right on the cluster itself: its disks, moves and elections, its users, ACLs and quotas.

use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::DeleteAclsFilterResult;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::*;
use raftsman_metadata::acl::AclOperation::{Alter, AlterConfigs, ClusterAction, Describe, DescribeConfigs};
use raftsman_security::Resource::Cluster;

use super::{Gate, Guarded, Screening, needs};
use crate::translate::{distinct, marker_results, quota_result};

const TO_DESCRIBE: &str = "Describe on the cluster";
const TO_ALTER: &str = "Alter on the cluster";

impl Guarded for DescribeQuorumRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<DescribeQuorumResponse> {
        gate.require(Describe, Cluster, |code| DescribeQuorumResponse::default().with_error_code(code))
    }
}

impl Guarded for DescribeLogDirsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<DescribeLogDirsResponse> {
        gate.require(Describe, Cluster, |code| DescribeLogDirsResponse::default().with_error_code(code))
    }
}

impl Guarded for UnregisterBrokerRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<UnregisterBrokerResponse> {
        let refusal = UnregisterBrokerResponse::default().with_error_message(needs(TO_ALTER));
        gate.require(Alter, Cluster, |code| refusal.with_error_code(code))
    }
}

impl Guarded for WriteTxnMarkersRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<WriteTxnMarkersResponse> {
        let right = if gate.access.allows(ClusterAction, Cluster) { ClusterAction } else { Alter };
        gate.require(right, Cluster, |code| marker_results(self, std::iter::repeat(code)))
    }
}

impl Guarded for ElectLeadersRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<ElectLeadersResponse> {
        gate.require(Alter, Cluster, |code| {
            let refusal = PartitionResult::default().with_error_code(code).with_error_message(needs(TO_ALTER));
            let results = self.topic_partitions.take().into_iter().flatten().map(|topic| {
                let partitions = topic.partitions.iter().map(|index| refusal.clone().with_partition_id(*index));
                ReplicaElectionResult::default().with_topic(topic.topic).with_partition_result(partitions.collect())
            });
            let response = ElectLeadersResponse::default().with_replica_election_results(results.collect());
            response.with_error_code(if gate.call.version > 0 { code } else { 0 })
        })
    }
}

impl Guarded for AlterPartitionReassignmentsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<AlterPartitionReassignmentsResponse> {
        let refusal = AlterPartitionReassignmentsResponse::default().with_error_message(needs(TO_ALTER));
        gate.require(Alter, Cluster, |code| refusal.with_error_code(code))
    }
}

impl Guarded for ListPartitionReassignmentsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<ListPartitionReassignmentsResponse> {
        let refusal = ListPartitionReassignmentsResponse::default().with_error_message(needs(TO_DESCRIBE));
        gate.require(Describe, Cluster, |code| refusal.with_error_code(code))
    }
}

impl Guarded for DescribeAclsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<DescribeAclsResponse> {
        let refusal = DescribeAclsResponse::default().with_error_message(needs(TO_DESCRIBE));
        gate.require(Describe, Cluster, |code| refusal.with_error_code(code))
    }
}

impl Guarded for CreateAclsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<CreateAclsResponse> {
        gate.require(Alter, Cluster, |code| {
            let refusal = AclCreationResult::default().with_error_code(code).with_error_message(needs(TO_ALTER));
            CreateAclsResponse::default().with_results(vec![refusal; self.creations.len()])
        })
    }
}

impl Guarded for DeleteAclsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<DeleteAclsResponse> {
        gate.require(Alter, Cluster, |code| {
            let refusal = DeleteAclsFilterResult::default().with_error_code(code).with_error_message(needs(TO_ALTER));
            DeleteAclsResponse::default().with_filter_results(vec![refusal; self.filters.len()])
        })
    }
}

impl Guarded for DescribeClientQuotasRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<DescribeClientQuotasResponse> {
        let refusal =
            DescribeClientQuotasResponse::default().with_error_message(needs("DescribeConfigs on the cluster"));
        gate.require(DescribeConfigs, Cluster, |code| refusal.with_error_code(code).with_entries(None))
    }
}

impl Guarded for AlterClientQuotasRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<AlterClientQuotasResponse> {
        gate.require(AlterConfigs, Cluster, |code| {
            let refusals =
                self.entries.iter().map(|entry| quota_result(entry, (code, needs("AlterConfigs on the cluster"))));
            AlterClientQuotasResponse::default().with_entries(refusals.collect())
        })
    }
}

impl Guarded for DescribeUserScramCredentialsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<DescribeUserScramCredentialsResponse> {
        let refusal = DescribeUserScramCredentialsResponse::default().with_error_message(needs(TO_DESCRIBE));
        gate.require(Describe, Cluster, |code| refusal.with_error_code(code))
    }
}

impl Guarded for AlterUserScramCredentialsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<AlterUserScramCredentialsResponse> {
        gate.require(Alter, Cluster, |code| {
            let refusal =
                AlterUserScramCredentialsResult::default().with_error_code(code).with_error_message(needs(TO_ALTER));
            let names = self.deletions.iter().map(|one| &one.name).chain(self.upsertions.iter().map(|one| &one.name));
            let refusals =
                distinct(names.collect(), |name| *name).into_iter().map(|name| refusal.clone().with_user(name.clone()));
            AlterUserScramCredentialsResponse::default().with_results(refusals.collect())
        })
    }
}
