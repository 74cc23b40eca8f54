//! The right that each HTTP route needs. A page that lists things leaves out those that its caller may not see.

use axum::extract::{Path, Request, State};
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use axum::{RequestPartsExt, Router};
use raftsman_metadata::acl::AclOperation::{self, Describe, Read};
use raftsman_security::Resource;
use tonic::Status;

use super::{Caller, host};
use crate::admin::Admin;
use crate::console::{self, Failed, Query};
use crate::metrics;

#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Nothing,
    Cluster(AclOperation),
    /// The one in the path.
    Topic(AclOperation),
    /// The one in the query.
    Group(AclOperation),
}

#[derive(Clone, Copy, PartialEq)]
enum Reader {
    Browser,
    /// It reaches a node by whatever name its discovery gives.
    Scraper,
}

pub(crate) fn pages() -> Router<Admin> {
    use Reader::{Browser, Scraper};
    let table = [
        ("/metrics", get(metrics::scrape), Scraper, Needs::Cluster(Describe)),
        ("/", get(console::overview::show), Browser, Needs::Cluster(Describe)),
        ("/topics", get(console::topics::list), Browser, Needs::Nothing),
        ("/topics/{name}", get(console::topic::show), Browser, Needs::Topic(Describe)),
        ("/topics/{name}/records", get(console::records::show), Browser, Needs::Topic(Read)),
        ("/groups", get(console::groups::list), Browser, Needs::Nothing),
        ("/group", get(console::groups::show), Browser, Needs::Group(Describe)),
    ];
    table.into_iter().fold(Router::new(), |router, (path, page, reader, needs)| {
        router.route(path, page.route_layer(from_fn_with_state((reader, needs), guard)))
    })
}

async fn guard(
    State((reader, needs)): State<(Reader, Needs)>,
    caller: Caller,
    request: Request,
    next: Next,
) -> Result<Response, Failed> {
    let (mut parts, body) = request.into_parts();
    if reader == Reader::Browser {
        host::check(&caller.admin, &parts)?;
    }
    needs.check(&caller, &mut parts).await?;
    Ok(next.run(Request::from_parts(parts, body)).await)
}

impl Needs {
    async fn check(self, caller: &Caller, request: &mut Parts) -> Result<(), Failed> {
        Ok(match self {
            Self::Nothing => Ok(()),
            Self::Cluster(operation) => caller.needs(operation, Resource::Cluster),
            Self::Topic(operation) => match request.extract::<Path<String>>().await {
                Ok(Path(name)) => caller.needs(operation, Resource::Topic(&name)),
                Err(rejection) => Err(Status::invalid_argument(rejection.body_text())),
            },
            Self::Group(operation) => {
                let Query(console::groups::Chosen { id }) = request.extract().await?;
                caller.needs(operation, Resource::Group(&id))
            }
        }?)
    }
}
