//! The ACL that each HTTP route needs. A page that lists things leaves out those that its caller may not see.
//!
//! The right of an action guards only its page. The change itself is a call of [`Guarded`], which checks for itself.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use axum::{RequestPartsExt, Router};
use raftsman_metadata::acl::AclOperation::{self, Describe, Read};
use raftsman_security::Resource;
use tonic::Status;

use super::{Guarded, forgery, host};
use crate::admin::Admin;
use crate::caller::Caller;
use crate::console::actions::{configure_topic, create_topic, delete_topic, rebalance, reset_offsets, write_record};
use crate::console::{self, ErrorPage, Query, Services, Throughput};
use crate::lag::Monitor;
use crate::metrics;
use crate::rights::Right;

#[derive(Clone, Copy)]
enum Needs {
    Nothing,
    Cluster(AclOperation),
    /// An operation on the topic named in the path.
    Topic(AclOperation),
    /// An operation on the group named in the query.
    Group(AclOperation),
    Right(Right<'static>),
    /// A right to the topic named in the path.
    TopicRight(fn(&str) -> Right<'_>),
    /// A right to the group named in the query.
    GroupRight(fn(&str) -> Right<'_>),
}

#[derive(serde::Deserialize)]
struct TopicPath {
    name: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Client {
    Browser,
    /// A browser on the page of an action, which a read-only console does not have.
    Actor,
    /// A metrics scraper, which reaches a node by whatever name its discovery gives, so its `Host` is not checked.
    Scraper,
}

impl Services for Guarded {}

pub(crate) fn pages(admin: &Admin, lag: Arc<Monitor>) -> Router {
    use Client::{Actor, Browser, Scraper};
    let scrape = get(metrics::scrape).with_state((admin.clone(), lag));
    let overview = get(console::overview::show).with_state((admin.clone(), Arc::<Throughput>::default()));
    let create = get(create_topic::show).post(create_topic::submit);
    let configure = get(configure_topic::show).post(configure_topic::submit);
    let delete = get(delete_topic::show).post(delete_topic::submit);
    let write = get(write_record::show).post(write_record::submit).with_state(Arc::default());
    let reset = get(reset_offsets::show).post(reset_offsets::submit);
    let table = [
        ("/metrics", scrape, Scraper, Needs::Cluster(Describe)),
        ("/", overview, Browser, Needs::Cluster(Describe)),
        ("/topics", get(console::topics::list), Browser, Needs::Nothing),
        ("/topics/{name}", get(console::topic::show), Browser, Needs::Topic(Describe)),
        ("/topics/{name}/records", get(console::records::show), Browser, Needs::Topic(Read)),
        ("/topics/{name}/records/stream", get(console::records::stream), Browser, Needs::Topic(Read)),
        ("/topics/{name}/records/{partition}/{offset}", get(console::records::one::show), Browser, Needs::Topic(Read)),
        ("/groups", get(console::groups::list), Browser, Needs::Nothing),
        ("/group", get(console::groups::show), Browser, Needs::Group(Describe)),
        ("/clients", get(console::clients::list), Browser, Needs::Cluster(Describe)),
        ("/transactions", get(console::transactions::list), Browser, Needs::Nothing),
        ("/topics/{name}/producers", get(console::transactions::of_partition), Browser, Needs::Topic(Read)),
        ("/nodes", get(console::nodes::list), Browser, Needs::Cluster(Describe)),
        ("/nodes/{id}", get(console::nodes::show), Browser, Needs::Cluster(Describe)),
        ("/users", get(console::access::users), Browser, Needs::Cluster(Describe)),
        ("/acls", get(console::access::acls), Browser, Needs::Cluster(Describe)),
        ("/create-topic", create, Actor, Needs::Nothing),
        ("/topics/{name}/configure", configure, Actor, Needs::Topic(Describe)),
        ("/topics/{name}/delete", delete, Actor, Needs::TopicRight(|name| Right::DeleteTopic(name))),
        ("/topics/{name}/write", write, Actor, Needs::TopicRight(|name| Right::WriteRecord(name))),
        ("/group/reset", reset, Actor, Needs::GroupRight(|id| Right::ResetGroup(id))),
        ("/rebalance", get(rebalance::show).post(rebalance::submit), Actor, Needs::Right(Right::MovePartitions)),
    ];
    let router = table.into_iter().fold(Router::new(), |router, (path, page, client, needs)| {
        router.route(path, page.route_layer(from_fn_with_state((client, needs), guard)))
    });
    router.with_state(admin.clone())
}

async fn guard(
    State((client, needs)): State<(Client, Needs)>,
    caller: Caller,
    request: Request,
    next: Next,
) -> Result<Response, ErrorPage> {
    let (mut parts, body) = request.into_parts();
    if client != Client::Scraper {
        host::check(&caller.admin, &parts)?;
    }
    if !parts.method.is_safe() {
        forgery::check(&parts)?;
    }
    if client == Client::Actor && caller.admin.is_console_read_only() {
        return Err(Status::permission_denied("this console is read-only, since console.read.only is set").into());
    }
    needs.check(&caller, &mut parts).await?;
    parts.extensions.insert::<&'static dyn Services>(&Guarded);
    Ok(next.run(Request::from_parts(parts, body)).await)
}

impl Needs {
    async fn check(self, caller: &Caller, request: &mut Parts) -> Result<(), ErrorPage> {
        Ok(match self {
            Self::Nothing => Ok(()),
            Self::Cluster(operation) => caller.needs(operation, Resource::Cluster),
            Self::Topic(operation) => caller.needs(operation, Resource::Topic(&topic_of(request).await?)),
            Self::Group(operation) => caller.needs(operation, Resource::Group(&group_of(request).await?)),
            Self::Right(right) => caller.require(right),
            Self::TopicRight(right) => caller.require(right(&topic_of(request).await?)),
            Self::GroupRight(right) => caller.require(right(&group_of(request).await?)),
        }?)
    }
}

async fn topic_of(request: &mut Parts) -> Result<String, Status> {
    let path = request.extract().await;
    path.map(|Path(TopicPath { name })| name).map_err(|rejection| Status::invalid_argument(rejection.body_text()))
}

async fn group_of(request: &mut Parts) -> Result<String, ErrorPage> {
    let Query(console::groups::GroupQuery { id }) = request.extract().await?;
    Ok(id)
}
