//! `/topics/{name}/records`: a partition's records, from an offset or a time.

use axum::extract::{Path, State};
use chrono::NaiveDateTime;
use maud::{Markup, html};
use raftsman_ids::{Offset, Timestamp};
use raftsman_peer::broker::{Clipped, ClippedRecord, PreviewRecords, RecordPreview, RecordQuery};
use serde::Deserialize;
use tonic::Status;

use super::Query;
use super::figures::{bytes, count, utc, visible};
use super::frame::{Page, PageResult, Section, Tone, badge, no_quorum, nothing};
use crate::admin::{Admin, RetryDeadline};
use crate::lookup::partition_of;
use crate::status::failed;

/// How many bytes of a field that is not text are shown, in hexadecimal.
const HEX_BYTES: usize = 128;

/// The query of the records page. The offset and time are text, since a form sends its empty fields too.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct RecordsQuery {
    partition: i32,
    offset: String,
    time: String,
}

pub(crate) async fn show(
    State(admin): State<Admin>,
    Path(name): Path<String>,
    Query(query): Query<RecordsQuery>,
) -> PageResult {
    let (topic, start) = (admin.topic(&name).await?, query.start()?);
    let (id, _) = partition_of(&topic, query.partition)?;
    let (preview, _) =
        admin.call_leader(id, &RetryDeadline::new(), || PreviewRecords(id, start)).await.map_err(failed)?;
    let last = topic.partitions.len() - 1;
    let head = html! {
        h1 { a href="/topics" { "Topics" } a href={ "/topics/" (name) } { (name) } "Records" }
        form {
            label {
                "Partition"
                input type="number" name="partition" value=(query.partition) min="0" max=(last) required;
            }
            label { "From offset" input type="number" name="offset" min="0"; }
            label { "or time, UTC" input type="datetime-local" name="time" step="1"; }
            button.button { "Show" }
        }
    };
    let no_quorum = no_quorum(&admin).await;
    let live = html! {
        (no_quorum)
        section.card {
            @if preview.records.is_empty() { (nothing("There are no records from here on.")) } @else {
                table.records {
                    thead { tr { th.number { "Offset" } th { "Time, UTC" } th { "Key" } th.wide { "Value" } } }
                    tbody { @for record in &preview.records { (row(record)) } }
                }
            }
            (links(&preview, query.partition, start.is_none()))
        }
    };
    Ok(Page { section: Section::Topics, title: format!("{name} records"), head, live })
}

impl RecordsQuery {
    /// Where to start reading, or `None` to follow the end of the log.
    fn start(&self) -> Result<Option<RecordQuery>, Status> {
        let wrong = |what, text: &str| Status::invalid_argument(format!("{text:?} is not {what}"));
        let time = |text: &str| {
            let parsed = ["%FT%T%.f", "%FT%R"].iter().find_map(|form| NaiveDateTime::parse_from_str(text, form).ok());
            parsed.map(|time| Timestamp(time.and_utc().timestamp_millis().max(0)))
        };
        Ok(match (&*self.offset, &*self.time) {
            ("", "") => None,
            ("", text) => {
                Some(RecordQuery::Time(time(text).ok_or_else(|| wrong("a time like 2026-01-31T09:30", text))?))
            }
            (text, "") => Some(RecordQuery::Offset(text.parse().map_err(|_| wrong("an offset", text))?)),
            _ => return Err(Status::invalid_argument("give an offset or a time, and not both")),
        })
    }
}

fn links(
    &RecordPreview { log_start, log_end, from, ref records }: &RecordPreview,
    partition: i32,
    follows: bool,
) -> Markup {
    let to = |offset: Offset| format!("?partition={partition}&offset={offset}");
    let earlier = (from > log_start).then(|| (from + -(RecordPreview::RECORDS as i64)).max(log_start));
    let later = records.last().map(|last| last.offset + 1).filter(|next| *next < log_end);
    html! {
        footer {
            span {
                "Partition " (partition) " starts at offset " (count(log_start.0))
                " and ends at " (count(log_end.0)) ". "
                @if follows { "New records appear as they come." }
            }
            a.button href=[earlier.map(|_| to(log_start))] { "Oldest" }
            a.button href=[earlier.map(to)] { "Earlier" }
            a.button href=[later.map(to)] { "Later" }
            a.button href=[(!follows).then(|| format!("?partition={partition}"))] { "Newest" }
        }
    }
}

fn row(record: &ClippedRecord) -> Markup {
    html! {
        tr {
            td.number { (count(record.offset.0)) }
            td.quiet { (utc(record.timestamp)) }
            td { (field(record.key.as_ref())) }
            td {
                (field(record.value.as_ref()))
                @for (name, value) in &record.headers { p.header { (field(Some(name))) ": " (field(value.as_ref())) } }
                @if record.header_count > record.headers.len() {
                    p.header { (count(record.header_count)) " headers in all" }
                }
            }
        }
    }
}

fn field(field: Option<&Clipped>) -> Markup {
    let Some(Clipped { head, length }) = field else { return html! { span.quiet { "null" } } };
    let text = match str::from_utf8(head) {
        // The cut may have split a character.
        Err(error) if error.error_len().is_none() && *length > head.len() => {
            str::from_utf8(&head[..error.valid_up_to()])
        }
        whole => whole,
    };
    html! {
        @if let Ok(text) = text {
            code { (visible(text)) }
            @if *length > text.len() { " " (badge(Tone::Plain, format!("cut from {}", bytes(*length)))) }
        } @else {
            code { @for byte in head.iter().take(HEX_BYTES) { (format!("{byte:02x} ")) } }
            (badge(Tone::Plain, format!("binary, {}", bytes(*length))))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_text_or_hex_and_never_markup() {
        let shown = |head: &[u8], length| field(Some(&Clipped { head: head.into(), length })).0;
        assert_eq!(shown(b"<b>\n", 4), "<code>&lt;b&gt;\\n</code>");
        assert!(shown(&"aé".as_bytes()[..2], 3000).starts_with("<code>a</code> <span"));
        assert!(shown(b"a\xc3", 2).starts_with("<code>61 c3 </code>"));
    }
}
