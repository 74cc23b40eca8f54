//! The containers of one compose file, and what can be done to them.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Command;

use anyhow::{Context, ensure};
use raftsman_security::sasl::Mechanism;
use raftsman_tests::Credentials;
use rdkafka::ClientConfig;
use tempfile::TempDir;
use tonic::Code;

use crate::admin::Admin;
use crate::docker::{Engine, PROJECT, clean_up, command, docker, output, output_given};
use crate::wait;

pub(crate) const BROKERS: [i32; 3] = [1, 2, 3];
/// The host's ports lie below those that Linux gives to outgoing connections, one of which could take a killed node's.
const HOST_PORTS: std::ops::Range<u16> = 31_000..32_000;
/// A network with no way out, for a node that is cut off. There it can still resolve its own name.
const ISLAND: &str = "raftsman-drill-island";
const ADMIN_PASSWORD: &str = "admin-secret";
/// The user of the clients on the host, who is no superuser.
const APPLICATION: (&str, &str) = ("application", "application-secret");

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Layout {
    file: &'static str,
    /// The name of a broker's service, less its id.
    broker_prefix: &'static str,
}

pub(crate) const COMBINED: Layout = Layout { file: "docker-compose.yml", broker_prefix: "node" };
pub(crate) const SECURED: Layout = Layout { file: "deploy/secured.yml", ..COMBINED };
pub(crate) const SPLIT_ROLES: Layout = Layout { file: "deploy/split-roles.yml", broker_prefix: "broker" };

/// A compose project. Its containers, networks and volumes are removed on drop.
pub(crate) struct Cluster<'a> {
    engine: &'a Engine,
    layout: Layout,
    kafka: Vec<SocketAddr>,
    pub(crate) admin: Admin,
    /// Holds the host's copy of the authority's certificate.
    _files: TempDir,
}

impl<'a> Cluster<'a> {
    pub(crate) fn new(engine: &'a Engine, layout: Layout) -> anyhow::Result<Self> {
        let addresses = HOST_PORTS.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let mut free = addresses.filter(|address| TcpListener::bind(address).is_ok());
        let [kafka, admin]: [Vec<_>; 2] = [(); 2].map(|()| free.by_ref().take(BROKERS.len()).collect());
        ensure!(admin.len() == BROKERS.len(), "too few of the ports {HOST_PORTS:?} are free");
        let files = TempDir::new()?;
        let encrypted = Credentials { authorities: Some(files.path().join("ca.pem")), ..Credentials::default() };
        let credentials = (layout == SECURED).then(|| encrypted.with_login(Mechanism::Plain, "admin", ADMIN_PASSWORD));
        Ok(Self { engine, layout, kafka, admin: Admin::new(admin, credentials.unwrap_or_default())?, _files: files })
    }

    pub(crate) fn up(&self) -> anyhow::Result<()> {
        self.down()?;
        output(self.compose().args(["up", "--detach", "--no-build"]))?;
        let containers = output(self.compose().args(["ps", "--quiet"]))?;
        // The container that makes certificates has no health check.
        let format = "{{if .State.Health}}{{.State.Health.Status}}{{else}}{{.State.Status}}{{end}}";
        wait::until("Docker finds every container healthy", || {
            let mut inspect = command(&["docker", "inspect", "--format", format]);
            let states = output(inspect.args(containers.lines()))?;
            ensure!(states.lines().all(|state| matches!(state, "healthy" | "exited")), "they are {states:?}");
            Ok(())
        })?;
        if let Some(authorities) = &self.admin.credentials.authorities {
            docker(&["cp", &format!("{}:/certificates/ca.pem", self.container(1)?), &authorities.to_string_lossy()])?;
            self.admit_application()?;
        }
        self.admin.wait_until_healthy()
    }

    /// Creates the application's user and ACLs, and checks that the admin port refuses it and anonymous callers.
    fn admit_application(&self) -> anyhow::Result<()> {
        let (user, password) = APPLICATION;
        self.raftsman_given(1, &format!("user create {user} --new-password-file -"), password)?;
        self.raftsman(1, &format!("acl add --allow {user} --producer --consumer --topic * --group *"))?;
        // A node that lists ACLs has caught up with them.
        BROKERS.iter().try_for_each(|node| self.raftsman(1, &format!("acl list --admin node{node}:9644")).map(drop))?;
        let refusal = |credentials: &Credentials| {
            raftsman_tests::Admin::at_as(self.admin.addresses[0], credentials).problems().err()
        };
        let codes = [self.admin.credentials.anonymous(), self.application()]
            .map(|credentials| refusal(&credentials).map(|it| it.code()));
        ensure!(codes == [Code::Unauthenticated, Code::PermissionDenied].map(Some), "the admin port answers {codes:?}");
        Ok(())
    }

    fn application(&self) -> Credentials {
        let (anonymous, (user, password)) = (self.admin.credentials.anonymous(), APPLICATION);
        if self.layout == SECURED {
            anonymous.with_login("SCRAM-SHA-512".parse().unwrap(), user, password)
        } else {
            anonymous
        }
    }

