//! Times a small write and its sync, so that a disk is found hung, and found well again, while nothing else uses it.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use raftsman_host::fs::File;
use raftsman_host::task::blocking;
use tokio::time::sleep;

use crate::controller::Shared;

/// A file of one byte in the data directory, which nothing reads.
const PROBE_FILE: &str = "disk-probe";
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn run(shared: Arc<Shared>) {
    loop {
        sleep(PROBE_INTERVAL).await;
        let (path, began) = (shared.config.data_dir.join(PROBE_FILE), shared.running_time());
        shared.health.own.lock().probe_began = Some(began);
        // A disk that fails does not hang, and the replicas that it fails go offline by themselves (rule 11).
        let _ = blocking(move || probe(&path)).await;
        let took = shared.running_time() - began;
        let mut own = shared.health.own.lock();
        (own.probe_began, own.last_probe_took) = (None, took);
    }
}

/// Writes in place, so that the sync needs no room and no commit of the file system's journal.
fn probe(path: &Path) -> io::Result<()> {
    let file = File::open_or_create(path)?;
    file.write_all_at(b"\n", 0)?;
    file.sync_data()
}
