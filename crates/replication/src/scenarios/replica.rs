//! Scripts that run one whole replica, on node 1. The script plays its shell, the controller and the other replicas.

mod follower_reads;

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset};
use raftsman_metadata::Partition;

use super::{Log, MAX_LAG, nodes};
use crate::Effect::{Acknowledge, ProposeIsr, Reject, ReportFailure, Sync, WriteBack};
use crate::*;

/// A waiter is known by its name.
type Waiter = &'static str;

const DURABLE: ReplicaSettings = ReplicaSettings {
    min_insync_replicas: 2,
    write_caching: false,
    flush_messages: None,
    flush_after: None,
    leader_throttle: None,
    follower_throttle: None,
};
const CACHING: ReplicaSettings = ReplicaSettings { write_caching: true, ..DURABLE };

struct Script {
    now: Instant,
    log: Log,
    machine: ReplicaMachine<Waiter>,
    partition: Partition,
    settings: ReplicaSettings,
    is_ticking: bool,
    /// How long followers' fetches take to arrive.
    fetch_delay: Duration,
    /// The sync under way, and where the log ended when it began.
    sync: Option<(SyncPoint, i64)>,
    /// The effects since the last `expect`, but for those that only wake fetches or start ticks.
    effects: Vec<Effect<Waiter>>,
}

fn all_active(_: NodeId) -> Option<BrokerEpoch> {
    Some(BrokerEpoch(1))
}

impl Script {
    /// Three empty replicas are in sync, and `leader` has just been elected for epoch 1.
    fn led_by(leader: i32, settings: ReplicaSettings) -> Self {
        let mut script = Self {
            now: Instant::now(),
            log: Log::default(),
            machine: ReplicaMachine::new(LeaderConfig { node: NodeId(1), max_lag: MAX_LAG }, Offset(0)),
            partition: Partition { replicas: nodes(&[1, 2, 3]), isr: nodes(&[1, 2, 3]), ..Partition::default() },
            settings,
            is_ticking: false,
            fetch_delay: Duration::ZERO,
            sync: None,
            effects: Vec::new(),
        };
        script.elect(Some(leader), 1);
        script
    }

    fn poll(&mut self) -> &mut Self {
        while let Some(effect) = self.machine.poll_effect(self.now, &self.log) {
            match effect {
                Effect::Appended | Effect::HighWatermarkMoved(_) | Effect::RoleChanged => {}
                Effect::StartTicking => assert!(!std::mem::replace(&mut self.is_ticking, true), "it ticks twice"),
                effect => self.effects.push(effect),
            }
        }
        self
    }

    fn controller(&mut self, change: impl FnOnce(&mut Partition)) -> &mut Self {
        change(&mut self.partition);
        self.partition.epoch = self.partition.epoch.next();
        let partition = Arc::new(self.partition.clone());
        let began =
            self.machine.handle_partition(self.now, &self.log, partition, self.settings, Duration::ZERO, all_active);
        self.log.reached = self.log.reached.max(began.map(|start| start.epoch));
        self.poll()
    }

    fn elect(&mut self, leader: Option<i32>, epoch: i32) -> &mut Self {
        self.controller(|partition| {
            (partition.leader, partition.leader_epoch) = (leader.map(NodeId), LeaderEpoch(epoch))
        })
    }

    fn set_isr(&mut self, isr: &[i32]) -> &mut Self {
        self.controller(|partition| partition.isr = nodes(isr))
    }

    fn configure(&mut self, settings: ReplicaSettings) -> &mut Self {
        self.settings = settings;
        self.controller(|_| ())
    }

    /// Writes one record. A write that need not wait is acknowledged at once.
    fn produce(&mut self, name: Waiter, acks: Acks) -> &mut Self {
        self.machine.check_write(acks).unwrap();
        self.log.epochs.push(self.partition.leader_epoch.0);
        self.machine.handle_append(self.now, self.log.end());
        match self.machine.wait_for_write(&self.log, self.log.end(), acks) {
            Some(wait) => self.machine.add_waiter(wait, name),
            None => self.effects.push(Acknowledge(name)),
        }
        self.poll()
    }

