//! `/rebalance`: shows the plan that evens out the brokers, and then starts exactly its moves.

use maud::{Markup, html};
use raftsman_ids::NodeId;
use raftsman_metadata::Image;
use raftsman_rpc::admin::{
    BrokerBalance, BrokerLoad, ElectLeadersRequest, ExecuteReassignmentRequest, PartitionAssignment, PlannedMove,
    ReassignmentState, RebalanceRequest, RebalanceResponse, VerifyReassignmentRequest,
};
use tonic::Status;

use super::form::{self, Form};
use super::{Answer, FormPage, done, is_offered};
use crate::caller::Caller;
use crate::console::api::Api;
use crate::console::frame::{Section, no_quorum, scrolling, stat};
use crate::figures::{bytes, count, counted, listed};
use crate::rights::Right;

const SHOWN_AT_MOST: usize = 1000;

pub(crate) fn button(caller: &Caller) -> Markup {
    html! { @if is_offered(caller, caller.has(Right::MovePartitions)) { a.button href="/rebalance" { "Rebalance" } } }
}

pub(crate) async fn show(api: Api) -> Answer {
    page(&api, &Form::default()).await?.shown()
}

pub(crate) async fn submit(api: Api, form: Form) -> Answer {
    match start(&api, &form).await {
        Ok(()) => done("/nodes?done=rebalanced"),
        Err(refusal) => page(&api, &form).await?.refused(&refusal),
    }
}

async fn start(api: &Api, form: &Form) -> Result<(), Status> {
    let (plan, throttle) = (form.plan::<RebalanceResponse>()?, throttle(form.text("throttle"))?);
    if !plan.moves.is_empty() {
        check_current(api, &plan).await?;
        let request = ExecuteReassignmentRequest { assignments: assignments(&plan, |one| &one.to), throttle };
        api.services.execute_reassignment(api.request(request)).await?;
    }
    api.services.elect_leaders(api.request(ElectLeadersRequest::default())).await.map(drop)
}

/// Reads bytes a second. An empty field gives 0, which is no limit.
fn throttle(text: &str) -> Result<i64, Status> {
    if text.is_empty() {
        return Ok(0);
    }
    raftsman_units::throttle(text).map_err(|cause| Status::invalid_argument(format!("The throttle is wrong: {cause}")))
}

/// Checks that the brokers of a plan are still up, and its partitions still where it found them.
async fn check_current(api: &Api, plan: &RebalanceResponse) -> Result<(), Status> {
    let request = api.request(VerifyReassignmentRequest { assignments: assignments(plan, |one| &one.from) });
    let verified = api.services.verify_reassignment(request).await?.into_inner().partitions;
    let image = api.caller.admin.controller.image();
    let is_gone = |node| image.active_epoch(node).is_none() || image.node(node).is_some_and(|node| node.draining);
    let mut added = plan.moves.iter().flat_map(|one| one.to.iter().filter(|node| !one.from.contains(node)));
    let change = if let Some(moved) = verified.iter().find(|one| one.state() == ReassignmentState::Different) {
        format!("{}-{} has moved", moved.topic, moved.partition)
    } else if let Some(node) = added.find(|node| is_gone(NodeId(**node))) {
        format!("node {node} is down or leaving")
    } else {
        return Ok(());
    };
    Err(Status::failed_precondition(format!("The plan was out of date, since {change}. Here is a new one")))
}

fn assignments(plan: &RebalanceResponse, replicas: fn(&PlannedMove) -> &Vec<i32>) -> Vec<PartitionAssignment> {
    let assignment = |one: &PlannedMove| PartitionAssignment {
        topic: one.topic.clone(),
        partition: one.partition,
        replicas: replicas(one).clone(),
    };
    plan.moves.iter().map(assignment).collect()
}