    /// The options for a librdkafka client on the host.
    pub(crate) fn client_config(&self) -> ClientConfig {
        let servers: Vec<_> = self.kafka.iter().map(SocketAddr::to_string).collect();
        self.application().configure(raftsman_tests::client_config(&servers.join(",")))
    }

    pub(crate) fn kill(&self, nodes: &[i32]) -> anyhow::Result<()> {
        self.on_containers("kill", nodes).map(drop)
    }

    /// Stops nodes with `docker compose stop`, which kills a node that takes over ten seconds.
    pub(crate) fn stop(&self, nodes: &[i32]) -> anyhow::Result<()> {
        output(self.compose().arg("stop").args(nodes.iter().map(|node| self.service(*node))))?;
        let statuses = self.on_containers("wait", nodes)?;
        ensure!(statuses.lines().all(|status| status == "0"), "nodes {nodes:?} exited with {statuses:?}");
        Ok(())
    }

    /// Starts the last nodes that are down, and waits until every replica has caught up.
    pub(crate) fn restore(&self, nodes: &[i32]) -> anyhow::Result<()> {
        self.on_containers("start", nodes)?;
        self.admin.wait_until_healthy()
    }

    /// Cuts a node off. The others hear nothing more from it, not even that its connections have closed.
    pub(crate) fn cut_off(&self, node: i32) -> anyhow::Result<()> {
        docker(&["network", "create", "--internal", ISLAND])?;
        self.move_between(node, &format!("{PROJECT}_default"), ISLAND)
    }

    pub(crate) fn reconnect(&self, node: i32) -> anyhow::Result<()> {
        self.move_between(node, ISLAND, &format!("{PROJECT}_default"))?;
        self.admin.wait_until_healthy()
    }

    /// Runs `docker compose exec nodeN raftsman` with the words of `line`.
    pub(crate) fn raftsman(&self, node: i32, line: &str) -> anyhow::Result<String> {
        self.raftsman_given(node, line, "")
    }

    pub(crate) fn raftsman_given(&self, node: i32, line: &str, input: &str) -> anyhow::Result<String> {
        let mut exec = self.compose();
        output_given(exec.args(["exec", "-T", &self.service(node), "raftsman"]).args(line.split(' ')), input)
    }

    /// Every batch and record in one replica's files, but not where it lies: each replica rolls its own segments.
    pub(crate) fn dump(&self, node: i32, topic: &str, partition: i32) -> anyhow::Result<Vec<String>> {
        let dump = self.raftsman(node, &format!("log dump --records /data/{topic}-{partition}"))?;
        let unplaced = |line: &str| match line.split_once(" position: ") {
            Some((before, after)) => format!("{before}{}", after.trim_start_matches(char::is_numeric)),
            None => line.to_owned(),
        };
        Ok(dump.lines().filter(|line| !line.starts_with("segment: ")).map(unplaced).collect())
    }

    pub(crate) fn print_logs(&self) {
        match output(self.compose().args(["logs", "--no-color"])) {
            Ok(logs) => eprintln!("{logs}"),
            Err(error) => eprintln!("warning: cannot show the logs: {error:#}"),
        }
    }

    fn move_between(&self, node: i32, from: &str, to: &str) -> anyhow::Result<()> {
        let container = self.container(node)?;
        docker(&["network", "disconnect", from, &container])?;
        docker(&["network", "connect", "--alias", &self.service(node), to, &container]).map(drop)
    }

    fn on_containers(&self, verb: &str, nodes: &[i32]) -> anyhow::Result<String> {
        let containers: anyhow::Result<Vec<_>> = nodes.iter().map(|node| self.container(*node)).collect();
        output(command(&["docker", verb]).args(containers?))
    }

    /// Finds a node's container by its labels, since each version of Compose names containers its own way.
    fn container(&self, node: i32) -> anyhow::Result<String> {
        let project = format!("label=com.docker.compose.project={PROJECT}");
        let service = format!("label=com.docker.compose.service={}", self.service(node));
        let found = docker(&["ps", "--all", "--quiet", "--filter", &project, "--filter", &service])?;
        found.lines().next().map(str::to_owned).with_context(|| format!("node {node} has no container"))
    }

    fn service(&self, node: i32) -> String {
        format!("{}{node}", self.layout.broker_prefix)
    }

    fn compose(&self) -> Command {
        let mut compose = self.engine.compose(self.layout.file);
        compose.env("RAFTSMAN_PASSWORD", ADMIN_PASSWORD);
        for (node, (kafka, admin)) in BROKERS.iter().zip(self.kafka.iter().zip(&self.admin.addresses)) {
            compose.env(format!("KAFKA_PORT_{node}"), kafka.port().to_string());
            compose.env(format!("ADMIN_PORT_{node}"), admin.port().to_string());
        }
        compose
    }

    fn down(&self) -> anyhow::Result<String> {
        let removed = output(self.compose().args(["down", "--volumes", "--remove-orphans", "--timeout", "0"]));
        // Most drills make no such network.
        let _ = docker(&["network", "rm", ISLAND]);
        removed
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        clean_up(self.down());
    }
}
