//! The files of `deploy/monitoring`, under a real Prometheus and Alertmanager that reach only this test's servers.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use anyhow::{Context, ensure};
use raftsman_tests::{Cluster, Process, TestCa, http, require, until};
use serde_json::Value;

use super::{MARKUP, SHORT_WINDOW, append, commit, stuck_member};
use crate::{assert_contains, running};

const DASHBOARD: &str = "grafana/dashboards/raftsman.json";

fn deployed(file: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/monitoring").join(file)).unwrap()
}

/// Copies a deployed file to the cluster's directory. Each replacement must apply, so that none of the file's own
/// addresses is left.
fn adapt(cluster: &Cluster, file: &str, replacements: &[(&str, &str)]) -> PathBuf {
    let text = replacements.iter().fold(deployed(file), |text, (old, new)| {
        assert_contains(&text, old);
        text.replace(old, new)
    });
    assert!(!text.contains(".invalid/") && !text.contains(".invalid:"), "{text}");
    fs::write(cluster.path(file), text).unwrap();
    cluster.path(file)
}

/// A server on loopback that passes on the message that `converse` takes from each connection.
fn fake_server(converse: fn(&mut BufReader<TcpStream>) -> io::Result<String>) -> (SocketAddr, Receiver<String>) {
    let (listener, (sender, messages)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let mut taken = listener.incoming().flatten().flat_map(|stream| converse(&mut BufReader::new(stream)));
        taken.try_for_each(|message| sender.send(message))
    });
    (address, messages)
}

fn slack(stream: &mut BufReader<TcpStream>) -> io::Result<String> {
    let headers: Vec<String> = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = headers.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let body = io::read_to_string(stream.take(length.unwrap_or(0)))?;
    stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok")?;
    Ok(serde_json::from_str::<Value>(&body)?["attachments"][0].to_string())
}

fn mail(stream: &mut BufReader<TcpStream>) -> io::Result<String> {
    let (mut replies, mut lines) = (stream.get_ref().try_clone()?, stream.lines().map_while(Result::ok));
    replies.write_all(b"220 ready\r\n")?;
    lines.by_ref().take_while(|line| line != "DATA").try_for_each(|_| replies.write_all(b"250 ok\r\n"))?;
    replies.write_all(b"354 go on\r\n")?;
    let message = lines.take_while(|line| line != ".").collect();
    replies.write_all(b"250 ok\r\n221 bye\r\n")?;
    Ok(message)
}

fn start_alertmanager(cluster: &Cluster, address: SocketAddr, slack: SocketAddr, mail: SocketAddr) -> Process {
    let replacements = [
        ("https://slack.invalid", &*format!("http://{slack}")),
        ("smtp.invalid:587", &format!("{mail}\n        require_tls: false")),
        ("group_wait: 10s", "group_wait: 1s"),
    ];
    let mut command = Command::new("prometheus-alertmanager");
    command.arg("--config.file").arg(adapt(cluster, "alertmanager.yml", &replacements));
    command.arg("--storage.path").arg(cluster.path("alertmanager"));
    cluster.spawn_program(command.args(["--cluster.listen-address=", &format!("--web.listen-address={address}")]))
}

fn start_prometheus(cluster: &Cluster, address: SocketAddr, alertmanager: SocketAddr) -> Process {
    let nodes = [1, 2, 3].map(|node| format!("\"{}\"", cluster.ports().admin(node))).join(", ");
    let replacements =
        [("node1:9644, node2:9644, node3:9644", &*nodes), ("alertmanager:9093", &format!("\"{alertmanager}\""))];
    adapt(cluster, "alerts.yml", &[("for: 1m\n", "for: 1s\n")]);
    let mut command = Command::new("prometheus");
    command.arg("--config.file").arg(adapt(cluster, "prometheus.yml", &replacements));
    command.arg("--storage.tsdb.path").arg(cluster.path("prometheus"));
    cluster.spawn_program(command.arg(format!("--web.listen-address={address}")))
}

fn has_data(prometheus: SocketAddr, expression: &str) -> anyhow::Result<()> {
    let query = serde_urlencoded::to_string([("query", expression.replace("$__rate_interval", "5m"))])?;
    let answer: Value = serde_json::from_str(&http::get(prometheus, &format!("/api/v1/query?{query}"))?.body)?;
    let series = answer["data"]["result"].as_array().with_context(|| answer.to_string())?;
    ensure!(series.iter().any(|one| one["value"][1] != "NaN"), "{answer}");
    Ok(())
}

fn dashboard_panels() -> Vec<Value> {
    serde_json::from_str::<Value>(&deployed(DASHBOARD)).unwrap()["panels"].as_array().unwrap().clone()
}

