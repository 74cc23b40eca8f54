//! Every gRPC method and HTTP route of the admin port, as those who may not use it and as those who just may.

use std::collections::BTreeSet;

use prost::Message;
use prost_types::FileDescriptorSet;
use raftsman_rpc::admin::acl_service_client::AclServiceClient as Acls;
use raftsman_rpc::admin::backup_service_client::BackupServiceClient as Backups;
use raftsman_rpc::admin::client_service_client::ClientServiceClient as Clients;
use raftsman_rpc::admin::cluster_service_client::ClusterServiceClient as Nodes;
use raftsman_rpc::admin::config_service_client::ConfigServiceClient as Configs;
use raftsman_rpc::admin::group_service_client::GroupServiceClient as Groups;
use raftsman_rpc::admin::manifest_service_client::ManifestServiceClient as Manifests;
use raftsman_rpc::admin::mirror_service_client::MirrorServiceClient as Mirrors;
use raftsman_rpc::admin::quota_service_client::QuotaServiceClient as Quotas;
use raftsman_rpc::admin::reassignment_service_client::ReassignmentServiceClient as Moves;
use raftsman_rpc::admin::record_service_client::RecordServiceClient as Records;
use raftsman_rpc::admin::topic_service_client::TopicServiceClient as Topics;
use raftsman_rpc::admin::transaction_service_client::TransactionServiceClient as Transactions;
use raftsman_rpc::admin::user_service_client::UserServiceClient as Users;
use raftsman_rpc::admin::*;
use raftsman_security::SecurityProtocol;
use raftsman_tests::{Cluster, Credentials, Node, http};
use tonic::Code;

use super::walk::{HIDDEN, Rights, callers_short_of_a_right, hide_things, state};
use super::{add_acls, secured};

/// All that is served with no identity, but for gRPC's health checks.
const PUBLIC: [&str; 7] = [
    "/healthz",
    "/readyz",
    "/readyz/in-sync",
    "/assets/console.css",
    "/assets/live.js",
    "/assets/records.js",
    "/assets/icon.svg",
];
/// axum cannot list a router's paths, so they are read from the files that make routers.
const ROUTERS: [&str; 2] =
    [include_str!("../../../crates/admin/src/server.rs"), include_str!("../../../crates/admin/src/guard/pages.rs")];
const SEE_CLUSTER: Rights = &["Describe cluster"];
const ALTER_CLUSTER: Rights = &["Alter cluster"];

#[derive(Debug, PartialEq)]
enum Access {
    Unauthenticated,
    Denied,
    /// The caller got in. This holds the answer, or whatever else was wrong.
    Allowed(String),
}

type Sender = Box<dyn Fn(&Node, &Credentials) -> Access>;

struct Probe {
    /// A method in snake case, or a route.
    name: &'static str,
    needs: Rights,
    /// Text that the answer leaves out for callers who lack a right. If there is any, nothing is refused.
    secret: Option<&'static str>,
    send: Sender,
}

macro_rules! call {
    ($needs:expr, $client:ident.$method:ident($request:ident $(, $field:ident: $value:expr)*)) => {{
        let send = move |node: &Node, credentials: &Credentials| {
            #[allow(clippy::needless_update, reason = "some requests have no other field")]
            let request = $request { $($field: $value.into(),)* ..Default::default() };
            match node.admin_as(credentials).call(async |channel| $client::new(channel).$method(request).await) {
                Err(status) if status.code() == Code::Unauthenticated => Access::Unauthenticated,
                Err(status) if status.code() == Code::PermissionDenied => Access::Denied,
                outcome => Access::Allowed(format!("{outcome:?}")),
            }
        };
        Probe { name: stringify!($method), needs: $needs, secret: None, send: Box::new(send) }
    }};
}

fn page(needs: Rights, route: &'static str) -> Probe {
    let path = route.replace("{name}", HIDDEN).replace("{id}", "1").replace("{partition}/{offset}", "0/0");
    let path = format!("{path}?id={HIDDEN}&order=oldest");
    Probe { name: route, needs, secret: None, send: Box::new(move |node, who| access(node.get_as(who, &path))) }
}

fn form(needs: Rights, route: &'static str, fields: &'static str) -> Probe {
    let send = move |node: &Node, who: &_| access(http::post(node.admin_address(), who, route, fields).unwrap());
    Probe { name: route, needs, secret: None, send: Box::new(send) }
}

fn access(response: http::Response) -> Access {
    match response.status {
        401 => Access::Unauthenticated,
        403 => Access::Denied,
        200 | 303 => Access::Allowed(response.body),
        _ => panic!("{response:?}"),
    }
}

