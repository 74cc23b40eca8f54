//! Each action, as an administrator does it in a browser as narrow as a phone's.

use raftsman_security::SecurityProtocol;
use raftsman_tests::requests::{self, batch};
use raftsman_tests::{Browser, Cluster, read_all, until_eq};

use super::{logged_in, topic_id};
use crate::assert_contains;
use crate::groups::{commit, committed};
use crate::security::secured;

#[test]
#[ignore = "needs Chromium"]
fn an_administrator_does_each_action_and_is_named_in_the_audit_trail() {
    let (cluster, _) = secured(2, SecurityProtocol::SaslPlaintext, &["group.initial.rebalance.delay.ms=0"]);
    cluster.create_topic("piled", "1,1,1,1,1,1", &[]);
    // The browser uses the node that the checks ask, since another may not yet show a change.
    let mut browser = logged_in(&cluster, cluster.credentials());
    browser.narrow();
    browser.open(cluster.ports().admin(1), "/topics");
    browser.see(".user", "admin");
    for action in [create, configure, write, reset, rebalance, delete] {
        action(&cluster, &mut browser);
    }
    assert!(browser.errors.is_empty(), "{:?}", browser.errors);

    let logs = || cluster[1].log() + &cluster[2].log();
    for event in [
        "topic orders has 2 partitions",
        "retention.ms=3600000",
        "topic orders has had a record written (partition 1, offset 0)",
        r#"group "a&b" has had offsets reset (piled-0 to 3)"#,
        "piled-",
        "topic orders is gone",
    ] {
        let is_named =
            |line: &str| line.contains(event) && line.contains(r#"principal="User:admin" address=127.0.0.1"#);
        until_eq(|| logs().lines().any(is_named).then_some(event), Some(event));
    }
    assert!(!logs().contains("confidential"));
}

fn create(cluster: &Cluster, browser: &mut Browser) {
    browser.follow("Create a topic");
    browser.fill("name", " orders ");
    browser.fill("partitions", "2");
    browser.fill("config.retention.ms", "ninety days");
    browser.fill("config.compression.type", "zstd");
    browser.follow("Create the topic");
    browser.see("[role=alert]", r#""ninety days" cannot be retention.ms"#);
    assert_eq!(["partitions", "config.compression.type"].map(|name| browser.value(name)), ["2", "zstd"]);
    browser.assert_usable();

    browser.fill("config.retention.ms", "90d");
    browser.follow("Create the topic");
    browser.see(".done", "The topic has been created");
    browser.see(".changed tr", "retention.ms 90 days 7776000000 7 days");
    assert_contains(&cluster.run("topic describe orders"), "compression.type=zstd,retention.ms=7776000000");
}

fn configure(cluster: &Cluster, browser: &mut Browser) {
    browser.follow("Configure");
    assert_eq!(browser.value("config.retention.ms"), "90 days");
    browser.fill("config.retention.ms", "1h");
    browser.fill("config.compression.type", "");
    // What someone else sets while the form is open must stay.
    cluster.run("topic alter orders -c max.message.bytes=5000");
    browser.follow("Review the changes");
    browser.follow("Back");
    assert_eq!(browser.value("config.retention.ms"), "1h");
    browser.follow("Review the changes");
    browser.see("tr", "90 days 7776000000 1 hour 3600000");
    browser.see("#consequences", "Records older than 1 hour will be deleted");
    browser.assert_usable();

    browser.evaluate("document.querySelector('form').noValidate = true").unwrap();
    browser.follow("Apply the changes");
    browser.see("[role=alert]", "not confirmed");
    assert_contains(&cluster.run("topic describe orders"), "retention.ms=7776000000");
    browser.click("[name=confirmed]");
    browser.follow("Apply the changes");
    browser.see(".done", "The topic has been changed");
    assert_contains(&cluster.run("topic describe orders"), "Configs: max.message.bytes=5000,retention.ms=3600000");
}

fn write(cluster: &Cluster, browser: &mut Browser) {
    browser.follow("Write a record");
    let value = "\n{\n  \"confidential\": \"</textarea>é\"\n}";
    browser.fill("key", "confidential-key");
    browser.fill("value", value);
    browser.fill("partition", "1");
    browser.fill("headers", "trace=a=b\n\nconfidential");
    browser.follow("Write the record");
    browser.see("[role=alert]", "Line 3 of the headers is not NAME=VALUE");
    assert_eq!(browser.value("value"), value);
    browser.assert_usable();

    browser.fill("headers", "trace=a=b\nconfidential=yes\n");
    browser.follow("Write the record");
    browser.see("[role=status]", "in partition 1, at offset 0");
    browser.fill("key", "gone");
    browser.fill("partition", "1");
    browser.click("[name=tombstone]");
    browser.follow("Write the record");
    browser.see("[role=status]", "in partition 1, at offset 1");
    let keys = Vec::from_iter(read_all(cluster, "orders", 1).into_iter().map(|entry| entry.key));
    assert_eq!(
        (keys, &*read_all(cluster, "orders", 1)[0].value),
        (vec!["confidential-key".into(), "gone".into()], value)
    );
}

fn reset(cluster: &Cluster, browser: &mut Browser) {
    let append = |records| (0..records).for_each(|_| _ = cluster.leader("piled").client().append("piled", batch("v")));
    append(3);
    commit(cluster, "a&b", "piled", 0);
    browser.open(cluster.ports().admin(1), "/groups");
    browser.follow("a&b");
    browser.follow("Reset offsets");
    browser.fill("to", "latest");
    browser.follow("Preview");
    browser.see("#preview tr", "piled 0 0 3 skips 3");
    browser.assert_usable();
    assert_eq!(committed(cluster, "a&b"), ["piled@0"]);

    commit(cluster, "a&b", "piled", 1);
    browser.follow("Reset the offsets");
    browser.see("[role=alert]", "the group has committed in piled-0");
    assert_eq!(browser.value("to"), "latest");
    browser.assert_usable();
    browser.follow("Preview");
    // These records were not in the preview, so they are not skipped.
    append(2);
    browser.follow("Reset the offsets");
    browser.see(".done", "offsets have been reset");
    assert_eq!(committed(cluster, "a&b"), ["piled@3"]);

    let mut member = cluster.coordinator("a&b").client();
    member.call_at(3, &requests::join("a&b", b""));
    browser.follow("Reset offsets");
    browser.see(".banner", "The group is running");
    browser.follow("Preview");
    browser.see("[role=alert]", "has members; stop them first");
}

fn rebalance(cluster: &Cluster, browser: &mut Browser) {
    let replicas = || Vec::from_iter(cluster.admin().partitions("piled").unwrap().into_iter().map(|one| one.replicas));
    browser.open(cluster.ports().admin(1), "/nodes");
    browser.follow("Rebalance");
    browser.click("summary");
    browser.see("details tr", "1 → 2");
    browser.assert_usable();
    assert_eq!(replicas(), [[1]; 6]);

    browser.fill("throttle", "fast");
    browser.follow("Start the rebalance");
    browser.see("[role=alert]", r#""fast" is no size"#);
    let rows = "[...document.querySelectorAll('details tr')].map(row => row.textContent)";
    let planned = browser.evaluate(&format!("{rows}.filter(row => row.startsWith('piled')).length")).unwrap();
    // A topic that comes after the plan is no part of it.
    cluster.create_topic("later", "1,1,1,1", &[]);
    browser.fill("throttle", "50MiB");
    browser.follow("Start the rebalance");
    browser.see(".done", "The rebalance has begun");
    until_eq(|| cluster.admin().reassignments().len(), 0);
    assert!(planned != 0 && planned == replicas().iter().filter(|replicas| **replicas == [2]).count(), "{planned}");
    assert!(cluster.admin().partitions("later").unwrap().iter().all(|partition| partition.replicas == [1]));
}

fn delete(cluster: &Cluster, browser: &mut Browser) {
    browser.open(cluster.ports().admin(1), "/topics/orders");
    browser.follow("Delete");
    browser.fill("name", "order");
    browser.follow("Delete the topic");
    browser.see("[role=alert]", r#""order" is not the topic's name"#);
    browser.assert_usable();

    cluster.run("topic delete orders");
    cluster.create_topic("orders", "1", &[]);
    let id = topic_id(cluster, "orders");
    until_eq(|| cluster[1].get("/topics/orders/delete").body.contains(&id), true);
    browser.fill("name", "orders");
    browser.follow("Delete the topic");
    browser.see("[role=alert]", "has been created again");
    assert_eq!(browser.value("name"), "");
    assert_contains(&cluster.run("topic list"), "orders");

    browser.fill("name", "orders");
    browser.follow("Delete the topic");
    browser.see(".done", "The topic has been deleted");
    assert_eq!(cluster[1].get("/topics/orders").status, 404);
}
