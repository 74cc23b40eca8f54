//! Runs a page's search and, for a live tail, searches again each second among the records that have arrived.
//!
//! Each round fetches only the newest page of its matches, so the tail of a busy topic sends no more than that of a quiet one.

use std::collections::BTreeMap;
use std::time::Duration;

use maud::Markup;
use raftsman_ids::{Offset, TopicId, TopicName};
use raftsman_metadata::Topic;
use raftsman_metadata::acl::AclOperation::Read;
use raftsman_records::Criteria;
use raftsman_security::Resource;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use super::query::RecordsQuery;
use super::results::{Results, Row, Stage};
use crate::caller::Caller;
use crate::search::{PAGE_RECORDS, PageSearch, Search, SearchOptions, overlap};

const CLIENT_ID: &str = "raftsman-console";
/// How much of a key, a value or the headers a list shows. The record's own page shows more.
const LISTED_BYTES: usize = 4096;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
const TAIL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Feed {
    caller: Caller,
    topic: (TopicId, TopicName),
    query: RecordsQuery,
    search: Search,
    round: Option<Round>,
    /// Where each partition ended when it was last searched.
    searched_to: BTreeMap<i32, Offset>,
    /// What the rounds that have ended found.
    results: Results,
    last_sent: Option<String>,
}

struct Round {
    page: PageSearch,
    ends: BTreeMap<i32, Offset>,
}

impl Feed {
    pub(super) async fn new(caller: Caller, topic: &Topic, query: RecordsQuery) -> Result<Self, Status> {
        query.ranges(topic)?;
        let search = search_for(&caller, query.criteria()?, LISTED_BYTES).await?;
        let (topic, results) = ((topic.id, topic.name.clone()), Results::default());
        Ok(Self { caller, topic, query, search, round: None, searched_to: BTreeMap::new(), results, last_sent: None })
    }

    /// The results once the first round has ended, or as they are when `patience` has run out.
    pub(super) async fn after(&mut self, patience: Duration) -> Markup {
        let _ = timeout(patience, async {
            self.begin_round().await;
            self.end_round().await;
        })
        .await;
        self.render()
    }

    /// Waits until the results differ from those last returned. Returns `None` after the final ones.
    pub(super) async fn changed(&mut self) -> Option<Markup> {
        while self.results.stage != Stage::Done {
            if self.round.is_none() {
                if self.results.stage == Stage::Following {
                    sleep(TAIL_INTERVAL).await;
                }
                self.begin_round().await;
            }
            let _ = timeout(PROGRESS_INTERVAL, self.end_round()).await;
            // Nothing is shown that was found after the right to read it had gone.
            if let Err(status) = self.check_access() {
                (self.round, self.results) = (None, Results::default());
                self.stop(&status);
            }
            let results = self.render();
            if self.last_sent.replace(results.0.clone()).is_none_or(|last| last != results.0) {
                return Some(results);
            }
        }
        None
    }

    fn check_access(&self) -> Result<(), Status> {
        self.caller.refreshed()?.needs(Read, Resource::Topic(&self.topic.1))
    }

    async fn begin_round(&mut self) {
        match self.plan_round().await {
            Ok(round) => self.round = Some(round),
            // A tail that finds the node busy only misses a turn.
            Err(status) if status.code() == Code::ResourceExhausted && self.results.stage == Stage::Following => {}
            Err(status) => self.stop(&status),
        }
    }

    fn stop(&mut self, status: &Status) {
        (self.results.stage, self.results.problems) = (Stage::Done, vec![status.message().to_owned()]);
    }

    async fn plan_round(&self) -> Result<Round, Status> {
        let topic = self.caller.admin.controller.image().topic(self.topic.0).cloned();
        let allowed = self.query.ranges(&*topic.ok_or_else(|| Status::not_found("the topic has been deleted"))?)?;
        let located = self.search.locate(allowed.iter().map(|(id, _)| *id).collect()).await;
        let (mut ranges, mut ends, mut failures) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for ((id, allowed), located) in allowed.into_iter().zip(located) {
            match located {
                Ok(offsets) => {
                    let unsearched = self.searched_to.get(&id.index).map_or(offsets.start, |to| offsets.start.max(*to));
                    ends.insert(id.index, offsets.end);
                    ranges.push((id, overlap(unsearched..offsets.end, allowed)));
                }
                Err(failure) => _ = failures.insert(id.index, failure),
            }
        }
        let mut page = PageSearch::new(self.search.begin()?, self.query.order(), ranges);
        page.failures = failures;
        Ok(Round { page, ends })
    }

    /// It may be cancelled and called again.
    async fn end_round(&mut self) {
        let Some(round) = &mut self.round else { return };
        while round.page.advance().await {}
        let Some(Round { page, ends }) = self.round.take() else { return };
        self.searched_to.extend(ends.into_iter().filter(|(partition, _)| !page.failures.contains_key(partition)));
        self.results = self.with_round(&page);
        self.results.stage = if self.query.follows() { Stage::Following } else { Stage::Done };
        self.results.progress = None;
    }

    /// The results with a round's matches on top.
    fn with_round(&self, page: &PageSearch) -> Results {
        let mut rows =
            Vec::from_iter(page.records().map(|(partition, record)| Row::new(&self.topic.1, partition, record)));
        let earlier =
            Vec::from_iter(self.results.rows.iter().filter(|old| rows.iter().all(|new| new.place != old.place)));
        rows.extend(earlier.into_iter().cloned());
        let has_more = self.results.has_more || page.has_more() || rows.len() > PAGE_RECORDS;
        rows.truncate(PAGE_RECORDS);
        Results {
            rows,
            has_more,
            stage: self.results.stage,
            progress: Some((page.progress, page.is_throttled)),
            problems: page.failures.iter().map(|(partition, why)| format!("Partition {partition}: {why}")).collect(),
        }
    }

    fn render(&self) -> Markup {
        match &self.round {
            Some(round) => self.with_round(&round.page).render(&self.query),
            None => self.results.render(&self.query),
        }
    }
}

/// A search that finds aborted and unstable records too, since the console marks them.
pub(super) async fn search_for(caller: &Caller, criteria: Criteria, clip: usize) -> Result<Search, Status> {
    let options = SearchOptions { client_id: CLIENT_ID, reads_committed: false, clip: Some(clip) };
    Search::new(&caller.acting_admin(), criteria, options).await
}
