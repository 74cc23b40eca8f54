//! The default release, as Kubernetes takes its pods down and brings them back at new addresses.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use raftsman_tests::{client_config, http};

use super::release::{Pod, Release, expect_refusal};
use crate::docker::output_given;
use crate::wait;
use crate::writer::Writer;

const TOPIC: &str = "roleplay";
/// While a topic has [`THROTTLED`], these settings keep a restarted node from catching up with it.
const THROTTLE: &str =
    r"--set settings.leader\.replication\.throttled\.rate=1,settings.replica\.fetch\.max\.bytes=1000";
const THROTTLED: &str = "leader.replication.throttled.replicas";
/// The kubelet probes twice in this time, and so would have found a pod ready.
const TWO_PROBES: Duration = Duration::from_secs(4);

pub(super) fn roll_evict_and_kill(_: &Path) -> anyhow::Result<()> {
    let release = Release::in_new_namespace("restarts")?;
    release.apply(THROTTLE)?;
    let pods = release.wait_for_pods(3, &[])?;
    release.check_racks(&pods)?;
    println!("  three nodes are in three zones, which are their racks");
    expect_refusal(release.apply("--set controllers.separate=true"), "cannot change")?;

    release.raftsman(&format!("topic create {TOPIC} --partitions 3 -c min.insync.replicas=2 -c {THROTTLED}=*"))?;
    let writer = Writer::start(client_config(&release.bootstrap_server()), TOPIC, vec![0, 1, 2])?;
    release.apply(&format!(r"{THROTTLE} --set settings.num\.partitions=2"))?;
    check_that_the_update_waits(&release, &pods, &writer)?;
    release.raftsman(&format!("topic alter {TOPIC} --delete-config {THROTTLED}"))?;
    let pods = release.wait_for_pods(3, &pods)?;
    writer.wait_for_progress()?;
    ensure!(writer.refusals() == 0, "{} writes were refused during the rolling update", writer.refusals());
    writer.report("a rolling update gave every pod a new address, with no write refused");

    evict_two(&release, &pods)?;
    let pods = release.wait_for_pods(3, &pods[..1])?;
    writer.wait_for_progress()?;
    ensure!(writer.refusals() == 0, "{} writes were refused during the eviction", writer.refusals());
    writer.report("the budget let one pod be evicted, and not a second");

    release.kubectl("delete pods --all --grace-period 1 --wait=false")?;
    release.wait_for_pods(3, &pods)?;
    release.wait_until_healthy()?;
    writer.wait_for_progress()?;
    writer.report("all pods were deleted at once, and found each other at new addresses");
    writer.finish()?;
    release.uninstall()
}

/// The first pod to be replaced serves, and cannot catch up. No other may go down meanwhile.
fn check_that_the_update_waits(release: &Release, former: &[Pod], writer: &Writer) -> anyhow::Result<()> {
    wait::until("the last pod passes /readyz at a new address", || {
        let pod = release.pods()?.into_iter().nth(2).filter(|pod| pod.address != former[2].address);
        let address = format!("{}:9644", pod.context("it has not been replaced")?.address).parse()?;
        ensure!(http::get(address, "/readyz")?.status == 200);
        Ok(())
    })?;
    let since = Instant::now();
    while since.elapsed() < TWO_PROBES {
        writer.wait_for_progress()?;
    }
    let pods = release.pods()?;
    let states = pods.iter().zip(former).map(|(pod, old)| (pod.is_ready, pod.address == old.address));
    ensure!(states.eq([(true, true), (true, true), (false, false)]), "the update did not wait: {pods:?}");
    println!("  a rolling update waits for a pod that serves and has not caught up");
    Ok(())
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
