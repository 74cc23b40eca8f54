//! `/group/reset?id=`: resets a stopped group's offsets to exactly those that a preview has shown.

use std::collections::BTreeSet;

use maud::{Markup, html};
use raftsman_rpc::admin::reset_offsets_request::To;
use raftsman_rpc::admin::{
    DescribeGroupRequest, Group, OffsetReset, ResetOffsetsRequest, ResetOffsetsResponse, TopicPartitions,
};
use tonic::Status;

use super::form::{self, Form, Step};
use super::{Answer, FormPage, done, is_offered};
use crate::caller::Caller;
use crate::console::api::Api;
use crate::console::frame::{Section, Tone, badge, scrolling, stat};
use crate::console::groups::{GroupQuery, address};
use crate::console::{Query, query};
use crate::figures::{count, counted, visible};
use crate::rights::Right;

const SHOWN_AT_MOST: usize = 1000;
const TARGETS: [(&str, &str); 5] = [
    ("earliest", "The oldest record"),
    ("latest", "The end, past every record"),
    ("time", "The first record since a time"),
    ("offset", "An offset"),
    ("shift", "Some records back or forward"),
];

pub(crate) fn button(caller: &Caller, group: &Group) -> Markup {
    html! {
        @if is_offered(caller, caller.has(Right::ResetGroup(&group.id)) && !topics(caller, group).is_empty()) {
            a.button href={ "/group/reset" (query(&[("id", &group.id)])) } { "Reset offsets" }
        }
    }
}

/// The topics of a group in which the caller may reset it.
fn topics<'a>(caller: &Caller, group: &'a Group) -> BTreeSet<&'a str> {
    let mut topics = BTreeSet::from_iter(group.partitions.iter().map(|partition| &*partition.topic));
    topics.retain(|name| caller.has(Right::ResetInTopic(name)));
    topics
}

pub(crate) async fn show(api: Api, Query(GroupQuery { id }): Query<GroupQuery>) -> Answer {
    editing(&api.caller, &describe(&api, &id).await?, &Form::default()).shown()
}

pub(crate) async fn submit(api: Api, Query(GroupQuery { id }): Query<GroupQuery>, form: Form) -> Answer {
    let refusal = match form.step() {
        Step::Edit => None,
        Step::Review => match preview(&api, &id, &form).await {
            Ok(preview) => return previewing(&id, &form, &preview).shown(),
            Err(refusal) => Some(refusal),
        },
        Step::Apply => match reset(&api, &id, &form).await {
            Ok(()) => return done(&format!("{}&done=reset", address(&id))),
            Err(refusal) => Some(refusal),
        },
    };
    // The coordinator may be what has failed, and the form must still come back.
    let group = describe(&api, &id).await.unwrap_or_else(|_| Group { id: id.clone(), ..Group::default() });
    let page = editing(&api.caller, &group, &form);
    match refusal {
        Some(refusal) => page.refused(&refusal),
        None => page.shown(),
    }
}

async fn describe(api: &Api, id: &str) -> Result<Group, Status> {
    let described = api.services.describe_group(api.request(DescribeGroupRequest { id: id.into() })).await?;
    Ok(described.into_inner().group.unwrap_or_default())
}

async fn preview(api: &Api, id: &str, form: &Form) -> Result<ResetOffsetsResponse, Status> {
    let (topics, to) = (scope(form)?, Some(target(form)?));
    let request = ResetOffsetsRequest { id: id.into(), topics, to, dry_run: true, ..ResetOffsetsRequest::default() };
    Ok(api.services.reset_offsets(api.request(request)).await?.into_inner())
}

async fn reset(api: &Api, id: &str, form: &Form) -> Result<(), Status> {
    let plan = form.plan::<ResetOffsetsResponse>()?.offsets;
    let request = ResetOffsetsRequest { id: id.into(), plan, ..ResetOffsetsRequest::default() };
    api.services.reset_offsets(api.request(request)).await.map(drop)
}

fn scope(form: &Form) -> Result<Vec<TopicPartitions>, Status> {
    let listed = form.text("partitions").split([',', ' ']).filter(|text| !text.is_empty());
    let parse =
        |text: &str| text.parse().map_err(|_| Status::invalid_argument(format!("{text:?} cannot be a partition")));
    match (form.text("topic"), listed.map(parse).collect::<Result<Vec<i32>, _>>()?) {
        ("", partitions) if partitions.is_empty() => Ok(Vec::new()),
        ("", _) => Err(Status::invalid_argument("Choose the topic that these partitions are of")),
        (name, partitions) => Ok(vec![TopicPartitions { name: name.into(), partitions }]),
    }
}

