//! Keys and certificates in the forms that Kafka's users have.

use std::fs;
use std::process::Command;

use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use raftsman_security::SecurityProtocol;
use raftsman_tests::requests::{self, ALL, BROKER, batch};
use raftsman_tests::{Cluster, Credentials, TestCa, require, until, until_eq};

use crate::configs::alter;
use crate::security::{add_acls, secured};
use crate::{assert_contains, planned, running, values};

/// Runs a program that must succeed, in the cluster's directory.
#[track_caller]
pub(crate) fn run(cluster: &Cluster, line: &str) {
    let (program, words) = line.split_once(' ').unwrap();
    let mut process = cluster.spawn_program(Command::new(program).args(words.split(' ')));
    assert!(process.wait().success(), "{line} failed: {}", process.output());
}

/// A node that is not yet started, with `certificates/NAME.pem` also as `NAME.p12`, for the node and the operator.
pub(crate) fn with_pkcs12_stores(flags: &str) -> Cluster {
    require("openssl version");
    let mut cluster = planned(1, &["ssl.client.auth=required"]);
    cluster.secure(SecurityProtocol::Ssl);
    for name in ["node", "operator"] {
        let files = format!("-in certificates/{name}.pem -certfile certificates/ca.pem -out {name}.p12");
        run(&cluster, &format!("openssl pkcs12 -export {files} -passout pass:store-secret{flags}"));
    }
    run(
        &cluster,
        &format!(
            "openssl pkcs12 -export -nokeys -in certificates/ca.pem -out ca.p12 -passout pass:trust-secret{flags}"
        ),
    );
    cluster
}

/// Checks that a node, the commands and a mirror work with these settings, and that a wrong password is refused by its
/// key. `OWN` stands for the path of each one's own files, and `CA` for the authority's.
pub(crate) fn assert_stores_work(mut cluster: Cluster, settings: &[&str]) {
    let directory = cluster.path("").display().to_string();
    let of = |name: &str| {
        let place = |line: &&str| {
            line.replace("=OWN", &format!("={directory}{name}")).replace("=CA", &format!("={directory}ca"))
        };
        Vec::from_iter(settings.iter().map(place))
    };
    of("node").iter().for_each(|setting| _ = cluster[1].flag("--set", setting));
    let (flags, mut shown) = (cluster[1].flags.clone(), String::new());
    for (key, _) in settings.iter().filter_map(|line| line.split_once('=')).filter(|(key, _)| key.ends_with("password"))
    {
        cluster[1].flag("--set", format!("{key}=wrong-secret")).spawn();
        assert_contains(&cluster[1].wait_for_failure(), key);
        cluster[1].flags.clone_from(&flags);
    }
    cluster.start();

    fs::write(cluster.path("client.properties"), format!("security.protocol=SSL\n{}", of("operator").join("\n")))
        .unwrap();
    for line in ["topic create t", "produce t --count 1"] {
        shown += &cluster
            .try_run_as(&Credentials::default(), &format!("{line} --command-config client.properties"))
            .unwrap();
    }
    assert_eq!(cluster[1].client().append("t", batch("v")), 1);
    let (target, properties) = (running(1, &[]), cluster.path("client.properties"));
    shown += &target.run(&format!(
        "mirror create m --source {} --source-config {}",
        cluster[1].kafka_address(),
        properties.display()
    ));
    until_eq(|| values(&target, "t").len(), 2);
    shown.extend([cluster[1].log(), target[1].log()]);
    assert_eq!(shown.lines().find(|line| line.contains("-secret")), None);
}

#[test]
#[ignore = "needs openssl"]
fn pkcs12_stores_with_new_and_old_ciphers_serve_a_node_a_command_and_a_mirror() {
    for flags in ["", " -keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1"] {
        let own = ["ssl.keystore.type=PKCS12", "ssl.keystore.location=OWN.p12", "ssl.keystore.password=store-secret"];
        let trusted = ["ssl.truststore.location=CA.p12", "ssl.truststore.password=trust-secret"];
        assert_stores_work(with_pkcs12_stores(flags), &[&own[..], &trusted].concat());
    }
}

#[test]
#[ignore = "needs openssl"]
fn encrypted_pem_keys_serve_a_node_a_command_and_a_mirror() {
    let cluster = with_pkcs12_stores("");
    for (name, cipher) in [("node", "-v2 aes256"), ("operator", "-v1 PBE-SHA1-3DES")] {
        run(
            &cluster,
            &format!("openssl pkcs8 -topk8 {cipher} -in certificates/{name}.pem -out key -passout pass:key-secret"),
        );
        run(&cluster, &format!("openssl x509 -in certificates/{name}.pem -out certificate"));
        let both = ["key", "certificate"].map(|part| fs::read(cluster.path(part)).unwrap());
        fs::write(cluster.path(&format!("{name}.pem")), both.concat()).unwrap();
    }
    fs::copy(cluster.path("certificates/ca.pem"), cluster.path("ca.pem")).unwrap();
    let own = ["ssl.keystore.type=PEM", "ssl.keystore.location=OWN.pem", "ssl.key.password=key-secret"];
    assert_stores_work(cluster, &[&own[..], &["ssl.truststore.location=CA.pem"]].concat());
}

