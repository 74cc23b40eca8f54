//! An S3 server on loopback, behind a link whose delay can be set.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use raftsman_tests::{Gate, Ports, Process, Reaper};
use tempfile::TempDir;

use crate::cluster::until;

const BUCKET: &str = "bench";
const USER: &str = "bench";
const PASSWORD: &str = "made-up-for-the-benchmark";

/// On drop the server is killed, and its objects removed.
pub(crate) struct S3 {
    pub(crate) link: Gate,
    _process: Process,
    _reaper: Reaper,
    root: TempDir,
    ports: Ports,
}

impl S3 {
    pub(crate) fn start(parent: &Path) -> Self {
        let (root, ports, reaper) = (TempDir::new_in(parent).unwrap(), Ports::claim(), Reaper::default());
        let (data, address) = (root.path().join("data"), ports.kafka(1));
        fs::create_dir_all(data.join(BUCKET)).unwrap();
        let mut server = Command::new("minio");
        server.args(["server", "--address", &address.to_string()]).arg(&data).env("HOME", root.path());
        server.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", PASSWORD)]);
        server.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        let process = reaper.spawn(&mut server, &root.path().join("minio.out"));
        until("the S3 server listens", || Ok(TcpStream::connect(address).map(drop)?));
        Self { link: Gate::before(address), _process: process, _reaper: reaper, root, ports }
    }

    /// The setting that gives a cluster a prefix.
    pub(crate) fn setting(prefix: &str) -> String {
        format!("remote.storage.url=s3://{BUCKET}/{prefix}")
    }

    /// The variables of a node that reaches the server directly, or else over the link.
    pub(crate) fn variables(&self, is_direct: bool) -> Vec<(&'static str, String)> {
        let address = if is_direct { self.ports.kafka(1) } else { self.link.address() };
        let keys = [("AWS_ACCESS_KEY_ID", USER.to_owned()), ("AWS_SECRET_ACCESS_KEY", PASSWORD.to_owned())];
        keys.into_iter().chain([("AWS_ENDPOINT_URL", format!("http://{address}"))]).collect()
    }

    /// How many tiered segments there are under a prefix, by the server's own directories.
    pub(crate) fn segments(&self, prefix: &str) -> usize {
        let children =
            |dir: std::path::PathBuf| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let clusters = children(self.root.path().join("data").join(BUCKET).join(prefix));
        let partitions = clusters.flat_map(|cluster| children(cluster.join("topics"))).flat_map(children);
        partitions
            .flat_map(|partition| children(partition.join("tier")))
            .filter(|path| path.extension().is_none())
            .count()
    }
}
