//! The pace at which a broker reopens its failed replicas, and has the controller readmit them (rule 11).

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use raftsman_ids::PartitionId;

/// The time between rounds. Each makes at most one Raft entry, however many replicas it readmits.
const ROUND_INTERVAL: Duration = Duration::from_millis(250);
/// The most logs that are being reopened and synced at once, which leaves the disk to the replicas that serve.
const MAX_REOPENING: usize = 64;
/// The pause before a replica is reopened. It doubles with each failure in a row.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(16);
/// How long a reopened replica copies from its leader before it is readmitted. Failing in this time costs the cluster
/// nothing.
const TRIAL: Duration = Duration::from_secs(1);
/// A replica that has served for this long after it was readmitted begins again at [`FIRST_PAUSE`].
const FORGIVEN_AFTER: Duration = Duration::from_secs(60);

/// When each of a broker's failed replicas is next to be reopened or readmitted.
#[derive(Debug, Default)]
pub struct ReopenSchedule {
    replicas: BTreeMap<PartitionId, Entry>,
    next_round: Option<Instant>,
}

/// The state of a replica that the controller has marked as failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailedReplica {
    /// Its log has failed, or would not open.
    Offline,
    /// Its log has been reopened, and has yet to finish a sync.
    Syncing,
    /// It has stood aside to repair damage, and will ask to be restored by itself.
    Repairing,
    Sound,
}

/// The work of one round.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ReopenRound {
    /// The logs to reopen, longest overdue first. Each attempt is told to [`ReopenSchedule::handle_attempt`].
    pub reopen: Vec<PartitionId>,
    pub readmit: Vec<PartitionId>,
}

#[derive(Debug)]
struct Entry {
    /// The pause after the next failure.
    pause: Duration,
    stage: Stage,
    /// When the stage ends.
    until: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Paused,
    OnTrial,
    Readmitted,
}

impl ReopenSchedule {
    /// The controller has marked the replica as failed. Only then may its log be reopened, which may lose its tail.
    pub fn handle_failed(&mut self, now: Instant, id: PartitionId) {
        let fresh = || Entry { pause: FIRST_PAUSE, stage: Stage::OnTrial, until: now + TRIAL };
        let entry = self.replicas.entry(id).or_insert_with(fresh);
        if entry.stage == Stage::Readmitted {
            *entry = if now < entry.until { Entry { pause: entry.pause, ..fresh() } } else { fresh() };
        }
        self.next_round.get_or_insert(now);
    }

    /// The replica's log was reopened, or could not be.
    pub fn handle_attempt(&mut self, now: Instant, id: PartitionId) {
        if let Some(entry) = self.replicas.get_mut(&id) {
            (entry.stage, entry.until) = (Stage::OnTrial, now + TRIAL);
        }
    }

    /// When to call [`Self::poll_round`]. `None` while no replica is marked as failed.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.next_round
    }

    /// Plans a round. `state_of` gives `None` for a replica that is no longer marked as failed.
    pub fn poll_round(&mut self, now: Instant, state_of: impl Fn(PartitionId) -> Option<FailedReplica>) -> ReopenRound {
        self.replicas.retain(|_, entry| entry.stage != Stage::Readmitted || now < entry.until);
        let (mut due, mut readmit, mut syncing) = (Vec::new(), Vec::new(), 0);
        for (&id, entry) in self.replicas.iter_mut().filter(|(_, entry)| entry.stage != Stage::Readmitted) {
            match state_of(id) {
                None => (entry.stage, entry.until) = (Stage::Readmitted, now + FORGIVEN_AFTER),
                Some(FailedReplica::Offline) if entry.stage == Stage::OnTrial => {
                    (entry.stage, entry.until) = (Stage::Paused, now + entry.pause);
                    entry.pause = MAX_PAUSE.min(2 * entry.pause);
                }
                Some(FailedReplica::Offline) if entry.until <= now => due.push((entry.until, id)),
                Some(FailedReplica::Sound) if entry.until <= now => readmit.push(id),
                Some(FailedReplica::Syncing) => syncing += 1,
                Some(_) => {}
            }
        }
        let is_any_failed = self.replicas.values().any(|entry| entry.stage != Stage::Readmitted);
        self.next_round = is_any_failed.then_some(now + ROUND_INTERVAL);
        due.sort_unstable();
        let reopen = due.into_iter().take(MAX_REOPENING.saturating_sub(syncing)).map(|(_, id)| id).collect();
        ReopenRound { reopen, readmit }
    }
}

