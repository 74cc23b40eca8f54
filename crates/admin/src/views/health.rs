//! The problems of a cluster, for `CheckHealth` and the console.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use raftsman_controller::QuorumStatus;
use raftsman_decisions::health::Sickness;
use raftsman_ids::{NodeId, TopicPartition};
use raftsman_metadata::{Image, Partition, Topic};
use raftsman_peer::broker::{DescribeLogDir, LogDirHealth};
use raftsman_peer::controller::CheckClock;
use raftsman_rpc::admin::{CheckHealthResponse, Node, NodeRole, NodeState, Problem, ProblemKind, RaftMembership};

use super::{bucket, bucket_health, nodes};
use crate::admin::Admin;

/// How many partitions one problem names. A lost node can affect thousands.
const NAMED_AT_MOST: usize = 10;
const LOST_RECORDS: &str = "short of the stored high watermark, having lost committed records under write.caching=true";

/// Every problem, and the bucket if there is one.
pub(crate) async fn check(admin: &Admin, image: &Image, status: &QuorumStatus) -> CheckHealthResponse {
    let (mut problems, bucket) = tokio::join!(of_nodes(admin, image, status), bucket::describe_if_any(admin, image));
    problems.extend(bucket_health::problems(&bucket));
    let bucket = Some(bucket).filter(|bucket| !bucket.url.is_empty());
    CheckHealthResponse { healthy: problems.is_empty(), problems, bucket }
}

/// The problems that the image and the quorum show, and those that nodes report of their disks and clocks.
async fn of_nodes(admin: &Admin, image: &Image, status: &QuorumStatus) -> Vec<Problem> {
    let sick = admin.controller.sick_nodes();
    let mut problems: Vec<_> = sick.iter().filter_map(|(node, sickness)| sick_node(*node, *sickness)).collect();
    let is_reachable = |callee: &NodeId| sick.get(callee) != Some(&Sickness::Unreachable);
    problems.extend(admin.controller.cut_links().into_iter().filter(|(_, callee)| is_reachable(callee)).map(cut_link));
    problems.extend(of_image(image, status));
    if status.leader.is_some() && admin.controller.voters_are_changing() {
        problems.push(voters_changing());
    }
    if admin.is_ready() {
        let answering = status.members.iter().filter(|member| member.reachable).map(|member| member.node);
        let check_clock =
            async |node| Some(wrong_clock(node, &admin.controller.peers().call(node, CheckClock).await.ok()??));
        let clocks = join_all(answering.clone().map(check_clock));
        let hangs = |id: &NodeId| sick.get(id).is_some_and(|sickness| sickness.hangs_requests());
        let brokers = answering.filter(|id| image.node(*id).is_some_and(|node| node.roles.broker) && !hangs(id));
        let asked =
            brokers.map(async |node| Some((node, admin.controller.peers().call(node, DescribeLogDir).await.ok()?)));
        let (log_dir, clocks) = tokio::join!(join_all(asked), clocks);
        problems.extend(of_disks(&log_dir.into_iter().flatten().collect::<Vec<_>>()));
        problems.extend(clocks.into_iter().flatten());
    } else if admin.controller.awaits_refill() {
        problems.push(awaits_refill(admin.controller.node_id()));
    } else {
        problems.push(not_ready(admin.controller.node_id()));
    }
    problems
}

fn of_image(image: &Image, status: &QuorumStatus) -> Vec<Problem> {
    let nodes = nodes::describe(image, status);
    let no_quorum = status.leader.is_none().then(|| {
        let message = "there is no Raft quorum: nothing can be elected or changed until most voters are up";
        problem(ProblemKind::NoQuorum, message.into())
    });
    let up = nodes::up(&nodes);
    let mut affected: BTreeMap<(ProblemKind, &str), Vec<String>> = BTreeMap::new();
    // Users' own topics come first, since only a few partitions are named.
    let of = |internal| image.partitions().filter(move |(topic, ..)| topic.is_internal() == internal);
    for (topic, id, partition) in of(false).chain(of(true)) {
        if let Some(worst_problem) = worst_problem(topic, partition, &up) {
            affected.entry(worst_problem).or_default().push(topic.partition_name(id.index).to_string());
        }
    }
    let of_partitions = affected.into_iter().map(|((kind, state), names)| summary(kind, state, &names));
    no_quorum
        .into_iter()
        .chain(nodes.iter().filter_map(|node| node_problem(node, status)))
        .chain(of_partitions)
        .collect()
}

/// A full disk is left to [`of_disks`], which hears of it sooner.
fn sick_node(node: NodeId, sickness: Sickness) -> Option<Problem> {
    let kind = match sickness {
        Sickness::DiskHung => ProblemKind::DiskHung,
        Sickness::Stalled => ProblemKind::NodeStalled,
        Sickness::Unreachable => ProblemKind::NodeUnreachable,
        Sickness::Behind => ProblemKind::NodeBehind,
        Sickness::DiskFull => return None,
    };
    Some(problem(kind, format!("node {node} {sickness}")))
}

