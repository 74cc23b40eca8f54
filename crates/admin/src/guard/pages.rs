//! The ACL that each HTTP route needs. A page that lists things leaves out those that its caller may not see.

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

use super::host;
use crate::admin::Admin;
use crate::caller::Caller;
use crate::console::{self, ErrorPage, Query, Throughput};
use crate::lag::Monitor;
use crate::metrics;

#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Nothing,
    Cluster(AclOperation),
    /// An operation on the topic named in the path.
    Topic(AclOperation),
    /// An operation on the group named in the query.
    Group(AclOperation),
}

#[derive(Clone, Copy, PartialEq)]
enum Client {
    Browser,
    /// A metrics scraper, which reaches a node by whatever name its discovery gives, so its `Host` is not checked.
    Scraper,
}

pub(crate) fn pages(admin: &Admin, lag: Arc<Monitor>) -> Router {
    use Client::{Browser, Scraper};
    let scrape = get(metrics::scrape).with_state((admin.clone(), lag));
    let overview = get(console::overview::show).with_state((admin.clone(), Arc::<Throughput>::default()));
    let table = [
        ("/metrics", scrape, Scraper, Needs::Cluster(Describe)),
        ("/", overview, Browser, Needs::Cluster(Describe)),
        ("/topics", get(console::topics::list), Browser, Needs::Nothing),
        ("/topics/{name}", get(console::topic::show), Browser, Needs::Topic(Describe)),
        ("/topics/{name}/records", get(console::records::show), Browser, Needs::Topic(Read)),
        ("/groups", get(console::groups::list), Browser, Needs::Nothing),
        ("/group", get(console::groups::show), Browser, Needs::Group(Describe)),
        ("/clients", get(console::clients::list), Browser, Needs::Cluster(Describe)),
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
    if client == Client::Browser {
        host::check(&caller.admin, &parts)?;
    }
    needs.check(&caller, &mut parts).await?;
    Ok(next.run(Request::from_parts(parts, body)).await)
}

impl Needs {
    async fn check(self, caller: &Caller, request: &mut Parts) -> Result<(), ErrorPage> {
        Ok(match self {
            Self::Nothing => Ok(()),
            Self::Cluster(operation) => caller.needs(operation, Resource::Cluster),
            Self::Topic(operation) => match request.extract::<Path<String>>().await {
                Ok(Path(name)) => caller.needs(operation, Resource::Topic(&name)),
                Err(rejection) => Err(Status::invalid_argument(rejection.body_text())),
            },
            Self::Group(operation) => {
                let Query(console::groups::GroupQuery { id }) = request.extract().await?;
                caller.needs(operation, Resource::Group(&id))
            }
        }?)
    }
}
