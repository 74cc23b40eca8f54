//! What the pages show, at a phone's width, by keyboard, and while nodes are down.

use kafka_protocol::messages::CreateAclsRequest;
use raftsman_tests::requests::{batch, text};
use raftsman_tests::{Browser, TxnProducer, until_eq};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::groups::commit;
use crate::security::{acl, set_password};
use crate::{assert_contains, running};

/// A name that is too long for a phone, and would do harm if it were taken for anything but text.
fn awkward() -> String {
    format!("<img/src=x>\"'&user=#{}", "W".repeat(150))
}

#[test]
#[ignore = "needs Chromium"]
fn every_page_fits_a_phone_and_shows_names_as_text() {
    let cluster = running(1, &["authorizer.class.name=StandardAuthorizer", "super.users=User:ANONYMOUS"]);
    let (name, topic, mut client) = (awkward(), "W".repeat(249), cluster[1].client());
    cluster.create_topic(&topic, "1,1", &["retention.bytes=1073741824"]);
    let producer: BaseProducer = cluster.client_config().set("client.id", &name).create().unwrap();
    producer.send(BaseRecord::to(&topic).partition(0).key(&name).payload(&name)).unwrap();
    producer.flush(std::time::Duration::from_secs(60)).unwrap();
    commit(&cluster, &name, &topic, 0);
    let open = TxnProducer::start(&cluster, &name).produce(&topic, 0, "open");
    assert_eq!(client.call(&open).responses[0].partition_responses[0].error_code, 0);
    assert_eq!(client.call(&set_password(&name, "secret")).results[0].error_code, 0);
    let rule =
        acl("allow ann Read group any").with_principal(text(&format!("User:{name}"))).with_resource_name(text(&name));
    assert_eq!(client.call(&CreateAclsRequest::default().with_creations(vec![rule])).results[0].error_code, 0);

    let (mut browser, console) = (Browser::start(&cluster), cluster.ports().admin(1));
    browser.narrow();
    let check = |browser: &mut Browser, selector: &str, text: &str| {
        browser.see(selector, text);
        browser.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)").unwrap();
        browser.assert_usable();
        assert_eq!(browser.count("main img"), 0);
    };
    for (path, selector, text) in [
        ("/", "#events", "<img/src=x>"),
        ("/topics", "#topics", &topic),
        ("/topics?view=replicas", ".map", &topic),
        ("/topics/TOPIC", "#producers", &name),
        ("/topics/TOPIC", ".changed", "1 GiB"),
        ("/topics/TOPIC/records?partition=0&offset=0", "main", "<img/src=x>"),
        ("/topics/TOPIC/producers", "tbody", "open from offset 1"),
        ("/topics/TOPIC/configure", "label", "retention.bytes"),
        ("/topics/TOPIC/write", "label", "Headers"),
        ("/topics/TOPIC/delete", ".stats", "Groups that read it 1"),
        ("/create-topic", "label", "Replication factor"),
        ("/groups", "tbody", &name),
        ("/transactions", "tbody", &name),
        ("/clients", "tbody", &name),
        ("/nodes", "#nodes", "Raft leader"),
        ("/nodes/1", "#largest", &topic),
        ("/nodes/1", ".changed tr", "10 seconds 10000"),
        ("/rebalance", ".banner", "Balanced"),
        ("/topics/TOPIC0", "h1", "Not found"),
        ("/acls", "#acls", &name),
        ("/users", "#users", &name),
    ] {
        browser.open(console, &path.replace("TOPIC", &topic));
        check(&mut browser, selector, text);
    }
    browser.follow(&name);
    check(&mut browser, "#acls", &name);
    browser.open(console, &format!("/topics/{topic}"));
    for link in [&*name, "Reset offsets", "Preview"] {
        browser.follow(link);
        check(&mut browser, "h1", &name);
    }
    assert!(browser.errors.is_empty(), "{:?}", browser.errors);
}

#[test]
#[ignore = "needs Chromium"]
fn the_keyboard_alone_creates_a_topic_and_a_refresh_disturbs_nothing() {
    let cluster = running(1, &[]);
    let (mut browser, console) = (Browser::start(&cluster), cluster.ports().admin(1));
    browser.narrow();
    browser.open(console, "/topics");
    browser.tab_to(".skip");
    browser.press("Enter");
    browser.press("Tab");
    browser.wait_for("document.activeElement.name === 'q'");
    browser.tab_to("a[href='/create-topic']");
    browser.leave_by(|browser| browser.press("Enter"));
    for (field, typed) in [("name", "keys"), ("partitions", "3")] {
        browser.tab_to(&format!("[name={field}]"));
        browser.type_text(typed);
    }
    browser.leave_by(|browser| browser.press("Enter"));
    browser.see(".done", "The topic has been created");
    assert_eq!(cluster.admin().partitions("keys").unwrap().len(), 3);

    browser.open(console, "/topics");
    browser.fill("q", "half typed");
    browser.tab_to("a[href='/topics/keys']");
    cluster.create_topic("before-keys", "1", &[]);
    browser.see("tbody tr:first-child", "before-keys");
    browser.wait_for("document.activeElement.text === 'keys'");
    assert_eq!(browser.value("q"), "half typed");

    let is_scrolled = "document.activeElement.matches('.scroll') && document.activeElement.scrollLeft > 0";
    browser.leave_by(|browser| browser.press("Enter"));
    browser.tab_to("#partitions .scroll");
    browser.press("ArrowRight");
    browser.wait_for(is_scrolled);
    commit(&cluster, "readers", "keys", 0);
    browser.see("#groups", "readers");
    assert_eq!(browser.evaluate(is_scrolled).unwrap(), true);

    browser.open(console, "/topics/later");
    cluster.create_topic("later", "1", &[]);
    browser.see(".head", "Browse records");
    assert!(browser.errors.is_empty(), "{:?}", browser.errors);
}

#[test]
fn topics_are_sorted_by_traffic_and_every_page_outlives_the_quorum() {
    let mut cluster = running(2, &["broker.session.timeout.ms=1500"]);
    cluster.create_topic("a-quiet", "1", &[]);
    cluster.create_topic("busy", "1,2", &[]);
    commit(&cluster, "billing", "busy", 0);
    let mut client = cluster.leader("busy").client();
    let page = |cluster: &raftsman_tests::Cluster, path: &str| {
        let response = cluster[1].get(path);
        assert_eq!(response.status, 200, "{path}: {}", response.body);
        response.body
    };
    for order in ["records", "in", "size"] {
        let is_first = || {
            client.append("busy", batch([b'v'; 2000]));
            let listed = page(&cluster, &format!("/topics?sort={order}&q=u"));
            listed.find(">busy<") < listed.find(">a-quiet<")
        };
        until_eq(is_first, true);
    }
    assert_contains(&page(&cluster, "/topics/busy"), r#"href="/group?id=billing""#);
    assert!(!page(&cluster, "/topics/a-quiet").contains("billing"));

    cluster[2].kill();
    until_eq(|| page(&cluster, "/topics").contains("kB+"), true);
    for path in ["/topics", "/topics/busy", "/transactions", "/nodes", "/nodes/1", "/nodes/2", "/users", "/acls"] {
        until_eq(|| page(&cluster, path).contains("No quorum"), true);
    }
    assert_contains(&page(&cluster, "/topics/a-quiet"), "Groups may be missing");
    assert_contains(&page(&cluster, "/nodes/1"), "log.retention.ms");
}
