//! Scripts that run a leader and its followers against each other. Node 1 leads.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionEpoch};

use super::{Log, MAX_LAG, nodes};
use crate::follower::Follower;
use crate::leader::Assignment;
use crate::*;

const EPOCH: i32 = 9;

struct Replica {
    log: Log,
    follower: Follower,
    broker_epoch: BrokerEpoch,
    available: bool,
    cuts: Vec<Truncation>,
}

struct Script {
    now: Instant,
    log: Log,
    leader: Leader,
    assignment: Assignment,
    replicas: BTreeMap<i32, Replica>,
}

impl Script {
    /// Node 1 has just been elected. `logs` are those of nodes 1, 2, and so on.
    fn elected(logs: &[&[i32]], high_watermark: i64, isr: &[i32], minimum_isr: usize) -> Self {
        let log = |epochs: &[i32]| Log { epochs: epochs.to_vec(), ..Log::default() };
        let replica = |epochs: &&[i32]| Replica {
            log: log(epochs),
            follower: Follower::new(NodeId(1), LeaderEpoch(EPOCH), Offset(high_watermark.min(epochs.len() as i64))),
            broker_epoch: BrokerEpoch(1),
            available: true,
            cuts: Vec::new(),
        };
        let assignment = Assignment {
            epoch: PartitionEpoch(0),
            replicas: (1..=logs.len() as i32).map(NodeId).collect(),
            isr: nodes(isr),
            minimum_isr,
            write_caching: true,
        };
        let (now, log) = (Instant::now(), log(logs[0]));
        let config = LeaderConfig { node: NodeId(1), max_lag: MAX_LAG };
        let leader = Leader::new(
            now,
            Duration::ZERO,
            config,
            LeaderEpoch(EPOCH),
            assignment.clone(),
            log.end(),
            Offset(high_watermark),
        );
        Self { now, log, leader, assignment, replicas: (2..).zip(logs[1..].iter().map(replica)).collect() }
    }

    /// Three empty replicas that have all fetched.
    fn settled(isr: &[i32], minimum_isr: usize) -> Self {
        let mut script = Self::elected(&[&[], &[], &[]], 0, isr, minimum_isr);
        script.catch_up(2).catch_up(3);
        script
    }

    fn append(&mut self, records: usize) -> &mut Self {
        self.log.epochs.extend(vec![EPOCH; records]);
        self.leader.handle_append(self.now, self.log.end());
        self
    }

    /// One request and its reply, which brings at most `records`.
    fn fetch(&mut self, node: i32, records: usize) -> &mut Self {
        let Replica { log, follower, broker_epoch, cuts, .. } = self.replicas.get_mut(&node).unwrap();
        let (position, synced_end, log_start) = (log.position(), follower.synced_end(), log.start());
        let fetch = FollowerFetch {
            node: NodeId(node),
            broker_epoch: *broker_epoch,
            position,
            synced_end,
            log_start,
            sent_after: self.now,
        };
        match self.leader.handle_fetch(self.now, &self.log, fetch).unwrap() {
            LogMatch::Matches => {
                log.epochs
                    .extend(self.log.epochs.iter().skip((position.end - self.log.start()) as usize).take(records));
                let start = Some(self.leader.epoch_start());
                if follower.handle_copied(log, self.leader.high_watermark(), start).is_some() {
                    log.reached = Some(follower.epoch());
                }
            }
            LogMatch::Diverges(divergence) => {
                let cut = follower.handle_divergence(log, divergence);
                if cut.starts_over {
                    *log = Log { start: cut.to.0, epochs: Vec::new(), ..*log };
                } else {
                    log.epochs.truncate((cut.to - log.start()) as usize);
                }
                follower.handle_truncated(log);
                cuts.push(cut);
            }
            LogMatch::BelowStart => {
                *log = Log { start: self.log.start, ..Log::default() };
                follower.handle_truncated(log);
            }
        }
        self
    }

