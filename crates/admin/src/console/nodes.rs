//! `/nodes` and `/nodes/{id}`: each node's state, disk and configs.

use std::cmp::Reverse;

use axum::extract::{Path, State};
use futures_util::future::join_all;
use maud::{Markup, Render, html};
use raftsman_ids::{NodeId, TopicPartition};
use raftsman_metadata::acl::AclOperation::DescribeConfigs;
use raftsman_peer::broker::{DescribeLogDir, DiskSpace, LogDirHealth, Measure, Measurements};
use raftsman_rpc::admin::{ListConfigsRequest, Node, NodeRole, NodeState, RaftMembership};
use raftsman_security::Resource;
use tonic::Status;

use super::api::Api;
use super::frame::{Page, PageResult, Section, Tone, badge, no_quorum, nothing, stat, topic_link};
use super::table::Table;
use super::{actions, configs, reassignments};
use crate::admin::Admin;
use crate::caller::Caller;
use crate::figures::{bytes, count, counted, visible};
use crate::views;

const LARGEST_TOPICS: usize = 10;
const PROBLEMS_AT_MOST: usize = 20;

/// What a broker says of its own disk.
struct Disk {
    measured: Measurements,
    health: LogDirHealth,
}

/// Lists the nodes. It works with no quorum and before the node is ready, as the overview does.
pub(crate) async fn list(State(admin): State<Admin>, caller: Caller) -> Page {
    let (status, image) = (admin.controller.status().await, admin.controller.image());
    let nodes = views::nodes::describe(&image, &status);
    let disks = join_all(nodes.iter().map(|node| Disk::of(&admin, node)));
    let (disks, moving, no_quorum) = tokio::join!(disks, views::reassignments::list(&admin, &image), no_quorum(&admin));
    let live = html! {
        (no_quorum)
        section.card #nodes {
            (table(&nodes, &disks, status.leader))
        }
        (reassignments::table(&moving))
    };
    let head = html! { h1 { "Nodes" } div.actions { (actions::rebalance::button(&caller)) } };
    Page { section: Section::Nodes, title: "Nodes".into(), head, live }
}

fn table(nodes: &[Node], disks: &[Option<Disk>], raft_leader: Option<NodeId>) -> Markup {
    let unknown = || count(-1);
    Table::of("Nodes", nodes.iter().zip(disks.iter().map(Option::as_ref)))
        .long("Node", |(node, _)| html! { a.name href={ "/nodes/" (node.id) } { "Node " (node.id) } })
        .long("State", |(node, disk)| {
            html! {
                (state(node))
                @if let Some(problems @ 1..) = disk.map(|disk| disk.problems(node).len()) {
                    " " (badge(Tone::Bad, counted(problems, "disk problem")))
                }
                @if raft_leader == Some(NodeId(node.id)) { " " (badge(Tone::Notice, "Raft leader")) }
            }
        })
        .long("Disk", |(_, disk)| disk.and_then(|disk| disk.measured.disk).map_or(unknown().render(), gauge))
        .number("Logs", |(_, disk)| disk.map_or(unknown(), |disk| bytes(disk.log_bytes())))
        .number("Leads", |(node, _)| count(node.leader_count))
        .number("Replicas", |(node, _)| count(node.replica_count))
        .number("Connections", |(_, disk)| disk.map_or(unknown(), |disk| count(disk.measured.connections)))
        .short(
            "Rack",
            |(node, _)| html! { span.text { @if node.rack.is_empty() { (unknown()) } (visible(&node.rack)) } },
        )
        .short("Version", |(node, _)| visible(&node.version))
        .long("Roles", |(node, _)| roles(node))
        .render()
}

pub(crate) async fn show(State(admin): State<Admin>, api: Api, Path(id): Path<String>) -> PageResult {
    let (status, image) = (admin.controller.status().await, admin.controller.image());
    let node = views::nodes::describe(&image, &status).into_iter().find(|node| node.id.to_string() == id);
    let node = node.ok_or_else(|| Status::not_found(format!("node {id:?} is not in the cluster")))?;
    let (disk, configs, no_quorum) = tokio::join!(Disk::of(&admin, &node), settings(&api, &node), no_quorum(&admin));
    let problems = disk.as_ref().map(|disk| disk.problems(&node)).unwrap_or_default();
    let live = html! {
        (no_quorum)
        @if !problems.is_empty() {
            section.banner.bad #problems {
                h2 { (counted(problems.len(), "disk problem")) }
                ul { @for problem in problems.iter().take(PROBLEMS_AT_MOST) { li { (visible(problem)) } } }
            }
        }
        dl.card.stats {
            (stat("State", state(&node)))
            (stat("Leads", count(node.leader_count)))
            (stat("Replicas", count(node.replica_count)))
            (stat("Raft", if status.leader == Some(NodeId(node.id)) { "leader" } else { vote(&node) }))
            @if let Some(disk) = &disk { (stat("Connections", count(disk.measured.connections))) }
            @if !node.version.is_empty() { (stat("Version", visible(&node.version))) }
        }
        div.grid.halves {
            div.stack {
                @if node.roles().any(|role| role == NodeRole::Broker) { (disk_card(disk.as_ref())) }
                (addresses(&node))
            }
            @if let Some(disk) = &disk { (largest_topics(&api.caller, disk)) }
        }
        (configs)
    };
    let head = html! {
        h1 { a href="/nodes" { "Nodes" } "Node " (node.id) }
        span.quiet { (roles(&node)) @if !node.rack.is_empty() { " in " (visible(&node.rack)) } }
    };
    Ok(Page { section: Section::Nodes, title: format!("Node {}", node.id), head, live })
}

