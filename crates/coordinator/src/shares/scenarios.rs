//! Scripted tests of a share partition, on a log of their own and a manual clock.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use raftsman_ids::{LeaderEpoch, Offset};
use raftsman_metadata::settings::{DeadLetterSettings, OffsetReset, ShareSettings};

use super::Acknowledgement::{Accept, Reject, Release, Renew};
use super::*;

const LOCK: Duration = Duration::from_secs(30);

struct World {
    partition: SharePartition,
    settings: ShareSettings,
    now: Instant,
    /// The offsets of each batch.
    log: Vec<Range<Offset>>,
}

impl World {
    fn with_batches(batches: impl IntoIterator<Item = Range<i64>>) -> Self {
        let settings = ShareSettings {
            session_timeout: LOCK,
            heartbeat_interval: LOCK,
            max_size: 200,
            lock_duration: LOCK,
            delivery_count_limit: 5,
            max_record_locks: 100,
            auto_offset_reset: OffsetReset::Earliest,
            read_committed: false,
            may_renew: true,
            dead_letters: None,
        };
        let partition = SharePartition::new(ShareState::starting_at(Offset(0)));
        Self { partition, settings, now: Instant::now(), log: batches.into_iter().map(offsets).collect() }
    }

    /// A log of one batch.
    fn with_records(count: i64) -> Self {
        Self::with_batches(std::iter::once(0..count))
    }

    fn with_dead_letters(mut self) -> Self {
        self.settings.dead_letters = Some(DeadLetterSettings { topic: "dlq.t".into(), copies_records: true });
        self
    }

    /// The first and the end offset of each range that a fetch acquires, and its delivery count.
    fn fetch_with(&mut self, member: &str, demand: &mut Demand) -> Vec<(i64, i64, i16)> {
        let Some(NextRead { from, .. }) = self.partition.next_read(&self.settings) else { return Vec::new() };
        let read = LogRead { offsets: from..self.log.last().unwrap().end, records: self.log.clone() };
        let acquired = self.partition.acquire(self.now, &member.into(), &read, demand, &self.settings);
        acquired.iter().map(|one| (one.offsets.start.0, one.offsets.end.0, one.deliveries)).collect()
    }

    fn fetch(&mut self, member: &str, max_records: usize) -> Vec<(i64, i64, i16)> {
        self.fetch_with(member, &mut Demand::new(max_records, true))
    }

    fn acknowledge(&mut self, member: &str, verdicts: &[(i64, i64, Acknowledgement)]) -> Result<(), AcknowledgeError> {
        let batches =
            verdicts.iter().map(|&(start, end, kind)| AcknowledgementBatch { offsets: offsets(start..end), kind });
        self.partition.acknowledge(self.now, member, &Vec::from_iter(batches), &self.settings)
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.partition.handle_timeout(self.now, &self.settings);
    }

    fn stored(&self) -> ShareState {
        ShareState::decode(&self.partition.state(LeaderEpoch(1)).encode()).unwrap()
    }

    fn fail_over(&mut self) {
        self.partition = SharePartition::new(self.stored());
    }

    /// The start offset and the lag.
    fn position(&self) -> (i64, usize) {
        (self.stored().start_offset().0, self.stored().lag(Offset(0)..self.log.last().unwrap().end))
    }
}

fn offsets(range: Range<i64>) -> Range<Offset> {
    Offset(range.start)..Offset(range.end)
}

#[test]
fn members_share_a_batch_and_the_start_waits_for_the_slowest() {
    let mut world = World::with_records(10);
    assert_eq!((world.fetch("a", 4), world.fetch("b", 9)), (vec![(0, 4, 1)], vec![(4, 10, 1)]));
    world.acknowledge("b", &[(4, 10, Accept)]).unwrap();
    assert_eq!(world.position(), (0, 4));
    world.acknowledge("a", &[(0, 1, Accept), (1, 2, Reject), (2, 3, Release), (3, 4, Accept)]).unwrap();
    assert_eq!((world.position(), world.fetch("b", 9)), ((2, 1), vec![(2, 3, 2)]));
}

