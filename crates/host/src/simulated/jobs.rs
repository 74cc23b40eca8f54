//! Blocking jobs and threads. Each is a coroutine, so it can wait for a slow disk in the middle of its work.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use generator::{Generator, Gn};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::world::{Debt, ProcessId, Turn, with_world, with_world_if_any};

/// A megabyte, in words.
const STACK_WORDS: usize = 1 << 17;
/// How long a job may wait for its thread, in microseconds. It shuffles the jobs' order.
const START_DELAY_MICROS: std::ops::Range<u64> = 0..300;
/// How often a job looks again at a lock that is taken, or a disk that hangs.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub(super) type Work = Box<dyn FnOnce() + Send>;

/// One process's jobs.
pub(super) struct Jobs {
    process: ProcessId,
    runtime: Handle,
    busy: Vec<Job>,
    /// Coroutines that wait for work, since each new one maps a stack.
    idle: Vec<Worker>,
}

type Worker = Generator<'static, Work, Pause>;

struct Job {
    worker: Worker,
    /// The work, until the job has begun.
    work: Option<Work>,
    due: Duration,
    woken: Option<Arc<Woken>>,
    debt: Debt,
}

/// Why a coroutine has given up its turn.
enum Pause {
    For(Duration),
    Until(Arc<Woken>),
    Done,
}

#[derive(Default)]
struct Woken(AtomicBool);

/// What unwinds the jobs of a process that has ended.
struct Killed;

/// Keeps the running job from being suspended, for as long as it lives.
pub(crate) struct Uninterrupted(());

impl Jobs {
    pub(super) fn new(process: ProcessId, runtime: Handle) -> Self {
        Self { process, runtime, busy: Vec::new(), idle: Vec::new() }
    }

    pub(super) fn add(&mut self, work: Work, now: Duration) {
        let worker = self.idle.pop().unwrap_or_else(|| Gn::new_opt(STACK_WORDS, serve));
        let due = now + Duration::from_micros(super::with_chance(|chance| chance.u64(START_DELAY_MICROS)));
        self.busy.push(Job { worker, work: Some(work), due, woken: None, debt: Debt::default() });
    }

    pub(super) fn next_due(&self) -> Duration {
        self.busy.iter().map(|job| job.due).min().unwrap_or(Duration::MAX)
    }

    /// Returns whether any job had its turn.
    pub(super) fn run_due(&mut self, now: Duration) -> bool {
        let mut has_worked = false;
        let done = self.busy.extract_if(.., |job| {
            let is_due = job.due <= now || job.woken.as_ref().is_some_and(|woken| woken.0.load(Relaxed));
            has_worked |= is_due;
            is_due && job.resume(self.process, &self.runtime, now)
        });
        self.idle.extend(done.map(|job| job.worker));
        has_worked
    }

    /// Unwinds the jobs that have begun, and ends every coroutine.
    pub(super) fn end(mut self) {
        for mut job in self.busy {
            if job.work.take().is_none() {
                job.resume(self.process, &self.runtime, Duration::ZERO);
            }
            self.idle.push(job.worker);
        }
        self.idle.iter_mut().for_each(|worker| _ = worker.raw_send(None));
    }
}

impl Job {
    /// Returns whether the job is done.
    fn resume(&mut self, process: ProcessId, runtime: &Handle, now: Duration) -> bool {
        with_world(|world| world.turn = Turn { process, is_job: true, shared_locks: 0, debt: self.debt });
        let _in_runtime = runtime.enter();
        let pause = self.worker.raw_send(self.work.take());
        self.debt = with_world(|world| world.turn.debt);
        (self.due, self.woken) = match pause {
            Some(Pause::For(duration)) => (now + duration, None),
            Some(Pause::Until(woken)) => (Duration::MAX, Some(woken)),
            Some(Pause::Done) | None => return true,
        };
        false
    }
}

/// The body of a coroutine, which does one job after another.
#[expect(deprecated, reason = "the scoped API cannot suspend from inside the server's code")]
fn serve() -> Pause {
    while let Some(work) = generator::get_yield::<Work>() {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work))
            && !panic.is::<Killed>()
        {
            resume_unwind(panic);
        }
        generator::yield_with(Pause::Done);
    }
    Pause::Done
}

#[expect(deprecated, reason = "the scoped API cannot suspend from inside the server's code")]
fn suspend(pause: Pause) {
    let is_alive = || with_world(|world| world.is_alive(world.turn.process));
    if is_alive() {
        assert!(can_suspend(), "only a blocking job may wait, and not while it holds a lock that tasks take");
        generator::yield_with(pause);
    }
    if !is_alive() {
        resume_unwind(Box::new(Killed));
    }
}

fn can_suspend() -> bool {
    with_world(|world| world.turn.is_job && world.turn.shared_locks == 0) && !std::thread::panicking()
}

/// Waits for all that the running job owes the disk, if it can. A runtime is held back after its turn instead.
pub(super) fn pay_debt() {
    if can_suspend() {
        let Debt { time, until_disk_works } = with_world(|world| std::mem::take(&mut world.turn.debt));
        if !time.is_zero() {
            sleep(time);
        }
        while until_disk_works && with_world(|world| world.machine(world.turn.process.machine).disk.is_hung()) {
            sleep(RETRY_PAUSE);
        }
    }
}

pub(crate) fn spawn(work: Work) {
    with_world(|world| world.new_jobs.push((world.turn.process, work)));
}

pub(crate) fn spawn_blocking<T: Send + 'static>(
    runtime: &Handle,
    job: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let (sender, output) = oneshot::channel();
    spawn(Box::new(move || {
        let output = job();
        pay_debt();
        let _ = sender.send(output);
    }));
    runtime.spawn(async {
        match output.await {
            Ok(output) => output,
            // The process is ending.
            Err(_) => std::future::pending().await,
        }
    })
}

pub(crate) fn sleep(duration: Duration) {
    suspend(Pause::For(duration));
}

pub(crate) fn retry<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    // Syncs that were made under an earlier lock must not be waited for under this one.
    pay_debt();
    loop {
        match attempt() {
            Some(output) => return output,
            None => sleep(RETRY_PAUSE),
        }
    }
}

pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    pay_debt();
    let mut future = pin!(future);
    loop {
        let woken = Arc::new(Woken::default());
        match future.as_mut().poll(&mut Context::from_waker(&Waker::from(woken.clone()))) {
            Poll::Ready(output) => return output,
            Poll::Pending => suspend(Pause::Until(woken)),
        }
    }
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Default for Uninterrupted {
    fn default() -> Self {
        with_world_if_any(|world| world.turn.shared_locks += 1);
        Self(())
    }
}

impl Drop for Uninterrupted {
    fn drop(&mut self) {
        with_world_if_any(|world| world.turn.shared_locks -= 1);
    }
}