async fn settings(api: &Api, node: &Node) -> Markup {
    if !api.caller.may(DescribeConfigs, Resource::Cluster) || node.state() == NodeState::Down {
        return html! {};
    }
    let request = ListConfigsRequest { node: Some(node.id), names: Vec::new(), include_defaults: true };
    let listed = api.services.list_configs(api.request(request)).await;
    let cause = match listed.map(|listed| listed.into_inner().nodes.pop().unwrap_or_default()) {
        Ok(listed) if listed.error.is_empty() => return configs::card(listed.configs),
        Ok(listed) => listed.error,
        Err(status) => status.message().into(),
    };
    html! { section.card { h2 { "Configs" } (nothing(&format!("They are not known, because {cause}."))) } }
}

fn disk_card(disk: Option<&Disk>) -> Markup {
    html! {
        section.card #disk {
            h2 { "Disk" }
            @if let Some((disk, space)) = disk.and_then(|disk| Some((disk, disk.measured.disk?))) {
                p { (gauge(space)) }
                dl.stats {
                    (stat("Logs", bytes(disk.log_bytes())))
                    (stat("Free", bytes(space.free)))
                    (stat("Reserve", bytes(space.reserve)))
                }
            } @else { (nothing("The node has not reported on its disk.")) }
        }
    }
}

fn addresses(node: &Node) -> Markup {
    let clients = node.listeners.iter().map(|listener| (format!("Clients, {}", listener.name), &listener.address));
    let others = [("Other nodes".into(), &node.peer_address), ("Console and gRPC".into(), &node.admin_address)];
    html! {
        section.card #addresses {
            h2 { "Addresses" }
            dl.configs {
                @for (name, address) in clients.chain(others) { div { dt { (name) } dd { code { (address) } } } }
            }
        }
    }
}

fn largest_topics(caller: &Caller, disk: &Disk) -> Markup {
    let mut topics = Vec::from_iter(disk.measured.topics.iter().filter(|topic| caller.sees_topic(&topic.name)));
    topics.sort_by_key(|topic| (Reverse(topic.size_bytes), &topic.name));
    html! {
        section.card #largest {
            h2 { "Largest topics on this disk" }
            @if topics.is_empty() { (nothing("It holds no replica.")) }
            dl.configs {
                @for topic in topics.iter().take(LARGEST_TOPICS) {
                    div { dt { (topic_link(&topic.name)) } dd.nowrap { (bytes(topic.size_bytes)) } }
                }
            }
        }
    }
}

/// How full a disk is. It turns to a warning within a tenth of the disk from the reserve, at which writes are refused.
fn gauge(DiskSpace { size, free, reserve }: DiskSpace) -> Markup {
    let used = size.saturating_sub(free);
    let tone = match free.saturating_sub(reserve) {
        0 => Tone::Bad,
        left if left < size / 10 => Tone::Warning,
        _ => Tone::Notice,
    };
    html! { progress.gauge.(tone) max=(size) value=(used) aria-label="Disk used" {} (bytes(used)) " of " (bytes(size)) }
}

pub(super) fn state(node: &Node) -> Markup {
    match node.state() {
        NodeState::Up if node.draining => badge(Tone::Notice, "draining"),
        NodeState::Up => badge(Tone::Good, "up"),
        NodeState::Stopping => badge(Tone::Warning, "stopping"),
        NodeState::Down | NodeState::Unspecified => badge(Tone::Bad, "down"),
    }
}

pub(super) fn roles(node: &Node) -> String {
    let roles = node.roles().map(|role| if role == NodeRole::Broker { "broker" } else { "controller" });
    Vec::from_iter(roles).join(" and ")
}

pub(super) fn vote(node: &Node) -> &'static str {
    if node.raft_membership() == RaftMembership::Voter { "voter" } else { "learner" }
}

impl Disk {
    async fn of(admin: &Admin, node: &Node) -> Option<Self> {
        if node.state() == NodeState::Down || !node.roles().any(|role| role == NodeRole::Broker) {
            return None;
        }
        let id = NodeId(node.id);
        let asked = tokio::try_join!(admin.call_broker(id, Measure), admin.call_broker(id, DescribeLogDir));
        asked.ok().map(|(measured, health)| Self { measured, health })
    }

    fn log_bytes(&self) -> u64 {
        self.measured.topics.iter().map(|topic| topic.size_bytes).sum()
    }

    fn problems(&self, node: &Node) -> Vec<String> {
        let LogDirHealth { disk_is_full, lacks_inodes, damaged, uncleanable, lost_tails, strays, offline } =
            &self.health;
        let of_disk =
            [(disk_is_full, "is full, and refuses writes"), (lacks_inodes, "lacks the inodes for a new replica")];
        let of_disk = of_disk.into_iter().filter(|(is, _)| **is).map(|(_, what)| format!("node {} {what}", node.id));
        let of_logs: [(&[(TopicPartition, String)], _); 4] = [
            (offline, "has failed"),
            (damaged, "is damaged"),
            (lost_tails, "has lost records"),
            (uncleanable, "cannot be compacted"),
        ];
        let of_logs = of_logs
            .into_iter()
            .flat_map(|(logs, what)| logs.iter().map(move |(name, detail)| format!("{name} {what}: {detail}")));
        let set_aside = strays.iter().map(|stray| format!("{} has been set aside in {}", stray.partition, stray.path));
        of_disk.chain(of_logs).chain(set_aside).collect()
    }
}
