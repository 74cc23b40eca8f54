//! Who gets into the admin port, and for how long.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::Context;
use raftsman_rpc::admin::topic_service_client::TopicServiceClient;
use raftsman_rpc::admin::user_service_client::UserServiceClient;
use raftsman_rpc::admin::{DeleteUserRequest, ListTopicsRequest, SetPasswordRequest};
use raftsman_security::SecurityProtocol;
use raftsman_security::sasl::Mechanism;
use raftsman_tests::{Cluster, Credentials, TestCa, http, until, until_eq};
use tonic::{Code, Response};

use super::{add_acls, add_user, secured};
use crate::{assert_contains, planned, running};

#[test]
fn a_login_or_a_certificate_gets_in_and_a_wrong_one_does_not() {
    let (cluster, ca) = secured(1, SecurityProtocol::SaslSsl, &[]);
    let (node, bare) = (&cluster[1], cluster.credentials().anonymous());
    let status = |credentials: &Credentials| {
        http::send(node.admin_address(), credentials, "GET /metrics HTTP/1.0").ok().map(|it| it.status)
    };
    let login = |user, password| status(&bare.clone().with_login(Mechanism::Plain, user, password));
    let logins = [login("admin", Cluster::ADMIN_PASSWORD), login("admin", "bad-secret"), login("eve", "eve-secret")];
    assert_eq!(logins, [200, 401, 401].map(Some));
    assert_contains(&node.get_as(&bare, "/").headers, "www-authenticate: Basic");
    assert_contains(&node.log(), "refused 127.0.0.1 on listener ADMIN: the password of user \"admin\" is wrong");
    assert!(!node.log().contains("-secret") && !node.log().contains("\"eve\""));

    let showing = |certificate| status(&bare.clone().with_certificate(certificate));
    assert_eq!(showing(ca.issue("operator", &[])), Some(200));
    assert_eq!(showing(ca.issue_expired("operator", &[])), None);
    assert_eq!(showing(TestCa::create(cluster.path("stranger")).issue("operator", &[])), None);
    assert_eq!(status(&Credentials::default()), None);
}

#[test]
fn an_open_connection_does_not_keep_an_old_password_in_force() {
    let (cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &[]);
    let (ann, first) = (cluster[1].admin_as(&add_user(&cluster, "ann")), cluster[1].admin());
    let codes = ann.call(async |channel| {
        let (mut topics, mut users) = (TopicServiceClient::new(channel), UserServiceClient::new(first.channel()));
        let mut list =
            async || topics.list_topics(ListTopicsRequest::default()).await.err().map(|status| status.code());
        let set = |password: &str| SetPasswordRequest { name: "ann".into(), password: password.into() };
        let mut codes = vec![list().await];
        for password in ["other", "ann-secret"] {
            users.set_password(set(password)).await?;
            codes.push(list().await);
        }
        users.delete_user(DeleteUserRequest { name: "ann".into() }).await?;
        codes.push(list().await);
        Ok(Response::new(codes))
    });
    assert_eq!(codes.unwrap(), [None, Some(Code::Unauthenticated), None, Some(Code::Unauthenticated)]);
}

#[test]
fn a_watch_ends_with_the_right_to_it() {
    let (cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &[]);
    let ann = add_user(&cluster, "ann");
    add_acls(&cluster, &["allow ann Describe cluster"]);
    let mut watch = cluster.spawn_as(&ann, "cluster watch --recent 1");
    until_eq(|| watch.output().contains("an ACL is new"), true);
    add_acls(&cluster, &["deny ann Describe cluster"]);
    assert!(!watch.wait().success());
    assert_contains(&watch.output(), "may not Describe the cluster");
    assert!(!watch.output().contains("Deny"));
}

#[test]
fn a_node_that_cannot_catch_up_trusts_no_stored_password() {
    let (mut cluster, ca) = secured(2, SecurityProtocol::SaslSsl, &[]);
    [1, 2].into_iter().for_each(|id| cluster[id].kill());
    cluster[1].spawn();
    let operator = cluster.credentials().anonymous().with_certificate(ca.issue("operator", &[]));
    until("a superuser's certificate gets in", || Ok(cluster[1].admin_as(&operator).cluster()?));
    assert_eq!(cluster[1].admin().cluster().unwrap_err().code(), Code::Unavailable);
}

