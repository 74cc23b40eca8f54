//! Flags, variables and files, and the configuration or the error that each gives.

use clap::Parser;

use super::*;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: Args,
}

#[derive(Clone, Copy, Default)]
struct Given<'a> {
    file: &'a str,
    variables: &'a [(&'a str, &'a str)],
    flags: &'a str,
}

fn flags(flags: &str) -> Given<'_> {
    Given { flags, ..Given::default() }
}

fn file(file: &str) -> Given<'_> {
    Given { file, ..Given::default() }
}

fn variables<'a>(variables: &'a [(&'a str, &'a str)]) -> Given<'a> {
    Given { variables, ..Given::default() }
}

/// Checks that the outcome holds each of `expected`. It is a refusal, or else a line for each setting.
#[track_caller]
fn check(given: Given, expected: &[&str]) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("server.properties");
    std::fs::write(&path, given.file).unwrap();
    let words = ["server", "--config", path.to_str().unwrap()].into_iter().chain(given.flags.split_whitespace());
    let config = Command::try_parse_from(words).map_err(anyhow::Error::from);
    let variables = Variables(given.variables.iter().map(|&(name, value)| (name.into(), value.into())).collect());
    let outcome = match config.and_then(|command| Resolved::from_sources(command.args, &variables, "box")) {
        Ok(Resolved { config: Config { settings, node, voters, listeners, .. }, ignored, unread }) => {
            let speaks: String =
                listeners.all().map(|config| format!("{}={}\n", config.name, config.protocol)).collect();
            let settings: String = settings.iter().map(|(key, value)| format!("\n{key}={value}")).collect();
            let asks = matches!(voters, Voters::Bootstrap(_));
            let (admin, ignored, unread) = (node.admin_address, ignored.join(","), unread.join(","));
            format!("{settings}\nadmin={admin}\nignored={ignored}\nunread={unread}\nasks={asks}\n{speaks}")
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
        file: "node.id=1\nbroker.rack=a\nnum.partitions=1\nlog.retention.ms=1\nlog.roll.ms=1\nlog.dirs=a,b\nmax.connections=1",
        variables: &[
            ("RAFTSMAN_SET", "node.id=2; num.partitions=2;log.roll.ms=2;"),
            ("KAFKA_NUM_PARTITIONS", "5"),
            ("KAFKA_MAX_CONNECTIONS", "5"),
        ],
        flags: "--node-id 3 --data-dir c,d --set log.retention.hours=1 --set log.roll.ms=3",
    };
    let expected =
        ["broker.rack=a", "num.partitions=2", "node.id=3", "log.dirs=c,d", "log.retention.ms=3600000", "log.roll.ms=3"];
    check(given, &expected);
    check(given, &["max.connections=5"]);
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
fn a_broker_on_every_interface_is_reached_at_its_inter_broker_listeners_host() {
    let broker = "--roles broker --voters 2@c:1 --listen OUT://:1,PLAINTEXT://:2 --advertise OUT://a:1,PLAINTEXT://b:2";
    for (more, peer) in [
        ("--set inter.broker.listener.name=plaintext", "b:9192"),
        ("--set security.inter.broker.protocol=PLAINTEXT --peer-listen :3", "b:3"),
        ("--set inter.broker.listener.name=PLAINTEXT --peer-listen d:3", "d:3"),
        ("--set inter.broker.listener.name=PLAINTEXT --peer-advertise d:4", "d:4"),
        ("", "box:9192"),
    ] {
        let expected = format!("advertised.listeners=OUT://a:1,PLAINTEXT://b:2,CONTROLLER://{peer}");
        check(flags(&format!("{broker} {more}")), &[&expected]);
    }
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
        ("--roles controller --listen SASL_SSL://a:1", "CONTROLLER:PLAINTEXT", &["ADMIN=SASL_PLAINTEXT"]),
        ("--roles controller", "OUT:SSL,CONTROLLER:PLAINTEXT", &["ADMIN=SASL_PLAINTEXT"]),
        ("--roles controller", "SSL:SSL,CONTROLLER:PLAINTEXT", &["ADMIN=PLAINTEXT"]),
    ] {
        check(flags(&format!("{given} --set listener.security.protocol.map={map}")), expected);
    }
}

