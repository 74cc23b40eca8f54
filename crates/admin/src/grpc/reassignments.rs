//! `ReassignmentService`.

use std::collections::BTreeSet;

use raftsman_decisions::{Move, Reassign, plan};
use raftsman_ids::{NodeId, PartitionId};
use raftsman_metadata::{Image, Partition, Topic};
use raftsman_rpc::admin::reassignment_service_server::ReassignmentService;
use raftsman_rpc::admin::{
    CancelReassignmentsRequest, CancelReassignmentsResponse, ExecuteReassignmentRequest, ExecuteReassignmentResponse,
    GenerateReassignmentRequest, GenerateReassignmentResponse, ListReassignmentsRequest, ListReassignmentsResponse,
    PartitionAssignment, ReassignmentState, Verification, VerifyReassignmentRequest, VerifyReassignmentResponse,
};
use tonic::{Request, Response, Status};

use crate::admin::Admin;
use crate::grpc::{Reply, throttle};
use crate::lookup::{partition_of, topic_named};
use crate::status::refused;
use crate::views;
use crate::views::nodes::{node_ids, node_numbers};

#[tonic::async_trait]
impl ReassignmentService for Admin {
    async fn generate_reassignment(
        &self,
        request: Request<GenerateReassignmentRequest>,
    ) -> Reply<GenerateReassignmentResponse> {
        let (request, image) = (request.into_inner(), self.image().await?);
        check_each_once(request.topics.iter().map(|name| format!("topic {name:?}")), "topic")?;
        let topics = request.topics.iter().map(|name| Ok(&**topic_named(&image, name)?));
        let topics: Vec<&Topic> = topics.collect::<Result<_, Status>>()?;
        let plan = plan::generate(&image, &topics, &node_ids(&request.brokers)).map_err(refused)?;
        let mut response = GenerateReassignmentResponse::default();
        for topic in topics {
            for (id, partition) in topic.partitions() {
                let current = partition.target_replicas();
                response.current.push(assignment(topic, id, current));
                response.proposed.push(assignment(topic, id, plan.moves.get(&id).map_or(current, Vec::as_slice)));
            }
        }
        Ok(Response::new(response))
    }

    async fn execute_reassignment(
        &self,
        request: Request<ExecuteReassignmentRequest>,
    ) -> Reply<ExecuteReassignmentResponse> {
        let (request, image) = (request.into_inner(), self.image().await?);
        let (found, throttle) = (find(&image, &request.assignments)?, throttle(request.throttle)?);
        let moves = found.iter().zip(&request.assignments);
        let moves = moves.map(|(found, to)| Move { partition: found.id, to: Some(node_ids(&to.replicas)) }).collect();
        self.submit(Reassign { moves, throttle, atomic: true, keep_replication_factor: false }).await?;
        Ok(Response::new(ExecuteReassignmentResponse { previous: found.iter().map(FoundPartition::settled).collect() }))
    }

    async fn verify_reassignment(
        &self,
        request: Request<VerifyReassignmentRequest>,
    ) -> Reply<VerifyReassignmentResponse> {
        let (request, image) = (request.into_inner(), self.image().await?);
        let found = find(&image, &request.assignments)?;
        let partitions: Vec<_> = found.iter().zip(request.assignments).map(|(found, to)| found.verify(to)).collect();
        let complete = partitions.iter().all(|partition| partition.state() == ReassignmentState::Complete);
        Ok(Response::new(VerifyReassignmentResponse { complete, partitions }))
    }

    async fn list_reassignments(&self, _: Request<ListReassignmentsRequest>) -> Reply<ListReassignmentsResponse> {
        let reassignments = views::reassignments::list(self, &self.image().await?).await;
        Ok(Response::new(ListReassignmentsResponse { reassignments }))
    }

    async fn cancel_reassignments(
        &self,
        request: Request<CancelReassignmentsRequest>,
    ) -> Reply<CancelReassignmentsResponse> {
        let (request, image) = (request.into_inner(), self.image().await?);
        let found = match (request.all, &request.partitions[..]) {
            (true, []) => moving(&image),
            (true, _) => return Err(Status::invalid_argument("give either partitions or all, and not both")),
            (false, partitions) => find(&image, partitions)?,
        };
        let moves = found.iter().map(|found| Move { partition: found.id, to: None }).collect();
        // The cancellation is not atomic, since a reassignment may finish at any moment.
        let outcomes =
            self.submit(Reassign { moves, throttle: None, atomic: false, keep_replication_factor: false }).await?;
        let cancelled = found.iter().zip(outcomes).filter(|(_, (_, outcome))| outcome.is_ok());
        Ok(Response::new(CancelReassignmentsResponse {
            cancelled: cancelled.map(|(found, _)| found.settled()).collect(),
        }))
    }
}

