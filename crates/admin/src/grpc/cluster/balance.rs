//! The calls of `ClusterService` that move leaders and partitions.

use std::collections::BTreeMap;

use raftsman_decisions::plan::{self, Load};
use raftsman_decisions::{Cause, ElectPreferred, Move, Reassign};
use raftsman_host::task::spawn_blocking;
use raftsman_ids::{NodeId, PartitionId};
use raftsman_rpc::admin::{
    BrokerBalance, BrokerLoad, ElectLeadersRequest, ElectLeadersResponse, Election, PlannedMove, RebalanceRequest,
    RebalanceResponse,
};
use tonic::Status;

use crate::admin::Admin;
use crate::grpc::throttle;
use crate::lookup::partitions_of;
use crate::status::refused;
use crate::views::nodes::node_numbers;

pub(super) async fn elect_leaders(admin: &Admin, request: ElectLeadersRequest) -> Result<ElectLeadersResponse, Status> {
    let partitions = match (&*request.topic, &*request.partitions) {
        ("", []) => None,
        (name, indexes) => Some(partitions_of(&*admin.topic(name).await?, indexes)?),
    };
    let outcomes = if request.unclean {
        // The replicas to ask come from this node's image.
        admin.image().await?;
        admin.controller.elect_uncleanly(admin.author.clone(), partitions).await.map_err(refused)?
    } else {
        admin.submit(ElectPreferred { partitions }).await?
    };
    let image = admin.controller.image();
    let elections = outcomes.into_iter().filter_map(|(id, outcome)| {
        let error = match outcome {
            Ok(()) => String::new(),
            Err(refusal) if refusal.cause == Cause::ElectionNotNeeded => return None,
            Err(refusal) => refusal.message,
        };
        let leader = image.partition(id)?.leader.map_or(-1, |leader| leader.0);
        Some(Election { topic: image.topic(id.topic)?.name.to_string(), partition: id.index, leader, error })
    });
    Ok(ElectLeadersResponse { elections: elections.collect() })
}

pub(super) async fn rebalance(admin: &Admin, request: RebalanceRequest) -> Result<RebalanceResponse, Status> {
    let (throttle, image) = (throttle(request.throttle)?, admin.image().await?);
    let reports = admin.leader_reports(&image, image.partitions().map(|(_, id, _)| id).collect()).await;
    let sizes: BTreeMap<PartitionId, u64> = reports.into_iter().map(|(id, report)| (id, report.size_bytes)).collect();
    // Planning for many partitions would hold up this thread's other work.
    let planning = spawn_blocking(move || (plan::rebalance(&image, &sizes), image, sizes));
    let (plan, image, sizes) = planning.await.map_err(|error| Status::internal(error.to_string()))?;

    let planned = image.partitions().filter_map(|(topic, id, partition)| {
        let (from, to) = (partition.target_replicas(), plan.moves.get(&id)?);
        let copies = to.iter().filter(|node| !from.contains(node)).count() as u64;
        Some(PlannedMove {
            topic: topic.name.to_string(),
            partition: id.index,
            from: node_numbers(from),
            to: node_numbers(to),
            bytes_to_copy: sizes.get(&id).map_or(0, |size| size * copies).cast_signed(),
        })
    });
    let balance = |(node, before): (&NodeId, &Load)| BrokerBalance {
        after: plan.after.get(node).map(load),
        before: Some(load(before)),
        node: node.0,
    };
    let response = RebalanceResponse { moves: planned.collect(), brokers: plan.before.iter().map(balance).collect() };
    if !request.dry_run {
        let moves = plan.moves.into_iter().map(|(partition, to)| Move { partition, to: Some(to) }).collect();
        admin.submit(Reassign { moves, throttle, atomic: true, keep_replication_factor: true }).await?;
    }
    Ok(response)
}

fn load(load: &Load) -> BrokerLoad {
    BrokerLoad {
        replicas: load.replicas as i32,
        preferred_leaders: load.preferred_leaders as i32,
        bytes: load.bytes.cast_signed(),
    }
}