fn pages() -> Vec<Probe> {
    vec![
        page(SEE_CLUSTER, "/"),
        page(SEE_CLUSTER, "/metrics"),
        page(SEE_CLUSTER, "/clients"),
        page(&["Describe topic"], "/topics").hiding(HIDDEN),
        page(&["Describe topic"], "/topics/{name}"),
        page(&["Describe topic", "DescribeConfigs topic"], "/topics/{name}").hiding("flush.ms"),
        page(&["Read topic"], "/topics/{name}/records"),
        page(&["Read topic"], "/topics/{name}/records/stream"),
        page(&["Read topic"], "/topics/{name}/records/{partition}/{offset}"),
        page(&["Describe group"], "/groups").hiding(HIDDEN),
        page(&["Describe group"], "/group"),
        page(&["Describe group", "Describe topic"], "/group").hiding("/topics/hidden"),
        page(&["Describe topic", "Describe group"], "/topics/{name}").hiding("/group?id=hidden"),
        page(&["Describe topic", "Describe cluster"], "/topics/{name}").hiding("Last wrote"),
        page(&["Read topic"], "/topics/{name}/producers"),
        page(&["Describe transaction"], "/transactions").hiding(HIDDEN),
        page(&["Describe transaction", "Describe topic"], "/transactions").hiding("/topics/hidden"),
        page(SEE_CLUSTER, "/nodes"),
        page(SEE_CLUSTER, "/nodes/{id}"),
        page(&["Describe cluster", "DescribeConfigs cluster"], "/nodes/{id}").hiding("log.retention.ms"),
        page(SEE_CLUSTER, "/users"),
        page(SEE_CLUSTER, "/acls"),
        form(&["Create topic"], "/create-topic", "name=hidden3"),
        page(&["Describe topic", "AlterConfigs topic"], "/topics/{name}/configure"),
        page(&["Alter topic"], "/topics/{name}/configure"),
        page(&["Delete topic"], "/topics/{name}/delete"),
        page(&["Write topic"], "/topics/{name}/write"),
        page(&["Read group"], "/group/reset"),
        page(ALTER_CLUSTER, "/rebalance"),
    ]
}

