//! The records page in Chromium: a search, its progress, and the live tail.

use raftsman_tests::Browser;
use raftsman_tests::requests::{self, ALL, keyed};

use super::{write_ledger, write_orders};
use crate::running;

#[test]
#[ignore = "needs Chromium"]
fn a_browser_searches_follows_and_stops() {
    let cluster = running(1, &[]);
    write_orders(&cluster, "1,1,1");
    let (mut browser, console, mut client) =
        (Browser::start(&cluster), cluster[1].admin_address(), cluster[1].client());
    let mut write = |partition, key, value| {
        let sent = client.send(&requests::produce_to("orders", partition, keyed(key, Some(value)), ALL));
        assert_eq!(client.produced(&sent).error_code, 0);
    };

    browser.open(console, "/topics/orders/records");
    browser.see(".records li:first-child", "order 299");
    browser.fill("key", "k1");
    browser.leave_by(|browser| browser.press("Enter"));
    browser.see(".activity", "30 matching records");
    write(0, "other", "unwanted");
    write(2, "k1", r#"{"id":12345678901234567890,"note":"<img src=x onerror=alert(1)>"}"#);
    browser.see(".records li:first-child", "12345678901234567890");
    browser.see(".activity", "31 matching records");

    // Opening a record pauses the tail, until the reader resumes it.
    browser.tab_to(".records summary");
    browser.press("Enter");
    browser.see("pre", "{\n  \"id\": 12345678901234567890,\n  \"note\": \"<img src=x onerror=alert(1)>\"\n}");
    browser.see(".activity", "Paused.");
    assert_eq!(browser.count("main img"), 0);
    browser.screenshot("records");
    write(1, "k1", "meanwhile");
    browser.click("#control");
    browser.see(".records li:first-child", "meanwhile");
    browser.leave_by(|browser| browser.click("#record-0-7 .permalink"));
    browser.see(".headers", "lucky");
    browser.screenshot("record");

    write_ledger(&cluster);
    browser.narrow();
    browser.assert_usable();
    browser.open(console, "/topics/ledger/records");
    browser.see("#record-0-2", "aborted");
    browser.assert_usable();
    browser.screenshot("records-narrow");

    // A quota holds a search up, so that its progress can be seen.
    cluster.run("quota set --client-id raftsman-console consumer_byte_rate=1");
    browser.open(console, "/topics/orders/records?grep=nothing");
    browser.see(".activity", "Waiting for your quota");
    browser.screenshot("records-searching");
    browser.click("#control");
    browser.see(".activity", "Stopped before the end");
    cluster.run("quota delete --client-id raftsman-console consumer_byte_rate");
    browser.click("#control");
    browser.see(".nothing", "No record matches");
    assert!(browser.errors.is_empty(), "{:?}", browser.errors);
}