#[test]
fn kafkas_variables_are_read_as_its_image_reads_them() {
    let given = variables(&[
        ("KAFKA_BROKER_ID", "4"),
        ("KAFKA_CFG_NUM_PARTITIONS", "6"),
        ("KAFKA_LISTENERS", "A_B://a:1,C-D://a:2"),
        ("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "A_B:SSL,\nC-D:SASL_SSL,CONTROLLER:SSL\n"),
        ("KAFKA_INTER_BROKER_LISTENER_NAME", "A_B"),
        ("KAFKA_LISTENER_NAME_A__B_SSL_CLIENT_AUTH", "required"),
        ("KAFKA_LISTENER_NAME_C___D_SASL_ENABLED_MECHANISMS", "PLAIN"),
        ("KAFKA_SUPER_USERS", r"User:CN=a\\,b"),
        ("KAFKA_NUM_IO_THREADS", "8"),
        ("KAFKA_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM", ""),
    ]);
    let expected = [
        "node.id=4",
        "num.partitions=6",
        "C-D=SASL_SSL",
        "listener.name.a_b.ssl.client.auth=required",
        "listener.name.c-d.sasl.enabled.mechanisms=PLAIN",
        r"super.users=User:CN=a\,b",
        "ignored=num.io.threads,ssl.endpoint.identification.algorithm",
    ];
    check(given, &expected);
}

#[test]
fn a_variable_that_names_no_setting_does_not_stop_a_start() {
    for name in [
        "HOME",
        "HEAP_OPTS",
        "OPTS",
        "PORT",
        "SSL_SERVICE_HOST",
        "SASL_USERNAME",
        "UI_SASL_JAAS_CONFIG",
        "LISTENERS_PORT",
        "ADVERTISED_HOST_NAME",
        "TLS_TYPE",
        "",
    ] {
        let name = format!("KAFKA_{name}");
        check(variables(&[(&name, r"C:\users")]), &[&format!("unread={name}")]);
    }
}

#[test]
fn the_images_defaults_rank_below_all_else() {
    let dockerfile = include_str!("../../../../../deploy/Dockerfile");
    let image = Vec::from_iter(dockerfile.split_whitespace().filter_map(|word| word.split_once('=')));
    let in_image = |given| Given { variables: &image, ..given };
    let defaults = ["listeners=PLAINTEXT://0.0.0.0:9092,CONTROLLER://0.0.0.0:9192", "log.dirs=/data"];
    check(in_image(flags("")), &defaults);
    check(in_image(flags("--voters 1@node1:9192")), &defaults);
    check(
        in_image(file(
            "listeners=SSL://a:1,C://a:2\ncontroller.listener.names=C\nlistener.security.protocol.map=C:SSL",
        )),
        &["listeners=SSL://a:1,C://a:2"],
    );
    check(
        in_image(file("listeners=OUT://:1,IN://private:2\ninter.broker.listener.name=IN")),
        &["listeners=OUT://:1,IN://private:2,CONTROLLER://private:9192"],
    );
}

#[test]
fn a_files_directory_beats_the_images_unless_that_would_leave_data_behind() {
    let volume = tempfile::tempdir().unwrap();
    let given =
        Given { variables: &[("RAFTSMAN_DEFAULT_DATA_DIR", volume.path().to_str().unwrap())], ..file("log.dirs=own") };
    check(given, &["log.dirs=own"]);
    std::fs::write(volume.path().join("meta.properties"), "").unwrap();
    check(given, &["own holds no node's data"]);
}

#[test]
fn a_file_that_is_mounted_for_kafkas_image_is_read_and_is_not_replaced_by_an_open_one() {
    let mounted = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&mounted, "authorizer.class.name=StandardAuthorizer").unwrap();
    let path = mounted.path().to_str().unwrap();
    let image = Variables([("RAFTSMAN_DEFAULT_CONFIG".into(), path.into())].into());
    let config = Resolved::from_sources(Command::parse_from(["server"]).args, &image, "box").unwrap().config;
    assert_eq!(config.settings["authorizer.class.name"], "StandardAuthorizer");
    for name in ["RAFTSMAN_DEFAULT_CONFIG", "RAFTSMAN_CONFIG"] {
        check(variables(&[(name, path)]), &["which is less secure"]);
    }
}