/// A partition that a request names, with its topic.
struct FoundPartition<'a> {
    topic: &'a Topic,
    id: PartitionId,
    partition: &'a Partition,
}

impl FoundPartition<'_> {
    fn settled(&self) -> PartitionAssignment {
        assignment(self.topic, self.id, self.partition.settled_replicas())
    }

    fn verify(
        &self,
        PartitionAssignment { topic, partition, replicas: expected }: PartitionAssignment,
    ) -> Verification {
        let replicas = node_numbers(self.partition.target_replicas());
        let state = match self.partition.reassignment {
            _ if replicas != expected => ReassignmentState::Different,
            Some(_) => ReassignmentState::InProgress,
            None => ReassignmentState::Complete,
        };
        Verification { topic, partition, state: state.into(), replicas, expected }
    }
}

fn moving(image: &Image) -> Vec<FoundPartition<'_>> {
    let moving = image.partitions().filter(|(_, _, partition)| partition.reassignment.is_some());
    moving.map(|(topic, id, partition)| FoundPartition { topic, id, partition }).collect()
}

fn find<'a>(image: &'a Image, assignments: &[PartitionAssignment]) -> Result<Vec<FoundPartition<'a>>, Status> {
    let mut found = Vec::new();
    for assignment in assignments {
        let topic = topic_named(image, &assignment.topic)?;
        let (id, partition) = partition_of(topic, assignment.partition)?;
        found.push(FoundPartition { topic, id, partition });
    }
    check_each_once(found.iter().map(|found| found.topic.partition_name(found.id.index).to_string()), "partition")?;
    Ok(found)
}

fn check_each_once(names: impl Iterator<Item = String>, noun: &str) -> Result<(), Status> {
    let mut seen = BTreeSet::new();
    for name in names {
        if let Some(name) = seen.replace(name) {
            return Err(Status::invalid_argument(format!("{name} is listed twice")));
        }
    }
    if seen.is_empty() { Err(Status::invalid_argument(format!("no {noun} is listed"))) } else { Ok(()) }
}

fn assignment(topic: &Topic, id: PartitionId, replicas: &[NodeId]) -> PartitionAssignment {
    PartitionAssignment { topic: topic.name.to_string(), partition: id.index, replicas: node_numbers(replicas) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{self, image, partition};

    /// Verifies these assignments, where t-0 is on 1,2 and t-1 is on its way from there to 2,3.
    fn states(assignments: &[(&str, i32, &[i32])]) -> Result<Vec<ReassignmentState>, String> {
        let image = image(vec![partition(&[1, 2], &[1, 2]), fixture::moving(&[1, 2], &[2, 3], &[1, 2])]);
        let assignment = |&(topic, partition, replicas): &(&str, i32, &[i32])| PartitionAssignment {
            topic: topic.into(),
            partition,
            replicas: replicas.into(),
        };
        let assignments: Vec<_> = assignments.iter().map(assignment).collect();
        let found = find(&image, &assignments).map_err(|status| status.message().to_owned())?;
        Ok(found.iter().zip(assignments).map(|(found, to)| found.verify(to).state()).collect())
    }

    #[test]
    fn a_partition_is_compared_by_where_it_is_heading() {
        use ReassignmentState::*;
        assert_eq!(states(&[("t", 0, &[1, 2]), ("t", 1, &[2, 3])]), Ok(vec![Complete, InProgress]));
        assert_eq!(states(&[("t", 0, &[2, 1]), ("t", 1, &[1, 2])]), Ok(vec![Different, Different]));
    }

    #[test]
    fn a_bad_list_is_refused_by_name() {
        for (assignments, why) in [
            (&[][..], "no partition is listed"),
            (&[("t", 1, &[1][..]), ("t", 1, &[2])], "t-1 is listed twice"),
            (&[("t", 2, &[1])], "topic t has no partition 2: its last is 1"),
            (&[("u", 0, &[1])], "topic \"u\" does not exist"),
        ] {
            assert_eq!(states(assignments), Err(why.into()));
        }
    }
}
