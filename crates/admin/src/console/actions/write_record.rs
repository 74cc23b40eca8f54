//! `/topics/{name}/write`: writes one record, and only once though its form is sent twice.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use axum::extract::{Path, State};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use maud::{Markup, html};
use parking_lot::Mutex;
use raftsman_ids::RequestId;
use raftsman_metadata::acl::AclOperation::Read;
use raftsman_metadata::{Image, Topic};
use raftsman_rpc::admin::write_record_request::Header;
use raftsman_rpc::admin::{WriteRecordRequest, WriteRecordResponse};
use raftsman_security::Resource;
use serde::Deserialize;
use tonic::Status;

use super::form::Form;
use super::{Answer, FormPage, done, is_offered};
use crate::caller::Caller;
use crate::console::Query;
use crate::console::api::Api;
use crate::console::frame::Section;
use crate::console::topic::heading;
use crate::console::typed;
use crate::figures::count;
use crate::rights::Right;

/// How many forms a node remembers the outcome of.
const REMEMBERED: usize = 1000;

type Write = Shared<BoxFuture<'static, Result<WriteRecordResponse, Status>>>;

/// The latest writes, each under a hash of its form. A double click sends a form twice, and so does a browser whose
/// connection breaks. Each form has a random field, so the same record can still be written again on purpose.
#[derive(Default)]
pub(crate) struct RecentWrites(Mutex<VecDeque<(u64, Write)>>);

/// Where the last record went, as the redirect after it says.
#[derive(Deserialize)]
pub(crate) struct Written {
    partition: Option<i32>,
    offset: Option<i64>,
}

pub(crate) fn button(caller: &Caller, image: &Image, topic: &Topic) -> Markup {
    let takes_writes = !topic.is_internal() && !image.is_mirrored(&topic.name) && topic.restoring_from.is_none();
    html! {
        @if is_offered(caller, takes_writes && caller.has(Right::WriteRecord(&topic.name))) {
            a.button href={ "/topics/" (&*topic.name) "/write" } { "Write a record" }
        }
    }
}

pub(crate) async fn show(caller: Caller, Path(name): Path<String>, Query(written): Query<Written>) -> Answer {
    caller.admin.topic(&name).await?;
    page(&caller, &name, &Form::default(), written.partition.zip(written.offset)).shown()
}

pub(crate) async fn submit(
    State(recent): State<Arc<RecentWrites>>,
    api: Api,
    Path(name): Path<String>,
    form: Form,
) -> Answer {
    let caller = api.caller.clone();
    let written = async { recent.write_once(api, &form, request(&name, &form)?).await };
    match written.await {
        Ok(WriteRecordResponse { partition, offset }) => {
            done(&format!("/topics/{name}/write?partition={partition}&offset={offset}"))
        }
        Err(refusal) => page(&caller, &name, &form, None).refused(&refusal),
    }
}

impl RecentWrites {
    fn write_once(&self, api: Api, form: &Form, request: WriteRecordRequest) -> Write {
        let mut hasher = DefaultHasher::new();
        (api.caller.name(), &request.name, form).hash(&mut hasher);
        let (hash, mut recent) = (hasher.finish(), self.0.lock());
        if let Some((_, earlier)) = recent.iter().find(|(earlier, _)| *earlier == hash) {
            return earlier.clone();
        }
        let write = async move { Ok(api.services.write_record(api.request(request)).await?.into_inner()) };
        let write = write.boxed().shared();
        recent.truncate(REMEMBERED - 1);
        recent.push_front((hash, write.clone()));
        write
    }
}

fn request(name: &str, form: &Form) -> Result<WriteRecordRequest, Status> {
    let bytes = |field: &str| match form.is_ticked("base64") {
        // A browser sends each line break as CRLF.
        false => Ok(form.exact(field).replace("\r\n", "\n").into_bytes()),
        true => STANDARD
            .decode(String::from_iter(form.exact(field).split_whitespace()))
            .map_err(|error| Status::invalid_argument(format!("The {field} is not base64: {error}"))),
    };
    let (key, value) = (Some(bytes("key")?).filter(|key| !key.is_empty()), bytes("value")?);
    let value = match form.is_ticked("tombstone") {
        true if key.is_none() => return Err(Status::invalid_argument("A tombstone needs a key")),
        true if !value.is_empty() => {
            return Err(Status::invalid_argument("A tombstone has no value, so clear that field"));
        }
        is_tombstone => (!is_tombstone).then_some(value),
    };
    let partition = form.number("partition", "a partition")?;
    Ok(WriteRecordRequest { name: name.into(), partition, key, value, headers: headers(form.exact("headers"))? })
}

fn headers(text: &str) -> Result<Vec<Header>, Status> {
    let header = |(line, number): (&str, usize)| match typed::header(line) {
        Some((name, Some(value))) if !name.is_empty() => {
            Ok(Header { name: name.into(), value: Some(value.trim().into()) })
        }
        _ => Err(Status::invalid_argument(format!("Line {number} of the headers is not NAME=VALUE"))),
    };
    text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).map(header).collect()
}

fn page(caller: &Caller, name: &str, form: &Form, written: Option<(i32, i64)>) -> FormPage {
    let last = caller.admin.controller.image().topic_named(name).map_or(0, |topic| topic.partitions.len() - 1);
    let form = html! {
        input type="hidden" name="once" value=(RequestId::random().to_string());
        @if let Some((partition, offset)) = written {
            section.banner.good role="status" {
                p { "The record is in partition " (partition) ", at offset " (count(offset)) "." }
                @if caller.may(Read, Resource::Topic(name)) {
                    a href={ "/topics/" (name) "/records/" (partition) "/" (offset) } { "See the record" }
                }
            }
        }
        section.card {
            div.fields {
                (form.field("key", "Key").if_empty("No key").line())
                (form.field("partition", "Partition").if_empty("By the key").hint(&format!("From 0 to {last}.")).line())
            }
            (form.field("value", "Value").lines(9))
            (form.field("headers", "Headers").hint("One NAME=VALUE on each line.").lines(3))
            (form.checkbox("tombstone", "Tombstone: a null value, which deletes the key from a compacted topic"))
            (form.checkbox("base64", "The key and the value are in base64"))
        }
        div.actions { button.button.primary { "Write the record" } a.button href={ "/topics/" (name) } { "Back to the topic" } }
    };
    FormPage {
        section: Section::Topics,
        title: format!("Write to {name}"),
        head: heading(name, "Write a record"),
        form,
    }
}