    /// A follower that has reached the leader's epoch fetches from `end`, having synced all before it.
    fn grant(&mut self, node: i32, end: i64, log_start: i64) -> FetchGrant {
        let epoch = Some(self.partition.leader_epoch);
        let last_epoch =
            (end > self.log.start).then(|| LeaderEpoch(self.log.epochs[(end - self.log.start - 1) as usize]));
        let fetch = FollowerFetch {
            node: NodeId(node),
            broker_epoch: BrokerEpoch(1),
            position: LogPosition { end: Offset(end), last_epoch, reached_epoch: epoch },
            synced_end: Some(Offset(end)),
            log_start: Offset(log_start),
            sent_after: self.now - self.fetch_delay,
        };
        let leader_epoch = self.partition.leader_epoch;
        self.machine.handle_follower_fetch(self.now, &self.log, leader_epoch, fetch, all_active).unwrap();
        self.poll();
        let FollowerFetch { node, position, synced_end, log_start, .. } = fetch;
        self.machine.grant_fetch(node, FetchPosition { leader_epoch, position, synced_end, log_start }).unwrap()
    }

    fn fetched_by(&mut self, followers: &[i32], end: i64) -> &mut Self {
        followers.iter().for_each(|node| _ = self.grant(*node, end, 0));
        self
    }

    /// The leader, whose epoch starts at offset 0, sends records of these epochs.
    fn copy(&mut self, epochs: &[i32], high_watermark: i64, awaits_syncs: bool) -> &mut Self {
        self.machine.handle_call_for_syncs(awaits_syncs);
        self.log.epochs.extend(epochs);
        let reached = self.machine.handle_copied(&self.log, Offset(high_watermark), Some(Offset(0)));
        self.log.reached = self.log.reached.max(reached.map(|start| start.epoch));
        self.poll()
    }

    /// The leader says that `epoch` ends at `end`. As in the real log, a truncation syncs what it leaves.
    fn diverge(&mut self, epoch: i32, end: i64) -> Truncation {
        let diverging = DivergingEpoch { epoch: Some(LeaderEpoch(epoch)), end: Offset(end) };
        let cut = self.machine.handle_divergence(&self.log, self.fetch_position(), diverging).unwrap();
        self.log.epochs.truncate(cut.to.0 as usize);
        self.log.synced_end = cut.to.0;
        self.sync.iter_mut().for_each(|(_, end)| *end = cut.to.0);
        self.machine.handle_truncated(&self.log);
        self.poll();
        cut
    }

    fn fetch_position(&self) -> FetchPosition {
        self.machine.fetch_position(&self.log).unwrap()
    }

    fn start_sync(&mut self) -> &mut Self {
        self.sync = Some((self.machine.handle_sync_start(&self.log, Writeback::Sync), self.log.end().0));
        self
    }

    /// If another sync must follow, that shows as a new [`Sync`].
    fn finish_sync(&mut self) -> &mut Self {
        let point;
        (point, self.log.synced_end) = self.sync.take().unwrap();
        self.machine.handle_synced(self.now, &self.log, point, Duration::ZERO);
        self.poll();
        if self.machine.continue_syncing(self.now, &self.log) {
            self.effects.push(Sync);
        }
        self
    }

    fn sync(&mut self) -> &mut Self {
        self.start_sync().finish_sync()
    }

    fn tick_after(&mut self, span: Duration) -> &mut Self {
        let unsynced = (self.log.end().0 - self.log.synced_end) as u64;
        self.tick_with(
            span,
            DirtyBytes { unsynced, in_segments: unsynced, uncheckpointed: unsynced, awaits_first_sync: unsynced > 0 },
        )
    }

    /// The waiter named "impatient" has given up by the first tick.
    fn tick_with(&mut self, span: Duration, dirty: DirtyBytes) -> &mut Self {
        self.now += span;
        assert!(self.is_ticking, "it asked for no tick");
        self.is_ticking = self.machine.handle_tick(self.now, &self.log, dirty, all_active, |name| *name == "impatient");
        self.poll()
    }

