use clap::Parser;

use super::*;
use crate::server::security::Security;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: Args,
}

#[derive(Clone, Copy, Default)]
struct Given<'a> {
    file: &'a str,
    set_variable: &'a str,
    flags: &'a str,
}

fn flags(flags: &str) -> Given<'_> {
    Given { flags, ..Given::default() }
}

fn file(file: &str) -> Given<'_> {
    Given { file, ..Given::default() }
}

/// Checks that the outcome holds each of `expected`. It is a refusal, or else a line for each setting.
#[track_caller]
fn check(given: Given, expected: &[&str]) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("server.properties");
    std::fs::write(&path, given.file).unwrap();
    let words = ["server", "--config", path.to_str().unwrap()].into_iter().chain(given.flags.split_whitespace());
    let config = Command::try_parse_from(words).map_err(anyhow::Error::from);
    let variables = Variables { set: given.set_variable.into(), ..Variables::default() };
    let outcome = match config.and_then(|command| Config::resolve(command.args, &variables, "box")) {
        Ok(Config { settings, node, ignored, voters, doors, .. }) => {
            let speaks: String = doors.all().map(|door| format!("{}={}\n", door.name, door.protocol)).collect();
            let settings: String = settings.iter().map(|(key, value)| format!("\n{key}={value}")).collect();
            let asks = matches!(voters, Voters::Bootstrap(_));
            format!("{settings}\nadmin={}\nignored={}\nasks={asks}\n{speaks}", node.admin_address, ignored.join(","))
        }
        Err(error) => format!("{error:#}"),
    };
    for part in expected {
        let whole_line = part.contains('=') && !part.contains(' ');
        let part = if whole_line { format!("\n{part}\n") } else { (*part).to_owned() };
        assert!(outcome.contains(&part), "{part:?} is not in: {outcome}");
    }
}

#[test]
fn with_no_flags_a_node_is_a_cluster_on_loopback() {
    let expected = [
        "node.id=1",
        "process.roles=broker,controller",
        "log.dirs=data",
        "listeners=PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:9192",
        "controller.quorum.voters=1@127.0.0.1:9192",
        "admin=127.0.0.1:9644",
    ];
    check(flags(""), &expected);
}

#[test]
fn a_stronger_source_beats_a_weaker_one_key_by_key() {
    let given = Given {
        file: "node.id=1\nbroker.rack=a\nnum.partitions=1\nlog.retention.ms=1\nlog.roll.ms=1\nlog.dirs=a,b",
        set_variable: "node.id=2; num.partitions=2;log.roll.ms=2;",
        flags: "--node-id 3 --data-dir c,d --set log.retention.hours=1 --set log.roll.ms=3",
    };
    let expected =
        ["broker.rack=a", "num.partitions=2", "node.id=3", "log.dirs=c,d", "log.retention.ms=3600000", "log.roll.ms=3"];
    check(given, &expected);
    check(flags("--node-id 3 --set node.id=4"), &["node.id=4"]);
    check(
        Given { file: "listeners=PLAINTEXT://a:1,CONTROLLER://a:2", flags: "--listen b:3", ..Given::default() },
        &["listeners=PLAINTEXT://b:3,CONTROLLER://a:2"],
    );
}

#[test]
fn others_are_told_addresses_that_they_can_reach() {
    let cases = [
        ("--listen 0.0.0.0:1", "PLAINTEXT://box:1,CONTROLLER://box:9192"),
        ("--listen in://:1 --listen OUT://[::]:2 --advertise OUT://a:3", "IN://box:1,OUT://a:3,CONTROLLER://box:9192"),
        ("--roles controller --listen a:1 --peer-listen :2 --voters 1@b:3", "CONTROLLER://b:3"),
        ("--roles controller --peer-listen :2 --voters 1@b:3 --peer-advertise c:4", "CONTROLLER://c:4"),
        ("--roles controller --peer-listen a:2 --voters 2@b:3", "CONTROLLER://a:2"),
    ];
    for (given, advertised) in cases {
        check(flags(given), &[&format!("advertised.listeners={advertised}")]);
    }
    check(flags("--admin-listen 0.0.0.0:7 --voters 1@a:1"), &["admin=a:7"]);
}

#[test]
fn kafkas_own_files_are_understood() {
    let combined = "process.roles=broker,controller\nlisteners=PLAINTEXT://:9092,CONTROLLER://:9093\n\
                    advertised.listeners=PLAINTEXT://localhost:9092\nnum.io.threads=8\nnum.io.threads=9\n\
                    listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL\n";
    let bootstrap = "controller.quorum.bootstrap.servers=localhost:9093";
    check(
        file(&format!("{combined}controller.quorum.voters=1@localhost:9093")),
        &["advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093", "ignored=num.io.threads"],
    );
    check(file(&format!("{combined}{bootstrap}")), &["controller.quorum.voters=1@box:9093"]);
    check(file(&format!("process.roles=broker\n{bootstrap}")), &["asks=true"]);
}