#[cfg(test)]
mod tests {
    use raftsman_ids::TopicId;

    use super::FailedReplica::{Offline, Repairing, Sound, Syncing};
    use super::*;

    const ID: PartitionId = id(0);

    const fn id(index: i32) -> PartitionId {
        PartitionId { topic: TopicId::from_u128(7), index }
    }

    struct Script {
        schedule: ReopenSchedule,
        now: Instant,
    }

    impl Script {
        fn with_failed(count: i32) -> Self {
            let (mut schedule, now) = (ReopenSchedule::default(), Instant::now());
            (0..count).for_each(|index| schedule.handle_failed(now, id(index)));
            Self { schedule, now }
        }

        fn round(&mut self, state_of: impl Fn(PartitionId) -> Option<FailedReplica>) -> ReopenRound {
            self.now = self.schedule.next_deadline().expect("a replica has failed");
            let round = self.schedule.poll_round(self.now, state_of);
            round.reopen.iter().for_each(|id| self.schedule.handle_attempt(self.now, *id));
            round
        }

        /// Runs rounds until one has work. Returns it, and the whole seconds that have passed.
        fn next_work(&mut self, state: FailedReplica) -> (ReopenRound, u64) {
            let began = self.now;
            let work = (0..1000).map(|_| self.round(|_| Some(state))).find(|round| *round != ReopenRound::default());
            (work.unwrap_or_default(), (self.now - began).as_secs())
        }

        fn readmit_and_fail_after(&mut self, served: Duration) {
            assert_eq!(self.next_work(Sound), (ReopenRound { reopen: vec![], readmit: vec![ID] }, 1));
            self.round(|_| None);
            assert_eq!(self.schedule.next_deadline(), None);
            self.now += served;
            self.schedule.handle_failed(self.now, ID);
        }
    }

    #[test]
    fn a_replica_that_keeps_failing_is_reopened_ever_more_rarely_and_never_readmitted() {
        let mut script = Script::with_failed(1);
        for pause in [1, 2, 4, 8, 16, 16] {
            assert_eq!(script.next_work(Offline), (ReopenRound { reopen: vec![ID], readmit: vec![] }, pause));
        }
    }

    #[test]
    fn the_pause_grows_until_a_readmitted_replica_has_served_for_a_while() {
        let mut script = Script::with_failed(1);
        assert_eq!(script.next_work(Offline).1, 1);
        script.readmit_and_fail_after(Duration::from_secs(5));
        assert_eq!(script.next_work(Offline).1, 2);
        script.readmit_and_fail_after(FORGIVEN_AFTER);
        assert_eq!(script.next_work(Offline).1, 1);
    }

    #[test]
    fn a_replica_is_not_readmitted_while_it_syncs_or_repairs_itself() {
        let mut script = Script::with_failed(1);
        assert_eq!([Syncing, Repairing].map(|state| script.next_work(state).0), <[ReopenRound; 2]>::default());
        assert_eq!(script.round(|_| Some(Sound)).readmit, [ID]);
    }

    #[test]
    fn many_replicas_take_turns_at_the_disk_and_are_readmitted_together() {
        let mut script = Script::with_failed(500);
        assert_eq!(script.next_work(Offline).0.reopen, Vec::from_iter((0..64).map(id)));
        let hung = script.round(|id| Some(if id.index < 64 { Syncing } else { Offline }));
        assert_eq!(hung, ReopenRound::default());
        assert_eq!(script.round(|_| Some(Offline)).reopen, Vec::from_iter((64..128).map(id)));
        (0..8).for_each(|_| _ = script.round(|_| Some(Syncing)));
        assert_eq!(script.round(|_| Some(Sound)).readmit.len(), 500);
    }
}
