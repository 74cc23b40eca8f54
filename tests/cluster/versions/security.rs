//! The APIs of logins, users, ACLs and quotas.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;
use raftsman_tests::Client;
use raftsman_tests::requests::text;

use super::{Check, Trial};
use crate::security::{acl, all_acls, set_password};
use crate::tenants::{alter_quota, quotas};

pub(super) const CHECKS: &[Check] = &[
    (ApiKey::SaslHandshake, handshake),
    (ApiKey::SaslAuthenticate, authenticate),
    (ApiKey::DescribeAcls, describe_acls),
    (ApiKey::CreateAcls, create_acls),
    (ApiKey::DeleteAcls, delete_acls),
    (ApiKey::DescribeClientQuotas, describe_quotas),
    (ApiKey::AlterClientQuotas, alter_quotas),
    (ApiKey::DescribeUserScramCredentials, describe_users),
    (ApiKey::AlterUserScramCredentials, alter_users),
];

fn plain() -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))
}

fn newcomer(trial: &Trial) -> Client {
    Client::connect(trial.cluster[1].kafka_address())
}

fn handshake(trial: &mut Trial) {
    let offer = newcomer(trial).call_at(trial.version, &plain());
    assert_eq!((offer.error_code, offer.mechanisms.len()), (0, 3));
    assert_eq!(trial.call(&plain()).error_code, IllegalSaslState.code());
}

fn authenticate(trial: &mut Trial) {
    trial.client.call(&set_password("ann", "right"));
    let errors = ["right", "wrong"].map(|password| {
        let (mut client, token) = (newcomer(trial), format!("\0ann\0{password}"));
        client.call(&plain());
        client.call_at(trial.version, &SaslAuthenticateRequest::default().with_auth_bytes(token.into())).error_code
    });
    assert_eq!(errors, [0, SaslAuthenticationFailed.code()]);
}

/// A request that grants `rights` to a user of the trial's name.
fn grants(trial: &Trial, rights: &[&str]) -> CreateAclsRequest {
    let creations = rights.iter().map(|right| acl(&format!("allow {} {right}", trial.name)));
    CreateAclsRequest::default().with_creations(creations.collect())
}

fn own_acls(trial: &Trial) -> DescribeAclsRequest {
    all_acls().with_principal_filter(Some(text(&format!("User:{}", trial.name))))
}

fn describe_acls(trial: &mut Trial) {
    const MATCH: i8 = 2;
    trial.client.call(&grants(trial, &["Read topic or…", "Write topic or…", "Read topic other", "Read topic *"]));
    let covering = own_acls(trial).with_pattern_type_filter(MATCH).with_resource_name_filter(Some(text("orders")));
    let found = trial.call(&covering).resources;
    assert_eq!(Vec::from_iter(found.iter().map(|one| (&*one.resource_name, one.acls.len()))), [("*", 1), ("or", 2)]);
}

fn create_acls(trial: &mut Trial) {
    let results = trial.call(&grants(trial, &["Alter cluster misnamed", "Read group g"])).results;
    assert_eq!(Vec::from_iter(results.iter().map(|one| one.error_code)), [InvalidRequest.code(), 0]);
    assert_eq!(trial.client.call(&own_acls(trial)).resources.len(), 1);
}

fn delete_acls(trial: &mut Trial) {
    trial.client.call(&grants(trial, &["Read topic t", "Write topic t"]));
    let wanted = acl(&format!("allow {} Write topic t", trial.name));
    let filter = DeleteAclsFilter::default()
        .with_resource_type_filter(wanted.resource_type)
        .with_resource_name_filter(None)
        .with_principal_filter(Some(wanted.principal))
        .with_host_filter(Some(wanted.host))
        .with_operation(wanted.operation)
        .with_permission_type(wanted.permission_type);
    let results = trial
        .call(&DeleteAclsRequest::default().with_filters(vec![DeleteAclsFilter::default(), filter]))
        .filter_results;
    assert_eq!(
        Vec::from_iter(results.iter().map(|one| (one.error_code, one.matching_acls.len()))),
        [(InvalidRequest.code(), 0), (0, 1)]
    );
    assert_eq!(trial.client.call(&own_acls(trial)).resources[0].acls.len(), 1);
}

fn describe_quotas(trial: &mut Trial) {
    trial.client.call(&alter_quota("user=described", "request_percentage", Some(12.5)));
    let found = trial.call(&quotas("user=described")).entries.unwrap();
    assert_eq!((found.len(), &*found[0].values[0].key, found[0].values[0].value), (1, "request_percentage", 12.5));
}

fn alter_quotas(trial: &mut Trial) {
    for (rate, count) in [(Some(1000.0), 1), (None, 0)] {
        assert_eq!(trial.call(&alter_quota("user=altered", "consumer_byte_rate", rate)).entries[0].error_code, 0);
        assert_eq!(trial.client.call(&quotas("user=altered")).entries.unwrap().len(), count);
    }
}

fn describe_users(trial: &mut Trial) {
    let users = ["admin", "absent"].map(|name| UserName::default().with_name(text(name)));
    let results = trial.call(&DescribeUserScramCredentialsRequest::default().with_users(Some(users.into()))).results;
    let held = Vec::from_iter(results[0].credential_infos.iter().map(|one| (one.mechanism, one.iterations)));
    assert_eq!((held, results[1].error_code), (vec![(1, 4096), (2, 4096)], ResourceNotFound.code()));
}

fn alter_users(trial: &mut Trial) {
    let mut requests = [(); 4].map(|()| set_password("bob", "any"));
    requests[1].upsertions[0].iterations = 1;
    requests[2].upsertions[0].mechanism = 9;
    requests[3].upsertions[0].mechanism = 2;
    let errors = requests.map(|request| trial.call(&request).results[0].error_code);
    assert_eq!(errors, [0, UnacceptableCredential.code(), UnsupportedSaslMechanism.code(), DuplicateResource.code()]);
}
