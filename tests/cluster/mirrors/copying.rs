//! What a mirror copies while all is well.

use anyhow::ensure;
use kafka_protocol::ResponseError::PolicyViolation;
use kafka_protocol::messages::SyncGroupRequest;
use raftsman_ids::Timestamp;
use raftsman_records::Codec;
use raftsman_tests::requests::{self, ALL, JOIN_AT_ONCE, batch, batch_at, text, zeros};
use raftsman_tests::{Cluster, TxnProducer, read_all, read_uncommitted, until, until_eq};

use super::{bounds, create, describe, fill, pair, wait_for_status, wait_until_copied, write};
use crate::cleanup::{EAGER, stored, write_keys};
use crate::groups::{commit, committed};
use crate::{assert_contains, running, transactions, values};

#[test]
fn batches_keep_their_bytes_offsets_and_gaps_and_only_a_promotion_lets_writers_in() {
    let (source, target) = pair();
    fill(&source, "plain", "abc");
    source.run("topic delete-records plain --partition 0 --before-offset 2");
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        source[1].client().append("plain", zeros(codec, 2, 100));
    }
    source.create_topic("stamped", "1", &["message.timestamp.type=LogAppendTime"]);
    source[1].client().append("stamped", batch_at(Timestamp(5), "v"));
    source.create_topic("sparse", "1", &EAGER);
    write_keys(&source, "sparse", "aabacccbd");
    until_eq(|| stored(&source, 1, "sparse"), [3, 6, 7, 8]);
    source.create_topic("decided", "1", &[]);
    let mut producer = TxnProducer::start(&source, "x");
    for (value, commits) in [("aborted", false), ("kept", true)] {
        transactions::append(&source, &producer, "decided", value);
        transactions::end(&source, &mut producer, commits);
    }
    until_eq(|| bounds(&source, "decided"), [(0, 4)]);

    assert_contains(&target.run(&create(&source, "m")), "4 topics");
    for topic in ["plain", "stamped", "sparse", "decided"] {
        wait_until_copied(&source, &target, topic);
        assert_eq!(read_uncommitted(&target, topic, 0), read_uncommitted(&source, topic, 0), "{topic}");
    }
    for (partition, start) in [("plain-0", 2), ("stamped-0", 0), ("decided-0", 0)] {
        let checksums = |cluster: &Cluster| {
            let headers =
                cluster[1].replica(partition).headers().into_iter().filter(|one| one.base_offset().0 >= start);
            Vec::from_iter(headers.map(|header| (header.base_offset(), header.crc())))
        };
        assert_eq!(checksums(&target), checksums(&source), "{partition}");
    }
    assert_eq!(values(&target, "decided"), ["kept"]);
    assert_contains(&target.run("mirror verify m"), "in 4 partitions");

    let refusal = target[1].client().produce("plain", batch("early"), ALL);
    assert_eq!(refusal.error_code, PolicyViolation.code());
    assert_contains(&refusal.error_message.unwrap(), "raftsman mirror promote");
    let refusal = crate::console::writing::write(&target[1], "plain", "early").unwrap_err();
    assert_contains(refusal.message(), "raftsman mirror promote");
    for line in ["topic delete-records plain --partition 0 --before-offset 3", "topic alter plain --partitions 2"] {
        assert_contains(&target.try_run(line).unwrap_err(), "mirror");
    }
    std::fs::write(target.path("none.toml"), "[topics]").unwrap();
    let pruned = target.run("apply none.toml --prune --yes");
    assert_contains(&pruned, "topic plain: it is mirrored");
    assert_contains(&pruned, "There is nothing to change.");

    assert_contains(&target.run("mirror promote m"), "Promoted 4 topics, with all that the source has");
    assert_eq!(target[1].client().append("plain", batch("first here")), 11);
    assert_eq!(bounds(&source, "plain"), [(2, 11)]);
    assert_contains(&target.run("mirror promote m"), "No topic was left");
}

#[test]
fn log_starts_partitions_configs_and_later_topics_follow_the_source() {
    let (source, target) = (running(1, &["log.retention.ms=-1"]), running(1, &["log.retention.ms=1"]));
    source.create_topic("t", "1", &["flush.ms=5", "segment.ms=9000000"]);
    write(&source, "t", "abc");
    target.run(&create(&source, "m --topics t|later"));
    wait_until_copied(&source, &target, "t");
    assert_contains(&target.run("topic describe t"), "Configs: flush.ms=5,retention.ms=-1,segment.ms=9000000 ");

    target.run("topic alter t -c flush.messages=9");
    source.run("topic delete-records t --partition 0 --before-offset 2");
    source.run("topic alter t --partitions 2 -c flush.ms=6 --delete-config segment.ms");
    source.wait_until_replicated("t");
    source[1].client().call(&requests::produce_to("t", 1, batch("added"), ALL));
    // Only a part of the first name matches.
    ["t2", "later"].into_iter().for_each(|topic| fill(&source, topic, "z"));
    until_eq(|| ["t", "later", "t2"].map(|topic| bounds(&target, topic)), [vec![(2, 3), (0, 1)], vec![(0, 1)], vec![]]);
    assert_eq!(read_all(&target, "t", 1)[0].value, "added");
    assert_contains(&target.run("topic describe t"), "Configs: flush.messages=9,flush.ms=6,retention.ms=-1 ");
    let refusal = target[1].client().call(&requests::produce_to("t", 1, batch("early"), ALL));
    assert_eq!(refusal.responses[0].partition_responses[0].error_code, PolicyViolation.code());
}

