//! The document around every page: the navigation, who is logged in, and the word on an action that is done.

use std::sync::Arc;

use axum::http::Uri;
use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use raftsman_metadata::acl::AclOperation::Describe;
use raftsman_security::Resource::Cluster;
use serde::Deserialize;

use super::respond;
use crate::caller::Caller;
use crate::figures::visible;

/// What a handler has made. It travels in its response until [`framed`] puts the document around it.
pub(super) struct Content {
    pub(super) section: Section,
    pub(super) title: String,
    pub(super) head: Markup,
    pub(super) body: Markup,
    pub(super) refresh: Refresh,
}

/// How the script keeps a page up to date.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Refresh {
    Never,
    Body,
    /// The page is an error, and is loaded again once its address answers.
    UntilAvailable,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Section {
    Overview,
    Topics,
    Groups,
    Transactions,
    Clients,
    Nodes,
    Users,
    Acls,
    None,
}

/// The action that has led to a page, as its query names it. No text is taken from the address, which anyone can write.
#[derive(Deserialize)]
#[serde(tag = "done", rename_all = "lowercase")]
enum Done {
    Created,
    Configured,
    Deleted,
    Reset,
    Rebalanced,
}

/// Each section's path and name, and whether it needs Describe on the cluster.
const NAVIGATION: [(Section, &str, &str, bool); 8] = [
    (Section::Overview, "/", "Overview", true),
    (Section::Topics, "/topics", "Topics", false),
    (Section::Groups, "/groups", "Groups", false),
    (Section::Transactions, "/transactions", "Transactions", false),
    (Section::Clients, "/clients", "Clients", true),
    (Section::Nodes, "/nodes", "Nodes", true),
    (Section::Users, "/users", "Users", true),
    (Section::Acls, "/acls", "ACLs", true),
];

impl IntoResponse for Content {
    fn into_response(self) -> Response {
        axum::Extension(Arc::new(self)).into_response()
    }
}

/// Turns a response that carries a page into its document, and leaves any other alone. `address` is where the page can
/// be fetched again, which the answer to a form cannot.
pub(crate) fn framed(mut response: Response, caller: Option<&Caller>, address: Option<&Uri>) -> Response {
    let Some(content) = response.extensions_mut().remove::<Arc<Content>>() else { return response };
    let document = document(&content, caller, address).into_string();
    (response.into_parts().0, respond("text/html; charset=utf-8", document)).into_response()
}

fn document(content: &Content, caller: Option<&Caller>, address: Option<&Uri>) -> Markup {
    let refresh = if address.is_some() { content.refresh } else { Refresh::Never };
    let done = address.and_then(|address| serde_urlencoded::from_str::<Done>(address.query()?).ok());
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (content.title) " · Raftsman" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/console.css";
                script type="module" src="/assets/live.js" {}
                script type="module" src="/assets/records.js" {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                (header(content.section, caller, refresh))
                p.lost role="alert" {
                    "This node does not answer, so the page is out of date. Every other node serves it too."
                }
                main #main tabindex="-1" {
                    div.head { (content.head) }
                    @if let Some(done) = done.filter(|_| refresh == Refresh::Body) {
                        p.banner.good.done role="status" { (done.message()) }
                    }
                    div.stack id=[(refresh != Refresh::Never).then_some("live")]
                        data-failed[refresh == Refresh::UntilAvailable] { (content.body) }
                }
            }
        }
    }
}

fn header(current: Section, caller: Option<&Caller>, refresh: Refresh) -> Markup {
    let sees_cluster = caller.is_none_or(|caller| caller.may(Describe, Cluster));
    html! {
        header {
            a.brand href=(if sees_cluster { "/" } else { "/topics" }) { img src="/assets/icon.svg" alt=""; "Raftsman" }
            nav aria-label="Sections" {
                @for (section, path, name, _) in NAVIGATION.iter().filter(|(.., needs)| sees_cluster || !needs) {
                    a href=(path) aria-current=[(*section == current).then_some("page")] { (name) }
                }
            }
            div.session {
                @if let Some(caller) = caller {
                    @if caller.admin.is_console_read_only() { span.badge.plain { "read-only" } }
                    @if let Some(name) = caller.name() { span.user title=(visible(name)) { (visible(name)) } }
                }
                @if refresh != Refresh::Never { button.pulse type="button" title="Pause or resume" { "Live" } }
            }
        }
    }
}

impl Done {
    fn message(&self) -> &'static str {
        match self {
            Self::Created => "The topic has been created.",
            Self::Configured => "The topic has been changed.",
            Self::Deleted => "The topic has been deleted.",
            Self::Reset => "The group's offsets have been reset.",
            Self::Rebalanced => "The rebalance has begun. Moves are listed here until they end.",
        }
    }
}
