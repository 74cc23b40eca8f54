//! Share groups in backups and mirrors.

use raftsman_tests::shares::{self, ACCEPT, REJECT, RELEASE};
use raftsman_tests::{Cluster, until_eq};

use super::{append, create_group, receive, session, wait_for_position};
use crate::groups::{commit, committed};
use crate::{assert_contains, running, values};

fn mirror(source: &Cluster, flags: &str) -> String {
    format!("mirror create m {flags}--source {}", source[1].kafka_address())
}

#[test]
fn a_restored_group_goes_on_with_what_was_unfinished_at_the_cut() {
    let bucket = tempfile::tempdir().unwrap();
    let url = format!("file://{}", bucket.path().display());
    let source = running(1, &[&format!("remote.storage.url={url}")]);
    source.create_topic("t", "1", &[]);
    create_group(
        &source,
        &["errors.deadletterqueue.topic.name=dlq.t", "errors.deadletterqueue.copy.record.enable=true"],
    );
    source.run("group reset-offsets ahead --share --topic t --to-earliest --execute");
    source.run("group reset-offsets taken --share --topic t --to-earliest --execute");
    assert_eq!(source[1].client().call(&shares::alter_offsets("ahead", "t", 99)).error_code, 0);
    append(&source, &["done", "released", "accepted", "rejected", "locked"]);
    let mut member = session(&source, "m");
    receive(&mut member);
    member.acknowledge(&[(0, ACCEPT), (1, RELEASE), (2, ACCEPT), (3, REJECT)]).unwrap();
    source.run("backup create");
    member.acknowledge(&[(4, ACCEPT)]).unwrap();

    let target = running(1, &[]);
    target.create_topic("own", "1", &[]);
    commit(&target, "taken", "own", 0);
    let restored = target.spawn(&format!("backup restore --from {url}"));
    restored.wait_for_output(r#"group "taken" is of another kind here"#);
    assert_eq!(committed(&target, "taken"), ["own@0"]);
    let ahead = target[1].client().call(&shares::describe_offsets("ahead"));
    assert_eq!(ahead.groups[0].topics[0].partitions[0].start_offset, 5);
    wait_for_position(&target, (1, 3));
    let mut member = session(&target, "m");
    assert_eq!(receive(&mut member), ["released 2", "locked 1"]);
    member.acknowledge(&[(1, ACCEPT), (4, ACCEPT)]).unwrap();
    target.create_topic("dlq.t", "1", &["errors.deadletterqueue.group.enable=true"]);
    wait_for_position(&target, (5, 0));
    assert_eq!(values(&target, "dlq.t"), ["rejected"]);
}

#[test]
fn a_mirror_copies_start_offsets_as_far_as_the_records_go() {
    let (source, target) = (running(1, &[]), running(1, &[]));
    source.create_topic("t", "1", &[]);
    append(&source, &["a", "b", "c"]);
    create_group(&source, &[]);
    assert_eq!(source[1].client().call(&shares::alter_offsets("g", "t", 99)).error_code, 0);
    // The same id is a share group here, and that must not keep the other groups from being copied.
    ["clash", "plain"].into_iter().for_each(|group| commit(&source, group, "t", 1));
    until_eq(|| target.coordinator("clash").client().call(&shares::heartbeat("clash", "m", "own")).error_code, 0);
    target.spawn(&mirror(&source, "--dry-run ")).wait_for_output("get only their start offsets");
    target.run(&mirror(&source, ""));
    wait_for_position(&target, (3, 0));

    source.run("group reset-offsets g --to-earliest --execute");
    let mut member = session(&source, "m");
    receive(&mut member);
    member.acknowledge(&[(0, ACCEPT), (2, ACCEPT)]).unwrap();
    target.run("mirror promote m");
    assert_eq!(committed(&target, "plain"), ["t@1"]);
    assert_contains(&target.run("group describe g"), "Protocol: share");
    assert_eq!(receive(&mut session(&target, "m")), ["b 1", "c 1"]);
}