    #[track_caller]
    fn expect<const N: usize>(&mut self, effects: [Effect<Waiter>; N]) -> &mut Self {
        assert_eq!(std::mem::take(&mut self.effects), effects);
        self
    }
}

#[test]
fn rule_2_writes_are_acknowledged_in_order_as_the_high_watermark_passes_them() {
    let mut script = Script::led_by(1, CACHING);
    script.produce("a", Acks::All).produce("b", Acks::All).produce("c", Acks::Leader).expect([Acknowledge("c")]);
    script.fetched_by(&[2], 3).expect([]).fetched_by(&[3], 1).expect([Acknowledge("a")]);
    script.fetched_by(&[3], 3).expect([Acknowledge("b")]);
}

#[test]
fn rule_17_sick_followers_are_kept_out_of_the_isr_as_far_as_its_minimum_allows() {
    let mut script = Script::led_by(1, CACHING);
    let change = |script: &mut Script, sick: &[i32]| {
        script.machine.set_sick_followers(&nodes(sick));
        script.machine.review_isr(script.now, &script.log, all_active);
        let proposal = script.machine.leader(None).unwrap().proposal().cloned();
        proposal.map(|proposal| (Vec::from_iter(proposal.joining.iter().map(|(node, _)| *node)), proposal.leaving))
    };
    assert_eq!(change(script.fetched_by(&[2, 3], 0), &[2, 3]), Some((vec![], nodes(&[2]))));
    assert_eq!(change(script.set_isr(&[1, 3]), &[2, 3]), None);
    assert_eq!(change(&mut script, &[3]), Some((nodes(&[2]), vec![])));
    assert_eq!(change(script.set_isr(&[1]), &[3]), Some((nodes(&[2, 3]), vec![])));
}

#[test]
fn rule_18_a_leader_without_contact_writes_only_while_all_its_isr_fetches() {
    const LEASE: Duration = Duration::from_secs(3);
    let mut script = Script::led_by(1, CACHING);
    let refuses_after = |script: &mut Script, span, fetching: &[i32]| {
        script.now += span;
        script.fetched_by(fetching, 0);
        script.machine.handle_lost_contact(script.now, LEASE, None)
    };
    assert!(!refuses_after(script.produce("a", Acks::All), LEASE / 2, &[]));
    assert!(!refuses_after(&mut script, LEASE, &[2, 3]));
    assert!(refuses_after(script.poll().expect([]), LEASE, &[2]));
    script.poll().expect([Reject("a")]);
    assert!(!refuses_after(script.set_isr(&[1]), LEASE, &[]));
}

#[test]
fn rule_18_fetches_that_a_cut_held_back_renew_no_lease() {
    const LEASE: Duration = Duration::from_secs(3);
    let mut script = Script::led_by(1, CACHING);
    (script.now, script.fetch_delay) = (script.now + 2 * LEASE, LEASE);
    script.fetched_by(&[2, 3], 0);
    assert!(script.machine.handle_lost_contact(script.now, LEASE, None));
}

#[test]
fn rule_18_a_leader_alone_stops_once_its_node_has_heard_of_another() {
    let mut script = Script::led_by(1, CACHING);
    script.set_isr(&[1]);
    for (leader, refuses) in [(1, false), (2, true)] {
        let latest = Partition { leader: Some(NodeId(leader)), ..script.partition.clone() };
        assert_eq!(script.machine.handle_lost_contact(script.now, Duration::from_secs(3), Some(&latest)), refuses);
    }
}

#[test]
fn rule_2_waiters_are_rejected_when_the_lead_is_lost() {
    for next in [Some(2), None] {
        let mut script = Script::led_by(1, CACHING);
        script.produce("a", Acks::All).produce("b", Acks::All).elect(next, 2).expect([Reject("a"), Reject("b")]);
        assert_eq!(script.machine.check_write(Acks::Leader), Err(ResponseError::NotLeaderOrFollower));
    }
}

#[test]
fn rule_2_waiters_outlive_a_new_epoch_only_if_no_other_node_can_have_led_in_between() {
    let mut script = Script::led_by(1, CACHING);
    script.produce("a", Acks::All).elect(Some(1), 2).expect([]).fetched_by(&[2, 3], 1).expect([Acknowledge("a")]);
    script.produce("b", Acks::All).elect(Some(1), 4).expect([Reject("b")]);
}