fn target(form: &Form) -> Result<To, Status> {
    let number = |name, what| form.number(name, what)?.ok_or_else(|| Status::invalid_argument(format!("Give {what}")));
    match form.text("to") {
        "earliest" => Ok(To::Earliest(true)),
        "latest" => Ok(To::Latest(true)),
        "offset" => number("offset", "an offset").map(To::Offset),
        "shift" => number("shift", "a number of records").map(To::Shift),
        "time" => raftsman_units::time(form.text("time"))
            .map(|time| To::TimestampMs(time.0))
            .map_err(|expected| Status::invalid_argument(format!("{:?} is no time: {expected}", form.text("time")))),
        _ => Err(Status::invalid_argument("Choose where to move the offsets")),
    }
}

fn editing(caller: &Caller, group: &Group, form: &Form) -> FormPage {
    let topics = topics(caller, group).into_iter().map(|name| (name, name));
    let content = html! {
        @if !group.members.is_empty() {
            section.banner.warning {
                h2 { "The group is running" }
                p { "Stop its " (counted(group.members.len(), "member")) " first, or the reset is refused." }
            }
        }
        section.card {
            div.fields {
                (form.field("topic", "Topic").if_empty("Every topic of the group").choice(&Vec::from_iter(topics)))
                (form.field("partitions", "Partitions").if_empty("All").hint("Numbers, separated by commas.").line())
                (form.field("to", "Move to").choice(&TARGETS))
                div.for-time { (form.field("time", "Time").hint("An age such as 15m, or 2026-01-31T09:30:00 in UTC.").line()) }
                div.for-offset { (form.field("offset", "Offset").hint("The same in each partition.").line()) }
                div.for-shift { (form.field("shift", "Records").hint("-100 goes back by 100 in each partition.").line()) }
            }
        }
        div.actions { button.button.primary { "Preview" } a.button href=(address(&group.id)) { "Cancel" } }
    };
    page(&group.id, content)
}

fn previewing(id: &str, form: &Form, preview: &ResetOffsetsResponse) -> FormPage {
    let shifts = || preview.offsets.iter().filter_map(shift);
    let sum = |sign: i64| shifts().map(|shift| (shift * sign).max(0)).fold(0, i64::saturating_add);
    let content = html! {
        (form.carried())
        (form::plan(preview))
        section.card #preview {
            h2 { "Preview" }
            p.quiet { "Nothing has changed yet. The present offsets are not kept after the reset." }
            dl.stats {
                (stat("Partitions", count(preview.offsets.len())))
                (stat("Read again", counted(sum(-1), "record")))
                (stat("Skipped, and never read", counted(sum(1), "record")))
            }
            (scrolling("New offsets", html! {
                table {
                    thead { tr { th { "Partition" } th.number { "Now" } th.number { "Afterwards" } th { "Change" } } }
                    tbody { @for one in preview.offsets.iter().take(SHOWN_AT_MOST) { (row(one)) } }
                }
            }))
            @if preview.offsets.len() > SHOWN_AT_MOST { footer { "The first " (count(SHOWN_AT_MOST)) " are shown." } }
        }
        div.actions {
            button.button.primary.danger name="step" value="apply" { "Reset the offsets" }
            button.button name="step" value="edit" { "Back" }
        }
    };
    page(id, content)
}

/// How far an offset moves, or `None` if the group has committed none.
fn shift(one: &OffsetReset) -> Option<i64> {
    (one.old_offset >= 0).then(|| one.new_offset - one.old_offset)
}

fn row(one: &OffsetReset) -> Markup {
    html! {
        tr {
            td.nowrap { span.name { (one.topic) } span.quiet { " " (one.partition) } }
            td.number { (count(one.old_offset)) }
            td.number { (count(one.new_offset)) }
            td {
                @match shift(one) {
                    None => (badge(Tone::Plain, "first offset")),
                    Some(0) => span.quiet { "none" },
                    Some(back @ ..0) => (badge(Tone::Notice, format!("{} back", count(-back)))),
                    Some(forward) => (badge(Tone::Warning, format!("skips {}", count(forward)))),
                }
            }
        }
    }
}

fn page(id: &str, form: Markup) -> FormPage {
    let head = html! { h1 { a href="/groups" { "Groups" } a href=(address(id)) { (visible(id)) } "Reset offsets" } };
    FormPage { section: Section::Groups, title: format!("Reset {}", visible(id)), head, form }
}