#[test]
fn the_admin_port_is_as_strict_as_the_other_listeners_unless_told_otherwise() {
    for (given, map, expected) in [
        ("--listen a:1", "", &["PLAINTEXT=PLAINTEXT", "CONTROLLER=PLAINTEXT", "ADMIN=PLAINTEXT"][..]),
        ("--listen SSL://a:1", "CONTROLLER:SSL", &["SSL=SSL", "ADMIN=SSL"]),
        (
            "--listen SSL://a:1,IN://a:2",
            "in:sasl_plaintext,controller:plaintext",
            &["IN=SASL_PLAINTEXT", "ADMIN=SASL_SSL"],
        ),
        ("--listen SASL_SSL://a:1", "ADMIN:PLAINTEXT,CONTROLLER:SSL", &["ADMIN=PLAINTEXT"]),
        ("--roles controller", "CONTROLLER:SSL", &["CONTROLLER=SSL", "ADMIN=SASL_SSL"]),
    ] {
        check(flags(&format!("{given} --set listener.security.protocol.map={map}")), expected);
    }
}

#[test]
fn the_set_variable_can_list_superusers() {
    let given = Given { set_variable: "super.users=User:a;User:CN=b;num.partitions=2", ..Given::default() };
    check(given, &["super.users=User:a;User:CN=b", "num.partitions=2"]);
}

#[test]
fn only_listeners_beyond_loopback_that_ask_for_no_identity_are_warned_of() {
    let flags = "server --listen SASL_PLAINTEXT://a:1,OPEN://a:2,OWN://localhost:3 --peer-listen a:4 --set \
                 listener.security.protocol.map=OPEN:PLAINTEXT,OWN:PLAINTEXT,CONTROLLER:PLAINTEXT";
    let config = Config::resolve(Command::parse_from(flags.split(' ')).args, &Variables::default(), "box").unwrap();
    assert_eq!(Security::set_up(&config).unwrap().open_doors(&config.doors), "OPEN://a:2,CONTROLLER://a:4");
}

#[test]
fn a_file_is_read_as_editors_save_it() {
    let saved =
        "\u{feff}node.id = 7 \r\n# note\r\n\r\n  log.dirs: /srv/données\t\r\nlisteners=A://a:1, \\\r\n B://a:2,";
    check(file(saved), &["node.id=7", "log.dirs=/srv/données", "listeners=A://a:1,B://a:2,CONTROLLER://a:9192"]);
}

#[test]
fn a_refusal_names_its_cause() {
    let cases = [
        (file("num.partition=3"), "server.properties: unknown setting \"num.partition\"; the nearest"),
        (file("listeners=PLAINTEXT://a"), "server.properties: listeners: \"a\" is not an address"),
        (file("log.dirs=a,b"), "server.properties: log.dirs: expected one directory"),
        (file("listener.security.protocol.map=a:tls"), "\"tls\" is not PLAINTEXT, SSL"),
        (file("listeners=SSL://a:1,INSIDE://a:2"), "say what INSIDE speaks"),
        (file("listeners=SSL://a:1\nlistener.security.protocol.map=CONTROLER:SSL"), "say what CONTROLLER speaks"),
        (file("security.inter.broker.protocol=SSL"), "is not supported: nodes use only the peer listener"),
        (file("listener.name.hots.ssl.client.auth=required"), "no listener is named HOTS"),
        (flags("--listen admin://a:1"), "the admin port's name"),
        (file("controller.quorum.bootstrap.servers=a:9192"), "give controller.quorum.voters"),
        (Given { set_variable: "num.partitions", ..Given::default() }, "RAFTSMAN_SET: item 1: expected"),
        (flags("--set num.partitions=0"), "--set: invalid value \"0\" for num.partitions"),
        (flags("--roles broker"), "needs --voters"),
        (flags("--roles broker --voters 1@a:1"), "lacks the controller role"),
        (flags("--voters 1@a:1,1@b:1"), "node 1 is among the voters twice"),
        (flags("--voters 1@a:1,2@a:1"), "a:1 is among the voters twice"),
        (flags("--voters a:1"), "expected id@host:port"),
        (flags("--voters 1@0.0.0.0:1"), "names no host"),
        (flags("--listen a:0"), "needs a port"),
        (flags("--listen a:1 --listen a:2"), "two listeners are named PLAINTEXT"),
        (flags("--listen controller://a:1"), "the peer listener's name"),
        (flags("--advertise OUT://a:1"), "OUT is advertised, and no listener"),
        (flags("--advertise 0.0.0.0:1"), "cannot be advertised as 0.0.0.0:1"),
    ];
    for (given, cause) in cases {
        check(given, &[cause]);
    }
}
