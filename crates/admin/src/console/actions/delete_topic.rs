//! `/topics/{name}/delete`: deletes a topic once its name has been typed, unless it has been created again meanwhile.

use axum::extract::Path;
use maud::{Markup, html};
use raftsman_metadata::Topic;
use raftsman_rpc::admin::DeleteTopicRequest;
use tonic::Status;

use super::form::Form;
use super::{Answer, FormPage, done, is_offered};
use crate::caller::Caller;
use crate::console::api::Api;
use crate::console::frame::{Section, silent, stat};
use crate::console::replicas::ReplicaMap;
use crate::console::topic::heading;
use crate::console::topic_clients::TopicClients;
use crate::console::topics::size;
use crate::figures::count;
use crate::lookup::topic_named;
use crate::rights::Right;
use crate::views;

pub(crate) fn button(caller: &Caller, topic: &Topic) -> Markup {
    html! {
        @if is_offered(caller, !topic.is_internal() && caller.has(Right::DeleteTopic(&topic.name))) {
            a.button.danger href={ "/topics/" (&*topic.name) "/delete" } { "Delete" }
        }
    }
}

pub(crate) async fn show(caller: Caller, Path(name): Path<String>) -> Answer {
    page(&caller, &name, &Form::default()).await?.shown()
}

pub(crate) async fn submit(api: Api, Path(name): Path<String>, form: Form) -> Answer {
    let outcome = match (form.text("name"), form.text("id")) {
        (_, "") => Err(Status::invalid_argument("The form does not say which topic of this name is meant")),
        (typed, _) if typed != name => Err(Status::invalid_argument(format!("{typed:?} is not the topic's name"))),
        (_, id) => {
            api.services.delete_topic(api.request(DeleteTopicRequest { name: name.clone(), id: id.into() })).await
        }
    };
    match outcome {
        Ok(_) => done("/topics?done=deleted"),
        Err(refusal) => page(&api.caller, &name, &form).await?.refused(&refusal),
    }
}

/// Shows what would be lost, and who would miss it.
async fn page(caller: &Caller, name: &str, typed: &Form) -> Result<FormPage, Status> {
    let map = ReplicaMap::of(&caller.admin).await?;
    let (topic, brokers, end) = (&**topic_named(&map.image, name)?, map.brokers_up(), views::topics::end_slot());
    let topics = [topic];
    let (activity, clients) = tokio::join!(
        views::topics::activity(&caller.admin, &brokers, Some(topic.id), end),
        TopicClients::of(caller, &map.image, &brokers, &topics)
    );
    // A name that was typed for an earlier topic does not count for this one.
    let (blank, id) = (Form::default(), topic.id.to_string());
    let typed = if typed.text("id") == id { typed } else { &blank };
    let form = html! {
        input type="hidden" name="id" value=(id);
        section.banner.bad {
            h2 { "This cannot be undone" }
            p { "Every record of " strong { (name) } " will be deleted, with the offsets that groups have in it." }
        }
        section.card {
            (silent(activity.silent.iter().chain(clients.silent())))
            (clients.missing_groups())
            @if clients.may_hide_groups() { p.banner.warning { "Clients and groups that you may not see could be using it." } }
            dl.stats {
                (stat("Size", size(topic, &activity.totals(topic.id, end))))
                (stat("Partitions", topic.partitions.len()))
                @if let Some(producers) = clients.producers(topic) {
                    (stat("Recent producers", count(producers.len())))
                }
                (stat("Groups that read it", clients.count_groups(topic)))
            }
            (typed.field("name", "Type the topic's name to confirm").required().line())
        }
        div.actions { button.button.primary.danger { "Delete the topic" } a.button href={ "/topics/" (name) } { "Cancel" } }
    };
    Ok(FormPage { section: Section::Topics, title: format!("Delete {name}"), head: heading(name, "Delete"), form })
}