/// A call of each gRPC method. Those that delete come last.
fn calls() -> Vec<Probe> {
    let transaction_and_topic: Rights = &["Describe transaction", "Describe topic"];
    let group_and_topic: Rights = &["Describe group", "Describe topic"];
    let topic_and_configs: Rights = &["Describe topic", "DescribeConfigs topic"];
    let (in_topic, earliest) = ("topic: \"hidden\"", Some(reset_offsets_request::To::Earliest(true)));
    vec![
        call!(SEE_CLUSTER, Nodes.describe_cluster(DescribeClusterRequest)).hiding("peer_address"),
        call!(SEE_CLUSTER, Nodes.check_health(CheckHealthRequest)),
        call!(SEE_CLUSTER, Nodes.watch_cluster(WatchClusterRequest)),
        call!(ALTER_CLUSTER, Nodes.elect_leaders(ElectLeadersRequest)),
        call!(ALTER_CLUSTER, Nodes.rebalance(RebalanceRequest)),
        call!(SEE_CLUSTER, Nodes.rebalance(RebalanceRequest, dry_run: true)),
        call!(ALTER_CLUSTER, Nodes.decommission_node(DecommissionNodeRequest)),
        call!(ALTER_CLUSTER, Nodes.upgrade_cluster(UpgradeClusterRequest)),
        call!(SEE_CLUSTER, Moves.generate_reassignment(GenerateReassignmentRequest)),
        call!(SEE_CLUSTER, Moves.verify_reassignment(VerifyReassignmentRequest)),
        call!(SEE_CLUSTER, Moves.list_reassignments(ListReassignmentsRequest)),
        call!(ALTER_CLUSTER, Moves.execute_reassignment(ExecuteReassignmentRequest)),
        call!(ALTER_CLUSTER, Moves.cancel_reassignments(CancelReassignmentsRequest)),
        call!(SEE_CLUSTER, Mirrors.list_mirrors(ListMirrorsRequest)),
        call!(SEE_CLUSTER, Mirrors.describe_mirror(DescribeMirrorRequest)),
        call!(ALTER_CLUSTER, Mirrors.verify_mirror(VerifyMirrorRequest)),
        call!(ALTER_CLUSTER, Mirrors.create_mirror(CreateMirrorRequest)),
        call!(ALTER_CLUSTER, Mirrors.create_mirror(CreateMirrorRequest, dry_run: true)),
        call!(ALTER_CLUSTER, Mirrors.alter_mirror(AlterMirrorRequest)),
        call!(ALTER_CLUSTER, Mirrors.promote_mirror(PromoteMirrorRequest)),
        call!(ALTER_CLUSTER, Mirrors.delete_mirror(DeleteMirrorRequest)),
        call!(SEE_CLUSTER, Backups.describe_bucket(DescribeBucketRequest)),
        call!(SEE_CLUSTER, Backups.list_backups(ListBackupsRequest)),
        call!(ALTER_CLUSTER, Backups.list_backups(ListBackupsRequest, url: "no URL")),
        call!(ALTER_CLUSTER, Backups.create_backup(CreateBackupRequest)),
        call!(ALTER_CLUSTER, Backups.verify_backup(VerifyBackupRequest)),
        call!(ALTER_CLUSTER, Backups.restore_backup(RestoreBackupRequest)),
        call!(ALTER_CLUSTER, Backups.delete_backup(DeleteBackupRequest)),
        call!(SEE_CLUSTER, Clients.list_clients(ListClientsRequest)),
        call!(&["DescribeConfigs cluster"], Quotas.list_quotas(ListQuotasRequest)),
        call!(&["AlterConfigs cluster"], Quotas.alter_quotas(AlterQuotasRequest)),
        call!(&["DescribeConfigs cluster"], Configs.list_configs(ListConfigsRequest)),
        call!(&["AlterConfigs cluster"], Configs.alter_configs(AlterConfigsRequest)),
        call!(SEE_CLUSTER, Users.list_users(ListUsersRequest)),
        call!(ALTER_CLUSTER, Users.create_user(CreateUserRequest, name: "eve", password: "x")),
        call!(ALTER_CLUSTER, Users.set_password(SetPasswordRequest, name: "admin", password: "x")),
        call!(ALTER_CLUSTER, Users.delete_user(DeleteUserRequest, name: "admin")),
        call!(SEE_CLUSTER, Acls.list_acls(ListAclsRequest)),
        call!(ALTER_CLUSTER, Acls.create_acls(CreateAclsRequest)),
        call!(ALTER_CLUSTER, Acls.delete_acls(DeleteAclsRequest)),
        call!(topic_and_configs, Manifests.export_manifest(ExportManifestRequest)).hiding("flush.ms"),
        call!(&["Describe topic", "Create topic"], Manifests.apply_manifest(ApplyManifestRequest, manifest: new_topic()))
            .hiding("applied: 1"),
        call!(&["Describe transaction"], Transactions.list_transactions(ListTransactionsRequest)).hiding(HIDDEN),
        call!(transaction_and_topic, Transactions.list_transactions(ListTransactionsRequest)).hiding(in_topic),
        call!(&["Describe transaction"], Transactions.describe_transaction(DescribeTransactionRequest, id: HIDDEN)),
        call!(transaction_and_topic, Transactions.describe_transaction(DescribeTransactionRequest, id: HIDDEN))
            .hiding(in_topic),
        call!(&["Read topic"], Transactions.describe_producers(DescribeProducersRequest, topic: HIDDEN)),
        call!(ALTER_CLUSTER, Transactions.abort_hanging_transaction(AbortHangingTransactionRequest)),
        call!(&["Write transaction"], Transactions.abort_transaction(AbortTransactionRequest, id: HIDDEN)),
        call!(&["Describe group"], Groups.list_groups(ListGroupsRequest)).hiding(HIDDEN),
        call!(&["Describe group"], Groups.describe_group(DescribeGroupRequest, id: HIDDEN)),
        call!(group_and_topic, Groups.describe_group(DescribeGroupRequest, id: HIDDEN)).hiding(in_topic),
        call!(&["Describe group", "DescribeConfigs group"], Groups.describe_group(DescribeGroupRequest, id: HIDDEN))
            .hiding("share.isolation.level"),
        call!(&["AlterConfigs group"], Groups.alter_group(AlterGroupRequest, id: HIDDEN)),
        call!(&["Read group", "Read topic"], Groups.reset_offsets(ResetOffsetsRequest, id: HIDDEN, to: earliest)),
        call!(&["Read group", "Read topic"], Groups.reset_offsets(ResetOffsetsRequest, id: HIDDEN, plan: [OffsetReset { topic: HIDDEN.into(), ..OffsetReset::default() }])),
        call!(&["Delete group", "Read topic"], Groups.delete_offsets(DeleteOffsetsRequest, id: HIDDEN, topic: HIDDEN)),
        call!(&["Delete group"], Groups.delete_group(DeleteGroupRequest, id: HIDDEN)),
        call!(&["Read topic"], Records.search_records(SearchRecordsRequest, topic: HIDDEN)),
        call!(&["Describe topic"], Topics.list_topics(ListTopicsRequest)).hiding(HIDDEN),
        call!(&["Describe topic"], Topics.describe_topic(DescribeTopicRequest, name: HIDDEN)),
        call!(topic_and_configs, Topics.describe_topic(DescribeTopicRequest, name: HIDDEN)).hiding("flush.ms"),
        call!(topic_and_configs, Topics.describe_topic(DescribeTopicRequest, name: HIDDEN, include_all_configs: true)),
        call!(&["Create topic"], Topics.create_topic(CreateTopicRequest, name: "hidden2")),
        call!(&["Create cluster"], Topics.create_topic(CreateTopicRequest, name: "other")),
        call!(&["Alter cluster", "Create topic"], Topics.adopt_topic(AdoptTopicRequest, from: "hidden2")),
        call!(&["Describe topic"], Topics.alter_topic(AlterTopicRequest, name: HIDDEN)),
        call!(&["Alter topic", "AlterConfigs topic"], Topics.alter_topic(AlterTopicRequest, name: HIDDEN, partitions: 2, delete_configs: ["flush.ms".into()])),
        call!(&["Write topic"], Topics.write_record(WriteRecordRequest, name: HIDDEN)),
        call!(&["Delete topic"], Topics.delete_records(DeleteRecordsRequest, name: HIDDEN)),
        call!(&["Delete topic"], Topics.delete_topic(DeleteTopicRequest, name: HIDDEN)),
    ]
}

