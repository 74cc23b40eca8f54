//! Replicas that copy a log from which tombstones and markers are removed (rule 15).

use std::collections::BTreeMap;

use raftsman_ids::TxnResult::{Abort, Commit};

use super::transactions::compacting;
use super::*;

const EVERYONE: Offset = Offset(i64::MAX);

impl Bench {
    /// Lets `delete.retention.ms` pass, and runs a pass over the whole log.
    fn clean(&mut self, copied_end: Offset) {
        self.now.0 += 10;
        if self.log.active().size() > 0 {
            self.log.roll(self.now).unwrap();
        }
        self.sync(SyncKind::Plain);
        let job = self.log.plan_compaction(Offset(0), self.log.end_offset(), copied_end, 1 << 20, self.now);
        job.unwrap().map(|job| self.run_pass(job));
    }

    /// Runs passes until all that can go has gone.
    fn clean_fully(&mut self) {
        (0..3).for_each(|_| self.clean(EVERYONE));
    }

    /// Copies the leader's log to its end, and returns how often this one started over.
    fn catch_up(&mut self, leader: &Self) -> usize {
        let mut restarts = 0;
        while self.log.end_offset() < leader.log.end_offset() {
            restarts += usize::from(self.copy(leader, 1));
        }
        restarts
    }

    /// What a `read_committed` consumer ends up with.
    fn table(&self) -> BTreeMap<Vec<u8>, Vec<u8>> {
        let latest: BTreeMap<_, _> = self.committed().into_iter().map(|row| (row.key, row.value)).collect();
        latest.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }
}

fn replicas<const N: usize>() -> [Bench; N] {
    std::array::from_fn(|_| Bench::new(compacting()))
}

/// A leader that has deleted `a` and removed the tombstone, and a follower that has only the value.
fn missed_tombstone() -> [Bench; 2] {
    let [mut leader, mut away] = replicas();
    leader.write(1, "a=1");
    leader.write(1, "b=1");
    away.catch_up(&leader);
    leader.write(1, "a");
    leader.write(1, "c=1");
    leader.clean_fully();
    [leader, away]
}

#[test]
fn a_replica_that_missed_a_tombstone_starts_over_under_any_later_leader() {
    let ([mut remover, mut away], [mut heir]) = (missed_tombstone(), replicas());
    remover.reopen(false);
    assert_eq!(heir.catch_up(&remover), 0);
    heir.reopen(false);
    away.clean(EVERYONE);
    assert_eq!(away.catch_up(&heir), 1);
    assert_eq!((away.rows(), away.log.compacted_end()), (remover.rows(), Offset(0)));
}

#[test]
fn a_log_with_no_record_of_its_removals_is_judged_by_its_last_gap() {
    for garbles in [false, true] {
        let [mut leader, mut away] = missed_tombstone();
        let path = &leader.paths("removals")[0];
        if garbles { fs::write(path, "?") } else { fs::remove_file(path) }.unwrap();
        leader.reopen(false);
        leader.log.finish_gap_scan(leader.log.plan_gap_scan().unwrap().run()).unwrap();
        leader.reopen(false);
        assert!(!leader.log.needs_gap_scan() && leader.log.removals_from(Offset(3)).is_none());
        assert_eq!(away.catch_up(&leader), 1);
    }
}

#[test]
fn a_tombstone_that_a_replica_has_yet_to_copy_stays_and_starts_no_pass() {
    let [mut leader] = replicas();
    leader.write(1, "a=1");
    leader.write(1, "a");
    (0..2).for_each(|_| leader.clean(Offset(1)));
    assert_eq!((leader.rows().len(), leader.log.has_expired_tombstones(leader.now)), (1, true));
    assert!(leader.log.plan_compaction(Offset(2), Offset(2), Offset(1), 100, leader.now).unwrap().is_none());
    leader.clean(Offset(2));
    assert_eq!(leader.rows(), []);
}

#[test]
fn a_marker_that_goes_after_a_later_tombstone_is_not_missed() {
    let [mut leader, mut slow] = replicas();
    // An epoch's first batch stays for good, and would keep its marker.
    leader.write(1, "first=1");
    leader.transact(1, "k");
    leader.end(1, Commit);
    leader.write(1, "a");
    leader.clean_fully();
    (0..2).for_each(|_| _ = slow.copy(&leader, 1));
    leader.transact(1, "k");
    leader.end(1, Commit);
    leader.clean_fully();
    assert_eq!(leader.log.removals_from(Offset(0)).unwrap().end, Offset(4));
    assert_eq!(slow.catch_up(&leader), 1);
}

#[test]
fn a_copy_goes_on_through_a_restart_and_a_failover_if_nothing_that_it_holds_was_deleted() {
    let ([mut first, _], [mut second, mut new]) = (missed_tombstone(), replicas());
    second.catch_up(&first);
    new.copy(&first, 1);
    first.reopen(false);
    new.reopen(false);
    assert_eq!(new.log.continuity(first.log.removals_from(new.log.end_offset())), Continuity::Unbroken);
    assert_eq!(new.catch_up(&second), 0);
}

#[test]
fn a_replica_that_leads_before_it_has_copied_all_claims_no_removal_among_its_own_records() {
    let ([leader, _], [mut short]) = (missed_tombstone(), replicas());
    short.copy(&leader, 1);
    let end = short.log.end_offset();
    (0..5).for_each(|_| _ = short.write(2, "z=1"));
    assert_eq!(short.log.removals_from(end), None);
}

/// Each replica compacts by itself and waits for no other, and any that has the whole log may lead.
#[test]
fn replicas_that_come_and_go_end_with_the_same_keys_and_transactions() {
    let config = LogConfig { producer_expiry: std::time::Duration::from_millis(30), ..compacting() };
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        // The leader comes first.
        let mut replicas = [(); 3].map(|()| Bench::new(config.clone()));
        let mut uncompacted = Bench::new(LogConfig::default());
        for _ in 0..250 {
            let (chosen, id, key) = (random.usize(..3), random.i64(1..3), random.u8(..6));
            let now = replicas.iter().map(|bench| bench.now).max().unwrap();
            replicas.iter_mut().for_each(|bench| bench.now = now);
            let [leader, followers @ ..] = &mut replicas;
            let follower = &mut followers[chosen % 2];
            match random.u8(..20) {
                0..2 => _ = leader.write(1, &format!("{key}={}", random.u32(..))),
                2..4 => _ = leader.write(1, &key.to_string()),
                4..6 => _ = leader.transact(id, &key.to_string()),
                6..9 => _ = leader.end(id, if random.bool() { Commit } else { Abort }),
                9..13 => (0..random.u8(..8)).for_each(|_| _ = follower.copy(leader, random.usize(..400))),
                13..18 => replicas[chosen].clean(EVERYONE),
                18 => replicas[chosen].reopen(false),
                _ if follower.log.end_offset() == leader.log.end_offset() => std::mem::swap(leader, follower),
                _ => {}
            }
            uncompacted.catch_up(&replicas[0]);
        }
        let [leader, followers @ ..] = &mut replicas;
        followers.iter_mut().for_each(|follower| assert!(follower.catch_up(leader) <= 1));
        for bench in &replicas {
            assert_eq!((bench.stable(), bench.table()), (uncompacted.stable(), uncompacted.table()), "seed {seed}");
        }
    }
}
