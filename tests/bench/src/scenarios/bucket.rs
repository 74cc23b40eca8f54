//! Tiered topics in a real S3 server: what uploads cost, how fast history is read, and how costs grow with it.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use raftsman_tests::{Credentials, until_within};
use tempfile::TempDir;

use super::size::timed;
use crate::cluster::{Cluster, NODES, TIMEOUT, until};
use crate::load::{Load, Pace, read_back};
use crate::plan::Plan;
use crate::product::Product;
use crate::report::Figure;
use crate::s3::S3;
use crate::topic::{PARTITIONS, Topic};

const PROMPT: [&str; 2] = ["remote.log.manager.task.interval.ms=1000", "log.retention.check.interval.ms=1000"];
const SEGMENT_BYTES: i64 = 64 << 20;
const ADDED_DELAY: Duration = Duration::from_millis(50);
const STEADY_BYTES_PER_SECOND: u64 = 40_000_000;
const POLL: Duration = Duration::from_millis(20);

pub(super) fn run(settings: &[&str], plan: &Plan) -> Vec<Figure> {
    let s3 = S3::start(&plan.directory);
    let start_with = |url: String, nodes, variables| {
        let product = Product::Raftsman { binary: plan.binary.clone(), threads: None, variables };
        Cluster::start(&product, nodes, &plan.directory, &[settings, &PROMPT, &[&url]].concat(), Credentials::default())
    };
    let start = |prefix: &str, nodes, is_direct| start_with(S3::setting(prefix), nodes, s3.variables(is_direct));
    let flat_out = ("flat out", Pace::FlatOut { time: plan.seconds(10), max_bytes: plan.at_most(4_000_000_000) });
    let steady = ("at 40 MB/s", Pace::Steady { time: plan.seconds(20), bytes_per_second: STEADY_BYTES_PER_SECOND });

    // The S3 server needs as much of the two cores as the nodes do. A directory in memory shows what the nodes alone pay.
    let memory = TempDir::new_in("/dev/shm").unwrap();
    let in_memory = start_with(format!("remote.storage.url=file://{}", memory.path().display()), &NODES, Vec::new());
    let mut figures = uploads(&in_memory, "Bucket in memory", &[flat_out], plan);
    drop((in_memory, memory));
    figures.extend(uploads(&start("uploads", &NODES, true), "S3", &[flat_out, steady], plan));
    figures.extend(history(&mut start("history", &NODES, false), &s3, plan));
    for segments in [1000, 10_000].map(|segments| plan.at_most(segments)) {
        let prefix = format!("segments-{segments}");
        figures.extend(many_segments(&mut start(&prefix, &NODES[..1], true), (&s3, &prefix), segments, plan));
    }
    figures
}

/// Writes to a topic that deletes old segments and to one that uploads them first, in turn.
fn uploads(cluster: &Cluster, bucket: &str, paces: &[(&str, Pace)], plan: &Plan) -> Vec<Figure> {
    let round = |()| {
        let mut figures = Vec::new();
        for ((pace_name, pace), is_tiered) in paces.iter().flat_map(|pace| [(pace, false), (pace, true)]) {
            let mut topic = create(cluster, is_tiered);
            let (written, cost) = cluster.cost_of(|| Load::SMALL.run(cluster, &mut topic, *pace));
            let name = format!("{bucket}, {}tiered, {pace_name}", if is_tiered { "" } else { "not " });
            figures.extend([
                Figure::gain(format!("{name}: MB/s"), written.bytes as f64 / 1e6 / cost.wall),
                Figure::cost(format!("{name}: p99 ms"), written.latency_ms(99.0)),
                Figure::cost(format!("{name}: nodes' CPU s/GB"), cost.cpu / (written.bytes as f64 / 1e9)),
            ]);
            if is_tiered {
                let uploaded: i64 =
                    cluster.admin(1).partitions(&topic.name).unwrap().iter().map(|it| it.remote_bytes).sum();
                figures
                    .push(Figure::gain(format!("{name}: uploaded meanwhile MB/s"), uploaded as f64 / 1e6 / cost.wall));
                wait_until_trimmed(cluster, &topic);
            }
            command(cluster, plan, &["topic", "delete", &topic.name]);
        }
        figures
    };
    Figure::medians([(); 3].map(round))
}