#[test]
#[ignore = "needs prometheus and prometheus-alertmanager"]
fn a_stalled_group_reaches_slack_and_mail_and_every_query_has_data() {
    require("prometheus --version");
    require("prometheus-alertmanager --version");
    let bucket = tempfile::tempdir().unwrap();
    let url = format!("remote.storage.url=file://{}", bucket.path().display());
    // Only a node with TLS exports the expiry of certificates.
    let stores = tempfile::tempdir().unwrap();
    let [keystore, truststore] = TestCa::create(stores.path().into()).stores_of_nodes();
    let map = "listener.security.protocol.map=CONTROLLER:SSL";
    let settings = [SHORT_WINDOW, &url, "backup.interval.ms=3600000", map, &keystore, &truststore];
    let (cluster, group) = (running(3, &settings), "<!channel>");
    let ((slack, posts), (mail, mails)) = (fake_server(slack), fake_server(mail));
    let [prometheus, alertmanager] = [1, 2].map(|index| cluster.ports().spare(index));
    let _alertmanager = start_alertmanager(&cluster, alertmanager, slack, mail);
    let _prometheus = start_prometheus(&cluster, prometheus, alertmanager);
    for (topic, group) in [("t", group), ("quiet", "idle")] {
        cluster.create_topic(topic, "1:2:3", &["flush.messages=1"]);
        commit(&cluster, group, topic, 0);
    }
    append(&cluster, "t", 1);
    let _member = stuck_member(&cluster, group, "t");
    until("Prometheus has the stall", || {
        has_data(prometheus, r#"raftsman_consumergroup_health{health="stalled"} > 0"#)
    });

    // A starved machine may set off other alerts too.
    let stall = |messages: &Receiver<String>| {
        until("the stall is reported", || {
            messages.try_iter().find(|one| one.contains("GroupStalled")).context("it is not")
        })
    };
    assert_contains(&stall(&posts), "Group &lt;!channel&gt; has members, and makes no progress");
    assert_contains(&stall(&mails), "Subject: [FIRING:1] RaftsmanGroupStalled");

    // Only a cluster that has a mirror exports the series of one.
    let source = running(1, &[]);
    source.create_topic("mirrored", "1", &[]);
    cluster.run(&format!("mirror create m --source {}", source[1].kafka_address()));
    cluster.create_topic("tiered", "1", &["remote.storage.enable=true"]);
    cluster.run("backup create");
    cluster.run("group reset-offsets shared --share --topic quiet --to-earliest --execute");
    let (panels, rules) = (dashboard_panels(), deployed("alerts.yml"));
    let targets = panels.iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != ':');
    let named_in_rules = words.filter(|word| word.contains("raftsman_"));
    for expression in targets.map(|target| target["expr"].as_str().unwrap()).chain(named_in_rules) {
        until(&format!("{expression} has data"), || {
            has_data(prometheus, expression).inspect_err(|_| append(&cluster, "t", 1))
        });
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_objects_only_to_two_of_kafka_exporters_names() {
    require("promtool --version");
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    commit(&cluster, MARKUP, "t", 0);
    let page = until("the group is exported", || {
        Some(cluster[1].get("/metrics").body).filter(|page| page.contains("_lag_sum{")).context("it is not")
    });
    fs::write(cluster.path("metrics"), page).unwrap();
    let input = fs::File::open(cluster.path("metrics")).unwrap();
    let said = Command::new("promtool").args(["check", "metrics"]).stdin(input).output().unwrap().stderr;
    let objections: Vec<_> = str::from_utf8(&said).unwrap().lines().collect();
    let suffix = r#"_sum non-histogram and non-summary metrics should not have "_sum" suffix"#;
    assert_eq!(objections, ["current_offset", "lag"].map(|name| format!("kafka_consumergroup_{name}{suffix}")));
}

#[test]
fn the_dashboards_panels_use_the_provisioned_source_and_do_not_overlap() {
    let (panels, source) = (dashboard_panels(), deployed("grafana/provisioning/datasources/prometheus.yml"));
    let mut cells = BTreeSet::new();
    for (panel, id) in panels.iter().zip(1..) {
        let [x, y, w, h] = ["x", "y", "w", "h"].map(|key| panel["gridPos"][key].as_u64().unwrap());
        let is_clear = (x..x + w).all(|x| x < 24 && (y..y + h).all(|y| cells.insert((x, y))));
        assert!(is_clear && panel["id"] == id, "{panel}");
        if panel["type"] != "row" {
            assert_contains(&source, &format!("uid: {}\n", panel["datasource"]["uid"].as_str().unwrap()));
        }
    }
}