#[test]
fn rule_2_only_flush_messages_of_one_makes_acks_1_wait_for_the_sync() {
    Script::led_by(1, DURABLE).produce("a", Acks::Leader).expect([Acknowledge("a"), Sync]);
    let mut script = Script::led_by(1, ReplicaSettings { flush_messages: Some(1), ..DURABLE });
    script.produce("a", Acks::Leader).expect([Sync]).start_sync().produce("b", Acks::Leader).expect([]);
    script.finish_sync().expect([Acknowledge("a"), Sync]).sync().expect([Acknowledge("b")]);
}

#[test]
fn a_request_for_another_leader_epoch_is_told_which_side_is_behind() {
    let script = Script::led_by(1, CACHING);
    let errors = [0, 1, 2].map(|epoch| script.machine.leader(Some(LeaderEpoch(epoch))).err());
    assert_eq!(errors, [Some(ResponseError::FencedLeaderEpoch), None, Some(ResponseError::UnknownLeaderEpoch)]);
}

#[test]
fn a_stopping_broker_rejects_its_waiters_and_reports_no_failure() {
    let mut script = Script::led_by(1, CACHING);
    script.produce("a", Acks::All).machine.handle_shutdown();
    script.poll().expect([Reject("a")]);
}

#[test]
fn a_replica_stops_ticking_once_it_is_idle_and_its_waiters_have_given_up() {
    let mut script = Script::led_by(1, CACHING);
    script.produce("impatient", Acks::All).set_isr(&[1]).controller(|partition| partition.failed = nodes(&[2, 3]));
    assert!(!script.tick_after(Duration::ZERO).is_ticking);
    script.elect(Some(2), 2).expect([Sync]);
}

#[test]
fn rule_5_a_write_that_waits_for_a_lagging_follower_is_acknowledged_once_the_isr_has_shrunk() {
    let mut script = Script::led_by(1, CACHING);
    script.produce("a", Acks::All).fetched_by(&[2], 1).tick_after(MAX_LAG / 2).expect([]);
    script.tick_after(MAX_LAG / 2).expect([ProposeIsr]).tick_after(MAX_LAG).expect([]);
    assert_eq!(script.machine.leader(None).unwrap().proposal().unwrap().leaving, nodes(&[3]));
    script.set_isr(&[1, 2]).expect([Acknowledge("a")]);
}

#[test]
fn rules_2_and_10_below_the_minimum_isr_nothing_new_may_wait_for_a_commit() {
    let mut script = Script::led_by(1, CACHING);
    script.produce("a", Acks::All).fetched_by(&[2, 3], 1).produce("b", Acks::All).set_isr(&[1]);
    let (machine, refused) = (&script.machine, ResponseError::NotEnoughReplicas);
    assert_eq!([Acks::All, Acks::Leader].map(|acks| machine.check_write(acks)), [Err(refused), Ok(())]);
    assert_eq!([1, 2].map(|end| machine.wait_for_commit(Offset(end), LeaderEpoch(1))), [Ok(None), Err(refused)]);
}

#[test]
fn rule_5_a_follower_joins_only_once_it_has_deleted_what_the_leader_has() {
    let mut script = Script::led_by(1, CACHING);
    script.set_isr(&[1, 2]).produce("a", Acks::All).produce("b", Acks::All).fetched_by(&[2], 2).effects.clear();
    (script.log.start, script.log.epochs) = (1, vec![1]);
    script.fetched_by(&[3], 2).expect([]).grant(3, 2, 1);
    script.expect([ProposeIsr]);
}

#[test]
fn a_late_report_from_a_connection_that_a_follower_has_left_takes_nothing_back() {
    let mut script = Script::led_by(1, CACHING);
    script.set_isr(&[1, 2]).produce("a", Acks::All).produce("b", Acks::All).fetched_by(&[2], 2);
    (script.log.start, script.log.epochs) = (1, vec![1]);
    script.machine.set_sick_followers(&nodes(&[3]));
    script.grant(3, 2, 1);
    script.fetched_by(&[3], 2).effects.clear();
    script.machine.set_sick_followers(&[]);
    script.machine.review_isr(script.now, &script.log, all_active);
    script.poll().expect([ProposeIsr]);
}

