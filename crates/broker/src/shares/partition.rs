//! One share partition for one leader epoch: its state machine, how much of that is stored, and who waits for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use raftsman_coordinator::shares::{NextRead, SharePartition};
use raftsman_host::time;
use raftsman_ids::LeaderEpoch;
use raftsman_metadata::settings::ShareSettings;
use raftsman_peer::broker::ShareStateUpdate;
use tokio::sync::oneshot;

use super::reader::LogReader;
use super::work_queues::WorkQueues;
use crate::replica::{Replica, Signal, Subscription};

/// How long after it sent a write that succeeded a leader may hand out records. The next leader waits as long after it has
/// read the state, so a record that it sees acknowledged never comes back from the one before (rule 20).
pub(super) const LEASE: Duration = Duration::from_millis(100);
/// How often an idle partition asks whether its state epoch still holds. An operator may have reset its offsets.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How long a partition that no session uses may take to load.
const UNUSED_LOAD_LIMIT: Duration = Duration::from_secs(15);

pub(super) struct LedPartition {
    pub(super) replica: Arc<Replica>,
    pub(super) epoch: LeaderEpoch,
    /// Held from choosing an offset until its records are locked, or members would all read the same ones.
    pub(super) reader: tokio::sync::Mutex<LogReader>,
    queues: Arc<WorkQueues>,
    state: Mutex<State>,
}

struct State {
    phase: Phase,
    members: Vec<Signal>,
}

enum Phase {
    Loading {
        since: Instant,
    },
    Serving(Box<Serving>),
    /// Whoever needs the partition again gets a new one.
    Ended(ResponseError),
}

struct Serving {
    machine: SharePartition,
    state_epoch: u64,
    sequence: u64,
    /// The machine's version in the last write that succeeded, and when that was sent.
    stored: Option<(u64, Instant)>,
    /// When the coordinator was last asked anything.
    asked: Instant,
    /// Whether members wait for a write that begins from now on, to renew the lease.
    needs_lease: bool,
    /// The requests that wait for a version to be stored, each with that version.
    waiters: Vec<(u64, oneshot::Sender<()>)>,
}

/// A write that is on its way.
pub(super) struct Write {
    /// `None` for a check, which stores nothing.
    version: Option<u64>,
    sent: Instant,
    /// Whether members wait for the lease that it gives.
    is_awaited: bool,
}

/// Where a member's read begins.
pub(super) enum ReadPlan {
    Leased(NextRead),
    /// As `Leased`, once the lease is renewed.
    Unleased(NextRead),
    Loading,
    Full,
}

/// Resolves once a version is stored, and fails if the partition ends first.
pub(super) type Stored = oneshot::Receiver<()>;

impl LedPartition {
    pub(super) fn new(replica: Arc<Replica>, epoch: LeaderEpoch, queues: Arc<WorkQueues>, reader: LogReader) -> Self {
        let state = Mutex::new(State { phase: Phase::Loading { since: time::now() }, members: Vec::new() });
        Self { replica, epoch, reader: reader.into(), queues, state }
    }

