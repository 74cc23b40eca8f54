//! Data directories that releases wrote. Each must open, whole, in every later release.

mod level_2;
mod migration;
mod one_node;
mod three_nodes;

use std::path::{Path, PathBuf};

use raftsman_security::SecurityProtocol;
use raftsman_tests::{Cluster, copy_directory};

use crate::SETTINGS;

const THIS_BUILD: &str = env!("CARGO_BIN_EXE_raftsman");

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

/// A cluster that is not yet started. However old its data is, nothing expires.
fn timeless(binary: impl AsRef<Path>, voters: i32) -> Cluster {
    let settings = [
        "log.retention.ms=-1",
        "offsets.retention.minutes=2147483647",
        "transaction.abort.timed.out.transaction.cleanup.interval.ms=2147483647",
        "offsets.topic.num.partitions=1",
        "transaction.state.log.num.partitions=1",
        // So that there is a snapshot, and a log after it.
        "metadata.log.max.entries.between.snapshots=8",
    ];
    let mut cluster = Cluster::new(binary.as_ref(), voters, &[SETTINGS, &settings].concat());
    cluster.secure(SecurityProtocol::SaslPlaintext);
    cluster
}

/// The binary that writes a fixture. `FIXTURE_WRITER` can name an earlier release.
fn writer() -> PathBuf {
    std::env::var_os("FIXTURE_WRITER").map_or(THIS_BUILD.into(), PathBuf::from)
}

/// With `KEEP_FIXTURE=DIR`, keeps a directory as `DIR/name`.
fn keep_if_asked(directory: &Path, name: &str) {
    std::env::var_os("KEEP_FIXTURE").iter().for_each(|path| copy_directory(directory, &Path::new(path).join(name)));
}
