//! Who gets in, and what a connection may do before it has.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;
use raftsman_rpc::internal::ProbeRequest;
use raftsman_rpc::internal::raft_service_client::RaftServiceClient;
use raftsman_security::SecurityProtocol;
use raftsman_security::sasl::Mechanism;
use raftsman_tests::requests::{self, ALL, BROKER, batch, text};
use raftsman_tests::{Admin, Client, Cluster, Credentials, TestCa, entries, until, until_eq};

use super::{add_acls, add_user, secured, set_password};
use crate::{assert_contains, planned};

fn gets_in(address: std::net::SocketAddr, credentials: &Credentials) -> bool {
    let asked = Client::try_connect_as(address, credentials)
        .and_then(|mut client| client.try_call_at(0, &ApiVersionsRequest::default()));
    asked.is_ok()
}

/// Whether node 1's peer listener answers a call.
pub(super) fn is_heard_as_a_peer(cluster: &Cluster, credentials: &Credentials) -> bool {
    let probe = async |channel| RaftServiceClient::new(channel).probe(ProbeRequest::default()).await;
    Admin::at_as(cluster[1].peer_address(), credentials).call(probe).is_ok()
}

#[test]
fn records_are_replicated_and_read_over_tls_and_users_outlast_a_failover() {
    let (mut cluster, _) = secured(3, SecurityProtocol::SaslSsl, &[]);
    cluster.create_topic("t", "2:3:1", &["min.insync.replicas=2"]);
    let ann = add_user(&cluster, "ann");
    add_acls(&cluster, &["allow ann Write topic t", "allow ann Read topic t"]);
    // Some values are copied into the reply, and some would leave by sendfile.
    let values = [10, 900_000, 40_000, 700_000].map(|length| "0123456789".repeat(length / 10));
    let mut client = cluster[2].client_as(&ann).unwrap();
    values.iter().for_each(|value| _ = client.append("t", batch(value)));

    cluster[2].kill();
    let mut client = cluster.leader("t").client_as(&ann).unwrap();
    let read = entries(&client.fetch("t", 0).records.unwrap());
    assert!(read.iter().map(|entry| &entry.value).eq(&values));
}

#[test]
fn a_wrong_password_and_an_unknown_user_are_told_the_same_and_no_secret_is_shown() {
    let (cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &[]);
    add_user(&cluster, "ann");
    for mechanism in Mechanism::WITH_PASSWORD {
        let attempt =
            |user, password| cluster[1].client_as(&Credentials::default().with_login(mechanism, user, password));
        assert!(attempt("ann", "ann-secret").is_ok());
        let [wrong, unknown] = [("ann", "bad-secret"), ("bob", "ann-secret")]
            .map(|(user, password)| attempt(user, password).err().unwrap());
        assert_eq!((wrong.kind(), wrong.to_string()), (ErrorKind::PermissionDenied, unknown.to_string()));
    }
    let own = DescribeConfigsResource::default().with_resource_type(BROKER).with_resource_name(text("1"));
    let request = DescribeConfigsRequest::default().with_resources(vec![own.with_configuration_keys(None)]);
    let configs = cluster[1].client().call(&request.with_include_synonyms(true)).results.remove(0).configs;
    assert!(configs.iter().any(|config| &*config.name == "sasl.bootstrap.password" && config.is_sensitive));
    assert_contains(
        &cluster[1].log(),
        "refused 127.0.0.1 on listener PLAINTEXT: the password of user \"ann\" is wrong",
    );
    assert!(!format!("{configs:?}{}", cluster[1].log()).contains("-secret"));
}

#[test]
fn a_new_password_holds_at_once_and_through_a_restart_and_a_deleted_user_is_cut_off() {
    let (mut cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &[]);
    let (ann, first) = (add_user(&cluster, "ann"), cluster.credentials());
    let mut connected = cluster[1].client_as(&ann).unwrap();
    let deletions = [1, 2].map(|code| ScramCredentialDeletion::default().with_name(text("ann")).with_mechanism(code));
    let deletion = AlterUserScramCredentialsRequest::default().with_deletions(deletions.into());
    assert_eq!(cluster[1].client().call(&deletion).results[0].error_code, 0);
    add_user(&cluster, "ann");
    assert!(connected.try_call_at(1, &requests::metadata("t")).is_err(), "a namesake keeps it logged in");
    assert_eq!(cluster[1].client().call(&deletion).results[0].error_code, 0);

    assert_eq!(cluster[1].client().call(&set_password("admin", "later")).results[0].error_code, 0);
    cluster[1].kill();
    cluster[1].start();
    let later = Credentials::default().with_login(Mechanism::Plain, "admin", "later");
    assert_eq!(
        [&ann, &first, &later].map(|credentials| gets_in(cluster[1].kafka_address(), credentials)),
        [false, false, true]
    );
}

