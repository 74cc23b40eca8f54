//! Scripts of what three brokers report, and who is then found sick.

use std::collections::BTreeSet;
use std::time::Duration;

use raftsman_ids::{IncarnationId, ProducerId};
use raftsman_metadata::{Change, Node, Roles};

use super::Sickness::*;
use super::*;
use crate::liveness::TICK;

struct Voter {
    tracker: HealthTracker,
    image: Image,
    now: Duration,
    conditions: BTreeMap<i32, Condition>,
    health: ClusterHealth,
}

fn process(id: i32) -> IncarnationId {
    IncarnationId::from_u128(id as u128)
}

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

impl Voter {
    fn new() -> Self {
        let (mut image, roles) = (Image::default(), Roles { broker: true, controller: true });
        for id in 1..=3 {
            image.apply(&Change::PutNode(Node { id: NodeId(id), incarnation: process(id), roles, ..Node::default() }));
        }
        let well = Condition { logged_version: 3, applied_version: 3, ..Condition::default() };
        Self {
            tracker: HealthTracker::new(HealthTimeouts::new(seconds(1.5))),
            image,
            now: Duration::ZERO,
            conditions: (1..=3).map(|id| (id, well.clone())).collect(),
            health: ClusterHealth::default(),
        }
    }

    fn node(&mut self, id: i32) -> &mut Condition {
        self.conditions.get_mut(&id).unwrap()
    }

    /// Commits a change, which only these nodes hear of.
    fn commit(&mut self, informed: &[i32]) {
        self.image.apply(&Change::AllocateProducerIds { next: ProducerId(0) });
        for &id in informed {
            (self.node(id).logged_version, self.node(id).applied_version) =
                (self.image.version(), self.image.version());
        }
    }

    fn sick_after(&mut self, time: f64) -> Vec<(i32, Sickness)> {
        let (end, heartbeating) =
            (self.now + seconds(time), BTreeSet::from_iter(self.conditions.keys().copied().map(process)));
        while self.now < end {
            self.now += TICK;
            for (id, condition) in &self.conditions {
                self.tracker.handle_heartbeat(self.now, process(*id), condition.clone());
            }
            self.health = self.tracker.review(self.now, &self.image, &heartbeating);
        }
        self.health.sick_nodes().into_iter().map(|(node, sickness)| (node.0, sickness)).collect()
    }

    fn notice(&self, id: i32) -> (bool, Vec<NodeId>) {
        let HealthNotice { has_stand_in, sick_followers, .. } = self.health.notice_for(NodeId(id), &self.image);
        (has_stand_in, sick_followers)
    }
}

#[test]
fn a_hung_disk_is_a_sickness_until_a_while_after_it_ends_and_a_slow_one_is_none() {
    let mut voter = Voter::new();
    voter.node(1).disk_wait = seconds(4.9);
    assert_eq!(voter.sick_after(9.0), []);
    voter.node(1).disk_wait = seconds(5.0);
    assert_eq!(voter.sick_after(0.1), [(1, DiskHung)]);
    assert_eq!([voter.notice(1), voter.notice(2)], [(true, vec![]), (false, vec![NodeId(1)])]);
    voter.node(1).disk_wait = Duration::ZERO;
    assert_eq!(voter.sick_after(2.9), [(1, DiskHung)]);
    assert_eq!(voter.sick_after(0.2), []);
}

#[test]
fn no_node_stands_in_for_one_whose_sickness_it_is_about_to_have() {
    let mut voter = Voter::new();
    for (id, room) in [(1, DiskRoom::Full), (2, DiskRoom::Low), (3, DiskRoom::Low)] {
        voter.node(id).disk_room = room;
    }
    assert_eq!(voter.sick_after(2.0), [(1, DiskFull)]);
    assert_eq!([voter.notice(1), voter.notice(2)], [(false, vec![]), (false, vec![])]);
}

#[test]
fn a_node_is_behind_only_while_it_gets_no_further() {
    let mut voter = Voter::new();
    voter.commit(&[2, 3]);
    for _ in 0..5 {
        voter.commit(&[2, 3]);
        voter.node(1).logged_version += 1;
        voter.node(1).applied_version += 1;
        assert_eq!(voter.sick_after(4.0), []);
    }
    assert_eq!(voter.sick_after(1.1), [(1, Behind)]);
    voter.commit(&[1, 2, 3]);
    assert_eq!(voter.sick_after(3.1), []);
}

#[test]
fn a_slow_disk_and_a_large_change_are_allowed_their_time() {
    let mut voter = Voter::new();
    voter.commit(&[3]);
    voter.node(1).disk_wait = seconds(1.0);
    voter.node(2).logged_version += 1;
    assert_eq!(voter.sick_after(12.0), []);
    assert_eq!(voter.sick_after(17.0), [(1, Behind)]);
    assert_eq!(voter.sick_after(1.1), [(1, Behind), (2, Behind)]);
}

#[test]
fn a_broker_is_unreachable_once_every_other_has_called_in_vain_while_it_was_up() {
    let mut voter = Voter::new();
    let returning = voter.conditions.remove(&1).unwrap();
    voter.node(2).unanswered.insert(NodeId(1), seconds(60.0));
    assert_eq!((voter.sick_after(60.0), voter.health.is_grave()), (vec![], false));
    voter.conditions.insert(1, returning);
    assert_eq!((voter.sick_after(2.9), voter.health.is_grave()), (vec![], false));
    assert_eq!((voter.sick_after(0.2), voter.health.is_grave()), (vec![], true));
    voter.node(3).unanswered.insert(NodeId(1), seconds(3.0));
    assert_eq!(voter.sick_after(0.1), [(1, Unreachable)]);
}

#[test]
fn a_disk_that_stays_just_short_of_the_limit_counts_as_hung_and_one_of_a_second_never_does() {
    let mut voter = Voter::new();
    (voter.node(1).disk_wait, voter.node(2).disk_wait) = (seconds(4.0), seconds(1.0));
    assert_eq!(voter.sick_after(9.0), []);
    assert_eq!(voter.sick_after(2.0), [(1, DiskHung)]);
    voter.node(1).disk_wait = seconds(1.0);
    assert_eq!(voter.sick_after(4.0), []);
}
