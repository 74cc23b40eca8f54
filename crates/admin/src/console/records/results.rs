//! The list of records under the search form.

use maud::{Markup, html};
use raftsman_ids::Offset;
use raftsman_peer::records::MatchedRecord;

use super::field::{details, marks, preview};
use super::query::RecordsQuery;
use crate::console::frame::nothing;
use crate::figures::{bytes, count, counted, utc};
use crate::search::{Order, SearchProgress};

const SHOWN_PROBLEMS: usize = 5;

#[derive(Default)]
pub(super) struct Results {
    pub(super) rows: Vec<Row>,
    pub(super) has_more: bool,
    pub(super) stage: Stage,
    /// How far a round has come that is still running, and whether it waits for a quota.
    pub(super) progress: Option<(SearchProgress, bool)>,
    /// Why records may be missing.
    pub(super) problems: Vec<String>,
}

/// What is still to come. The script asks for the rest unless the page is done.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stage {
    #[default]
    Searching,
    Following,
    Done,
}

#[derive(Clone)]
pub(super) struct Row {
    /// The record's partition and offset.
    pub(super) place: (i32, Offset),
    markup: Markup,
}

impl Row {
    pub(super) fn new(topic: &str, partition: i32, record: &MatchedRecord) -> Self {
        let offset = record.offset.0;
        let markup = html! {
            li #{ "record-" (partition) "-" (offset) } {
                details {
                    summary {
                        time { (utc(record.timestamp)) }
                        span.place { (partition) span.quiet { " · " } (count(offset)) }
                        span.key { (preview(record.key.as_ref(), "no key")) }
                        span.value { (marks(record)) (preview(record.value.as_ref(), "tombstone")) }
                    }
                    (details(record))
                    a.permalink href={ "/topics/" (topic) "/records/" (partition) "/" (offset) } { "This record's own page" }
                }
            }
        };
        Self { place: (partition, record.offset), markup }
    }
}

impl Results {
    pub(super) fn render(&self, query: &RecordsQuery) -> Markup {
        let stage = match self.stage {
            Stage::Searching => "searching",
            Stage::Following => "following",
            Stage::Done => "done",
        };
        let (first, further) = if query.order() == Order::Newest { ("Newest", "Older") } else { ("Oldest", "Newer") };
        // While a search runs, a better match may yet turn up, which the next page would then lack.
        let next_page = (self.has_more && self.stage != Stage::Searching)
            .then(|| query.next_page(self.rows.iter().map(|row| row.place)));
        html! {
            section.card #results data-stage=(stage) data-costly[query.is_search()] aria-label="Records" {
                div.activity { (self.activity(query)) }
                @if !self.problems.is_empty() {
                    div.banner.warning role="alert" {
                        "Records may be missing:"
                        ul {
                            @for problem in self.problems.iter().take(SHOWN_PROBLEMS) { li { (problem) } }
                            @if self.problems.len() > SHOWN_PROBLEMS { li { "and " (self.problems.len() - SHOWN_PROBLEMS) " more" } }
                        }
                    }
                }
                @if !self.rows.is_empty() {
                    div.columns aria-hidden="true" {
                        span { "Time, UTC" } span { "Partition · offset" } span { "Key" } span { "Value" }
                    }
                    ol.records { @for row in &self.rows { (row.markup) } }
                } @else if self.stage != Stage::Searching && self.problems.is_empty() {
                    (nothing(if query.is_search() { "No record matches." } else { "There are no records here." }))
                }
                @if next_page.is_some() || !query.is_first_page() {
                    footer {
                        span {}
                        a.button href=[(!query.is_first_page()).then(|| query.first_page())] { (first) }
                        a.button rel="next" href=[next_page] { (further) }
                    }
                }
            }
        }
    }

    fn activity(&self, query: &RecordsQuery) -> Markup {
        let found = counted(self.rows.len(), if query.is_search() { "matching record" } else { "record" });
        html! {
            h2 { (found) @if self.has_more { ", and more" } }
            @if let Some((SearchProgress { searched_offsets, total_offsets, bytes: read }, is_throttled)) = self.progress {
                progress max=(total_offsets) value=(searched_offsets) aria-label="Searched" {}
                span.quiet {
                    "Searched " (count(searched_offsets)) " of " (count(total_offsets)) " offsets, " (bytes(read)) "."
                    @if is_throttled { span.running { " Waiting for your quota." } }
                }
            } @else if self.stage == Stage::Following {
                span.quiet.running { "New records appear as they come." }
            }
            @if self.stage != Stage::Done {
                span.quiet.halted { @if self.stage == Stage::Following { "Paused." } @else { "Stopped before the end." } }
                button.button #control type="button" {
                    span.running { @if self.stage == Stage::Following { "Pause" } @else { "Stop" } }
                    span.halted { @if self.stage == Stage::Following { "Resume" } @else { "Search again" } }
                }
            }
        }
    }
}
