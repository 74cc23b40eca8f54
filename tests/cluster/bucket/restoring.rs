//! What a restore brings back, and where.

use std::fs;

use kafka_protocol::ResponseError::{LeaderNotAvailable, NotLeaderOrFollower};
use raftsman_ids::Timestamp;
use raftsman_security::SecurityProtocol;
use raftsman_security::sasl::Mechanism;
use raftsman_tests::requests::{self, ALL, BROKER, LATEST, batch, batch_at};
use raftsman_tests::{Cluster, entries, until_eq};

use super::{
    TINY_SEGMENTS, back_up, block_with, bounds, brokers, delete_topics, fill_tiered, read, restore, start_at, url,
    wait_for_problem, with_bucket, write,
};
use crate::configs::alter;
use crate::groups::{commit, committed};
use crate::{assert_contains, running, with_one_voter};

/// Checks that a topic on node 1 gives clients nothing, takes nothing, and tells them to try again.
#[track_caller]
pub(super) fn assert_closed(cluster: &Cluster, topic: &str) {
    let mut client = cluster[1].client();
    let (described, fetched) = (client.topic(topic), client.fetch(topic, 0));
    assert!(described.partitions.iter().all(|one| one.leader_id.0 == -1), "{described:?}");
    assert_eq!(entries(&fetched.records.unwrap_or_default()), []);
    let (listed, produced) = (client.list_offset(topic, LATEST), client.produce(topic, batch("early"), ALL));
    for error in [fetched.error_code, listed.error_code, produced.error_code] {
        assert!([LeaderNotAvailable.code(), NotLeaderOrFollower.code()].contains(&error), "the error is {error}");
    }
}

#[test]
fn a_deleted_topic_comes_back_with_its_offsets_and_those_that_exist_are_refused_by_name() {
    let cluster = with_bucket(1, &[]);
    for topic in ["lost", "lost-not", "emptied"] {
        cluster.create_topic(topic, "1", &[]);
        write(&cluster, topic, "abc");
        commit(&cluster, "g", topic, 2);
    }
    cluster.run("topic delete-records lost --partition 0 --before-offset 1");
    cluster.run("topic delete-records emptied --partition 0 --before-offset 3");
    back_up(&cluster);
    delete_topics(&cluster, &["lost", "emptied"]);
    commit(&cluster, "g", "lost-not", 3);
    until_eq(|| committed(&cluster, "g"), ["lost-not@3"]);
    // The newest backup lacks the topics, so the one before it is used.
    let newest = back_up(&cluster).id;

    let refusal = |flags: &str| cluster.try_run(&restore(&cluster, flags)).unwrap_err();
    assert_contains(&refusal(""), "already exist here: lost-not;");
    assert_contains(&refusal("--topics los"), "no backup has a topic");
    assert_contains(&refusal(&format!("--topics lost --backup {newest}")), "has no topic");
    assert_contains(&refusal("--backup yesterday"), "there is no backup");
    cluster.run(&restore(&cluster, "--topics lost|emptied"));
    assert_eq!([bounds(&cluster, "lost"), bounds(&cluster, "emptied")], [[1, 3], [3, 3]]);
    assert_eq!(committed(&cluster, "g"), ["emptied@2", "lost-not@3", "lost@2"]);
    ["lost", "emptied"].into_iter().for_each(|topic| write(&cluster, topic, "d"));
    assert_eq!([read(&cluster, "lost"), read(&cluster, "emptied")], ["bcd", "d"]);
}

#[test]
fn a_restore_that_stops_halfway_shows_clients_nothing_and_resumes_after_a_crash() {
    let source = with_bucket(1, &[]);
    for (topic, letters) in [("long", "abcdefghijkl"), ("short", "z")] {
        source.create_topic(topic, "1", &[TINY_SEGMENTS]);
        write(&source, topic, letters);
    }
    back_up(&source);
    let (block, aside) = (block_with(&source, "k"), source.path("aside"));
    fs::rename(&block, &aside).unwrap();

    let mut target = running(1, &[]);
    let failure = target.try_run(&restore(&source, "")).unwrap_err();
    ["long-0 cannot be restored", "is missing"].into_iter().for_each(|part| assert_contains(&failure, part));
    assert!(!target[1].replica("long-0").values().is_empty());
    ["long", "short"].into_iter().for_each(|topic| assert_closed(&target, topic));
    target[1].kill();
    target[1].start();
    wait_for_problem(&target, &["not fully restored", "long, short"]);
    ["long", "short"].into_iter().for_each(|topic| assert_closed(&target, topic));
    fs::write(target.path("none.toml"), "[topics]").unwrap();
    assert_contains(&target.run("apply none.toml --prune --yes"), "topic long: it is being restored");

    // It goes on with the backup that it began with, and does not need again what it has.
    fs::rename(&aside, &block).unwrap();
    write(&source, "short", "Z");
    back_up(&source);
    fs::remove_file(block_with(&source, "a")).unwrap();
    target.run(&restore(&source, ""));
    assert_eq!([read(&target, "long"), read(&target, "short")], ["abcdefghijkl", "z"]);
    target.wait_until_healthy();
}

