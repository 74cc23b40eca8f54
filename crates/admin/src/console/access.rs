//! `/users` and `/acls`: who can get in, and what each may do.

use std::collections::BTreeMap;

use axum::extract::State;
use maud::{Markup, html};
use raftsman_metadata::acl::AclOperation::DescribeConfigs;
use raftsman_metadata::acl::{Acl, EVERYONE, PatternType, Permission, ResourceType, WILDCARD};
use raftsman_security::Resource;
use serde::Deserialize;

use super::figures::{counted, visible};
use super::frame::{Page, PageResult, Section, Tone, badge, no_quorum, nothing, scrolling};
use super::paging::Paging;
use super::{Query, query};
use crate::admin::Admin;
use crate::caller::Caller;

const USER_PREFIX: &str = "User:";

/// A name that has a password, is a superuser's, or is in an ACL.
#[derive(Default)]
struct User {
    mechanisms: Vec<&'static str>,
    is_superuser: bool,
    acls: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct AclQuery {
    /// The user whose ACLs to show, with those for everyone. Empty for all ACLs.
    user: String,
}

pub(crate) async fn users(State(admin): State<Admin>, caller: Caller, Query(paging): Query<Paging>) -> PageResult {
    let image = admin.image().await?;
    let mut all = BTreeMap::<String, User>::new();
    for (name, credentials) in image.users() {
        all.entry(name.clone()).or_default().mechanisms = credentials.keys().map(|scram| scram.name()).collect();
    }
    for acl in image.acls().iter().filter(|acl| acl.entry.principal != EVERYONE) {
        let name = acl.entry.principal.strip_prefix(USER_PREFIX).unwrap_or(&acl.entry.principal);
        all.entry(name.into()).or_default().acls += 1;
    }
    // The superusers are a setting.
    if caller.may(DescribeConfigs, Resource::Cluster) {
        admin
            .authorizer
            .superusers()
            .names
            .into_iter()
            .for_each(|name| all.entry(name).or_default().is_superuser = true);
    }
    let all = Vec::from_iter(all.into_iter().filter(|(name, _)| paging.matches(name)));
    let (users, links) = paging.cut(&all, "user", &[]);
    let no_quorum = no_quorum(&admin).await;
    let live = html! {
        (no_quorum)
        (not_enforced(&admin))
        section.card #users {
            @if users.is_empty() { (nothing("No user matches.")) } @else {
                (scrolling("Users", html! {
                    table {
                        thead { tr { th { "User" } th { "Rights" } th { "Password" } } }
                        tbody { @for (name, user) in users { (user_row(name, user)) } }
                    }
                }))
            }
            (links)
        }
    };
    let head = html! { h1 { "Users" } (paging.search("Find a user", &[])) };
    Ok(Page { section: Section::Users, title: "Users".into(), head, live })
}

fn user_row(name: &str, user: &User) -> Markup {
    html! {
        tr {
            td { a.name href=(acls_of(name)) { (visible(name)) } }
            td.nowrap {
                @if user.is_superuser { (badge(Tone::Notice, "superuser")) } @else { (counted(user.acls, "ACL")) }
            }
            td.quiet.nowrap {
                @if user.mechanisms.is_empty() { "none, so only by a certificate or a token" }
                (user.mechanisms.join(", "))
            }
        }
    }
}

fn acls_of(user: &str) -> String {
    format!("/acls{}", query(&[("user", user)]))
}

pub(crate) async fn acls(
    State(admin): State<Admin>,
    Query(AclQuery { user }): Query<AclQuery>,
    Query(paging): Query<Paging>,
) -> PageResult {
    let (image, principal) = (admin.image().await?, format!("{USER_PREFIX}{user}"));
    let binds = |acl: &Acl| user.is_empty() || [&principal, EVERYONE].contains(&&*acl.entry.principal);
    let is_found = |acl: &Acl| {
        let covers = match acl.pattern {
            PatternType::Prefixed => paging.search_text().starts_with(&acl.name),
            PatternType::Literal => acl.name == WILDCARD,
        };
        covers || paging.matches(&acl.name) || paging.matches(&acl.entry.principal)
    };
    let mut all = Vec::from_iter(image.acls().iter().filter(|acl| binds(acl) && is_found(acl)));
    all.sort_by(|a, b| (&a.entry.principal, a).cmp(&(&b.entry.principal, b)));
    let kept = [("user", &*user)];
    let (acls, links) = paging.cut(&all, "ACL", &kept);
    let no_quorum = no_quorum(&admin).await;
    let live = html! {
        (no_quorum)
        (not_enforced(&admin))
        section.card #acls {
            @if acls.is_empty() { (nothing("No ACL matches.")) } @else {
                (scrolling("ACLs", html! {
                    table {
                        thead {
                            tr { th { "User" } th { "Right" } th { "Resource" } th { "Name" } th { "From" } }
                        }
                        tbody { @for acl in acls { (acl_row(acl)) } }
                    }
                }))
            }
            (links)
        }
    };
    let head = html! {
        h1 { @if user.is_empty() { "ACLs" } @else { a href="/acls" { "ACLs" } (visible(&user)) } }
        (paging.search("Find a user or a resource", &kept))
    };
    Ok(Page { section: Section::Acls, title: "ACLs".into(), head, live })
}

fn acl_row(Acl { resource, pattern, name, entry }: &Acl) -> Markup {
    let user = entry.principal.strip_prefix(USER_PREFIX).unwrap_or(&entry.principal);
    html! {
        tr {
            td {
                @if entry.principal == EVERYONE { span.quiet { "everyone" } } @else {
                    a.name href=(acls_of(user)) { (visible(user)) }
                }
            }
            td.nowrap {
                @match entry.permission {
                    Permission::Allow => (badge(Tone::Good, "allow")),
                    Permission::Deny => (badge(Tone::Bad, "deny")),
                }
                " " (format!("{:?}", entry.operation))
            }
            td.nowrap {
                @match resource {
                    ResourceType::Topic => "Topic",
                    ResourceType::Group => "Group",
                    ResourceType::Cluster => "Cluster",
                    ResourceType::TransactionalId => "Transactional id",
                }
            }
            td.nowrap {
                @if *pattern == PatternType::Prefixed { span.quiet { "begins with " } }
                code.text { (visible(name)) }
            }
            td.nowrap { @if entry.host.is_some() { (entry.host_text()) } @else { span.quiet { "any host" } } }
        }
    }
}

fn not_enforced(admin: &Admin) -> Markup {
    html! {
        @if !admin.authorizer.is_on() {
            section.banner.warning #not-enforced {
                h2 { "ACLs are not enforced" }
                p { "Whoever gets in may do everything, until " code { "authorizer.class.name" } " is set." }
            }
        }
    }
}