#[test]
fn a_batch_that_is_begun_is_finished_unless_the_limit_is_strict() {
    let mut world = World::with_batches([0..30, 30..60, 60..150, 150..160]);
    assert_eq!(world.fetch_with("a", &mut Demand::new(31, false)), [(0, 60, 1)]);
    assert_eq!(world.fetch_with("b", &mut Demand::new(500, false)), [(60, 150, 1)]);
    assert_eq!(world.fetch("c", 500), []);

    let mut world = World::with_records(1_000_000);
    assert_eq!(world.fetch_with("a", &mut Demand::new(1, false)), [(0, 20_000, 1)]);
}

#[test]
fn no_more_than_the_limit_is_in_flight_and_gaps_do_not_count() {
    let mut world = World::with_batches([0..60, 5000..5100]);
    assert_eq!(world.fetch("a", 500), [(0, 60, 1), (5000, 5040, 1)]);
    world.acknowledge("a", &[(1, 60, Accept), (5000, 5001, Release)]).unwrap();
    assert_eq!(world.fetch("b", 500), [(5000, 5001, 2)]);
    world.acknowledge("a", &[(0, 1, Accept)]).unwrap();
    assert_eq!((world.fetch("b", 500), world.position()), (vec![(5040, 5100, 1)], (5000, 100)));
}

#[test]
fn a_lock_runs_out_unless_it_is_renewed() {
    let mut world = World::with_records(2);
    world.fetch("a", 2);
    world.wait(LOCK / 2);
    world.acknowledge("a", &[(1, 2, Renew)]).unwrap();
    world.wait(LOCK / 2);
    assert_eq!(world.fetch("b", 2), [(0, 1, 2)]);
    assert_eq!(world.acknowledge("a", &[(0, 2, Accept)]), Err(AcknowledgeError::NotHeld(Offset(0))));
    world.settings.may_renew = false;
    assert_eq!(world.acknowledge("a", &[(1, 2, Renew)]), Err(AcknowledgeError::RenewalDisabled));
    world.partition.handle_departure("a", &world.settings);
    assert_eq!(world.fetch("c", 2), [(1, 2, 2)]);
}

#[test]
fn acknowledgements_are_taken_together_or_not_at_all() {
    let mut world = World::with_records(9);
    world.fetch("a", 4);
    assert_eq!(world.acknowledge("a", &[(2, 4, Accept), (0, 2, Accept)]), Err(AcknowledgeError::OutOfOrder));
    assert_eq!(
        world.acknowledge("a", &[(0, 2, Accept), (2, 5, Accept)]),
        Err(AcknowledgeError::NotDelivered(Offset(4)))
    );
    assert_eq!((world.partition.version(), world.position()), (0, (0, 9)));
}

#[test]
fn a_record_that_kills_its_members_takes_no_other_with_it() {
    for limit in 2..=10 {
        let mut world = World::with_records(50).with_dead_letters();
        world.settings.delivery_count_limit = limit;
        let mut accepted = 0;
        while let acquired @ [_, ..] = &world.fetch("a", 500)[..] {
            if acquired.iter().any(|(start, end, _)| (start..end).contains(&&17)) {
                world.wait(LOCK);
                continue;
            }
            for &(start, end, _) in acquired {
                world.acknowledge("a", &[(start, end, Accept)]).unwrap();
                accepted += end - start;
            }
        }
        let poison = DeadLetters { offsets: offsets(17..18), deliveries: limit, cause: ArchiveCause::OutOfDeliveries };
        assert_eq!((accepted, Vec::from_iter(world.partition.dead_letters())), (49, vec![poison]));
    }
}

#[test]
fn a_suspect_does_not_share_a_response_with_another_partitions_records() {
    let (mut suspect, mut other) = (World::with_records(2), World::with_records(2));
    suspect.settings.delivery_count_limit = 2;
    suspect.fetch("a", 2);
    suspect.wait(LOCK);
    let mut demand = Demand::new(500, false);
    assert_eq!((suspect.fetch_with("a", &mut demand), other.fetch_with("a", &mut demand)), (vec![(0, 1, 2)], vec![]));
    let mut demand = Demand::new(500, false);
    assert_eq!((other.fetch_with("a", &mut demand), suspect.fetch_with("a", &mut demand)), (vec![(0, 2, 1)], vec![]));
}