    pub(super) fn is_loading(&self) -> bool {
        matches!(self.state.lock().phase, Phase::Loading { .. })
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.state.lock().phase, Phase::Ended(_))
    }

    /// Begins to serve. The first write stores a start offset that is new, and gains the lease.
    pub(super) fn serve(&self, machine: SharePartition, state_epoch: u64) {
        let state = &mut *self.state.lock();
        if matches!(state.phase, Phase::Loading { .. }) {
            let (asked, waiters) = (time::now(), Vec::new());
            let serving =
                Serving { machine, state_epoch, sequence: 0, stored: None, asked, needs_lease: true, waiters };
            state.phase = Phase::Serving(serving.into());
            self.queues.to_store.push(self.replica.id);
            self.queues.with_dead_letters.push(self.replica.id);
        }
    }

    pub(super) fn end(&self, error: ResponseError) {
        let state = &mut *self.state.lock();
        state.phase = Phase::Ended(error);
        state.wake_members();
    }

    /// Adds a member's session. It has the state epoch checked, since a group's offsets may be reset whenever it is empty.
    pub(super) fn add_member(&self, signal: Signal) {
        self.state.lock().members.push(signal);
        self.renew_lease();
    }

    pub(super) fn remove_member(&self, subscription: &Subscription) {
        self.state.lock().members.retain(|signal| !signal.is_for(subscription));
    }

    pub(super) fn member_count(&self) -> usize {
        self.state.lock().members.len()
    }

    pub(super) fn wake_members(&self) {
        self.state.lock().wake_members();
    }

    /// Plans a read for a request that `arrived` on a session which has had the partition `since` then.
    pub(super) fn plan_read(
        &self,
        since: Instant,
        arrived: Instant,
        settings: &ShareSettings,
    ) -> Result<ReadPlan, ResponseError> {
        match &self.state.lock().phase {
            Phase::Ended(error) => Err(*error),
            Phase::Loading { .. } => Ok(ReadPlan::Loading),
            Phase::Serving(serving) => {
                let has_lease = serving.stored.is_some_and(|(_, sent)| sent >= since && sent + LEASE > arrived);
                let plan = if has_lease { ReadPlan::Leased } else { ReadPlan::Unleased };
                Ok(serving.machine.next_read(settings).map_or(ReadPlan::Full, plan))
            }
        }
    }

    pub(super) fn renew_lease(&self) {
        if let Phase::Serving(serving) = &mut self.state.lock().phase {
            serving.needs_lease = true;
            self.queues.to_store.push(self.replica.id);
        }
    }

    /// Runs `change` on the machine, if there is one, and sees to what follows from it.
    pub(super) fn update<T>(
        &self,
        settings: &ShareSettings,
        change: impl FnOnce(&mut SharePartition) -> T,
    ) -> Option<T> {
        let state = &mut *self.state.lock();
        let Phase::Serving(serving) = &mut state.phase else { return None };
        let machine = &mut serving.machine;
        let (version, next) = (machine.version(), machine.next_read(settings));
        let value = change(machine);
        if machine.version() != version {
            self.queues.to_store.push(self.replica.id);
            if machine.dead_letters().next().is_some() {
                self.queues.with_dead_letters.push(self.replica.id);
            }
            if machine.next_read(settings).is_some_and(|now| next.is_none_or(|before| now.from < before.from)) {
                state.wake_members();
            }
        }
        Some(value)
    }

    /// What to wait for until the machine is stored as it is now.
    pub(super) fn when_stored(&self) -> Stored {
        let (waiter, stored) = oneshot::channel();
        if let Phase::Serving(serving) = &mut self.state.lock().phase {
            match serving.is_stored() {
                true => _ = waiter.send(()),
                false => serving.waiters.push((serving.machine.version(), waiter)),
            }
        }
        stored
    }

    pub(super) fn begin_write(&self) -> Option<(ShareStateUpdate, Write)> {
        let Phase::Serving(serving) = &mut self.state.lock().phase else { return None };
        let (sent, is_awaited) = (time::now(), std::mem::take(&mut serving.needs_lease));
        let has_state = is_awaited || !serving.is_stored();
        (serving.sequence, serving.asked) = (serving.sequence + 1, sent);
        let update = ShareStateUpdate {
            partition: self.replica.id,
            state_epoch: serving.state_epoch,
            sequence: serving.sequence,
            state: has_state.then(|| serving.machine.state(self.epoch).encode().into()),
        };
        Some((update, Write { version: has_state.then(|| serving.machine.version()), sent, is_awaited }))
    }

    pub(super) fn finish_write(&self, Write { version, sent, is_awaited }: Write) {
        let state = &mut *self.state.lock();
        let (Phase::Serving(serving), Some(version)) = (&mut state.phase, version) else { return };
        serving.stored = Some((version, sent));
        for (_, waiter) in serving.waiters.extract_if(.., |(awaited, _)| *awaited <= version) {
            let _ = waiter.send(());
        }
        if is_awaited {
            state.wake_members();
        }
    }

    /// Queues a write again, after one that failed.
    pub(super) fn retry_write(&self, write: &Write) {
        if let Phase::Serving(serving) = &mut self.state.lock().phase {
            serving.needs_lease |= write.is_awaited;
            serving.waiters.retain(|(_, waiter)| !waiter.is_closed());
            self.queues.to_store.push(self.replica.id);
        }
    }

    pub(super) fn tick(&self, now: Instant, settings: &ShareSettings) {
        if self.replica.led_epoch() != Some(self.epoch) {
            return self.end(ResponseError::NotLeaderOrFollower);
        }
        if let Ok(mut reader) = self.reader.try_lock() {
            reader.forget();
        }
        self.update(settings, |machine| machine.handle_timeout(now, settings));
        if matches!(&self.state.lock().phase, Phase::Serving(serving) if serving.asked + CHECK_INTERVAL <= now) {
            self.queues.to_store.push(self.replica.id);
        }
    }

    /// Whether a session uses the partition, or it has work that must be finished without one.
    pub(super) fn is_needed(&self, now: Instant) -> bool {
        let state = self.state.lock();
        match &state.phase {
            Phase::Ended(_) => false,
            _ if !state.members.is_empty() => true,
            Phase::Loading { since } => now < *since + UNUSED_LOAD_LIMIT,
            Phase::Serving(serving) => !(serving.is_stored() && serving.machine.is_at_rest()),
        }
    }
}

impl State {
    fn wake_members(&self) {
        self.members.iter().for_each(Signal::send);
    }
}

impl Serving {
    fn is_stored(&self) -> bool {
        self.stored.is_some_and(|(version, _)| version == self.machine.version())
    }
}