#[test]
fn no_source_takes_away_the_security_that_another_asks_for() {
    const PEER: &str = "listener.security.protocol.map=CONTROLLER:SSL";
    let replaced = "would replace it";
    let cases: &[(_, &[_], _, _)] = &[
        (
            "listeners=SASL_PLAINTEXT://a:1",
            &[],
            "--listen a:1",
            "server.properties: listeners: listener SASL_PLAINTEXT",
        ),
        ("listeners=PLAINTEXT://a:1,SSL://a:2", &[], "--listen :1", replaced),
        ("listeners=SSL://a:1", &[("KAFKA_LISTENERS", "")], "", replaced),
        ("", &[("KAFKA_LISTENERS", "SSL://a:1")], "--listen a:1", "KAFKA_*: listeners"),
        ("", &[("RAFTSMAN_LISTEN", "SSL://a:1")], "--listen a:1", "RAFTSMAN_LISTEN: listeners"),
        ("", &[], "--listen SSL://a:1 --set listeners=a:1", "--listen: listeners"),
        ("listeners=SASL_SSL://a:1", &[("RAFTSMAN_SET", PEER)], "--listen SASL_PLAINTEXT://a:1", replaced),
        (
            "listeners=A://a:1\nlistener.name.a.ssl.client.auth=required",
            &[("RAFTSMAN_SET", "listener.security.protocol.map=A:SSL,CONTROLLER:SSL")],
            "--listen SSL://a:1",
            replaced,
        ),
        (PEER, &[], "--set listener.security.protocol.map=A:PLAINTEXT", "CONTROLLER is SSL, and the map in --set"),
        ("authorizer.class.name=StandardAuthorizer", &[("KAFKA_AUTHORIZER_CLASS_NAME", "")], "", "less secure"),
        ("ssl.client.auth=required", &[], "--set ssl.client.auth=requested", "less secure"),
        ("allow.everyone.if.no.acl.found=false", &[], "--set allow.everyone.if.no.acl.found=true", "less secure"),
        ("", &[("KAFKA_CFG_LISTENERS", "SSL://a:1"), ("KAFKA_LISTENERS", "a:1")], "", "KAFKA_CFG_LISTENERS: listeners"),
        ("", &[("KAFKA_CFG_AUTHORIZER_CLASS_NAME", "A"), ("KAFKA_AUTHORIZER_CLASS_NAME", "")], "", "less secure"),
        ("advertised.listeners=SASL_SSL://a:1", &[], "--listen a:1 --advertise a:1", replaced),
        ("", &[("RAFTSMAN_ADVERTISE", "SSL://a:1")], "--advertise a:1", replaced),
        // These take nothing away.
        (
            "",
            &[("KAFKA_CFG_AUTHORIZER_CLASS_NAME", ""), ("KAFKA_AUTHORIZER_CLASS_NAME", "A")],
            "",
            "authorizer.class.name=A",
        ),
        ("listeners=SSL://a:1", &[("RAFTSMAN_SET", PEER)], "--listen SSL://b:2", "SSL=SSL"),
        ("listeners=SSL://a:1", &[("RAFTSMAN_SET", PEER)], "--listen SASL_SSL://b:2", "SASL_SSL=SASL_SSL"),
        ("allow.everyone.if.no.acl.found=true", &[], "--set allow.everyone.if.no.acl.found=false", "node.id=1"),
    ];
    for &(file, variables, flags, expected) in cases {
        check(Given { file, variables, flags }, &[expected]);
    }
}