#[test]
fn a_dead_letter_holds_the_start_through_a_failover_and_retention() {
    let mut world = World::with_records(10).with_dead_letters();
    world.fetch("a", 3);
    world.acknowledge("a", &[(0, 1, Accept), (1, 2, Reject)]).unwrap();
    world.fail_over();
    world.partition.handle_log_start(Offset(6));
    assert_eq!((world.position(), world.stored().dead_letter_count()), ((1, 5), 1));
    assert_eq!(world.fetch("a", 1), [(6, 7, 1)]);
    let letters = Vec::from_iter(world.partition.dead_letters());
    world.partition.handle_archived(&letters);
    assert_eq!(world.position(), (6, 4));
}

#[test]
fn a_record_that_retention_deletes_while_it_is_held_can_still_be_rejected() {
    let mut world = World::with_records(10).with_dead_letters();
    world.fetch("a", 2);
    world.partition.handle_log_start(Offset(6));
    world.acknowledge("a", &[(0, 1, Release), (1, 2, Reject)]).unwrap();
    world.partition.handle_log_start(Offset(6));
    assert_eq!((world.position(), world.stored().dead_letter_count()), ((1, 5), 1));
}

#[test]
fn offsets_that_the_log_has_lost_are_delivered_again() {
    let mut world = World::with_records(10);
    world.fetch("a", 10);
    world.acknowledge("a", &[(0, 10, Accept)]).unwrap();
    world.partition.handle_truncation(Offset(7));
    assert_eq!(world.fetch("a", 10), [(7, 10, 1)]);
}

#[test]
fn the_stored_format_stays_as_it_is() {
    let mut world = World::with_batches([0..4, 6..7]).with_dead_letters();
    world.fetch("a", 9);
    world.acknowledge("a", &[(0, 1, Accept), (1, 2, Release), (2, 3, Reject), (3, 4, Accept)]).unwrap();
    let runs = "0000000000000002 00 0001  0000000000000003 03 0001  0000000000000004 01 0000 \
                0000000000000006 02 0000  0000000000000007 00 0000";
    let bytes = crate::record::hex(&format!("0000 00000001 0000000000000001 06 {runs}"));
    assert_eq!(world.stored().encode(), bytes);
    assert!((0..bytes.len()).all(|length| ShareState::decode(&bytes[..length]).is_err()));
}

#[test]
fn whatever_members_do_each_record_ends_once_and_has_one_holder_at_a_time() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let starts = Vec::from_iter((0..20).map(|batch| batch * 10));
        let mut world =
            World::with_batches(starts.iter().map(|start| *start..start + random.i64(1..=10))).with_dead_letters();
        world.settings.max_record_locks = 25;
        let mut unfinished = BTreeSet::from_iter(world.log.iter().flat_map(|batch| batch.start.0..batch.end.0));
        let mut holders = BTreeMap::<i64, &str>::new();
        while world.position().1 > 0 {
            let member = random.choice(["a", "b", "c"]).unwrap();
            match random.u8(..20) {
                0 => (world.wait(LOCK), holders.clear()).0,
                1 => (world.fail_over(), holders.clear()).0,
                2 => {
                    (world.partition.handle_departure(member, &world.settings), holders.retain(|_, it| *it != member)).0
                }
                3..6 => {
                    let letters = Vec::from_iter(world.partition.dead_letters());
                    letters
                        .iter()
                        .flat_map(|it| it.offsets.start.0..it.offsets.end.0)
                        .for_each(|at| assert!(unfinished.remove(&at)));
                    world.partition.handle_archived(&letters);
                }
                6..12 => {
                    for (start, end, deliveries) in
                        world.fetch_with(member, &mut Demand::new(random.usize(1..20), random.bool()))
                    {
                        assert!(deliveries <= 5, "seed {seed}");
                        assert!(
                            (start..end).all(|at| unfinished.contains(&at) && holders.insert(at, member).is_none()),
                            "seed {seed}"
                        );
                    }
                }
                _ => {
                    for (at, _) in
                        Vec::from_iter(holders.extract_if(.., |_, holder| *holder == member && random.bool()))
                    {
                        let kind = random.choice([Accept, Accept, Release, Release, Reject]).unwrap();
                        world.acknowledge(member, &[(at, at + 1, kind)]).unwrap();
                        assert!(kind != Accept || unfinished.remove(&at), "seed {seed}");
                    }
                }
            }
        }
        assert_eq!(unfinished, BTreeSet::new(), "seed {seed}");
    }
}