/// How many partitions have a preferred replica that is in sync, and does not lead.
fn misplaced_leads(image: &Image) -> usize {
    let partitions = image.partitions().map(|(_, _, partition)| partition);
    partitions
        .filter(|one| one.replicas.first().is_some_and(|first| one.leader != Some(*first) && one.isr.contains(first)))
        .count()
}

async fn page(api: &Api, form: &Form) -> Result<FormPage, Status> {
    let (admin, request) = (&api.caller.admin, api.request(RebalanceRequest { dry_run: true, throttle: 0 }));
    let plan = api.services.rebalance(request).await?.into_inner();
    let (leads, no_quorum) = (misplaced_leads(&admin.controller.image()), no_quorum(admin).await);
    let is_even = plan.moves.is_empty() && leads == 0;
    let image = admin.controller.image();
    let down = Vec::from_iter(image.brokers().filter(|node| image.active_epoch(node.id).is_none()));
    let form = html! {
        (no_quorum)
        @for node in down { p.banner.warning { "Node " (node.id.0) " is down, so the plan leaves it out." } }
        @if is_even { section.banner.good { h2 { "Balanced" } p { "No partition needs to move." } } }
        section.card #plan {
            h2 { @if is_even { "Brokers" } @else { "The plan" } }
            @if !is_even {
                p.quiet { "Nothing has moved yet. Clients are served while partitions move." }
                dl.stats {
                    (stat("Partitions to move", count(plan.moves.len())))
                    (stat("To copy", bytes(plan.moves.iter().map(|one| one.bytes_to_copy).sum::<i64>())))
                    (stat("Leads to hand back", count(leads)))
                }
            }
            (brokers(&plan.brokers))
            @if !plan.moves.is_empty() {
                details { summary { "The " (counted(plan.moves.len(), "move")) } (moves(&plan.moves)) }
                div.fields {
                    (form.field("throttle", "Throttle").if_empty("No limit").hint("What each broker may copy in a second, such as 50MiB.").line())
                }
            }
        }
        (form::plan(&plan))
        div.actions {
            @if !is_even { button.button.primary { "Start the rebalance" } }
            a.button href="/nodes" { @if is_even { "Back to the nodes" } @else { "Cancel" } }
        }
    };
    let head = html! { h1 { a href="/nodes" { "Nodes" } "Rebalance" } };
    Ok(FormPage { section: Section::Nodes, title: "Rebalance".into(), head, form })
}

fn brokers(brokers: &[BrokerBalance]) -> Markup {
    let figures: [fn(BrokerLoad) -> String; 3] =
        [|load| count(load.replicas), |load| count(load.preferred_leaders), |load| bytes(load.bytes)];
    let table = html! {
        table {
            thead { tr { th { "Broker" } th.number { "Replicas" } th.number { "Leads" } th.number { "Size" } } }
            tbody {
                @for broker in brokers {
                    tr {
                        td.nowrap { "Node " (broker.node) }
                        @for figure in figures {
                            @let [before, after] = [broker.before, broker.after].map(|load| figure(load.unwrap_or_default()));
                            td.number { @if before != after { span.quiet { (before) " → " } } (after) }
                        }
                    }
                }
            }
        }
    };
    scrolling("Brokers", table)
}

fn moves(moves: &[PlannedMove]) -> Markup {
    let table = html! {
        table {
            thead { tr { th { "Partition" } th { "Replicas" } th.number { "To copy" } } }
            tbody {
                @for one in moves.iter().take(SHOWN_AT_MOST) {
                    tr {
                        td.nowrap { span.name { (one.topic) } span.quiet { " " (one.partition) } }
                        td.nowrap { (listed(&one.from)) " → " (listed(&one.to)) }
                        td.number { (bytes(one.bytes_to_copy)) }
                    }
                }
            }
        }
    };
    html! {
        (scrolling("Moves", table))
        @if moves.len() > SHOWN_AT_MOST { p.quiet { "The first " (count(SHOWN_AT_MOST)) " are shown." } }
    }
}
