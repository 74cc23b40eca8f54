//! What a node sets for its whole process: the log, the limit on open files, and what a panic does.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::sync::Arc;
use std::{io, panic, process};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{error, warn};

use super::log_queue::LogQueue;
use super::logging::{self, LogFilter, LogFormat};

/// What Rust exits with when the main thread panics.
const PANIC_STATUS: i32 = 101;

/// From then on, all that goes to standard error must pass through the queue that this returns.
pub(super) fn prepare(log_format: LogFormat) -> anyhow::Result<(Arc<LogQueue>, LogFilter)> {
    let queue = LogQueue::start(io::stderr()).context("cannot start threads")?;
    let filter = logging::start(log_format, queue.clone())?;
    stop_on_panic(queue.clone());
    raise_open_file_limit();
    Ok((queue, filter))
}

/// A node that has lost one task would still send heartbeats, and so no replica would take over its work.
fn stop_on_panic(queue: Arc<LogQueue>) {
    panic::set_hook(Box::new(move |panic| {
        let backtrace = Backtrace::capture();
        match backtrace.status() {
            BacktraceStatus::Captured => error!("stopping on a bug: {panic}\n{backtrace}"),
            _ => error!("stopping on a bug: {panic}"),
        }
        queue.finish();
        process::exit(PANIC_STATUS);
    }));
}

/// The usual soft limit of 1024 is there for programs that call `select`.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        warn!("cannot raise the limit on open files: {error}");
    }
}
