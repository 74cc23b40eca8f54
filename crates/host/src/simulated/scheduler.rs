//! Gives each runtime and each job its turn, and moves the clock when none has work.

use std::panic::resume_unwind;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;

use super::jobs::Jobs;
use super::machine::{Machine, Main, Runtimes};
use super::world::{self, Debt, ProcessId, Turn, World, with_world};

/// tokio does not tell when its next timer is due, so an idle runtime is looked at after one of these, in microseconds.
/// Timers therefore fire a little late, as real ones do.
const TIMER_LATENESS_MICROS: std::ops::Range<u64> = 2_000..20_000;

/// Runs a simulation until `main` ends, on a first machine that has this `name`.
///
/// `seed` decides all that the machines and the network do. For a whole run to repeat, the program must also seed
/// what its libraries draw from the system, such as the keys of hash maps.
pub fn run<T: Send + 'static>(seed: u64, name: &str, main: impl Future<Output = T> + Send + 'static) -> T {
    world::install(Some(World::new(seed)));
    fastrand::seed(seed);
    let ((sender, output), mut processes) = (mpsc::channel(), Vec::new());
    Machine::new(name).start(async move |_| {
        let _ = sender.send(tokio::spawn(main).await);
    });
    let output = loop {
        if let Ok(output) = output.try_recv() {
            break output;
        }
        step(&mut processes);
    };
    with_world(|world| (0..world.machines.len()).for_each(|index| world.kill(Machine(index))));
    processes.into_iter().for_each(Process::end);
    world::install(None);
    output.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

/// Does all the work of this moment, or moves on to the next moment that has any.
fn step(processes: &mut Vec<Process>) {
    let (now, started, jobs) = with_world(|world| {
        world.deliver();
        (world.now, std::mem::take(&mut world.new_processes), std::mem::take(&mut world.new_jobs))
    });
    processes.extract_if(.., |process| !with_world(|world| world.is_alive(process.id))).for_each(Process::end);
    processes.extend(started.into_iter().map(|(id, main)| Process::start(id, main)));
    for (id, work) in jobs {
        if let Some(process) = processes.iter_mut().find(|process| process.id == id) {
            process.jobs.add(work, now);
        }
    }
    let (mut has_worked, mut next) = (false, Duration::MAX);
    for process in processes.iter_mut().filter(|process| process.may_run()) {
        has_worked |= process.jobs.run_due(now);
        for executor in &mut process.executors {
            has_worked |= executor.run_if_due(process.id, now);
            next = next.min(executor.due);
        }
        next = next.min(process.jobs.next_due());
    }
    if !has_worked {
        with_world(|world| world.now = next.min(world.network.next_due()).max(now));
    }
}

struct Process {
    id: ProcessId,
    jobs: Jobs,
    executors: [Executor; 2],
}

impl Process {
    fn start(id: ProcessId, main: Main) -> Self {
        let executors = [Executor::new(), Executor::new()];
        let [main_runtime, control] = executors.each_ref().map(|executor| executor.runtime.handle().clone());
        let main = main(Runtimes { main: main_runtime.clone(), control });
        main_runtime.spawn(async move {
            main.await;
            Machine::current().into_iter().for_each(Machine::kill);
        });
        Self { id, jobs: Jobs::new(id, main_runtime), executors }
    }

    fn may_run(&self) -> bool {
        with_world(|world| world.is_alive(self.id) && !world.machine(self.id.machine).is_paused)
    }

    /// Jobs go first, since they may hold locks that a task's destructor takes.
    fn end(self) {
        self.jobs.end();
        with_world(|world| world.turn = Turn { process: self.id, ..Turn::default() });
        drop(self.executors);
    }
}

/// A single-threaded runtime whose clock follows the simulation's.
struct Executor {
    runtime: Runtime,
    is_idle: Arc<Notify>,
    due: Duration,
    /// One of its tasks has used the disk, and a real thread would be waiting for that.
    debt: Option<Debt>,
}

impl Executor {
    fn new() -> Self {
        let is_idle = Arc::new(Notify::new());
        let on_park = is_idle.clone();
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .on_thread_park(move || on_park.notify_waiters())
            .build();
        Self { runtime: runtime.expect("it needs nothing of the system"), is_idle, due: Duration::ZERO, debt: None }
    }

    /// Runs the tasks until all are waiting, and returns whether it was their turn.
    fn run_if_due(&mut self, process: ProcessId, now: Duration) -> bool {
        if now < self.due && (self.debt.is_some() || self.runtime.metrics().global_queue_depth() == 0) {
            return false;
        }
        let (instant, is_stuck) = with_world(|world| {
            self.due = now + Duration::from_micros(world.chance.u64(TIMER_LATENESS_MICROS));
            world.turn = Turn { process, ..Turn::default() };
            let is_hung = world.machine(process.machine).disk.is_hung();
            (world.began + now, self.debt.is_some_and(|debt| debt.until_disk_works && is_hung))
        });
        if is_stuck {
            return false;
        }
        self.runtime.block_on(async {
            tokio::time::advance(instant - tokio::time::Instant::now().into_std()).await;
            self.is_idle.notified().await;
        });
        self.debt =
            Some(with_world(|world| world.turn.debt)).filter(|debt| debt.until_disk_works || !debt.time.is_zero());
        self.due = self.debt.map_or(self.due, |debt| now + debt.time);
        true
    }
}
