//! Leader elections and partition reassignments.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, ElectLeadersRequest, ElectLeadersResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
use raftsman_decisions::{Cause, ElectPreferred, Move, PartitionResults, Reassign, Refusal};
use raftsman_ids::PartitionId;
use raftsman_metadata::Image;

use crate::caller::Call;
use crate::translate::{broker_ids, node_ids, status, topic_name};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

/// The outcome for each partition, by topic name and index.
type ByTopic = BTreeMap<String, BTreeMap<i32, Result<(), Refusal>>>;

/// Gives partitions their ids for the controller, and its outcomes their names again.
struct Naming {
    image: Image,
    outcomes: ByTopic,
}

impl Naming {
    async fn new(call: &Call<'_>) -> Result<Self, Refusal> {
        Ok(Self { image: call.cluster.controller.fresh_image().await?, outcomes: ByTopic::new() })
    }

    fn id(&mut self, topic: &str, index: i32) -> Option<PartitionId> {
        let found = self.image.topic_named(topic).map(|topic| PartitionId { topic: topic.id, index });
        if found.is_none() {
            self.outcomes.entry(topic.to_owned()).or_default().insert(index, Err(Refusal::unknown_topic(topic)));
        }
        found
    }

    fn name(mut self, outcomes: PartitionResults) -> ByTopic {
        for (id, outcome) in outcomes {
            if let Some(topic) = self.image.topic(id.topic) {
                self.outcomes.entry(topic.name.to_string()).or_default().insert(id.index, outcome);
            }
        }
        self.outcomes
    }
}

pub(super) async fn elect_leaders(call: &Call<'_>, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let asked = || {
        request
            .topic_partitions
            .iter()
            .flatten()
            .flat_map(|topic| topic.partitions.iter().map(move |index| (&topic.topic, *index)))
    };
    let election = async {
        let mut naming = Naming::new(call).await?;
        let ids: BTreeSet<PartitionId> = asked().filter_map(|(topic, index)| naming.id(topic, index)).collect();
        let partitions = request.topic_partitions.is_some().then(|| ids.into_iter().collect());
        let outcomes = match request.election_type {
            PREFERRED => call.submit(ElectPreferred { partitions }).await,
            UNCLEAN => call.cluster.controller.elect_uncleanly(Some(call.author()), partitions).await,
            other => Err(Cause::InvalidRequest.because(format!("{other} is not an election type"))),
        }?;
        call.cluster.catch_up().await;
        Ok(naming.name(outcomes))
    };
    let outcome: Result<ByTopic, Refusal> = election.await;
    // Version 0 has no code for the whole, so each partition carries it too.
    let error_code = if call.version > 0 { status(&outcome).0 } else { 0 };
    let outcomes = outcome.unwrap_or_else(|refusal| {
        asked().fold(ByTopic::new(), |mut all, (topic, index)| {
            all.entry(topic.to_string()).or_default().insert(index, Err(refusal.clone()));
            all
        })
    });
    let results = outcomes.into_iter().map(|(topic, partitions)| {
        let partitions = partitions.into_iter().map(|(index, outcome)| {
            let (error_code, message) = status(&outcome);
            PartitionResult::default().with_partition_id(index).with_error_code(error_code).with_error_message(message)
        });
        ReplicaElectionResult::default().with_topic(topic_name(&topic)).with_partition_result(partitions.collect())
    });
    ElectLeadersResponse::default().with_error_code(error_code).with_replica_election_results(results.collect())
}

pub(super) async fn alter_reassignments(
    call: &Call<'_>,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let reassignment = async {
        let mut naming = Naming::new(call).await?;
        let mut moves = Vec::new();
        for topic in &request.topics {
            moves.extend(topic.partitions.iter().filter_map(|asked| {
                Some(Move {
                    partition: naming.id(&topic.name, asked.partition_index)?,
                    to: asked.replicas.as_deref().map(node_ids),
                })
            }));
        }
        let keep_replication_factor = !request.allow_replication_factor_change;
        Ok(naming.name(call.submit(Reassign { moves, throttle: None, atomic: false, keep_replication_factor }).await?))
    };
    let outcome: Result<ByTopic, Refusal> = reassignment.await;
    let (error_code, message) = status(&outcome);
    let responses = outcome.unwrap_or_default().into_iter().map(|(topic, partitions)| {
        let partitions = partitions.into_iter().map(|(index, outcome)| {
            let (error_code, message) = status(&outcome);
            ReassignablePartitionResponse::default()
                .with_partition_index(index)
                .with_error_code(error_code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default().with_name(topic_name(&topic)).with_partitions(partitions.collect())
    });
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(request.allow_replication_factor_change)
        .with_error_code(error_code)
        .with_error_message(message)
        .with_responses(responses.collect())
}

pub(super) async fn list_reassignments(
    call: &Call<'_>,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    // Tools take an absent move for a finished one, so this must not lag behind another broker's answer.
    let image = call.cluster.controller.fresh_image().await;
    let asked: Option<BTreeSet<(&str, i32)>> = (request.topics.as_ref()).map(|topics| {
        topics
            .iter()
            .flat_map(|topic| topic.partition_indexes.iter().map(|index| (topic.name.as_str(), *index)))
            .collect()
    });
    let topics = image.iter().flat_map(Image::topics).filter_map(|topic| {
        let moving = topic.partitions().filter(|(id, partition)| {
            partition.reassignment.is_some()
                && asked.as_ref().is_none_or(|asked| asked.contains(&(&topic.name, id.index)))
        });
        let partitions = moving.map(|(id, partition)| {
            OngoingPartitionReassignment::default()
                .with_partition_index(id.index)
                .with_replicas(broker_ids(&partition.replicas))
                .with_adding_replicas(partition.adding().map(|node| node.0.into()).collect())
                .with_removing_replicas(partition.removing().map(|node| node.0.into()).collect())
        });
        let listed = OngoingTopicReassignment::default()
            .with_name(topic_name(&topic.name))
            .with_partitions(partitions.collect());
        (!listed.partitions.is_empty()).then_some(listed)
    });
    let (error_code, message) = status(&image);
    ListPartitionReassignmentsResponse::default()
        .with_error_code(error_code)
        .with_error_message(message)
        .with_topics(topics.collect())
}