fn cut_link((caller, callee): (NodeId, NodeId)) -> Problem {
    problem(ProblemKind::LinkCut, format!("node {caller} cannot reach node {callee}"))
}

fn not_ready(node: NodeId) -> Problem {
    problem(ProblemKind::NodeNotReady, format!("node {node}, which gave this answer, is starting or stopping"))
}

fn awaits_refill(node: NodeId) -> Problem {
    let message = format!("node {node} has a damaged Raft log, and does not vote until a Raft leader has refilled it");
    problem(ProblemKind::NodeNotReady, message)
}

fn wrong_clock(node: NodeId, reason: &str) -> Problem {
    problem(ProblemKind::ClockSkewed, format!("node {node} expires nothing by time, because {reason}"))
}

fn voters_changing() -> Problem {
    problem(ProblemKind::VoterBeingReplaced, "the voters are changing: stop no node until that is done".into())
}

fn of_disks(brokers: &[(NodeId, LogDirHealth)]) -> Vec<Problem> {
    let of_logs = |kind, state, listed: fn(&LogDirHealth) -> &[(TopicPartition, String)]| {
        let each = brokers.iter().flat_map(|(node, log_dir)| listed(log_dir).iter().map(move |one| (node, one)));
        let named: Vec<String> = each.map(|(node, (name, fault))| format!("{name} on node {node} ({fault})")).collect();
        (!named.is_empty()).then(|| summary(kind, state, &named))
    };
    brokers
        .iter()
        .filter_map(|(node, log_dir)| full_disk(*node, log_dir))
        .chain(of_logs(ProblemKind::ReplicaFailed, "waiting for a disk to work", |log_dir| &log_dir.offline))
        .chain(of_logs(ProblemKind::PartitionDamaged, "damaged", |log_dir| &log_dir.damaged))
        .chain(of_logs(ProblemKind::PartitionUncleanable, "impossible to clean", |log_dir| &log_dir.uncleanable))
        .chain(of_logs(ProblemKind::PartitionLostRecords, LOST_RECORDS, |log_dir| &log_dir.lost_tails))
        .chain(of_strays(brokers))
        .collect()
}

fn full_disk(node: NodeId, log_dir: &LogDirHealth) -> Option<Problem> {
    let state = match (log_dir.disk_is_full, log_dir.lacks_inodes) {
        (true, false) => "has a nearly full disk, and refuses writes",
        (true, true) => "has a nearly full disk that is short of inodes, and refuses writes",
        (false, true) => "has a disk that is short of inodes, and creates no replicas",
        (false, false) => return None,
    };
    Some(problem(ProblemKind::DiskFull, format!("node {node} {state}")))
}

fn of_strays(brokers: &[(NodeId, LogDirHealth)]) -> Option<Problem> {
    let each = brokers.iter().flat_map(|(node, log_dir)| log_dir.strays.iter().map(move |stray| (node, stray)));
    let named =
        Vec::from_iter(each.map(|(node, stray)| format!("{} on node {node} ({})", stray.partition, stray.path)));
    let state = "set aside, for an operator to remove or to bring back with `raftsman topic adopt`";
    (!named.is_empty()).then(|| summary(ProblemKind::PartitionSetAside, state, &named))
}

fn node_problem(node: &Node, status: &QuorumStatus) -> Option<Problem> {
    let answered = status.members.iter().find(|member| member.node.0 == node.id && member.reachable);
    let is_controller = node.roles().any(|role| role == NodeRole::Controller);
    let votes = node.raft_membership() == RaftMembership::Voter;
    let (kind, state) = match node.state() {
        NodeState::Down if answered.is_some_and(|member| !member.is_starting) => {
            (ProblemKind::NodeDown, "is down: it runs, but its heartbeats do not reach the Raft leader")
        }
        NodeState::Down => (ProblemKind::NodeDown, "is down"),
        NodeState::Up if answered.is_some_and(|member| member.is_starting) => {
            (ProblemKind::NodeNotReady, "is starting")
        }
        NodeState::Stopping => (ProblemKind::NodeStopping, "is stopping"),
        _ if votes && !is_controller => {
            (ProblemKind::VoterBeingReplaced, "is no longer a controller, and has yet to lose its vote")
        }
        _ if is_controller && !votes && !node.draining => {
            (ProblemKind::VoterBeingReplaced, "is a controller, and has no vote until it catches up")
        }
        _ => return None,
    };
    Some(problem(kind, format!("node {} {state}", node.id)))
}

