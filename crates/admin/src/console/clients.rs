//! `/clients`: who is doing what, the busiest first.

use axum::extract::State;
use maud::{Markup, html};
use raftsman_ids::NodeId;
use raftsman_rpc::admin::Client;

use super::Query;
use super::figures::{bytes, count, span, visible};
use super::frame::{Page, PageResult, Section, Tone, badge, nothing, scrolling, silent};
use super::paging::Paging;
use crate::admin::Admin;
use crate::views;

pub(crate) async fn list(State(admin): State<Admin>, Query(paging): Query<Paging>) -> PageResult {
    let listed = views::clients::list(&admin, paging.search_text()).await?;
    let (clients, links) = paging.cut(&listed.clients, "client", &[]);
    let live = html! {
        (silent(&Vec::from_iter(listed.silent_nodes.iter().copied().map(NodeId))))
        section.card {
            @if clients.is_empty() { (nothing("No client matches.")) } @else {
                (scrolling("Clients", html! {
                    table {
                        thead {
                            tr {
                                th { "Client" }
                                th { "User" }
                                th { "Address" }
                                th.number { "Connections" }
                                th.number { "In/s" }
                                th.number { "Out/s" }
                                th.number { "Requests/s" }
                                th.number { "Errors" }
                                th.number { "Throttled" }
                            }
                        }
                        tbody { @for client in clients { (row(client)) } }
                    }
                }))
            }
            (links)
        }
    };
    let head = html! { h1 { "Clients" } (paging.search("Find a client, user or address", &[])) };
    Ok(Page { section: Section::Clients, title: "Clients".into(), head, live })
}

fn row(client: &Client) -> Markup {
    let (rate, total) = (client.rate.unwrap_or_default(), client.total.unwrap_or_default());
    html! {
        tr {
            td {
                @if client.client_id.is_empty() { span.quiet { "no id" } } @else { span.name { (visible(&client.client_id)) } }
                div.quiet { span.text { (visible(&client.software)) } }
            }
            td { span.text { (visible(&client.principal)) } }
            td { (client.address) }
            td.number {
                (count(client.connections))
                @if client.connections == 0 { div.quiet { "quiet for " (span(client.idle_ms)) } }
            }
            td.number { (bytes(rate.bytes_in)) }
            td.number { (bytes(rate.bytes_out)) }
            td.number { (count(rate.requests)) }
            td.number { (count(total.errors)) div.quiet { (client.last_error) } }
            td.number {
                @if rate.throttled_ms > 0 { (badge(Tone::Warning, "now")) " " }
                (span(total.throttled_ms))
            }
        }
    }
}