    fn catch_up(&mut self, node: i32) -> &mut Self {
        (0..6).fold(self, |script, _| script.fetch(node, usize::MAX))
    }

    fn wait(&mut self, span: Duration) -> &mut Self {
        self.now += span;
        self
    }

    fn sync(&mut self) -> &mut Self {
        self.sync_in(Duration::ZERO)
    }

    fn sync_in(&mut self, took: Duration) -> &mut Self {
        self.now += took;
        self.leader.handle_sync(self.now, self.log.end(), took);
        self
    }

    /// For a leader's log of which nothing was on disk when it was elected.
    fn needs_sync(&self) -> bool {
        self.leader.needs_sync(Offset(0))
    }

    /// The follower syncs what it holds, and says so.
    fn follower_syncs(&mut self, node: i32) -> &mut Self {
        let Replica { log, follower, .. } = self.replica(node);
        follower.handle_sync(log.reached, log.end());
        self.fetch(node, 0)
    }

    /// Until this is called, a script commits from memory.
    fn write_caching(&mut self, is_on: bool) -> &mut Self {
        self.assignment.write_caching = is_on;
        self.leader.handle_assignment(self.now, self.assignment.clone());
        self
    }

    fn controller_sets_isr(&mut self, isr: &[i32]) -> &mut Self {
        self.assignment.isr = nodes(isr);
        self.assignment.epoch = self.assignment.epoch.next();
        self.leader.handle_assignment(self.now, self.assignment.clone());
        self
    }

    fn replica(&mut self, node: i32) -> &mut Replica {
        self.replicas.get_mut(&node).unwrap()
    }

    #[track_caller]
    fn expect_high_watermark(&mut self, offset: i64) -> &mut Self {
        assert_eq!(self.leader.high_watermark(), Offset(offset));
        self
    }

    #[track_caller]
    fn expect_proposal(&mut self, joining: &[i32], leaving: &[i32]) -> &mut Self {
        let available = |node: NodeId| Some(&self.replicas[&node.0]).filter(|r| r.available).map(|r| r.broker_epoch);
        let proposal = self.leader.poll_proposal(self.now, self.log.start(), available, &[]);
        let found = proposal.map(|p| (p.joining.iter().map(|(node, _)| *node).collect(), p.leaving.clone()));
        assert_eq!(found.unwrap_or_default(), (nodes(joining), nodes(leaving)));
        self
    }

    #[track_caller]
    fn expect_no_proposal(&mut self) -> &mut Self {
        self.expect_proposal(&[], &[])
    }

    /// The follower ends with the leader's log, by way of these cuts.
    #[track_caller]
    fn expect_cuts(&mut self, node: i32, cuts: &[i64]) -> &mut Self {
        let replica = &self.replicas[&node];
        assert_eq!(replica.cuts.iter().map(|cut| cut.to.0).collect::<Vec<_>>(), cuts);
        assert_eq!((replica.log.start, &replica.log.epochs), (self.log.start, &self.log.epochs));
        self
    }
}

#[test]
fn rule_1_the_high_watermark_is_the_lowest_end_in_the_isr() {
    let mut script = Script::settled(&[1, 2, 3], 2);
    script.append(5).catch_up(2).expect_high_watermark(0);
    script.fetch(3, 3).fetch(3, 0).expect_high_watermark(3);
    script.controller_sets_isr(&[1, 2]).expect_high_watermark(5);
    assert_eq!(script.fetch(3, 0).replica(3).follower.high_watermark(), Offset(3), "no higher than its own log");
}

#[test]
fn rule_1_a_proposed_replica_counts_until_the_controller_has_decided() {
    let mut script = Script::settled(&[1, 2], 2);
    script.expect_proposal(&[3], &[]).append(2).catch_up(2).expect_high_watermark(0);
    script.wait(MAX_LAG * 9).expect_no_proposal().catch_up(2).expect_high_watermark(0);
    script.controller_sets_isr(&[1, 2]).expect_high_watermark(2);
}