#[test]
fn the_admin_port_is_not_left_open_beside_a_listener_that_needs_a_certificate() {
    let mut cluster = planned(1, &["listener.name.plaintext.ssl.client.auth=required"]);
    cluster.secure(SecurityProtocol::Ssl);
    cluster[1].spawn();
    assert_contains(&cluster[1].wait_for_failure(), "listener.name.admin.ssl.client.auth=required");
}

#[test]
fn a_strangers_web_page_can_neither_read_the_console_nor_call_the_api() {
    let cluster = running(1, &["admin.allowed.hosts=console.example.org"]);
    let send = |head: &str| http::send(cluster[1].admin_address(), &Credentials::default(), head).unwrap();
    let status = |path, host| send(&format!("GET {path} HTTP/1.0\r\nHost: {host}")).status;
    for path in ["/", "/topics", "/topics/t", "/topics/t/records", "/groups", "/group?id=g"] {
        assert_eq!(status(path, "other.example.org"), 403, "{path}");
    }
    let allowed = [status("/", "console.example.org:443"), status("/", "localhost"), status("/metrics", "scraped-as")];
    assert_eq!(allowed, [200; 3]);

    for method in ["POST", "PUT"] {
        let call =
            format!("{method} /raftsman.admin.v1.TopicService/DeleteTopic HTTP/1.0\r\nOrigin: http://example.org");
        assert_contains(&send(&call).headers, &format!("grpc-status: {}", Code::PermissionDenied as i32));
    }
}

#[test]
fn the_admin_port_can_ask_for_both_a_certificate_and_a_login() {
    let mut cluster = planned(1, &["listener.name.admin.ssl.client.auth=required"]);
    let certificate = cluster.secure(SecurityProtocol::SaslSsl).issue("ann", &[]);
    cluster[1].start();
    let logins = [cluster.credentials(), cluster.credentials().with_certificate(certificate)];
    assert_eq!(logins.map(|credentials| cluster[1].get_as(&credentials, "/metrics").status), [401, 200]);
}

#[test]
fn the_admin_port_asks_for_no_less_than_every_client_listener_does() {
    for (settings, expected) in [
        (&[][..], [401, 200]),
        (&["listener.name.admin.ssl.client.auth=requested"], [200, 200]),
        (&["listener.name.plaintext.ssl.client.auth=required"], [401, 401]),
    ] {
        let mut cluster = planned(1, settings);
        let certificate = cluster.secure(SecurityProtocol::SaslSsl).issue("ann", &[]);
        cluster[1].start();
        let logins = [cluster.credentials().anonymous().with_certificate(certificate), cluster.credentials()];
        assert_eq!(
            logins.map(|credentials| cluster[1].get_as(&credentials, "/topics").status),
            expected,
            "{settings:?}"
        );
    }
}

#[test]
fn a_clients_certificate_does_not_open_a_controller() {
    let mut cluster = planned(1, &[]);
    let ca = cluster.secure(SecurityProtocol::SaslSsl);
    cluster[1].flag("--roles", "controller").start();
    let logins =
        ["ann", "operator"].map(|name| cluster.credentials().anonymous().with_certificate(ca.issue(name, &[])));
    assert_eq!(logins.map(|credentials| cluster[1].get_as(&credentials, "/topics").status), [401, 200]);
}

#[test]
fn a_connection_that_never_logs_in_is_closed_though_it_is_answered() {
    let settings = ["listener.security.protocol.map=ADMIN:SASL_PLAINTEXT", "connection.login.timeout.ms=200"];
    let mut cluster = planned(1, &settings);
    cluster[1].start();
    let is_answered = |stream: &mut TcpStream| {
        let answer = stream.write_all(b"GET /healthz HTTP/1.1\r\n\r\n").and_then(|()| stream.read(&mut [0; 1000]));
        matches!(answer, Ok(1..))
    };
    let mut stream = until("a connection is answered", || {
        let mut stream = TcpStream::connect(cluster[1].admin_address())?;
        is_answered(&mut stream).then_some(stream).context("it was closed first")
    });
    until_eq(|| is_answered(&mut stream), false);
}
