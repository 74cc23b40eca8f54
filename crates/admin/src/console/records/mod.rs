//! `/topics/{name}/records`: a search across a topic's partitions, and its newest records as they arrive.

mod feed;
mod field;
mod json;
pub(crate) mod one;
mod query;
mod results;

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::Path;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use maud::html;

use self::feed::Feed;
use self::query::RecordsQuery;
use super::frame::{ErrorPage, Section, in_http, no_quorum};
use super::layout::{Content, Refresh};
use super::{Query, respond};
use crate::caller::Caller;

/// How long a page waits for its records, which a browser then need not ask for again.
const BROWSING_PATIENCE: Duration = Duration::from_secs(3);
/// The same for a search. One that takes longer begins again, with its progress shown.
const SEARCHING_PATIENCE: Duration = Duration::from_millis(300);

pub(crate) async fn show(
    caller: Caller,
    Path(name): Path<String>,
    Query(query): Query<RecordsQuery>,
) -> Result<Response, ErrorPage> {
    let topic = caller.admin.topic(&name).await?;
    let no_quorum = no_quorum(&caller.admin).await;
    // A mistake in the form is shown under it, so that nothing has to be typed again.
    let (code, results) = match Feed::new(caller, &topic, query.clone()).await {
        Ok(mut feed) => {
            (None, feed.after(if query.is_search() { SEARCHING_PATIENCE } else { BROWSING_PATIENCE }).await)
        }
        Err(status) => (Some(in_http(&status).0), html! { p.banner.warning role="alert" { (status.message()) } }),
    };
    let head = html! { h1 { a href="/topics" { "Topics" } a href={ "/topics/" (name) } { (name) } "Records" } };
    let body = html! {
        (no_quorum)
        (query.form(topic.partitions.len()))
        (results)
    };
    let content =
        Content { section: Section::Topics, title: format!("{name} records"), head, body, refresh: Refresh::Never };
    Ok((code.unwrap_or_default(), content).into_response())
}

/// Sends the results each time they change. The search ends when the browser hangs up.
pub(crate) async fn stream(
    caller: Caller,
    Path(name): Path<String>,
    Query(query): Query<RecordsQuery>,
) -> Result<Response, ErrorPage> {
    let topic = caller.admin.topic(&name).await?;
    let changes =
        stream::unfold(Feed::new(caller, &topic, query).await?, async |mut feed| Some((feed.changed().await?, feed)));
    let events = changes.map(|results| Ok::<_, Infallible>(Event::default().data(results.into_string())));
    Ok(respond("text/event-stream", Sse::new(events).keep_alive(KeepAlive::default())))
}

pub(crate) async fn script() -> Response {
    respond("text/javascript; charset=utf-8", include_str!("../assets/records.js"))
}
