//! Node 1's election timer and links, as scripts.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use raftsman_ids::NodeId;
use raftsman_metadata::NodeKey;

use super::*;
use crate::latency::Latency;
use crate::liveness::TICK;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

struct Voter {
    timer: ElectionTimer,
    view: VoterView,
    now: Instant,
}

impl Voter {
    fn following() -> Self {
        let view = VoterView {
            role: RaftRole::Following { term: 1, leader: NodeKey::from(2) },
            is_syncing: false,
            should_transfer_lead: false,
            round_trip_to_leader: Duration::ZERO,
            voters: Latency::default(),
        };
        let now = Instant::now();
        let mut voter = Self { timer: ElectionTimer::new(now), view, now };
        voter.hears_after(&[100, 100]);
        voter
    }

    fn tick(&mut self) -> Option<ElectionStep> {
        self.now += TICK;
        self.timer.tick(self.now, self.view, 0.0)
    }

    /// The leader's messages arrive with these gaps, and none of them brings a campaign.
    #[track_caller]
    fn hears_after(&mut self, gaps: &[u64]) -> &mut Self {
        for gap in gaps {
            (0..gap / 50).for_each(|_| assert_ne!(self.tick(), Some(ElectionStep::Campaign), "in a gap of {gap}"));
            self.timer.handle_leader_message(self.now);
        }
        self
    }

    /// The milliseconds until `step`, if it comes within a minute.
    fn time_to(&mut self, step: ElectionStep) -> Option<u32> {
        (1..1200).find(|_| self.tick() == Some(step)).map(|ticks| ticks * 50)
    }
}

#[test]
fn on_a_fast_network_a_silent_leader_is_challenged_in_half_a_second() {
    let mut voter = Voter::following();
    assert_eq!(voter.time_to(ElectionStep::EndLease), Some(350));
    assert_eq!(voter.time_to(ElectionStep::Campaign), Some(200));
    assert_eq!(voter.time_to(ElectionStep::Campaign), Some(200));
}

#[test]
fn a_link_that_becomes_slow_at_once_brings_no_campaign_and_leaves_no_trace() {
    let mut voter = Voter::following();
    voter.hears_after(&[400, 600, 600, 300, 300, 600]).hears_after(&[100; 20]);
    assert_eq!(voter.time_to(ElectionStep::Campaign), Some(550));
}

#[test]
fn a_measured_round_trip_lengthens_the_lease() {
    let mut voter = Voter::following();
    voter.view.round_trip_to_leader = ms(600);
    assert_eq!(voter.time_to(ElectionStep::EndLease), Some(1550));
}

#[test]
fn an_election_gets_the_time_that_the_voters_links_and_disks_need() {
    let mut voter = Voter::following();
    voter.view.voters = Latency { round_trip: ms(600), sync: ms(2000) };
    assert_eq!(voter.time_to(ElectionStep::Campaign), Some(550));
    assert_eq!(voter.time_to(ElectionStep::Campaign), Some(1400));
    voter.view.role = RaftRole::Voting { term: 2, candidate: NodeKey::from(1) };
    assert_eq!(voter.time_to(ElectionStep::Campaign), Some(5450));
}

#[test]
fn a_leader_and_a_voter_whose_disk_hangs_never_stand_and_an_unfit_one_stands_late() {
    let changed = |change: fn(&mut VoterView)| {
        let mut voter = Voter::following();
        change(&mut voter.view);
        voter.time_to(ElectionStep::Campaign)
    };
    assert_eq!(changed(|view| view.role = RaftRole::Leading), None);
    assert_eq!(changed(|view| view.is_syncing = true), None);
    assert_eq!(changed(|view| view.should_transfer_lead = true), Some(1550));
}

#[test]
fn time_that_the_voter_stood_still_does_not_count() {
    let mut voter = Voter::following();
    voter.now += Duration::from_secs(60);
    assert_eq!(voter.time_to(ElectionStep::Campaign), Some(500));
}

/// One second of a leader's links, which may be repeated.
#[derive(Clone, Copy)]
struct Second {
    heard: &'static [i32],
    answering: &'static [i32],
    fit: &'static [i32],
    sync: Duration,
    is_hung: bool,
}

const SOUND: Second = Second { heard: &[2, 3], answering: &[2, 3], fit: &[2, 3], sync: ms(1), is_hung: false };

/// After how many such seconds the leader gives way, and to whom.
fn gives_way(second: Second) -> Option<(u32, i32)> {
    let (mut links, start) = (Links::new(NodeId(1), ms(1500)), Instant::now());
    let voters = BTreeSet::from([1, 2, 3].map(NodeId));
    (0..60).find_map(|seconds| {
        let (state, elapsed) = (if seconds == 0 { SOUND } else { second }, seconds * ms(1000));
        let now = start + elapsed;
        state.heard.iter().for_each(|node| links.handle_heartbeat(now, NodeId(*node), None));
        for node in state.answering {
            links.handle_answer(
                now,
                NodeId(*node),
                ms(1),
                VoterReport { sync: state.sync, is_fit: state.fit.contains(node), nodes_heard: 3 },
            );
        }
        links.review(now, &voters, if state.is_hung { elapsed } else { state.sync });
        links.successor(now, &voters).map(|successor| (seconds, successor.0))
    })
}

#[test]
fn a_leader_that_most_voters_cannot_reach_gives_way_to_one_that_is_fit() {
    assert_eq!(gives_way(Second { heard: &[], fit: &[3], ..SOUND }), Some((2, 3)));
    assert_eq!(gives_way(Second { heard: &[], fit: &[], ..SOUND }), None);
}

#[test]
fn one_bad_link_or_the_loss_of_all_the_others_moves_no_lead() {
    assert_eq!(gives_way(Second { heard: &[2], ..SOUND }), None);
    assert_eq!(gives_way(Second { answering: &[2], ..SOUND }), None);
    assert_eq!(gives_way(Second { heard: &[], answering: &[], ..SOUND }), None);
}

#[test]
fn a_leader_gives_way_if_its_disk_hangs_and_not_if_all_are_slow() {
    assert_eq!(gives_way(Second { is_hung: true, ..SOUND }), Some((7, 2)));
    assert_eq!(gives_way(Second { sync: ms(5000), ..SOUND }), None);
}

#[test]
fn a_voter_that_has_heard_more_nodes_for_a_while_is_better_connected() {
    let (mut links, start) = (Links::new(NodeId(1), ms(1500)), Instant::now());
    let voters = BTreeSet::from([1, 2, 3].map(NodeId));
    let mut after = |seconds: u32, heard_by_node_2| {
        let now = start + seconds * ms(1000);
        [1, 2].into_iter().for_each(|node| links.handle_heartbeat(now, NodeId(node), None));
        let report = VoterReport { sync: ms(1), is_fit: true, nodes_heard: heard_by_node_2 };
        links.handle_answer(now, NodeId(2), ms(1), report);
        links.review(now, &voters, ms(0));
        links.better_connected(now, &voters)
    };
    assert_eq!([after(0, 3), after(2, 2), after(10, 2)], [None; 3]);
    assert_eq!([after(11, 3), after(13, 3), after(14, 3)], [None, None, Some(NodeId(2))]);
}