#[test]
fn rule_1_a_replica_proposed_for_removal_still_counts() {
    let mut script = Script::settled(&[1, 2, 3], 2);
    script.append(1).catch_up(2).wait(MAX_LAG).expect_proposal(&[], &[3]).catch_up(2).expect_high_watermark(0);
}

#[test]
fn rules_1_and_2_below_the_minimum_nothing_commits_and_acks_all_is_refused() {
    let mut script = Script::settled(&[1, 2, 3], 3);
    script.controller_sets_isr(&[1, 2]).append(4).catch_up(2).expect_high_watermark(0);
    assert!(!script.leader.has_minimum_isr());
    script.catch_up(3).expect_proposal(&[3], &[]).catch_up(3).expect_high_watermark(0);
    script.controller_sets_isr(&[1, 2, 3]).expect_high_watermark(4);
    assert!(script.leader.has_minimum_isr());
}

#[test]
fn rule_3_a_new_leader_gives_no_latest_offset_until_it_has_committed_what_it_inherited() {
    let mut script = Script::elected(&[&[1, 1, 1], &[1, 1]], 1, &[1, 2], 1);
    assert_eq!(script.leader.latest_offset(), None);
    assert_eq!(script.catch_up(2).leader.latest_offset(), Some(Offset(3)));
}

#[test]
fn rule_4_records_above_a_stale_high_watermark_are_kept_if_the_leader_has_them() {
    Script::elected(&[&[1, 1, 1], &[1, 1, 1]], 0, &[1, 2], 1).catch_up(2).expect_cuts(2, &[]);
}

#[test]
fn rule_4_epochs_say_how_much_to_cut() {
    let mut script = Script::elected(&[&[1, 1], &[1, 1, 1, 1]], 1, &[1, 2], 1);
    script.append(3).catch_up(2).expect_cuts(2, &[2]);
    assert!(!script.replica(2).cuts[0].loses_committed);
}

#[test]
fn rule_4_a_follower_asks_again_until_the_epochs_agree() {
    Script::elected(&[&[1, 1, 3, 3, 5], &[1, 2, 2, 4, 4, 6]], 1, &[1, 2], 1).catch_up(2).expect_cuts(2, &[5, 3, 1]);
}

#[test]
fn rule_4_where_the_leader_cannot_place_the_epoch_the_follower_goes_straight_to_its_start() {
    let mut script = Script::elected(&[&[2, 2, 4, 4], &[2, 2, 3]], 1, &[1, 2], 1);
    script.log = Log { start: 2, epochs: vec![4, 4], ..Log::default() };
    assert_eq!(script.fetch(2, 0).replica(2).log.end(), Offset(2), "it may be elected at any moment");
    script.catch_up(2).expect_cuts(2, &[2]).expect_high_watermark(4);
}

#[test]
fn rule_4_a_log_that_ends_where_the_leaders_starts_is_not_taken_on_trust() {
    let mut script = Script::elected(&[&[2, 4, 4, 4], &[2, 3]], 1, &[1], 1);
    script.log = Log { start: 2, epochs: vec![4, 4], ..Log::default() };
    script.catch_up(2).expect_cuts(2, &[2]);
}

#[test]
fn rule_4_a_log_with_nothing_left_to_cut_starts_over() {
    let emptied = Log { start: 3, ..Log::default() };
    let divergence = DivergingEpoch { epoch: Some(LeaderEpoch(1)), end: Offset(5) };
    let cut = Follower::new(NodeId(1), LeaderEpoch(EPOCH), Offset(3)).handle_divergence(&emptied, divergence);
    assert_eq!((cut.to, cut.starts_over), (Offset(3), true));
}

#[test]
fn rule_4_a_cut_below_the_high_watermark_is_reported_as_a_loss() {
    let mut script = Script::elected(&[&[], &[1, 1]], 0, &[1], 1);
    script.replica(2).follower = Follower::new(NodeId(1), LeaderEpoch(EPOCH), Offset(2));
    script.append(3).catch_up(2).expect_cuts(2, &[0]);
    assert!(script.replica(2).cuts[0].loses_committed);
}

