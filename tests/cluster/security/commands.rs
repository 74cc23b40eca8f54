//! The command line, and with it librdkafka, against a secured cluster.

use std::fs;

use raftsman_security::SecurityProtocol;
use raftsman_security::sasl::Mechanism;
use raftsman_tests::{Credentials, TestCa, until_eq};

use super::secured;
use crate::{assert_contains, planned};

#[test]
fn a_new_user_can_do_what_its_acls_allow_by_each_mechanism() {
    let (cluster, _) = secured(1, SecurityProtocol::SaslSsl, &[]);
    cluster.create_topic("orders", "1", &[]);
    fs::write(cluster.path("password"), "\u{feff}ann secret \r\n\r\n").unwrap();
    cluster.run("user create ann --new-password-file password");
    assert_contains(&cluster.run("user list"), "ann    SCRAM-SHA-256,SCRAM-SHA-512");
    let ann = |mechanism| cluster.credentials().with_login(mechanism, "ann", "ann secret");
    let refusal = |line| cluster.try_run_as(&ann(Mechanism::Plain), line).unwrap_err();
    assert_contains(&refusal("produce orders --count 1"), "raftsman acl add");

    let rights = "--allow ann --producer --consumer --topic ord --group bill --prefixed";
    cluster.run(&format!("acl add {rights}"));
    for (mechanism, offset) in Mechanism::WITH_PASSWORD.into_iter().zip(0..) {
        let run = |line| cluster.try_run_as(&ann(mechanism), line).unwrap();
        run("produce orders --count 1");
        let read = run("consume orders --group billing --from-beginning --max-messages 1 --print offset,epoch");
        assert_contains(&read, &format!("Offset:{offset}\tEpoch:0"));
    }
    for line in ["topic delete orders", "cluster status", "user list", "acl add --allow ann --operation All --cluster"]
    {
        assert_contains(&refusal(line), "raftsman acl add");
    }

    let listed = |flags: &str| cluster.run(&format!("acl list {flags}")).matches("User:ann").count();
    assert_eq!(["--principal ann", "--topic orders", "--topic other", "--principal bob"].map(listed), [5, 4, 0, 0]);
    cluster.run(&format!("acl remove {rights}"));
    assert_eq!(listed("--principal ann"), 0);
    assert_contains(&cluster.try_run(&format!("acl remove {rights}")).unwrap_err(), "nothing was removed");
    cluster.run("user delete ann");
    assert_contains(&refusal("topic list"), "Check --user and its password");
}

#[test]
fn a_command_that_cannot_get_in_says_why() {
    let (cluster, ca) = secured(1, SecurityProtocol::SaslSsl, &[]);
    cluster.create_topic("t", "1", &[]);
    let stranger = TestCa::create(cluster.path("stranger")).own_certificate();
    let says = |credentials: &Credentials, cause: &str| {
        ["topic list", "produce t --count 1"]
            .map(|line| assert_contains(&cluster.try_run_as(credentials, line).unwrap_err(), cause))
    };
    says(&Credentials::default(), "it speaks TLS");
    says(&cluster.credentials().anonymous(), "needs a login");
    says(&cluster.credentials().with_login(Mechanism::Plain, "admin", "wrong"), "Check --user and its password");
    says(&Credentials { authorities: Some(stranger), ..cluster.credentials() }, "not from a trusted authority");

    fs::rename(ca.issue_expired("old", &["127.0.0.1".into()]), cluster.path("certificates/node.pem")).unwrap();
    until_eq(|| cluster[1].log().matches("has reloaded its certificates").count(), 3);
    says(&cluster.credentials(), "its certificate has expired");
}

#[test]
fn the_files_of_certs_secure_a_node_and_name_its_clients() {
    let mut cluster = planned(1, &[]);
    cluster.run("certs --dir tls");
    let kept = || ["ca.pem", "node.pem"].map(|name| fs::read(cluster.path("tls").join(name)).unwrap());
    let before = kept();
    cluster.run("certs --dir tls --client operator");
    assert!(kept() == before);

    let (own, authorities) = (cluster.path("tls/node.pem"), cluster.path("tls/ca.pem"));
    cluster.secure(SecurityProtocol::Ssl);
    cluster[1].flag("--set", format!("ssl.keystore.location={}", own.display()));
    cluster[1].flag("--set", format!("ssl.truststore.location={}", authorities.display()));
    cluster[1].start();
    let credentials = Credentials { authorities: Some(authorities), ..Credentials::default() }
        .with_certificate(cluster.path("tls/operator.pem"));
    let ready = format!("ready --admin-listen {}", cluster[1].admin_address());
    for line in [&ready, "topic create t", "bench --count 10 --warm-up 0"] {
        cluster.try_run_as(&credentials, line).unwrap();
    }

    cluster.run("certs --dir other");
    fs::copy(cluster.path("other/ca.key"), cluster.path("tls/ca.key")).unwrap();
    assert_contains(&cluster.try_run("certs --dir tls --client ann").unwrap_err(), "not a pair");
}
