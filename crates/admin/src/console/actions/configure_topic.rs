//! `/topics/{name}/configure`: changes a topic's configs and adds partitions, after a review of the difference.

use axum::extract::Path;
use maud::{Markup, html};
use raftsman_metadata::Topic;
use raftsman_metadata::acl::AclOperation::DescribeConfigs;
use raftsman_metadata::settings::{Configs, Layers, Scope};
use raftsman_rpc::admin::AlterTopicRequest;
use raftsman_security::Resource;
use tonic::Status;

use super::config_fields::{self, Edits};
use super::form::{Form, Step};
use super::{Answer, FormPage, done, is_offered, warnings};
use crate::caller::Caller;
use crate::console::api::Api;
use crate::console::configs::shown;
use crate::console::frame::Section;
use crate::console::table::Table;
use crate::console::topic::heading;
use crate::lookup::check_same_topic;
use crate::rights::Right;
use crate::views::configs::own_layers;
use crate::views::losses::losses;

const GROWTH: &str = "Partitions cannot be removed again, and a key's new records may go to another one than its old.";

/// A change that the cluster has found legal.
struct Review {
    request: AlterTopicRequest,
    /// The name of each thing that changes, with how it is and how it will be.
    differences: Vec<(String, Markup, Markup)>,
    /// What cannot be undone.
    consequences: Vec<String>,
    warnings: Vec<String>,
}

pub(crate) fn button(caller: &Caller, name: &str) -> Markup {
    let has_right = edits_configs(caller, name) || caller.has(Right::AddPartitions(name));
    html! { @if is_offered(caller, has_right) { a.button href={ "/topics/" (name) "/configure" } { "Configure" } } }
}

fn edits_configs(caller: &Caller, name: &str) -> bool {
    caller.has(Right::ConfigureTopic(name)) && caller.may(DescribeConfigs, Resource::Topic(name))
}

pub(crate) async fn show(caller: Caller, Path(name): Path<String>) -> Answer {
    if !caller.has(Right::AddPartitions(&name)) {
        caller.require(Right::ConfigureTopic(&name))?;
    }
    let (topic, mut form) = (caller.admin.topic(&name).await?, Form::default());
    form.set("id", topic.id.to_string());
    ["partitions", "original-partitions"]
        .into_iter()
        .for_each(|name| form.set(name, topic.partitions.len().to_string()));
    if edits_configs(&caller, &name) {
        config_fields::fill(&mut form, &topic.configs);
    }
    editing(&caller, &name, &form).shown()
}

pub(crate) async fn submit(api: Api, Path(name): Path<String>, form: Form) -> Answer {
    if form.step() == Step::Edit {
        return editing(&api.caller, &name, &form).shown();
    }
    let review = match review(&api, &name, &form).await {
        Ok(review) => review,
        Err(refusal) => return editing(&api.caller, &name, &form).refused(&refusal),
    };
    if form.step() == Step::Review {
        return reviewing(&name, &form, &review).shown();
    }
    // The topic may have changed since the review, so the box must have been ticked for these very consequences.
    if !review.consequences.is_empty() && form.exact("confirmed") != review.consequences.join(" ") {
        let unconfirmed = Status::failed_precondition("Nothing has changed, since the consequences are not confirmed");
        return reviewing(&name, &form, &review).refused(&unconfirmed);
    }
    match api.services.alter_topic(api.request(review.request)).await {
        Ok(_) => done(&format!("/topics/{name}?done=configured")),
        Err(refusal) => editing(&api.caller, &name, &form).refused(&refusal),
    }
}