#[test]
fn rule_4_a_diverged_follower_commits_nothing() {
    Script::elected(&[&[1], &[1, 1, 1]], 0, &[1, 2], 1).append(2).fetch(2, 0).expect_high_watermark(0);
}

#[test]
fn rule_5_a_follower_joins_once_it_holds_the_high_watermark_and_the_start_of_the_epoch() {
    let mut script = Script::elected(&[&[1, 1, 1], &[1, 1, 1], &[1]], 1, &[1, 2], 1);
    script.fetch(3, 1).fetch(3, 0).expect_no_proposal();
    script.catch_up(3).append(2).catch_up(2).expect_no_proposal();
    script.catch_up(3).expect_proposal(&[3], &[]);
}

#[test]
fn rule_5_a_fenced_or_since_restarted_follower_is_not_proposed() {
    let mut script = Script::settled(&[1, 2], 1);
    script.replica(3).available = false;
    script.expect_no_proposal().replica(3).available = true;
    script.replica(3).broker_epoch = BrokerEpoch(2);
    script.expect_no_proposal().catch_up(3).expect_proposal(&[3], &[]);
}

#[test]
fn rule_5_what_a_follower_held_before_a_restart_is_forgotten() {
    let mut script = Script::settled(&[1, 2, 3], 1);
    script.append(3).catch_up(3).replica(3).broker_epoch = BrokerEpoch(2);
    script.replica(3).log = Log::default();
    script.fetch(3, 0).catch_up(2).expect_high_watermark(0);
}

#[test]
fn rule_5_only_a_follower_that_trails_for_too_long_leaves() {
    let mut script = Script::settled(&[1, 2, 3], 1);
    script.wait(MAX_LAG * 9).expect_no_proposal();
    assert_eq!(script.leader.next_deadline(), None, "an idle partition needs no timer");
    for _ in 0..4 {
        script.append(2).expect_no_proposal().fetch(2, 2).wait(MAX_LAG / 4);
    }
    script.expect_proposal(&[], &[3]);
}

#[test]
fn rule_5_a_follower_dropped_for_lag_stays_out_though_the_high_watermark_stands_still() {
    let mut script = Script::settled(&[1, 2, 3], 3);
    script.append(1).catch_up(2).wait(MAX_LAG).expect_proposal(&[], &[3]);
    script.controller_sets_isr(&[1, 2]).expect_no_proposal();
}

#[test]
fn rule_7_a_follower_counts_only_once_it_knows_that_it_reached_the_epoch() {
    let mut script = Script::elected(&[&[1, 1], &[1, 1]], 0, &[1, 2], 2);
    script.fetch(2, 0).expect_high_watermark(0).fetch(2, 0).expect_high_watermark(2);
    assert_eq!(script.replica(2).log.reached, Some(LeaderEpoch(EPOCH)));
}

#[test]
fn rule_8_a_leader_left_alone_syncs_at_once_and_before_each_commit() {
    let mut script = Script::settled(&[1, 2, 3], 1);
    assert!(!script.append(1).catch_up(2).catch_up(3).expect_high_watermark(1).needs_sync());
    assert!(script.controller_sets_isr(&[1]).needs_sync());
    assert!(!script.sync().needs_sync());
    script.append(1).expect_high_watermark(1).sync().expect_high_watermark(2);
}

#[test]
fn rule_8_a_partition_with_one_replica_commits_without_a_sync() {
    assert!(!Script::elected(&[&[]], 0, &[1], 1).append(1).expect_high_watermark(1).needs_sync());
}

#[test]
fn rule_12_every_replica_counts_only_what_it_synced() {
    let mut script = Script::settled(&[1, 2], 1);
    script.write_caching(false).append(2).catch_up(2).sync().expect_high_watermark(0);
    script.follower_syncs(2).expect_high_watermark(2);
    script.append(1).catch_up(2).follower_syncs(2).expect_high_watermark(2).sync().expect_high_watermark(3);
}

