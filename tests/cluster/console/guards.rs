//! Who cannot act: a user without the right, another site, and anyone on a read-only console.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use raftsman_security::SecurityProtocol;
use raftsman_tests::{Browser, Cluster, http, until_eq};

use super::{logged_in, prepare_actions, send_form, state};
use crate::security::{add_acls, add_user, secured};
use crate::{assert_contains, running};

const FORGED: &str = "did not come from this console's own page";
const BUTTONS: &str = ".head :is(a[href^='/create'], a[href$=configure], a[href$=write], a[href$=delete], \
                       a[href^='/group/reset'], a[href='/rebalance'])";

/// How many actions the pages offer between them.
fn offered(cluster: &Cluster, browser: &mut Browser) -> u64 {
    let count = |path| {
        browser.open(cluster.ports().admin(1), path);
        assert_eq!(browser.count("nav [aria-current]"), 1, "{path} is an error");
        browser.count(BUTTONS)
    };
    ["/topics", "/topics/orders", "/group?id=billing", "/nodes"].map(count).iter().sum()
}

/// Serves a blank page on another port of loopback, for as long as the tests run.
fn other_site() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let answer = |mut socket: std::net::TcpStream| {
        BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
        let _ = socket.write_all(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<body>Another site");
    };
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|socket| _ = std::thread::spawn(move || answer(socket)))
    });
    port
}

#[test]
#[ignore = "needs Chromium"]
fn a_user_without_the_right_is_offered_no_action_and_is_refused_each() {
    let (cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &[]);
    let (actions, console) = (prepare_actions(&cluster), cluster.ports().admin(1));
    let mut browser = logged_in(&cluster, add_user(&cluster, "ann"));
    let reads = ["Describe cluster", "Read topic orders", "DescribeConfigs topic orders", "Describe group billing"];
    add_acls(&cluster, &reads.map(|right| format!("allow ann {right}")).each_ref().map(String::as_str));
    let before = state(&cluster);

    assert_eq!(offered(&cluster, &mut browser), 0);
    for (path, form) in &actions {
        browser.open(console, path);
        browser.see("h1", "Not allowed");
        send_form(&mut browser, path, form);
        browser.see("main", "may not");
    }

    // A right that goes while its form is open.
    add_acls(&cluster, &["allow ann Create topic ann-…"]);
    assert_eq!(offered(&cluster, &mut browser), 1);
    browser.open(console, "/create-topic");
    browser.fill("name", "ann-1");
    add_acls(&cluster, &["deny ann Create topic ann-1"]);
    browser.follow("Create the topic");
    browser.see("[role=alert]", "may not Create");
    assert_eq!(state(&cluster), before);
    assert_contains(&cluster[1].log(), "may not Delete");
}

#[test]
#[ignore = "needs Chromium"]
fn another_site_cannot_use_the_login_that_a_browser_remembers() {
    let (cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &[]);
    let (actions, console, port) = (prepare_actions(&cluster), cluster.ports().admin(1), other_site());
    let (before, mut browser) = (state(&cluster), logged_in(&cluster, cluster.credentials()));
    assert_eq!(offered(&cluster, &mut browser), actions.len() as u64);
    for (path, form) in &actions {
        browser.visit(&format!("http://127.0.0.1:{port}"));
        send_form(&mut browser, &format!("http://{console}{path}"), form);
        browser.see("main", FORGED);
        browser.see(".user", "admin");
    }
    assert_eq!(state(&cluster), before);
}

#[test]
#[ignore = "needs Chromium"]
fn another_site_cannot_act_on_an_open_cluster_by_a_form_a_call_a_frame_or_a_rebound_name() {
    let cluster = running(1, &["admin.allowed.hosts=console.test"]);
    let (actions, admin, port) = (prepare_actions(&cluster), cluster.ports().admin(1).port(), other_site());
    let (before, mut browser, (path, form)) = (state(&cluster), Browser::start(&cluster), actions.last().unwrap());
    // To a name that is neither secure nor loopback, a browser sends `Origin` and no `Sec-Fetch-Site`.
    for (site, console) in
        [("other.test", "127.0.0.1"), ("other.test", "console.test"), ("console.test", "console.test")]
    {
        browser.visit(&format!("http://{site}:{port}"));
        send_form(&mut browser, &format!("http://{console}:{admin}{path}"), form);
        browser.see("main", FORGED);
    }

    let call = |host: &str, mode: &str| {
        format!(
            "fetch('http://{host}:{admin}/raftsman.admin.v1.TopicService/DeleteTopic', {{
                method: 'POST', mode: '{mode}', body: new TextEncoder().encode('\\0\\0\\0\\0\\b\\n\\x06orders'),
            }}).then(answer => answer.headers.get('grpc-status') ?? answer.type)"
        )
    };
    browser.visit(&format!("http://127.0.0.1:{port}"));
    assert_eq!(browser.evaluate(&call("127.0.0.1", "no-cors")).unwrap(), "opaque");
    let frame = format!("document.body.innerHTML = '<iframe src=http://127.0.0.1:{admin}{path}></iframe>'");
    browser.evaluate(&frame).unwrap();
    until_eq(|| browser.count("iframe") == 1 && format!("{:?}", browser.errors).contains("frame-ancestors"), true);

    browser.visit(&format!("http://rebound.test:{admin}/topics"));
    assert_eq!(browser.evaluate(&call("rebound.test", "same-origin")).unwrap(), "7");
    send_form(&mut browser, path, form);
    browser.see("main", "is not this node's name");
    assert_eq!(state(&cluster), before);

    // The very same form does its work from the console's own page.
    browser.visit(&format!("http://console.test:{admin}/topics"));
    send_form(&mut browser, path, form);
    browser.see(".done", "The topic has been deleted");
}

#[test]
fn a_certificate_does_not_make_a_form_the_consoles_own() {
    let (cluster, _) = secured(1, SecurityProtocol::Ssl, &[]);
    let (console, operator) = (cluster.ports().admin(1), cluster.credentials());
    let status = |headers: String| {
        let headers = format!("Host: {console}{headers}");
        http::post_with(console, &operator, "/create-topic", &headers, "name=t").unwrap().status
    };
    for forged in ["", "\r\nOrigin: null", "\r\nOrigin: https://127.0.0.1", "\r\nSec-Fetch-Site: same-site"] {
        assert_eq!(status(forged.into()), 403, "{forged}");
    }
    assert_eq!([(); 2].map(|()| status(format!("\r\nOrigin: https://{console}"))), [303, 409]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_read_only_console_offers_no_action_and_refuses_each() {
    let cluster = running(1, &["console.read.only=true"]);
    let actions = prepare_actions(&cluster);
    let (before, mut browser) = (state(&cluster), Browser::start(&cluster));
    assert_eq!(offered(&cluster, &mut browser), 0);
    browser.see("header .badge", "read-only");
    for (path, form) in &actions {
        assert_eq!(cluster[1].get(path).status, 403, "{path}");
        send_form(&mut browser, path, form);
        browser.see("main", "console.read.only");
    }
    assert_eq!(state(&cluster), before);
}
