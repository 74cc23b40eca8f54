//! Finding one page of a search: the newest matches of all the partitions together, or the oldest.
//!
//! Each partition is read from one end, and only for as long as its matches are good enough for the page.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use raftsman_ids::{Offset, PartitionId};
use raftsman_peer::Failure;
use raftsman_peer::records::{MatchLimit, MatchedRecord, RecordScan};

use super::{Scanned, Scans, SearchProgress};

pub(crate) const PAGE_RECORDS: usize = 50;
/// A window of this many offsets takes some tens of milliseconds to scan, so a larger one would save few calls.
const MAX_WINDOW: i64 = 1 << 20;
const WINDOW_GROWTH: i64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    Newest,
    Oldest,
}

/// The search for one page, with what it has found so far.
pub(crate) struct PageSearch {
    ranking: Ranking,
    scans: Scans,
    pub(crate) progress: SearchProgress,
    /// Whether the latest scan had to wait for a quota.
    pub(crate) is_throttled: bool,
    /// The partitions that could not be searched to the end.
    pub(crate) failures: BTreeMap<i32, Failure>,
}

/// Decides what to scan next, and which matches make the page. It does no I/O.
struct Ranking {
    order: Order,
    cursors: BTreeMap<i32, Cursor>,
    best: BTreeMap<Rank, MatchedRecord>,
    has_more: bool,
}

/// A match's place on the page, where the least comes first.
///
/// Producers choose timestamps, so a record counts as no better than the one before it in its partition. A page thereby
/// holds the first matches of each partition with none left out, and the next page can begin where it ends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    time: i64,
    partition: i32,
    offset: i64,
}

/// One partition's place in a search. A log is read forwards, so its newest matches are sought in ever larger windows.
struct Cursor {
    /// The offsets that no window has covered yet.
    unread: Range<Offset>,
    window: i64,
    /// The latest matches in the part of the window that has been scanned.
    pending: VecDeque<MatchedRecord>,
    last_rank: Option<Rank>,
}

type NextScan = Option<(Range<Offset>, MatchLimit)>;

impl PageSearch {
    pub(crate) fn new(mut scans: Scans, order: Order, ranges: Vec<(PartitionId, Range<Offset>)>) -> Self {
        let (mut ranking, mut progress) = (Ranking::new(order), SearchProgress::default());
        let first_window = PAGE_RECORDS.div_ceil(ranges.len().max(1)) + 1;
        for (id, offsets) in ranges {
            progress.total_offsets += offsets.end - offsets.start;
            if let Some((offsets, limit)) = ranking.open(id.index, offsets, first_window) {
                scans.push(id, offsets, limit);
            }
        }
        Self { ranking, scans, progress, is_throttled: false, failures: BTreeMap::new() }
    }

    /// Waits for one more scan, and returns false once the page is complete. It may be cancelled and called again.
    pub(crate) async fn advance(&mut self) -> bool {
        let Some(Scanned { partition, offsets, outcome }) = self.scans.next().await else { return false };
        match outcome {
            Err(failure) => _ = self.failures.insert(partition.index, failure),
            Ok(scan) => {
                self.progress.count(&offsets, &scan);
                self.is_throttled = !scan.throttle.is_zero();
                if let Some((offsets, limit)) = self.ranking.take(partition.index, offsets, scan) {
                    self.scans.push(partition, offsets, limit);
                }
            }
        }
        true
    }

    /// The page's records in order, each with its partition.
    pub(crate) fn records(&self) -> impl Iterator<Item = (i32, &MatchedRecord)> {
        self.ranking.best.iter().map(|(rank, record)| (rank.partition, record))
    }

    /// Whether there may be matches beyond this page.
    pub(crate) fn has_more(&self) -> bool {
        self.ranking.has_more
    }
}

impl Ranking {
    fn new(order: Order) -> Self {
        Self { order, cursors: BTreeMap::new(), best: BTreeMap::new(), has_more: false }
    }

    fn open(&mut self, partition: i32, unread: Range<Offset>, window: usize) -> NextScan {
        let cursor = Cursor { unread, window: window as i64, pending: VecDeque::new(), last_rank: None };
        self.cursors.insert(partition, cursor);
        self.next_window(partition)
    }

    /// Takes in a scan of `offsets`, and returns the partition's next.
    fn take(&mut self, partition: i32, offsets: Range<Offset>, scan: RecordScan) -> NextScan {
        let cursor = self.cursors.get_mut(&partition)?;
        let matches = match self.order {
            Order::Oldest => {
                cursor.unread.start = scan.next;
                scan.matches
            }
            Order::Newest => {
                cursor.pending.extend(scan.matches);
                cursor.pending.drain(..cursor.pending.len().saturating_sub(PAGE_RECORDS + 1));
                if scan.next < offsets.end {
                    return Some((scan.next..offsets.end, MatchLimit::Last(PAGE_RECORDS + 1)));
                }
                cursor.pending.drain(..).rev().collect()
            }
        };
        for record in matches {
            let (time, offset) = match self.order {
                Order::Oldest => (record.timestamp.0, record.offset.0),
                Order::Newest => (record.timestamp.0.saturating_neg(), -record.offset.0),
            };
            let rank = Rank { time: cursor.last_rank.map_or(time, |last| last.time.max(time)), partition, offset };
            cursor.last_rank = Some(rank);
            self.best.insert(rank, record);
            if self.best.len() > PAGE_RECORDS {
                self.has_more |= self.best.pop_last().is_some();
            }
        }
        self.next_window(partition)
    }

