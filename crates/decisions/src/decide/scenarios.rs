//! Scripts of requests and failures, and the partition that each must leave.

use std::collections::{BTreeMap, BTreeSet};

use raftsman_ids::{DirectoryId, LeaderEpoch, Offset, TopicId};
use raftsman_metadata::{LevelRange, Node, OFFSETS_TOPIC, Release, Roles};

use super::*;

mod bucket;
mod group_configs;
mod sickness;

const ID: PartitionId = PartitionId { topic: TopicId::from_u128(1), index: 0 };

#[derive(Default)]
struct Cluster {
    image: Image,
    settings: Configs,
    heartbeating: BTreeSet<IncarnationId>,
    health: ClusterHealth,
    founding_level: Option<Level>,
    processes: u128,
    warnings: Vec<String>,
}

enum Start {
    Clean,
    Unclean,
    NewDisk,
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

fn release(highest: Level) -> Option<Release> {
    Some(Release { version: String::new(), levels: LevelRange { lowest: Level::FIRST, highest } })
}

impl Cluster {
    /// One broker for each rack name; an empty name is no rack.
    fn with_racks(racks: &[&str]) -> Self {
        let mut cluster = Self::default();
        for (id, rack) in (1..).zip(racks) {
            let (rack, roles) =
                (Some(rack.to_string()).filter(|r| !r.is_empty()), Roles { broker: true, controller: true });
            let directory = DirectoryId::from_u128(id as u128);
            let node =
                Node { id: NodeId(id), directory, rack, roles, release: release(Level::FIRST), ..Node::default() };
            cluster.register(node, None).unwrap();
        }
        cluster
    }

    /// Four brokers, and a topic with one partition.
    fn with_partition(replicas: &[i32], min_insync_replicas: usize) -> Self {
        let mut cluster = Self::with_racks(&[""; 4]);
        let configs = vec![("min.insync.replicas".to_owned(), min_insync_replicas.to_string())];
        let layout = Layout::Assigned(vec![nodes(replicas)]);
        cluster.submit(CreateTopic { id: ID.topic, layout, configs, ..CreateTopic::named("t") }).unwrap();
        cluster
    }

    fn submit<O: Operation>(&mut self, operation: O) -> Result<O::Reply, Refusal> {
        let decision = decide(
            &self.image,
            Facts {
                settings: &self.settings,
                heartbeating: &self.heartbeating,
                health: &self.health,
                founding_level: self.founding_level,
            },
            &operation,
        )?;
        decision.changes.iter().for_each(|change| self.image.apply(change));
        self.warnings = decision.warnings;
        Ok(decision.reply)
    }

    fn register(&mut self, node: Node, clean_stop: Option<BrokerEpoch>) -> Result<BrokerEpoch, Refusal> {
        self.processes += 1;
        let incarnation = IncarnationId::from_u128(self.processes);
        self.heartbeating.insert(incarnation);
        let earlier = Registrations { epoch: self.image.node(node.id).map(|node| node.epoch), attempts: Vec::new() };
        self.submit(Register { node: Node { incarnation, ..node }, clean_stop, earlier })
    }

    fn node(&self, id: i32) -> Node {
        self.image.node(NodeId(id)).unwrap().clone()
    }

    fn silence(&mut self, ids: &[i32]) -> &mut Self {
        for &id in ids {
            self.heartbeating.remove(&self.node(id).incarnation);
        }
        self
    }

    fn fence(&mut self, id: i32) -> &mut Self {
        let fence = Fence(vec![(NodeId(id), self.node(id).epoch)]);
        self.silence(&[id]).submit(fence).unwrap();
        self
    }

    fn unfence(&mut self, id: i32) -> &mut Self {
        self.heartbeating.insert(self.node(id).incarnation);
        self.submit(Unfence(vec![(NodeId(id), self.node(id).epoch)])).unwrap();
        self
    }

