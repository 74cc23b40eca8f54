//! The cluster's clients, each summed over the brokers.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use raftsman_metadata::NodeState;
use raftsman_peer::clients::{ClientReport, ClientUsage, DescribeClients};
use raftsman_rpc::admin::{self as api, Client, ListClientsResponse};
use tonic::Status;

use crate::admin::Admin;

/// The clients that match a filter, the busiest first.
pub(crate) async fn list(admin: &Admin, filter: &str) -> Result<ListClientsResponse, Status> {
    let image = admin.image().await?;
    let brokers = image.brokers().filter(|broker| broker.state != NodeState::Fenced);
    let ask = |node| async move {
        (node, admin.controller.peers().call(node, DescribeClients { filter: filter.to_owned() }).await)
    };
    let (mut clients, mut silent_nodes) = (BTreeMap::new(), Vec::new());
    for (node, reports) in join_all(brokers.map(|broker| ask(broker.id))).await {
        silent_nodes.extend(reports.is_err().then_some(node.0));
        for report in reports.unwrap_or_default() {
            let key = (report.principal.clone(), report.client_id.clone(), report.host);
            clients.entry(key).and_modify(|sum| add(sum, &report)).or_insert(report);
        }
    }
    let mut clients = Vec::from_iter(clients.into_values());
    clients.sort_by_key(ClientReport::rank);
    Ok(ListClientsResponse { clients: clients.into_iter().map(client).collect(), omitted: 0, silent_nodes })
}

fn add(sum: &mut ClientReport, report: &ClientReport) {
    if (report.rate.errors, report.total.errors) > (sum.rate.errors, sum.total.errors) {
        sum.last_error.clone_from(&report.last_error);
    }
    if sum.software.is_empty() || !report.software.is_empty() && report.idle < sum.idle {
        sum.software.clone_from(&report.software);
    }
    sum.connections += report.connections;
    sum.total += report.total;
    sum.rate += report.rate;
    sum.idle = sum.idle.min(report.idle);
}

fn client(report: ClientReport) -> Client {
    Client {
        principal: report.principal,
        client_id: report.client_id,
        address: report.host.to_string(),
        software: report.software,
        connections: report.connections as i32,
        rate: Some(usage(report.rate)),
        total: Some(usage(report.total)),
        last_error: report.last_error,
        idle_ms: report.idle.as_millis() as i64,
    }
}

fn usage(usage: ClientUsage) -> api::ClientUsage {
    let [requests, bytes_in, bytes_out, errors, throttled_ms] = usage.figures().map(u64::cast_signed);
    api::ClientUsage { requests, bytes_in, bytes_out, errors, throttled_ms }
}
