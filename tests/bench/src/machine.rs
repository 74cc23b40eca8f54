//! What the benchmark takes of the machine that it runs on.

use std::path::Path;
use std::{fs, process, thread};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};

const OPEN_FILES: u64 = 20_000;
/// What a shell reports for a process that SIGINT ended.
const INTERRUPTED_STATUS: i32 = 130;
/// Removal is retried, since the nodes are still making files while their directory is removed.
const REMOVAL_ATTEMPTS: usize = 10;

/// Limits the open files of this process, and so of every node. The limit is hard, since both products raise a
/// soft one.
pub(crate) fn limit_open_files() -> anyhow::Result<u64> {
    let limit = getrlimit(Resource::Nofile).maximum.map_or(OPEN_FILES, |allowed| allowed.min(OPEN_FILES));
    setrlimit(Resource::Nofile, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    Ok(limit)
}

/// A directory that is removed on drop, and on Ctrl-C or SIGTERM too, since it holds gigabytes.
pub(crate) fn scratch_directory(parent: &Path) -> anyhow::Result<TempDir> {
    let directory = TempDir::with_prefix_in("benchmark-", parent)
        .with_context(|| format!("cannot make a directory in {}", parent.display()))?;
    let path = directory.path().to_owned();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let [interrupt, terminate] =
        runtime.block_on(async { [SignalKind::interrupt(), SignalKind::terminate()].map(signal) });
    let (mut interrupt, mut terminate) = (interrupt?, terminate?);
    thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        });
        _ = (0..REMOVAL_ATTEMPTS).any(|_| fs::remove_dir_all(&path).is_ok());
        process::exit(INTERRUPTED_STATUS);
    });
    Ok(directory)
}

/// The hardware, as in `2 cores of Intel(R) Xeon(R) Processor, 25 GB of memory`
pub(crate) fn describe() -> String {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let processor = crate::usage::field("/proc/cpuinfo", "model name").unwrap_or_else(|| "an unnamed processor".into());
    format!("{cores} cores of {processor}, {:.0} GB of memory", rustix::system::sysinfo().totalram as f64 / 1e9)
}

/// The kernel's count of CPU time, over all cores.
pub(crate) struct Ticks {
    used: u64,
    /// The time that this virtual machine wanted, and that its host gave to another.
    stolen: u64,
}

impl Ticks {
    pub(crate) fn now() -> Self {
        let text = fs::read_to_string("/proc/stat").expect("Linux has it");
        let counts: Vec<u64> = text.split_whitespace().skip(1).map_while(|count| count.parse().ok()).collect();
        let [user, nice, system, _idle, _waiting, hard, soft, stolen, ..] = counts[..] else { panic!("{text}") };
        Self { used: user + nice + system + hard + soft, stolen }
    }

    /// The share of CPU time that was stolen. Past a few percent, figures say more of the neighbours than of
    /// the product.
    pub(crate) fn percent_stolen_since(&self) -> u64 {
        let now = Self::now();
        let stolen = now.stolen - self.stolen;
        100 * stolen / (now.used - self.used + stolen).max(1)
    }
}
