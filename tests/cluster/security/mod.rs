//! TLS, logins, tokens and ACLs.

mod acls;
mod admin_port;
mod commands;
mod every_api;
mod every_route;
mod logins;
mod metrics;
mod peer_tls;
mod provider;
mod sessions;
mod tokens;
mod walk;

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{AlterUserScramCredentialsRequest, CreateAclsRequest, DescribeAclsRequest};
use raftsman_security::SecurityProtocol;
use raftsman_security::sasl::Mechanism;
use raftsman_tests::requests::text;
use raftsman_tests::{Cluster, Credentials, TestCa};
use ring::pbkdf2;

use crate::planned;

/// A running cluster, secured by [`Cluster::secure`].
pub(crate) fn secured(voters: i32, protocol: SecurityProtocol, settings: &[&str]) -> (Cluster, TestCa) {
    let mut cluster = planned(voters, settings);
    let ca = cluster.secure(protocol);
    cluster.start();
    (cluster, ca)
}

/// Gives a user both of SCRAM's mechanisms.
pub(crate) fn set_password(user: &str, password: &str) -> AlterUserScramCredentialsRequest {
    const SALT: &[u8] = b"pepper";
    let mechanisms = [(1, pbkdf2::PBKDF2_HMAC_SHA256, 32), (2, pbkdf2::PBKDF2_HMAC_SHA512, 64)];
    let upsertions = mechanisms.map(|(code, algorithm, length)| {
        let mut salted = vec![0; length];
        pbkdf2::derive(algorithm, 4096.try_into().unwrap(), SALT, password.as_bytes(), &mut salted);
        let upsertion = ScramCredentialUpsertion::default().with_name(text(user)).with_mechanism(code);
        upsertion.with_iterations(4096).with_salt(SALT.into()).with_salted_password(salted.into())
    });
    AlterUserScramCredentialsRequest::default().with_upsertions(upsertions.into())
}

/// A user with no rights, whose password is its name and `-secret`.
pub(crate) fn add_user(cluster: &Cluster, user: &str) -> Credentials {
    let password = format!("{user}-secret");
    assert_eq!(cluster[1].client().call(&set_password(user, &password)).results[0].error_code, 0);
    wait_until_known(cluster);
    cluster.credentials().anonymous().with_login(Mechanism::Plain, user, &password)
}

/// An ACL from such words as `allow ann Read topic orders`. A name that ends in `…` is a prefix.
pub(crate) fn acl(words: &str) -> AclCreation {
    const OPERATIONS: &str =
        "All Read Write Create Delete Alter Describe ClusterAction DescribeConfigs AlterConfigs IdempotentWrite";
    let code = |names: &str, word| 2 + names.split(' ').position(|name| name == word).expect(words) as i8;
    let [permission, user, operation, kind, name @ ..] = &words.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{words}")
    };
    let name = name.first().unwrap_or(&"kafka-cluster");
    AclCreation::default()
        .with_permission_type(code("deny allow", *permission))
        .with_principal(text(&format!("User:{user}")))
        .with_host(text("*"))
        .with_operation(code(OPERATIONS, *operation))
        .with_resource_type(code("topic group cluster transaction", *kind))
        .with_resource_name(text(name.trim_end_matches('…')))
        .with_resource_pattern_type(if name.ends_with('…') { 4 } else { 3 })
}

/// Adds ACLs, and returns once they are in force on every node.
pub(crate) fn add_acls(cluster: &Cluster, acls: &[&str]) {
    let request = CreateAclsRequest::default().with_creations(acls.iter().copied().map(acl).collect());
    let results = cluster[1].client().call(&request).results;
    assert!(results.iter().all(|result| result.error_code == 0), "{results:?}");
    wait_until_known(cluster);
}

pub(crate) fn all_acls() -> DescribeAclsRequest {
    const ANY: i8 = 1;
    let request = DescribeAclsRequest::default().with_resource_type_filter(ANY).with_pattern_type_filter(ANY);
    let request = request.with_operation(ANY).with_permission_type(ANY);
    request.with_resource_name_filter(None).with_principal_filter(None).with_host_filter(None)
}

/// Waits until every node has applied the latest change. A node that lists ACLs has first caught up with the Raft
/// leader, and Metadata waits for its replicas to.
fn wait_until_known(cluster: &Cluster) {
    for node in cluster.live() {
        assert_eq!(node.client().call(&all_acls()).error_code, 0);
        node.client().topic("any");
    }
}
