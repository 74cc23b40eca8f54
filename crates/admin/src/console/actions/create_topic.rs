//! `/create-topic`.

use std::num::NonZeroU32;

use maud::{Markup, html};
use raftsman_decisions::default_replication_factor;
use raftsman_metadata::acl::AclOperation::Create;
use raftsman_metadata::settings::NUM_PARTITIONS;
use raftsman_rpc::admin::CreateTopicRequest;
use raftsman_security::Resource;
use tonic::Status;

use super::form::Form;
use super::{Answer, FormPage, config_fields, done, is_offered, warnings};
use crate::caller::Caller;
use crate::console::api::Api;
use crate::console::frame::Section;
use crate::views::configs::own_layers;

pub(crate) fn button(caller: &Caller) -> Markup {
    html! {
        @if is_offered(caller, caller.may_create_some_topic()) { a.button.primary href="/create-topic" { "Create a topic" } }
    }
}

pub(crate) async fn show(caller: Caller) -> Answer {
    if !caller.may_create_some_topic() {
        caller.needs(Create, Resource::Cluster)?;
    }
    page(&caller, &Form::default(), &[]).shown()
}

pub(crate) async fn submit(api: Api, form: Form) -> Answer {
    let (caller, name) = (&api.caller, form.text("name"));
    match create(&api, &form).await {
        Ok(None) if caller.sees_topic(name) => done(&format!("/topics/{name}?done=created")),
        Ok(None) => done("/topics?done=created"),
        Ok(Some(unseen)) => page(caller, &form, &unseen).shown(),
        Err(refusal) => page(caller, &form, &[]).refused(&refusal),
    }
}

/// Creates the topic, unless there are warnings that have yet to be shown. It then returns those.
async fn create(api: &Api, form: &Form) -> Result<Option<Vec<String>>, Status> {
    // To the call, 0 would mean the default.
    let count = |name, what| -> Result<i32, Status> {
        Ok(form.number::<NonZeroU32>(name, what)?.map_or(0, |count| count.get().try_into().unwrap_or(i32::MAX)))
    };
    let request = CreateTopicRequest {
        name: form.text("name").into(),
        partitions: count("partitions", "a number of partitions")?,
        replication_factor: count("replicas", "a replication factor")?,
        configs: config_fields::edits(form)?.set,
        ..CreateTopicRequest::default()
    };
    let trial = api.request(CreateTopicRequest { validate_only: true, ..request.clone() });
    let warnings = api.services.create_topic(trial).await?.into_inner().warnings;
    if !warnings.is_empty() && form.exact("confirmed") != warnings.join(" ") {
        return Ok(Some(warnings));
    }
    api.services.create_topic(api.request(request)).await.map(|_| None)
}

fn page(caller: &Caller, form: &Form, warned: &[String]) -> FormPage {
    let image = caller.admin.controller.image();
    let inherited = own_layers(&caller.admin, &image);
    let partitions = format!("Default: {}", inherited.text(NUM_PARTITIONS));
    let replicas = format!("Default: {}", default_replication_factor(&image, inherited));
    let form = html! {
        (warnings(warned))
        input type="hidden" name="confirmed" value=(warned.join(" "));
        section.card {
            (form.field("name", "Name").required().hint("Letters, digits, dots, hyphens and underscores.").line())
            div.fields {
                (form.field("partitions", "Partitions").if_empty(&partitions).hint("More can be added later.").line())
                (form.field("replicas", "Replication factor").if_empty(&replicas).hint("Copies of each partition.").line())
            }
        }
        (config_fields::card(form, inherited))
        div.actions {
            button.button.primary { @if warned.is_empty() { "Create the topic" } @else { "Create it anyway" } }
            a.button href="/topics" { "Cancel" }
        }
    };
    let head = html! { h1 { a href="/topics" { "Topics" } "Create a topic" } };
    FormPage { section: Section::Topics, title: "Create a topic".into(), head, form }
}
