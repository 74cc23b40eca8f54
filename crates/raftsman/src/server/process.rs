//! What a node sets for its whole process: the log, the limit on open files, and what a panic does.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::{env, panic, process};

use anyhow::{Context, anyhow};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{error, warn};
use tracing_subscriber::EnvFilter;

use super::log_queue::LogQueue;

/// openraft and sled repeat themselves for as long as a node is down. `RUST_LOG` can name them to turn them on.
const DEFAULT_FILTER: &str = "info,openraft=off,sled=off";
/// What Rust exits with when the main thread panics.
const PANIC_STATUS: i32 = 101;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

/// From then on, all that goes to standard error must pass through the queue that this returns.
pub(super) fn prepare(log_format: LogFormat) -> anyhow::Result<Arc<LogQueue>> {
    let queue = LogQueue::start(io::stderr()).context("cannot start threads")?;
    start_log(log_format, queue.clone())?;
    stop_on_panic(queue.clone());
    raise_open_file_limit();
    Ok(queue)
}

fn start_log(format: LogFormat, queue: Arc<LogQueue>) -> anyhow::Result<()> {
    let wanted = env::var("RUST_LOG").unwrap_or_default();
    let filter = EnvFilter::builder().parse(format!("{DEFAULT_FILTER},{wanted}"));
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter.map_err(|error| anyhow!("invalid RUST_LOG {wanted:?}: {error}"))?)
        .with_writer(queue)
        // It would report its own errors on stderr, past the queue.
        .log_internal_errors(false);
    match format {
        LogFormat::Text if io::stderr().is_terminal() => log.init(),
        LogFormat::Text => log.with_ansi(false).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    Ok(())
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
