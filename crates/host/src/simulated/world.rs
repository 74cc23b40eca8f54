//! The state of a simulation, which belongs to the thread that runs it.

use std::cell::RefCell;
use std::time::{Duration, Instant, SystemTime};

use super::disk::Disk;
use super::jobs::Work;
use super::machine::{Machine, Main};
use super::network::Network;

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

pub(super) struct World {
    pub(super) began: Instant,
    pub(super) now: Duration,
    pub(super) chance: fastrand::Rng,
    pub(super) network: Network,
    pub(super) machines: Vec<MachineState>,
    /// What is running at this moment.
    pub(super) turn: Turn,
    /// The processes and the jobs that the scheduler has yet to take up.
    pub(super) new_processes: Vec<(ProcessId, Main)>,
    pub(super) new_jobs: Vec<(ProcessId, Work)>,
}

#[derive(Default)]
pub(super) struct MachineState {
    pub(super) name: String,
    pub(super) disk: Disk,
    /// How many processes it has started. Only the last can be alive.
    pub(super) runs: u32,
    pub(super) is_running: bool,
    pub(super) is_paused: bool,
    pub(super) clock_error_seconds: i64,
}

/// One run of a machine's process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ProcessId {
    pub(super) machine: Machine,
    pub(super) run: u32,
}

/// One stretch in which a runtime or a job runs, and no time passes.
#[derive(Default)]
pub(super) struct Turn {
    pub(super) process: ProcessId,
    pub(super) is_job: bool,
    /// How many locks are held that tasks may ask for. A task could not wait for them, so the job cannot be suspended.
    pub(super) shared_locks: usize,
    pub(super) debt: Debt,
}

/// A wait for the disk that could not be made where it arose, and is made as soon as it can be.
#[derive(Clone, Copy, Default)]
pub(super) struct Debt {
    pub(super) time: Duration,
    pub(super) until_disk_works: bool,
}

/// Whether this thread is running a simulation.
#[inline]
pub fn is_active() -> bool {
    WORLD.try_with(|world| world.try_borrow().map_or(true, |world| world.is_some())).unwrap_or(false)
}

pub(super) fn install(world: Option<World>) {
    drop(WORLD.replace(world));
}

/// `act` must neither call the server's code nor drop anything of it.
pub(super) fn with_world<T>(act: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| act(world.as_mut().expect("a simulation is running")))
}

/// As [`with_world`], for a destructor, which may run when the simulation is over.
pub(super) fn with_world_if_any(act: impl FnOnce(&mut World)) {
    if is_active() {
        with_world(act);
    }
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            // A runtime's clock starts at the real time, and can be moved only forward to meet this one.
            began: Instant::now() + Duration::from_hours(24),
            now: Duration::ZERO,
            chance: fastrand::Rng::with_seed(seed),
            network: Network::default(),
            machines: Vec::new(),
            turn: Turn::default(),
            new_processes: Vec::new(),
            new_jobs: Vec::new(),
        }
    }

    pub(super) fn machine(&mut self, Machine(index): Machine) -> &mut MachineState {
        &mut self.machines[index]
    }

    pub(super) fn is_alive(&self, ProcessId { machine, run }: ProcessId) -> bool {
        let machine = &self.machines[machine.0];
        machine.is_running && machine.runs == run
    }

    pub(super) fn wall_clock(&self) -> SystemTime {
        let error = self.machines[self.turn.process.machine.0].clock_error_seconds;
        SystemTime::UNIX_EPOCH + Duration::from_secs(super::FIRST_SECOND.saturating_add_signed(error)) + self.now
    }

    pub(super) fn kill(&mut self, machine: Machine) {
        let state = self.machine(machine);
        (state.is_running, state.is_paused) = (false, false);
        self.network.close_all(machine, self.now, &mut self.chance);
    }

    pub(super) fn cut_power(&mut self, machine: Machine) {
        self.network.power_off(machine);
        self.kill(machine);
        self.machines[machine.0].disk.lose_power(&mut self.chance);
    }
}
