//! Rolling upgrades and metadata levels. A node that `max.metadata.level` holds down stands for an older release.

use anyhow::Context;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{ApiVersionsRequest, CreateTopicsRequest};
use raftsman_metadata::{Feature, Level, VERSION};
use raftsman_tests::requests::{batch, text};
use raftsman_tests::shares::{self, ACCEPT, ShareSession};
use raftsman_tests::{Cluster, Load, Node, copy_directory, files_below, until, until_eq};

use crate::journal::{NO_SWEEPS, is_journaled};
use crate::{assert_contains, planned};

const OLD: Level = Level::FIRST;
const NEW: Level = Level::TEST;

/// Has a node act as the release with this level, from its next start. A release that can use a bucket is given one.
fn install(node: &mut Node, level: Level) -> &mut Node {
    let bucket = format!("file://{}", node.directory.with_file_name("bucket").display());
    node.flag("--set", format!("remote.storage.url={}", if level >= Feature::BUCKET.level { &bucket } else { "" }));
    node.flag("--set", format!("max.metadata.level={level}"))
}

/// A running cluster whose voters support these levels.
fn founded_by(levels: &[Level], settings: &[&str]) -> Cluster {
    let mut cluster = planned(levels.len() as i32, settings);
    (1..).zip(levels).for_each(|(id, level)| _ = install(&mut cluster[id], *level));
    cluster.start();
    cluster
}

fn restart_on(cluster: &mut Cluster, id: i32, level: Level) {
    cluster[id].stop();
    install(&mut cluster[id], level);
    cluster.start();
}

fn level_on_every_node(cluster: &Cluster, level: Level) {
    cluster.live().for_each(|node| until_eq(|| node.admin().cluster().unwrap().metadata_level, level.0 as i32));
}

/// Uses each feature above [`OLD`] through both APIs, and expects a refusal that names the way on.
fn assert_new_features_are_refused(cluster: &Cluster) {
    let refusal = cluster.try_run(&format!("topic create {}", Feature::TEST_TOPIC)).unwrap_err();
    assert_contains(&refusal, "needs metadata level 1000, and the cluster is at level 1");
    assert_contains(&refusal, "`raftsman cluster upgrade`");
    let mirror = format!("mirror create m --source {}", cluster.ports().spare(1));
    assert_contains(&cluster.try_run(&mirror).unwrap_err(), "`raftsman cluster upgrade`");
    let has_old_node = cluster.live().any(|node| node.flags.last() == Some(&format!("max.metadata.level={OLD}")));
    for line in [
        "topic create tiered -c remote.storage.enable=true",
        "topic alter t -c remote.storage.enable=true",
        "backup create",
        "quota set --client-id c producer_byte_rate=1",
        "config set log.level=warn",
        "group alter g -c share.delivery.count.limit=3",
        "group reset-offsets g --share --topic t --to-earliest --execute",
        "topic create dlq.g -c errors.deadletterqueue.group.enable=true",
        "config set errors.deadletterqueue.auto.create.topics.enable=true",
    ] {
        // A node of the older release has no bucket, and says that first.
        let refusal = cluster.try_run(line).unwrap_err();
        if !(has_old_node && refusal.contains("set remote.storage.url")) {
            assert_contains(&refusal, "`raftsman cluster upgrade`");
        }
    }
    assert!(!cluster.path("bucket").read_dir().is_ok_and(|mut objects| objects.next().is_some()));
    let topic = CreatableTopic::default().with_name(text(Feature::TEST_TOPIC));
    let request =
        CreateTopicsRequest::default().with_topics(vec![topic.with_num_partitions(1).with_replication_factor(1)]);
    for node in cluster.live() {
        assert!(!node.directory.join("journal").exists(), "node {} has begun a journal", node.id);
        assert_eq!(share_version(node), None);
        let refusal = node.client().call(&request).topics.remove(0);
        assert_eq!(refusal.error_code, ResponseError::UnsupportedVersion.code());
        assert_contains(&refusal.error_message.unwrap(), "`raftsman cluster upgrade`");
    }
    let joined = until("the coordinator answers", || {
        let joined = cluster.coordinator("g").client().try_call_at(1, &shares::heartbeat("g", "m", "t"))?;
        let is_moving = shares::outcome(joined.error_code).is_err_and(|error| error.is_retriable());
        (!is_moving).then_some(joined).context("it is moving")
    });
    assert_eq!(joined.error_code, ResponseError::UnsupportedVersion.code());
    assert_contains(&joined.error_message.unwrap(), "`raftsman cluster upgrade`");
}

/// The finalized `share.version`, as a client sees it.
fn share_version(node: &Node) -> Option<i16> {
    let features = node.client().call(&ApiVersionsRequest::default()).finalized_features;
    features.iter().find(|feature| &*feature.name == "share.version").map(|feature| feature.max_version_level)
}

