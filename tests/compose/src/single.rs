//! The image as one container, which is how an application's tests run it.

use std::fs;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, ensure};
use raftsman_tests::{Client, client_config, http, requests};

use crate::docker::{PROJECT, clean_up, command, docker, output_given};
use crate::wait;
use crate::writer::Writer;

pub(crate) const NAME: &str = "test-container";
/// The name of the container, and of its network if it has one.
const SINGLE: &str = "raftsman-drill-single";

/// A container with random ports on the host, which is removed on drop.
struct Container;

pub(crate) fn run() -> anyhow::Result<()> {
    // A drill that was killed may have left these.
    let _ = (docker(&["rm", "--force", "--volumes", SINGLE]), docker(&["network", "rm", SINGLE]));
    with_nothing_set()?;
    with_a_random_port()?;
    docker(&["network", "create", SINGLE])?;
    let outcome = on_a_network();
    clean_up(docker(&["network", "rm", SINGLE]));
    outcome
}

/// The host's own port 9092 may be somebody's, so this goes as far as what a client is told.
fn with_nothing_set() -> anyhow::Result<()> {
    let container = Container::run(&[])?;
    let started = Instant::now();
    container.wait_until_ready()?;
    let waited = started.elapsed();
    let brokers = Client::try_connect(container.address(9092)?)?.call(&requests::metadata("first")).brokers;
    let told = Vec::from_iter(brokers.iter().map(|broker| format!("{}:{}", broker.host, broker.port)));
    ensure!(told == ["127.0.0.1:9092"], "a client on the host is told to connect to {told:?}");
    let inside = &["docker", "exec", "--interactive", SINGLE, "raftsman", "produce", "first", "--create"];
    output_given(&mut command(inside), "hello\n")?;
    println!("  with nothing set, it sends clients to 127.0.0.1:9092, and was ready {waited:.2?} after `docker run`");
    Ok(())
}

/// Does what the manual has Testcontainers do.
fn with_a_random_port() -> anyhow::Result<()> {
    let container = Container::run(&["--env", "RAFTSMAN_ADVERTISE_FILE=/advertise"])?;
    let (address, files) = (container.address(9092)?.to_string(), tempfile::tempdir()?);
    let file = files.path().join("advertise");
    fs::write(&file, &address)?;
    docker(&["cp", &file.to_string_lossy(), &format!("{SINGLE}:/advertise")])?;
    container.wait_until_ready()?;
    Writer::start(client_config(&address), "first", vec![0])?.finish()?;
    println!("  it serves the host on a random port, once a file has named it");
    Ok(())
}

fn on_a_network() -> anyhow::Result<()> {
    let container = Container::run(&["--network", SINGLE])?;
    container.wait_until_ready()?;
    let client = |line: &str| {
        let mut run = command(&["docker", "run", "--rm", "--interactive", "--network", SINGLE, PROJECT]);
        output_given(run.args(line.split(' ')).args(["--bootstrap-server", &format!("{SINGLE}:9092")]), "hello\n")
    };
    client("produce first --create")?;
    let read = client("consume first --from-beginning --max-messages 1")?;
    ensure!(read == "hello", "another container read {read:?}");
    println!("  on a network of its own, it serves other containers");
    Ok(())
}

impl Container {
    fn run(options: &[&str]) -> anyhow::Result<Self> {
        let container = Self;
        let run = ["run", "--detach", "--name", SINGLE, "--publish", "127.0.0.1::9092", "--publish", "127.0.0.1::9644"];
        docker(&[&run, options, &[PROJECT]].concat())?;
        Ok(container)
    }

    fn address(&self, port: u16) -> anyhow::Result<SocketAddr> {
        docker(&["port", SINGLE, &port.to_string()])?.parse().context("`docker port` gives no address")
    }

    fn wait_until_ready(&self) -> anyhow::Result<()> {
        let admin = self.address(9644)?;
        wait::until("the container is ready", || {
            let answer = http::get(admin, "/readyz")?;
            ensure!(answer.status == 200, "it says {}", answer.body);
            Ok(())
        })
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        clean_up(docker(&["rm", "--force", "--volumes", SINGLE]));
    }
}
