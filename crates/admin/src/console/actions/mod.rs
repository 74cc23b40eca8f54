//! The console's actions, one module each. An action is a page with a form that posts to the page's own address.
//!
//! Each change is a gRPC call through the guard, which checks the right and names the caller in the audit trail. One that
//! succeeds ends in a redirect, so that loading the page again repeats nothing. One that is refused shows the form again.

mod config_fields;
pub(crate) mod configure_topic;
pub(crate) mod create_topic;
pub(crate) mod delete_topic;
mod form;
pub(crate) mod rebalance;
pub(crate) mod reset_offsets;
pub(crate) mod write_record;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use tonic::Status;

use super::ErrorPage;
use super::frame::{Section, in_http};
use super::layout::{Content, Refresh};
use crate::caller::Caller;

pub(crate) type Answer = Result<Response, ErrorPage>;

/// A page with a form. The script leaves it alone.
struct FormPage {
    section: Section,
    title: String,
    head: Markup,
    form: Markup,
}

impl FormPage {
    fn shown(self) -> Answer {
        Ok(self.content(html! {}).into_response())
    }

    fn refused(self, refusal: &Status) -> Answer {
        let alert = html! {
            section.banner.bad role="alert" tabindex="-1" autofocus { p { (sentence(refusal.message())) } }
        };
        // A browser would answer 401 by asking for another login, and sending the form again.
        let code = Some(in_http(refusal).0).filter(|code| *code != StatusCode::UNAUTHORIZED);
        Ok((code.unwrap_or(StatusCode::FORBIDDEN), self.content(alert)).into_response())
    }

    fn content(self, alert: Markup) -> Content {
        let Self { section, title, head, form } = self;
        let body = html! { form.action method="post" autocomplete="off" { (alert) (form) } };
        Content { section, title, head, body, refresh: Refresh::Never }
    }
}

fn done(address: &str) -> Answer {
    Ok(Redirect::to(address).into_response())
}

/// Whether a page shows the button of an action, given whether the caller has the right to it.
fn is_offered(caller: &Caller, has_right: bool) -> bool {
    has_right && !caller.admin.is_console_read_only()
}

/// What the cluster finds legal but probably not meant.
fn warnings(warnings: &[String]) -> Markup {
    html! {
        @if !warnings.is_empty() {
            section.banner.warning role="status" { ul { @for warning in warnings { li { (sentence(warning)) } } } }
        }
    }
}

/// Ends a message as a sentence. Its first word may be a name, so it keeps its case.
fn sentence(message: &str) -> String {
    format!("{}.", message.trim_end_matches('.'))
}
