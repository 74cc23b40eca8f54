//! A real S3 server on loopback, with made-up keys.

use std::net::SocketAddr;
use std::process::Command;
use std::{env, fs};

use anyhow::ensure;
use raftsman_tests::{Cluster, Gate, Node, Process, http, require, until};
use rustix::process::Signal;

pub(super) const URL: &str = "s3://records/prefix";
pub(super) const KEY: &str = "made-up-key";
pub(super) const SECRET: &str = "made-up-secret";

/// It keeps its files in a cluster's directory, and takes two of that cluster's spare ports.
pub(super) struct Minio {
    address: SocketAddr,
    /// The nodes reach the server through this, so that a test can draw a transfer out.
    pub(super) gate: Gate,
    process: Option<Process>,
}

impl Minio {
    pub(super) fn beside(cluster: &Cluster) -> Self {
        require("minio --version");
        fs::create_dir_all(cluster.path("minio/records")).unwrap();
        let address = cluster.ports().spare(1);
        let mut minio = Self { address, gate: Gate::before(address), process: None };
        minio.start(cluster);
        minio
    }

    pub(super) fn start(&mut self, cluster: &Cluster) {
        let (address, console) = (self.address, cluster.ports().spare(2));
        let mut command = Command::new("minio");
        command.env_clear().env("PATH", env::var_os("PATH").unwrap()).env("HOME", cluster.path("minio-home"));
        command.envs([("MINIO_ROOT_USER", KEY), ("MINIO_ROOT_PASSWORD", SECRET)]);
        command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        command.args(format!("server minio --address {address} --console-address {console}").split(' '));
        let process = self.process.insert(cluster.spawn_program(&mut command));
        until("minio serves", || {
            assert_eq!(process.status(), None, "minio says {}", process.output());
            let status = http::get(address, "/minio/health/cluster")?.status;
            ensure!(status == 200, "it answers {status}");
            Ok(())
        });
    }

    /// From its next start, the node has these keys for this server, and none of the user's own variables.
    pub(super) fn introduce(&self, node: &mut Node, key: &str, secret: &str) {
        let endpoint = self.gate.address();
        let variables =
            format!("AWS_ENDPOINT_URL=http://{endpoint} AWS_ACCESS_KEY_ID={key} AWS_SECRET_ACCESS_KEY={secret}");
        node.wrapper = ["env", "-i"].into_iter().chain(variables.split(' ')).map(String::from).collect();
    }

    pub(super) fn freeze(&self) {
        self.process.as_ref().expect("minio is not running").signal(Signal::STOP);
    }

    pub(super) fn kill(&mut self) {
        self.process.take().expect("minio is not running");
    }
}