fn new_topic() -> Manifest {
    Manifest { topics: [("hidden-applied".into(), ManifestTopic::default())].into(), ..Manifest::default() }
}

impl Probe {
    fn hiding(self, secret: &'static str) -> Self {
        Self { secret: Some(secret), ..self }
    }

    #[track_caller]
    fn expect(&self, cluster: &Cluster, credentials: &Credentials, is_allowed: bool, who: &str) {
        let outcome = (self.send)(&cluster[1], credentials);
        let got_it = matches!(&outcome, Access::Allowed(answer) if self.secret.is_none_or(|it| answer.contains(it)));
        assert!(got_it == is_allowed, "{who} asked for {}, and got {outcome:?}", self.name);
    }
}

fn probes() -> Vec<Probe> {
    pages().into_iter().chain(calls()).collect()
}

#[test]
fn every_method_and_route_has_a_probe() {
    let files = FileDescriptorSet::decode(FILE_DESCRIPTOR_SET).unwrap().file;
    let methods = files.iter().flat_map(|file| &file.service).flat_map(|service| &service.method);
    assert_eq!(
        BTreeSet::from_iter(calls().iter().map(|probe| probe.name.replace('_', ""))),
        methods.map(|method| method.name().to_lowercase()).collect()
    );
    let routes = ROUTERS.iter().flat_map(|source| source.split('"')).filter(|text| text.starts_with('/'));
    assert_eq!(
        BTreeSet::from_iter(pages().iter().map(|probe| probe.name).chain(PUBLIC)),
        routes.filter(|text| !text.starts_with("//")).collect()
    );
}

#[test]
fn the_anonymous_and_the_unprivileged_are_refused_and_change_nothing() {
    let (cluster, ca) = secured(1, SecurityProtocol::Ssl, &[]);
    hide_things(&cluster);
    add_acls(&cluster, &["allow CN=ann All topic else", "allow CN=ann All group else", "allow bob All topic *"]);
    let (before, anonymous) = (state(&cluster), cluster.credentials().anonymous());
    let ann = anonymous.clone().with_certificate(ca.issue("ann", &[]));
    for probe in probes() {
        probe.expect(&cluster, &ann, false, "ann");
        probe.expect(&cluster, &anonymous, false, "no one");
    }
    assert!(state(&cluster) == before, "it was {before}, and is {}", state(&cluster));
}

#[test]
fn each_right_is_needed_and_together_they_are_enough() {
    let (cluster, ca) = secured(1, SecurityProtocol::Ssl, &[]);
    hide_things(&cluster);
    for (probe, lacking, credentials) in callers_short_of_a_right(&cluster, &ca, &probes(), |probe| probe.needs) {
        probe.expect(&cluster, &credentials, lacking.is_none(), &format!("one who lacks {lacking:?}"));
    }
}

/// ACLs are off, so that only the login stands in the way.
#[test]
fn without_a_login_only_the_public_routes_are_answered() {
    let (cluster, _) = secured(1, SecurityProtocol::SaslSsl, &["authorizer.class.name="]);
    let anonymous = cluster.credentials().anonymous();
    for probe in probes() {
        assert_eq!((probe.send)(&cluster[1], &anonymous), Access::Unauthenticated, "{}", probe.name);
    }
    PUBLIC.iter().for_each(|path| assert_eq!(cluster[1].get_as(&anonymous, path).status, 200, "{path}"));
    let is_refused = |method: &str| {
        let answer = http::send(cluster[1].admin_address(), &anonymous, &format!("POST /grpc.{method} HTTP/1.0"));
        answer.unwrap().headers.contains(&format!("grpc-status: {}", Code::Unauthenticated as i32))
    };
    let reflection =
        ["v1", "v1alpha"].map(|version| format!("reflection.{version}.ServerReflection/ServerReflectionInfo"));
    assert!(reflection.iter().all(|method| is_refused(method)) && !is_refused("health.v1.Health/Check"));
}