#[test]
#[ignore = "needs openssl"]
fn the_log_says_how_to_reissue_a_version_1_certificate_and_the_advice_works() {
    require("openssl version");
    let mut cluster = planned(1, &[]);
    cluster.secure(SecurityProtocol::Ssl);
    let new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    run(&cluster, &format!("openssl req -x509 {new_key} -subj /CN=ca -keyout ca.key -out ca.crt"));
    run(&cluster, &format!("openssl req {new_key} -subj /CN=ann -keyout ann.key -out ann.csr"));
    // From 3.2 on, `openssl x509 -req` makes version 3, and only `openssl req -x509v1` makes version 1.
    let sign = "openssl x509 -req -in ann.csr -CA ca.crt -CAkey ca.key -set_serial 1 -out ann.crt";
    let sign_anew = "req -x509v1 -config /dev/null -in ann.csr -CA ca.crt -CAkey ca.key -out ann.crt";
    if !cluster.spawn_program(Command::new("openssl").args(sign_anew.split(' '))).wait().success() {
        run(&cluster, sign);
    }
    let trusted = format!("listener.name.plaintext.ssl.truststore.location={}", cluster.path("ca.crt").display());
    cluster[1].flag("--set", trusted).start();

    // The client is openssl, since rustls would not even load such a certificate.
    let connect = format!("s_client -tls1_2 -connect {} -cert ann.crt -key ann.key", cluster[1].kafka_address());
    let gets_in = || cluster.spawn_program(Command::new("openssl").args(connect.split(' '))).wait().success();
    assert!(!gets_in());
    cluster[1].process().wait_for_output("the certificate is X.509 v1; reissue it as v3");
    cluster[1].wait_for_log("basicConstraints=CA:FALSE");
    fs::write(cluster.path("extensions"), "basicConstraints=CA:FALSE").unwrap();
    run(&cluster, &format!("{sign} -extfile extensions"));
    assert!(gets_in());
}

#[test]
fn mapping_rules_name_clients_and_keep_out_those_that_match_none() {
    let rules = "ssl.principal.mapping.rules=RULE:^CN=(.*)[.]corp$/$1/L,RULE:^CN=operator$/boss/";
    let (cluster, ca) = secured(1, SecurityProtocol::Ssl, &[rules, "super.users=User:boss"]);
    cluster.create_topic("t", "1", &[]);
    add_acls(&cluster, &["allow ann Write topic t", "allow CN=bob.corp Write topic t", "allow CN=ann Write topic t"]);
    let errors = ["Ann.corp", "bob.corp", "ann"].map(|name| {
        let mut client = cluster[1].client_as(&cluster.credentials().with_certificate(ca.issue(name, &[]))).ok()?;
        let reply = client.try_call_at(9, &requests::produce("t", batch("v"), ALL)).ok()?;
        Some(reply.responses[0].partition_responses[0].error_code)
    });
    assert_eq!(errors, [Some(0), Some(TopicAuthorizationFailed.code()), None]);
    cluster[1].wait_for_log(r#"no ssl.principal.mapping.rules match "CN=ann""#);
}

#[test]
fn commands_log_in_from_a_properties_file_and_flags_beat_it() {
    let (cluster, ca) = secured(1, SecurityProtocol::SaslSsl, &[]);
    let write = |password: &str| {
        let trust = format!("security.protocol=SASL_SSL\nssl.truststore.location={}", ca.own_certificate().display());
        let login = format!(r#"sasl.jaas.config=a.ScramLoginModule required username="admin" password="{password}";"#);
        fs::write(cluster.path("client.properties"), format!("{trust}\nsasl.mechanism=SCRAM-SHA-256\n{login}"))
            .unwrap();
    };
    let lines =
        ["topic create t", "produce t --count 1"].map(|line| format!("{line} --command-config client.properties"));
    write(Cluster::ADMIN_PASSWORD);
    lines.iter().for_each(|line| _ = cluster.try_run_as(&Credentials::default(), line).unwrap());
    write("wrong-secret");
    for line in &lines {
        let refusal = cluster.try_run_as(&Credentials::default(), line).unwrap_err();
        assert!(refusal.contains("password") && !refusal.contains("-secret"), "{refusal}");
    }
    cluster.run(&lines[1]);
}

#[test]
fn one_brokers_listener_takes_another_keystore_while_running_and_keeps_it() {
    const KEY: &str = "listener.name.plaintext.ssl.keystore.location";
    let mut cluster = planned(1, &[]);
    cluster.add_broker(2);
    cluster.secure(SecurityProtocol::SaslSsl);
    cluster.start();
    let (successor, old) = (TestCa::create(cluster.path("successor")), cluster.credentials());
    let new = Credentials { authorities: Some(successor.own_certificate()), ..old.clone() };
    let change = format!("{KEY}={}", successor.issue("node", &["127.0.0.1".into()]).display());
    let for_all = cluster[1].client().call(&requests::alter_configs(BROKER, "", &[&change])).responses.remove(0);
    assert_contains(&for_all.error_message.unwrap(), "set it for that broker");

    alter(&cluster[2], BROKER, "2", &[&change]);
    until("the new certificate is shown", || Ok(cluster[2].client_as(&new)?));
    assert_eq!([1, 2].map(|id| cluster[id].client_as(&old).is_ok()), [true, false]);
    cluster[2].kill();
    cluster[2].start();
    let mut client = until("the new certificate is shown again", || Ok(cluster[2].client_as(&new)?));
    assert_eq!(client.call(&requests::alter_configs(BROKER, "2", &[KEY])).responses[0].error_code, 0);
    until_eq(|| cluster[2].client_as(&old).is_ok(), true);
}