    fn restart(&mut self, id: i32, start: Start) -> &mut Self {
        let node = self.silence(&[id]).node(id);
        let (directory, clean_stop) = match start {
            Start::Clean => (node.directory, Some(node.epoch)),
            Start::Unclean => (node.directory, None),
            Start::NewDisk => (DirectoryId::from_u128(100 + self.processes), None),
        };
        self.register(Node { directory, ..node }, clean_stop).unwrap();
        self
    }

    fn restart_supporting(&mut self, id: i32, highest: Level) -> Result<BrokerEpoch, Refusal> {
        let node = self.silence(&[id]).node(id);
        self.register(Node { release: release(highest), ..node }, None)
    }

    fn proposal(&self, joining: &[i32], leaving: &[i32]) -> AlterIsr {
        let partition = self.partition();
        let leader = self.node(partition.leader.unwrap().0);
        let change = IsrChange {
            partition: ID,
            leader_epoch: partition.leader_epoch,
            partition_epoch: partition.epoch,
            joining: joining.iter().map(|&id| (NodeId(id), self.node(id).epoch)).collect(),
            leaving: nodes(leaving),
        };
        AlterIsr { leader: leader.id, broker_epoch: leader.epoch, changes: vec![change] }
    }

    fn propose(&mut self, joining: &[i32], leaving: &[i32]) -> &mut Self {
        self.submit(self.proposal(joining, leaving)).unwrap();
        self
    }

    /// Each log is (node, the epoch that it reached, its end).
    fn compare_logs(&mut self, logs: &[(i32, i32, i64)], strategy: ElectionStrategy) -> &mut Self {
        let report = |&(id, reached, end): &(i32, i32, i64)| LogReport {
            node: NodeId(id),
            broker_epoch: self.node(id).epoch,
            leader_epoch: self.partition().leader_epoch,
            reached_epoch: Some(LeaderEpoch(reached)),
            end: Offset(end),
        };
        self.submit(RecoverLeaders(vec![LeaderRecovery {
            partition: ID,
            reports: logs.iter().map(report).collect(),
            strategy,
        }]))
        .unwrap();
        self
    }

    fn reassign(&mut self, to: Option<&[i32]>) -> &mut Self {
        let moves = vec![Move { partition: ID, to: to.map(nodes) }];
        self.submit(Reassign { moves, throttle: None, atomic: true, keep_replication_factor: false }).unwrap();
        self
    }

    fn reconcile(&mut self) -> &mut Self {
        self.submit(Reconcile { offsets_topic: Some(TopicId::from_u128(9)) }).unwrap();
        self
    }

    fn create(&mut self, name: &str, partitions: i32, factor: i32) -> Vec<Vec<NodeId>> {
        let layout = Layout::Counts { partitions: Some(partitions), replication_factor: Some(factor) };
        let id = TopicId::from_u128(1000 + u128::from(self.image.version()));
        self.submit(CreateTopic { id, layout, ..CreateTopic::named(name) }).unwrap();
        self.image.topic(id).unwrap().partitions.iter().map(|partition| partition.replicas.clone()).collect()
    }

    fn partition(&self) -> &Partition {
        self.image.partition(ID).unwrap()
    }

    /// The leader (0 for none), the ISR and the eligible set.
    #[track_caller]
    fn expect(&mut self, leader: i32, isr: &[i32], eligible: &[i32]) -> &mut Self {
        let partition = self.partition();
        let sorted = |nodes: &[NodeId]| nodes.iter().map(|node| node.0).collect::<BTreeSet<_>>().into_iter().collect();
        let found: (i32, Vec<i32>, Vec<i32>) =
            (partition.leader.map_or(0, |node| node.0), sorted(&partition.isr), sorted(&partition.elr));
        assert_eq!(found, (leader, isr.to_vec(), eligible.to_vec()));
        self
    }

    #[track_caller]
    fn expect_replicas(&mut self, replicas: &[i32], moving: bool) -> &mut Self {
        assert_eq!((&self.partition().replicas, self.partition().reassignment.is_some()), (&nodes(replicas), moving));
        self
    }
}

fn counts(nodes: impl Iterator<Item = NodeId>) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    nodes.for_each(|node| *counts.entry(node).or_insert(0) += 1);
    counts.into_values().collect()
}

