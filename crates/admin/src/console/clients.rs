//! `/clients`: who is doing what, the busiest first.

use axum::extract::State;
use maud::{Markup, html};
use raftsman_ids::NodeId;
use raftsman_rpc::admin::Client;

use super::Query;
use super::frame::{Page, PageResult, Section, Tone, badge, nothing, silent};
use super::paging::Paging;
use super::table::Table;
use crate::admin::Admin;
use crate::figures::{bytes, count, span, visible};
use crate::views;

pub(crate) async fn list(State(admin): State<Admin>, Query(paging): Query<Paging>) -> PageResult {
    let listed = views::clients::list(&admin, paging.search_text()).await?;
    let (clients, links) = paging.cut(&listed.clients, "client", &[]);
    let live = html! {
        (silent(&Vec::from_iter(listed.silent_nodes.iter().copied().map(NodeId))))
        section.card {
            @if clients.is_empty() { (nothing("No client matches.")) } @else {
                (table(clients))
            }
            (links)
        }
    };
    let head = html! { h1 { "Clients" } (paging.search("Find a client, user or address", &[])) };
    Ok(Page { section: Section::Clients, title: "Clients".into(), head, live })
}

fn table(clients: &[Client]) -> Table<&Client> {
    let (rate, total) =
        (|client: &Client| client.rate.unwrap_or_default(), |client: &Client| client.total.unwrap_or_default());
    Table::of("Clients", clients)
        .long(
            "Client",
            |client| html! { (name(&client.client_id)) div.quiet { span.text { (visible(&client.software)) } } },
        )
        .short("User", |client| html! { span.text { (visible(&client.principal)) } })
        .short("Address", |client| &client.address)
        .number("Connections", |client| {
            html! {
                (count(client.connections))
                @if client.connections == 0 { div.quiet { "quiet for " (span(client.idle_ms)) } }
            }
        })
        .number("In/s", |client| bytes(rate(client).bytes_in))
        .number("Out/s", |client| bytes(rate(client).bytes_out))
        .number("Requests/s", |client| count(rate(client).requests))
        .number("Throttled", |client| {
            html! {
                @if rate(client).throttled_ms > 0 { (badge(Tone::Warning, "now")) " " }
                (span(total(client).throttled_ms))
            }
        })
        .long("Errors", |client| html! { (count(total(client).errors)) " " span.quiet { (client.last_error) } })
}

pub(super) fn name(client_id: &str) -> Markup {
    html! { @if client_id.is_empty() { span.quiet { "no id" } } @else { span.name { (visible(client_id)) } } }
}
