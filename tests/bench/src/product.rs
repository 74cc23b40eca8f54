//! The two products, and how a node of each is started.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, ensure};
use raftsman_tests::{Ports, Reaper};
use serde_json::Value;

/// Any 16 bytes, in base64.
const KAFKA_CLUSTER_ID: &str = "cmFmdHNtYW4tYmVuY2htaw";

#[derive(Clone)]
pub(crate) enum Product {
    Raftsman { binary: PathBuf, threads: Option<u16>, variables: Vec<(&'static str, String)> },
    Kafka { home: PathBuf },
}

impl Product {
    /// The Kafka in `KAFKA_HOME`, if that is set.
    pub(crate) fn kafka() -> anyhow::Result<Option<Self>> {
        let Some(home) = env::var_os("KAFKA_HOME").filter(|home| !home.is_empty()).map(PathBuf::from) else {
            return Ok(None);
        };
        let server = script(&home, "kafka-server-start");
        ensure!(server.exists(), "KAFKA_HOME is set, and there is no {}", server.display());
        Ok(Some(Self::Kafka { home }))
    }

    pub(crate) fn is_kafka(&self) -> bool {
        matches!(self, Self::Kafka { .. })
    }

    /// Writes each node's `server.properties`, the same for both products, and formats Kafka's directories.
    pub(crate) fn install(&self, root: &Path, nodes: &[i32], ports: &Ports, settings: &[&str], reaper: &Reaper) {
        let voters = Vec::from_iter(nodes.iter().map(|node| format!("{node}@{}", ports.peer(*node)))).join(",");
        for &node in nodes {
            let (data, clients, peers) = (data_directory(root, node), ports.kafka(node), ports.peer(node));
            let identity = format!(
                "node.id={node}\nprocess.roles=broker,controller\nlog.dirs={}\ncontroller.quorum.voters={voters}\n\
                 listeners=PLAINTEXT://{clients},CONTROLLER://{peers}\ncontroller.listener.names=CONTROLLER\n",
                data.file_name().unwrap().display()
            );
            fs::write(properties(root, node), identity + &settings.join("\n")).unwrap();
        }
        let Self::Kafka { home } = self else { return };
        let formatting = nodes.iter().map(|&node| {
            let mut command = kafka_command(home, "kafka-storage", root, node);
            command.args(["format", "-t", KAFKA_CLUSTER_ID, "-c"]).arg(properties(root, node));
            reaper.spawn(&mut command, &log(root, node))
        });
        for mut process in Vec::from_iter(formatting) {
            assert!(process.wait().success(), "kafka-storage failed: {}", process.output());
        }
    }

    /// The command that starts a node, and becomes it: its pid is the node's.
    pub(crate) fn server(&self, root: &Path, ports: &Ports, node: i32) -> Command {
        let mut command = match self {
            Self::Kafka { home } => kafka_command(home, "kafka-server-start", root, node),
            Self::Raftsman { binary, threads, variables } => {
                let mut command = Command::new(binary);
                command.envs(variables.iter().cloned());
                command.current_dir(root).args(["server", "--admin-listen", &ports.admin(node).to_string()]);
                command.args(threads.map(|count| format!("--threads={count}"))).arg("--config");
                command
            }
        };
        command.arg(properties(root, node));
        command
    }
}

pub(crate) fn data_directory(root: &Path, node: i32) -> PathBuf {
    root.join(format!("node{node}"))
}

pub(crate) fn log(root: &Path, node: i32) -> PathBuf {
    data_directory(root, node).with_extension("out")
}

fn properties(root: &Path, node: i32) -> PathBuf {
    data_directory(root, node).with_extension("properties")
}

fn script(home: &Path, name: &str) -> PathBuf {
    std::path::absolute(home.join(format!("bin/{name}.sh"))).unwrap()
}

fn kafka_command(home: &Path, name: &str, root: &Path, node: i32) -> Command {
    let mut command = Command::new(script(home, name));
    command.current_dir(root).env("LOG_DIR", data_directory(root, node).with_extension("logs"));
    command
}

/// Has cargo bring the release build of `raftsman` up to date, and returns where it is.
pub(crate) fn build_release() -> anyhow::Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(["build", "--release", "--package", "raftsman", "--message-format", "json-render-diagnostics"]);
    let built = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit()).output();
    let built = built.context("cannot run cargo; --binary takes a `raftsman` that is built already")?;
    ensure!(built.status.success(), "cannot build raftsman");
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>().map_while(Result::ok);
    let executables = messages.filter_map(|message| message["executable"].as_str().map(PathBuf::from));
    executables.last().context("cargo built no executable")
}
