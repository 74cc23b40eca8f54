//! Rule 17: who leads while some node is sick.

use super::*;
use crate::health::Severity::{self, Grave, Slight};
use crate::health::Sickness::{self, Behind, DiskFull, DiskHung, Stalled};

impl Cluster {
    fn sicken(&mut self, ids: &[i32], sickness: Sickness, severity: Severity) -> &mut Self {
        self.health.symptoms.extend(ids.iter().map(|id| ((NodeId(*id), sickness), severity)));
        self
    }

    fn block_calls(&mut self, callers: &[i32], callee: i32, severity: Severity) -> &mut Self {
        self.health.cuts.extend(callers.iter().map(|caller| ((NodeId(*caller), NodeId(callee)), severity)));
        self
    }

    fn cut(&mut self, one: i32, others: &[i32]) -> &mut Self {
        others.iter().for_each(|other| _ = self.block_calls(&[one], *other, Grave));
        self.block_calls(others, one, Grave)
    }

    fn heal(&mut self) -> &mut Self {
        self.health = ClusterHealth::default();
        self
    }

    /// Has sick leaders give way, and checks that this settles the matter.
    fn review(&mut self) -> &mut Self {
        self.submit(GiveWay::new(&self.health)).unwrap();
        let version = self.image.version();
        self.submit(GiveWay::new(&self.health)).unwrap();
        assert_eq!(self.image.version(), version);
        self
    }

    fn balance(&mut self) -> &mut Self {
        self.submit(ElectPreferred { partitions: None }).unwrap();
        self
    }
}

#[test]
fn an_election_by_logs_waits_for_a_replica_that_is_back_unless_it_is_sick() {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    cluster.silence(&[1, 2]).restart(2, Start::Unclean).restart(1, Start::Unclean);
    cluster.compare_logs(&[(2, 0, 5)], ElectionStrategy::LastKnownElr).expect(0, &[], &[]);
    cluster.sicken(&[1], DiskHung, Grave);
    cluster.compare_logs(&[(2, 0, 5)], ElectionStrategy::LastKnownElr).expect(2, &[2], &[]);
}

#[test]
fn a_sick_leader_gives_way_and_gets_the_lead_back_only_once_it_is_well() {
    for (sickness, can_follow) in [(DiskHung, false), (Stalled, false), (Behind, true), (DiskFull, true)] {
        let mut cluster = Cluster::with_partition(&[1, 2, 3], 2);
        cluster.sicken(&[1], sickness, Slight).review().expect(1, &[1, 2, 3], &[]);
        cluster.sicken(&[1], sickness, Grave).review().expect(2, if can_follow { &[1, 2, 3] } else { &[2, 3] }, &[]);
        cluster.propose(&[1], &[]).balance().expect(2, &[1, 2, 3], &[]);
        cluster.heal().balance().expect(1, &[1, 2, 3], &[]);
    }
}

#[test]
fn a_sick_leader_stays_where_no_replica_would_do_better() {
    Cluster::with_partition(&[1], 1).sicken(&[1], DiskHung, Grave).review().expect(1, &[1], &[]);
    for sickness in [DiskHung, DiskFull] {
        let mut cluster = Cluster::with_partition(&[1, 2, 3], 2);
        cluster.sicken(&[1], sickness, Grave).sicken(&[2, 3], sickness, Slight).review().expect(1, &[1, 2, 3], &[]);
    }
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 1);
    cluster.sicken(&[1], DiskFull, Grave).sicken(&[2], DiskHung, Grave).silence(&[3]);
    cluster.review().expect(1, &[1, 2, 3], &[]);
    Cluster::with_partition(&[1, 2], 1).cut(1, &[2]).review().expect(1, &[1, 2], &[]);
}

#[test]
fn a_sick_leader_never_gives_way_to_a_replica_that_may_lack_committed_records() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 1);
    cluster.propose(&[], &[2, 3]).sicken(&[1], DiskHung, Grave).cut(1, &[2, 3]).review().expect(1, &[1], &[]);
}

#[test]
fn a_leader_that_its_followers_cannot_reach_gives_way_to_one_that_they_can() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 2);
    cluster.cut(1, &[2]).review().expect(1, &[1, 2, 3], &[]);
    cluster.cut(1, &[3]).review().expect(2, &[2, 3], &[]);

    let mut cluster = Cluster::with_partition(&[1, 2], 2);
    cluster.block_calls(&[2], 1, Grave).block_calls(&[1], 2, Slight).review().expect(1, &[1, 2], &[]);
    cluster.heal().block_calls(&[2], 1, Grave).review().balance().expect(2, &[1, 2], &[]);

    Cluster::with_partition(&[1, 2, 3], 3).cut(1, &[2]).review().expect(3, &[1, 2, 3], &[]);
}

#[test]
fn a_leader_that_has_shrunk_the_isr_gives_way_to_the_elr_unless_that_can_catch_up() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 2);
    cluster.propose(&[], &[2]).propose(&[], &[3]).expect(1, &[1], &[3]);
    cluster.sicken(&[1], DiskFull, Grave).review().expect(1, &[1], &[3]);
    cluster.cut(1, &[2, 3]).review().expect(3, &[3], &[1]);
}

#[test]
fn a_leader_that_is_to_blame_for_its_followers_lag_gives_way_instead_of_dropping_them() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 1);
    cluster.block_calls(&[2, 3], 1, Slight).propose(&[], &[2, 3]).expect(2, &[1, 2, 3], &[]);
}

#[test]
fn a_sick_node_is_the_last_choice_in_an_election_and_for_a_new_topic() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 1);
    cluster.sicken(&[2], DiskHung, Grave).fence(1).expect(3, &[2, 3], &[]).fence(3).expect(2, &[2], &[]);

    cluster.unfence(1).unfence(3);
    assert!(cluster.create("narrow", 8, 3).iter().all(|replicas| !replicas.contains(&NodeId(2))));
    cluster.create("wide", 8, 4);
    let wide = cluster.image.topic_named("wide").unwrap();
    assert!(wide.partitions.iter().all(|partition| partition.leader.is_some_and(|leader| leader != NodeId(2))));
}