/// A partition's worst problem, if it has one.
pub(crate) fn worst_problem(
    topic: &Topic,
    partition: &Partition,
    up: &BTreeSet<NodeId>,
) -> Option<(ProblemKind, &'static str)> {
    let in_sync = |node: &&NodeId| partition.isr.contains(node) && up.contains(node);
    if !partition.leader.is_some_and(|leader| up.contains(&leader)) {
        Some((ProblemKind::PartitionOffline, "offline"))
    } else if partition.isr.iter().filter(in_sync).count() < partition.minimum_isr(topic.min_insync_replicas) {
        Some((ProblemKind::PartitionUnderMinIsr, "below min.insync.replicas, and refusing acks=all"))
    } else if !partition.settled_replicas().iter().all(|node| in_sync(&node)) {
        Some((ProblemKind::PartitionUnderReplicated, "under-replicated"))
    } else {
        None
    }
}

fn summary(kind: ProblemKind, state: &str, partitions: &[String]) -> Problem {
    let (named, rest) = partitions.split_at(partitions.len().min(NAMED_AT_MOST));
    let subject = if partitions.len() == 1 { "partition is" } else { "partitions are" };
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    problem(kind, format!("{} {subject} {state}: {}{more}", partitions.len(), named.join(", ")))
}

fn problem(kind: ProblemKind, message: String) -> Problem {
    Problem { kind: kind.into(), message }
}

#[cfg(test)]
mod tests {
    use raftsman_controller::QuorumMember;
    use raftsman_ids::DirectoryId;
    use raftsman_metadata::{self as metadata, Address, Change, Roles};

    use super::*;
    use crate::fixture::{image, moving, partition};

    /// The problems reported for an image of three nodes, once `upset` has changed the quorum's status.
    fn messages(image: &Image, upset: impl FnOnce(&mut QuorumStatus)) -> Vec<String> {
        let member = |id| QuorumMember {
            node: NodeId(id),
            directory: Some(DirectoryId::default()),
            address: Address::default(),
            voter: true,
            reachable: true,
            is_starting: false,
            log_end: Default::default(),
        };
        let members = [1, 2, 3].map(member).into();
        let mut status = QuorumStatus { leader: Some(NodeId(1)), term: 1, commit_index: 1, applied_index: 1, members };
        upset(&mut status);
        of_image(image, &status).into_iter().map(|problem| problem.message).collect()
    }

    #[test]
    fn a_replica_that_a_move_is_filling_is_no_problem() {
        assert!(messages(&image(vec![moving(&[1, 2], &[1, 3], &[1, 2])]), |_| {}).is_empty());
    }

    #[test]
    fn each_partition_is_counted_under_its_worst_problem() {
        let mut partitions = vec![partition(&[1], &[]), partition(&[1, 2], &[1])];
        partitions.extend(vec![partition(&[1, 2, 3], &[1, 2]); 12]);
        assert_eq!(
            messages(&image(partitions), |_| {}),
            [
                "1 partition is offline: t-0",
                "1 partition is below min.insync.replicas, and refusing acks=all: t-1",
                "12 partitions are under-replicated: t-2, t-3, t-4, t-5, t-6, t-7, t-8, t-9, t-10, t-11 and 2 more",
            ]
        );
    }

    #[test]
    fn without_a_quorum_silence_tells_what_the_image_cannot() {
        let said = messages(&image(vec![partition(&[2, 1], &[2, 1])]), |status| {
            status.leader = None;
            status.members[1..].iter_mut().for_each(|member| member.reachable = false);
        });
        assert!(said[0].starts_with("there is no Raft quorum"));
        assert_eq!(said[1..], ["node 2 is down", "node 3 is down", "1 partition is offline: t-0"]);
    }

    #[test]
    fn a_process_that_has_yet_to_register_does_not_pass_for_the_one_before() {
        assert_eq!(messages(&image(Vec::new()), |status| status.members[2].is_starting = true), ["node 3 is starting"]);
    }

    #[test]
    fn the_vote_of_a_former_directory_does_not_count() {
        let said = messages(&image(Vec::new()), |status| status.members[2].directory = Some(DirectoryId::from_u128(9)));
        assert_eq!(said, ["node 3 is a controller, and has no vote until it catches up"]);
    }

    #[test]
    fn a_former_controller_is_a_problem_until_it_has_lost_its_vote() {
        let (mut image, roles) = (image(Vec::new()), Roles { broker: true, controller: false });
        image.apply(&Change::PutNode(metadata::Node { id: NodeId(3), roles, ..Default::default() }));
        assert_eq!(messages(&image, |_| {}), ["node 3 is no longer a controller, and has yet to lose its vote"]);
        assert!(messages(&image, |status| status.members[2].voter = false).is_empty());
    }
}
