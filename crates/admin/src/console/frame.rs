//! The kinds of page that a handler returns, and the small parts that pages share.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use maud::{Markup, Render, html};
use raftsman_ids::NodeId;
use tonic::{Code, Status};

pub(super) use super::layout::Section;
use super::layout::{Content, Refresh};
use crate::admin::Admin;

/// The `WWW-Authenticate` value that makes a browser ask for a login.
const CHALLENGE: &str = r#"Basic realm="Raftsman", charset="UTF-8""#;

pub(crate) type PageResult = Result<Page, ErrorPage>;

/// A page that the script keeps up to date.
pub(crate) struct Page {
    pub(super) section: Section,
    pub(super) title: String,
    /// The heading and any form. It is left alone when the page is brought up to date.
    pub(super) head: Markup,
    pub(super) live: Markup,
}

/// An error, shown as a page with the matching HTTP status.
pub(crate) struct ErrorPage(Status);

/// The colour that shows a state. The page always says the state in words too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Plain,
    Good,
    Notice,
    Warning,
    Bad,
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let Self { section, title, head, live } = self;
        Content { section, title, head, body: live, refresh: Refresh::Body }.into_response()
    }
}

impl From<Status> for ErrorPage {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let (code, title) = in_http(&self.0);
        let (head, body) = (html! { h1 { (title) } }, html! { section.banner.warning { p { (self.0.message()) } } });
        // Asking again would bring up the login dialog, or log the denial, every few seconds.
        let is_final = matches!(code, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        let refresh = if is_final { Refresh::Never } else { Refresh::UntilAvailable };
        let challenge = (code == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, CHALLENGE)]);
        (code, challenge, Content { section: Section::None, title: title.into(), head, body, refresh }).into_response()
    }
}

/// The HTTP status of an error, and its heading.
pub(super) fn in_http(status: &Status) -> (StatusCode, &'static str) {
    match status.code() {
        Code::NotFound => (StatusCode::NOT_FOUND, "Not found"),
        Code::InvalidArgument => (StatusCode::BAD_REQUEST, "Not understood"),
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "Not logged in"),
        Code::PermissionDenied => (StatusCode::FORBIDDEN, "Not allowed"),
        Code::AlreadyExists | Code::FailedPrecondition => (StatusCode::CONFLICT, "Not possible"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "Not available"),
    }
}

impl Render for Tone {
    fn render_to(&self, class: &mut String) {
        class.push_str(match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Notice => "notice",
            Self::Warning => "warning",
            Self::Bad => "bad",
        });
    }
}

pub(super) fn badge(tone: Tone, text: impl Render) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

pub(super) fn stat(name: &str, value: impl Render) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}

pub(super) fn nothing(text: &str) -> Markup {
    html! { p.nothing { (text) } }
}

/// A region in which a table that is wider than the screen scrolls, by touch or by the arrow keys.
pub(super) fn scrolling(label: &str, table: Markup) -> Markup {
    html! { div.scroll role="region" aria-label=(label) tabindex="0" { (table) } }
}

pub(super) fn topic_link(name: &str) -> Markup {
    html! { a.name href={ "/topics/" (name) } { (name) } }
}

/// A banner that names the brokers that did not answer, or nothing if all did.
pub(super) fn silent<'a>(brokers: impl IntoIterator<Item = &'a NodeId>) -> Markup {
    html! {
        @for node in BTreeSet::from_iter(brokers) {
            p.banner.warning { "Broker " (node.0) " does not answer, so its share of the figures is missing." }
        }
    }
}

/// A banner that says why some `things` are missing from a list, or nothing if it is whole.
pub(super) fn missing(things: &str, warnings: &[String]) -> Markup {
    html! {
        @if !warnings.is_empty() {
            section.banner.warning { h2 { "Some " (things) " are missing" } ul { @for warning in warnings { li { (warning) } } } }
        }
    }
}

/// A banner if the page may be out of date, and otherwise nothing.
pub(super) async fn no_quorum(admin: &Admin) -> Markup {
    let warning = admin.quorum_warning().await;
    html! { @if let Some(warning) = warning { section.banner.bad #no-quorum { h2 { "No quorum" } p { (warning) } } } }
}

pub(super) fn answered_by(admin: &Admin) -> Markup {
    html! { span.quiet { "as node " (admin.controller.node_id().0) " sees it" } }
}