async fn review(api: &Api, name: &str, form: &Form) -> Result<Review, Status> {
    let (admin, Edits { set, deleted }) = (&api.caller.admin, config_fields::edits(form)?);
    let total = form.number::<i32>("partitions", "a number of partitions")?;
    let total = total.filter(|_| form.text("partitions") != form.text("original-partitions"));
    if total.is_some_and(|total| total <= 0) {
        return Err(Status::invalid_argument("Partitions cannot be removed"));
    }
    if !set.is_empty() || !deleted.is_empty() {
        api.caller.needs(DescribeConfigs, Resource::Topic(name))?;
    } else if total.is_none() {
        return Err(Status::invalid_argument("The form changes nothing"));
    }
    let (name, partitions) = (name.to_owned(), total.unwrap_or(0));
    let request =
        AlterTopicRequest { name, set_configs: set, delete_configs: deleted, partitions, validate_only: false };
    let trial = api.request(AlterTopicRequest { validate_only: true, ..request.clone() });
    let warnings = api.services.alter_topic(trial).await?.into_inner().warnings;

    let (topic, image) = (admin.topic(&request.name).await?, admin.controller.image());
    check_same_topic(&topic, form.text("id"))?;
    let (inherited, configs) = (own_layers(admin, &image), configs_after(&topic, &request)?);
    let (before, after) = (inherited.topic(&topic.configs), inherited.topic(&configs));
    let keys = request.set_configs.keys().chain(&request.delete_configs);
    let mut differences =
        Vec::from_iter(keys.map(|key| (key.clone(), value(key, before, &topic.configs), value(key, after, &configs))));
    let mut consequences = losses(before, after);
    if let Some(total) = total {
        differences.push(("Partitions".into(), html! { (topic.partitions.len()) }, html! { (total) }));
        consequences.push(GROWTH.into());
    }
    Ok(Review { request, differences, consequences, warnings })
}

fn configs_after(topic: &Topic, request: &AlterTopicRequest) -> Result<Configs, Status> {
    let apply = || {
        let mut configs = topic.configs.clone();
        request.delete_configs.iter().try_for_each(|key| Scope::Topic.unset(&mut configs, key))?;
        let set = Scope::Topic.validate(request.set_configs.iter().map(|(key, value)| (&**key, &**value)));
        set.map(|set| configs.into_iter().chain(set.configs).collect())
    };
    apply().map_err(|invalid| Status::invalid_argument(invalid.to_string()))
}

/// A config's value in force, given the topic's `own` configs.
fn value(key: &str, layers: Layers<'_>, own: &Configs) -> Markup {
    match own.get(key) {
        Some(value) => shown(key, value),
        None => html! {
            (shown(key, Scope::Topic.setting(key).map_or("", |setting| layers.text(setting)))) span.quiet { " by default" }
        },
    }
}

fn editing(caller: &Caller, name: &str, form: &Form) -> FormPage {
    let image = caller.admin.controller.image();
    let content = html! {
        (form.hidden("id"))
        @if edits_configs(caller, name) { (config_fields::card(form, own_layers(&caller.admin, &image))) }
        @if caller.has(Right::AddPartitions(name)) {
            section.card {
                (form.hidden("original-partitions"))
                div.fields { (form.field("partitions", "Partitions").hint("They can be added, and never removed.").line()) }
            }
        }
        div.actions { button.button.primary { "Review the changes" } a.button href={ "/topics/" (name) } { "Cancel" } }
    };
    page(name, content)
}

fn reviewing(name: &str, form: &Form, review: &Review) -> FormPage {
    let is_final = !review.consequences.is_empty();
    let differences = Table::of("Changes", &review.differences)
        .long("What", |(what, ..)| html! { span.name { (what) } })
        .long("Now", |(_, now, _)| now)
        .long("Afterwards", |(.., afterwards)| afterwards);
    let content = html! {
        (form.carried())
        (warnings(&review.warnings))
        section.card {
            h2 { "Review the changes" }
            (differences)
        }
        @if is_final {
            section.banner.bad #consequences {
                h2 { "This cannot be undone" }
                ul { @for consequence in &review.consequences { li { (consequence) } } }
                label.check {
                    input type="checkbox" name="confirmed" value=(review.consequences.join(" ")) required;
                    "I understand, and want this"
                }
            }
        }
        div.actions {
            button.button.primary.danger[is_final] name="step" value="apply" { "Apply the changes" }
            button.button name="step" value="edit" formnovalidate { "Back" }
        }
    };
    page(name, content)
}

fn page(name: &str, form: Markup) -> FormPage {
    FormPage { section: Section::Topics, title: format!("Configure {name}"), head: heading(name, "Configure"), form }
}
