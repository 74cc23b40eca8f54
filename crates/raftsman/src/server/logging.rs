//! The process's log: its format, and its level, which can change while the node runs.

use std::env;
use std::io::{self, IsTerminal};
use std::sync::Arc;

use anyhow::anyhow;
use tokio::sync::watch;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, Registry, fmt, reload};

use super::log_queue::LogQueue;

/// openraft and sled repeat themselves for as long as a node is down. `RUST_LOG` can name them to turn them on.
const DEFAULT_FILTER: &str = "info,openraft=off,sled=off";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

/// Decides which lines are logged.
pub(super) struct LogFilter(reload::Handle<EnvFilter, Registry>);

pub(super) fn start(format: LogFormat, queue: Arc<LogQueue>) -> anyhow::Result<LogFilter> {
    let (filter, handle) = reload::Layer::new(filter(None)?);
    // It would report its own errors on stderr, past the queue.
    let lines = fmt::layer().with_writer(queue).log_internal_errors(false);
    let log = tracing_subscriber::registry().with(filter);
    match format {
        LogFormat::Text if io::stderr().is_terminal() => log.with(lines).init(),
        LogFormat::Text => log.with(lines.with_ansi(false)).init(),
        LogFormat::Json => log.with(lines.json().flatten_event(true)).init(),
    }
    Ok(LogFilter(handle))
}

impl LogFilter {
    /// Applies `log.level` now, and returns a task that applies each change to it.
    pub(super) fn follow(self, mut level: watch::Receiver<Option<String>>) -> impl Future<Output = ()> {
        self.apply(level.borrow_and_update().as_deref());
        async move {
            while level.changed().await.is_ok() {
                self.apply(level.borrow_and_update().as_deref());
            }
        }
    }

    fn apply(&self, level: Option<&str>) {
        let filter = filter(level).expect("RUST_LOG was read at the start, and a level has been validated");
        self.0.reload(filter).expect("the log lasts as long as the process");
    }
}

/// A later directive beats an earlier one for the same target.
fn filter(level: Option<&str>) -> anyhow::Result<EnvFilter> {
    let wanted = env::var("RUST_LOG").unwrap_or_default();
    let chosen = match level {
        None => String::new(),
        // At these levels the libraries log every frame, and the headers in it.
        Some(level @ ("debug" | "trace")) => format!("info,raftsman={level}"),
        // Whoever may change the level must not be able to hide their changes with it.
        Some(level) => format!("{level},audit=info"),
    };
    let filter = EnvFilter::builder().parse(format!("{DEFAULT_FILTER},{wanted},{chosen}"));
    filter.map_err(|error| anyhow!("invalid RUST_LOG {wanted:?}: {error}"))
}
