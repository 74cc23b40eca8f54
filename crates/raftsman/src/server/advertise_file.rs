//! `--advertise-file`, for a container whose published port is chosen only as it starts.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, anyhow, ensure};
use raftsman_metadata::Listener;
use tracing::info;

use super::config;

const TIMEOUT: Duration = Duration::from_secs(60);
const POLL_PAUSE: Duration = Duration::from_millis(10);

/// Waits for the file, which holds what `--advertise` takes.
pub(super) fn wait_for(path: &Path) -> anyhow::Result<Vec<Listener>> {
    info!("waiting for the addresses to advertise in {}", path.display());
    read_within(path, TIMEOUT).with_context(|| format!("cannot use {} (--advertise-file)", path.display()))
}

fn read_within(path: &Path, limit: Duration) -> anyhow::Result<Vec<Listener>> {
    let (started, mut former) = (Instant::now(), String::new());
    loop {
        let text = match fs::read_to_string(path) {
            // `docker cp` creates the file first, and then gives it its text and its mode.
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            Err(error) if error.kind() == ErrorKind::PermissionDenied && started.elapsed() < limit => String::new(),
            text => text?,
        };
        if !text.trim().is_empty() && text == former {
            return text.split(',').map(|one| config::listener(one.trim()).map_err(|cause| anyhow!(cause))).collect();
        }
        ensure!(started.elapsed() < limit, "nothing was written there within {limit:?}");
        former = text;
        thread::sleep(POLL_PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_must_come_in_time_and_hold_listeners() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("advertise");
        assert!(read_within(&path, POLL_PAUSE).unwrap_err().to_string().contains("nothing was written"));
        fs::write(&path, "localhost").unwrap();
        assert!(read_within(&path, TIMEOUT).unwrap_err().to_string().contains("\"localhost\""));
        fs::write(&path, "localhost:32768, inner://kafka:9093\n").unwrap();
        let listeners = read_within(&path, TIMEOUT).unwrap();
        let written = Vec::from_iter(listeners.iter().map(|one| format!("{}://{}", one.name, one.address)));
        assert_eq!(written, ["PLAINTEXT://localhost:32768", "INNER://kafka:9093"]);
    }
}
