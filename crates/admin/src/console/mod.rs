//! The console. Pages are whole HTML from the server, and a small script fetches each again to keep it live.
//!
//! maud escapes all that it is given, and nothing here is marked as already escaped.

pub(crate) mod access;
pub(crate) mod actions;
mod api;
mod bucket;
mod chart;
pub(crate) mod clients;
mod configs;
mod events;
mod frame;
pub(crate) mod groups;
mod layout;
mod mirrors;
pub(crate) mod nodes;
pub(crate) mod overview;
mod paging;
mod reassignments;
pub(crate) mod records;
mod replicas;
mod table;
mod throughput;
pub(crate) mod topic;
mod topic_clients;
pub(crate) mod topics;
pub(crate) mod transactions;
mod typed;

use axum::extract::FromRequestParts;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS,
};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use tonic::Status;

pub(crate) use api::Services;
pub(crate) use frame::ErrorPage;
pub(crate) use layout::framed;
pub(crate) use throughput::Throughput;

use crate::caller::Caller;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(crate) async fn style() -> Response {
    respond("text/css; charset=utf-8", concat!(include_str!("assets/console.css"), include_str!("assets/records.css")))
}

pub(crate) async fn script() -> Response {
    respond("text/javascript; charset=utf-8", include_str!("assets/live.js"))
}

pub(crate) async fn icon() -> Response {
    respond("image/svg+xml", include_str!("assets/icon.svg"))
}

fn respond(content_type: &'static str, body: impl IntoResponse) -> Response {
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (X_FRAME_OPTIONS, "DENY"),
        // Under `no-referrer`, a browser would send the console's own forms with the origin `null`.
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, body).into_response()
}

/// Extracts a URL's query string. If it is malformed, the response is a page that says so.
pub(crate) struct Query<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ErrorPage;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ErrorPage> {
        let parsed = serde_urlencoded::from_str(parts.uri.query().unwrap_or_default());
        parsed.map(Self).map_err(|error| Status::invalid_argument(format!("the address is wrong: {error}")).into())
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ErrorPage;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ErrorPage> {
        Ok(Self::of(&parts.extensions)?)
    }
}

/// Builds a query string such as `?a=1&b=2`, leaving out empty values.
fn query(pairs: &[(&str, &str)]) -> String {
    let given: Vec<_> = pairs.iter().filter(|(_, value)| !value.is_empty()).collect();
    format!("?{}", serde_urlencoded::to_string(given).expect("pairs of strings can be encoded"))
}