#[test]
fn rule_5_a_proposal_against_an_older_epoch_changes_nothing() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 1);
    let late = cluster.proposal(&[], &[2]);
    cluster.propose(&[], &[3]).submit(late).unwrap();
    cluster.expect(1, &[1, 2], &[]);
}

#[test]
fn rule_5_a_fenced_stopping_or_restarted_replica_is_refused_and_the_refusal_is_final() {
    let setbacks: [fn(&mut Cluster); 3] = [
        |cluster| _ = cluster.fence(3),
        |cluster| cluster.submit(ControlledShutdown(NodeId(3), cluster.node(3).epoch)).unwrap(),
        |cluster| _ = cluster.restart(3, Start::Unclean),
    ];
    for setback in setbacks {
        let mut cluster = Cluster::with_partition(&[1, 2, 3], 1);
        let (first, copy) = (cluster.propose(&[], &[3]).proposal(&[3], &[]), cluster.proposal(&[3], &[]));
        setback(&mut cluster);
        cluster.submit(first).unwrap();
        cluster.expect(1, &[1, 2], &[]).unfence(3).submit(copy).unwrap();
        cluster.expect(1, &[1, 2], &[]);
    }
}

#[test]
fn rule_5_a_leader_that_has_since_restarted_is_refused() {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    let stale = cluster.proposal(&[], &[2]);
    assert_eq!(cluster.restart(1, Start::Unclean).submit(stale).unwrap_err().cause, Cause::StaleBrokerEpoch);
}

#[test]
fn rule_6_a_leader_comes_from_the_isr_in_the_next_epoch() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 1);
    cluster.propose(&[], &[2]).fence(1).expect(3, &[3], &[]);
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(1));
    cluster.fence(3).expect(0, &[], &[3]).unfence(1).expect(0, &[], &[3]).unfence(3).expect(3, &[3], &[]);
}

#[test]
fn rule_6_a_replica_that_left_the_isr_below_its_minimum_may_lead() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 2);
    cluster.propose(&[], &[2]).expect(1, &[1, 3], &[]).propose(&[], &[3]).expect(1, &[1], &[3]);
    cluster.fence(1).expect(3, &[3], &[1]).propose(&[2], &[]).expect(3, &[2, 3], &[]);
}

#[test]
fn rule_6_a_new_minimum_clears_the_eligible_set() {
    let mut cluster = Cluster::with_partition(&[1, 2], 2);
    let edits = vec![("min.insync.replicas".to_owned(), ConfigEdit::Delete)];
    let configure =
        Configure { target: ConfigTarget::Topic("t".into()), edits, replace_all: false, validate_only: false };
    cluster.fence(2).expect(1, &[1], &[2]).submit(configure).unwrap();
    cluster.expect(1, &[1], &[]);
}

#[test]
fn rule_7_only_a_clean_stop_in_the_right_epoch_keeps_a_replica_eligible() {
    Cluster::with_partition(&[1], 1).fence(1).restart(1, Start::Clean).expect(1, &[1], &[]);
    Cluster::with_partition(&[1], 1).fence(1).restart(1, Start::Unclean).expect(0, &[], &[]);

    let mut cluster = Cluster::with_partition(&[1], 1);
    let long_ago = cluster.node(1).epoch;
    let node = cluster.restart(1, Start::Clean).fence(1).node(1);
    cluster.register(node, Some(long_ago)).unwrap();
    cluster.expect(0, &[], &[]);
}

#[test]
fn rule_7_after_all_die_the_latest_epoch_and_then_the_longest_log_wins() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 2);
    cluster.silence(&[1, 2, 3]).restart(1, Start::Unclean).expect(0, &[], &[2, 3]);
    assert_eq!(cluster.partition().last_known_elr, nodes(&[1, 2, 3]));
    cluster.restart(2, Start::Unclean).compare_logs(&[(1, 2, 9), (2, 3, 4)], ElectionStrategy::AllReplicas).expect(
        0,
        &[],
        &[3],
    );
    cluster
        .restart(3, Start::Unclean)
        .compare_logs(&[(1, 2, 9), (2, 3, 4), (3, 3, 5)], ElectionStrategy::AllReplicas)
        .expect(3, &[3], &[]);
    assert!(cluster.warnings.is_empty());
}

