//! The search form, and what its fields mean.

use std::collections::BTreeMap;
use std::ops::Range;

use maud::{Markup, html};
use raftsman_ids::{Offset, PartitionId};
use raftsman_metadata::Topic;
use raftsman_records::Criteria;
use serde::Deserialize;
use tonic::Status;

use crate::console::{query, typed};
use crate::lookup::partitions_of;
use crate::search::Order;

/// The query of the records page. Its fields are text, since a form sends its empty ones too.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct RecordsQuery {
    key: String,
    header: String,
    grep: String,
    partition: String,
    offset: String,
    time: String,
    until: String,
    order: Option<Order>,
    /// Where earlier pages have left off, as in `0:120,3:77`. It names only the partitions that they have shown.
    past: String,
}

impl RecordsQuery {
    pub(super) fn is_search(&self) -> bool {
        [&self.key, &self.header, &self.grep, &self.until].iter().any(|field| !field.is_empty())
    }

    pub(super) fn is_first_page(&self) -> bool {
        self.past.is_empty()
    }

    /// Whether a record that is written now could belong on the page.
    pub(super) fn follows(&self) -> bool {
        self.order() == Order::Newest && self.is_first_page() && self.until.trim().is_empty()
    }

    /// A link to an offset or a time that gives no order leads to the records from there on.
    pub(super) fn order(&self) -> Order {
        self.order.unwrap_or(if self.offset.is_empty() && self.time.is_empty() { Order::Newest } else { Order::Oldest })
    }

    pub(super) fn criteria(&self) -> Result<Criteria, Status> {
        let header = typed::header(&self.header).map(|(name, value)| (name.to_owned(), value.map(Vec::from)));
        Ok(Criteria {
            key: given(&self.key).map(Vec::from),
            headers: header.into_iter().collect(),
            pattern: given(&self.grep).map(String::from),
            since: typed::time(&self.time)?,
            until: typed::time(&self.until)?,
        })
    }

    /// The partitions to search, each with the offsets that the query allows.
    pub(super) fn ranges(&self, topic: &Topic) -> Result<Vec<(PartitionId, Range<Offset>)>, Status> {
        let partitions = partitions_of(topic, typed::number(&self.partition, "a partition")?.as_slice())?;
        let (start, past) = (typed::number(&self.offset, "an offset")?.unwrap_or(Offset(0)), self.past()?);
        let offsets = |id: &PartitionId| match (past.get(&id.index), self.order()) {
            (None, _) => start..Offset(i64::MAX),
            (Some(&shown), Order::Newest) => start..shown,
            (Some(&shown), Order::Oldest) => Offset(shown.0.saturating_add(1))..Offset(i64::MAX),
        };
        Ok(partitions.iter().map(|id| (*id, offsets(id))).collect())
    }

    fn past(&self) -> Result<BTreeMap<i32, Offset>, Status> {
        let place = |text: &str| {
            let (partition, offset) = text.split_once(':')?;
            Some((partition.parse().ok()?, offset.parse().ok()?))
        };
        let places = self.past.split_terminator(',').map(place).collect::<Option<_>>();
        places.ok_or_else(|| Status::invalid_argument(format!("{:?} is not where a page ends", self.past)))
    }

    /// The address of the page after the one that shows these records, which are in order.
    pub(super) fn next_page(&self, shown: impl Iterator<Item = (i32, Offset)>) -> String {
        let mut past = self.past().unwrap_or_default();
        past.extend(shown);
        self.address(&Vec::from_iter(past.iter().map(|(partition, offset)| format!("{partition}:{offset}"))).join(","))
    }

    pub(super) fn first_page(&self) -> String {
        self.address("")
    }

    fn address(&self, past: &str) -> String {
        let Self { key, header, grep, partition, offset, time, until, .. } = self;
        let order = if self.order() == Order::Newest { "newest" } else { "oldest" };
        let fields = [("key", key), ("header", header), ("grep", grep), ("partition", partition), ("offset", offset)];
        let rest = [("time", &**time), ("until", until), ("order", order), ("past", past)];
        query(&Vec::from_iter(fields.map(|(name, value)| (name, &**value)).into_iter().chain(rest)))
    }

    pub(super) fn form(&self, partitions: usize) -> Markup {
        let field = |label: &str, name: &str, value: &str, example: &str| {
            html! {
                div.field.(name) {
                    label for=(name) { (label) }
                    input #(name) name=(name) value=(value) placeholder=(example) autocapitalize="off" spellcheck="false";
                }
            }
        };
        let any_partition = if partitions == 1 { "0".into() } else { format!("all, 0 to {}", partitions - 1) };
        html! {
            form.card.finder role="search" {
                (field("Key is", "key", &self.key, "the whole key"))
                (field("Value matches", "grep", &self.grep, "a regex"))
                (field("Has header", "header", &self.header, "name=value"))
                (field("Since, UTC", "time", &self.time, "15m, or a time"))
                (field("Until, UTC", "until", &self.until, "2026-01-31 09:30"))
                (field("Partition", "partition", &self.partition, &any_partition))
                (field("From offset", "offset", &self.offset, "the first"))
                div.field.order {
                    label for="order" { "Order" }
                    select #order name="order" {
                        option value="newest" { "Newest first" }
                        option value="oldest" selected[self.order() == Order::Oldest] { "Oldest first" }
                    }
                }
                button.button.primary { "Search" }
            }
        }
    }
}

fn given(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}