#[test]
fn a_backup_fits_more_brokers_and_fewer_and_keeps_its_own_retention() {
    let source = with_bucket(2, &["log.retention.ms=-1"]);
    fill_tiered(&source, "tiered", "1:2,2:1,1:2", "abc");
    source.create_topic("old", "1:2", &["min.insync.replicas=2", TINY_SEGMENTS]);
    ["d", "e"].into_iter().for_each(|old| _ = source[1].client().append("old", batch_at(Timestamp(1000), old)));
    back_up(&source);

    // A restored topic has no fewer replicas than a new one would.
    for nodes in [1, 3] {
        let target = with_one_voter(nodes, &[]);
        assert_contains(&target.run(&restore(&source, "")), "whole on its disks: tiered");
        let partitions = target.wait_until_replicated("tiered");
        assert_eq!(Vec::from_iter(partitions.iter().map(|one| one.replicas.len())), [nodes as usize; 3]);
        assert!((1..=nodes).all(|id| partitions.iter().any(|one| one.replicas.contains(&id))), "{partitions:?}");
        partitions[0]
            .replicas
            .iter()
            .for_each(|id| assert_eq!(target[*id].replica("tiered-0").values().concat(), "abc"));
        assert_contains(&target.run("topic describe old"), "retention.ms=-1");
        write(&target, "old", "f");
        assert_eq!([read(&target, "tiered"), read(&target, "old")], ["abc", "def"]);
    }
}

#[test]
fn users_acls_quotas_defaults_and_mirrors_come_back_with_a_whole_restore_only() {
    let secured = || {
        let mut cluster = brokers(1, &[]);
        cluster.secure(SecurityProtocol::SaslPlaintext);
        cluster
    };
    let (origin, mut source, mut target) = (running(1, &[]), secured(), secured());
    start_at(&url(&source), &mut source, 1);
    origin.create_topic("copied", "1", &[]);
    write(&origin, "copied", "ab");
    source.run(&format!("mirror create m --source {}", origin[1].kafka_address()));
    until_eq(|| source[1].replica("copied-0").values(), ["a", "b"]);
    source.create_topic("own", "1", &[]);
    write(&source, "own", "x");
    fs::write(source.path("password"), "anns-secret").unwrap();
    source.run("user create ann --new-password-file password");
    source.run("acl add --allow ann --operation Read --topic own");
    source.run("quota set --for-user ann request_percentage=250");
    source.run("group alter jobs -c share.delivery.count.limit=3");
    alter(&source[1], BROKER, "", &["message.max.bytes=5000"]);
    back_up(&source);
    source[1].kill();

    target.start();
    let ann = target.credentials().with_login(Mechanism::Plain, "ann", "anns-secret");
    target.run(&restore(&source, "--topics own"));
    assert!(target[1].client_as(&ann).is_err());
    delete_topics(&target, &["own"]);
    target.run(&restore(&source, ""));
    assert_contains(&target.run("quota list --for-user ann"), "request_percentage  250");
    assert_contains(&target.run("group describe jobs"), "Configs: share.delivery.count.limit=3");
    let mut client = target[1].client_as(&ann).unwrap();
    assert_eq!(entries(&client.fetch("own", 0).records.unwrap())[0].value, "x");
    assert_ne!(client.fetch("copied", 0).error_code, 0);
    target.create_topic("new", "1", &[]);
    assert_eq!(
        [4000, 6000].map(|size| target[1].client().produce("new", batch(vec![0; size]), ALL).error_code == 0),
        [true, false]
    );
    write(&origin, "copied", "c");
    until_eq(|| read(&target, "copied"), "abc");
    target.run("mirror promote m");
    assert_eq!(target[1].client().append("copied", batch("d")), 3);
}

#[test]
fn hundreds_of_topics_and_groups_go_through_one_backup() {
    let (source, names) = (with_bucket(1, &[]), Vec::from_iter((0..200).map(|number| format!("t{number}"))));
    let (admin, mut client) = (source.admin(), source[1].client());
    for name in &names {
        admin.create_topic(name, "1", &[]);
        until_eq(|| client.produce(name, batch(name), ALL).error_code, 0);
        until_eq(|| client.call(&requests::offset_commit(name, name, 1)).topics[0].partitions[0].error_code, 0);
    }
    let backup = back_up(&source);
    assert_eq!([backup.topics, backup.groups], [200; 2]);

    let target = running(1, &[]);
    target.run(&restore(&source, ""));
    let mut client = target[1].client();
    for name in &names {
        assert_eq!(entries(&client.fetch(name, 0).records.unwrap())[0].value, *name);
        let topics = client.call_at(7, &requests::offset_fetch(name)).topics;
        assert_eq!(
            Vec::from_iter(topics.iter().map(|it| (it.name.as_str(), it.partitions[0].committed_offset))),
            [(&**name, 1)]
        );
    }
}