fn use_new_features(cluster: &Cluster) {
    cluster.live().for_each(|node| until_eq(|| share_version(node), Some(1)));
    cluster.create_topic(Feature::TEST_TOPIC, "1:2:3", &[]);
    cluster.create_topic("tiered", "1:2:3", &["remote.storage.enable=true"]);
    cluster.run("backup create");
    cluster.run("quota set --client-id c producer_byte_rate=1");
    cluster.run("config set log.level=info");
    cluster.run("group alter g -c share.delivery.count.limit=3");
    cluster.create_topic("dlq.g", "1:2:3", &["errors.deadletterqueue.group.enable=true"]);

    cluster.create_topic("jobs", "1:2:3", &[]);
    cluster.run("group reset-offsets g --share --topic jobs --to-earliest --execute");
    assert_eq!(cluster.coordinator("g").client().call(&shares::heartbeat("g", "m", "jobs")).error_code, 0);
    let mut client = cluster.leader("jobs").client();
    client.append("jobs", batch("a job"));
    let topic = client.topic("jobs").topic_id;
    let mut member = ShareSession::new(client, "g", "m", topic);
    until("the job is delivered", || member.fetch(1)?.pop().context("it is not"));
    member.acknowledge(&[(0, ACCEPT)]).unwrap();
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug build has the test level")]
fn a_cluster_is_upgraded_goes_back_is_upgraded_again_and_raised_with_no_failed_write() {
    let mut cluster = planned(3, &["metadata.log.max.entries.between.snapshots=10"]);
    cluster.add_broker(4);
    (1..=4).for_each(|id| _ = install(&mut cluster[id], OLD));
    cluster.start();
    cluster.create_topic("t", "1:2:3,2:3:4,3:4:1,4:1:2", &["min.insync.replicas=2"]);
    let load = Load::start(&cluster, "t", 1);
    assert_contains(&cluster.run("cluster upgrade"), "The metadata level is 1, and no node supports a higher one");

    for level in [NEW, OLD, NEW] {
        for id in 1..=4 {
            restart_on(&mut cluster, id, level);
            load.wait_for_progress();
            if id == 2 {
                let refusal = cluster.try_run("cluster upgrade").unwrap_err();
                assert_contains(&refusal, if level == NEW { "node 3,4 supports no" } else { "node 1,2 supports no" });
                assert_new_features_are_refused(&cluster);
            }
        }
        assert_new_features_are_refused(&cluster);
    }
    assert_contains(&cluster.run("cluster upgrade --dry-run"), "Would raise the metadata level from 1 to 1000");
    let status = cluster.run("cluster status");
    assert_contains(&status, "MetadataLevel: 1\n");
    assert_eq!(status.lines().filter(|row| row.contains(VERSION) && row.ends_with(" 1-1000")).count(), 4, "{status}");

    assert_contains(&cluster.run("cluster upgrade"), "Raised the metadata level from 1 to 1000");
    level_on_every_node(&cluster, NEW);
    use_new_features(&cluster);
    load.finish(&cluster);
}

#[test]
fn the_journal_is_used_from_the_moment_that_the_level_allows_it() {
    let mut cluster = founded_by(&[OLD], &[NO_SWEEPS]);
    cluster.create_topic("t", "1", &[]);
    let journals = |cluster: &Cluster| {
        (0..2).for_each(|_| _ = cluster.leader("t").client().append("t", batch("a value")));
        is_journaled(&cluster[1], "a value")
    };
    restart_on(&mut cluster, 1, Feature::JOURNAL.level);
    assert!(!journals(&cluster));
    assert_contains(&cluster.run("cluster upgrade"), "Raised the metadata level from 1 to 2");
    until_eq(|| journals(&cluster), true);
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug build has the test level")]
fn a_new_cluster_starts_at_the_highest_level_that_its_founders_share() {
    level_on_every_node(&founded_by(&[NEW, NEW, OLD], &[]), OLD);
    level_on_every_node(&founded_by(&[NEW; 3], &[]), NEW);
    let mut by_default = planned(1, &[]);
    by_default.start();
    level_on_every_node(&by_default, Level::LATEST);
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug build has the test level")]
fn a_node_below_the_level_stops_and_names_the_release_that_it_needs() {
    // The level reaches the node in an entry, or else in a snapshot.
    for entries_between_snapshots in [1000, 2] {
        let setting = format!("metadata.log.max.entries.between.snapshots={entries_between_snapshots}");
        let mut cluster = founded_by(&[NEW, NEW, OLD], &[&setting]);
        let (directory, old_copy) = (cluster[3].directory.clone(), cluster.path("copy"));
        cluster[3].stop();
        copy_directory(&directory, &old_copy);
        install(&mut cluster[3], NEW);
        cluster.start();
        cluster.run("cluster upgrade");
        use_new_features(&cluster);
        (0..5).for_each(|number| cluster.create_topic(&format!("t{number}"), "1:2:3", &[]));
        let assert_fails = |node: &mut Node| {
            install(node, OLD).spawn();
            let error = node.wait_for_failure();
            assert_contains(&error, "the cluster is at metadata level 1000");
            assert_contains(&error, &format!("run release {VERSION} or later"));
        };

        // Its own disk shows the level.
        cluster[3].stop();
        let before = files_below(&directory);
        assert_fails(&mut cluster[3]);
        assert!(files_below(&directory) == before);

        // Only the Raft leader can tell it.
        std::fs::remove_dir_all(&directory).unwrap();
        copy_directory(&old_copy, &directory);
        assert_fails(&mut cluster[3]);
        assert_fails(cluster.add_broker(4));

        [3, 4].into_iter().for_each(|id| _ = install(&mut cluster[id], NEW));
        cluster.start();
        level_on_every_node(&cluster, NEW);
    }
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug build has the test level")]
fn the_level_is_not_raised_while_a_node_is_down() {
    let mut cluster = founded_by(&[NEW, NEW, OLD], &[]);
    restart_on(&mut cluster, 3, NEW);
    cluster[3].stop();
    assert_contains(&cluster.try_run("cluster upgrade").unwrap_err(), "node 3 is down");
    install(&mut cluster[3], OLD);
    cluster.start();
    level_on_every_node(&cluster, OLD);
}