#[test]
fn deleted_records_count_as_gone_once_every_electable_replica_has_deleted_them() {
    let mut script = Script::led_by(1, CACHING);
    script.produce("a", Acks::All).produce("b", Acks::All).fetched_by(&[2, 3], 1);
    let checks = [None, Some(1), Some(2)].map(|before| script.machine.check_deletion(before.map(Offset)));
    assert_eq!(checks, [Ok(Offset(1)), Ok(Offset(1)), Err(ResponseError::OffsetOutOfRange)]);

    (script.log.start, script.log.epochs) = (1, vec![1]);
    let low_watermarks = [2, 3].map(|node| {
        script.grant(node, 2, 1);
        script.machine.low_watermark(&script.log, LeaderEpoch(1))
    });
    assert_eq!(low_watermarks, [Ok(Some(Offset(0))), Ok(Some(Offset(1)))]);
}

#[test]
fn only_followers_outside_the_isr_are_throttled() {
    let mut script = Script::led_by(1, ReplicaSettings { leader_throttle: Some(100), ..CACHING });
    script.set_isr(&[1, 2]);
    assert_eq!([2, 3].map(|node| script.grant(node, 0, 0).throttle), [None, Some(100)]);
}

#[test]
fn rule_4_a_response_to_an_earlier_position_or_epoch_is_ignored() {
    let mut script = Script::led_by(2, CACHING);
    let (first, second) = (script.fetch_position(), script.copy(&[1], 0, false).fetch_position());
    assert_eq!([first, second].map(|asked| script.machine.is_at(&script.log, asked)), [false, true]);
    script.elect(Some(3), 2);
    let diverging = DivergingEpoch { epoch: None, end: Offset(0) };
    assert_eq!(script.machine.handle_divergence(&script.log, second, diverging), None);
    assert!(!script.machine.must_restart_at(&script.log, second, Offset(9)));
}

#[test]
fn rule_4_a_copy_is_kept_of_records_that_were_or_may_have_been_committed() {
    let keeps_copy = |last_epoch, high_watermark| {
        let mut script = Script::led_by(2, CACHING);
        script.copy(&[1, last_epoch], high_watermark, false).elect(Some(3), 2).diverge(1, 1).keeps_copy()
    };
    assert_eq!([keeps_copy(1, 1), keeps_copy(1, 2), keeps_copy(7, 1)], [false, true, true]);
}

#[test]
fn rule_11_a_failed_replica_rejects_its_waiters_and_takes_no_further_role() {
    let mut script = Script::led_by(1, CACHING);
    assert!(script.produce("a", Acks::All).machine.handle_failure());
    script.poll().expect([Reject("a"), ReportFailure]);
    assert!(!script.machine.handle_failure());
    script.controller(|partition| partition.failed = nodes(&[1])).elect(Some(2), 2).expect([]);
    assert_eq!(script.machine.followed_leader(), None);
    script.controller(|partition| partition.failed.clear()).expect([ReportFailure]);
}

#[test]
fn rule_12_a_commit_waits_for_the_leaders_sync_and_one_sync_runs_at_a_time() {
    let mut script = Script::led_by(1, DURABLE);
    script
        .produce("a", Acks::All)
        .expect([Sync])
        .start_sync()
        .produce("b", Acks::All)
        .fetched_by(&[2, 3], 2)
        .expect([]);
    script.finish_sync().expect([Acknowledge("a"), Sync]).sync().expect([Acknowledge("b")]);
}

#[test]
fn rule_12_a_sync_that_began_in_an_earlier_epoch_commits_nothing() {
    let mut script = Script::led_by(1, DURABLE);
    script.produce("a", Acks::All).expect([Sync]).start_sync().elect(Some(1), 2).fetched_by(&[2, 3], 1);
    script.finish_sync().expect([Sync]).sync().expect([Acknowledge("a")]);
}