#[test]
fn what_is_asked_for_security_is_honoured_or_refused() {
    let map = |entries| format!("listeners=IN://a:1\nlistener.security.protocol.map={entries}\n");
    let (open_peer, secured_peer) = (map("IN:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"), map("IN:SSL,CONTROLLER:SSL"));
    for (base, line, expected) in [
        (&*open_peer, "inter.broker.listener.name=in", "inter.broker.listener.name: it asks for SASL_PLAINTEXT"),
        (&open_peer, "inter.broker.listener.name=INN", "does not say what INN speaks"),
        (&open_peer, "security.inter.broker.protocol=ssl", "put CONTROLLER:SSL in"),
        (&open_peer, "security.inter.broker.protocol=PLAINTEXT", "CONTROLLER=PLAINTEXT"),
        (&secured_peer, "inter.broker.listener.name=IN", "CONTROLLER=SSL"),
        (&secured_peer, "security.inter.broker.protocol=SASL_SSL", "CONTROLLER=SSL"),
        (&open_peer, "ssl.client.auth=required", "a listener with no TLS"),
        (&open_peer, "listener.name.controller.ssl.client.auth=required", "a listener with no TLS"),
        ("listeners=PLAINTEXT://a:1\n", "authorizer.class.name=StandardAuthorizer", "ACLs do not guard the peer"),
        (&map("INN:SSL"), "", "say what IN speaks"),
        ("listener.security.protocol.map=IN:SSL,CONTROLLER:SSL", "", "would be the open default"),
        (&secured_peer, "security.inter.broker.protocol=SSL\npeer.tls.migration.enable=true", "also accepts plaintext"),
        (&secured_peer, "ssl.enabled.protocols=TLSv1.3", "is not supported"),
        (&secured_peer, "ssl.enabled.protocols=TLSv1.2, TLSv1.3", "ignored=ssl.enabled.protocols"),
    ] {
        check(file(&format!("{base}{line}")), &[expected]);
    }
    for (name, value) in [
        ("KAFKA_OPTS", "-Xmx1g -Djava.security.auth.login.config=/etc/jaas.conf"),
        ("KAFKA_SSL_CIPHER_SUITES", "TLS_AES_256_GCM_SHA384"),
        ("KAFKA_PRINCIPAL_BUILDER_CLASS", "org.example.Builder"),
        ("KAFKA_SSL_KEYSTORE_TYPE", "PKCS11"),
        ("KAFKA_SASL_OAUTHBEARER_ALLOW_UNVERIFIED_AUDIENCE", "true"),
        ("KAFKA_LISTENER_NAME_A_PLAIN_SASL_JAAS_CONFIG", "module required;"),
        ("KAFKA_LISTENER_NAME_SASL_SSL_SSL_CLIENT_AUTH", "required"),
        ("KAFKA_CONNECTIONS_MAX_REAUTH_MS", "-1"),
        ("KAFKA_ZOOKEEPER_CONNECT", "zookeeper:2181"),
        ("KAFKA_TLS_CLIENT_AUTH", "required"),
        ("KAFKA_TLS_OUT_CLIENT_AUTH", "required"),
        ("KAFKA_CLIENT_USERS", "ann"),
        ("KAFKA_AUTHORIZER_CLASS", "StandardAuthorizer"),
        ("KAFKA_CFG_AUTHORISER", "StandardAuthorizer"),
        ("KAFKA_SSL_CLIENT_AUTHENTICATION", "required"),
        ("KAFKA_LISTENER", "SSL://a:1"),
        ("KAFKA_LISTENERS_SECURITY_PROTOCOL_MAP", "PLAINTEXT:SSL"),
    ] {
        check(variables(&[(name, value)]), &[&format!("{name}: ")]);
    }
    check(variables(&[("RAFTSMAN_AUTHORIZER_CLASS_NAME", "StandardAuthorizer")]), &["is not read"]);
}

#[test]
fn the_set_variable_can_list_superusers() {
    let given = variables(&[("RAFTSMAN_SET", "super.users=User:a;User:CN=b;num.partitions=2")]);
    check(given, &["super.users=User:a;User:CN=b", "num.partitions=2"]);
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
        (file("listener.name.hots.ssl.client.auth=required"), "no listener is named HOTS"),
        (flags("--listen admin://a:1"), "the admin port's name"),
        (file("controller.quorum.bootstrap.servers=a:9192"), "give controller.quorum.voters"),
        (variables(&[("RAFTSMAN_SET", "num.partitions")]), "RAFTSMAN_SET: item 1: expected"),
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
