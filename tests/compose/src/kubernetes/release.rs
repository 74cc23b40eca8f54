//! One release of the chart, in a namespace of its own, through `helm` and `kubectl`.

use std::process::Command;

use anyhow::{Context, ensure};

use crate::docker::{PROJECT, command, in_repository, output};
use crate::wait;

pub(super) const CHART: &str = "deploy/helm/raftsman";
const POD_FIELDS: &str = concat!(
    r#"jsonpath={range .items[*]}{.metadata.name},{.spec.nodeName},{.status.podIP},"#,
    r#"{.status.conditions[?(@.type=="Ready")].status},{.metadata.deletionTimestamp},"#,
    r#"{.status.containerStatuses[0].restartCount}{"\n"}{end}"#
);

/// The release `raftsman`, in the namespace that is named after its part of the drill.
pub(super) struct Release {
    namespace: &'static str,
}

#[derive(Debug)]
pub(super) struct Pod {
    pub(super) name: String,
    pub(super) node: String,
    pub(super) address: String,
    pub(super) is_ready: bool,
    pub(super) has_restarted: bool,
}

impl Release {
    /// The namespace admits only pods that meet the strictest Pod Security Standard.
    pub(super) fn in_new_namespace(namespace: &'static str) -> anyhow::Result<Self> {
        let release = Self { namespace };
        release.kubectl(&format!("create namespace {namespace}"))?;
        release.kubectl(&format!("label namespace {namespace} pod-security.kubernetes.io/enforce=restricted"))?;
        Ok(release)
    }

    /// Installs or upgrades, with the words of `options`. A file is named from the repository's root.
    pub(super) fn apply(&self, options: &str) -> anyhow::Result<String> {
        let mut helm = command(&["helm", "upgrade", "--install", "raftsman", CHART, "--namespace", self.namespace]);
        // No node has the cores that several releases ask for.
        let ours = format!("image.repository={PROJECT},image.tag=latest,brokers.resources.requests.cpu=10m");
        helm.args(["--timeout", "90s", "--set", &ours]).args(options.split_whitespace());
        output(helm.current_dir(in_repository("")))
    }

    /// Returns at once, and leaves the pods to stop.
    pub(super) fn uninstall(self) -> anyhow::Result<()> {
        output(&mut command(&["helm", "uninstall", "raftsman", "--namespace", self.namespace])).map(drop)
    }

    pub(super) fn kubectl(&self, line: &str) -> anyhow::Result<String> {
        output(self.kubectl_command().args(line.split(' ')))
    }

    pub(super) fn kubectl_command(&self) -> Command {
        command(&["kubectl", "--namespace", self.namespace])
    }

    /// Runs the command line in the first broker's pod.
    pub(super) fn raftsman(&self, line: &str) -> anyhow::Result<String> {
        self.kubectl(&format!("exec raftsman-0 -- raftsman {line}"))
    }

    pub(super) fn bootstrap_server(&self) -> String {
        format!("raftsman.{}.svc.cluster.local:9092", self.namespace)
    }

    /// The nodes' pods, in the order of their names.
    pub(super) fn pods(&self) -> anyhow::Result<Vec<Pod>> {
        let mut get = self.kubectl_command();
        let lines = output(get.args(["get", "pods", "-l", "app.kubernetes.io/name=raftsman", "-o", POD_FIELDS]))?;
        let pod = |line: &str| {
            let [name, node, address, ready, deleted, restarts] = Vec::from_iter(line.split(',')).try_into().ok()?;
            let (is_ready, has_restarted) = (ready == "True" && deleted.is_empty(), !matches!(restarts, "" | "0"));
            Some(Pod { name: name.into(), node: node.into(), address: address.into(), is_ready, has_restarted })
        };
        lines.lines().map(|line| pod(line).with_context(|| format!("kubectl printed {line:?}"))).collect()
    }

    /// Waits for so many ready pods, none of which has an address that one of `former` had.
    pub(super) fn wait_for_pods(&self, count: usize, former: &[Pod]) -> anyhow::Result<Vec<Pod>> {
        let pods = wait::until(&format!("{count} pods are ready, at new addresses"), || {
            let pods = self.pods()?;
            let is_new = |pod: &Pod| former.iter().all(|old| old.address != pod.address);
            ensure!(pods.len() == count && pods.iter().all(|pod| pod.is_ready && is_new(pod)), "they are {pods:?}");
            Ok(pods)
        })?;
        ensure!(pods.iter().all(|pod| !pod.has_restarted), "a node failed, or a probe killed it: {pods:?}");
        Ok(pods)
    }

    pub(super) fn wait_until_healthy(&self) -> anyhow::Result<()> {
        wait::until("the cluster is healthy", || self.raftsman("cluster health")).map(drop)
    }

    /// Checks that each broker's rack is its node's zone, and that no two share one.
    pub(super) fn check_racks(&self, brokers: &[Pod]) -> anyhow::Result<()> {
        let (status, mut zones) = (self.raftsman("cluster status")?, Vec::new());
        for Pod { name, node, .. } in brokers {
            let zone = self
                .kubectl(&format!(r"get node {node} -o jsonpath={{.metadata.labels.topology\.kubernetes\.io/zone}}"))?;
            let row = status.lines().find(|row| row.contains(&format!(" {name}.raftsman-nodes.")));
            ensure!(row.is_some_and(|row| row.contains(&format!(" {zone} "))), "{name} is in {zone}:\n{status}");
            ensure!(!zones.contains(&zone), "two brokers are in {zone}");
            zones.push(zone);
        }
        Ok(())
    }
}

pub(super) fn print_state(namespace: &'static str) {
    let logs = "logs -l app.kubernetes.io/instance=raftsman --all-containers --prefix --tail 40 --ignore-errors";
    for line in ["get events", "get pods -o wide", logs] {
        eprintln!("{}", Release { namespace }.kubectl(line).unwrap_or_else(|error| format!("{error:#}")));
    }
}

pub(super) fn expect(text: &str, part: &str) -> anyhow::Result<()> {
    ensure!(text.contains(part), "expected {part:?} in:\n{text}");
    Ok(())
}

/// Checks that a command failed, with `cause` in its error.
pub(super) fn expect_refusal(outcome: anyhow::Result<String>, cause: &str) -> anyhow::Result<()> {
    // An error's first line repeats the command.
    let error = outcome.err().with_context(|| format!("nothing was refused with {cause:?}"))?.to_string();
    expect(error.split_once('\n').unwrap_or_default().1, cause)
}
