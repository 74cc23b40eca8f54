//! The frame around every page, and the small parts that pages share.

use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, Render, html};
use tonic::{Code, Status};

use super::respond;
use crate::admin::Admin;

/// The `WWW-Authenticate` value that makes a browser ask for a login.
const CHALLENGE: &str = r#"Basic realm="Raftsman", charset="UTF-8""#;

pub(crate) type PageResult = Result<Page, ErrorPage>;

pub(crate) struct Page {
    pub(super) section: Section,
    pub(super) title: String,
    /// The heading and any form. It is left alone when the page is brought up to date.
    pub(super) head: Markup,
    pub(super) live: Markup,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Section {
    Overview,
    Topics,
    Groups,
    Clients,
    None,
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
        let links = [
            (Section::Overview, "/", "Overview"),
            (Section::Topics, "/topics", "Topics"),
            (Section::Groups, "/groups", "Groups"),
            (Section::Clients, "/clients", "Clients"),
        ];
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · Raftsman" }
                    link rel="icon" href="/assets/icon.svg";
                    link rel="stylesheet" href="/assets/console.css";
                    script type="module" src="/assets/live.js" {}
                }
                body {
                    header {
                        a.brand href="/" { img src="/assets/icon.svg" alt=""; "Raftsman" }
                        nav {
                            @for (section, path, name) in links {
                                a href=(path) aria-current=[(section == self.section).then_some("page")] { (name) }
                            }
                        }
                        span.pulse { "Live" }
                    }
                    p.lost role="alert" {
                        "This node does not answer, so the page is out of date. Every other node serves it too."
                    }
                    main { div.head { (self.head) } div #live { (self.live) } }
                }
            }
        };
        respond("text/html; charset=utf-8", page.into_string())
    }
}

impl From<Status> for ErrorPage {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let (code, title) = match self.0.code() {
            Code::NotFound => (StatusCode::NOT_FOUND, "Not found"),
            Code::InvalidArgument => (StatusCode::BAD_REQUEST, "Not understood"),
            Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "Not logged in"),
            Code::PermissionDenied => (StatusCode::FORBIDDEN, "Not allowed"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "Not available"),
        };
        let live = html! { section.banner.warning { h2 { (title) } p { (self.0.message()) } } };
        let challenge = (code == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, CHALLENGE)]);
        (code, challenge, Page { section: Section::None, title: title.into(), head: html! {}, live }).into_response()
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

pub(super) fn topic_link(name: &str) -> Markup {
    html! { a.name href={ "/topics/" (name) } { (name) } }
}

/// A banner if the page may be out of date, and otherwise nothing.
pub(super) async fn no_quorum(admin: &Admin) -> Markup {
    let warning = admin.quorum_warning().await;
    html! { @if let Some(warning) = warning { section.banner.bad { h2 { "No quorum" } p { (warning) } } } }
}

pub(super) fn answered_by(admin: &Admin) -> Markup {
    html! { span.quiet { "as node " (admin.controller.node_id().0) " sees it" } }
}
