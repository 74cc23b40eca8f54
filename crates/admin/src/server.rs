//! The routes of the admin port, which serves both gRPC and plain HTTP.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use futures_util::FutureExt;
use raftsman_controller::{Controller, NotReadyReason};
use raftsman_host::net::TcpListener;
use raftsman_rpc::admin::acl_service_server::{self, AclServiceServer};
use raftsman_rpc::admin::backup_service_server::{self, BackupServiceServer};
use raftsman_rpc::admin::client_service_server::{self, ClientServiceServer};
use raftsman_rpc::admin::cluster_service_server::{self, ClusterServiceServer};
use raftsman_rpc::admin::config_service_server::{self, ConfigServiceServer};
use raftsman_rpc::admin::group_service_server::{self, GroupServiceServer};
use raftsman_rpc::admin::manifest_service_server::{self, ManifestServiceServer};
use raftsman_rpc::admin::mirror_service_server::{self, MirrorServiceServer};
use raftsman_rpc::admin::quota_service_server::{self, QuotaServiceServer};
use raftsman_rpc::admin::reassignment_service_server::{self, ReassignmentServiceServer};
use raftsman_rpc::admin::record_service_server::{self, RecordServiceServer};
use raftsman_rpc::admin::topic_service_server::{self, TopicServiceServer};
use raftsman_rpc::admin::transaction_service_server::{self, TransactionServiceServer};
use raftsman_rpc::admin::user_service_server::{self, UserServiceServer};
use raftsman_rpc::admin::{FILE_DESCRIPTOR_SET, MAX_MESSAGE_BYTES};
use raftsman_security::{Authorizer, ListenerSecurity};
use tokio::sync::watch;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, health_reporter};

use crate::admin::{Admin, quorum};
use crate::console;
use crate::guard::{self, AdminConnection, Guarded};
use crate::lag::Monitor;
use crate::listener::{LimitedListener, MAX_IDLE};

/// The names that gRPC health answers for. The empty one stands for the node.
const SERVICES: &[&str] = &[
    "",
    acl_service_server::SERVICE_NAME,
    backup_service_server::SERVICE_NAME,
    client_service_server::SERVICE_NAME,
    cluster_service_server::SERVICE_NAME,
    config_service_server::SERVICE_NAME,
    group_service_server::SERVICE_NAME,
    manifest_service_server::SERVICE_NAME,
    mirror_service_server::SERVICE_NAME,
    quota_service_server::SERVICE_NAME,
    reassignment_service_server::SERVICE_NAME,
    record_service_server::SERVICE_NAME,
    topic_service_server::SERVICE_NAME,
    transaction_service_server::SERVICE_NAME,
    user_service_server::SERVICE_NAME,
];

/// The largest gRPC health request. Anyone may send one, and it holds only a name from [`SERVICES`].
const MAX_HEALTH_REQUEST_BYTES: usize = 1024;
/// The largest request with a manifest. It has room for the most topics and ACLs that a cluster can hold, at usual sizes.
const MAX_MANIFEST_BYTES: usize = 32 << 20;

/// Serves the admin port for as long as it is polled. `ready` is false while the node starts and stops.
pub async fn serve(
    listener: TcpListener,
    security: Arc<ListenerSecurity>,
    authorizer: Arc<Authorizer>,
    controller: Controller,
    ready: watch::Receiver<bool>,
) -> io::Result<()> {
    let not_ready_reason = controller.not_ready_reason();
    let admin = Admin::new(controller, authorizer, ready.clone());
    let lag = Arc::new(Monitor::new(admin.clone()));
    let (reporter, health) = health_reporter();
    report(&reporter, false).await;
    let routes = Routes::from(guarded_routes(&admin, lag.clone())?.merge(public_routes().with_state(admin)));
    let service = routes
        .add_service(health.max_decoding_message_size(MAX_HEALTH_REQUEST_BYTES))
        .into_axum_router()
        .into_make_service_with_connect_info::<AdminConnection>();

    // axum pauses after an accept error, where tonic's server would end.
    let serving = axum::serve(LimitedListener::new(listener, security, MAX_IDLE), service).into_future();
    tokio::try_join!(serving, follow_readiness(reporter, ready, not_ready_reason), lag.run().map(Ok)).map(drop)
}

fn guarded_routes(admin: &Admin, lag: Arc<Monitor>) -> io::Result<Router> {
    let services = Routes::new(AclServiceServer::new(Guarded).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(BackupServiceServer::new(Guarded))
        .add_service(ClientServiceServer::new(Guarded))
        .add_service(ConfigServiceServer::new(Guarded))
        .add_service(GroupServiceServer::new(Guarded).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(ManifestServiceServer::new(Guarded).max_decoding_message_size(MAX_MANIFEST_BYTES))
        .add_service(MirrorServiceServer::new(Guarded))
        .add_service(QuotaServiceServer::new(Guarded))
        .add_service(ReassignmentServiceServer::new(Guarded).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(RecordServiceServer::new(Guarded))
        .add_service(TopicServiceServer::new(Guarded).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(TransactionServiceServer::new(Guarded).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(UserServiceServer::new(Guarded));
    // The pages and `ClusterService` report a lost quorum in their own responses.
    let warned = services.into_axum_router().route_layer(from_fn_with_state(admin.clone(), quorum::warn));
    let routes = Routes::from(warned)
        .add_service(ClusterServiceServer::new(Guarded).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(reflection().build_v1().map_err(io::Error::other)?)
        .add_service(reflection().build_v1alpha().map_err(io::Error::other)?);
    let calls =
        routes.prepare().into_axum_router().route_layer(from_fn_with_state(admin.clone(), guard::identify_call));
    let pages = guard::pages(admin, lag).route_layer(from_fn_with_state(admin.clone(), guard::identify_page));
    Ok(pages.merge(calls.reset_fallback()))
}

/// The routes that need no identity, besides gRPC health. None reveals anything about the cluster.
fn public_routes() -> Router<Admin> {
    Router::new()
        .route("/healthz", get("running\n"))
        .route("/readyz", get(readiness))
        .route("/readyz/in-sync", crate::in_sync::check(readiness))
        .route("/assets/console.css", get(console::style))
        .route("/assets/live.js", get(console::script))
        .route("/assets/records.js", get(console::records::script))
        .route("/assets/icon.svg", get(console::icon))
}

async fn readiness(State(admin): State<Admin>) -> (StatusCode, String) {
    match (admin.is_ready(), admin.not_ready_reason()) {
        (true, None) => (StatusCode::OK, "ready\n".to_owned()),
        (true, Some(not_ready_reason)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{not_ready_reason}\n")),
        (false, _) => (StatusCode::SERVICE_UNAVAILABLE, "starting or stopping\n".to_owned()),
    }
}

fn reflection() -> tonic_reflection::server::Builder<'static> {
    tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
}

async fn follow_readiness(
    reporter: HealthReporter,
    mut ready: watch::Receiver<bool>,
    mut not_ready_reason: watch::Receiver<Option<NotReadyReason>>,
) -> io::Result<()> {
    loop {
        let is_ready = *ready.borrow_and_update() && not_ready_reason.borrow().is_none();
        report(&reporter, is_ready).await;
        tokio::select! {
            Ok(()) = ready.changed() => {}
            Ok(()) = not_ready_reason.changed() => {}
            else => return Ok(()),
        }
    }
}

async fn report(reporter: &HealthReporter, is_ready: bool) {
    let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
    for service in SERVICES {
        reporter.set_service_status(service, status).await;
    }
}
