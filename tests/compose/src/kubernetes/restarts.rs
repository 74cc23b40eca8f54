//! The default release, as Kubernetes takes its pods down and brings them back at new addresses.

use std::path::Path;

use anyhow::ensure;
use raftsman_tests::client_config;

use super::release::{Pod, Release, expect_refusal};
use crate::docker::output_given;
use crate::wait;
use crate::writer::Writer;

const TOPIC: &str = "roleplay";

pub(super) fn roll_evict_and_kill(_: &Path) -> anyhow::Result<()> {
    let release = Release::in_new_namespace("restarts")?;
    release.apply("")?;
    let pods = release.wait_for_pods(3, &[])?;
    release.check_racks(&pods)?;
    println!("  three nodes are in three zones, which are their racks");
    expect_refusal(release.apply("--set controllers.separate=true"), "cannot change")?;

    release.raftsman(&format!("topic create {TOPIC} --partitions 3 -c min.insync.replicas=2"))?;
    let writer = Writer::start(client_config(&release.bootstrap_server()), TOPIC, vec![0, 1, 2])?;
    release.apply(r"--set settings.num\.partitions=2")?;
    let pods = release.wait_for_pods(3, &pods)?;
    writer.wait_for_progress()?;
    ensure!(writer.refusals() == 0, "{} writes were refused during the rolling update", writer.refusals());
    writer.report("a rolling update gave every pod a new address, with no write refused");

    // One pod down now has writes refused, which shows that the writer would have noticed.
    release.raftsman(&format!("topic alter {TOPIC} -c min.insync.replicas=3"))?;
    evict_two(&release, &pods)?;
    let pods = release.wait_for_pods(3, &pods[..1])?;
    writer.wait_for_progress()?;
    ensure!(writer.refusals() > 0, "the writer saw no refusal while the ISR was below its minimum");
    writer.report("the budget let one pod be evicted, and not a second");

    release.kubectl("delete pods --all --grace-period 1 --wait=false")?;
    release.wait_for_pods(3, &pods)?;
    release.wait_until_healthy()?;
    writer.wait_for_progress()?;
    writer.report("all pods were deleted at once, and found each other at new addresses");
    writer.finish()?;
    release.uninstall()
}

fn evict_two(release: &Release, pods: &[Pod]) -> anyhow::Result<()> {
    let evict = |Pod { name, .. }: &Pod| {
        let path = format!("/api/v1/namespaces/restarts/pods/{name}/eviction");
        let eviction =
            format!(r#"{{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {{"name": "{name}"}}}}"#);
        output_given(release.kubectl_command().args(["create", "--raw", &path, "-f", "-"]), &eviction)
    };
    wait::until("the budget allows an eviction", || evict(&pods[0]))?;
    expect_refusal(evict(&pods[1]), "disruption budget")
}