#[test]
fn rule_7_after_the_wait_a_last_holder_is_enough_with_a_warning() {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    cluster
        .silence(&[1, 2])
        .restart(2, Start::Unclean)
        .compare_logs(&[(2, 0, 5)], ElectionStrategy::LastKnownElr)
        .expect(2, &[2], &[]);
    assert!(cluster.warnings[0].contains("node 1 did not return"));
}

#[test]
fn rule_7_a_stale_or_wiped_replica_leads_only_on_request() {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    cluster.propose(&[], &[2]).fence(1).compare_logs(&[(2, 0, 5)], ElectionStrategy::LastKnownElr).expect(0, &[], &[1]);
    cluster.restart(1, Start::NewDisk).compare_logs(&[(1, 0, 0), (2, 0, 5)], ElectionStrategy::LastKnownElr).expect(
        0,
        &[],
        &[],
    );
    cluster.compare_logs(&[(1, 0, 0), (2, 0, 5)], ElectionStrategy::Unclean).expect(2, &[2], &[]);
    assert!(cluster.warnings[0].contains("unclean"));
}

#[test]
fn rule_14_an_old_copy_loses_its_claims_and_a_run_that_died_as_it_registered_does_not() {
    // A copy of format 1 has no epoch at all.
    for (has_epoch, attempted, leader) in [(true, false, None), (false, false, None), (true, true, Some(NodeId(1)))] {
        let mut cluster = Cluster::with_partition(&[1], 1);
        let stored = cluster.node(1).epoch;
        let unstored = cluster.restart(1, Start::Clean).silence(&[1]).node(1);
        let earlier = Registrations {
            epoch: has_epoch.then_some(stored),
            attempts: Vec::from_iter(attempted.then_some(unstored.incarnation)),
        };
        let node = Node { incarnation: IncarnationId::from_u128(99), ..unstored };
        cluster.heartbeating.insert(node.incarnation);
        cluster.submit(Register { node, clean_stop: Some(stored), earlier }).unwrap();
        assert_eq!(cluster.compare_logs(&[(1, 0, 5)], ElectionStrategy::LastKnownElr).partition().leader, leader);
    }
}

#[test]
fn after_a_recovery_a_replica_that_was_out_of_sync_leads_only_once_every_other_has_answered() {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    cluster.propose(&[], &[2]).submit(BeginRecovery { survivor: NodeId(2) }).unwrap();
    cluster.restart(2, Start::Clean).compare_logs(&[(2, 0, 5)], ElectionStrategy::LastKnownElr).expect(0, &[], &[]);
    cluster.restart(1, Start::NewDisk).compare_logs(&[(1, 0, 0), (2, 0, 5)], ElectionStrategy::AllReplicas).expect(
        2,
        &[2],
        &[],
    );
    assert!(cluster.warnings[0].contains("unclean") && !cluster.partition().recovering);
}

#[test]
fn a_leader_chosen_by_its_log_begins_an_epoch_later_than_any_in_its_log() {
    let mut cluster = Cluster::with_partition(&[1], 1);
    cluster.restart(1, Start::Unclean).compare_logs(&[(1, 40, 5)], ElectionStrategy::AllReplicas).expect(1, &[1], &[]);
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(41));
}

#[test]
fn rule_11_a_failed_replica_is_out_until_it_is_readmitted_as_by_a_restart() {
    let mut cluster = Cluster::with_partition(&[1, 2], 2);
    cluster
        .submit(FailReplicas { node: NodeId(1), broker_epoch: cluster.node(1).epoch, partitions: vec![ID] })
        .unwrap();
    cluster.expect(2, &[2], &[]).propose(&[1], &[]).expect(2, &[2], &[]);
    cluster.restart(1, Start::Unclean).propose(&[1], &[]).expect(2, &[1, 2], &[]);
}