    fn next_window(&mut self, partition: i32) -> NextScan {
        let Cursor { unread, window, last_rank, .. } = self.cursors.get_mut(&partition)?;
        let worst = self.best.keys().next_back().filter(|_| self.best.len() == PAGE_RECORDS);
        let is_outranked = last_rank.as_ref().zip(worst).is_some_and(|(last, worst)| last >= worst);
        if is_outranked || Range::is_empty(unread) {
            self.has_more |= !Range::is_empty(unread);
            return None;
        }
        let size = std::mem::replace(window, (*window * WINDOW_GROWTH).min(MAX_WINDOW));
        Some(match self.order {
            Order::Oldest => (unread.clone(), MatchLimit::First((size as usize).min(PAGE_RECORDS + 1))),
            Order::Newest => {
                let start = (unread.end - size).max(unread.start);
                let newest = start..unread.end;
                unread.end = start;
                (newest, MatchLimit::Last(PAGE_RECORDS + 1))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use raftsman_ids::{LeaderEpoch, Timestamp};
    use raftsman_peer::records::Visibility;

    use super::*;

    /// A partition, as each offset's timestamp if its record matches.
    type Log = Vec<Option<i64>>;

    fn scan(log: &Log, offsets: &Range<Offset>, limit: MatchLimit, rng: &mut fastrand::Rng) -> RecordScan {
        let mut scan = RecordScan { next: offsets.end.min(offsets.start + rng.i64(0..300)), ..RecordScan::default() };
        for offset in offsets.start.0..scan.next.0 {
            scan.matches.extend(log[offset as usize].map(|time| MatchedRecord {
                offset: Offset(offset),
                timestamp: Timestamp(time),
                has_log_append_time: false,
                leader_epoch: LeaderEpoch(0),
                visibility: Visibility::Committed,
                key: None,
                value: None,
                headers: Vec::new(),
                header_count: 0,
            }));
            match limit {
                MatchLimit::First(count) if scan.matches.len() == count => {
                    return RecordScan { next: Offset(offset + 1), ..scan };
                }
                MatchLimit::Last(count) if scan.matches.len() > count => _ = scan.matches.remove(0),
                _ => {}
            }
        }
        scan
    }

    /// Reads page after page, with the scans ending in any order. Returns each record's timestamp, partition and offset.
    fn all_pages(logs: &[Log], order: Order, rng: &mut fastrand::Rng) -> Vec<(i64, i32, i64)> {
        let (mut all, mut unread) =
            (Vec::new(), Vec::from_iter(logs.iter().map(|log| Offset(0)..Offset(log.len() as i64))));
        loop {
            let mut ranking = Ranking::new(order);
            let opened =
                (0..).zip(&unread).filter_map(|(at, offsets)| Some((at, ranking.open(at, offsets.clone(), 2)?)));
            let mut running = Vec::from_iter(opened);
            while !running.is_empty() {
                let (at, (offsets, limit)) = running.swap_remove(rng.usize(..running.len()));
                let scan = scan(&logs[at as usize], &offsets, limit, rng);
                running.extend(ranking.take(at, offsets, scan).map(|next| (at, next)));
            }
            for (Rank { partition, .. }, record) in ranking.best {
                all.push((record.timestamp.0, partition, record.offset.0));
                match order {
                    Order::Newest => unread[partition as usize].end = record.offset,
                    Order::Oldest => unread[partition as usize].start = record.offset + 1,
                }
            }
            if !ranking.has_more {
                return all;
            }
        }
    }

    #[test]
    fn the_pages_hold_every_match_once_and_in_order_of_time_if_the_logs_are() {
        for seed in 0..100 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let (rarity, disorder) = (rng.u32(1..20), [1, 500][rng.usize(..2)]);
            let log = |_| {
                (0..rng.i64(0..800)).map(|at| (rng.u32(..rarity) == 0).then(|| at / 3 + rng.i64(0..disorder))).collect()
            };
            let logs: Vec<Log> = (0..seed % 5).map(log).collect();
            let matches = (0..)
                .zip(&logs)
                .flat_map(|(at, log)| (0..).zip(log).filter_map(move |(offset, time)| Some(((*time)?, at, offset))));
            let mut expected = Vec::from_iter(matches);
            expected.sort();
            for (order, sign) in [(Order::Oldest, 1), (Order::Newest, -1)] {
                let mut found = all_pages(&logs, order, rng);
                assert!(disorder > 1 || found.is_sorted_by_key(|(time, ..)| sign * time), "seed {seed}");
                found.sort();
                assert_eq!(found, expected, "seed {seed}, {order:?}");
            }
        }
    }
}