#[test]
fn rule_12_a_follower_never_reports_as_synced_what_replaced_truncated_records() {
    let mut script = Script::led_by(2, DURABLE);
    script.copy(&[1, 1, 1], 0, true).expect([Sync]).start_sync().elect(Some(3), 2).diverge(1, 1);
    assert_eq!(script.copy(&[2, 2], 0, true).finish_sync().expect([Sync]).fetch_position().synced_end, None);
    assert_eq!(script.sync().expect([]).fetch_position().synced_end, Some(Offset(3)));
    script.diverge(1, 1);
    assert_eq!(script.copy(&[2, 2], 0, true).fetch_position().synced_end, Some(Offset(1)));
}

#[test]
fn rule_12_a_follower_with_write_caching_syncs_if_its_leader_asks() {
    let mut script = Script::led_by(2, CACHING);
    let needs_sync = |script: &mut Script| script.machine.follower_needs_sync(&script.log);
    assert!(!needs_sync(script.copy(&[1], 0, false).expect([])));
    assert!(needs_sync(script.copy(&[], 0, true).expect([Sync])));
    assert!(!needs_sync(script.sync().expect([])));
}

#[test]
fn rule_12_write_caching_can_change_under_a_waiting_write() {
    let mut script = Script::led_by(1, CACHING);
    script.produce("a", Acks::All).expect([]).configure(DURABLE).expect([Sync]).fetched_by(&[2, 3], 1).expect([]);
    assert!(script.grant(2, 1, 0).awaits_syncs);
    script.configure(CACHING).expect([Acknowledge("a")]);
}

#[test]
fn flush_ms_counts_from_the_first_tick_that_sees_unsynced_records() {
    let second = Duration::from_secs(1);
    let mut script = Script::led_by(2, ReplicaSettings { flush_after: Some(second), ..CACHING });
    script
        .copy(&[1], 0, false)
        .tick_after(second)
        .tick_after(second / 2)
        .expect([])
        .tick_after(second / 2)
        .expect([Sync]);
    assert!(!script.sync().tick_after(second).expect([]).is_ticking);
}

#[test]
fn one_writeback_is_asked_for_at_a_time() {
    let (dirty, span) = (DirtyBytes { uncheckpointed: 1 << 20, ..DirtyBytes::default() }, MAX_LAG * 6);
    let mut script = Script::led_by(2, CACHING);
    script.tick_with(span, dirty).expect([]).tick_with(span, dirty).expect([WriteBack(Writeback::Checkpoint)]);
    script.tick_with(span, dirty).expect([]).machine.handle_writeback_done();
    script.tick_with(span, dirty).expect([WriteBack(Writeback::Checkpoint)]);
}

#[test]
fn rule_15_tombstones_wait_for_a_follower_for_as_long_as_it_fetches() {
    let copied_end =
        |script: &mut Script| script.machine.copied_end(script.now, &script.log, all_active).map(|end| end.0);
    let mut script = Script::led_by(1, CACHING);
    script.set_isr(&[1, 2]).produce("a", Acks::All).produce("b", Acks::All).fetched_by(&[2], 2);
    assert_eq!(copied_end(&mut script), Some(0), "it has yet to fetch");
    assert_eq!(copied_end(script.fetched_by(&[3], 1)), Some(1));
    script.log.removals_end = 2;
    assert_eq!(copied_end(&mut script), Some(0), "it is copying from below an earlier removal");
    script.now += Duration::from_secs(15);
    assert_eq!(copied_end(&mut script), Some(2));
    assert_eq!(copied_end(script.configure(ReplicaSettings { follower_throttle: Some(1), ..CACHING })), Some(0));
    assert_eq!(copied_end(script.elect(Some(2), 2)), None);
}

#[test]
fn rule_15_a_follower_that_could_be_elected_is_withdrawn_before_it_starts_over() {
    let mut script = Script::led_by(2, CACHING);
    assert!(!script.machine.handle_missed_deletion());
    assert_eq!([(); 2].map(|()| script.machine.take_withdrawal()), [true, false]);
    assert!(script.set_isr(&[2, 3]).machine.handle_missed_deletion());
}