#[test]
fn offsets_are_clamped_and_lose_their_epoch_and_a_group_that_reads_here_keeps_its_own() {
    let (source, target) = (running(1, &[]), running(1, &["group.initial.rebalance.delay.ms=0"]));
    fill(&source, "t", "abcde");
    let mut noted = requests::offset_commit("plain", "t", 2);
    noted.topics[0].partitions[0].committed_leader_epoch = 77;
    noted.topics[0].partitions[0].committed_metadata = Some(text("note"));
    source.coordinator("plain").client().call(&noted);
    let groups = ["plain", "ahead", "joined", "assigned", "unmatched"];
    groups[1..].iter().zip([99, 1, 1, 1]).for_each(|(group, offset)| commit(&source, group, "t", offset));
    target.run(&create(&source, "m --groups plain|ahead|joined|assigned"));
    let offsets = || groups.map(|group| committed(&target, group).concat());
    until_eq(offsets, ["t@2", "t@5", "t@1", "t@1", ""]);
    let copied = target[1].client().call_at(7, &requests::offset_fetch("plain")).topics[0].partitions.remove(0);
    assert_eq!((copied.committed_leader_epoch, copied.metadata), (-1, Some(text("note"))));

    let joined = target[1].client().call_at(JOIN_AT_ONCE, &requests::join("joined", b""));
    let sync = SyncGroupRequest::default().with_group_id(text("joined")).with_member_id(joined.member_id);
    assert_eq!(target[1].client().call_at(1, &sync.with_generation_id(joined.generation_id)).error_code, 0);
    commit(&target, "assigned", "t", 2);
    write(&source, "t", "f");
    // A reset at the source moves a copied offset back too.
    [("joined", 4), ("assigned", 4), ("plain", 0)]
        .into_iter()
        .for_each(|(group, offset)| commit(&source, group, "t", offset));
    wait_for_status(&target, &[r#""joined" has read here"#, r#""assigned" has read here"#]);
    until_eq(offsets, ["t@0", "t@6", "t@1", "t@2", ""]);

    commit(&source, "plain", "t", 6);
    assert_contains(&target.run("mirror promote m"), r#""joined" has read here"#);
    assert_eq!(offsets(), ["t@6", "t@6", "t@1", "t@2", ""]);
}

#[test]
fn a_throttled_mirror_shows_its_lag_everywhere_and_catches_up_once_it_is_let() {
    let (source, target) = pair();
    source.create_topic("t", "1", &[]);
    (0..8).for_each(|_| _ = source[1].client().append("t", batch(vec![0; 900_000])));
    target.run(&create(&source, "m --throttle 1"));
    let lag = until("the lag is known", || {
        let (lag, copied) = (describe(&target, "m")?.lag_records, bounds(&target, "t")[0].1);
        ensure!(copied > 0 && lag == 8 - copied, "it is {lag}, with {copied} copied");
        Ok(lag)
    });
    assert_contains(
        &target.try_run("mirror verify m").unwrap_err(),
        &format!("t-0 differs from the source at offset {}", 8 - lag),
    );
    assert_contains(&target.run("mirror status m"), &format!("Lag: {lag} record"));
    assert_contains(
        &target[1].get("/metrics").body,
        &format!(r#"_mirror_lag_records{{mirror="m",partition="0",topic="t"}} {lag}"#),
    );
    assert_contains(&target[1].get("/").body, &source[1].kafka_address().to_string());

    target.run("mirror alter m --throttle 0");
    until_eq(|| describe(&target, "m").unwrap().lag_records, 0);
    assert_contains(&target.run("mirror verify m"), "the same 8 records");
}

#[test]
fn the_configs_of_the_chosen_groups_follow_the_source() {
    let (source, target) = pair();
    fill(&source, "t", "a");
    ["jobs", "other"]
        .iter()
        .for_each(|group| _ = source.run(&format!("group alter {group} -c share.delivery.count.limit=3")));
    target.run(&create(&source, "m --groups jo.*"));
    until_eq(|| crate::group_configs::configured_groups(&target), vec!["jobs".to_owned()]);
    source.run("group alter jobs -c share.auto.offset.reset=earliest --unset share.delivery.count.limit");
    target.run("mirror promote m");
    assert!(target.run("group describe jobs").trim_end().ends_with("\nConfigs: share.auto.offset.reset=earliest"));
}