#[test]
fn rule_11_a_reopened_replica_rejoins_in_a_new_epoch() {
    let mut cluster = Cluster::with_partition(&[1, 2], 2);
    let (node, broker_epoch) = (NodeId(2), cluster.node(2).epoch);
    cluster.submit(FailReplicas { node, broker_epoch, partitions: vec![ID] }).unwrap();
    let failed_in = cluster.partition().leader_epoch;
    cluster.submit(ReadmitReplicas { node, broker_epoch, partitions: vec![ID] }).unwrap();
    assert_eq!(cluster.partition().leader_epoch, failed_in.next());
    cluster.expect(1, &[1], &[]).propose(&[2], &[]).expect(1, &[1, 2], &[]);
}

#[test]
fn rule_11_when_every_replica_has_failed_the_fullest_reopened_log_leads() {
    let mut cluster = Cluster::with_partition(&[1, 2], 2);
    let [first, second] = [1, 2].map(|id| (NodeId(id), cluster.node(id).epoch));
    for (node, broker_epoch) in [first, second] {
        cluster.submit(FailReplicas { node, broker_epoch, partitions: vec![ID] }).unwrap();
    }
    let readmit = |(node, broker_epoch)| ReadmitReplicas { node, broker_epoch, partitions: vec![ID] };
    let logs = [(1, 0, 7), (2, 0, 5)];
    cluster.submit(readmit(second)).unwrap();
    cluster.compare_logs(&logs, ElectionStrategy::AllReplicas);
    assert_eq!(cluster.partition().leader, None, "the last to fail may have lost its tail");
    cluster.submit(readmit(first)).unwrap();
    cluster.compare_logs(&logs, ElectionStrategy::AllReplicas).expect(1, &[1], &[]);
}

#[test]
fn a_damaged_replica_stands_aside_unless_it_is_the_only_one_in_sync() {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    let [first, second] =
        [1, 2].map(|id| WithdrawReplica { node: NodeId(id), broker_epoch: cluster.node(id).epoch, partition: ID });
    let restore = RestoreReplica { node: first.node, broker_epoch: first.broker_epoch, partition: ID };
    assert_eq!((cluster.submit(first), cluster.submit(second)), (Ok(true), Ok(false)));
    cluster.propose(&[1], &[]).expect(2, &[2], &[]).submit(restore).unwrap();
    assert_eq!(cluster.propose(&[1], &[]).expect(2, &[1, 2], &[]).partition().leader_epoch, LeaderEpoch(2));
}

#[test]
fn the_preferred_replica_leads_again_only_once_it_is_in_sync() {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    let outcomes = cluster.fence(1).unfence(1).submit(ElectPreferred { partitions: None }).unwrap();
    assert_eq!(outcomes[0].1.as_ref().unwrap_err().cause, Cause::PreferredLeaderUnavailable);
    cluster.propose(&[1], &[]).submit(ElectPreferred { partitions: None }).unwrap();
    cluster.expect(1, &[1, 2], &[]);
}

#[test]
fn names_may_not_differ_in_dots_and_underscores_alone() {
    let mut cluster = Cluster::with_racks(&[""]);
    let causes =
        ["a.b_c", "a.b_cd", "a_b.c", "a_b"].map(|name| cluster.submit(CreateTopic::named(name)).err().map(|r| r.cause));
    assert_eq!(causes, [None, None, Some(Cause::InvalidTopic), None]);
}

#[test]
fn a_second_process_with_a_live_nodes_id_is_refused() {
    let mut cluster = Cluster::with_racks(&[""]);
    assert_eq!(cluster.register(cluster.node(1), None).unwrap_err().cause, Cause::DuplicateNode);
}

#[test]
fn old_replicas_leave_only_after_new_ones_have_joined() {
    let mut cluster = Cluster::with_partition(&[3, 2], 2);
    cluster.reassign(Some(&[2, 1])).expect_replicas(&[2, 1, 3], true).expect(3, &[2, 3], &[]);
    cluster.propose(&[1], &[2]).expect_replicas(&[2, 1, 3], true);
    cluster.propose(&[2], &[]).expect_replicas(&[2, 1], false).expect(2, &[1, 2], &[]);
}

