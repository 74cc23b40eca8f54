//! `/users` and `/acls`: who can get in, and what each may do.

use std::collections::BTreeMap;

use axum::extract::State;
use maud::{Markup, html};
use raftsman_metadata::acl::AclOperation::DescribeConfigs;
use raftsman_metadata::acl::{Acl, EVERYONE, PatternType, Permission, ResourceType, WILDCARD, user_name};
use raftsman_security::Resource;
use serde::Deserialize;

use super::frame::{Page, PageResult, Section, Tone, badge, no_quorum, nothing};
use super::paging::Paging;
use super::table::Table;
use super::{Query, query};
use crate::admin::Admin;
use crate::caller::Caller;
use crate::figures::{counted, visible};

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
        all.entry(user_of(&acl).into()).or_default().acls += 1;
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
                (users_table(users))
            }
            (links)
        }
    };
    let head = html! { h1 { "Users" } (paging.search("Find a user", &[])) };
    Ok(Page { section: Section::Users, title: "Users".into(), head, live })
}

fn users_table(users: &[(String, User)]) -> Table<&(String, User)> {
    Table::of("Users", users)
        .long("User", |(name, _)| link(name))
        .long("Rights", |(_, user)| {
            html! {
                @if user.is_superuser { (badge(Tone::Notice, "superuser")) } @else { (counted(user.acls, "ACL")) }
            }
        })
        .long("Password", |(_, user)| {
            html! {
                @if user.mechanisms.is_empty() { span.quiet { "None, so it needs a certificate or a token" } }
                (user.mechanisms.join(", "))
            }
        })
}

/// A user's name, which leads to its ACLs.
fn link(user: &str) -> Markup {
    html! { a.name href={ "/acls" (query(&[("user", user)])) } { (visible(user)) } }
}

fn user_of(acl: &Acl) -> &str {
    user_name(&acl.entry.principal)
}

pub(crate) async fn acls(
    State(admin): State<Admin>,
    Query(AclQuery { user }): Query<AclQuery>,
    Query(paging): Query<Paging>,
) -> PageResult {
    let (image, principal) = (admin.image().await?, format!("User:{user}"));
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
                (acls_table(acls))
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

fn acls_table(acls: &[Acl]) -> Table<&Acl> {
    Table::of("ACLs", acls)
        .long("User", |acl| if acl.entry.principal == EVERYONE { html! { span.name { "Everyone" } } } else { link(user_of(acl)) })
        .short("Permission", |acl| match acl.entry.permission {
            Permission::Allow => badge(Tone::Good, "allow"),
            Permission::Deny => badge(Tone::Bad, "deny"),
        })
        .short("Operation", |acl| format!("{:?}", acl.entry.operation))
        .short("From", |acl| html! { @if let Some(host) = acl.entry.host { (host.to_string()) } @else { span.quiet { "any host" } } })
        .long("Resource", resource)
}

fn resource(acl: &Acl) -> Markup {
    let kind = match acl.resource {
        ResourceType::Cluster => return html! { "The cluster" },
        ResourceType::Topic => "Topic",
        ResourceType::Group => "Group",
        ResourceType::TransactionalId => "Transactional id",
    };
    let name = html! { code.text { (visible(&acl.name)) } };
    match acl.pattern {
        PatternType::Literal if acl.name == WILDCARD => html! { "Every " (kind.to_lowercase()) },
        PatternType::Literal => html! { (kind) " " (name) },
        PatternType::Prefixed => html! { (kind) "s that begin with " (name) },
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
