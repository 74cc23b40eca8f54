//! The console, in a browser and over plain HTTP.

use anyhow::Context;
use raftsman_tests::requests::keyed;
use raftsman_tests::shares::{self, ACCEPT, REJECT, ShareSession};
use raftsman_tests::{Browser, until, until_eq};

use super::{MARKUP, SHORT_WINDOW, append, commit, stuck_member};
use crate::{assert_contains, running, with_one_voter};

#[test]
#[ignore = "needs Chromium"]
fn a_browser_opens_each_page_and_sees_a_node_die() {
    let mut cluster = running(3, &[SHORT_WINDOW]);
    cluster.create_topic("orders", "1:2:3,2:3:1,3:1:2", &["retention.ms=9000000"]);
    cluster.leader("orders").client().append("orders", keyed(MARKUP, Some("<script>alert(2)</script>")));
    append(&cluster, "orders", 30);
    commit(&cluster, MARKUP, "orders", 1);
    let member = stuck_member(&cluster, MARKUP, "orders");
    let (mut browser, console) = (Browser::start(&cluster), cluster.ports().admin(2));

    browser.open(console, "/groups");
    browser.see("tbody tr", "stalled");
    browser.screenshot("groups");
    browser.click("a.name");
    browser.see("h1", "<img src=x onerror=alert(1)>");
    browser.see("tbody tr", "rdkafka");
    browser.screenshot("group");
    browser.click("a[href*=records]");
    browser.see(".records li:first-child .place", "0 · 1");
    browser.open(console, "/topics/orders/records");
    browser.see(".records", "<script>alert(2)</script>");
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, main script').length").unwrap(), 0);
    browser.screenshot("records");
    browser.click("h1 a[href='/topics/orders']");
    browser.see(".changed tr", "150 minutes 9000000");
    drop(member);

    browser.open(console, "/");
    browser.see(".banner", "Healthy");
    browser.see(".node", "Raft leader");
    browser.see(".chart", "Records in");
    browser.evaluate("window.neverReloaded = true").unwrap();
    cluster[1].kill();
    browser.see("#node-1", "down");
    browser.see(".banner", "node 1 is down");
    browser.see("#events", "orders-0: leader 1 → 2");
    browser.see("#events", "because the heartbeats of node 1 stopped");
    assert_eq!(browser.evaluate("window.neverReloaded").unwrap(), true);
    browser.screenshot("overview");

    browser.click("nav a[href='/topics']");
    browser.follow("Replicas");
    browser.see(".map tbody tr", "3 under-replicated");
    browser.screenshot("topics");
    browser.click("a.name");
    browser.see("td.replica", "down");
    browser.screenshot("topic");
    cluster[2].kill();
    browser.see(".lost", "This node does not answer");
    browser.open(cluster.ports().admin(3), "/");
    browser.see(".banner", "there is no Raft quorum");
    assert!(browser.errors.is_empty(), "{:?}", browser.errors);
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_sees_a_share_group_and_why_its_dead_letters_wait() {
    let cluster = running(1, &[SHORT_WINDOW]);
    cluster.create_topic("jobs", "1,1", &[]);
    append(&cluster, "jobs", 30);
    commit(&cluster, "audit", "jobs", 30);
    cluster.run("group alter workers -c errors.deadletterqueue.topic.name=dlq.jobs");
    cluster.run("group reset-offsets workers --share --topic jobs --to-earliest --execute");
    let mut client = cluster[1].client();
    ["a", "b", "c"].into_iter().for_each(|member| _ = client.call(&shares::heartbeat("workers", member, "jobs")));
    let topic = client.topic("jobs").topic_id;
    let mut member = ShareSession::new(client, "workers", "a", topic);
    until("records are delivered", || member.fetch(10)?.pop().context("none is"));
    member.acknowledge(&[(0, ACCEPT), (1, REJECT), (2, ACCEPT)]).unwrap();

    let mut browser = Browser::start(&cluster);
    browser.open(cluster.ports().admin(1), "/groups");
    browser.see("tbody tr:first-child", "dead letters stuck");
    browser.screenshot("share-groups");
    browser.click("a.name");
    browser.see(".banner", r#"topic "dlq.jobs" does not exist"#);
    browser.see(".stats div", "28");
    browser.screenshot("share-group");
    assert!(browser.errors.is_empty(), "{:?}", browser.errors);
}

#[test]
fn topics_are_paged_and_found_and_a_move_shows_its_progress() {
    let cluster = with_one_voter(2, &[]);
    (0..55).for_each(|number| cluster.admin().create_topic(&format!("t{number:02}"), "1", &[]));
    let page = |path| cluster[1].get(path).body;
    let listed = |path| ["t00", "t49", "t50"].map(|name| page(path).contains(&format!(">{name}</a>")));
    assert_eq!(listed("/topics"), [true, true, false]);
    assert_eq!(listed("/topics?page=2"), [false, false, true]);
    assert_eq!(listed("/topics?q=T4"), [false, true, false]);

    (0..3).for_each(|_| _ = cluster.leader("t00").client().append("t00", keyed("k", Some(&"v".repeat(900_000)))));
    let plan = r#"{"version":1,"partitions":[{"topic":"t00","partition":0,"replicas":[2]}]}"#;
    std::fs::write(cluster.path("plan.json"), plan).unwrap();
    cluster.run("reassign execute --reassignment-json-file plan.json --throttle 1");
    for path in ["/", "/topics", "/topics/t00"] {
        until_eq(|| page(path).contains(r#"1 → 2</td><td class="nowrap"><progress"#), true);
    }
}

#[test]
fn a_wrong_address_is_explained() {
    let cluster = running(1, &[]);
    for (path, status, cause) in [
        ("/topics/missing", 404, "missing"),
        ("/topics?page=x", 400, "invalid digit"),
        ("/group?id=%3Cb%3E", 404, "&lt;b&gt;&quot; does not exist"),
    ] {
        let response = cluster[1].get(path);
        assert_eq!(response.status, status, "{path}");
        assert_contains(&response.body, cause);
        assert_contains(&response.headers, "content-security-policy: default-src 'none'; script-src 'self';");
    }
}