#[test]
fn a_move_can_be_replaced_or_cancelled_but_never_drops_the_only_good_copy() {
    let mut cluster = Cluster::with_partition(&[1], 1);
    cluster.reassign(Some(&[2])).reassign(Some(&[3, 4])).expect_replicas(&[3, 4, 1], true);
    cluster.propose(&[3], &[]).fence(1).reassign(None).expect_replicas(&[1, 3], true).expect(3, &[3], &[]);
    cluster.unfence(1).propose(&[1], &[]).expect_replicas(&[1], false).expect(1, &[1], &[]);
}

#[test]
fn a_decommissioned_node_is_drained_removed_and_kept_out() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 1);
    let leaving = cluster.node(1);
    cluster.submit(Decommission { node: NodeId(1), throttle: None }).unwrap();
    let refusal = cluster.submit(Decommission { node: NodeId(2), throttle: None }).unwrap_err();
    assert!(refusal.message.contains("t-0 has 3 replicas"), "{refusal}");
    cluster.submit(Unregister(NodeId(1))).unwrap();
    assert!(cluster.image.node(NodeId(1)).is_some());
    cluster.propose(&[4], &[]).expect_replicas(&[4, 2, 3], false).submit(Unregister(NodeId(1))).unwrap();
    assert!(cluster.image.node(NodeId(1)).is_none());
    assert_eq!(cluster.register(leaving, None).unwrap_err().cause, Cause::RetiredNode);
}

#[test]
fn the_offsets_topic_gains_replicas_as_brokers_join() {
    let mut cluster = Cluster::with_racks(&[""]);
    for (id, factor) in [(2, 2), (3, 3), (4, 3)] {
        let joining = Node { id: NodeId(id), ..cluster.reconcile().node(1) };
        cluster.register(joining, None).unwrap();
        assert_eq!(cluster.reconcile().image.topic_named(OFFSETS_TOPIC).unwrap().replication_factor(), factor);
    }
}

#[test]
fn placement_is_even_within_a_topic_and_across_small_ones() {
    for brokers in 1..=7 {
        for factor in 1..=brokers.min(4) {
            let mut cluster = Cluster::with_racks(&vec![""; brokers]);
            cluster.create("offset", 2, 1);
            let wide = cluster.create("wide", 3 * brokers as i32, factor as i32);
            assert_eq!(counts(wide.iter().map(|replicas| replicas[0])), vec![3; brokers]);
            let held = counts(wide.into_iter().flatten());
            assert!(held.iter().all(|count| *count == 3 * factor), "{brokers} brokers, factor {factor}: {held:?}");
            let small = (0..brokers).map(|n| cluster.create(&format!("small{n}"), 1, factor as i32)[0][0]);
            assert_eq!(counts(small), vec![1; brokers]);
        }
    }
}

#[test]
fn placement_uses_every_rack_and_avoids_brokers_that_are_down() {
    let mut cluster = Cluster::with_racks(&["a", "a", "a", "b", "b", "c"]);
    for replicas in cluster.create("racked", 12, 3) {
        assert_eq!(replicas.iter().map(|node| cluster.node(node.0).rack).collect::<BTreeSet<_>>().len(), 3);
    }
    assert!(!cluster.fence(2).create("later", 12, 3).concat().contains(&NodeId(2)));
}

#[test]
fn the_level_rises_only_on_request_and_once_every_node_is_up_and_supports_it() {
    let (mut cluster, raise) = (Cluster::with_racks(&[""; 3]), || RaiseLevel { validate_only: false });
    assert_eq!(cluster.submit(raise()), Ok(LevelChange { from: Level::FIRST, to: Level::FIRST }));
    cluster.restart_supporting(1, Level(3)).unwrap();
    assert!(cluster.submit(raise()).unwrap_err().message.starts_with("node 2,3 supports no metadata level above 1"));
    cluster.restart_supporting(2, Level(3)).unwrap();
    cluster.restart_supporting(3, Level(2)).unwrap();
    assert!(cluster.silence(&[3]).submit(raise()).unwrap_err().message.starts_with("node 3 is down"));

    let raised = Ok(LevelChange { from: Level::FIRST, to: Level(2) });
    assert_eq!(cluster.unfence(3).submit(RaiseLevel { validate_only: true }), raised);
    assert_eq!(cluster.image.level(), Level::FIRST);
    assert_eq!((cluster.submit(raise()), cluster.image.level()), (raised, Level(2)));
    assert_eq!(cluster.restart_supporting(1, Level::FIRST).unwrap_err().cause, Cause::UnsupportedLevel);
}

