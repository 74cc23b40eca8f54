//! `/topics/{name}/records/{partition}/{offset}`: one record, at an address that can be passed on.

use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use maud::html;
use raftsman_ids::{Offset, PartitionId};
use raftsman_peer::records::{MatchLimit, MatchedRecord};
use raftsman_records::Criteria;
use tonic::Status;

use super::feed::search_for;
use super::field::{details, marks};
use crate::caller::Caller;
use crate::console::frame::{ErrorPage, Section, stat};
use crate::console::layout::{Content, Refresh};
use crate::figures::{count, utc};
use crate::lookup::partition_of;
use crate::status::failed;

/// All of a record that a topic takes by default.
const SHOWN_BYTES: usize = 1 << 20;

pub(crate) async fn show(
    caller: Caller,
    Path((name, partition, offset)): Path<(String, String, String)>,
) -> Result<Response, ErrorPage> {
    let (Ok(partition), Ok(offset)) = (partition.parse(), offset.parse()) else {
        return Err(Status::invalid_argument("the address must end in a partition and an offset").into());
    };
    let (id, _) = partition_of(&*caller.admin.topic(&name).await?, partition)?;
    let record = fetch(&caller, id, offset).await?;
    let records = format!("/topics/{name}/records");
    let head = html! {
        h1 { a href="/topics" { "Topics" } a href={ "/topics/" (name) } { (name) } a href=(records) { "Records" } "Offset " (count(offset.0)) }
        (marks(&record))
        a.button href={ (records) "?partition=" (partition) "&offset=" (offset.0) } { "Read on from here" }
    };
    let time = if record.has_log_append_time { "Appended, UTC" } else { "Created, UTC" };
    let body = html! {
        dl.card.stats {
            (stat("Partition", partition))
            (stat("Offset", count(offset.0)))
            (stat("Leader epoch", record.leader_epoch.0))
            (stat(time, utc(record.timestamp)))
        }
        section.card { (details(&record)) }
    };
    let title = format!("{name}-{partition} offset {offset}");
    Ok(Content { section: Section::Topics, title, head, body, refresh: Refresh::Never }.into_response())
}

async fn fetch(caller: &Caller, id: PartitionId, offset: Offset) -> Result<MatchedRecord, Status> {
    let search = search_for(caller, Criteria::default(), SHOWN_BYTES).await?;
    let log = search.locate(vec![id]).await.remove(0).map_err(failed)?;
    let missing =
        |why: String| Status::not_found(format!("partition {} has no record at offset {offset}: {why}", id.index));
    if offset < log.start {
        return Err(missing(format!("the records before {} have been deleted", log.start)));
    } else if offset >= log.end {
        return Err(missing(format!("the next to be written is {}", log.end)));
    }
    let mut scans = search.begin()?;
    scans.push(id, offset..offset + 1, MatchLimit::First(1));
    let mut scan = scans.next().await.expect("a scan was queued").outcome.map_err(failed)?;
    if !scan.throttle.is_zero() {
        return Err(Status::resource_exhausted("you are over a quota; the record is shown once that has passed"));
    }
    scan.matches.pop().ok_or_else(|| missing("compaction has removed it, or it is a transaction's marker".into()))
}