/// Replaces a node under 10 GB of history, and then reads all of that over a slow link.
fn history(cluster: &mut Cluster, s3: &S3, plan: &Plan) -> Vec<Figure> {
    let mut topic = create(cluster, true);
    for _ in 0..5 {
        Load::LARGE.run(cluster, &mut topic, Pace::FlatOut { time: TIMEOUT, max_bytes: plan.at_most(2_000_000_000) });
        wait_until_trimmed(cluster, &topic);
    }
    let upload_memory = cluster.peak_memory_mb();

    let is_in_sync = |cluster: &Cluster, wanted: bool| {
        let partitions = cluster.admin(1).partitions(&topic.name)?;
        ensure!(partitions.iter().all(|partition| partition.isr.contains(&3) == wanted), "node 3 is not so yet");
        Ok(())
    };
    cluster.kill(&[3]);
    fs::remove_dir_all(cluster.data_directory(3)).unwrap();
    until("the dead node is out of sync", || is_in_sync(cluster, false));
    let replaced = timed(|| {
        cluster.launch(3);
        until_within(TIMEOUT, POLL, "the blank node is in sync", || is_in_sync(cluster, true));
    });
    topic.settle(cluster);

    s3.link.delay(ADDED_DELAY / 2);
    let (bytes, cost) = cluster.cost_of(|| read_back(cluster, &topic));
    vec![
        Figure::cost("10 GB tiered: peak memory while uploading MB", upload_memory),
        Figure::cost("10 GB tiered: a blank node is in sync s", replaced),
        Figure::gain("10 GB tiered, 50 ms to the bucket: one consumer MB/s", bytes as f64 / 1e6 / cost.wall),
        Figure::cost("10 GB tiered, 50 ms to the bucket: peak memory MB", cluster.peak_memory_mb()),
    ]
}

/// Times what must look at each of a partition's segments.
fn many_segments(cluster: &mut Cluster, (s3, prefix): (&S3, &str), segments: u64, plan: &Plan) -> Vec<Figure> {
    let configs = ["remote.storage.enable=true", "segment.bytes=1500", "local.retention.bytes=0"];
    let (mut topic, name) = (Topic::create(cluster, 1, &configs), format!("{segments} segments:"));
    Load::LONE.run(cluster, &mut topic, Pace::FlatOut { time: TIMEOUT, max_bytes: segments * Load::LONE.record_bytes });
    until("every segment is only in the bucket", || {
        let local = cluster.admin(1).partitions(&topic.name)?[0].local_bytes;
        ensure!(local == 0, "{local} bytes are not");
        Ok(())
    });
    cluster.kill(&[1]);
    let opened = timed(|| {
        cluster.launch(1);
        let request = raftsman_tests::requests::fetch(&topic.name, &[(0, 0)]);
        until_within(TIMEOUT, POLL, "the first record is read", || {
            let records = cluster.call(1, 11, &request)?.responses.remove(0).partitions.remove(0).records;
            ensure!(records.is_some_and(|records| !records.is_empty()), "it is not");
            Ok(())
        });
    });
    let listed = timed(|| _ = command(cluster, plan, &["backup", "create"]));
    let backups = command(cluster, plan, &["backup", "list"]);
    command(cluster, plan, &["backup", "delete", backups["backups"][0]["id"].as_str().unwrap()]);
    let trimmed = timed(|| {
        command(
            cluster,
            plan,
            &["topic", "delete-records", &topic.name, "--before-offset", &(segments / 2).to_string()],
        );
        until("half of the segments are gone from the bucket", || {
            ensure!(s3.segments(prefix) as u64 <= topic.records - segments / 2, "they are not");
            Ok(())
        });
    });
    vec![
        Figure::cost(format!("{name} restart and first read s"), opened),
        Figure::cost(format!("{name} list them for a backup s"), listed),
        Figure::cost(format!("{name} delete half from the bucket s"), trimmed),
    ]
}

/// A topic that keeps one closed segment of each partition on the disks.
fn create(cluster: &Cluster, is_tiered: bool) -> Topic {
    let size = |key| format!("{key}={SEGMENT_BYTES}");
    let kept = size(if is_tiered { "local.retention.bytes" } else { "retention.bytes" });
    Topic::create(cluster, PARTITIONS, &[&size("segment.bytes"), &kept, &format!("remote.storage.enable={is_tiered}")])
}

fn wait_until_trimmed(cluster: &Cluster, topic: &Topic) {
    until("the disks hold only the local retention", || {
        let local = cluster.admin(1).partitions(&topic.name)?.iter().map(|partition| partition.local_bytes).max();
        ensure!(local.is_some_and(|bytes| (0..=2 * SEGMENT_BYTES).contains(&bytes)), "one holds {local:?} bytes");
        Ok(())
    });
}

/// Runs a command of `raftsman`, and returns what it prints as JSON.
fn command(cluster: &Cluster, plan: &Plan, arguments: &[&str]) -> serde_json::Value {
    let mut command = Command::new(&plan.binary);
    command.args(arguments).args(["--output", "json", "--admin", &cluster.admin_address(1).to_string()]);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}