#[test]
fn a_new_cluster_starts_at_its_founders_level_and_no_later_node_changes_that() {
    let mut cluster = Cluster { founding_level: Some(Level(2)), ..Cluster::default() };
    let node = |id| Node { id: NodeId(id), release: release(Level(3)), ..Node::default() };
    cluster.register(node(1), None).unwrap();
    cluster.founding_level = Some(Level(3));
    cluster.register(node(2), None).unwrap();
    assert_eq!(cluster.image.level(), Level(2));
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug build has the test level")]
fn no_change_above_the_level_is_decided() {
    let mut cluster = Cluster::with_racks(&[""]);
    let refusal = cluster.submit(CreateTopic::named(Feature::TEST_TOPIC)).unwrap_err();
    assert!(refusal.message.ends_with("run `raftsman cluster upgrade`"), "{refusal}");
    cluster.restart_supporting(1, Level::TEST).unwrap();
    cluster.submit(RaiseLevel { validate_only: false }).unwrap();
    assert_eq!(cluster.submit(CreateTopic::named(Feature::TEST_TOPIC)).unwrap().partitions, 1);
}

#[test]
fn rule_19_a_list_is_edited_up_to_the_size_of_a_value_and_no_further() {
    let mut cluster = Cluster::with_partition(&[1], 1);
    let pairs = |range: std::ops::Range<i32>| Vec::from_iter(range.map(|index| format!("{index}:1"))).join(",");
    let mut edit = |edits: Vec<ConfigEdit>| {
        let edits = edits.into_iter().map(|edit| ("leader.replication.throttled.replicas".to_owned(), edit)).collect();
        let target = ConfigTarget::Topic("t".into());
        let outcome = cluster.submit(Configure { target, edits, replace_all: false, validate_only: false });
        let configs = &cluster.image.topic(ID.topic).unwrap().configs;
        outcome.map(|_| configs["leader.replication.throttled.replicas"].clone()).map_err(|refusal| refusal.message)
    };
    assert_eq!(edit(vec![ConfigEdit::Set(pairs(0..4000) + ",7:1")]), Ok(pairs(0..4000)));
    assert_eq!(edit(vec![ConfigEdit::Subtract(pairs(0..3000))]), Ok(pairs(3000..4000)));
    for too_long in [ConfigEdit::Append(pairs(4000..8000)), ConfigEdit::Subtract(pairs(0..100_000))] {
        assert!(edit(vec![too_long]).unwrap_err().contains("longer than 32767 bytes"));
    }
    assert!(edit(Vec::from_iter((0..257).map(|_| ConfigEdit::Delete))).unwrap_err().contains("at most 256 settings"));
}

#[test]
fn rule_19_no_request_asks_for_more_work_than_the_largest_cluster_needs() {
    let mut cluster = Cluster::with_racks(&[""; 20]);
    let moves = vec![Move { partition: ID, to: None }; 200_001];
    let layout = Layout::Counts { partitions: Some(100_000), replication_factor: Some(20) };
    let refusals = [
        cluster.submit(Reassign { moves, throttle: None, atomic: false, keep_replication_factor: false }).err(),
        cluster.submit(ElectPreferred { partitions: Some(vec![ID; 200_001]) }).err(),
        cluster.submit(CreateTopic { layout, ..CreateTopic::named("t") }).err(),
    ];
    assert!(refusals.iter().all(|refusal| refusal.as_ref().unwrap().message.contains("at most")), "{refusals:?}");
}
