//! `/`: health, the nodes, throughput, reassignments, mirrors, the bucket and events.

use std::sync::Arc;

use axum::extract::State;
use maud::{Markup, html};
use raftsman_ids::NodeId;
use raftsman_metadata::Image;
use raftsman_rpc::admin::{Node, NodeState, Problem, ProblemKind};

use super::chart::colour;
use super::frame::{Page, Section, Tone, answered_by, badge, stat};
use super::nodes::{roles, state, vote};
use super::{Throughput, bucket, events, mirrors, reassignments, throughput};
use crate::admin::Admin;
use crate::figures::{count, counted};
use crate::views::{self, nodes};

/// Shows the overview. It works with no quorum and before the node is ready, since that is when it is needed.
pub(crate) async fn show(State((admin, traffic)): State<(Admin, Arc<Throughput>)>) -> Page {
    let (status, image) = (admin.controller.settled_status().await, admin.controller.image());
    let nodes = nodes::describe(&image, &status);
    let (ids, up) = (nodes.iter().map(|node| NodeId(node.id)).collect::<Vec<_>>(), nodes::up(&nodes));
    let (checked, charts, moving, mirrored) = tokio::join!(
        views::health::check(&admin, &image, &status),
        throughput::charts(&admin, &traffic, &ids, &up),
        views::reassignments::list(&admin, &image),
        views::mirrors::list(&admin, &image)
    );
    let live = html! {
        (health(&checked.problems, &image, up.len(), nodes.len()))
        div.grid {
            @for (index, node) in nodes.iter().enumerate() {
                (card(node, index, (status.leader == Some(NodeId(node.id))).then_some(status.term)))
            }
        }
        (charts)
        (reassignments::table(&moving))
        (mirrors::table(&mirrored))
        @if let Some(bucket) = &checked.bucket { (bucket::card(bucket)) }
        (events::recent(&admin))
    };
    let cluster = admin.controller.cluster_id().map(|id| id.to_string()).unwrap_or_default();
    let head = html! { h1 { "Cluster" } code.quiet { (cluster) } (answered_by(&admin)) };
    Page { section: Section::Overview, title: "Overview".into(), head, live }
}

fn health(problems: &[Problem], image: &Image, up: usize, nodes: usize) -> Markup {
    let (tone, status) = match problems.iter().map(|problem| severity(problem.kind())).max() {
        None => (Tone::Good, "Healthy"),
        Some(Tone::Bad) => (Tone::Bad, "Unhealthy"),
        Some(tone) => (tone, "Degraded"),
    };
    html! {
        section.banner.(tone) {
            h2 { (status) }
            p {
                (up) " of " (counted(nodes, "node")) " up · "
                (counted(image.topics().count(), "topic")) " · " (counted(image.partition_count(), "partition"))
            }
            @if !problems.is_empty() { ul { @for problem in problems { li { (problem.message) } } } }
        }
    }
}

/// The colour of a problem. `Bad` means that some client is being refused.
pub(super) fn severity(kind: ProblemKind) -> Tone {
    use ProblemKind::*;
    match kind {
        NoQuorum | PartitionOffline | PartitionUnderMinIsr | PartitionDamaged | DiskFull | RestoreUnfinished => {
            Tone::Bad
        }
        _ => Tone::Warning,
    }
}

fn card(node: &Node, index: usize, leads_term: Option<u64>) -> Markup {
    html! {
        section.card.node.down[node.state() == NodeState::Down] #{ "node-" (node.id) } {
            h2 {
                i.swatch.(colour(index)) {} a href={ "/nodes/" (node.id) } { "Node " (node.id) }
                @if let Some(term) = leads_term { (badge(Tone::Notice, format!("Raft leader, term {term}"))) }
                (state(node))
            }
            dl.stats {
                (stat("Leads", count(node.leader_count)))
                (stat("Replicas", count(node.replica_count)))
                (stat("Raft", vote(node)))
            }
            p.quiet {
                (roles(node))
                @if !node.rack.is_empty() { " in " (node.rack) }
                @for listener in node.listeners.iter().take(1) { " · " (listener.address) }
            }
        }
    }
}