#[test]
fn rule_12_a_follower_counts_only_once_the_start_of_the_epoch_is_on_its_disk() {
    let mut script = Script::elected(&[&[1, 1], &[1, 1]], 0, &[1, 2], 2);
    script.write_caching(false).sync().follower_syncs(2).catch_up(2).expect_high_watermark(0);
    script.follower_syncs(2).expect_high_watermark(2);
}

#[test]
fn rule_12_a_new_epoch_calls_for_no_sync_until_there_is_something_to_commit() {
    let mut script = Script::elected(&[&[1, 1], &[1, 1]], 2, &[1, 2], 2);
    assert!(!script.write_caching(false).catch_up(2).leader.needs_sync(Offset(2)));
    let at = LogPosition { end: Offset(2), last_epoch: Some(LeaderEpoch(1)), reached_epoch: Some(LeaderEpoch(EPOCH)) };
    assert!(!script.replica(2).follower.needs_sync(at, Offset(2), true));
    assert!(script.replica(2).follower.needs_sync(at, Offset(2), false), "it needs one to join");
    assert!(script.sync().wait(MAX_LAG).expect_no_proposal().append(1).leader.needs_sync(Offset(2)));
}

#[test]
fn rule_12_turning_write_caching_off_syncs_what_was_committed_from_memory() {
    let mut script = Script::settled(&[1, 2], 1);
    assert!(!script.append(2).catch_up(2).expect_high_watermark(2).needs_sync());
    assert!(script.write_caching(false).needs_sync());
    script.append(1).catch_up(2).sync().expect_high_watermark(2).write_caching(true).expect_high_watermark(3);
    assert_eq!(script.replica(3).follower.synced_end(), None);
    assert_eq!(script.leader.next_deadline(), None, "no sync is owed any more");
}

#[test]
fn rule_12_a_follower_that_copies_and_does_not_sync_leaves() {
    let mut script = Script::settled(&[1, 2, 3], 1);
    script.write_caching(false).append(1).catch_up(2).catch_up(3).sync().follower_syncs(2);
    script.wait(MAX_LAG / 2).expect_no_proposal().wait(MAX_LAG / 2).catch_up(3).expect_proposal(&[], &[3]);
    script.controller_sets_isr(&[1, 2]).catch_up(3).expect_no_proposal().expect_high_watermark(1);
}

#[test]
fn rule_12_followers_stay_whose_disks_are_as_slow_as_the_leaders() {
    let mut script = Script::settled(&[1, 2, 3], 1);
    script.write_caching(false).append(1).catch_up(2).catch_up(3).sync_in(MAX_LAG * 2).expect_no_proposal();
    script.wait(MAX_LAG * 2).expect_no_proposal().follower_syncs(2).follower_syncs(3).expect_high_watermark(1);
}

#[test]
fn rule_12_the_high_watermark_waits_for_the_sync_that_lets_a_follower_join() {
    let mut script = Script::settled(&[1], 1);
    script.replica(3).available = false;
    script.write_caching(false).append(1).sync().catch_up(2).expect_no_proposal();
    script.append(1).sync().expect_high_watermark(1).follower_syncs(2).expect_proposal(&[2], &[]);
}

#[test]
fn rule_12_the_high_watermark_does_not_go_on_waiting_for_a_slow_disk_to_join() {
    let mut script = Script::settled(&[1], 1);
    script.replica(3).available = false;
    script.write_caching(false).append(1).sync().catch_up(2).expect_no_proposal().append(1).sync().catch_up(2);
    script.expect_high_watermark(1).wait(MAX_LAG * 2).expect_no_proposal().expect_high_watermark(2);
    script.append(1).sync().follower_syncs(2).catch_up(2).expect_no_proposal();
    script.append(1).sync().expect_high_watermark(4);
}
