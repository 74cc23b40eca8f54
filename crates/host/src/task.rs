//! Blocking jobs, which are kept away from the threads that serve sockets.

use std::io;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// Leaves a background job a tenth of a core that another thread wants, so that it is slowed and never stopped.
const BACKGROUND_NICENESS: i32 = 10;

/// Runs a blocking job and waits for its output. A panic in the job is resumed here.
pub async fn blocking<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(job).await {
        Ok(output) => output,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and the process with it.
        Err(_) => std::future::pending().await,
    }
}

/// Runs a blocking job that yields the CPU to the node's other work, and waits for its output.
///
/// The job gets a thread of its own, since a thread cannot take its priority back. Others must not have to
/// wait for it, so it may hold a lock only for a moment.
pub async fn in_background<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    if_simulated!(Ok(blocking(job).await));
    let (sender, output) = oneshot::channel();
    crate::thread::spawn("background", move || {
        // On Linux this concerns the calling thread alone.
        let _ = rustix::process::nice(BACKGROUND_NICENESS);
        let _ = sender.send(job());
    })?;
    output.await.map_err(|_| io::Error::other("the job panicked"))
}

/// Starts a blocking job on the current runtime. It runs to its end whether or not the handle is awaited.
#[inline]
pub fn spawn_blocking<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    spawn_blocking_on(&Handle::current(), job)
}

/// Starts a blocking job on `runtime`, from any thread.
#[inline]
pub fn spawn_blocking_on<T: Send + 'static>(
    runtime: &Handle,
    job: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    if_simulated!(simulated::jobs::spawn_blocking(runtime, job));
    runtime.spawn_blocking(job)
}

/// Waits for a future, in a blocking job or on a thread that has no runtime.
pub fn block_on<F: Future>(future: F) -> F::Output {
    if_simulated!(simulated::jobs::block_on(future));
    futures_executor::block_on(future)
}