#[test]
fn a_password_that_one_mechanism_has_replaced_opens_nothing_that_was_not_set_on_its_own() {
    let (cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &[]);
    let mut admin = cluster[1].client();
    let mut set = |password, index| {
        let mut request = set_password("admin", password);
        request.upsertions = vec![request.upsertions.remove(index)];
        assert_eq!(admin.call(&request).results[0].error_code, 0);
    };
    // Whether a password logs in by PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512, and whether it opens the admin port.
    let opens = |password| {
        let logins =
            Mechanism::WITH_PASSWORD.map(|mechanism| Credentials::default().with_login(mechanism, "admin", password));
        let is_page_shown = cluster[1].get_as(&logins[0], "/metrics").status == 200;
        (logins.map(|credentials| gets_in(cluster[1].kafka_address(), &credentials)), is_page_shown)
    };
    set("second", 1);
    assert_eq!(opens(Cluster::ADMIN_PASSWORD), ([false; 3], false));
    set("second", 0);
    assert_eq!(opens("second"), ([true; 3], true));
    set("third", 1);
    assert_eq!([opens("second"), opens("third")], [([false, true, false], false), ([true, false, true], true)]);
}

#[test]
fn the_bootstrap_user_can_be_deleted_once_there_is_another_superuser_and_stays_deleted() {
    // No listener asks for a certificate, so the second is of no use.
    let (mut cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &["super.users=User:ops;User:CN=operator"]);
    assert_contains(&cluster.try_run("user delete admin").unwrap_err(), "the only superuser");
    let deletions = [1, 2].map(|code| ScramCredentialDeletion::default().with_name(text("admin")).with_mechanism(code));
    let deletion = AlterUserScramCredentialsRequest::default().with_deletions(deletions.into());
    assert_eq!(cluster[1].client().call(&deletion).results[0].error_code, ResponseError::InvalidRequest.code());

    let ops = add_user(&cluster, "ops");
    assert_eq!(cluster[1].client_as(&ops).unwrap().call(&deletion).results[0].error_code, 0);
    cluster[1].stop();
    cluster[1].start();
    assert_eq!(
        [&cluster.credentials(), &ops].map(|credentials| gets_in(cluster[1].kafka_address(), credentials)),
        [false, true]
    );
}

#[test]
fn kafkas_variables_secure_a_node() {
    let mut cluster = planned(1, &[]);
    let map = "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT";
    cluster[1].wrapper = ["env", map, "KAFKA_PORT=tcp://10.0.0.1:9092"].map(String::from).into();
    cluster[1].start();
    assert!(cluster[1].client().try_call_at(1, &requests::metadata("t")).is_err());
    assert_eq!(cluster[1].get("/metrics").status, 401);
}

#[test]
fn before_a_login_frames_are_small_and_time_is_short() {
    let closes = |cluster: &Cluster, sent: &[u8]| {
        let mut stream = TcpStream::connect(cluster[1].kafka_address()).unwrap();
        stream.write_all(sent).unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap()
    };
    let (cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &["connection.login.timeout.ms=600000"]);
    assert_eq!(closes(&cluster, &20_000_i32.to_be_bytes()), 0);
    assert_contains(&cluster[1].log(), "a frame announces 20000 bytes, and the limit is 16384");

    let mut cluster = planned(
        1,
        &[
            "connection.login.timeout.ms=50",
            "listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
        ],
    );
    cluster[1].start();
    // Bytes that came after the deadline would turn the close into a reset.
    assert_eq!(closes(&cluster, &[]), 0);
    assert_contains(&cluster[1].log(), "it took longer than connection.login.timeout.ms to log in");
}

