//! What a run leaves behind: its log lines, a digest of them, and counts of what it did.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::sync::LazyLock;
use std::{fmt, io, panic, process};

use parking_lot::Mutex;
use raftsman_host::simulated::{self, Machine};
use serde::{Deserialize, Serialize};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;

const DEFAULT_FILTER: &str = "info,openraft=off";

static DIGEST: LazyLock<Mutex<DefaultHasher>> = LazyLock::new(Mutex::default);
static TALLIES: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

/// What a seed that has passed prints.
#[derive(Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) seconds: f64,
    /// Covers every log line, and how often the seed was drawn from, which is at least once for each packet and job.
    digest: u64,
    pub(crate) tallies: BTreeMap<String, u64>,
}

struct Sink {
    prints: bool,
}

/// Gathers the log lines of all machines, and makes any panic the end of the run.
pub(crate) fn start(prints: bool) {
    let wanted = std::env::var("RUST_LOG").ok().filter(|_| prints).unwrap_or_default();
    let stamp: fn(&mut Writer<'_>) -> fmt::Result = |line| {
        let machine = Machine::current().map_or("(ended)".to_owned(), Machine::name);
        write!(line, "{:8.3} {machine:7}", simulated::elapsed().as_secs_f64())
    };
    let log = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(format!("{DEFAULT_FILTER},{wanted}")));
    log.with_writer(move || Sink { prints }).with_timer(stamp).with_target(false).with_ansi(false).init();
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit(1);
    }));
}

/// Counts something that a run did, to show that the checks had work.
pub(crate) fn tally(what: &str) {
    tally_many(what, 1);
}

pub(crate) fn tally_many(what: &str, count: usize) {
    *TALLIES.lock().entry(what.to_owned()).or_default() += count as u64;
}

pub(crate) fn summary() -> Summary {
    let digest = DIGEST.lock().finish() ^ simulated::with_chance(|chance| chance.u64(..));
    Summary { seconds: simulated::elapsed().as_secs_f64(), digest, tallies: TALLIES.lock().clone() }
}

impl io::Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        DIGEST.lock().write(line);
        if self.prints { io::stdout().write_all(line).map(|()| line.len()) } else { Ok(line.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