#[test]
fn a_client_is_told_which_mechanisms_there_are_and_may_send_bare_tokens_after_version_0() {
    let (cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &["sasl.enabled.mechanisms=PLAIN"]);
    let mut client = cluster[1].client_as(&Credentials::default()).unwrap();
    let offer = client.call(&SaslHandshakeRequest::default().with_mechanism(text("SCRAM-SHA-256")));
    assert_eq!(
        (offer.error_code, offer.mechanisms),
        (ResponseError::UnsupportedSaslMechanism.code(), vec![text("PLAIN")])
    );

    for (password, is_let_in) in [(Cluster::ADMIN_PASSWORD, true), ("wrong", false)] {
        let mut stream = TcpStream::connect(cluster[1].kafka_address()).unwrap();
        let mut exchange = |frame: &[u8]| {
            stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())?;
            let mut length = [0; 4];
            stream.read_exact(&mut length)?;
            stream.read_exact(&mut vec![0; u32::from_be_bytes(length) as usize])
        };
        exchange(b"\0\x11\0\0\0\0\0\x01\0\0\0\x05PLAIN").unwrap();
        let metadata = b"\0\x03\0\0\0\0\0\x02\0\0\0\0\0\0";
        assert_eq!(
            exchange(format!("\0admin\0{password}").as_bytes()).and_then(|()| exchange(metadata)).is_ok(),
            is_let_in
        );
    }
}

#[test]
fn a_certificate_names_its_client_if_it_is_trusted_and_current() {
    let (cluster, ca) = secured(1, SecurityProtocol::Ssl, &["ssl.client.auth=required"]);
    let (stranger, bare) = (TestCa::create(cluster.path("stranger")), cluster.credentials().anonymous());
    let showing = |certificate| bare.clone().with_certificate(certificate);
    for refused in [
        showing(stranger.issue("operator", &[])),
        showing(ca.issue_expired("old", &[])),
        bare.clone(),
        Credentials::default(),
    ] {
        assert!(!gets_in(cluster[1].kafka_address(), &refused), "{refused:?}");
    }
    cluster.create_topic("t", "1", &[]);
    add_acls(&cluster, &["allow CN=ann Write topic t"]);
    let errors = ["ann", "bob"].map(|name| {
        cluster[1].client_as(&showing(ca.issue(name, &[]))).unwrap().produce("t", batch("v"), ALL).error_code
    });
    assert_eq!(errors, [0, ResponseError::TopicAuthorizationFailed.code()]);
    assert_contains(&cluster[1].log(), r#"denied: "User:CN=bob" from 127.0.0.1 may not Write topic "t""#);
}

#[test]
fn the_peer_listener_lets_in_only_nodes() {
    let (cluster, ca) = secured(1, SecurityProtocol::SaslSsl, &[]);
    let (stranger, bare) = (TestCa::create(cluster.path("stranger")), cluster.credentials().anonymous());
    let showing = |certificate| bare.clone().with_certificate(certificate);
    assert!(is_heard_as_a_peer(&cluster, &showing(cluster.path("certificates/node.pem"))));
    for refused in
        [showing(ca.issue("ann", &[])), showing(stranger.issue("node", &[])), bare.clone(), Credentials::default()]
    {
        assert!(!is_heard_as_a_peer(&cluster, &refused), "{refused:?}");
    }
}

#[test]
fn silent_strangers_on_the_peer_listener_make_room_for_nodes() {
    let (cluster, _) = secured(1, SecurityProtocol::SaslSsl, &["connection.login.timeout.ms=600000"]);
    let mut strangers = Vec::from_iter((0..200).map(|_| TcpStream::connect(cluster[1].peer_address()).unwrap()));
    strangers[0].set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    assert_eq!(strangers[0].read(&mut [0]).unwrap(), 0);
    let node = cluster.credentials().anonymous().with_certificate(cluster.path("certificates/node.pem"));
    assert!(is_heard_as_a_peer(&cluster, &node));
}

#[test]
fn renewed_certificates_are_taken_up_and_damaged_ones_are_not() {
    let (cluster, _) = secured(1, SecurityProtocol::SaslSsl, &[]);
    let (node, own, mut connected) = (&cluster[1], cluster.path("certificates/node.pem"), cluster[1].client());
    std::fs::write(&own, "half a file").unwrap();
    until_eq(|| node.log().contains("listener PLAINTEXT keeps the certificates that it has"), true);
    assert!(gets_in(node.kafka_address(), &cluster.credentials()));

    let successor = TestCa::create(cluster.path("successor"));
    std::fs::rename(successor.issue("node", &["127.0.0.1".into()]), &own).unwrap();
    let trusting = Credentials { authorities: Some(successor.own_certificate()), ..cluster.credentials() };
    until("the new certificate is shown", || Ok(node.client_as(&trusting)?));
    assert!(!gets_in(node.kafka_address(), &cluster.credentials()));
    assert_eq!(connected.call(&ApiVersionsRequest::default()).error_code, 0);
}
